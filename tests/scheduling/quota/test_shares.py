from fractions import Fraction
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from dispatcher.scheduling.quota import fair_share, fair_share_arrays
from tests.support.engine import Bench
from tests.support.scenarios import GPU, Played, cluster, job, nodes, pods


class Sibling(NamedTuple):
    weight: int
    guarantee: int
    demand: int
    allocated: int = 0


def parts_of(total, queues):
    *figures, allocated = ([queue[field] for queue in queues] for field in range(4))
    return fair_share.round_up(total, *fair_share.split(total, *figures), allocated)


amount = st.integers(0, 60) | st.integers(0, 2**60)
siblings = st.lists(st.builds(Sibling, st.integers(1, 9), st.just(0) | amount, amount, amount), max_size=7)
seeded = settings(derandomize=True, max_examples=400, deadline=None, database=None)


@seeded
@given(amount, siblings)
def test_shares_never_exceed_the_fleet_and_leave_nothing_while_a_queue_wants_more(total, queues):
    parts = parts_of(total, queues)
    assert sum(parts) == min(total, sum(queue.demand for queue in queues))
    assert all(0 <= part <= queue.demand for part, queue in zip(parts, queues, strict=True))


@seeded
@given(amount, siblings)
def test_guarantees_come_first_and_the_rest_goes_by_weight(total, queues):
    parts = parts_of(total, queues)
    floors = [min(queue.guarantee, queue.demand) for queue in queues]
    if sum(floors) > total:
        assert all(part <= floor for part, floor in zip(parts, floors, strict=True))
        return
    assert all(part >= floor for part, floor in zip(parts, floors, strict=True))
    rows = list(zip(queues, parts, floors, strict=True))
    could_give = [Fraction(part - 1, queue.weight) for queue, part, floor in rows if part > floor]
    wants_more = [Fraction(part + 1, queue.weight) for queue, part, _ in rows if part < queue.demand]
    assert all(giver < taker for giver in could_give for taker in wants_more)


up_to_2_51 = st.integers(1, 9) | st.integers(2**40, 2**51)
large = amount | st.just(2**62)
family = st.lists(
    st.builds(Sibling, up_to_2_51, st.just(0) | up_to_2_51, large, amount), min_size=1, max_size=7
)


@seeded
@given(st.lists(st.tuples(amount | st.just(2**62 - 1), family), min_size=1, max_size=4))
def test_arrays_divide_exactly_as_whole_numbers_do(families):
    rows = [(parent, *queue) for parent, (_, queues) in enumerate(families) for queue in queues]
    parents, weights, guarantees, demands, allocated = np.array(rows).T
    assert fair_share_arrays.can_split(weights, guarantees)
    given = fair_share_arrays.Families(parents), np.array([total for total, _ in families])
    whole, remainders = fair_share_arrays.split(*given, weights, guarantees, demands)
    parts = fair_share_arrays.round_up(*given, whole, remainders, allocated)
    assert parts.tolist() == [part for total, queues in families for part in parts_of(total, queues)]


@pytest.mark.parametrize(
    ("total", "queues", "parts"),
    [
        (100, [(1, 0, 10), (1, 0, 28), (1, 0, 90), (1, 0, 90)], [10, 28, 31, 31]),
        (20, [(1, 12, 50), (4, 0, 50)], [12, 8]),
        (20, [(1, 12, 3), (4, 0, 50)], [3, 17]),
        (10, [(1, 30, 50), (9, 20, 50), (9, 0, 50)], [6, 4, 0]),
    ],
)
def test_worked_examples(total, queues, parts):
    assert parts_of(total, [Sibling(*queue) for queue in queues]) == parts


def test_the_odd_unit_stays_where_it_is_so_two_queues_take_turns_on_one_gpu():
    played = Played(
        [cluster("lab", nodes(gpu=1))],
        [job("a", pods(gpu=1), queue="a", copies=5), job("b", pods(gpu=1), queue="b", submit=1)],
        queues=[{"name": "a"}, {"name": "b"}],
    )
    assert (played.start("b"), played.evicted) == (1000, [])


def test_shares_go_down_the_tree_and_a_capability_cuts_demand_at_any_level():
    queues = [
        {"name": "lab", "weight": 4, "capability": {GPU: 18}},
        {"name": "x", "parent": "lab", "weight": 2},
        {"name": "y", "parent": "lab"},
        {"name": "ops"},
    ]
    jobs = [job(name, pods(gpu=1), queue=name, copies=40) for name in ("x", "y", "ops")]
    played = Played([cluster("c", nodes(count=5, gpu=6))], jobs, queues, until=1)
    assert [played.queue(name).deserved[GPU] for name in ("lab", "x", "y", "ops")] == [18, 12, 6, 12]
    assert [played.running(name) for name in ("x", "y", "ops")] == [12, 6, 12]


def test_jobs_that_cannot_start_add_nothing_to_demand():
    bench = Bench([cluster("up", nodes(cpu=2)), cluster("down", nodes(cpu=8))])
    bench.engine.cordon("down", "admin", 0)
    bench.submit(job("runs", pods(cpu=2)), job("huge", pods(cpu=9)), job("wide", pods(cpu=8)))
    bench.submit(job("held", pods(cpu=1)), job("waits", pods(cpu=1)))
    bench.engine.hold("held", "ada", 0)
    bench.step()
    reasons = [bench.state(name)[1] for name in ("huge", "wide", "held", "waits")]
    assert reasons == ["NeverFits", "NoUsableCluster", "Held", "NoRoom"]
    assert (bench.queue("default").demand["cpu"], bench.queue("default").deserved["cpu"]) == (3000, 2000)


def test_a_cordoned_cluster_counts_for_the_capability_but_not_for_shares():
    clusters = [cluster("a", nodes(cpu=4)), cluster("b", nodes(cpu=4))]
    bench = Bench(clusters, [{"name": "default", "capability": {"cpu": 5}}])
    bench.submit(job("first", pods(cpu=4)))
    bench.engine.cordon("a", "admin", 0)
    bench.submit(job("second", pods(cpu=2)))
    assert bench.state("second") == ("Pending", "QueueAtCapability")
    assert (bench.queue("default").allocated["cpu"], bench.queue("default").booked["cpu"]) == (0, 4000)


def test_usage_halves_each_day_and_survives_a_restart():
    bench = Bench([cluster("c", nodes(cpu=4))], [{"name": "a", "weight": 2}])
    bench.submit(job("half", pods(cpu=2), queue="a"))
    bench.now += 100
    bench.report("half", gone=True, outcome="succeeded")
    usage = bench.queue("a").usage
    assert usage == pytest.approx(100 * 0.5 / 2, rel=1e-3)
    bench.now += 86_400
    bench.restart()
    assert bench.queue("a").usage == pytest.approx(usage / 2)


def test_with_equal_shares_the_queue_that_has_used_less_goes_first():
    jobs = [job("a", pods(cpu=4), queue="a", copies=2), job("z", pods(cpu=4), queue="z", submit=5)]
    played = Played([cluster("c", nodes(cpu=4))], jobs, [{"name": "a"}, {"name": "z"}])
    assert [played.start(name) for name in ("a-0", "z", "a-1")] == [0, 1000, 2000]
