"""Plays a scenario to the engine, and turns the rows that it writes into the oracle's states."""

import math
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import cache

from dispatcher.model.reports import AttemptReport, PodReport
from dispatcher.model.states import Outcome
from tests.scheduling.promises.oracle import Allocation, State
from tests.scheduling.promises.scenarios import CPU, Job, random_scenario
from tests.support.engine import Bench

MOST_CYCLES = 3000


@dataclass(frozen=True)
class Victim:
    job: Job
    nodes: tuple  # one for each pod that it loses
    whole: bool
    rule: str = ""  # The audit names no rule for a gang that grows.


@dataclass(frozen=True)
class Preemption:
    before: State
    claimant: Job
    nodes: tuple  # where its pods go; empty if it has started and reclaims in order to grow
    victims: list

    def __repr__(self):
        victims = ", ".join(f"{v.job.name} ({v.rule}, {len(v.nodes)} pods)" for v in self.victims)
        return f"{self.claimant.name} evicts {victims} {self.before}"


@dataclass
class History:
    states: list = field(default_factory=list)  # after each moment's last cycle
    preemptions: list = field(default_factory=list)
    inputs: set = field(default_factory=set)  # the times at which a job arrived or finished
    attempts: list = field(default_factory=list)  # the rows of those that started
    came_to_rest: bool = False

    def periods(self):
        """Yields each state with the time until which it lasted."""
        ends = [state.now for state in self.states[1:]]
        return zip(self.states, [*ends, math.inf if self.came_to_rest else self.states[-1].now], strict=True)


def play(scenario, until=math.inf):
    return _Playback(scenario).run(until)


@cache
def random_history(seed):
    return play(random_scenario(seed))


class _Playback:
    """Pods start at once, and stop after exactly their grace."""

    def __init__(self, scenario):
        self.scenario, self.history = scenario, History()
        self.bench = Bench(*_fleet_entries(scenario))
        self.rows, self.engine = self.bench.rows, self.bench.engine
        self.nodes = {node.name: node for node in scenario.nodes}
        self.jobs = {job.name: job for job in scenario.jobs}
        self.arrivals = list(scenario.jobs)

    def run(self, until):
        for _ in range(MOST_CYCLES):
            self.report()
            self.submit()
            self.cycle()
            if (following := self.next_time()) > self.bench.now:
                self.history.states.append(self.state())
            if following >= until:
                self.history.came_to_rest = following == math.inf
                break
            self.bench.now = following
        self.history.attempts = [a for a in self.rows.attempts.values() if _has_started(a)]
        return self.history

    def attempts(self, *states):
        return [attempt for attempt in self.rows.attempts.values() if attempt.state in states]

    def next_time(self):
        times = [job.submit for job in self.arrivals] + [self.engine.next_wakeup() or math.inf]
        for attempt in self.attempts("Starting", "Running", "Stopping"):
            job = self.jobs[attempt.job]
            times += [pod.stop_at + job.grace for pod in attempt.pods if pod.state == "Releasing"]
            times += [attempt.admitted_at + job.runtime] if attempt.stop_at is None else []
            times += [self.bench.now] if attempt.state == "Starting" else []
        return min(times)

    def report(self):
        now = self.bench.now
        for attempt in self.attempts("Starting", "Running", "Stopping"):
            job = self.jobs[attempt.job]
            left = [pod for pod in attempt.pods if pod.state != "Gone"]
            gone = [pod for pod in left if pod.state == "Releasing" and pod.stop_at + job.grace <= now]
            if attempt.stop_at is None and attempt.admitted_at + job.runtime <= now:
                facts = {"gone": True, "outcome": Outcome.SUCCEEDED}
                self.history.inputs.add(now)
                if job.repeats:
                    self.arrivals.append(replace(job, name=f"copy{len(self.jobs)}-{attempt.id}", submit=now))
            elif gone or attempt.state == "Starting":
                facts = {"gone": gone == left, "pods": tuple(PodReport(p.serial, gone=True) for p in gone)}
            else:
                continue
            self.engine.report(attempt.cluster, AttemptReport(attempt.id, running=True, **facts), now)

    def submit(self):
        for job in [job for job in self.arrivals if job.submit <= self.bench.now]:
            self.arrivals.remove(job)
            self.jobs[job.name] = job
            self.bench.add(_job_entry(job, self.scenario))
            self.history.inputs.add(self.bench.now)

    def cycle(self):
        self.rows.commit(self.engine.take_changes())
        before, known = self.state(), len(self.rows.decisions)
        self.engine.schedule(self.bench.now)
        self.rows.commit(self.engine.take_changes())
        after = self.state()
        before = replace(before, reserved_at=after.reserved_at | before.reserved_at)
        replayed = self.replay(before, self.rows.decisions[known:])
        assert _pods_held(replayed) == _pods_held(after), "the audit does not account for the cycle"

    def state(self):
        live = [row for row in self.rows.jobs.values() if not row.state.final]
        attempts = self.attempts("Claiming", "Starting", "Running", "Stopping")
        stopping = [(self.jobs[a.job], pod) for a in attempts for pod in a.pods if pod.state == "Releasing"]
        return State(
            self.scenario,
            self.bench.now,
            waiting_since={self.jobs[row.id]: row.waiting_since for row in live},
            reserved_at={self.jobs[row.id]: row.reserved_at for row in live if row.reserved_at is not None},
            allocations={
                self.jobs[a.job]: self.allocation(a, [pod.node for pod in a.pods if pod.state == "Booked"])
                for a in attempts
            },
            releasing=[(job, self.nodes[pod.node]) for job, pod in stopping],
        )

    def allocation(self, attempt, names):
        return Allocation(
            attempt.id,
            nodes=tuple(self.nodes[name] for name in names),
            flavor=self.scenario.flavor(self.nodes[attempt.pods[0].node]),
            since=attempt.admitted_at,
            started=_has_started(attempt),
        )

    def replay(self, state, decisions):
        """Follows a cycle's decisions one by one, to learn the state that each preemption was planned in."""
        for job, held in state.allocations.items():
            names = [node.name for node in held.nodes]
            state = state.having(job, self.allocation(self.rows.attempts[held.attempt], names))
        announced = set()  # the shrinks that an admission has already listed
        for decision in decisions:
            job, names = self.jobs.get(decision.job), list(Counter(decision.nodes).elements())
            nodes = tuple(self.nodes[name] for name in names)
            if decision.kind == "admit":
                plan, announced = (
                    Preemption(state, job, nodes, []),
                    {(v.job, job.name) for v in decision.victims},
                )
                plan.victims.extend(
                    self.victim(state, v.job, v.pods, whole=v.whole, rule=v.rule, near=nodes)
                    for v in decision.victims
                )
                for victim in plan.victims:
                    state = state.without(victim.job, victim.nodes)
                state = state.having(job, self.allocation(self.rows.attempts[decision.attempt], names))
                self.history.preemptions += [plan] if plan.victims else []
            elif decision.kind == "shrink" and (decision.job, decision.claimant) in announced:
                announced.remove((decision.job, decision.claimant))
            elif decision.kind == "shrink":
                count = int(re.search(r"room of (\d+)", decision.message)[1])
                victim = self.victim(state, job.name, count, whole=False)
                self.history.preemptions.append(Preemption(state, self.jobs[decision.claimant], (), [victim]))
                state = state.without(job, victim.nodes)
            elif decision.kind == "withdraw":
                state = state.having(job, None)
            elif decision.kind == "grow":
                held = state.allocations[job]
                state = state.having(job, replace(held, nodes=held.nodes + nodes))
        return state

    def victim(self, state, name, count, *, whole, rule="", near=()):
        """Rows tell which pods a job lost in a cycle, but not to whom. Those `near` the claimant count."""
        held = state.allocations[self.jobs[name]]
        lost = Counter(held.nodes)
        if held.started and not whole:
            pods = self.rows.attempts[held.attempt].pods
            lost -= Counter(self.nodes[pod.node] for pod in pods if pod.state == "Booked")
        nodes = sorted(lost.elements(), key=lambda node: node not in near)
        return Victim(self.jobs[name], tuple(nodes[:count]), whole, rule)


def _has_started(attempt):
    return attempt.state not in ("Claiming", "Withdrawn")


def _pods_held(state):
    return {job.name: len(held.nodes) for job, held in state.allocations.items()}


def _quantities(amounts):
    return {name: f"{amount}m" if name == CPU else amount for name, amount in amounts.items()}


def _fleet_entries(scenario):
    clusters = {}
    for node in scenario.nodes:
        group = {
            "name": node.name,
            "resources": _quantities(node.resources),
            "labels": {"model": node.model},
            "taints": [{"key": "private", "effect": "NoSchedule"}] if node.tainted else [],
        }
        clusters.setdefault(node.cluster, []).append(group)
    return (
        [{"name": name, "nodes": groups} for name, groups in clusters.items()],
        [_queue_entry(queue) for queue in scenario.queues],
        [{"name": name, "nodeSelector": {"model": name}} for name in scenario.flavors],
    )


def _queue_entry(queue):
    def guarantee(flavor):
        return _quantities({name: n for (name, where), n in queue.guarantee.items() if where == flavor})

    return {
        "name": queue.name,
        "parent": queue.parent,
        "weight": queue.weight,
        "guarantee": guarantee(""),
        "flavors": {flavor: {"guarantee": guarantee(flavor)} for _, flavor in queue.guarantee if flavor},
        "capability": _quantities(queue.capability),
        "minRuntime": queue.min_runtime,
        "shareBy": "user" if queue.by_user else "job",
    }


def _job_entry(job, scenario):
    pods = {"name": "p", "count": job.count, "min": job.minimum, "requests": _quantities(job.pod)}
    named = job.model in scenario.flavors
    return {
        "name": job.name,
        "queue": job.queue,
        "user": job.user,
        "priority": job.priority,
        "preemptible": job.preemptible,
        "grace": job.grace,
        "flavors": [job.model] if named else [],
        "podSets": [{**pods, "nodeSelector": {"model": job.model} if job.model and not named else {}}],
    }
