import pytest

from tests.support.engine import Bench
from tests.support.scenarios import GPU, Played, cluster, job, nodes, pods

ONE_NODE = [cluster("c", nodes(cpu=6))]
TWO_QUEUES = [{"name": "a"}, {"name": "b"}]


def urgent(*sets, **fields):
    return job("urgent", *sets, **{"priority": 50, "submit": 100, **fields})


def test_preemptable_is_the_whole_request_of_lower_jobs_on_that_cluster_alone():
    bench = Bench([cluster("east", nodes(cpu=9, memory="9Gi")), cluster("west", nodes(cpu=9))])
    sets = pods("head", cpu=1, memory="1Gi"), pods("worker", 2, cpu=2, memory="2Gi")
    bench.submit(
        job("low", *sets, priority=1, clusters=["east"]),
        job("pinned", pods(cpu=1), priority=1, clusters=["east"], preemptible=False),
        job("high", pods(cpu=3), priority=9, clusters=["east"]),
        job("other", pods(cpu=8), priority=2, clusters=["west"]),
    )
    low = {"cpu": 5000, "memory": 5 * 2**30, "pods": 3}
    assert bench.cluster("east").preemptable == {1: low, 9: {"cpu": 3000, "pods": 1}}
    bench.submit(job("mid", pods(cpu=4), priority=5), after=1)
    [admission] = bench.decisions("admit", "mid")
    assert [(c.cluster, c.verdict, c.available["cpu"], c.preemptable) for c in admission.candidates] == [
        ("east", "Chosen", 0, low),
        ("west", "CostlierVictims", 1000, {"cpu": 8000, "pods": 1}),
    ]
    assert [(v.job, v.rule, v.pods, v.whole) for v in admission.victims] == [("low", "priority", 3, True)]
    assert (admission.actor, admission.allocated["cpu"], admission.deserved["cpu"]) == ("ada", 17_000, 18_000)
    assert [eviction.claimant for eviction in bench.decisions("evict", "low")] == ["mid"]


def test_a_victims_room_is_neither_given_away_nor_preempted_twice_while_it_stops():
    bench = Bench([cluster("c", nodes(count=2, cpu=4))])
    bench.submit(job("low", pods(cpu=4), copies=2))
    bench.submit(job("first", pods(cpu=3), priority=5), after=1)
    bench.submit(job("filler", pods(cpu=1), copies=2), job("second", pods(cpu=1), priority=5), after=1)
    bench.step(10)
    assert [decision.job for decision in bench.decisions("evict")] == ["low-1"]
    assert bench.state("first") == bench.state("second") == ("Pending", "WaitingForVictims")
    assert bench.state("filler-0") == ("Pending", "NoRoom")
    assert bench.queue("default").allocated["cpu"] == 8000  # the claimants are charged, and the victim is not
    bench.let_go("low-1")
    assert [bench.job(name).state for name in ("first", "second", "low-1", "filler-0")] == [
        *["Starting"] * 2,
        *["Pending"] * 2,
    ]


def test_free_room_beside_a_claim_is_used_at_once():
    jobs = [job("low", pods(cpu=3), grace=60), urgent(pods(cpu=4)), job("small", pods(cpu=2), submit=110)]
    played = Played(ONE_NODE, jobs)
    assert (played.start("urgent"), played.start("small")) == (160, 110)


def test_a_claim_gives_way_to_a_higher_priority_with_no_new_eviction():
    jobs = [
        job("low", pods(cpu=6), grace=60),
        urgent(pods(cpu=6)),
        job("top", pods(cpu=6), priority=99, submit=110),
    ]
    played = Played(ONE_NODE, jobs)
    assert (played.start("top"), played.start("urgent"), played.evicted) == (160, 1160, ["low"])


def test_a_victim_keeps_its_place_and_its_retries():
    jobs = [job("low", pods(cpu=6)), job("later", pods(cpu=6), submit=1), urgent(pods(cpu=6))]
    played = Played(ONE_NODE, jobs)
    assert [played.start(name) for name in ("urgent", "low", "later")] == [100, 1100, 2100]
    assert played.jobs["low"].state == "Succeeded"


@pytest.mark.parametrize(
    ("victim", "queue", "start"),
    [
        ({"priority": 50}, {}, 1000),
        ({"preemptible": False}, {}, 1000),
        ({}, {"minRuntime": 400}, 400),
    ],
)
def test_protections(victim, queue, start):
    played = Played(
        ONE_NODE, [job("low", pods(cpu=6), **victim), urgent(pods(cpu=6))], [{"name": "default", **queue}]
    )
    assert played.start("urgent") == start


def test_a_job_is_not_evicted_at_the_moment_that_it_starts():
    bench = Bench(ONE_NODE, [{"name": "a"}, {"name": "owner", "guarantee": {"cpu": 6}}])
    bench.submit(job("a", pods(cpu=6), queue="a"))
    bench.submit(job("owner", pods(cpu=6), queue="owner"))
    assert (bench.job("a").state, bench.engine.next_wakeup()) == ("Starting", 1)
    bench.step(1)
    assert bench.job("a").state == "Stopping"


def test_a_job_does_not_start_if_the_same_cycle_would_evict_it():
    queues = [{"name": "a"}, {"name": "owner", "guarantee": {"cpu": 6}}]
    played = Played(ONE_NODE, [job(name, pods(cpu=6), queue=name) for name in ("a", "owner")], queues)
    assert (played.start("owner"), played.start("a"), played.evicted) == (0, 1000, [])


def test_nothing_is_stopped_unless_the_whole_gang_then_fits():
    jobs = [
        job("top", pods(count=2, cpu=3), priority=99),
        job("low", pods(cpu=1), copies=2),
        urgent(pods(cpu=2)),
    ]
    assert Played([cluster("c", nodes(count=2, cpu=4))], jobs).evicted == []


def test_no_victim_is_needless():
    jobs = [job("crumb", pods(cpu=1), copies=2), job("loaf", pods(cpu=4), priority=1), urgent(pods(cpu=4))]
    assert Played(ONE_NODE, jobs).evicted == ["loaf"]


def test_the_lowest_priority_and_then_the_least_work_goes_over_all_clusters():
    clusters = [cluster(name, nodes(cpu=4), cost=cost) for cost, name in enumerate("xyz", start=1)]
    held = [("x", 2, 90), ("y", 1, 0), ("z", 1, 50)]
    jobs = [job(name, pods(cpu=4), clusters=[name], priority=level, submit=at) for name, level, at in held]
    assert Played(clusters, [*jobs, urgent(pods(cpu=4))]).evicted == ["z"]


def test_the_lowest_priority_goes_even_if_it_has_done_more_work():
    """Otherwise the victim would in turn preempt the job of the lowest priority."""
    jobs = [job("old", pods(cpu=2), priority=1), job("young", pods(cpu=2), priority=2, submit=90, copies=2)]
    played = Played([cluster("c", nodes(count=3, cpu=2))], [*jobs, urgent(pods(count=2, cpu=2))])
    assert played.evicted == ["old", "young-1"]


def test_a_gang_in_one_domain_takes_victims_in_one_domain():
    racks = [nodes(name, 2, {"rack": name}, cpu=2) for name in "ab"]
    ages = [("a0", "a", 0), ("a1", "a", 99), ("b0", "b", 80), ("b1", "b", 80)]
    jobs = [job(name, pods(cpu=2, nodeSelector={"rack": rack}), submit=at) for name, rack, at in ages]
    played = Played([cluster("c", *racks)], [*jobs, urgent(pods(count=2, cpu=2), sameDomain="rack")])
    assert played.evicted == ["b0", "b1"]


def test_pods_above_the_minimum_go_first_and_come_back():
    jobs = [
        job("rigid", pods(cpu=2)),
        job("elastic", pods(count=4, min=1, cpu=1), grace=5),
        urgent(pods(cpu=2), runtime=50),
    ]
    assert Played(ONE_NODE, jobs, until=120).pods("elastic") == {"p": 2}
    played = Played(ONE_NODE, jobs, until=200)
    assert (played.evicted, played.start("urgent"), played.pods("elastic")) == ([], 105, {"p": 4})


def test_a_shrinking_gang_keeps_each_sets_minimum_and_its_first_ranks():
    bench = Bench(ONE_NODE)
    bench.submit(job("j", pods("head", 2, min=2, cpu=1), pods("tail", 4, min=1, cpu=1)))
    bench.submit(job("urgent", pods(cpu=3), priority=1), after=1)
    assert [pod.name for pod in bench.attempt("j").pods if pod.state == "Booked"] == [
        "head-0",
        "head-1",
        "tail-0",
    ]


def test_room_under_a_capability_may_come_from_another_cluster():
    clusters = [cluster("x", nodes(cpu=4)), cluster("y", nodes(cpu=4))]
    jobs = [job("low", pods(cpu=3), clusters=["x"], grace=7), urgent(pods(cpu=3), clusters=["y"])]
    played = Played(clusters, jobs, [{"name": "default", "capability": {"cpu": 4}}])
    assert (played.evicted, played.start("urgent")) == (["low"], 107)


def test_a_queue_reclaims_from_its_sibling_under_their_parents_capability():
    queues = [
        {"name": "lab", "capability": {"cpu": 2}},
        *({**queue, "parent": "lab"} for queue in TWO_QUEUES),
    ]
    jobs = [job("a", pods(cpu=1), queue="a", copies=2), job("b", pods(cpu=1), queue="b", submit=9)]
    played = Played(ONE_NODE, [job("outsider", pods(cpu=1), submit=8), *jobs], queues)
    assert (played.evicted, played.start("b")) == (["a-1"], 9)


def test_reclaim_ignores_priorities_and_stops_at_the_fair_split():
    jobs = [
        job("a", pods(cpu=1), queue="a", copies=6, priority=9),
        job("b", pods(cpu=1), queue="b", copies=6, submit=9),
    ]
    played = Played(ONE_NODE, jobs, [{"name": "a"}, {"name": "b", "weight": 2}], until=900)
    assert (played.running("a"), played.running("b"), len(played.evicted)) == (2, 4, 4)


@pytest.mark.parametrize(
    ("a", "b", "start"),
    [
        ({}, {}, 3800),  # it has then run for ten minutes and four times the wait of 800 s
        ({"reclaimFreelyFor": "1d"}, {}, 3000),
        ({}, {"guarantee": {"cpu": 3}}, 3000),
    ],
)
def test_old_work_goes_at_once_only_if_it_checkpoints_or_for_a_guarantee(a, b, start):
    jobs = [
        job("a", pods(cpu=3), queue="a", copies=2, runtime=9000),
        job("b", pods(cpu=3), queue="b", submit=3000),
    ]
    assert Played(ONE_NODE, jobs, [{"name": "a", **a}, {"name": "b", **b}]).start("b") == start


def test_only_a_guarantee_takes_a_queue_below_what_it_deserves():
    jobs = [job("a", pods(cpu=6), queue="a"), job("b", pods(cpu=1), queue="b", submit=9)]
    assert Played(ONE_NODE, jobs, TWO_QUEUES).start("b") == 1000
    assert Played(ONE_NODE, jobs, [{"name": "a"}, {"name": "b", "guarantee": {"cpu": 1}}]).start("b") == 9


def test_a_queue_that_would_pass_its_share_of_any_resource_does_not_reclaim():
    fleet = [cluster("c", nodes(memory="8Gi", gpu=2))]
    jobs = [
        job("a", pods(memory="1Gi", gpu=1), queue="a", copies=2),
        job("a-wants-memory", pods(memory="7Gi"), queue="a", submit=1),
        job("b", pods(memory="5Gi", gpu=1), queue="b", submit=9),
    ]
    played = Played(fleet, jobs, TWO_QUEUES, until=900)
    assert (played.evicted, played.queue("b").deserved[GPU]) == ([], 1)


def test_what_a_queue_can_lose_is_spent_on_one_node():
    """The youngest jobs are on different nodes, and the queue can lose only two."""
    fleet = [cluster("c", *(nodes(name, labels={"is": name}, gpu=2) for name in "xyz"))]
    held = [(name, at) for name in "xyz" for at in (0, 50 + ord(name) - ord("x"))]
    jobs = [job(f"{n}{at}", pods(gpu=1, nodeSelector={"is": n}), queue="a", submit=at) for n, at in held]
    played = Played(fleet, [*jobs, job("b", pods(gpu=2), queue="b", submit=100)], TWO_QUEUES)
    assert (played.start("b"), played.evicted) == (100, ["z0", "z52"])


def test_nothing_is_reclaimed_after_a_start_until_every_cluster_has_reported_or_is_silent():
    bench = Bench([cluster("x", nodes(cpu=2)), cluster("y", nodes(cpu=2))], TWO_QUEUES)
    bench.submit(job("a", pods(cpu=1), queue="a", copies=2, clusters=["x"]))
    bench.restart(await_clusters_for=20)
    bench.connect("x")
    bench.submit(job("b", pods(cpu=1), queue="b"), after=5)
    assert (bench.decisions("evict"), bench.engine.next_wakeup()) == ([], 20)
    bench.step(15)
    assert [decision.reason for decision in bench.decisions("evict")] == ["Reclaimed"]


@pytest.mark.parametrize(("low", "sets"), [(2, (3, 4)), (1, (4, 2))])
def test_a_gang_whose_shapes_lack_room_only_together_preempts(low, sets):
    gang = urgent(*(pods(f"s{cpu}", cpu=cpu) for cpu in sets))
    played = Played([cluster("c", nodes(cpu=sum(sets) + low - 1))], [job("low", pods(cpu=low)), gang])
    assert (played.start("urgent"), played.evicted) == (100, ["low"])


def test_for_a_guarantee_the_largest_victim_counts_as_the_last():
    """Its queue is 2 above its deserved, so it can lose 1 and then 4, but not 4 and then 1."""
    jobs = [
        job("pinned", pods(cpu=2), queue="a", preemptible=False),
        job("small", pods(cpu=1), queue="a", priority=1),
        job("large", pods(cpu=4), queue="a"),
        urgent(pods(cpu=5), queue="b"),
    ]
    fleet = [cluster("c", nodes(cpu=7), nodes("spare", cpu=3, taints=[{"key": "x", "effect": "NoSchedule"}]))]
    played = Played(fleet, jobs, [{"name": "a"}, {"name": "b", "guarantee": {"cpu": 5}}])
    assert (played.start("urgent"), played.evicted) == (100, ["large", "small"])


def test_the_pods_of_a_superseded_attempt_are_room_that_is_releasing():
    clusters = [cluster("x", nodes(count=2, cpu=2)), cluster("y", nodes(cpu=2), cost=2)]
    jobs = [
        job("moves", pods(cpu=2), requeueAfterLost=10, grace=30),
        job("low", pods(cpu=2)),
        urgent(pods(cpu=2), clusters=["x"]),
    ]
    events = [
        {"at": 5, "cluster": "x", "action": "disconnect"},
        {"at": 90, "cluster": "x", "action": "reconnect"},
    ]
    played = Played(clusters, jobs, events=events)
    assert (played.start("urgent"), played.evicted) == (120, [])


def test_a_claim_with_no_victims_takes_room_that_is_free_sooner():
    jobs = [
        job("slow-to-stop", pods(cpu=2), timeLimit=50, grace=600),
        job("brief", pods(cpu=2), runtime=150),
        urgent(pods(cpu=2)),
    ]
    played = Played([cluster("c", nodes(count=2, cpu=2))], jobs)
    assert (played.start("urgent"), played.evicted) == (150, [])


def test_a_gang_is_short_only_of_what_no_domain_has_enough_of():
    """Were it short of CPUs too, a guarantee of GPUs would not cover it."""
    racks = [nodes(name, 2, {"rack": name}, cpu=4, gpu=1) for name in "pq"]
    jobs = [job(name, pods(gpu=1, nodeSelector={"rack": name}), queue="a", runtime=90_000) for name in "pq"]
    jobs += [
        job("cpus", pods(cpu=4, nodeSelector={"rack": "q"}), queue="a", runtime=90_000),
        job("more", pods(gpu=1), queue="b", copies=1, submit=9000, runtime=90_000, preemptible=False),
        job("gang", pods(count=2, cpu=1, gpu=1), queue="b", sameDomain="rack", submit=9000, priority=1),
    ]
    played = Played([cluster("c", *racks)], jobs, [{"name": "a"}, {"name": "b", "guarantee": {GPU: 3}}])
    assert played.start("gang") == 9000


def test_a_node_that_lacks_something_else_does_not_stop_reclaim_of_cpus():
    groups = (
        nodes("plain", cpu=4, memory="8Gi"),
        nodes("starved", 1, {"type": "starved"}, cpu=2, memory="8Gi"),
    )
    jobs = [
        job("memory", pods(memory="8Gi", nodeSelector={"type": "starved"}), queue="c"),
        job("cpus", pods(cpu=1, memory="1Gi"), queue="a", copies=4, submit=1),
        job("claimant", pods(cpu=1, memory="1Gi"), queue="b", submit=10),
        job("more", pods(cpu=1, memory="1Gi"), queue="b", submit=10, copies=9),
    ]
    played = Played([cluster("c", *groups)], jobs, [*TWO_QUEUES, {"name": "c"}])
    assert (played.start("claimant"), played.evicted) == (10, ["cpus-2", "cpus-3"])


def test_a_guarantee_holds_although_a_protected_sibling_fills_the_parents():
    queues = [
        {"name": "lab"},
        {"name": "x", "parent": "lab", "guarantee": {GPU: 4}},
        {"name": "y", "parent": "lab"},
        {"name": "z"},
    ]
    jobs = [
        job("sibling", pods(gpu=4), queue="y", preemptible=False),
        job("cousin", pods(gpu=4), queue="z"),
        job("covered", pods(gpu=4), queue="x", submit=100),
    ]
    played = Played([cluster("c", nodes(gpu=8))], jobs, queues)
    assert (played.start("covered"), played.evicted) == (100, ["cousin"])


def test_a_job_does_not_start_if_the_room_that_it_reclaims_lets_a_higher_priority_evict_it():
    jobs = [
        job("pinned", pods(gpu=2), queue="b", preemptible=False),
        job("wide", pods(gpu=4), queue="b"),
        job("high", pods(gpu=4), queue="a", priority=1, submit=100),
        job("low", pods(gpu=1), queue="a", submit=100),
    ]
    played = Played([cluster("c", nodes(gpu=6))], jobs, [{"name": "a"}, {"name": "b"}], until=200)
    assert (played.start("high"), played.start("low")) == (100, None)


def test_priority_fair_share_and_a_guarantee_do_not_evict_in_a_circle():
    jobs = [
        job("pinned", pods(gpu=4), queue="a", preemptible=False),
        job("covered", pods(gpu=1, cpu=2), queue="a"),
        job("high", pods(gpu=2, cpu=1), queue="a", priority=5, submit=10),
        job("reserver", pods(gpu=4), queue="b", submit=15),
        job("other", pods(gpu=1, cpu=2), queue="b", submit=20),
    ]
    fleet = cluster("c", nodes("x", gpu=4, cpu=2), nodes("y", gpu=2, cpu=2), nodes("z", cpu=8))
    played = Played([fleet], jobs, [{"name": "a", "guarantee": {GPU: 5}}, {"name": "b"}], until=60)
    assert played.evicted == ["covered", "high"]
    assert played.running("covered")
