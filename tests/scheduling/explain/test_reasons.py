"""Each reason to wait: what is said, and that doing what it suggests starts the job."""

import pytest

from dispatcher.model.explanations import OtherJob
from dispatcher.model.states import Outcome, Reason
from dispatcher.scheduling.explain.job_names import Naming
from tests.support.explain import Desk, random_desk
from tests.support.pools import pool
from tests.support.scenarios import GPU, cluster, job, nodes, pods

EAST = cluster("east", nodes(count=4, cpu=32, gpu=8))
WEST = cluster("west", nodes(count=4, cpu=32, gpu=8))


def whole_nodes(name, count, **fields):
    return job(name, pods(count=count, gpu=8), **fields)


def no_room():
    desk = Desk([EAST, WEST])
    desk.put(whole_nodes("long", 1, timeLimit=7200, clusters=["east"]))
    desk.put(whole_nodes("short", 1, timeLimit=3600, clusters=["east"]))
    desk.put(whole_nodes("mine", 3, clusters=["east"]))
    return desk


def provisioning():
    desk = Desk([cluster("cloud", pools=[pool()])])
    desk.put(whole_nodes("mine", 2))
    return desk


def too_large_for_a_pool():
    desk = Desk([cluster("cloud", pools=[pool()])])
    desk.put(whole_nodes("mine", 5))
    return desk


def room_reserved():
    desk = Desk([EAST])
    desk.put(whole_nodes("running", 3, timeLimit=7200))
    desk.put(whole_nodes("large", 4, timeLimit=600, preemptible=False))
    desk.put(whole_nodes("mine", 1))
    return desk


def capability_reserved():
    desk = Desk([EAST], [{"name": "lab", "capability": {GPU: 16}}])
    desk.put(whole_nodes("running", 1, queue="lab", timeLimit=7200))
    desk.put(whole_nodes("large", 2, queue="lab"))
    desk.put(whole_nodes("mine", 1, queue="lab"))
    return desk


def at_capability():
    desk = Desk([EAST], [{"name": "lab", "capability": {GPU: 16}}, {"name": "vision", "parent": "lab"}])
    desk.put(whole_nodes("running", 1, queue="vision"))
    desk.put(whole_nodes("mine", 2, queue="vision"))
    return desk


def above_capability():
    desk = Desk([EAST], [{"name": "lab", "capability": {GPU: 16}}])
    desk.put(whole_nodes("mine", 3, queue="lab"))
    return desk


def too_large():
    desk = Desk([EAST])
    desk.put(whole_nodes("mine", 6))
    return desk


def no_such_node():
    desk = Desk([EAST])
    desk.put(job("mine", pods(cpu=1, nodeSelector={"gpu": "h100"})))
    return desk


def cordoned():
    desk = Desk([EAST])
    desk.engine.cordon("east", "admin", 0)
    desk.put(whole_nodes("mine", 1))
    return desk


def silent():
    desk = Desk([EAST])
    desk.engine.disconnect("east", 0)
    desk.put(whole_nodes("mine", 1))
    return desk


def refused():
    desk = Desk([EAST])
    desk.entries["mine"] = whole_nodes("mine", 1)
    desk.submit(desk.entries["mine"])
    desk.report("mine", gone=True, outcome=Outcome.REFUSED, reason=Reason.UNSUITABLE, message="no such claim")
    return desk


def waiting_for_victims():
    desk = Desk([EAST])
    desk.put(whole_nodes("low", 4, grace=45))
    desk.put(whole_nodes("mine", 1, priority=1))
    return desk


def backing_off():
    desk = Desk([EAST])
    desk.put(whole_nodes("mine", 1, retries=1))
    desk.report("mine", gone=True, outcome=Outcome.FAILED, reason=Reason.POD_FAILED, message="exit 3")
    return desk


def held():
    desk = cordoned()
    desk.engine.hold("mine", "ada", desk.now)
    desk.engine.uncordon("east", "admin", desk.now)
    desk.step()
    return desk


CASES = {
    no_room: (
        "NoRoom",
        "east has room for 2 of the 3 pods (nvidia.com/gpu 8 each): free on 4 nodes is nvidia.com/gpu 16",
        ["NoRoom", "NotAllowed"],
        ["end-jobs", "set-priority", "allow-cluster", "fewer-pods"],
    ),
    room_reserved: (
        "RoomReserved",
        "the room is kept for large (large), which can start in 1h59m",
        ["RoomReserved"],
        ["set-time-limit", "end-jobs", "set-priority"],
    ),
    capability_reserved: (
        "RoomReserved",
        "the room is kept for large (large)",
        ["Fits"],
        ["set-time-limit", "end-jobs", "set-priority"],
    ),
    at_capability: (
        "QueueAtCapability",
        "it needs nvidia.com/gpu 16, and queue lab holds 8 of its capability of 16",
        ["Fits"],
        ["raise-capability", "end-jobs", "set-priority", "fewer-pods"],
    ),
    above_capability: ("NeverFits", "queue lab is 16", ["Fits"], ["raise-capability", "fewer-pods"]),
    too_large: ("NeverFits", "east could hold 4 of 6", ["NeverFits"], ["add-nodes", "fewer-pods"]),
    no_such_node: ("NeverFits", "selectors", ["NeverFits"], ["add-nodes"]),
    cordoned: ("NoUsableCluster", "east is cordoned", ["Cordoned"], ["uncordon"]),
    silent: ("NoUsableCluster", "east is not connected", ["Disconnected"], ["connect"]),
    refused: ("NoUsableCluster", "no such claim", ["Unsuitable"], ["wait"]),
    waiting_for_victims: ("WaitingForVictims", "pods of low (low) to stop", ["Chosen"], ["wait"]),
    provisioning: (
        "Provisioning",
        "2 nodes of pool gpu to join cloud; they were asked",
        ["Chosen"],
        ["wait"],
    ),
    backing_off: ("Backoff", "another 1s after attempt 1 (exit 3)", ["Fits"], ["wait"]),
    held: ("Held", "held by ada", ["Fits"], ["release"]),
}


def test_every_reason_of_the_engine_has_a_case():
    reasons = list(Reason)
    of_pipelines = {
        Reason.WAITING_FOR_JOBS,
        Reason.THROTTLED,
    }  # They have tests of their own.
    assert {case[0] for case in CASES.values()} | of_pipelines == set(
        reasons[: reasons.index(Reason.AWAITING_RECOVERY)]
    )


@pytest.mark.parametrize("make", CASES)
def test_doing_what_it_suggests_starts_the_job(make):
    reason, words, verdicts, actions = CASES[make]
    why = make().why("mine")
    assert (why.reason, [candidate.verdict for candidate in why.candidates]) == (reason, verdicts)
    assert words in why.message
    assert [(remedy.action, remedy.enough) for remedy in why.remedies] == [(a, True) for a in actions]
    for remedy in why.remedies:
        assert make().starts_after(remedy, "mine"), remedy


def test_a_gang_that_is_too_large_for_a_pool_is_told_to_have_it_raised():
    why = too_large_for_a_pool().why("mine")
    assert "counting all that its pools could add" in why.candidates[0].message
    assert "1 more node" in why.remedies[0].message and "raising the max of a pool" in why.remedies[0].message


def test_an_estimate_counts_on_a_pool_s_provision_time_from_when_it_was_asked():
    desk = Desk([cluster("cloud", pools=[pool(max=2)])])
    desk.put(whole_nodes("first", 2, timeLimit=1000, grace=0))
    desk.step(100)
    desk.put(whole_nodes("mine", 2))
    assert (desk.why("first").estimate.start, desk.why("mine").estimate.start) == (301, 1301)


def test_with_no_cluster_it_says_what_one_would_need():
    desk = Desk([])
    desk.put(whole_nodes("mine", 2))
    [remedy] = desk.why("mine").remedies
    assert "connect a cluster with 2 nodes" in remedy.message
    assert desk.starts_after(remedy, "mine")


def test_only_the_job_that_ends_soonest_is_waited_for_and_a_higher_priority_names_its_cost():
    wait, priority, *_ = no_room().why("mine").remedies
    assert [other.id for other in wait.jobs] == ["short"]
    assert priority.message.endswith("(that starts it, but evicts short (short))")
    assert (wait.may_evict, priority.may_evict, [job.id for job in priority.victims]) == (
        False,
        True,
        ["short"],
    )


def test_room_that_is_scattered_is_told_from_room_that_is_lacking():
    desk = Desk([cluster("east", nodes(count=4, cpu=8))])
    desk.put(job("spread", pods(count=4, cpu=5)))
    desk.put(job("mine", pods(cpu=4)))
    assert desk.why("mine").message.endswith("free on 4 nodes is cpu 12 (at most 3 on one)")


def test_those_ahead_are_counted_in_the_order_of_their_turns_and_take_freed_room_first():
    desk = Desk([EAST], [{"name": "busy"}, {"name": "idle"}])
    desk.put(whole_nodes("running", 4, queue="busy", preemptible=False))
    desk.put(whole_nodes("earlier", 4, queue="busy", copies=2), whole_nodes("never", 9, queue="busy"))
    desk.put(whole_nodes("mine", 4, queue="busy"), whole_nodes("later", 4, queue="busy"))
    desk.put(whole_nodes("urgent", 4, queue="busy", priority=1), whole_nodes("other", 4, queue="idle"))
    why = desk.why("mine", Naming(lambda queue: queue == "busy"))
    assert (why.ahead, [other.name for other in why.first_ahead]) == (
        4,
        ["", "urgent", "earlier-0", "earlier-1"],
    )
    assert why.first_ahead[0] == OtherJob("other", "idle")
    [remedy] = why.remedies
    assert remedy.enough is False
    assert remedy.message.endswith("(not enough by itself: other of queue idle would start first)")
    assert desk.why("other").ahead == 0


@pytest.mark.parametrize("seed", range(12))
def test_on_random_fleets_a_remedy_is_enough_exactly_when_it_says_so(seed):
    desk = random_desk(seed, jobs=8)
    waiting = [name for name, row in desk.rows.jobs.items() if row.state == "Pending"]
    for name in waiting[-2:]:
        why = desk.why(name)
        assert why.remedies
        for remedy in why.remedies:
            assert random_desk(seed, jobs=8).starts_after(remedy, name) == remedy.enough, (name, remedy)


def test_on_random_fleets_the_verdicts_agree_with_the_reason():
    seen = set()
    for seed in range(20):
        desk = random_desk(seed)
        for name in [name for name, row in desk.rows.jobs.items() if row.state == "Pending"]:
            why = desk.diagnosis(name)
            verdicts = {candidate.verdict for candidate in why.candidates}
            seen.add(why.reason)
            if why.reason == "NoRoom":
                assert "NoRoom" in verdicts and not verdicts & {"Fits", "RoomReserved"}, (seed, why)
            if why.reason == "RoomReserved":
                assert why.reserved_for and verdicts & {"Fits", "RoomReserved"}, (seed, why)
    assert seen >= {"NoRoom", "RoomReserved", "QueueAtCapability", "NeverFits", "WaitingForVictims"}
