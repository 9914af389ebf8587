"""Seeded trials of random events. `SEEDS=0:2000 pytest tests/scheduling/test_properties.py` runs more."""

import random
from collections import Counter
from contextlib import suppress
from dataclasses import replace
from itertools import count

import pytest

from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.jobs import job_from_mapping
from dispatcher.model.errors import Refusal
from dispatcher.model.jobs import Job
from dispatcher.model.node_records import Cordon
from dispatcher.model.reports import AttemptReport, PodReport
from dispatcher.model.resources import Resources
from dispatcher.model.states import Outcome, Reason
from dispatcher.scheduling import Engine
from dispatcher.scheduling.cycle import scheduling_pass
from dispatcher.scheduling.state.invariants import Inconsistent
from tests.support.engine import Bench, Rows
from tests.support.scenarios import GPU, as_bytes, cluster, job, nodes, pods
from tests.support.seeds import seeds

SEEDS = seeds(range(4))
LEAVES = ["x", "y", "z", "default"]
FLAVORS = ["fast", "slow"]
USERS = ["ada", "bob", "eve"]


def random_queues(rng, flavors=()):
    queues = [
        {"name": "lab", "weight": rng.randint(1, 3), "capability": {GPU: rng.choice([8, 99])}},
        {"name": "x", "parent": "lab", "guarantee": {GPU: rng.choice([0, 2, 6]), "cpu": rng.choice([0, 8])}},
        {"name": "y", "parent": "lab", "minRuntime": rng.choice([0, 40]), "weight": 2},
        {"name": "z", "capability": {"cpu": rng.choice([10, 99])}, "guarantee": {"cpu": rng.choice([0, 9])}},
    ]
    for queue in queues:
        if rng.random() < 0.2:
            queue["maxRunning"] = rng.randint(1, 4)
        if flavors and rng.random() < 0.3:
            quota = rng.choice([{"guarantee": {GPU: 2}}, {"capability": {GPU: 4}}])
            queue["flavors"] = {rng.choice(flavors): quota}
        if queue["name"] in LEAVES and rng.random() < 0.4:
            limits = rng.choice([{}, {"capability": {GPU: 4}}, {"maxRunning": 2}])
            queue.update(shareBy="user", perUser=limits)
    return queues


def random_flavor(rng, name):
    """Flavors can overlap, and a new definition moves nodes from one to another."""
    where = [{"nodeSelector": {"rack": "p"}}, {"nodeSelector": {"rack": "q"}}, {"clusters": ["b"]}]
    return {"name": name, **rng.choice(where)}


def random_job(rng, name, flavors=()):
    least = rng.randint(1, 3)
    size = {"cpu": rng.choice([0.5, 1, 3, 6]), "gpu": rng.choice([0, 1, 1, 2, 4])}
    sets = [pods("work", least + rng.choice([0, 0, 3]), min=least, **size)]
    options = {
        "clusters": [rng.choice("ab")],
        "sameDomain": "rack",
        "timeLimit": rng.randint(50, 4000),
        "preemptible": False,
        "requeueAfterLost": 30,
        "retries": 1,
        "copies": 3,
    }
    chosen = {key: value for key, value in options.items() if rng.random() < 0.15}
    if flavors and rng.random() < 0.25:
        chosen["flavors"] = rng.sample(flavors, rng.randint(1, len(flavors)))
    if rng.random() < 0.3:
        sets.append(pods("help", 2, min=0, priority=rng.randint(-1, 1), cpu=rng.randint(1, 4)))
        chosen["minAvailable"] = least + 1
    # These draw on numbers of their own, so that a seed's other choices stay the same.
    domains = [{"sameDomain": "rack"}, {"preferDomain": "rack"}, *[{}] * 6]
    if sets[0]["count"] == least:
        domains.append({"sliceDomain": "rack", "sliceSize": 1, "exclusiveSlices": True})
    sets[0] |= random.Random(f"{name} {size}").choice(domains)
    return job(name, *sets, queue=rng.choice(LEAVES), priority=rng.choice([0, 0, 1, 5]), **chosen)


class Replica:
    """An engine and the rows that it has written."""

    def __init__(self):
        self.rows, self._attempts = Rows(), count()
        self.rebuild(0)

    def rebuild(self, now):
        self.engine = Engine(self.rows.load(), now, lambda: f"{next(self._attempts):05}")

    def commit(self):
        self.rows.commit(self.engine.take_changes())

    def decided(self):
        rows = self.rows
        return (
            rows.jobs,
            rows.attempts,
            {node: record for node, record in rows.node_records.items() if record},
            {key: used for key, used in rows.user_usage.items() if used},
            [d for d in rows.decisions if d.kind in ("admit", "grow")],
        )


class World:
    """Plays the same events to an engine that lives on, and to one that is often rebuilt from its rows."""

    def __init__(self, seed):
        self.rng = rng = random.Random(seed)
        self.now = 0.0
        self.live, self.rebuilt = Replica(), Replica()
        self.rows = self.live.rows
        self.numbers = count()
        racks = [[nodes(r, rng.randint(1, 2), {"rack": r}, cpu=8, gpu=4) for r in "pq"] for _ in "ab"]
        clusters = [
            cluster("a", *racks[0], nodes("cpu", cpu=12)),
            cluster("b", *racks[1], cost=rng.randint(1, 2)),
        ]
        names = FLAVORS[: rng.randint(0, 2)]
        entries = {
            "flavors": [random_flavor(rng, name) for name in names],
            "queues": random_queues(rng, names),
        }
        fleet = read_fleet(as_bytes({"clusters": clusters, **entries}), "fleet")
        self.nodes, self.silent = {name: list(group) for name, group in fleet.nodes.items()}, set()
        self.tell(lambda engine: engine.apply(fleet, "admin", 0))
        for name in self.nodes:
            self.connect(name)

    def tell(self, event):
        for replica in (self.live, self.rebuilt):
            with suppress(Refusal):
                event(replica.engine)
            replica.commit()
        self.live.engine.validate()

    def schedule(self):
        before = self.overuse()
        self.tell(lambda engine: engine.schedule(self.now))
        assert all(amount <= before[key] for key, amount in self.overuse().items()), (
            "a cycle overfilled something"
        )
        assert self.rebuilt.decided() == self.live.decided()

    def overuse(self):
        """Uses only the stored rows. Other owners and admins can cause some, but a cycle must add none."""
        held = Counter()
        for attempt in self.attempts("Claiming", "Starting", "Running", "Stopping", "Abandoned"):
            shapes = {pod_set.name: pod_set.shape.requests for pod_set in attempt.terms.gang.sets}
            limited = self.limited(self.rows.jobs[attempt.job])
            if any(pod.state == "Booked" for pod in attempt.pods):
                held.update((who, "jobs") for who in limited)
            for pod in attempt.pods:
                for name, amount in shapes[pod.set].items():
                    if pod.state != "Gone" and attempt.state != "Claiming":
                        held[attempt.cluster, pod.node, name] += amount
                    for who in limited if pod.state == "Booked" else ():
                        held[who, name] += amount
                        held[who, (name, pod.flavor)] += amount
        for (where, _), node in self.rows.nodes.items():
            held.subtract(
                {(where, node.name, r): n for r, n in node.allocatable.less(node.used).items()}
                if node
                else {}
            )
        for who, limits in {
            k: v for each in self.rows.jobs.values() for k, v in self.limited(each).items()
        }.items():
            most = {**limits.capability, "jobs": limits.max_running or 10**9}
            most |= {(r, f): n for f, quota in limits.flavors.items() for r, n in quota.capability.items()}
            held.subtract({key: most.get(key[1], 10**9) for key in held if key[0] == who})
        return +held

    def limited(self, job):
        """Returns the limits of each queue and person that the job is charged to."""
        leaf = self.rows.queues[job.queue]
        queues = {name: self.rows.queues[name] for name in (leaf.name, leaf.parent) if name}
        return queues | ({(leaf.name, job.owner): leaf.per_user} if leaf.share_by == "user" else {})

    def flavors(self):
        return [flavor.name for flavor in self.rows.settings.flavors]

    def attempts(self, *states):
        return [attempt for attempt in self.rows.attempts.values() if attempt.state in states]

    def connect(self, name):
        self.silent.discard(name)
        self.tell(lambda engine: engine.connect(name, self.nodes[name], self.now))

    def report(self, attempt, **facts):
        if attempt.cluster not in self.silent:
            self.tell(
                lambda engine: engine.report(attempt.cluster, AttemptReport(attempt.id, **facts), self.now)
            )

    def obey(self, attempt):
        stopped = tuple(PodReport(pod.serial, gone=True) for pod in attempt.pods if pod.state == "Releasing")
        if stopped or attempt.state != "Running":
            self.report(attempt, running=True, gone=attempt.stop_at is not None, pods=stopped)

    def submit(self):
        self.submit_entry(random_job(self.rng, f"j{next(self.numbers)}", self.flavors()))

    def submit_entry(self, entry):
        spec = job_from_mapping(entry)
        user = self.rng.choice(USERS)
        for name in spec.job_names():
            seq, now = next(self.numbers), self.now
            new = Job(name, seq, name, user, spec.queue, spec.priority, spec.terms(), now, now, owner=user)
            self.tell(lambda engine, new=new: engine.submit([new.snapshot()], self.now))

    def agents_catch_up(self):
        for attempt in self.attempts("Starting", "Running", "Stopping", "Abandoned"):
            if self.rng.random() < 0.8:
                self.obey(attempt)

    def attempt_ends(self):
        endings = [(Outcome.SUCCEEDED, None)] * 5 + [(Outcome.FAILED, Reason.POD_FAILED)]
        endings += [(Outcome.REFUSED, why) for why in (Reason.UNSUITABLE, Reason.TEMPORARY, Reason.DISPLACED)]
        if attempts := self.attempts("Starting", "Running", "Stopping"):
            outcome, reason = self.rng.choice(endings)
            self.report(
                self.rng.choice(attempts), gone=self.rng.random() < 0.8, outcome=outcome, reason=reason
            )

    def user_acts(self):
        name, act = (
            self.rng.choice([*self.rows.jobs, "nobody"]),
            self.rng.choice(["cancel", "hold", "release"]),
        )
        self.tell(lambda engine: getattr(engine, act)(name, "ada", self.now))
        name, priority = self.rng.choice([*self.rows.jobs, "nobody"]), self.rng.randint(0, 6)
        self.tell(lambda engine: engine.set_priority(name, priority, "ada", self.now))

    def admin_acts(self):
        name = self.rng.choice("ab")
        acts = [
            lambda engine: engine.drain(name, 60, "admin", self.now),
            *[lambda engine: engine.uncordon(name, "admin", self.now)] * 3,
        ]
        self.tell(self.rng.choice(acts))

    def apply(self, **entries):
        fleet = read_fleet(as_bytes(entries), "fleet")
        self.tell(lambda engine: engine.apply(fleet, "admin", self.now))

    def queues_change(self):
        self.apply(queues=random_queues(self.rng, self.flavors()))

    def flavors_change(self):
        name = self.rng.choice(FLAVORS)
        if self.rng.random() < 0.6:
            self.apply(flavors=[random_flavor(self.rng, name)])
        else:
            self.apply(queues=random_queues(self.rng))  # A flavor that a queue lists cannot be deleted.
            self.tell(lambda engine: engine.delete_flavor(name, "admin", self.now))

    def cluster_changes(self):
        name, roll = self.rng.choice("ab"), self.rng.random()
        group = self.nodes[name]
        index = self.rng.randrange(len(group))
        if roll < 0.5:
            group[index] = replace(
                group[index], used=Resources({"cpu": self.rng.choice([0, 3000])}), usable=roll > 0.1
            )
        elif roll < 0.6:
            group[index] = replace(group[index], name=f"new-{next(self.numbers)}")
        if roll > 0.85:
            self.silent.add(name)
            self.tell(lambda engine: engine.disconnect(name, self.now))
        else:
            self.connect(name)

    def restart(self):
        """A restart drops every connection, so the other engine loses them too."""
        self.rebuilt.rebuild(self.now)
        for name in self.nodes:
            self.tell(lambda engine, name=name: engine.disconnect(name, self.now))
            self.connect(name)

    def step(self):
        acts = {
            self.submit: 9, self.agents_catch_up: 6, self.attempt_ends: 3, self.user_acts: 1,
            self.admin_acts: 1, self.cluster_changes: 1, self.restart: 2, self.queues_change: 1,
            self.flavors_change: 1,
        }  # fmt: skip
        self.now += self.rng.choices([0, 1, 20, 400, 4000, 50_000], [5, 9, 9, 2, 2, 1])[0]
        self.rng.choices(list(acts), list(acts.values()))[0]()
        self.schedule()

    def come_to_rest(self):
        """No job arrives or ends, and agents obey. Only time passes."""
        for name in self.nodes:
            self.connect(name)
        for _ in range(150):
            self.schedule()
            before = dict(self.rows.attempts)
            for attempt in self.attempts("Starting", "Running", "Stopping", "Abandoned"):
                self.obey(attempt)
            if self.rows.attempts == before:
                if (wakeup := self.live.engine.next_wakeup()) is None:
                    return
                assert wakeup > self.now
                self.now = wakeup
        pytest.fail("evictions did not come to an end")


class WorldWithBadNodes(World):
    """Its sweeps are large, one node of each cluster fails most pods, and admins cordon single nodes."""

    def submit(self):
        if len(self.live.engine.state.jobs) < 25:
            entry = job(
                f"s{next(self.numbers)}", pods(cpu=3, gpu=2), copies=15, retries=self.rng.randint(0, 1)
            )
            self.submit_entry({**entry, "queue": self.rng.choice(LEAVES)})
        super().submit()

    def attempt_ends(self):
        for attempt in self.attempts("Starting", "Running"):
            bad = tuple({pod.node for pod in attempt.pods} & {"p-0"})
            if bad and self.rng.random() < 0.9:
                failure = (Outcome.FAILED, Reason.POD_FAILED)
                outcome, reason = self.rng.choice([*[failure] * 5, (Outcome.REFUSED, Reason.DISPLACED)])
                self.report(attempt, gone=True, outcome=outcome, reason=reason, blamed_nodes=bad)
            elif self.rng.random() < 0.3:
                self.report(attempt, gone=True, outcome=Outcome.SUCCEEDED)

    def admin_acts(self):
        name = self.rng.choice("ab")
        node, order = (name, self.rng.choice(self.nodes[name]).name), Cordon("admin", drain_at=self.now + 60)
        act = self.rng.choice(["drain_node", "uncordon_node"])
        self.tell(lambda engine: getattr(engine, act)(node, order, self.now))

    def step(self):
        super().step()
        self.attempt_ends()
        self.schedule()


@pytest.mark.parametrize("seed", SEEDS[: max(1, len(SEEDS) // 8)])
def test_a_rebuilt_engine_judges_nodes_the_same(seed):
    world = WorldWithBadNodes(seed)
    for _ in range(40):
        world.step()
    assert world.rows.node_records
    world.come_to_rest()


def needless_victims(state, claimant, plan):
    """Yields each victim without which the pods would still fit where they went, within every capability."""
    table, leaf = plan.cluster.table, state.tree.leaf_of(claimant)
    wanted = plan.minimum.placer(plan.cluster).amounts(plan.placement)
    for spared in plan.evictions:
        rest = [t for t in plan.evictions if t is not spared]
        if not spared.whole and any(t.whole and t.allocation is spared.allocation for t in rest):
            continue
        room = table.later.copy()
        for eviction in rest:
            for pod in eviction.pods:
                if eviction.allocation.cluster is plan.cluster and pod.node in table.position:
                    room[:, table.position[pod.node]] += table.vector(eviction.allocation.requests([pod]))
        within_capabilities = all(
            sum(t.amounts[name] for t in rest if t.unit.preemptee.is_under(queue)) >= amount
            for queue, lacks in leaf.capability_gaps(plan.minimum.charges).items()
            for name, amount in lacks.items()
        )
        if within_capabilities and (wanted <= room.clip(0)).all():
            yield spared


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rules_hold_after_every_event(seed, monkeypatch):
    admit, run_pass, passes = scheduling_pass.admit, scheduling_pass.Pass.run, []

    def checked_admit(state, claimant, choice, **options):
        plan = choice.plan
        for eviction in plan.evictions:
            victim = eviction.allocation.job
            assert victim.terms.preemptible
            assert eviction.allocation.tentative or eviction.allocation.attempt.admitted_at < state.now
            assert (
                state.tree.leaf_of(victim) is not state.tree.leaf_of(claimant)
                or victim.priority < claimant.priority
                or eviction.rule == "reservation"
            )
        # A reservation may be why room that looks free could not be used.
        assert passes[-1] or not list(needless_victims(state, claimant, plan))
        return admit(state, claimant, choice, **options)

    monkeypatch.setattr(scheduling_pass, "admit", checked_admit)
    monkeypatch.setattr(scheduling_pass.Pass, "run", lambda *args: passes.append(args[1]) or run_pass(*args))
    world = World(seed)
    for _ in range(50):
        world.step()
    world.come_to_rest()
    assert any(decision.kind == "admit" for decision in world.rows.decisions)


def test_validate_notices_a_booking_that_has_leaked():
    bench = Bench([cluster("c", nodes(cpu=4))])
    bench.submit(job("j", pods(count=2, min=1, cpu=1)))
    bench.engine.attempt(bench.attempt("j").id).pods.pop()
    with pytest.raises(Inconsistent, match="room on c"):
        bench.engine.validate()


@pytest.mark.parametrize("seed", range(4))
def test_a_cycle_that_pauses_at_every_step_starts_the_same_jobs(seed):
    outcomes = []
    for pause in (None, lambda: True):
        rng = random.Random(seed)
        bench = Bench([cluster(name, nodes(count=3, cpu=8, gpu=4)) for name in "ab"], random_queues(rng))
        for number in range(30):
            bench.add({**random_job(rng, f"j{number}"), "queue": "default"})
        calls = next(call for call in count(1) if bench.engine.schedule(0, pause))
        bench.rows.commit(bench.engine.take_changes())
        outcomes.append([(bench.state(name), job.cluster) for name, job in bench.rows.jobs.items()])
    assert calls > 30
    assert outcomes[0] == outcomes[1]
