import pytest

from dispatcher.model.errors import Conflict, Invalid
from dispatcher.model.states import JobState, Reason
from dispatcher.scheduling.actions.extend import Extension
from tests.support.engine import Bench
from tests.support.scenarios import GPU, cluster, job, nodes, pods

FLEET = [cluster("c", nodes(count=2, gpu=4))]


def extend(bench, name, seconds):
    try:
        bench.engine.extend(name, Extension(seconds, "ada"), bench.now)
    finally:
        bench.step()


def start(bench, *entries, after=1):
    bench.submit(*entries, after=after)
    for entry in entries:
        bench.report(entry["name"], running=True)


def backfilled(fleet=FLEET, queues=(), gang=2):
    """The gang can start at 1001, and `short` has gone past it to run from 3 to 103."""
    bench = Bench(fleet, queues)
    start(bench, job("long", pods(gpu=4), timeLimit=1000))
    bench.submit(job("gang", pods(count=gang, gpu=4)), after=1)
    start(bench, job("short", pods(gpu=2), timeLimit=100))
    assert bench.state("gang")[0] is JobState.PENDING
    return bench


def test_one_copy_runs_on_past_its_old_limit_even_after_a_restart():
    bench = Bench(FLEET)
    bench.submit(job("copy", pods(gpu=1), timeLimit=100, copies=2))
    for name in ("copy-0", "copy-1"):
        bench.report(name, running=True)
    extend(bench, "copy-1", 50)
    bench.restart()
    bench.connect("c")
    bench.step(149)
    assert [bench.state(name)[0] for name in ("copy-0", "copy-1")] == [JobState.STOPPING, JobState.RUNNING]
    with pytest.raises(Conflict, match="too late"):
        extend(bench, "copy-0", 50)
    bench.step(1)
    assert bench.attempt("copy-1").reason is Reason.TIME_LIMIT
    [decision] = bench.decisions("extend")
    assert (decision.actor, decision.message) == ("ada", "by 50s, from 1m40s to 2m30s")


def test_the_limits_of_the_queue_and_those_above_it_hold():
    queues = [{"name": "lab", "maxTimeLimit": "1h"}, {"name": "team", "parent": "lab", "maxTimeLimit": "2h"}]
    bench = Bench(FLEET, queues)
    bench.submit(job("some", pods(gpu=1), queue="team", timeLimit="40m"), job("endless", pods(gpu=1)))
    with pytest.raises(Invalid, match=r"queue lab allows at most 1h.*by at most 20m"):
        extend(bench, "some", 1201)
    extend(bench, "some", 1200)
    with pytest.raises(Conflict, match="no time limit"):
        extend(bench, "endless", 1)


@pytest.mark.parametrize(
    "bench_with",
    [
        backfilled,
        lambda: backfilled(
            [cluster("c", nodes(count=4, gpu=4))], [{"name": "default", "capability": {GPU: 8}}]
        ),
    ],
    ids=["nodes", "capability"],
)
def test_a_job_that_was_let_past_may_not_delay_the_reservation(bench_with):
    bench = bench_with()
    with pytest.raises(Conflict, match=r"let past job gang.*at most 14m58s"):
        extend(bench, "short", 899)
    assert (bench.engine.job("short").terms.time_limit, bench.decisions("extend")) == (100, [])
    extend(bench, "short", 898)
    with pytest.raises(Conflict, match="cannot be extended"):
        extend(bench, "short", 1)
    bench.engine.cancel("gang", "ada", bench.now)
    extend(bench, "short", 5000)


def test_a_restart_does_not_lose_the_promise():
    bench = backfilled()
    bench.restart()
    with pytest.raises(Conflict, match="try again"):
        extend(bench, "short", 5000)
    bench.connect("c")
    with pytest.raises(Conflict, match="let past"):
        extend(bench, "short", 5000)


def test_a_job_that_ran_before_the_reservation_may_be_extended():
    bench = backfilled()
    extend(bench, "long", 5000)
    extend(bench, "short", 5000)


def test_a_job_in_room_that_the_reserver_does_not_need_may_be_extended():
    bench = backfilled([cluster("c", nodes(count=2, gpu=4)), cluster("small", nodes(count=1, gpu=2))])
    assert bench.attempt("short").cluster == "small"
    extend(bench, "short", 5000)


def test_a_waiting_job_that_is_extended_no_longer_backfills():
    bench = backfilled()
    bench.submit(job("next", pods(gpu=4), timeLimit=100, copies=2))
    extend(bench, "next-0", 5000)
    bench.engine.cancel("short", "ada", bench.now)
    bench.step()
    bench.let_go("short")
    assert [bench.state(name)[0] for name in ("next-0", "next-1")] == [JobState.PENDING, JobState.STARTING]
