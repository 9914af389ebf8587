"""Deadlines across restarts, reconnections and changes of the clock."""

import pytest

from dispatcher.model.reports import PodReport
from dispatcher.model.states import Outcome, Reason
from dispatcher.scheduling.cache.deadlines import STOPPING_MARGIN
from dispatcher.scheduling.state.views.silence import silence_of
from tests.support.engine import Bench
from tests.support.scenarios import cluster, job, nodes, pods

DAY = 86_400


@pytest.fixture
def bench():
    return Bench([cluster("east", nodes(cpu=4), startTimeout=100), cluster("west", nodes(cpu=1), cost=2)])


def restart(bench):
    bench.restart(down_for=DAY, await_clusters_for=20)
    bench.step()


def reconnect(bench):
    bench.engine.disconnect("east", bench.now)
    bench.step(50)


def connected_time_until(bench, interrupt, state):
    """Lets east be connected for ten seconds at a time, and returns how much that took."""
    for connected in range(10, 1000, 10):
        bench.step(10)
        if bench.state("j") == state:
            return connected
        interrupt(bench)
        bench.connect("east")
    return None


@pytest.mark.parametrize("interrupt", [restart, reconnect])
def test_the_start_and_stop_deadlines_count_all_connected_time_and_no_other(bench, interrupt):
    bench.submit(job("j", pods(cpu=4), grace=30))
    assert connected_time_until(bench, interrupt, ("Stopping", "StartTimeout")) == 100
    assert connected_time_until(bench, interrupt, ("Failed", "Lost")) == 30 + STOPPING_MARGIN


def test_requeue_after_lost_counts_the_silence_that_a_dispatcher_was_running_for(bench):
    bench.submit(job("j", pods(cpu=1), requeueAfterLost=100))
    bench.report("j", running=True)
    bench.engine.disconnect("east", bench.now)
    for _ in range(3):
        bench.step(30)
        restart(bench)
        assert silence_of(bench.engine.state, "j").since == 0
    bench.connect("west")
    bench.step(19)
    assert bench.job("j").cluster == "east"  # The limit has passed, but its agent may be about to dial.
    bench.step(1)
    assert (bench.job("j").cluster, bench.job("j").attempts) == ("west", 2)


def test_an_outage_of_the_dispatcher_is_not_a_clusters_silence(bench):
    bench.submit(job("j", pods(cpu=1), requeueAfterLost=100))
    bench.report("j", running=True)
    bench.step(7)
    restart(bench)
    assert silence_of(bench.engine.state, "j") is None
    bench.step(99)
    assert (bench.job("j").state, silence_of(bench.engine.state, "j").since) == ("Running", 7)
    bench.step(1)
    assert bench.job("j").state == "Pending"


def test_nothing_is_late_after_the_clock_was_set_back(bench):
    bench.step(365 * DAY)
    bench.submit(job("limited", pods(cpu=1), timeLimit=60), job("retried", pods(cpu=1), retries=1))
    bench.report("limited", running=True)
    bench.report("retried", gone=True, outcome=Outcome.FAILED, reason=Reason.POD_FAILED)
    bench.restart(down_for=-364 * DAY)
    bench.step()
    bench.restart()
    bench.connect("east")
    bench.step(60)
    assert (bench.state("limited"), bench.job("retried").attempts) == (("Stopping", "TimeLimit"), 2)


@pytest.mark.parametrize("added", [(), (PodReport(1, log="log", message="no image", waiting=True),)])
def test_a_grown_pod_that_never_starts_gives_up_its_room_and_the_gang_runs_on(bench, added):
    bench.submit(job("other", pods(cpu=2)), job("j", pods(count=2, min=1, cpu=2)))
    first = PodReport(0, log="log")
    bench.report("j", running=True, pods=(first,))
    bench.step(5)
    bench.report("other", gone=True, outcome=Outcome.SUCCEEDED)
    bench.report("j", running=True, pods=(first, *added))
    bench.step(99)
    assert [pod.state for pod in bench.attempt("j").pods] == ["Booked", "Booked"]
    bench.step(1)
    bench.let_go("j")
    assert [(d.job, d.reason) for d in bench.decisions("shrink")] == [("j", "StartTimeout")]
    bench.restart()
    bench.connect("east")
    bench.step(399)
    assert (bench.job("j").state, bench.cluster("east").available["cpu"]) == ("Running", 2000)
    bench.step(1)
    again = bench.attempt("j").pods[-1]
    bench.report("j", running=True, pods=(first, PodReport(again.serial, log="log")))
    bench.step(DAY)
    assert (len(bench.decisions("shrink")), bench.cluster("east").available["cpu"]) == (1, 0)
