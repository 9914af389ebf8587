import random
from itertools import permutations, product

import numpy as np
import pytest

from dispatcher.model.nodes import Node
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Gang, GangSet, Shape
from dispatcher.scheduling.placement import backtracking, mixed_gangs
from dispatcher.scheduling.placement.gang_placer import GangPlacer, Placement
from dispatcher.scheduling.placement.node_scoring import NodeScorer
from dispatcher.scheduling.placement.node_table import NodeTable
from dispatcher.scheduling.structures import work_budget
from tests.support.engine import Bench
from tests.support.scenarios import Played, cluster, job, nodes, pods


def test_a_plain_job_runs_on_a_node_that_lists_other_resources_and_zeros():
    odd = nodes(cpu=4, memory="8Gi", **{"hugepages-1Gi": "0", "example.com/fpga": 2})
    huge_pages = {"name": "p", "requests": {"hugepages-1Gi": "1Gi"}}
    jobs = [job("plain", pods(cpu=1, memory="1Gi")), job("no-gpus", pods(gpu=0)), job("pages", huge_pages)]
    played = Played([cluster("c", odd)], jobs)
    assert [(story.state, story.reason) for story in played.jobs.values()] == [
        ("Succeeded", None),
        ("Succeeded", None),
        ("Pending", "NeverFits"),
    ]


def test_set_minimums_come_before_set_priority_under_a_capability():
    sets = pods("master", 2, min=1, priority=5, cpu=1), pods("worker", 2, min=2, cpu=0.5)
    queues = [{"name": "default", "capability": {"cpu": 2}}]
    played = Played([cluster("c", nodes(cpu=8))], [job("train", *sets)], queues, until=1)
    assert played.pods("train") == {"master": 1, "worker": 2}


def test_the_minimum_fills_by_set_priority_unless_only_another_choice_fits():
    sets = pods("small", 3, cpu=1), pods("big", 2, priority=1, cpu=3)
    for cpus, expected in ((6, {"big": 2}), (4, {"big": 1, "small": 1}), (2, {"small": 2})):
        played = Played([cluster("c", nodes(cpu=cpus))], [job("j", *sets, minAvailable=2)], until=1)
        assert played.pods("j") == expected


def test_with_too_many_choices_of_minimum_the_smallest_pods_are_still_tried():
    sets = pods("big", 200, priority=1, cpu=2), pods("small", 200, cpu=1)
    played = Played([cluster("c", nodes(count=2, cpu=100))], [job("j", *sets, minAvailable=200)], until=1)
    assert played.pods("j") == {"small": 200}


def test_clusters_go_by_preference_then_cost_then_packing_then_name():
    clusters = [
        cluster("costly", nodes(cpu=2), cost=2),
        cluster("roomy-b", nodes(cpu=3)),
        cluster("roomy-a", nodes(cpu=3)),
        cluster("snug", nodes(cpu=2)),
        cluster("wished", nodes(cpu=3), cost=9),
    ]
    played = Played(clusters, [job("j", pods(cpu=2), copies=5, preferClusters=["wished"])])
    assert [played.cluster(f"j-{n}") for n in range(5)] == ["wished", "snug", "roomy-a", "roomy-b", "costly"]


def test_fit_is_checked_by_nodes_and_never_by_totals():
    played = Played([cluster("c", nodes(count=3, cpu=5))], [job("j", pods(count=4, cpu=3))])
    assert played.jobs["j"].reason == "NeverFits"


def test_selectors_affinity_and_taints_bind_and_a_soft_taint_only_discourages():
    fleet = cluster(
        "c",
        nodes("soft", cpu=1, taints=[{"key": "old", "effect": "PreferNoSchedule"}]),
        nodes("hard", cpu=2, labels={"gen": "5"}, taints=[{"key": "spot", "effect": "NoSchedule"}]),
        nodes("open", cpu=9, labels={"gen": "3"}),
    )
    newer = {"matchExpressions": [{"key": "gen", "operator": "Gt", "values": ["4"]}]}
    spec = {
        "containers": [{"name": "c", "command": ["true"]}],
        "tolerations": [{"key": "spot", "operator": "Exists"}],
        "affinity": {
            "nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [newer]}}
        },
    }
    jobs = [
        job("any", pods(cpu=1)),
        job("affine", {"name": "p", "template": {"spec": spec}}),
        job("barred", pods(nodeSelector={"gen": "5"})),
    ]
    played = Played([fleet], jobs)
    assert (played.nodes("any"), played.nodes("affine")) == ({"open-0": 1}, {"hard-0": 1})
    assert played.jobs["barred"].reason == "NeverFits"


@pytest.mark.parametrize("gpus_in_use", [0, 1])
def test_work_without_gpus_stays_off_gpu_nodes(gpus_in_use):
    fleet = cluster("c", nodes("gpu", cpu=8, gpu=1, used={"gpu": gpus_in_use}), nodes("cpu", cpu=256))
    assert Played([fleet], [job("j", pods(cpu=8))]).nodes("j") == {"cpu-0": 1}


def test_a_pod_avoids_the_tightest_node_if_it_would_take_the_cpus_of_its_other_gpus():
    fleet = cluster("c", nodes("lean", cpu=16, gpu=4), nodes("rich", cpu=128, gpu=8))
    for cpus, node in ((16, "rich-0"), (4, "lean-0")):
        assert Played([fleet], [job("j", pods(cpu=cpus, gpu=1))]).nodes("j") == {node: 1}


def test_a_gang_takes_the_smallest_domain_and_other_jobs_leave_large_ones_whole():
    racks = [nodes(name, count, {"rack": name}, gpu=4) for name, count in (("a", 5), ("b", 3), ("c", 2))]
    jobs = [
        job("three", pods(count=3, gpu=4), sameDomain="rack"),
        job("loose", pods(gpu=4)),
        job("five", pods(count=5, gpu=4), sameDomain="rack"),
        job("six", pods(count=6, gpu=4), sameDomain="rack"),
        job("unlabelled", pods(gpu=4), sameDomain="row"),
    ]
    played = Played([cluster("c", *racks)], jobs)
    assert [{node[0] for node in played.nodes(name)} for name in ("three", "loose", "five")] == [
        {"b"},
        {"c"},
        {"a"},
    ]
    assert played.start("five") == 0
    assert played.jobs["six"].reason == played.jobs["unlabelled"].reason == "NeverFits"


def test_an_elastic_gang_grows_only_in_its_domain_and_after_every_waiting_minimum():
    racks = [nodes(name, 2, {"rack": name}, cpu=2) for name in "ab"]
    jobs = [
        job("elastic", pods(count=8, min=1, cpu=1), sameDomain="rack", priority=9),
        job("rigid", pods(cpu=1, nodeSelector={"rack": "a"}), runtime=10),
    ]
    assert Played([cluster("c", *racks)], jobs, until=5).pods("elastic") == {"p": 3}
    assert Played([cluster("c", *racks)], jobs, until=20).nodes("elastic") == {"a-0": 2, "a-1": 2}


def test_elastic_gangs_of_two_queues_grow_by_their_weights():
    jobs = [job(name, pods(count=12, min=1, cpu=1), queue=name) for name in "ab"]
    played = Played([cluster("c", nodes(cpu=12))], jobs, [{"name": "a"}, {"name": "b", "weight": 2}], until=1)
    assert (played.pods("a"), played.pods("b")) == ({"p": 4}, {"p": 8})


def test_ranks_count_pods_in_set_order_even_when_the_gang_grows_as_it_starts():
    bench = Bench([cluster("c", nodes(cpu=9))])
    bench.submit(job("j", pods("head", 2, min=1, cpu=1), pods("tail", 2, cpu=1)))
    by_rank = sorted(bench.attempt("j").pods, key=lambda pod: pod.rank)
    assert [(pod.rank, pod.name) for pod in by_rank] == list(
        enumerate(["head-0", "head-1", "tail-0", "tail-1"])
    )


def placer_of(rooms, sets):
    table = NodeTable(Node(f"n{n}", Resources({"a": a, "b": b, "pods": 9})) for n, (a, b) in enumerate(rooms))
    shapes = [(Shape(Resources({"a": a, "b": b, "pods": 1})), count) for a, b, count in sets]
    gang = Gang(tuple(GangSet(f"s{n}", shape, count, count) for n, (shape, count) in enumerate(shapes)), 1)
    return GangPlacer(
        table, NodeScorer(table.resources, table.allocatable, table.label_groups()), gang, gang.whole
    ), table


def fits_by_trying_everything(rooms, sets):
    asked = [(a, b) for a, b, count in sets for _ in range(count)]
    for choice in product(range(len(rooms)), repeat=len(asked)):
        left = np.array(rooms)
        np.subtract.at(left, list(choice), asked)
        if (left >= 0).all():
            return True
    return False


def test_mixed_gangs_fit_exactly_when_some_arrangement_does_in_any_order_of_sets(monkeypatch):
    searches = []
    monkeypatch.setattr(
        mixed_gangs, "search", lambda *args: searches.append(backtracking.search(*args)) or searches[-1]
    )
    for seed in range(120):
        rng = random.Random(seed)
        rooms = [(rng.randint(5, 12), rng.randint(5, 12)) for _ in range(3)]
        sets = [(rng.randint(1, 7), rng.randint(1, 7), rng.randint(1, 2)) for _ in range(3)]
        expected = fits_by_trying_everything(rooms, sets)
        for listed in permutations(sets):
            placer, table = placer_of(rooms, listed)
            found = placer.place(table.room)
            assert isinstance(found, Placement) == placer.fits(table.room) == expected, seed
            if expected:
                assert (placer.amounts(found) <= table.room).all()
                assert sum(part.pods.sum() for part in found.parts) == sum(count for *_, count in sets)
    assert {type(outcome) for outcome, _ in searches} == {list, backtracking.NoFit}, (
        "the search was never needed"
    )


def test_a_search_that_reaches_its_bound_says_not_now_and_blocks_nobody(monkeypatch):
    monkeypatch.setattr(work_budget, "SEARCH", 0)
    jobs = [job("knot", pods("a", 2, cpu=7), pods("b", 1, cpu=4)), job("after", pods(count=2, cpu=10))]
    played = Played([cluster("c", nodes(count=2, cpu=10))], jobs)
    assert (played.jobs["knot"].reason, played.start("after")) == ("NoRoom", 0)


class Unsortable(np.ndarray):
    def argsort(self, *args, **options):
        assert len(self) <= 8, "all the nodes were sorted"
        return super().argsort(*args, **options)

    sort = None


@pytest.mark.parametrize("count", [1, 8])
def test_the_best_nodes_are_found_without_sorting_all_nodes(monkeypatch, count):
    rng = random.Random(1)
    cpus = rng.sample(range(10_000, 20_000, 100), 100)
    table = NodeTable(Node(f"n{n}", Resources({"cpu": cpu, "pods": 1})) for n, cpu in enumerate(cpus))
    gang = Gang((GangSet("p", Shape(Resources({"cpu": 12_000, "pods": 1})), count, count),), count)
    scorer, ranks = NodeScorer(table.resources, table.allocatable, table.label_groups()), NodeScorer.ranks
    monkeypatch.setattr(NodeScorer, "ranks", lambda *args: ranks(*args).view(Unsortable))
    found = GangPlacer(table, scorer, gang, gang.whole).place(table.room)
    tightest = sorted(cpu for cpu in cpus if cpu >= 12_000)[:count]
    assert sorted(cpus[node] for node in found.nodes) == tightest


@pytest.mark.parametrize(("count", "size"), [(9, 1), (2, 4)])
def test_a_gang_fills_broken_nodes_before_it_breaks_whole_ones(count, size):
    fleet = cluster("c", nodes("broken", 2, used={"gpu": 3}, gpu=8), nodes("a", gpu=8))
    assert set(Played([fleet], [job("j", pods(count=count, gpu=size))]).nodes("j")) == {
        "broken-0",
        "broken-1",
    }


def test_a_gang_takes_the_cluster_where_it_breaks_no_whole_node():
    clusters = [cluster("a", nodes(gpu=8)), cluster("b", nodes(count=2, used={"gpu": 3}, gpu=8))]
    assert Played(clusters, [job("j", pods(count=2, gpu=4))]).cluster("j") == "b"


def test_among_very_many_choices_of_minimum_a_mixture_that_fits_is_found():
    sizes = {"a": (3, 1), "b": (1, 3), "c": (3, 3), "d": (4, 3)}
    sets = [
        pods(name, 12, priority=cpu + gib, cpu=cpu, memory=f"{gib}Gi") for name, (cpu, gib) in sizes.items()
    ]
    played = Played([cluster("c", nodes(cpu=24, memory="24Gi"))], [job("j", *sets, minAvailable=12)], until=1)
    assert played.pods("j") == {"a": 6, "b": 6}


def test_among_very_many_choices_one_is_made_to_suit_the_room_that_is_left():
    sets = pods("big", 100, priority=1, cpu=2), pods("small", 100, cpu=1)
    jobs = [job("there", pods(cpu=100)), job("j", *sets, minAvailable=100)]
    assert Played([cluster("c", nodes(cpu=200))], jobs, until=1).pods("j") == {"small": 100}


@pytest.mark.parametrize("count", [1, 3])
def test_among_many_clusters_a_gang_goes_to_the_one_with_a_broken_node(count):
    fleet = [cluster(f"c{n}", nodes("n", 2, cpu=64, gpu=8)) for n in range(9)]
    fleet[6] = cluster("c6", nodes("n", 2, cpu=64, gpu=8), nodes("broken", used={"gpu": 5}, cpu=64, gpu=8))
    fleet[7] = cluster("c7", nodes("n", 4, cpu=64))
    played = Played(
        fleet, [job("gpu", pods(count=count, gpu=1, cpu=4)), job("cpu", pods(count=count, cpu=4))]
    )
    assert (played.cluster("gpu"), played.cluster("cpu")) == ("c6", "c7")


def test_among_many_clusters_a_pod_passes_over_a_fuller_node_where_it_would_strand_gpus():
    fleet = [cluster(f"c{n}", nodes("n", used={"gpu": 3}, cpu=64, gpu=8)) for n in range(6)]
    fleet[2] = cluster("c2", nodes("n", used={"gpu": 4, "cpu": 56}, cpu=64, gpu=8))
    assert Played(fleet, [job("j", pods(gpu=1, cpu=8))]).cluster("j") == "c0"
