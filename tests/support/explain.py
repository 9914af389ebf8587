"""Asks a hand-driven engine why and when, does what it suggests, and makes random fleets to ask about."""

import random
import re
from copy import deepcopy
from dataclasses import replace

from dispatcher.formats.fleet import read_fleet
from dispatcher.model.explanations import Action
from dispatcher.model.nodes import Node
from dispatcher.model.reports import AttemptReport
from dispatcher.model.resources import Resources, format_amount
from dispatcher.model.states import JobState, Outcome, PodState
from dispatcher.scheduling.explain.diagnosis import diagnose
from dispatcher.scheduling.explain.job_names import Naming
from dispatcher.scheduling.explain.remedy_checks import tried, worth_saying
from dispatcher.scheduling.explain.snapshot import Snapshot
from dispatcher.scheduling.explain.start_estimates import StartEstimator
from tests.support.engine import Bench
from tests.support.scenarios import as_bytes, cluster, job, nodes, pods

EVERYONE = Naming(lambda queue: True)


def never():
    return False


def finish(work):
    while True:
        try:
            next(work)
        except StopIteration as end:
            return end.value


class Desk(Bench):
    """Its pods start at once, and a second passes before each submission."""

    def __init__(self, clusters, queues=(), flavors=()):
        self.entries, self._queues = {}, {queue["name"]: queue for queue in queues}
        super().__init__(clusters, queues, flavors)

    def put(self, *entries):
        self.entries.update((entry["name"], entry) for entry in entries)
        self.submit(*entries, after=1)
        for name in [name for name, row in self.rows.jobs.items() if row.state is JobState.STARTING]:
            self.report(name, running=True)

    def diagnosis(self, name, naming=EVERYONE):
        return diagnose(self.engine, self.engine.job(name), self.now, naming)

    def why(self, name, naming=EVERYONE):
        found, snapshot = self.diagnosis(name, naming), Snapshot(self.engine.state, self.now)
        remedies = [finish(tried(remedy, name, snapshot, naming, never)) for remedy in found.remedies]
        estimate = found.estimate or finish(
            StartEstimator(snapshot, never).estimate(name, naming, self.now, never)
        )
        return replace(found, remedies=worth_saying(remedies), estimate=estimate)

    def starts_after(self, remedy, name):
        """Does as a user or an admin would, and lets any victims go."""
        name = self._follow(remedy, name) or name
        self.step()
        if self.state(name)[1] == "WaitingForVictims" and remedy.action != Action.WAIT:
            self.let_all_go(within=float("inf"))
        return self.job(name).attempts > 0 and self.job(name).state is not JobState.PENDING

    def let_all_go(self, within):
        for run in sorted(self.engine.state.allocation_of.values(), key=lambda run: run.job.seq):
            told = [pod.stop_at for pod in run.attempt.pods if pod.state is PodState.RELEASING]
            if told and max(told) + run.attempt.terms.grace <= within:
                self.let_go(run.attempt.job)

    def _follow(self, remedy, name):
        engine, entry, now = self.engine, self.entries[name], self.now
        match remedy.action:
            case Action.RELEASE:
                engine.release(name, "ada", now)
            case Action.WAIT:
                self.now += remedy.value
                self.let_all_go(within=self.now)
                self._add_requested_nodes()
            case Action.END_JOBS:
                self._end([other.id for other in remedy.jobs])
            case Action.SET_PRIORITY:
                engine.set_priority(name, remedy.value, "ada", now)
            case Action.SET_TIME_LIMIT:
                return self._again(entry, timeLimit=remedy.value)
            case Action.FEWER_PODS:
                return self._again(
                    entry, podSets=[{**entry["podSets"][0], "count": remedy.value, "min": None}]
                )
            case Action.ALLOW_CLUSTER | Action.ALLOW_FLAVOR:
                field = "flavors" if remedy.flavor else "clusters"
                return self._again(entry, **{field: [*entry.get(field, ()), remedy.flavor or remedy.cluster]})
            case Action.RAISE_CAPABILITY | Action.RAISE_MAX_RUNNING:
                self._edit_the_fleet_file(remedy)
            case Action.ADD_NODES:
                self._add_nodes(remedy, entry)
            case Action.UNCORDON:
                engine.uncordon(remedy.cluster, "admin", now)
            case Action.CONNECT:
                engine.connect(remedy.cluster, self.nodes[remedy.cluster], now)
        return None

    def _add_requested_nodes(self):
        for name, requests in self.rows.node_requests.items():
            pools = {pool.name: pool for pool in self.rows.clusters[name].spec.pools}
            new = [pools[each.pool].node(f"{each.pool}-{n}") for each in requests for n in range(each.nodes)]
            self.engine.update_nodes(name, new, (), self.now)

    def _add_nodes(self, remedy, entry):
        labels = {"rack": "new", **entry["podSets"][0].get("nodeSelector", {})}
        for flavor in self.engine.state.settings.flavors:
            labels |= flavor.node_selector if flavor.name == remedy.flavor else {}
        new = [Node(f"new-{n}", Resources(remedy.resources), labels=labels) for n in range(remedy.value)]
        target = remedy.cluster or "new"
        self.engine.connect(target, [*self.nodes.get(target, ()), *new], self.now)

    def _edit_the_fleet_file(self, remedy):
        """Changes the setting that the message names, which the remedy's fields must agree with."""
        *path, setting = re.search(r"raise the (\S+) of queue", remedy.message)[1].split(".")
        assert path == ["perUser"] * remedy.per_user + ["flavors", remedy.flavor] * bool(remedy.flavor)
        queue = limits = deepcopy(self._queues[remedy.queue])
        for key in path:
            limits = limits[key]
        raised = {name: format_amount(name, amount) for name, amount in remedy.resources.items()}
        limits[setting] = remedy.value if setting == "maxRunning" else {**limits[setting], **raised}
        self.engine.apply(read_fleet(as_bytes({"queues": [queue]}), "fleet"), "admin", self.now)

    def _end(self, names):
        for name in names:
            if self.job(name).state is JobState.PENDING:
                self.engine.cancel(name, "ada", self.now)
            else:
                attempt = self.attempt(name)
                report = AttemptReport(attempt.id, gone=True, outcome=Outcome.SUCCEEDED)
                self.engine.report(attempt.cluster, report, self.now)

    def _again(self, entry, **changes):
        self.engine.cancel(entry["name"], "ada", self.now)
        self.add({**entry, **changes, "name": "again"})
        return "again"


def random_fleet(chance):
    clusters = [
        cluster(
            name,
            *(
                nodes(rack, chance.randint(1, 2), {"rack": rack}, cpu=8, gpu=chance.choice([0, 4, 4]))
                for rack in "ab"
            ),
            cost=chance.randint(1, 2),
        )
        for name in ("east", "west")[: chance.randint(1, 2)]
    ]
    queues = [
        {"name": "lab", "weight": 2, "capability": chance.choice([{}, {"cpu": 20}])},
        {"name": "vision", "parent": "lab", "guarantee": chance.choice([{}, {"cpu": 8}])},
        {"name": "speech", "parent": "lab", "minRuntime": chance.choice([0, 50])},
        {"name": "ads", "capability": chance.choice([{}, {"cpu": 10}])},
    ]
    return clusters, queues


def random_job(chance, name, limited=0.7):
    count = chance.choice([1, 1, 2, 3, 4])
    sets = [pods("p", count, cpu=chance.choice([1, 2, 4, 8]), gpu=chance.choice([0, 0, 1, 4]))]
    if chance.random() < 0.2:
        sets[0]["min"] = 1
    if chance.random() < 0.2:
        sets.append(pods("q", cpu=2))
    fields = {"queue": chance.choice(["vision", "speech", "ads"]), "priority": chance.choice([0, 0, 5])}
    fields["grace"] = chance.choice([5, 30])
    if chance.random() < limited:
        fields["timeLimit"] = chance.randrange(100, 5000)
    extras = {"sameDomain": "rack", "clusters": ["east"], "preemptible": False, "retries": 1}
    return job(
        name, *sets, **fields, **{key: value for key, value in extras.items() if chance.random() < 0.15}
    )


def random_desk(seed, jobs=12):
    chance = random.Random(seed)
    desk = Desk(*random_fleet(chance))
    for number in range(jobs):
        desk.let_all_go(within=desk.now + 20)
        desk.put(random_job(chance, f"j{number}"))
    return desk
