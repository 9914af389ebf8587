"""Awkward but legal jobs must cost little. Work is counted as calls of functions, and never timed."""

import random
from collections import Counter
from itertools import product

import pytest

from dispatcher.model.reports import AttemptReport
from dispatcher.model.specs import Gang, GangSet, Shape
from dispatcher.model.states import Outcome, PodState
from dispatcher.scheduling.explain.diagnosis import diagnose
from dispatcher.scheduling.explain.job_names import Naming
from dispatcher.scheduling.feasibility import minimums
from dispatcher.scheduling.structures import work_budget
from tests.support.engine import Bench
from tests.support.scenarios import Played, cluster, job, nodes, pods
from tests.support.work import TENTH_OF_A_SECOND, calls_of, cycle


def tiny_job(bench, name):
    """Returns the work of starting a small job and of the cycle after its end."""
    calls = cycle(bench, job(name, pods(cpu="1m"), priority=9))
    bench.report(name, running=True, outcome=Outcome.SUCCEEDED)
    bench.engine.report("c0", AttemptReport(bench.attempt(name).id, gone=True), bench.now)
    return calls + cycle(bench)


def why(bench, name):
    return diagnose(bench.engine, bench.engine.job(name), bench.now, Naming(lambda queue: True))


def undecidable(clusters=1):
    """Sixty pods of twenty sizes, on nodes with next to nothing to spare."""
    rng = random.Random(3)
    sizes = [rng.randint(8_000, 16_000) for _ in range(20)]
    sets = [pods(f"s{n}", 3, cpu=f"{size}m") for n, size in enumerate(sizes)]
    group = nodes(count=12, cpu=f"{sum(sizes) // 4 + 2}m")
    return Bench([cluster(f"c{n}", group) for n in range(clusters)]), sets


def test_a_gang_with_more_large_pods_than_the_nodes_have_places_is_refused_at_once():
    bench = Bench([cluster("c0", nodes(count=9, cpu=64))])
    alone = tiny_job(bench, "first")
    hard = job("hard", *(pods(f"s{n}", 3, cpu=22 + n) for n in range(7)), minAvailable=19)
    assert cycle(bench, hard) < TENTH_OF_A_SECOND / 2
    assert bench.state("hard") == ("Pending", "NeverFits")
    assert tiny_job(bench, "second") < 2 * alone


def test_a_search_that_gives_up_says_so_and_is_repeated_only_with_more_room():
    bench, sets = undecidable()
    alone = tiny_job(bench, "first")
    assert cycle(bench, job("hard", *sets)) < TENTH_OF_A_SECOND
    assert bench.state("hard") == ("Pending", "NoRoom")
    assert "gave up" in bench.engine.why("hard")[1]
    explanation = why(bench, "hard")
    assert "gave up" in explanation.message
    assert "gave up" in explanation.candidates[0].message
    assert tiny_job(bench, "second") < 4 * alone
    assert calls_of(lambda: why(bench, "hard")) < TENTH_OF_A_SECOND / 10
    bench.engine.connect(
        "c0", [*bench.nodes["c0"], *Bench([cluster("c0", nodes("m", 2, cpu=64))]).nodes["c0"]], 9
    )
    bench.step(9)
    assert bench.state("hard")[0] == "Starting"


def test_all_choices_of_minimum_on_all_clusters_share_one_budget():
    bench, sets = undecidable(clusters=6)
    sets.append(pods("spare", 1, cpu=17))
    assert cycle(bench, job("hard", *sets, minAvailable=60)) < 2 * TENTH_OF_A_SECOND
    assert cycle(bench) < TENTH_OF_A_SECOND
    assert calls_of(lambda: why(bench, "hard")) < TENTH_OF_A_SECOND


def test_a_search_that_ran_out_of_work_goes_on_without_an_event(monkeypatch):
    monkeypatch.setattr(work_budget, "PASSES", 300)
    # Only one late choice fits beside the running job, though each size fits by itself.
    sets = [pods(f"s{n}", 1, priority=-n, cpu=cpu) for n, cpu in enumerate([20, 19, 18, 17, 16, 15, 30])]
    jobs = [job("there", pods(cpu=33), runtime=9_000), job("j", *sets, minAvailable=2, submit=1)]
    played = Played([cluster("c", nodes(cpu=64))], jobs, until=100)
    assert played.pods("j") == {"s4": 1, "s5": 1}
    assert 1 < played.start("j") < 30


def test_a_gang_that_is_known_to_fit_starts_however_little_work_is_left(monkeypatch):
    bench = Bench([cluster("c", nodes(count=2, cpu=10))])
    bench.submit(job("there", pods(count=2, cpu=9), preemptible=False))
    bench.submit(job("knot", pods("a", 2, cpu=4), pods("b", 4, cpu=3)), after=1)
    monkeypatch.setattr(work_budget, "PASSES", 1)
    monkeypatch.setattr(work_budget, "SEARCH", 0)
    bench.submit(job("later", pods(cpu=1)), after=1)
    assert bench.state("later") == ("Pending", "RoomReserved")
    bench.report("there", running=True, gone=True, outcome=Outcome.SUCCEEDED)
    assert bench.state("knot")[0] == "Starting"


def exact_fit(seed, resources, *, equal_nodes):
    """Returns 8 nodes, and 24 pods of 9 shapes that use all of their room."""
    rng, names = random.Random(seed), ("cpu", "memory", "gpu")[:resources]
    while True:
        shapes = [tuple(rng.randint(12, 30) for _ in names) for _ in range(6 if equal_nodes else 9)]
        if equal_nodes:
            pairs = [rng.sample(shapes, 2) for _ in range(4)]
            triples = [[a, b, tuple(64 - x - y for x, y in zip(a, b, strict=True))] for a, b in pairs]
            fillings = rng.choices(triples, k=8)
        else:
            fillings = [rng.choices(shapes, k=3) for _ in range(8)]
        counts = Counter(shape for filling in fillings for shape in filling)
        if len(counts) == 9:
            break
    groups = [
        nodes(f"n{n}", **dict(zip(names, map(sum, zip(*filling, strict=True)), strict=True)))
        for n, filling in enumerate(fillings)
    ]
    sets = [
        pods(f"s{n}", count, **dict(zip(names, shape, strict=True)))
        for n, (shape, count) in enumerate(counts.items())
    ]
    return groups, sets


@pytest.mark.parametrize(("resources", "equal_nodes"), list(product([1, 2, 3], [True, False])))
def test_pods_of_nine_shapes_that_fill_eight_nodes_exactly_are_placed(resources, equal_nodes):
    for seed in range(12):
        groups, sets = exact_fit(seed, resources, equal_nodes=equal_nodes)
        bench = Bench([cluster("c", *groups)])
        bench.submit(job("j", *sets))
        assert bench.state("j")[0] == "Starting", seed
        assert bench.cluster("c").available["cpu"] == 0


def test_every_choice_of_minimum_is_listed_once_and_in_order_of_priority():
    for seed in range(100):
        rng = random.Random(seed)
        sets = [GangSet(f"s{n}", Shape({}), rng.randint(1, 3), rng.randint(0, 1), -n) for n in range(4)]
        gang = Gang(tuple(sets), rng.randint(max(1, sum(s.min for s in sets)), sum(s.count for s in sets)))
        every = product(*(range(s.count, s.min - 1, -1) for s in sets))
        expected = [counts for counts in every if sum(counts) == gang.min_pods]
        assert minimums.minimums(gang, gang.whole, flavors=1, clusters=1) == (expected, True)


def many_sets(count=1):
    return [pods(f"s{n}", count, cpu=f"{8_000 + 37 * n}m") for n in range(256)]


def test_the_most_pod_sets_cost_hardly_more_on_many_clusters_than_on_one():
    def work(clusters):
        bench = Bench([cluster(f"c{n}", nodes(count=60, cpu=64)) for n in range(clusters)])
        calls = cycle(bench, job("j", *many_sets(), minAvailable=200))
        assert len(bench.attempt("j").pods) == 256
        return calls

    assert work(20) < 2 * work(1) < 6 * TENTH_OF_A_SECOND


def test_a_gang_of_the_most_pod_sets_preempts_within_its_budget():
    bench = Bench([cluster("c", nodes(count=100, cpu=64))])
    bench.submit(job("small", pods(cpu=64), copies=100))
    assert cycle(bench, job("j", *many_sets(), priority=5)) < 2 * TENTH_OF_A_SECOND
    assert bench.state("j") == ("Pending", "WaitingForVictims")
    assert len(bench.decisions("evict")) == len({pod.node for pod in bench.attempt("j").pods}) < 60


@pytest.mark.parametrize("least", [1, 7])
def test_taking_half_of_an_elastic_gang_costs_in_proportion_to_its_size(least):
    def work(count):
        bench = Bench([cluster("c", nodes(count=count, gpu=8))])
        bench.submit(job("elastic", pods(count=8 * count, gpu=1), minAvailable=least * count))
        calls = cycle(bench, job("urgent", pods(count=count // 2, gpu=8), priority=5))
        stopping = sum(pod.state is PodState.RELEASING for pod in bench.attempt("elastic").pods)
        assert stopping == (4 if least == 1 else 8) * count
        return calls

    assert work(160) < 4.5 * work(40)


def test_a_preemption_among_many_racks_costs_little_more_and_still_takes_the_cheapest():
    def work(racks):
        bench = Bench([cluster("c", *(nodes(f"r{n}", 2, {"rack": f"r{n}"}, gpu=8) for n in range(racks)))])

        def fill(rack, priority):
            return job(
                f"in-{rack}", pods(gpu=8, nodeSelector={"rack": f"r{rack}"}), priority=priority, copies=2
            )

        bench.submit(fill(11, 0), fill(5, 0))
        bench.submit(fill(13, 0), after=100)
        bench.submit(fill(17, 1), job("rest", pods(gpu=8), priority=1, copies=2 * racks - 8), after=100)
        calls = cycle(bench, job("pair", pods(count=2, gpu=8), sameDomain="rack", priority=5))
        assert {decision.job for decision in bench.decisions("evict")} == {"in-13-0", "in-13-1"}
        return calls

    assert work(120) < 1.5 * work(20)


def test_equal_racks_are_searched_once():
    bench = Bench([cluster("c", *(nodes(f"r{n}", 3, {"rack": f"r{n}"}, cpu=64) for n in range(300)))])
    gang = job("j", pods("a", 3, cpu=40), pods("b", 2, cpu=30), sameDomain="rack")
    assert cycle(bench, gang) < TENTH_OF_A_SECOND / 5
    assert bench.state("j") == ("Pending", "NeverFits")


def test_a_gang_grows_into_reserved_room_that_its_guarantee_covers_in_few_steps():
    def work(count):
        queues = [{"name": "sure", "guarantee": {"cpu": count}}, {"name": "other"}]
        bench = Bench([cluster("c", nodes(cpu=2 * count))], queues)
        bench.submit(job("there", pods(cpu=1), queue="other", preemptible=False))
        bench.submit(job("large", pods(cpu=2 * count), queue="other"))
        calls = cycle(bench, job("elastic", pods(count=2 * count, cpu=1), minAvailable=1, queue="sure"))
        assert len(bench.attempt("elastic").pods) == count
        return calls

    assert work(100) < 2.5 * work(25)
