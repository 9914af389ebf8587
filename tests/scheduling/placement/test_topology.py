"""Domains for pod sets and slices, and preferred domains."""

import random
from collections import Counter
from itertools import product

import pytest

from dispatcher.formats.jobs import job_from_mapping
from dispatcher.model.errors import Invalid
from dispatcher.model.states import Outcome
from dispatcher.scheduling.explain.diagnosis import diagnose
from dispatcher.scheduling.explain.job_names import Naming
from tests.support.engine import Bench
from tests.support.scenarios import Played, cluster, job, nodes, pods
from tests.support.work import TENTH_OF_A_SECOND, cycle


def racks(name="c", **sizes):
    """Rack `a1` is in block `a`, and its nodes are `a1-0` and so on."""
    labels = {rack: {"rack": rack, "block": rack[0]} for rack in sizes}
    return cluster(name, *(nodes(rack, count, labels[rack], gpu=1) for rack, count in sizes.items()))


def racks_of(bench, name, pod_set="p"):
    """Returns the rack of each pod, in the order of their indexes."""
    own = sorted((pod for pod in bench.attempt(name).pods if pod.set == pod_set), key=lambda pod: pod.index)
    return [pod.node.split("-")[0] for pod in own]


def on(rack, count=1, **fields):
    return job(f"on-{rack}", pods(gpu=1, nodeSelector={"rack": rack}), copies=count, **fields)


def test_each_set_keeps_to_a_domain_of_its_own():
    bench = Bench([racks(a1=2, a2=3, b1=5)])
    sets = pods("x", 3, gpu=1, sameDomain="rack"), pods("y", 4, gpu=1, sameDomain="rack"), pods("z", 3, gpu=1)
    bench.submit(job("j", *sets))
    assert (racks_of(bench, "j", "x"), racks_of(bench, "j", "y")) == (["a2"] * 3, ["b1"] * 4)


def test_slices_keep_to_racks_within_one_block():
    bench = Bench([racks(a1=3, a2=3, a3=1, b1=5, b2=3)])
    bench.submit(job("j", pods(count=6, gpu=1, sameDomain="block", sliceSize=2, sliceDomain="rack")))
    assert racks_of(bench, "j") == ["b1"] * 4 + ["b2"] * 2


def test_exclusive_slices_share_no_domain_even_across_sets():
    sliced = {"gpu": 1, "sliceSize": 2, "sliceDomain": "rack", "exclusiveSlices": True}
    bench = Bench([racks(a1=8, a2=2, a3=2)])
    bench.submit(job("four", pods("x", 4, **sliced), pods("y", 4, **sliced)))
    bench.submit(job("three", pods("x", 4, **sliced), pods("y", 2, **sliced)))
    assert bench.state("four") == ("Pending", "NeverFits")
    assert Counter(racks_of(bench, "three", "x") + racks_of(bench, "three", "y")) == {
        "a1": 2,
        "a2": 2,
        "a3": 2,
    }


def is_allowed(sets, where):
    """`where` has the rack of each pod of each set."""
    exclusive = []
    for each, own in zip(sets, where, strict=True):
        if (
            len({rack[0] if each.get("sameDomain") == "block" else rack for rack in own}) > 1
            and "sameDomain" in each
        ):
            return False
        for first in range(0, len(own), each["sliceSize"]) if "sliceSize" in each else ():
            if len(set(own[first : first + each["sliceSize"]])) > 1:
                return False
            exclusive += [own[first]] * each["exclusiveSlices"]
    return len(set(exclusive)) == len(exclusive)


def test_a_gang_starts_exactly_when_some_choice_of_domains_would_do():
    outcomes = Counter()
    for seed in range(120):
        rng = random.Random(seed)
        room = {rack: rng.randint(2, 7) for rack in ("a1", "a2", "b1")}
        sets = []
        for number, count in enumerate(rng.choice([(2, 2, 1), (4, 1), (2, 2, 2), (4, 2)])):
            fields = rng.choice(
                [{}, {"sameDomain": "rack"}, {"sameDomain": "block"}, {"preferDomain": "rack"}]
            )
            if count > 1 and rng.random() < 0.5:
                fields |= {
                    "sliceSize": count // 2,
                    "sliceDomain": "rack",
                    "exclusiveSlices": rng.random() < 0.5,
                }
            sets.append(pods(f"s{number}", count, gpu=rng.randint(1, 3), **fields))

        def fits(where, sets=sets, room=room):
            used = Counter()
            for each, own in zip(sets, where, strict=True):
                used.update(own * each["requests"]["nvidia.com/gpu"])
            return used <= Counter(room) and is_allowed(sets, where)

        expected = any(map(fits, product(*(list(product(room, repeat=each["count"])) for each in sets))))
        bench = Bench(
            [cluster("c", *(nodes(r, 1, {"rack": r, "block": r[0]}, gpu=n) for r, n in room.items()))]
        )
        bench.submit(job("j", *sets))
        assert bench.state("j") == (("Starting", None) if expected else ("Pending", "NeverFits")), seed
        assert not expected or fits([racks_of(bench, "j", each["name"]) for each in sets]), seed
        outcomes[expected] += 1
    assert min(outcomes[True], outcomes[False]) > 20


@pytest.mark.parametrize("on_the_set", [False, True])
@pytest.mark.parametrize(
    ("count", "expected"),
    [
        (3, {"a1": 3}),
        (4, {"b1": 4}),
        (5, {"b1": 4, "b2": 1}),
        (7, {"a1": 3, "a2": 2, "a3": 2}),
        (9, {"b1": 4, "a1": 3, "a2": 2}),
    ],
)
def test_a_preferred_domain_falls_back_level_by_level(on_the_set, count, expected):
    bench, prefer = Bench([racks(a1=3, a2=2, a3=2, b1=4, b2=1)]), {"preferDomain": "rack"}
    bench.submit(
        job("j", pods(count=count, gpu=1, **prefer))
        if on_the_set
        else job("j", pods(count=count, gpu=1), **prefer)
    )
    assert Counter(racks_of(bench, "j")) == expected


def test_a_jobs_preference_gathers_all_its_sets_and_chooses_the_cluster():
    bench = Bench([racks("apart", a1=2, a2=2), racks("together", a1=1, a2=3, b1=6)])
    bench.submit(job("j", pods("x", 1, gpu=1), pods("y", 3, gpu=1), preferDomain="rack"))
    assert bench.attempt("j").cluster == "together"
    assert racks_of(bench, "j", "x") + racks_of(bench, "j", "y") == ["b1"] * 4


def test_a_preference_for_a_label_that_no_node_has_delays_nothing():
    assert Played([racks(a1=2)], [job("j", pods(count=2, gpu=1), preferDomain="row")]).start("j") == 0


def test_slices_preempt_the_least_important_and_youngest_racks():
    bench = Bench([racks(a1=2, a2=2, a3=2, a4=2, a5=2)])
    bench.submit(on("a1", 2), on("a4", 2))
    bench.submit(on("a2", 2), on("a5", 1), after=100)
    bench.submit(on("a3", 2, priority=1), after=100)
    bench.submit(job("j", pods(count=4, gpu=1, sliceSize=2, sliceDomain="rack"), priority=5), after=1)
    assert {decision.job for decision in bench.decisions("evict")} == {"on-a2-0", "on-a2-1", "on-a5-0"}
    assert racks_of(bench, "j") == ["a2", "a2", "a5", "a5"]


@pytest.mark.parametrize(("free", "victims", "used"), [(0, 2, 1), (1, 1, 2)])
def test_a_preference_guides_a_preemption_and_costs_no_further_victim(free, victims, used):
    bench = Bench([racks(a1=2, a2=2, a3=1, **({"b1": 1} if free else {}))])
    for number, rack in enumerate(["a1", "a2", "a2", "a1", "a3"]):
        bench.submit({**on(rack), "name": f"small{number}"}, after=100)
    bench.submit(job("j", pods(count=2, gpu=1), preferDomain="rack", priority=5), after=1)
    assert (len(bench.decisions("evict")), len(set(racks_of(bench, "j")))) == (victims, used)


def test_a_set_reserves_the_rack_that_is_free_soonest_and_why_names_its_domain():
    bench = Bench([racks(a1=2, a2=2)])
    bench.submit(on("a1", timeLimit=900), on("a2", timeLimit=100))
    bench.submit(
        job("j", pods(count=2, gpu=1, sameDomain="rack")), job("later", pods(gpu=1), copies=2), after=1
    )
    assert (racks_of(bench, "later-0"), bench.state("later-1")) == (["a1"], ("Pending", "RoomReserved"))
    message = diagnose(bench.engine, bench.engine.job("j"), bench.now, Naming(lambda queue: True)).message
    assert "room for 1 of the 2 pods" in message and "in one rack" in message
    bench.report("on-a2-0", running=True, gone=True, outcome=Outcome.SUCCEEDED)
    assert racks_of(bench, "j") == ["a2", "a2"]


def test_why_says_how_many_slices_an_idle_cluster_could_hold():
    bench = Bench([racks(a1=3, a2=3)])
    bench.submit(job("j", pods(count=6, gpu=1, sliceSize=2, sliceDomain="rack")))
    assert "could hold 4 of 6 p pods with each slice of 2 in one rack" in bench.engine.why("j")[1]


def test_an_elastic_set_grows_only_in_its_own_domain():
    bench = Bench([racks(a1=3, a2=5, b1=1)])
    sets = pods("x", 9, min=2, gpu=1, sameDomain="rack"), pods("y", 9, min=0, gpu=1, sameDomain="rack")
    bench.submit(job("j", *sets))
    assert (racks_of(bench, "j", "x"), racks_of(bench, "j", "y")) == (["a1"] * 3, ["a2"] * 5)


def test_an_elastic_set_reclaims_only_in_its_own_domain():
    bench = Bench([racks(a1=3, a2=5)], [{"name": "a"}, {"name": "b"}])
    bench.submit(job("first", pods(count=8, min=1, gpu=1), queue="a"))
    bench.submit(job("j", pods(count=8, min=2, gpu=1, sameDomain="rack"), queue="b"), after=1)
    for _ in range(3):
        bench.let_go("first")
        bench.step(1)
    assert len(set(racks_of(bench, "j"))) == 1 and len(racks_of(bench, "j")) > 2


def test_an_elastic_gang_grows_nearest_to_its_pods():
    bench = Bench([racks(a1=1, b1=2, b2=3, c1=1)])
    bench.submit(job("j", pods(count=4, min=2, gpu=1), preferDomain="rack"))
    assert racks_of(bench, "j") == ["b1", "b1", "b2", "b2"]


@pytest.mark.parametrize("priority", [0, 5])
def test_many_slices_on_many_full_racks_stay_within_the_budget(priority):
    bench = Bench([racks(**{f"{'abcd'[n % 4]}{n}": 2 for n in range(150)})])
    bench.submit(job("small", pods(gpu=1), copies=300))
    sliced = pods(count=64, gpu=1, sameDomain="block", sliceSize=2, sliceDomain="rack", exclusiveSlices=True)
    assert (
        cycle(bench, job("j", sliced, pods("other", 2, gpu=1, sameDomain="rack"), priority=priority))
        < TENTH_OF_A_SECOND
    )
    assert len(bench.decisions("evict")) == (66 if priority else 0)


@pytest.mark.parametrize(
    ("fields", "field"),
    [
        ({"sliceSize": 2}, "sliceDomain"),
        ({"exclusiveSlices": True}, "sliceDomain"),
        ({"sliceDomain": "rack"}, "sliceSize"),
        ({"sliceDomain": "rack", "sliceSize": 3}, "sliceSize"),
        ({"sliceDomain": "rack", "sliceSize": 2, "min": 2}, "min"),
        ({"preferDomain": "a\nb"}, "preferDomain"),
    ],
)
def test_domains_that_make_no_sense_are_refused(fields, field):
    with pytest.raises(Invalid) as caught:
        job_from_mapping(job("j", pods(count=4, **fields)))
    assert caught.value.field == f"podSets[0].{field}"
