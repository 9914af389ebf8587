"""Explanations where flavors, people, guarantees and loans decide, and that their remedies work."""

import random
from dataclasses import replace

import pytest

from dispatcher.formats.fleet import read_fleet
from dispatcher.scheduling.backfill.reservation import LEND_AFTER
from dispatcher.scheduling.explain import dry_run
from dispatcher.scheduling.explain.loans import loan_notes
from dispatcher.scheduling.explain.remedy_checks import worth_saying
from dispatcher.scheduling.explain.snapshot import Snapshot
from tests.support.explain import EVERYONE, Desk, finish, never
from tests.support.scenarios import GPU, as_bytes, cluster, job, nodes, pods

SPOT_TAINT = {"key": "spot", "effect": "NoSchedule"}
FLAVORS = [
    {"name": "h100", "nodeSelector": {"gpu": "h100"}},
    {"name": "a100", "nodeSelector": {"gpu": "a100"}},
    {"name": "spot", "nodeSelector": {"gpu": "spot"}, "tolerations": [{"key": "spot", "operator": "Exists"}]},
]


def pool(flavor, count=2):
    return nodes(flavor, count, {"gpu": flavor}, [SPOT_TAINT] * (flavor == "spot"), cpu=32, gpu=8)


MIXED = cluster("east", pool("h100"), pool("a100"))


def gang(name, count=1, **fields):
    return job(name, pods(count=count, gpu=8), **fields)


def lab_desk(*entries, clusters=(MIXED,), **settings):
    desk = Desk(list(clusters), [{"name": "lab", **settings}, {"name": "ads"}], FLAVORS)
    for entry in entries:
        desk.put({"queue": "lab", **entry})
    return desk


def its_flavor_is_full():
    return lab_desk(gang("first", flavors=["h100"]), gang("mine", 2, flavors=["h100"]))


def split_over_flavors():
    return lab_desk(gang("mine", 3))


def flavor_at_capability():
    on_h100 = {"flavors": ["h100"]}
    return lab_desk(
        gang("first", **on_h100), gang("mine", **on_h100), flavors={"h100": {"capability": {GPU: 8}}}
    )


def one_flavor_capped_and_the_other_full():
    return lab_desk(
        gang("first", flavors=["h100"]),
        gang("theirs", 2, flavors=["a100"], preemptible=False),
        gang("mine", flavors=["h100", "a100"]),
        clusters=[cluster("east", pool("h100")), cluster("west", pool("a100"))],
        flavors={"h100": {"capability": {GPU: 8}}},
    )


def above_the_capability_of_a_tainted_flavor():
    return lab_desk(
        gang("mine", 2), clusters=[cluster("east", pool("spot"))], flavors={"spot": {"capability": {GPU: 8}}}
    )


def kept_off_by_a_taint():
    return lab_desk(gang("mine"), clusters=[cluster("east", pool("spot"))])


def no_node_of_its_flavor():
    return lab_desk(gang("mine", flavors=["a100"]), clusters=[cluster("east", pool("h100"))])


def at_max_running():
    return lab_desk(gang("first"), gang("mine", 2), maxRunning=1)


def of_two_people(**per_user):
    on_h100 = {"flavors": ["h100"]}
    jobs = gang("bobs", user="bob", flavors=["a100"]), gang("first", **on_h100), gang("mine", **on_h100)
    return lab_desk(*jobs, shareBy="user", perUser=per_user)


def person_at_capability():
    return of_two_people(capability={GPU: 8})


def person_at_max_running():
    return of_two_people(maxRunning=1)


def person_at_a_flavors_capability():
    return of_two_people(flavors={"h100": {"capability": {GPU: 8}}})


def reserved_with_no_known_start(**fields):
    return lab_desk(
        gang("notebook", preemptible=False),
        gang("large", 2),
        gang("mine", **fields),
        clusters=[cluster("east", pool("h100"))],
    )


def may_not_borrow():
    return reserved_with_no_known_start(preemptible=False)


CASES = {
    its_flavor_is_full: (
        "east has room for 1 of the 2 pods (nvidia.com/gpu 8 each) on flavor h100: free on 2 nodes",
        ["end-jobs", "set-priority", "allow-flavor", "fewer-pods"],
    ),
    split_over_flavors: ("on flavor h100, and a gang gets only one flavor", ["add-nodes", "fewer-pods"]),
    flavor_at_capability: (
        "it needs nvidia.com/gpu 8 of flavor h100, and queue lab holds 8 of its capability of 8",
        ["raise-capability", "end-jobs", "set-priority", "allow-flavor"],
    ),
    one_flavor_capped_and_the_other_full: (
        "flavor h100 has room, but it needs nvidia.com/gpu 8 of flavor h100, and queue lab holds 8 of its "
        "capability of 8; otherwise west, the nearest, has no room for the pod (nvidia.com/gpu 8) "
        "on flavor a100",
        ["raise-capability", "end-jobs", "set-priority"],
    ),
    above_the_capability_of_a_tainted_flavor: (
        "it needs nvidia.com/gpu 16 of flavor spot, and the capability of queue lab is 8",
        ["raise-capability", "fewer-pods"],
    ),
    kept_off_by_a_taint: ("tolerations of set p allow on flavor spot", ["add-nodes", "allow-flavor"]),
    no_node_of_its_flavor: ("east has no node of flavor a100", ["add-nodes", "allow-flavor"]),
    at_max_running: (
        "queue lab runs 1 job, and its maxRunning is 1",
        ["raise-max-running", "end-jobs", "set-priority"],
    ),
    person_at_capability: (
        "ada in queue lab holds 8 of the perUser capability of 8",
        ["raise-capability", "end-jobs", "set-priority"],
    ),
    person_at_max_running: (
        "ada in queue lab runs 1 job, and the perUser maxRunning is 1",
        ["raise-max-running", "end-jobs", "set-priority"],
    ),
    person_at_a_flavors_capability: (
        "of flavor h100, and ada in queue lab holds 8 of the perUser capability of 8",
        ["raise-capability", "end-jobs", "set-priority", "allow-flavor"],
    ),
    reserved_with_no_known_start: (
        "the room is kept for large (large); it may borrow the room in ",
        ["end-jobs", "wait", "set-priority"],
    ),
    may_not_borrow: ("it cannot borrow the room, since it is not preemptible", ["end-jobs", "set-priority"]),
}


@pytest.mark.parametrize("make", CASES)
def test_doing_what_it_suggests_starts_the_job(make):
    words, actions = CASES[make]
    why = make().why("mine")
    assert words in why.message
    assert "@" not in repr(why)
    assert [(remedy.action, remedy.enough) for remedy in why.remedies] == [(a, True) for a in actions]
    for remedy in why.remedies:
        assert make().starts_after(remedy, "mine"), remedy


@pytest.mark.parametrize("make", CASES)
def test_a_remedy_that_was_not_tried_warns_of_evictions_where_there_would_be_some(make):
    desk = make()
    untried, tried = worth_saying(list(desk.diagnosis("mine").remedies)), desk.why("mine").remedies
    warned = {remedy.action for remedy in untried if "it may evict other jobs" in remedy.message}
    assert warned == {remedy.action for remedy in tried if remedy.victims}


def test_a_job_is_not_told_that_there_is_no_room_on_a_flavor_that_only_its_capability_closes():
    assert one_flavor_capped_and_the_other_full().engine.why("mine")[1] == (
        "no cluster has room now for all of its minimum (pods 1, nvidia.com/gpu 8) on flavor a100; otherwise "
        "it needs nvidia.com/gpu 8 of flavor h100, and queue lab holds 8 of its capability of 8"
    )


def test_one_job_is_waited_for_if_its_end_frees_both_the_capability_and_a_node():
    on_h100 = {"flavors": ["h100"]}
    jobs = gang("theirs", queue="ads", **on_h100), gang("first", **on_h100), gang("mine", **on_h100)
    [end, *_] = lab_desk(*jobs, flavors={"h100": {"capability": {GPU: 8}}}).why("mine").remedies
    assert [job.id for job in end.jobs] == ["first"]


def test_a_borrower_starts_when_it_was_told_and_both_sides_learn_of_the_loan():
    desk = reserved_with_no_known_start()
    [wait] = [remedy for remedy in desk.why("mine").remedies if remedy.action == "wait"]
    desk.step(wait.value - 1)
    assert desk.state("mine") == ("Pending", "RoomReserved")
    desk.step(1)
    assert loan_notes(desk.engine.state, desk.engine.job("mine"), EVERYONE) == (
        "it borrows room that is reserved for large (large), "
        "and will be evicted, using no retry, when that lets that job start",
    )
    desk.step(60)
    lender = desk.why("large")
    assert "its reserved room is lent to mine (mine)" in lender.notes[0]
    end = lender.remedies[0]
    assert ([job.id for job in end.jobs], [job.id for job in end.victims]) == (["notebook"], ["mine"])


def test_a_reservation_that_lends_or_that_a_guarantee_passes_is_not_said_to_be_in_the_way():
    def verdict_at_max_running(seconds, **settings):
        """Only `maxRunning` then keeps the job from the reserved node."""
        queues = [{"name": "lab", "maxRunning": 1, **settings}, {"name": "ads", "weight": 9}]
        desk = Desk([cluster("east", nodes(count=3, gpu=8))], queues)
        desk.put(gang("first", queue="lab", preemptible=False))
        desk.put(gang("large", 3, queue="ads"))
        desk.put(gang("mine", queue="lab"))
        desk.step(seconds)
        return desk.diagnosis("mine").candidates[0].verdict

    assert verdict_at_max_running(0) == "RoomReserved"
    assert verdict_at_max_running(LEND_AFTER) == verdict_at_max_running(0, guarantee={GPU: 16}) == "Fits"


def test_it_says_who_is_over_and_under_their_share():
    kept = {"flavors": ["h100"], "preemptible": False}
    jobs = gang("bobs", 2, user="bob", **kept), gang("mine", flavors=["h100"])
    assert lab_desk(*jobs, shareBy="user").diagnosis("mine").shares == (
        "queue lab is at its share on flavor h100",
        "ada in queue lab is under their share by nvidia.com/gpu 8 on flavor h100",
        "bob in queue lab is over their share by nvidia.com/gpu 8 on flavor h100",
    )


@pytest.mark.parametrize(
    ("queue", "words"),
    [
        ("lab", "ada in queue lab, who has less than they deserve; bob in queue lab was over their share"),
        ("ads", "queue lab, which has less than it deserves; queue ads was over its share"),
    ],
)
def test_an_eviction_names_the_claimants_user_only_within_one_queue(queue, words):
    theirs = [gang(name, user="bob", queue=queue, flavors=["h100"]) for name in ("one", "two")]
    desk = lab_desk(*theirs, gang("mine", flavors=["h100"]), shareBy="user")
    [eviction] = desk.decisions("evict")
    assert eviction.message == f"its room went to job mine of {words} by nvidia.com/gpu 8 on flavor h100"


def test_an_admission_judges_each_cluster_on_all_the_flavors_that_the_job_may_use():
    clusters = [cluster("east", pool("h100")), cluster("west", pool("a100", 1))]

    def verdict_of_west(*earlier, **settings):
        desk = lab_desk(*earlier, gang("mine", flavors=["h100", "a100"]), clusters=clusters, **settings)
        return desk.decisions("admit", "mine")[0].candidates[1].verdict

    small = job("small", pods(gpu=1), flavors=["a100"])
    assert verdict_of_west() == "LessPreferred"
    assert verdict_of_west(small) == "NoRoom"
    clusters[1] = cluster("west", pool("a100"))
    assert verdict_of_west(small, flavors={"a100": {"capability": {GPU: 8}}}) == "Fits"


def random_desk(seed):
    chance = random.Random(seed)

    def limits():
        choices = {"capability": {GPU: 24}, "maxRunning": 2, "flavors": {"h100": {"capability": {GPU: 8}}}}
        return {key: value for key, value in choices.items() if chance.random() < 0.3}

    clusters = [MIXED, cluster("west", pool("spot"), nodes("plain", cpu=32, gpu=8))]
    queues = [
        {"name": "lab", "shareBy": "user", "perUser": limits(), **limits()},
        {"name": "ads", "guarantee": chance.choice([{}, {GPU: 8}]), **limits()},
    ]
    desk = Desk(clusters, queues, FLAVORS)
    for number in range(9):
        desk.step(chance.choice([0, 0, LEND_AFTER]))
        desk.let_all_go(within=float("inf"))
        fields = {"queue": chance.choice(["lab", "ads"]), "user": chance.choice(["ada", "bob"])}
        fields["flavors"] = chance.sample(["h100", "a100", "spot"], chance.choice([0, 1, 1, 2]))
        sets = pods(count=chance.choice([1, 1, 2, 3]), gpu=chance.choice([4, 8]))
        desk.put(job(f"j{number}", sets, preemptible=chance.random() < 0.8, **fields))
    return desk


def waiting(desk):
    return [name for name, row in desk.rows.jobs.items() if row.state == "Pending"]


@pytest.mark.parametrize("seed", range(6))
def test_on_random_fleets_the_verdicts_agree_with_the_reason_and_remedies_do_what_they_say(seed):
    desk = random_desk(seed)
    for name in waiting(desk):
        why = desk.diagnosis(name)
        assert "@" not in repr(why)
        assert why.reason != "RoomReserved" or why.reserved_for, why
        assert why.reason != "NoRoom" or "NoRoom" in {each.verdict for each in why.candidates}, why
    for name in waiting(desk)[-1:]:
        for remedy in desk.why(name).remedies:
            assert random_desk(seed).starts_after(remedy, name) == remedy.enough, (name, remedy)


@pytest.mark.parametrize(
    "entries",
    [
        {"queues": [{"name": "ads", "weight": 3}]},
        {"queues": [{"name": "ads", "flavors": {"h100": {"capability": {GPU: 0}}}}]},
        {"queues": [{"name": "ads", "shareBy": "user", "perUser": {"maxRunning": 1}}]},
        {"queues": [{"name": "lab", "shareBy": "user", "perUser": {"capability": {GPU: 4}}}]},
        {"flavors": [{"name": "h100", "nodeSelector": {"gpu": "a100"}}]},
    ],
)
def test_a_dry_run_of_a_fleet_file_follows_flavors_and_people(entries):
    jobs = [
        gang(queue, queue=queue, copies=4, flavors=["h100"], preemptible=False) for queue in ("lab", "ads")
    ]
    desk, fleet = lab_desk(*jobs, shareBy="user"), read_fleet(as_bytes(entries), "fleet")
    if "flavors" in entries:
        desk.engine.connect(
            "west", [replace(n, labels={"gpu": "a100"}) for n in desk.nodes["east"]], desk.now
        )
        desk.step()
    state = desk.engine.state
    said = finish(
        dry_run.applied_to_a_copy(Snapshot(state, desk.now), fleet, (), never)
        if dry_run.needs_a_copy(state, fleet)
        else dry_run.applied(state, fleet, never)
    )
    desk.engine.apply(fleet, "admin", desk.now)
    desk.step()
    for change in said:
        queue = desk.queue(change.queue)
        assert change.after == queue.deserved
        assert {name: each.after for name, each in change.flavors.items() if each.after} == {
            name: share.deserved for name, share in queue.flavors.items() if share.deserved
        }
    assert any(each.before != each.after for change in said for each in change.flavors.values())
