"""Each shortcut that makes the engine quick is played against the plain scan that it stands for.

`SEEDS=0:300 pytest tests/scheduling/cycle/test_shortcuts.py` runs more seeds.
"""

import math
import random
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import pytest

from dispatcher.formats.jobs import job_from_mapping
from dispatcher.model.jobs import Job
from dispatcher.model.reports import AttemptReport
from dispatcher.model.resources import Resources
from dispatcher.model.states import Outcome
from dispatcher.scheduling.actions import allocate, preempt, refresh_feasibility
from dispatcher.scheduling.backfill import cluster_forecast
from dispatcher.scheduling.cycle import scheduling_pass
from dispatcher.scheduling.pending.gang_classes import GangClasses
from dispatcher.scheduling.placement import single_set
from dispatcher.scheduling.preemption import search_budget, victim_selection
from dispatcher.scheduling.preemption.preemptees import Preemptees
from dispatcher.scheduling.quota import deserved, queue_order
from tests.support.engine import Bench
from tests.support.scenarios import GPU, cluster, job, nodes, pods
from tests.support.seeds import seeds

SEEDS = seeds(range(2))
LEAVES = ["x", "y", "z", "w", "default"]


@contextmanager
def every_shortcut(backlog_above=math.inf):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduling_pass, "BACKLOG_ABOVE", backlog_above)
        patch.setattr(scheduling_pass, "NEAR_ENOUGH", 0)
        patch.setattr(preempt, "GOOD_ENOUGH_WORK", -1)
        patch.setattr(victim_selection, "GOOD_ENOUGH_WORK", -1)
        patch.setattr(search_budget, "LONGEST_REST", 0)
        patch.setattr(allocate, "SCAN_ABOVE", 0)
        patch.setattr(deserved, "FEW_SIBLINGS", 0)
        patch.setattr(queue_order, "FEW_RANKED", 0)
        patch.setattr(refresh_feasibility, "_SPARE_SHAPES", 0)
        patch.setattr(victim_selection, "MOST_COMPARED", math.inf)
        patch.setattr(search_budget, "MOST_FAILURES", math.inf)
        yield


@contextmanager
def no_shortcut():
    def by_bisection(departures, minimum, info, before):
        return departures._by_bisection(minimum.placer(info), before)

    def every_node(info, preemptees, pod_rows, *problem):
        return ((victim_selection._UNKNOWN, node) for node in np.unique(pod_rows.nodes).tolist())

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scheduling_pass, "BACKLOG_ABOVE", math.inf)
        patch.setattr(victim_selection, "GOOD_ENOUGH_WORK", -1)
        patch.setattr(cluster_forecast._Departures, "_by_counting", by_bisection)
        patch.setattr(allocate, "SCAN_ABOVE", math.inf)
        patch.setattr(single_set, "MOST_PODS", 0)
        patch.setattr(search_budget, "MOST_FAILURES", math.inf)  # hopeless jobs would use it up
        patch.setattr(victim_selection, "MOST_COMPARED", math.inf)
        patch.setattr(victim_selection, "node_cost_bounds", every_node)
        patch.setattr(Preemptees, "_most_by", lambda preemptees, parts, size, key: np.full(size, math.inf))
        patch.setattr(preempt, "_is_outdone", lambda candidate, plans: False)
        patch.setattr(deserved, "_leaves_level_alone", lambda *change: False)
        patch.setattr(GangClasses, "recheck_affected", lambda classes, _: classes.recheck_all())
        yield


def random_fleet(rng):
    def some(name, **resources):
        labels = {"rack": rng.choice("pq"), "type": name}
        return nodes(name, rng.randint(1, 4), labels, used={"cpu": rng.choice([0, 0, 1])}, **resources)

    def soft_tainted():
        return {**some("spot", cpu=16, memory="64Gi"), "taints": [{"key": "s", "effect": "PreferNoSchedule"}]}

    node_types = [
        lambda: some("big", cpu=32, memory="128Gi", gpu=8),
        lambda: some("small", cpu=12, memory="64Gi", gpu=2),
        lambda: some("cpu", cpu=16, memory="32Gi"),
        soft_tainted,
    ]
    clusters = [
        cluster(
            name,
            *(make() for make in rng.sample(node_types, rng.randint(1, 3))),
            cost=rng.choice([1, 1, 1, 2]),
        )
        for name in "abcdef"[: rng.randint(1, 6)]
    ]
    maybe = lambda **setting: setting if rng.random() < 0.4 else {}  # noqa: E731
    queues = [
        {"name": "lab", "weight": rng.randint(1, 3), **maybe(capability={GPU: 20})},
        {"name": "x", "parent": "lab", **maybe(guarantee={GPU: 6}), **maybe(capability={"cpu": 40})},
        {"name": "y", "parent": "lab", **maybe(minRuntime=40), "weight": 2},
        {"name": "z", **maybe(capability={"cpu": 30, GPU: 8}), **maybe(guarantee={"cpu": 20})},
        {"name": "w", **maybe(reclaimFreelyFor="30d")},
    ]
    return clusters, queues


def random_job(rng, name, priorities):
    least = rng.choice([1, 1, 1, 2, 3, 6])
    size = {
        "cpu": rng.choice([1, 3, 7]),
        "memory": rng.choice(["2Gi", "20Gi"]),
        "gpu": rng.choice([0, 0, 1, 2, 4]),
    }
    selector = {"nodeSelector": {"type": rng.choice(["big", "cpu"])}} if rng.random() < 0.15 else {}
    sets = [{**pods("work", least + rng.choice([0, 0, 0, 0, 3]), min=least, **size), **selector}]
    if name.endswith(("3", "7")):
        sets[0]["requests"][f"host-port-{name[-1]}"] = 1
    options = {"clusters": [rng.choice("ab")], "sameDomain": "rack", "preemptible": False, "copies": 3}
    options |= {"timeLimit": rng.randint(50, 4000), "preferClusters": ["b", "c"]}
    chosen = {
        key: value for key, value in options.items() if rng.random() < (0.4 if key == "timeLimit" else 0.1)
    }
    if rng.random() < 0.12:
        sets.append(pods("help", 2, min=0, cpu=rng.randint(1, 4)))
        chosen["minAvailable"] = least + 1
    return job(name, *sets, queue=rng.choice(LEAVES), priority=rng.choice(priorities), **chosen)


def play(seed, before_cycle=lambda bench: None, after_cycle=lambda bench: None):
    """Yields all that the engine has decided and said, after each of many cycles under a backlog."""
    rng = random.Random(seed)
    bench, priorities = Bench(*random_fleet(rng)), rng.choice([[0], [0, 0, 1, 5]])
    engine = bench.engine
    for step in range(30):
        bench.now += rng.choices([1, 20, 400, 50_000], [9, 9, 3, 1])[0]
        for number in range(rng.choice([0, 1, 3, 15])):
            bench.add(random_job(rng, f"j{step}-{number}", priorities))
        for attempt in [a for a in bench.rows.attempts.values() if a.state in ("Starting", "Stopping")]:
            if rng.random() < (0.7 if attempt.outcome else 0.1):
                ending = None if attempt.outcome else Outcome.SUCCEEDED
                engine.report(
                    attempt.cluster, AttemptReport(attempt.id, gone=True, outcome=ending), bench.now
                )
        name = rng.choice(list(bench.nodes))
        node, roll = rng.choice(bench.nodes[name]), rng.random()
        if roll < 0.3:
            engine.update_nodes(
                name, [replace(node, used=Resources({"cpu": rng.choice([0, 9000])}))], [], bench.now
            )
        elif roll < 0.4:
            engine.update_nodes(name, [replace(node, name=f"new-{step}")], [], bench.now)
        elif roll < 0.6:
            (engine.cordon if roll < 0.45 else engine.uncordon)(name, "admin", bench.now)
        before_cycle(bench)
        bench.step()
        after_cycle(bench)
        reasons = {name: engine.why(name) for name in bench.rows.jobs}
        yield [d for d in bench.rows.decisions if d.kind != "wait"], reasons
        bench.rows.decisions.clear()


@pytest.mark.parametrize("seed", SEEDS)
def test_they_change_no_decision_verdict_or_reason(seed):
    with every_shortcut():
        quick = list(play(seed))
    with no_shortcut():
        for (decisions, reasons), (plain_decisions, plain_reasons) in zip(quick, play(seed), strict=True):
            assert decisions == plain_decisions
            assert reasons == plain_reasons
    assert Counter(d.kind for decisions, _ in quick for d in decisions)["admit"] > 3


@pytest.mark.parametrize("seed", SEEDS)
def test_after_a_cycle_in_a_backlog_a_turn_for_every_group_starts_nothing_and_changes_no_reason(seed):
    waiting = []

    def give_all_a_turn(bench):
        def reasons():
            return {name: bench.engine.why(name)[0] for name in bench.rows.jobs}

        # A claim that was made or started in one cycle can change what the next decides, with any pass.
        for _ in range(2):
            bench.engine.schedule(bench.now)
        bench.rows.commit(bench.engine.take_changes())
        before = reasons()
        waiting.append(len(bench.engine.state.pending))
        with every_shortcut(), bench.engine.dry_run(bench.now) as engine:
            engine.schedule(bench.now)
            assert [d for d in engine.take_changes().decisions if d.kind == "admit"] == []
            assert reasons() == before

    with every_shortcut(backlog_above=0):
        list(play(seed, after_cycle=give_all_a_turn))
    assert max(waiting) > 5


@pytest.mark.parametrize("seed", SEEDS)
@pytest.mark.parametrize("hurried", [False, True])
def test_a_dry_run_leaves_no_trace_even_with_events_that_no_cycle_has_seen(seed, hurried):
    rng, admitted = random.Random(seed), []

    def try_some(bench):
        specs = [job_from_mapping(random_job(rng, f"tried-{n}", [0, 9])) for n in range(3)]
        jobs = [
            Job(s.name, 10**6 + n, s.name, "ada", s.queue, s.priority, s.terms(), bench.now, bench.now)
            for n, s in enumerate(specs)
        ]
        with bench.engine.dry_run(bench.now, [job.id for job in jobs] if hurried else ()) as engine:
            engine.submit(jobs, bench.now)
            engine.schedule(bench.now, lambda: rng.random() < 0.02)
            admitted.extend(engine.take_changes().attempts)

    with every_shortcut(backlog_above=0):
        assert list(play(seed, try_some)) == list(play(seed))
    assert admitted


def test_under_the_tightest_bounds_victims_are_still_found_and_the_state_is_valid(monkeypatch):
    offered, pop = Counter(), victim_selection._NodeHeap.pop

    def counted(offers):
        offered[offers] += 1
        assert offered[offers] < 1000, "the search goes round in circles"
        return pop(offers)

    monkeypatch.setattr(victim_selection._NodeHeap, "pop", counted)
    monkeypatch.setattr(victim_selection, "MOST_COMPARED", 1)
    monkeypatch.setattr(search_budget, "MOST_FAILURES", 1)
    assert sum(bool(d.victims) for seed in SEEDS for decisions, _ in play(seed) for d in decisions) > 5
