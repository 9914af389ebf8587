import pytest

from dispatcher.model.reports import PodReport
from dispatcher.model.states import Outcome, Reason
from dispatcher.scheduling.cache.deadlines import MOST_REFUSALS, STOPPING_MARGIN
from dispatcher.scheduling.state.retries import MOST_DISRUPTIONS
from tests.support.engine import Bench
from tests.support.scenarios import cluster, job, nodes, pods

DISRUPTED = {"running": True, "outcome": Outcome.FAILED, "reason": Reason.DISRUPTED, "message": "rebooted"}
UNSUITABLE = {"gone": True, "outcome": Outcome.REFUSED, "reason": Reason.UNSUITABLE, "message": "name in use"}


@pytest.fixture
def bench():
    return Bench([cluster("east", nodes(count=2, cpu=4)), cluster("west", nodes(cpu=2), cost=2)])


def wait_for_attempt(bench):
    while bench.job("j").state == "Pending":
        bench.step(bench.engine.next_wakeup() - bench.now)


def test_a_disrupted_job_is_requeued_like_a_victim_until_the_bound_and_then_uses_its_retries(bench):
    bench.submit(job("j", pods(cpu=4), retries=1))
    for _ in range(MOST_DISRUPTIONS):
        bench.report("j", **DISRUPTED)
        bench.report("j", **DISRUPTED)
        assert bench.state("j") == ("Stopping", "Disrupted")
        bench.restart()
        bench.connect("east")
        bench.report("j", gone=True, **DISRUPTED)
        assert (bench.job("j").state, bench.job("j").failures) == ("Starting", 0)
    assert [d.reason for d in bench.decisions("evict")] == ["Disrupted"] * MOST_DISRUPTIONS
    bench.report("j", gone=True, **DISRUPTED)
    assert (bench.state("j"), bench.job("j").failures) == (("Pending", "Backoff"), 1)
    wait_for_attempt(bench)
    bench.report("j", gone=True, **DISRUPTED)
    assert bench.state("j") == ("Failed", "Lost")
    assert bench.job("j").message == "rebooted (it has been disrupted 10 times before)"


def test_a_job_that_is_not_preemptible_fails_when_it_is_disrupted(bench):
    bench.submit(job("j", pods(cpu=4), preemptible=False))
    bench.report("j", gone=True, **DISRUPTED)
    assert (bench.state("j"), bench.job("j").message) == (("Failed", "Lost"), "rebooted")


def test_only_the_stuck_pod_of_a_gang_keeps_its_room_and_the_job_is_not_run_beside_it(bench):
    bench.submit(job("j", pods(count=2, cpu=4), retries=3, grace=0))
    stuck = bench.attempt("j")
    bench.report("j", **DISRUPTED, pods=(PodReport(0, gone=True), PodReport(1)))
    assert bench.cluster("east").available["cpu"] == 4000
    bench.step(STOPPING_MARGIN)
    assert (bench.state("j"), bench.cluster("east").available["cpu"]) == (("Failed", "Lost"), 4000)
    assert f"that pod p-1 on {stuck.pods[1].node} had stopped" in bench.job("j").message
    bench.report("j", stuck, pods=(PodReport(1, gone=True),))
    assert bench.cluster("east").available["cpu"] == 8000


def test_a_job_uses_its_retry_if_only_an_object_is_stuck_and_every_pod_is_gone(bench):
    bench.submit(job("j", pods(count=2, cpu=4), retries=1, grace=0))
    ended = (PodReport(0, gone=True), PodReport(1, gone=True))
    bench.report("j", running=True, outcome=Outcome.FAILED, reason=Reason.POD_FAILED, pods=ended)
    bench.step(STOPPING_MARGIN)
    wait_for_attempt(bench)
    assert (bench.job("j").state, bench.job("j").attempts, bench.job("j").failures) == ("Starting", 2, 1)


def test_an_unsuitable_cluster_is_avoided_for_a_while_at_no_cost(bench):
    bench.submit(job("j", pods(cpu=2)))
    for expected in ("east", "west"):
        assert bench.job("j").cluster == expected
        bench.report("j", **UNSUITABLE)
    assert bench.state("j") == ("Pending", "NoUsableCluster")
    assert "name in use" in bench.engine.why("j")[1]
    wait_for_attempt(bench)
    assert bench.job("j").cluster == "east"


@pytest.mark.parametrize("running", [False, True])
@pytest.mark.parametrize("reason", [Reason.TEMPORARY, Reason.DISPLACED, Reason.UNSUITABLE])
def test_refusals_back_off_and_then_fail_a_job_whatever_its_retries(bench, reason, running):
    bench.submit(job("j", pods(cpu=4), retries=99))
    for _ in range(MOST_REFUSALS + 1):
        wait_for_attempt(bench)
        bench.report("j", running=running, gone=True, outcome=Outcome.REFUSED, reason=reason)
    assert (bench.state("j"), bench.job("j").failures) == (("Failed", reason), 0)
    assert bench.now > 600


def test_an_invalid_job_fails_at_once(bench):
    bench.submit(job("j", pods(cpu=4), retries=99))
    bench.report("j", gone=True, outcome=Outcome.REFUSED, reason=Reason.INVALID)
    assert bench.state("j") == ("Failed", "Invalid")


def test_a_job_that_one_cluster_keeps_refusing_gives_that_one_up_and_waits_for_a_busy_one(bench):
    bench.submit(job("other", pods(cpu=2), clusters=["west"]))
    bench.report("other", running=True)
    bench.submit(job("j", pods(cpu=2)))
    for _ in range(MOST_REFUSALS + 1):
        wait_for_attempt(bench)
        bench.report("j", **UNSUITABLE)
    bench.step(86_400)
    assert (bench.job("j").state, bench.job("j").attempts) == ("Pending", MOST_REFUSALS + 1)
    bench.report("other", gone=True, outcome=Outcome.SUCCEEDED)
    assert bench.job("j").cluster == "west"


def test_running_begins_the_count_of_refusals_afresh(bench):
    bench.submit(job("j", pods(cpu=4)))
    for _ in range(2):
        for _ in range(MOST_REFUSALS):
            bench.report("j", gone=True, outcome=Outcome.REFUSED, reason=Reason.DISPLACED)
            wait_for_attempt(bench)
        bench.report("j", gone=True, **DISRUPTED)
    assert bench.job("j").state == "Starting"
