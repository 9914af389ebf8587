"""The scheduling policy, on real processes."""

from tests.support.live import PATIENCE, wait_for

EAST = {"clusters": ["east"]}  # two nodes of 2 CPUs


def outcomes(job):
    return [(attempt.outcome, attempt.reason) for attempt in job.attempts]


def test_a_higher_priority_preempts_and_the_audit_says_why(service):
    client = service.client
    [low] = client.submit(service.job("low", cpu=2, count=2))
    service.wait_until_running("low", pods=2)
    [high] = client.submit(service.job("high", cpu=2, priority=10))
    service.wait_until_running("high")
    assert service.live_pods("low") == []

    story = service.json("audit", "--job", low.id)
    [admission] = [row for row in story if row["kind"] == "admit" and row["job"] == high.id]
    assert (admission["actor"], admission["cluster"], admission["victims"]) == ("admin", "east", [low.id])
    assert (admission["deserved"]["cpu"], admission["allocated"]["cpu"]) == (5000, 4000)
    assert admission["victimDetails"][0]["rule"] == "priority"
    east, west = admission["candidates"]
    assert (east["verdict"], east["available"]["cpu"], east["preemptable"]["cpu"]) == ("Chosen", 0, 4000)
    assert (west["verdict"], west["available"]["cpu"], west["preemptable"]) == ("NeverFits", 1000, {})
    audit = service.run("audit", "--job", high.id).stdout
    assert f"low ({low.id}, queue default, priority 0) was evicted" in audit

    service.finish("high", "low")
    assert outcomes(service.wait_until(low.id, "Succeeded")) == [
        ("preempted", "Preempted"),
        ("succeeded", None),
    ]


def test_a_queue_reclaims_its_guarantee_from_one_that_borrowed_it(service):
    client = service.client
    borrowed = client.submit(service.job("borrowed", cpu=2, queue="borrower", priority=100, copies=2))
    wait_for(lambda: len(service.live_pods("borrowed")) == 2)
    client.submit(service.job("mine", cpu=2, queue="owner"))
    service.wait_until_running("mine")
    assert len(service.live_pods("borrowed")) == 1
    [victim] = [victim for decision in client.audit(job="mine") for victim in decision.victims]
    assert victim.job in {job.id for job in borrowed}
    assert victim.rule == "guarantee"
    assert outcomes(service.wait_until(victim.job, "Pending")) == [("preempted", "Reclaimed")]


def test_a_short_job_backfills_reserved_room_and_an_endless_one_does_not(service):
    client = service.client
    client.submit(service.job("first", cpu=2, timeLimit="1h"))
    service.wait_until_running("first")
    client.submit(service.job("wide", cpu=2, count=2), service.job("endless", cpu=2))
    client.submit(service.job("short", cpu=2, timeLimit="5m", script="true"))
    service.wait_until("short", "Succeeded")
    # A job's end may be committed before the cycle that gives the others their new reasons.
    reasons = [("wide", "NoRoom"), ("endless", "RoomReserved")]
    wait_for(lambda: [(job.name, job.reason) for job in client.jobs(state="Pending")] == reasons, reasons)
    service.finish("first")
    service.wait_until_running("wide", pods=2)
    assert service.starts("endless") == []


def test_an_elastic_gang_shrinks_for_another_job_and_grows_again(service):
    client = service.client
    client.submit(service.job("elastic", count=4, minAvailable=2, **EAST))
    service.wait_until_running("elastic", pods=4)
    original = set(service.live_pods("elastic"))
    client.submit(service.job("urgent", priority=10, **EAST))
    service.wait_until_running("urgent")
    survivors = set(service.live_pods("elastic"))
    assert len(survivors & original) == len(survivors) == 3

    service.finish("urgent")
    service.wait_until_running("elastic", pods=4)
    assert survivors < set(service.live_pods("elastic"))
    service.finish("elastic")
    job = service.wait_until("elastic", "Succeeded")
    assert outcomes(job) == [("succeeded", None)]
    assert [d.kind for d in client.audit(job=job) if d.job == job.id][-3:] == ["shrink", "grow", "end"]


def test_drain_waits_for_jobs_and_sends_new_ones_elsewhere(service):
    service.client.submit(service.job("resident"))
    assert service.wait_until_running("resident").cluster == "east"
    drain = service.start("drain", "east")
    wait_for(lambda: "Waiting for 1 job" in drain.log)
    assert service.client.submit(service.job("newcomer"))[0].cluster == "west"
    assert drain.poll() is None
    service.finish("resident")
    assert drain.wait(PATIENCE) == 0
    assert service.client.get("resident").state == "Succeeded"


def test_drain_moves_what_is_left_at_its_deadline_and_uses_no_retry(service):
    service.client.submit(service.job("mover", retries=0))
    service.wait_until_running("mover")
    [first] = service.live_pods("mover")
    drained = service.json("drain", "east", "--deadline", "0.1")
    assert (drained["jobs"], drained["cordoned"]) == (0, True)
    assert first not in service.live_pods("mover")
    service.finish("mover")
    job = service.wait_until("mover", "Succeeded")
    assert [(attempt.cluster, attempt.reason) for attempt in job.attempts] == [
        ("east", "Drained"),
        ("west", None),
    ]
