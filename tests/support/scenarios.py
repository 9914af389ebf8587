"""Short ways to write fleets and jobs as they are in files, and to simulate them."""

import json
from collections import Counter

from dispatcher.formats.scenario import read_scenario
from dispatcher.simulation.simulator import Simulation

GPU = "nvidia.com/gpu"


def as_bytes(document):
    return json.dumps(document).encode()


def amounts(resources):
    return {GPU if name == "gpu" else name: amount for name, amount in resources.items()}


def nodes(name="n", count=1, labels=None, taints=(), used=None, **resources):
    return {
        "name": name,
        "count": count,
        "resources": amounts(resources),
        "used": amounts(used or {}),
        "labels": labels or {},
        "taints": list(taints),
    }


def cluster(name, *groups, **settings):
    return {"name": name, "nodes": list(groups), **settings}


def pods(name="p", count=1, **fields):
    requests = {key: fields.pop(key) for key in ("cpu", "memory", "gpu") if key in fields}
    return {"name": name, "count": count, "requests": amounts(requests), **fields}


def job(name, *sets, **fields):
    return {"name": name, "podSets": list(sets), **fields}


class Played:
    """A simulated scenario. Jobs run for 1,000 s unless they say otherwise."""

    def __init__(self, clusters, jobs, queues=(), events=(), until=None, flavors=()):
        jobs = [{"runtime": 1000, **entry} for entry in jobs]
        fleet = {"clusters": clusters, "queues": list(queues), "flavors": list(flavors)}
        scenario = {**fleet, "jobs": jobs, "events": list(events)}
        simulation = Simulation(read_scenario(as_bytes(scenario), "scenario"))
        small = len(simulation.jobs) < 40
        self.timeline = simulation.run(until, simulation.engine.validate if small else lambda: None)
        self.jobs = {story.name: story for story in self.timeline.jobs}

    def start(self, name):
        attempts = self.jobs[name].attempts
        return attempts[-1].start if attempts else None

    def cluster(self, name):
        return self.jobs[name].attempts[-1].cluster

    def nodes(self, name):
        return Counter(pod.node for pod in self.jobs[name].attempts[-1].pods)

    def pods(self, name):
        return Counter(pod.set for pod in self.jobs[name].attempts[-1].pods if pod.end is None)

    def running(self, prefix):
        return sum(name.startswith(prefix) and story.state == "Running" for name, story in self.jobs.items())

    def queue(self, name):
        return next(status for status in self.timeline.last.queues if status.spec.name == name)

    @property
    def evicted(self):
        stories = self.jobs.values()
        return sorted(story.name for story in stories for a in story.attempts if a.outcome == "preempted")
