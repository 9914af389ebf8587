from dataclasses import replace

import pytest

from dispatcher.model.errors import Conflict, Invalid, NotFound
from dispatcher.model.fleet import Fleet, QueueSpec
from dispatcher.model.reports import AttemptReport, PodReport
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Backend
from dispatcher.model.states import Outcome, Reason
from dispatcher.scheduling.cache.deadlines import STOPPING_MARGIN
from tests.support.engine import Bench
from tests.support.scenarios import Played, cluster, job, nodes, pods

FAILED = {"outcome": Outcome.FAILED, "reason": Reason.POD_FAILED}
SUCCEEDED = {"gone": True, "outcome": Outcome.SUCCEEDED}


@pytest.fixture
def bench():
    return Bench([cluster("east", nodes(cpu=4), startTimeout=100), cluster("west", nodes(cpu=2), cost=2)])


def run(bench, name="j", cpu=4, **fields):
    bench.submit(job(name, pods(cpu=cpu), **fields))
    bench.report(name, running=True)


def preempt(bench, **fields):
    run(bench, **fields)
    bench.submit(job("urgent", pods(cpu=4), priority=1), after=1)


def wake(bench):
    bench.step(bench.engine.next_wakeup() - bench.now)


def test_a_failed_pod_stops_the_gang_and_each_retry_waits_longer(bench):
    bench.submit(job("j", pods(count=2, cpu=1), retries=2))
    waits = []
    for _ in range(2):
        bench.report("j", running=True, **FAILED, pods=(PodReport(1, True, 7, "log"),))
        assert bench.state("j") == ("Stopping", "PodFailed")
        assert [(p.state, p.exit_code) for p in bench.attempt("j").pods] == [("Releasing", None), ("Gone", 7)]
        bench.let_go("j")
        assert bench.state("j") == ("Pending", "Backoff")
        waits.append(bench.engine.next_wakeup() - bench.now)
        wake(bench)
    bench.report("j", gone=True, **FAILED)
    assert (bench.state("j"), bench.job("j").attempts, waits) == (("Failed", "PodFailed"), 3, [1, 2])
    assert [decision.reason for decision in bench.decisions("end")] == ["PodFailed"]


def test_nothing_that_arrives_late_or_from_another_cluster_changes_a_job(bench):
    run(bench)
    bench.engine.report("west", AttemptReport(bench.attempt("j").id, gone=True, **FAILED), 0)
    bench.report("j", **SUCCEEDED)
    bench.report("j", gone=True, **FAILED)
    assert bench.state("j") == ("Succeeded", None)
    with pytest.raises(NotFound):
        bench.engine.cancel("j", "ada", 0)


def test_a_victim_that_had_already_succeeded_is_not_run_again(bench):
    preempt(bench)
    bench.report("j", **SUCCEEDED)
    assert (bench.job("j").state, bench.job("urgent").state) == ("Succeeded", "Starting")


def test_cancelling_overrides_requeueing(bench):
    preempt(bench)
    bench.engine.cancel("j", "ada", bench.now)
    bench.let_go("j")
    assert bench.state("j") == ("Cancelled", None)


@pytest.mark.parametrize(("act", "state"), [("cancel", ("Cancelled", None)), ("hold", ("Pending", "Held"))])
def test_a_claim_is_given_up_with_its_job(bench, act, state):
    preempt(bench)
    getattr(bench.engine, act)("urgent", "ada", bench.now)
    bench.let_go("j")
    assert (bench.state("urgent"), bench.job("j").state) == (state, "Starting")


def test_a_claim_outlasts_a_restart(bench):
    preempt(bench)
    bench.restart(await_clusters_for=20)
    bench.step(5)
    assert bench.state("urgent") == ("Pending", "WaitingForVictims")
    bench.connect("east")
    bench.let_go("j")
    assert (bench.job("urgent").state, len(bench.decisions("admit", "urgent"))) == ("Starting", 1)


def test_a_claim_is_planned_anew_when_another_owner_takes_its_room(bench):
    preempt(bench)
    taken = replace(bench.nodes["east"][0], used=Resources({"cpu": 1000}))
    bench.engine.update_nodes("east", [taken], [], bench.now)
    bench.step()
    assert bench.state("urgent") == ("Pending", "NeverFits")


@pytest.mark.parametrize(
    ("reports", "fields", "after", "reason"),
    [
        ([{"message": "no such image"}], {}, 100, "StartTimeout"),
        ([{"running": True}], {"timeLimit": 60}, 60, "TimeLimit"),
        ([{"running": True}, {"running": False}], {}, 100, "Lost"),
    ],
)
def test_a_deadline_asks_for_a_stop_and_the_job_fails_once_that_is_confirmed(
    bench, reports, fields, after, reason
):
    bench.submit(job("j", pods(cpu=4), **fields))
    for report in reports:
        bench.report("j", **report)
    wake(bench)
    assert (bench.now, bench.state("j")) == (after, ("Stopping", reason))
    assert reports[-1].get("message", "") in bench.job("j").message
    bench.let_go("j")
    assert bench.state("j") == ("Failed", reason)


@pytest.mark.parametrize(("fields", "state"), [({}, "Failed"), ({"requeueAfterLost": 5}, "Pending")])
def test_a_stuck_pod_keeps_its_room_and_whoever_waited_for_it_is_planned_anew(bench, fields, state):
    preempt(bench, grace=10, **fields)
    bench.report("j", running=True)
    stuck = bench.attempt("j")
    bench.step(10 + STOPPING_MARGIN)
    assert (bench.job("j").state, bench.attempt("j").outcome) == (state, "lost")
    assert (bench.state("urgent"), bench.cluster("east").available["cpu"]) == (("Pending", "NoRoom"), 0)
    bench.report("j", stuck, **SUCCEEDED)
    assert (bench.job("j").state, bench.job("urgent").state) == (state, "Starting")


def test_on_a_silent_cluster_only_a_job_that_asked_to_moves_and_only_after_unbroken_silence():
    clusters = [cluster("east", nodes(cpu=2)), cluster("west", nodes(cpu=2), cost=2)]
    jobs = [job("stays", pods(cpu=1), timeLimit=1001), job("moves", pods(cpu=1), requeueAfterLost=100)]
    flaps = [(10, "disconnect"), (100, "reconnect"), (200, "disconnect"), (5000, "reconnect")]
    played = Played(
        clusters, jobs, events=[{"at": at, "cluster": "east", "action": act} for at, act in flaps]
    )
    assert [(a.cluster, a.end, a.outcome) for a in played.jobs["stays"].attempts] == [
        ("east", 1000, "succeeded")
    ]
    assert [(a.cluster, a.end, a.outcome) for a in played.jobs["moves"].attempts] == [
        ("east", 300, "lost"),
        ("west", 1300, "succeeded"),
    ]


def test_a_cluster_that_is_gone_for_good_can_be_deleted_once_its_jobs_are_cancelled(bench):
    run(bench)
    bench.engine.disconnect("east", 0)
    bench.engine.cancel("j", "admin", 0)
    with pytest.raises(Conflict, match="1 live job"):
        bench.engine.delete_cluster("east", "admin", 0)
    wake(bench)
    bench.engine.delete_cluster("east", "admin", bench.now)
    bench.step()
    assert (bench.job("j").state, bench.attempt("j").state) == ("Cancelled", "Ended")
    assert [record.spec.name for record in bench.rows.load().clusters] == ["west"]


def test_a_drain_requeues_even_protected_jobs_at_its_deadline_using_no_retry(bench):
    run(bench, cpu=2, preemptible=False)
    bench.engine.drain("east", 50, "admin", 0)
    bench.step()
    bench.restart()
    for name in ("east", "west"):
        bench.connect(name)
    wake(bench)
    assert (bench.now, bench.state("j")) == (50, ("Stopping", "Drained"))
    bench.let_go("j")
    assert (bench.job("j").cluster, bench.job("j").failures) == ("west", 0)


def test_a_job_that_never_fits_says_why_and_is_checked_again_when_the_fleet_changes(bench):
    bench.submit(job("j", pods(count=2, cpu=4)))
    assert "east could hold 1 of 2 p pods (cpu 4" in bench.engine.why("j")[1]
    bench.engine.update_nodes("east", [replace(bench.nodes["east"][0], name="new")], [], 0)
    bench.step()
    assert bench.job("j").state == "Starting"


def test_a_job_goes_only_to_a_backend_that_can_run_it(bench):
    bench.engine.connect("east", bench.nodes["east"], 0, Backend.KUBERNETES, frozenset())
    bench.submit(job("j", pods(cpu=1, command=["true"])))
    [admission] = bench.decisions("admit")
    assert [(c.cluster, c.verdict) for c in admission.candidates] == [
        ("east", "Unsuitable"),
        ("west", "Chosen"),
    ]
    assert admission.deserved["cpu"] == 1000


def test_holding_releasing_and_setting_priority(bench):
    run(bench)
    bench.submit(job("next", pods(cpu=4)), after=1)
    with pytest.raises(Conflict, match="only a waiting job"):
        bench.engine.hold("j", "ada", 1)
    bench.engine.hold("next", "ada", 1)
    bench.engine.set_priority("next", 5, "ada", 1)
    bench.step()
    assert bench.job("j").state == "Running"
    bench.engine.release("next", "ada", 1)
    bench.step()
    assert bench.state("j") == ("Stopping", "Preempted")


def test_waiting_is_audited_for_a_group_and_not_for_each_job_or_cycle(bench):
    bench.submit(job("j", pods(cpu=4), copies=50))
    for _ in range(3):
        bench.step(20)
    assert [(decision.job, decision.reason) for decision in bench.decisions("wait")] == [("j-1", "NoRoom")]


LIMITED = [
    {"name": "lab", "maxPriority": 5, "maxTimeLimit": 60, "allowNonPreemptible": False},
    {"name": "team", "parent": "lab"},
]


@pytest.mark.parametrize(
    ("fields", "problem"),
    [
        ({"priority": 6}, "priority: queue lab allows at most 5"),
        ({"timeLimit": 61}, "timeLimit: queue lab allows at most 60 s"),
        ({"preemptible": False}, "preemptible: queue lab"),
        ({"queue": "lab"}, "takes no jobs; use one of team"),
        ({"queue": "taem"}, "did you mean 'team'"),
    ],
)
def test_a_queues_limits_hold_for_the_queues_below_it(fields, problem):
    with pytest.raises(Invalid, match=problem):
        Bench([], LIMITED).submit(job("j", pods(), **{"queue": "team", **fields}))


def test_a_job_with_no_time_limit_gets_its_queues_longest_and_cannot_be_raised_past_its_priority():
    bench = Bench([], LIMITED)
    bench.submit(job("j", pods(), queue="team"))
    assert (bench.job("j").terms.time_limit, bench.state("j")) == (60, ("Pending", "NoUsableCluster"))
    with pytest.raises(Invalid):
        bench.engine.set_priority("j", 6, "ada", 0)


@pytest.mark.parametrize(
    ("parents", "problem"),
    [
        ({"new": "nowhere"}, "there is no queue 'nowhere'"),
        ({"new": "", "lab": "other", "other": "lab"}, "circle"),
        ({"new": "default"}, "always takes jobs"),
        ({"new": "team"}, "has live jobs"),
    ],
)
def test_a_bad_tree_is_refused_whole(parents, problem):
    bench = Bench([], LIMITED)
    bench.submit(job("j", pods(), queue="team"))
    with pytest.raises(Invalid, match=problem):
        bench.engine.apply(Fleet(queues=tuple(QueueSpec(*entry) for entry in parents.items())), "admin", 0)
    assert [status.spec.name for status in bench.engine.queues(0)] == ["default", "lab", "team"]


def test_a_queue_moves_with_its_accounts_and_only_an_empty_leaf_can_be_deleted():
    bench = Bench([cluster("c", nodes(cpu=4))], LIMITED)
    run(bench, queue="team")
    for name in ("default", "lab", "team"):
        with pytest.raises(Conflict):
            bench.engine.delete_queue(name, "admin", 0)
    bench.engine.apply(Fleet(queues=(QueueSpec("dept"), QueueSpec("team", "dept"))), "admin", 0)
    bench.engine.delete_queue("lab", "admin", 0)
    bench.step()
    assert bench.queue("dept").allocated["cpu"] == 4000


def test_a_shrunk_pod_that_will_not_go_stops_its_whole_gang(bench):
    bench.submit(job("j", pods(count=4, min=1, cpu=1), grace=10, clusters=["east"]))
    bench.report("j", running=True)
    bench.submit(job("urgent", pods(cpu=3), priority=1), after=1)
    wake(bench)
    assert (bench.now, bench.state("j")) == (11 + STOPPING_MARGIN, ("Stopping", "Lost"))
    bench.let_go("j")
    assert bench.job("urgent").state == "Starting"
