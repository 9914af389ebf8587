import heapq
import random
from collections import Counter
from statistics import mean

import pytest

from dispatcher.scheduling.actions import allocate
from tests.support.scenarios import GPU, Played, cluster, job, nodes, pods

DAY = 86_400


@pytest.mark.parametrize("every", [20, 45, 70])
def test_a_large_gang_is_not_starved_by_a_stream_of_small_jobs(every):
    stream = job("small", pods(gpu=1), copies=120, every=every, runtime=500)
    large = job("large", pods(count=2, gpu=4), submit=490)
    played = Played([cluster("c", nodes(count=3, gpu=4))], [stream, large], until=2500)
    assert played.start("large") <= 1600
    assert played.evicted == []


@pytest.mark.parametrize(("limit", "start"), [(980, 20), (981, 2000), (None, 2000)])
def test_reserved_room_is_lent_only_to_a_job_that_will_be_gone_in_time(limit, start):
    jobs = [
        job("running", pods(cpu=2), timeLimit=1000),
        job("wide", pods(cpu=4), submit=10),
        job("short", pods(cpu=2), submit=20, runtime=50, **({"timeLimit": limit} if limit else {})),
    ]
    played = Played([cluster("c", nodes(cpu=4))], jobs)
    assert (played.start("short"), played.start("wide")) == (start, 1000)


def test_a_job_that_would_fit_but_for_a_reservation_says_so():
    jobs = [job("running", pods(cpu=2)), job("wide", pods(cpu=4)), job("small", pods(cpu=1))]
    played = Played([cluster("c", nodes(cpu=4))], jobs, until=1)
    assert [played.jobs[name].reason for name in ("wide", "small")] == ["NoRoom", "RoomReserved"]


def test_a_reservation_takes_busy_nodes_that_will_do_and_leaves_the_idle_one():
    jobs = [
        job("running", pods(count=2, cpu=4), timeLimit=1000),
        job("pair", pods(count=2, cpu=4), submit=10),
        job("endless", pods(cpu=4), submit=20, runtime=9000),
    ]
    played = Played([cluster("c", nodes(count=3, cpu=4))], jobs)
    assert (played.start("endless"), played.start("pair")) == (20, 1000)


def test_what_the_reserver_does_not_need_of_a_node_is_used():
    jobs = [job("train", pods(cpu=1, gpu=2), copies=2), job("etl", pods(cpu=6), submit=1)]
    assert Played([cluster("c", nodes(cpu=8, gpu=2))], jobs).start("etl") == 1


def test_each_type_of_hardware_has_a_reservation():
    fleet = cluster("c", *(nodes(model, labels={"model": model}, gpu=2) for model in ("new", "old")))
    new, old = ({"nodeSelector": {"model": model}} for model in ("new", "old"))
    jobs = [
        job("hog", pods(gpu=2, **new), copies=2, runtime=90_000),
        job("small", pods(gpu=1, **old), copies=20, every=600),
        job("whole", pods(gpu=2, **old), submit=700),
    ]
    assert Played([fleet], jobs).start("whole") == 1600


def test_a_job_that_a_capability_blocks_is_not_passed_but_by_short_jobs_and_other_resources():
    jobs = [
        job("running", pods(gpu=2), timeLimit=1000),
        job("wide", pods(gpu=4), submit=1),
        job("endless", pods(gpu=1), submit=2),
        job("short", pods(gpu=1), submit=3, runtime=9, timeLimit=9),
        job("cpu", pods(cpu=1), submit=4),
    ]
    played = Played([cluster("c", nodes(cpu=8, gpu=16))], jobs, [{"name": "default", "capability": {GPU: 4}}])
    assert [played.start(name) for name in ("wide", "endless", "short", "cpu")] == [1000, 2000, 3, 4]


def test_an_elastic_gang_does_not_grow_into_reserved_room():
    jobs = [
        job("elastic", pods(count=4, min=1, cpu=1), runtime=9000),
        job("step", pods(cpu=1), runtime=100),
        job("rest", pods(cpu=2), runtime=200),
        job("wide", pods(cpu=3), submit=1),
    ]
    assert Played([cluster("c", nodes(cpu=4))], jobs).start("wide") == 200


@pytest.mark.parametrize("grace", [0, 5])
def test_an_elastic_gang_takes_no_pods_for_quota_that_is_reserved(grace):
    """The freed quota would go to the reserver, and the donor would backfill it, over and over."""
    queues = [
        {"name": "dept", "capability": {GPU: 9}},
        {"name": "a", "parent": "dept"},
        {"name": "b", "parent": "dept", "minRuntime": 60},
    ]
    jobs = [
        job("donor", pods(count=8, min=1, gpu=1), queue="b", runtime=900, timeLimit=1000, grace=grace),
        job("grower", pods(count=4, min=1, gpu=1), queue="a", submit=1, runtime=5000),
        job("reserver", pods(gpu=8), queue="a", submit=2),
    ]
    played = Played([cluster("c", nodes(gpu=16))], jobs, queues, until=950)
    assert [pod.end for pod in played.jobs["donor"].attempts[0].pods] == [900] * 8
    assert played.start("reserver") == 900


def test_a_guarantee_takes_a_victims_place_even_on_a_reserved_node():
    queues = [{"name": "a"}, {"name": "b"}, {"name": "owner", "guarantee": {"cpu": 2}}]
    jobs = [
        job("a", pods(cpu=2), queue="a", copies=2),
        job("b", pods(cpu=4), queue="b", submit=1),
        job("owner", pods(cpu=2), queue="owner", submit=9),
    ]
    assert Played([cluster("c", nodes(cpu=4))], jobs, queues).start("owner") == 9


def test_a_job_whose_queue_is_always_last_starts_after_a_day():
    """Its queue has its full share of CPUs, so the other queue is ahead whenever it lacks a GPU."""
    fleet = [cluster("c", nodes("g", gpu=4), nodes("c", cpu=1))]
    jobs = [
        job("service", pods(cpu=1), queue="last", runtime=9 * DAY),
        job("stream", pods(gpu=1), queue="first", copies=130, every=2500, runtime=9000, preemptible=False),
        job("gang", pods(gpu=4), queue="last", submit=9000),
    ]
    played = Played(fleet, jobs, [{"name": "first"}, {"name": "last"}])
    assert DAY < played.start("gang") <= DAY + 20_000


def test_an_old_backlog_does_not_shut_out_a_queue_that_has_just_arrived():
    jobs = [
        job("old", pods(gpu=1), queue="a", copies=9, runtime=DAY),
        job("new", pods(gpu=1), queue="b", submit=2.5 * DAY),
    ]
    assert Played([cluster("c", nodes(gpu=1))], jobs, [{"name": "a"}, {"name": "b"}]).start("new") == 3 * DAY


def easy_backfill(size, jobs):
    """The start times that EASY backfill gives, counting nodes. A job is (submit, nodes, runtime, limit)."""
    moments, starts = [submit for submit, *_ in jobs], {}
    while moments:
        now = heapq.heappop(moments)
        shadow = extra = None
        for number, (submit, width, runtime, limit) in enumerate(jobs):
            if number in starts or submit > now:
                continue
            running = sorted(
                (at + jobs[n][3], jobs[n][1]) for n, at in starts.items() if at + jobs[n][2] > now
            )
            free = size - sum(held for _, held in running)
            if width <= free and (shadow is None or now + limit <= shadow or width <= extra):
                starts[number] = now
                heapq.heappush(moments, now + runtime)
                extra = extra - width if shadow is not None and now + limit > shadow else extra
            elif shadow is None:
                freed = {end: free + sum(held for by, held in running if by <= end) for end, _ in running}
                shadow, extra = min((end, room - width) for end, room in freed.items() if room >= width)
    return [starts[number] for number in range(len(jobs))]


@pytest.mark.parametrize("seed", range(3))
def test_whole_node_jobs_with_time_limits_wait_as_under_easy_backfill(seed):
    rng, trace, submit = random.Random(seed), [], 0
    for _ in range(100):
        submit, runtime = submit + rng.randint(0, 150), rng.randint(10, 600)
        trace.append((submit, rng.choice([1, 1, 2, 3, 5, 8, 14]), runtime, runtime * rng.randint(1, 4)))
    jobs = [
        job(f"j{number}", pods(count=width, cpu=1), submit=at, runtime=runtime, timeLimit=limit)
        for number, (at, width, runtime, limit) in enumerate(trace)
    ]
    played = Played([cluster("c", nodes(count=16, cpu=1))], jobs)
    expected = easy_backfill(16, trace)
    assert mean(start - entry[0] for start, entry in zip(expected, trace, strict=True)) > 200
    assert [played.start(f"j{number}") for number in range(len(trace))] == expected


@pytest.mark.parametrize("hog", [{}, {"timeLimit": 6 * DAY}])
def test_a_reservation_drains_the_emptier_node_and_not_the_one_with_fewer_pods(hog):
    jobs = [
        job("hog", pods(gpu=8), runtime=50_000, **hog),
        job("small", pods(gpu=1), copies=30, every=200, runtime=600),
        job("whole", pods(gpu=8), submit=1010),
    ]
    assert Played([cluster("c", nodes(count=2, gpu=8))], jobs).start("whole") == 1600


def test_a_bad_guess_is_revised_as_the_wait_grows():
    jobs = [
        job("endless", pods(gpu=2, nodeSelector={"is": "x"}), runtime=9 * DAY),
        job("small", pods(gpu=1), copies=200, every=150, runtime=500),
        job("whole", pods(gpu=4), submit=1000),
    ]
    fleet = cluster("c", nodes("x", labels={"is": "x"}, gpu=4), nodes("y", gpu=4))
    assert Played([fleet], jobs, until=12_000).start("whole") is not None


def test_a_reservation_does_not_bind_room_that_a_job_frees_by_its_own_evictions():
    jobs = [
        job("pinned", pods(cpu=2), queue="b", preemptible=False),
        job("low", pods(cpu=2), queue="b"),
        job("wide", pods(cpu=4), queue="a", priority=10, submit=1),
        job("urgent", pods(cpu=2), queue="b", priority=1, submit=9),
    ]
    assert Played([cluster("c", nodes(cpu=4))], jobs, [{"name": "a"}, {"name": "b"}]).start("urgent") == 9


@pytest.mark.parametrize(("waited", "kept_for"), [(DAY / 2, 10), (DAY, DAY + 10)])
def test_a_job_that_waited_a_day_loses_its_room_only_to_one_that_has_waited_as_long(waited, kept_for):
    jobs = [
        job("pinned", pods(gpu=2), queue="a", preemptible=False, runtime=9 * DAY),
        job("hog", pods(gpu=8), queue="b", preemptible=False, runtime=waited + 1),
        job("large", pods(gpu=8), queue="a", submit=1, runtime=2 * DAY),
        job("small", pods(gpu=1), queue="b", submit=waited + 11),
    ]
    fleet = cluster("c", nodes("big", gpu=8), nodes("little", gpu=2))
    first = Played([fleet], jobs, [{"name": "a"}, {"name": "b"}]).jobs["large"].attempts[0]
    assert (first.start, first.end - first.start) == (waited + 1, kept_for)


def test_reserved_companions_do_not_bind_a_job_that_frees_the_gpus_itself():
    jobs = [
        job("pinned", pods(gpu=2, cpu=8), queue="b", preemptible=False),
        job("low", pods(gpu=6, cpu=6), queue="b"),
        job("wide", pods(gpu=8, cpu=48), queue="a", submit=1),
        job("urgent", pods(gpu=6, cpu=36), queue="b", priority=1, submit=9),
    ]
    played = Played([cluster("c", nodes(gpu=8, cpu=64))], jobs, [{"name": "a"}, {"name": "b"}])
    assert played.start("urgent") == 9


def pinned_to(host, **requests):
    return pods(nodeSelector={"host": host}, **requests)


def hosts(count):
    return [cluster("c", *(nodes(f"n{n}", labels={"host": f"h{n}"}, cpu=4) for n in range(count)))]


def test_jobs_that_are_pinned_to_hosts_get_turns_in_proportion_to_their_number(monkeypatch):
    turns, choose = Counter(), allocate.choose

    def counted(state, *rest):
        turns[len(state.clusters["c"].table)] += 1
        return choose(state, *rest)

    monkeypatch.setattr(allocate, "choose", counted)
    for count in (40, 120):
        jobs = [job(f"j{n}", pinned_to(f"h{n % count}", cpu=4), runtime=100 + n) for n in range(2 * count)]
        played = Played(hosts(count), jobs)
        assert [played.start(f"j{count + n}") for n in range(count)] == [100 + n for n in range(count)]
    assert turns[120] < 4.5 * turns[40]


def test_a_pinned_job_behind_many_other_reservers_is_not_starved():
    jobs = [job(f"endless-{n}", pinned_to(f"h{n}", cpu=4), runtime=DAY) for n in range(30)]
    jobs += [job(f"waits-{n}", pinned_to(f"h{n}", cpu=4), submit=1) for n in range(30)]
    jobs += [
        job("small", pinned_to("h30", cpu=1), copies=40, every=30, runtime=100),
        job("large", pinned_to("h30", cpu=4), submit=100),
    ]
    assert Played(hosts(31), jobs, until=1000).start("large") == 190
