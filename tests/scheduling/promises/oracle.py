"""A slow and plain account of room, shares and guarantees. It imports nothing from the dispatcher.

A queue is a path of names from the root, such as `("lab", "x")`, and a person adds one more name to it.
A flavor of `""` stands for the totals.
"""

import math
from collections import Counter
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import cache, cached_property
from itertools import combinations_with_replacement

from tests.scheduling.promises.scenarios import GPU, Queue, Scenario

# Deserved comes in whole units, and the rules leave open who gets the odd one. So each question about it
# takes the rounding that gives the engine the benefit of the doubt.
DOWN, UP = math.floor, math.ceil


@dataclass(frozen=True)
class Allocation:
    attempt: str
    nodes: tuple  # one for each pod that has not been told to stop
    flavor: str
    since: float
    started: bool  # False for a claim.


@cache
def settings(scenario, queue):
    """A person's queue has the default settings."""
    return next((each for each in scenario.queues if each.name == queue[-1]), Queue(queue[-1]))


@cache
def leaf_of(scenario, job):
    path = (job.queue,)
    while parent := settings(scenario, path[:1]).parent:
        path = (parent, *path)
    return (*path, job.user) if settings(scenario, path).by_user else path


def lineage(scenario, job):
    """Returns the job's leaf and then each queue above it."""
    leaf = leaf_of(scenario, job)
    return [leaf[:depth] for depth in range(len(leaf), 0, -1)]


def branch(scenario, job, other):
    """Returns the part of the job's lineage that lies below its common ancestor with the other job."""
    return [queue for queue in lineage(scenario, job) if queue not in lineage(scenario, other)]


@cache
def guarantee(scenario, queue, resource, flavor):
    children = [(*queue, each.name) for each in scenario.queues if each.parent == queue[-1]]
    below = sum(guarantee(scenario, child, resource, flavor) for child in children)
    return max(below, settings(scenario, queue).guarantee.get((resource, flavor), 0))


def capacity(scenario, resource, flavor):
    nodes = [node for node in scenario.nodes if flavor in ("", scenario.flavor(node))]
    return sum(node.resources.get(resource, 0) for node in nodes)


@cache
def places(scenario, job):
    """Returns the nodes that the job may use, for each cluster and flavor where it would fit on its own."""
    groups = {}
    for node in scenario.nodes:
        if job.model in ("", node.model) and not node.tainted:
            groups.setdefault((node.cluster, scenario.flavor(node)), []).append(node)
    capabilities = [settings(scenario, queue).capability for queue in lineage(scenario, job)]
    if any(job.minimum * job.pod.get(r, 0) > most for each in capabilities for r, most in each.items()):
        return {}
    empty = {node: node.resources for node in scenario.nodes}
    return {place: nodes for place, nodes in groups.items() if fits(job.pod, job.minimum, nodes, empty)}


def fits(pod, count, nodes, room):
    """Tries every placement of that many pods on those nodes."""
    return any(
        all(placement.count(node) * n <= room[node].get(r, 0) for node in placement for r, n in pod.items())
        for placement in combinations_with_replacement(nodes, count)
    )


def divide(amount, claims):
    """Returns the exact part of each claim, which is a weight, a guarantee and a demand."""
    floors = [min(guaranteed, demand) for _, guaranteed, demand in claims]
    if sum(floors) > amount:
        return [Fraction(amount * floor, sum(floors)) for floor in floors]

    def parts(level):
        return [min(demand, max(guaranteed, weight * level)) for weight, guaranteed, demand in claims]

    # The sum of the parts is linear between the levels at which some part meets one of its limits.
    levels = sorted({0, *(Fraction(limit, weight) for weight, *limits in claims for limit in limits)})
    low = max(level for level in levels if sum(parts(level)) <= amount)
    high = min((level for level in levels if level > low), default=None)
    if high is None:
        return parts(low)
    return parts(low + (high - low) * (amount - sum(parts(low))) / (sum(parts(high)) - sum(parts(low))))


@dataclass(frozen=True, eq=False)
class State:
    scenario: Scenario
    now: float
    waiting_since: dict  # for every live job
    reserved_at: dict  # for the jobs that have reserved room
    allocations: dict  # by job
    releasing: list  # a job and a node for each pod that was told to stop

    def __repr__(self):
        held = {job.name: [node.name for node in each.nodes] for job, each in self.allocations.items()}
        return f"at {self.now:g} s, with {held} and {[job.name for job in self.waiting]} waiting"

    @property
    def waiting(self):
        return [job for job in self.waiting_since if job not in self.allocations]

    def having(self, job, allocation):
        allocations = {**self.allocations, job: allocation}
        return replace(self, allocations={job: held for job, held in allocations.items() if held})

    def without(self, job, nodes):
        """Returns the state once the job's pods on those nodes were told to stop. Demand stays the same."""
        left = list(self.allocations[job].nodes)
        for node in nodes:
            left.remove(node)
        after = self.having(job, replace(self.allocations[job], nodes=tuple(left)))
        vars(after)["_deserved"] = self._deserved
        return after

    def room(self, *, at_once=False):
        """Returns each node's room once the releasing pods have gone, or else `at_once`."""
        room = {node: Counter(node.resources) for node in self.scenario.nodes}
        pods = [(job, node) for job, held in self.allocations.items() for node in held.nodes]
        for job, node in pods + (self.releasing if at_once else []):
            room[node].subtract(job.pod)
        return room

    def freed_since(self, before):
        """Returns the part of each node's room that an earlier state did not have."""
        earlier = before.room()
        return {node: room - earlier[node] for node, room in self.room().items()}

    def is_in(self, job, queue):
        return leaf_of(self.scenario, job)[: len(queue)] == queue

    def allocated(self, queue, resource, flavor=""):
        return sum(
            len(held.nodes) * job.pod.get(resource, 0)
            for job, held in self.allocations.items()
            if self.is_in(job, queue) and flavor in ("", held.flavor)
        )

    def demand(self, queue, resource, flavor):
        if children := self._children(queue):
            asked = sum(self.demand(child, resource, flavor) for child in children)
        else:
            jobs = [job for job in self.waiting_since if self.is_in(job, queue) and self._wants(job, flavor)]
            asked = sum(job.count * job.pod.get(resource, 0) for job in jobs)
        return asked if flavor else min(asked, settings(self.scenario, queue).capability.get(resource, asked))

    def deserved(self, queue, resource, flavor, rounded):
        if not queue:
            return capacity(self.scenario, resource, flavor)
        if (queue, resource, flavor, rounded) not in self._deserved:
            siblings = self._children(queue[:-1])
            claims = [
                (
                    settings(self.scenario, each).weight,
                    guarantee(self.scenario, each, resource, flavor),
                    self.demand(each, resource, flavor),
                )
                for each in siblings
            ]
            parts = divide(self.deserved(queue[:-1], resource, flavor, rounded), claims)
            for each, part in zip(siblings, parts, strict=True):
                self._deserved[each, resource, flavor, rounded] = rounded(part)
        return self._deserved[queue, resource, flavor, rounded]

    def is_within_guarantee(self, queue, resource, flavor, rounded, more=0):
        """Deserved is less than the guarantee only if that has shrunk to the fleet, or is not all wanted."""
        held = self.allocated(queue, resource, flavor) + more
        return held <= guarantee(self.scenario, queue, resource, flavor) and held <= self.deserved(
            queue, resource, flavor, rounded
        )

    def covers(self, queue, job, flavor, rounded, more_pods=0):
        """Whether the queue's guarantee covers the job on that flavor, once it has that many more pods."""
        for scope in {"", flavor}:
            named = [r for r in job.pod if r == GPU or guarantee(self.scenario, queue, r, scope)]
            if job.lead in named and all(
                self.is_within_guarantee(queue, r, scope, rounded, more_pods * job.pod[r]) for r in named
            ):
                return True
        return False

    def is_covered_against(self, victim, claimant, rounded):
        flavor = self.allocations[victim].flavor
        return any(self.covers(q, victim, flavor, rounded) for q in branch(self.scenario, victim, claimant))

    def min_runtime(self, job):
        return max(settings(self.scenario, queue).min_runtime for queue in lineage(self.scenario, job))

    def is_protected(self, job):
        """A moment lasts one second, and a claim has not run at all."""
        held, min_runtime = self.allocations[job], self.min_runtime(job)
        if not job.preemptible or (min_runtime and not held.started):
            return True
        return self.now < held.since + max(1, min_runtime)

    def full_queues(self, job):
        """Returns the queues whose capability has no room for the job's minimum."""
        return [
            queue
            for queue in lineage(self.scenario, job)
            for resource, most in settings(self.scenario, queue).capability.items()
            if resource in job.pod
            and self.allocated(queue, resource) + job.minimum * job.pod[resource] > most
        ]

    def has_room(self, job, nodes, room=None):
        return not self.full_queues(job) and fits(job.pod, job.minimum, nodes, room or self.room())

    def evictions_of(self, job):
        """Yields the pods that the job could lose in one step: all of them, or one above its minimum."""
        if nodes := self.allocations[job].nodes:
            yield nodes
        if len(nodes) > job.minimum:
            yield from ((node,) for node in dict.fromkeys(nodes))

    @cached_property
    def _deserved(self):
        return {}

    def _children(self, queue):
        leaves = [leaf_of(self.scenario, job) for job in self.waiting_since if self.is_in(job, queue)]
        return sorted({leaf[: len(queue) + 1] for leaf in leaves if leaf != queue})

    def _wants(self, job, flavor):
        if job in self.allocations:
            return flavor in ("", self.allocations[job].flavor)
        return any(flavor in ("", each) for _, each in places(self.scenario, job))


def find_plan(state, candidates, may_go, is_enough):
    """Tries every subset of the candidates in every order. Returns evictions that are enough, or None.

    `may_go` is asked about a job and the pods that it would lose, in the state just before they go.
    """
    emptied = state
    for job in candidates:
        emptied = emptied.without(job, state.allocations[job].nodes)
    seen = set()

    def search(state):
        key = tuple(tuple(sorted(node.name for node in state.allocations[job].nodes)) for job in candidates)
        if key in seen:
            return None
        seen.add(key)
        if is_enough(state):
            return []
        for job in candidates:
            for nodes in state.evictions_of(job):
                if may_go(state, job, nodes) and (rest := search(state.without(job, nodes))) is not None:
                    return [(job.name, len(nodes)), *rest]
        return None

    return search(state) if is_enough(emptied) else None
