import pytest

from dispatcher.model.states import Outcome
from dispatcher.scheduling.backfill.reservation import LEND_AFTER
from tests.support.engine import Bench
from tests.support.scenarios import GPU, Played, cluster, job, nodes, pods

FLEET = [cluster("c", nodes(count=3, gpu=4, cpu=32))]
WEEK = 7 * 86_400
BLOCKED = [
    job("notebook", pods(gpu=1), runtime=WEEK, preemptible=False),
    job("gang", pods(count=3, gpu=4, cpu=30), submit=10),
]


def test_room_is_lent_after_a_while_and_taken_back_without_delaying_the_gang():
    played = Played(FLEET, [*BLOCKED, job("borrower", pods(gpu=4), submit=20, runtime=2 * WEEK, grace=30)])
    first, second = played.jobs["borrower"].attempts
    assert (first.start, first.end, first.outcome) == (10 + LEND_AFTER, WEEK, "preempted")
    assert (played.start("gang"), second.outcome) == (WEEK + 30, "succeeded")


@pytest.mark.parametrize(("fields", "queue"), [({"preemptible": False}, {}), ({}, {"minRuntime": 60})])
def test_a_job_that_could_not_be_evicted_does_not_borrow(fields, queue):
    played = Played(
        FLEET, [*BLOCKED, job("late", pods(gpu=4), submit=20, **fields)], [{"name": "default", **queue}]
    )
    assert played.start("late") == WEEK + 1000


def test_a_reservation_with_a_known_start_does_not_lend():
    jobs = [
        {**BLOCKED[0], "runtime": 80_000, "timeLimit": 80_000},
        BLOCKED[1],
        job("late", pods(gpu=4), submit=20),
    ]
    assert Played(FLEET, jobs).start("late") == 81_000


def test_room_under_a_capability_is_lent_too():
    jobs = [
        BLOCKED[0],
        job("gang", pods(gpu=4), submit=10),
        job("borrower", pods(gpu=2), submit=20, runtime=WEEK),
    ]
    played = Played(FLEET, jobs, [{"name": "default", "capability": {GPU: 4}}])
    assert (played.jobs["borrower"].attempts[0].start, played.start("gang")) == (10 + LEND_AFTER, WEEK)


def test_a_guarantee_is_honoured_in_reserved_room():
    queues = [{"name": "owner", "guarantee": {GPU: 4}}]
    played = Played(FLEET, [*BLOCKED, job("owned", pods(gpu=4, cpu=8), queue="owner", submit=20)], queues)
    assert (played.start("owned"), played.evicted) == (20, [])


def test_a_loan_outlasts_a_restart_and_is_audited():
    bench = Bench(FLEET)
    bench.submit(
        job("notebook", pods(gpu=1)), job("gang", pods(count=3, gpu=4)), job("borrower", pods(gpu=4))
    )
    bench.report("notebook", running=True)
    bench.step(LEND_AFTER)
    bench.restart()
    bench.connect("c")
    bench.now += 10
    bench.report("notebook", gone=True, outcome=Outcome.SUCCEEDED)
    [admission] = bench.decisions("admit", "gang")
    assert [(victim.job, victim.rule) for victim in admission.victims] == [("borrower", "reservation")]


def lent_by_the_second_of_two_like_jobs():
    bench = Bench([cluster("c", nodes(gpu=8))])
    bench.submit(job("notebook", pods(gpu=4), preemptible=False))
    bench.report("notebook", running=True)
    bench.submit(job("gang", pods(gpu=8), copies=2), job("borrower", pods(gpu=4)))
    bench.engine.hold("gang-0", "ada", bench.now)
    bench.step()
    bench.step(LEND_AFTER)
    bench.report("borrower", running=True)
    assert bench.attempt("borrower").lenders == ("gang-1",)
    return bench


def test_a_like_job_that_comes_before_the_lender_takes_the_room_back():
    bench = lent_by_the_second_of_two_like_jobs()
    bench.engine.release("gang-0", "ada", bench.now)
    bench.now += 10
    bench.report("notebook", gone=True, outcome=Outcome.SUCCEEDED)
    assert bench.state("gang-0") == ("Pending", "WaitingForVictims")


def test_holding_the_lender_ends_the_loan():
    bench = lent_by_the_second_of_two_like_jobs()
    bench.engine.hold("gang-1", "ada", bench.now)
    bench.step()
    assert (bench.attempt("borrower").lenders, bench.job("gang-1").reserved_at) == ((), None)


@pytest.mark.parametrize("preemptible", [True, False])
def test_lent_room_stays_reserved_whoever_evicts_the_borrower(preemptible):
    jobs = [
        job("notebook", pods(gpu=4), runtime=WEEK, preemptible=False),
        job("gang", pods(gpu=8), submit=10, priority=1),
        job("borrower", pods(gpu=4), submit=20, runtime=2 * WEEK),
        job("higher", pods(gpu=4), submit=20_000, runtime=2 * WEEK, priority=1, preemptible=preemptible),
    ]
    assert Played([cluster("c", nodes(gpu=8))], jobs).start("gang") == WEEK
