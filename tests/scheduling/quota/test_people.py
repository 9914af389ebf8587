import pytest

from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.jobs import job_from_mapping
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Job
from tests.support.engine import Bench
from tests.support.scenarios import GPU, Played, as_bytes, cluster, job, nodes, pods

NODE = [cluster("c", nodes(gpu=6, cpu=48))]
ONE = pods(gpu=1, cpu=8)
BY_USER = {"name": "default", "shareBy": "user"}


def test_people_end_up_with_equal_parts_whatever_their_priorities():
    jobs = [
        job("ada", ONE, user="ada", copies=50, priority=9),
        job("bo", ONE, user="bo", copies=50, submit=10),
        job("cy", ONE, user="cy", copies=1, submit=20),
    ]
    played = Played(NODE, jobs, [BY_USER], until=30)
    assert sorted(map(played.running, ("ada", "bo", "cy"))) == [1, 2, 3]
    assert [(each.user, each.running + each.waiting) for each in played.queue("default").users] == [
        ("ada", 50),
        ("bo", 50),
        ("cy", 1),
    ]


def test_of_two_people_who_hold_the_same_the_one_who_used_less_goes_first():
    jobs = [
        job("earlier", pods(gpu=6), user="ada"),
        job("again", pods(gpu=6), user="ada", submit=1),
        job("first", pods(gpu=6), user="bo", submit=2),
    ]
    played = Played(NODE, jobs, [BY_USER])
    assert (played.start("first"), played.start("again"), played.evicted) == (1000, 2000, [])


@pytest.mark.parametrize("limit", [{"capability": {GPU: 2}}, {"maxRunning": 2}])
def test_a_limit_for_each_person_leaves_the_rest_to_others(limit):
    bench = Bench(NODE, [{**BY_USER, "perUser": limit}])
    bench.submit(job("ada", ONE, user="ada", copies=3), job("bo", ONE, user="bo", copies=2))
    assert [each.running for each in bench.queue("default").users] == [2, 2]
    reason, message = bench.engine.why("ada-2")
    assert reason == "QueueAtCapability"
    assert "ada in queue default" in message


def test_max_running_counts_the_queues_below_and_leaves_the_rest_of_the_share_to_others():
    queues = [
        {"name": "lab", "maxRunning": 2},
        *({"name": name, "parent": "lab"} for name in "xy"),
        {"name": "other"},
    ]
    played = Played(
        NODE, [job(name, ONE, queue=name, copies=9) for name in ("x", "y", "other")], queues, until=1
    )
    assert [played.running(name) for name in ("x", "y", "other")] == [1, 1, 4]
    assert played.queue("other").deserved[GPU] == 4


def test_sharing_by_user_can_be_switched_on_and_off_under_live_jobs():
    bench = Bench(NODE)
    bench.submit(job("ada", ONE, user="ada", copies=6), job("bo", ONE, user="bo"))
    for queue, state, people in (
        (BY_USER, "WaitingForVictims", 2),
        ({"name": "default"}, "WaitingForVictims", 0),
    ):
        bench.engine.apply(read_fleet(as_bytes({"queues": [queue]}), "fleet"), "admin", bench.now)
        bench.step(5)
        assert (bench.state("bo")[1], len(bench.queue("default").users)) == (state, people)
        assert bench.queue("default").allocated[GPU] == 6


def test_a_queue_with_queues_below_it_cannot_be_shared_by_user():
    with pytest.raises(Invalid, match="cannot be shared by user"):
        Bench(NODE, [{"name": "lab", "shareBy": "user"}, {"name": "team", "parent": "lab"}])


def people(bench):
    return [leaf.user for leaf in bench.engine.state.tree["default"].children]


def test_an_idle_person_is_forgotten_once_their_usage_has_faded():
    bench = Bench(NODE, [BY_USER])
    bench.submit(
        job("ends", ONE, user="ada"), job("runs", ONE, user="bo"), job("huge", pods(gpu=7), user="cy")
    )
    bench.report("runs", running=True)
    bench.now += 100
    bench.report("ends", gone=True, outcome="succeeded")
    bench.step(29 * 86_400)
    assert people(bench) == ["ada", "bo", "cy"]
    bench.step(2 * 86_400)
    assert people(bench) == ["bo", "cy"]
    bench.restart()
    assert people(bench) == ["bo", "cy"]
    bench.submit(job("again", ONE, user="ada"))
    assert [(each.user, each.usage > 0) for each in bench.queue("default").users] == [
        ("ada", False),
        ("bo", True),
        ("cy", False),
    ]


def test_a_dry_run_leaves_no_person_behind():
    bench = Bench(NODE, [BY_USER])
    bench.submit(job("runs", ONE, user="ada", copies=6))
    spec, now = job_from_mapping(job("tried", ONE)), bench.now + 5
    for user in ("bo", "cy", "ada"):
        with bench.engine.dry_run(now) as engine:
            engine.submit([Job("tried", 99, "tried", user, "default", 0, spec.terms(), now, now)], now)
            engine.schedule(now)
            assert user in people(bench)
        assert people(bench) == ["ada"]
        bench.engine.validate()
    assert bench.engine.state.tree.numbers == 4  # the root, the queue, ada, and one row that was used twice
