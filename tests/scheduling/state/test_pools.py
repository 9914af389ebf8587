"""Jobs that need nodes which a pool has yet to add."""

from dataclasses import replace

import pytest

from dispatcher.formats.fleet import read_fleet
from dispatcher.model.nodes import Taint
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Backend
from dispatcher.model.states import Outcome
from tests.support.pools import PoolBench, pool
from tests.support.scenarios import GPU, as_bytes, cluster, job, nodes, pods

PROVISIONING, STARTING = ("Pending", "Provisioning"), ("Starting", None)


def cloud(*pools, name="cloud", **settings):
    return cluster(name, *settings.pop("nodes", ()), pools=list(pools or [pool()]), **settings)


def gang(name, count, gpu=8, **fields):
    return job(name, pods(count=count, gpu=gpu), **fields)


def test_a_gang_asks_for_all_its_nodes_and_starts_when_the_last_has_come():
    bench = PoolBench([cloud()])
    bench.submit(gang("g", 3))
    assert bench.engine.why("g") == ("Provisioning", "it waits for 3 nodes of pool gpu to join cloud")
    [request] = bench.requests["cloud"]
    assert (request.nodes, request.requests, request.labels) == (3, {GPU: 8, "cpu": 19_200}, {"pool": "gpu"})
    bench.join(2)
    assert bench.state("g") == PROVISIONING
    assert [(r.nodes, r.kept) for r in bench.requests["cloud"]] == [(1, ("gpu-0", "gpu-1"))]
    bench.join()
    assert bench.state("g") == STARTING
    assert bench.requests["cloud"] == ()
    assert [d.reason for d in bench.decisions("admit")] == ["Provisions"]
    assert bench.decisions("provision")[0].nodes == {"gpu-0": 1, "gpu-1": 1, "gpu-2": 1}


@pytest.mark.parametrize(
    ("entry", "fits"),
    [
        (gang("j", 4), True),
        (gang("j", 5), False),
        (gang("j", 1, gpu=9), False),
        (job("j", pods(gpu=1, nodeSelector={"pool": "gpu"})), True),
        (job("j", pods(gpu=1, nodeSelector={"pool": "other"})), False),
        (gang("j", 4, sameDomain="pool"), True),
        (gang("j", 2, sameDomain="rack"), False),
        (gang("j", 2, gpu=4, sameDomain="kubernetes.io/hostname"), True),
        (gang("j", 2, sameDomain="kubernetes.io/hostname"), False),
        (job("j", pods("a", 4, gpu=6), pods("b", 4, gpu=2)), True),
        (job("j", pods("a", 4, gpu=6), pods("b", 1, gpu=3)), False),
        (job("j", pods("a", 3, min=0, gpu=8), pods("b", 3, min=0, gpu=7), minAvailable=4), True),
    ],
)
def test_a_job_is_provisioning_only_if_the_full_pool_would_hold_it(entry, fits):
    bench = PoolBench([cloud()])
    bench.submit(entry)
    assert bench.state("j") == (PROVISIONING if fits else ("Pending", "NeverFits"))
    assert fits or "counting all that its pools could add" in bench.engine.why("j")[1]
    bench.deliver()
    assert (bench.state("j") == STARTING) == fits


def test_a_tainted_pool_is_for_the_jobs_that_its_flavor_lets_in():
    flavor = {"name": "spot", "nodeSelector": {"pool": "gpu"}, "tolerations": [{"key": "spot"}]}
    bench = PoolBench([cloud(pool(taints=[{"key": "spot"}]))], flavors=[flavor])
    bench.submit(gang("plain", 1), gang("named", 1, flavors=["spot"]))
    assert (bench.state("plain")[1], bench.state("named")) == ("NeverFits", PROVISIONING)
    bench.deliver()
    assert (bench.state("named"), bench.attempt("named").flavor) == (STARTING, "spot")


def test_the_nodes_that_are_there_are_used_and_count_towards_the_max():
    bench = PoolBench([cloud(nodes=[nodes("old", 3, {"pool": "gpu"}, cpu=32, gpu=8)])])
    bench.submit(gang("five", 5), gang("four", 4), gang("one", 1))
    assert [bench.state(name)[1] for name in ("five", "four", "one")] == [
        "NeverFits",
        "Provisioning",
        "NoRoom",
    ]
    assert "pool gpu has 3 nodes of at most 4, with 1 asked for" in bench.engine.why("one")[1]
    assert bench.asked() == {"gpu": 1}


def test_small_jobs_share_a_requested_node_and_the_oldest_start_first():
    bench = PoolBench([cloud()])
    bench.submit(gang("s", 1, gpu=1, copies=10))
    assert bench.asked() == {"gpu": 2}
    bench.join()
    assert [bench.state(f"s-{n}") for n in range(10)] == [STARTING] * 8 + [PROVISIONING] * 2


def test_the_pool_that_adds_least_is_asked_and_a_launcher_needs_no_node_of_its_own():
    bench = PoolBench([cloud(pool(), pool("cpu", cpu=8), pool("one", cpu=8, gpu=1))])
    bench.submit(job("mixed", pods("launcher", cpu=1), pods("worker", 2, gpu=8, cpu=8)))
    assert bench.asked() == {"gpu": 2}
    bench.submit(gang("single", 1, gpu=1), job("wide", pods(count=8, cpu=8)))
    assert bench.asked() == {"gpu": 2, "one": 1, "cpu": 2}  # Six pods fit on the other nodes.


def test_a_gang_may_need_two_pools():
    bench = PoolBench([cloud(pool(), pool("big", cpu=100))])
    bench.submit(job("j", pods("head", cpu=90), pods("worker", 2, gpu=8)))
    assert bench.asked() == {"gpu": 2, "big": 1}
    bench.deliver()
    assert bench.state("j") == STARTING


def test_nodes_that_came_for_a_gang_are_kept_from_smaller_jobs():
    bench = PoolBench([cloud()])
    bench.submit(gang("g", 4), gang("small", 1, gpu=1, copies=5))
    for _ in range(4):
        bench.join()
        assert bench.state("small-0") == ("Pending", "NoRoom")
    assert bench.state("g") == STARTING


def test_a_stream_of_small_jobs_cannot_keep_a_pool_from_a_gang_that_needs_all_of_it():
    bench = PoolBench([cloud()])
    bench.submit(gang("first", 1, gpu=1))
    bench.deliver()
    bench.submit(gang("g", 4), gang("small", 1, gpu=1))
    assert (bench.state("g")[1], bench.state("small")[1], bench.asked()) == ("NoRoom", "RoomReserved", {})
    bench.report("first", outcome=Outcome.SUCCEEDED, gone=True)
    assert (bench.state("g"), bench.asked()) == (PROVISIONING, {"gpu": 3})


@pytest.mark.parametrize("limit", [{"capability": {GPU: 16}}, {"maxRunning": 2}])
def test_capabilities_bind_what_is_asked_for(limit):
    bench = PoolBench([cloud()], [{"name": "q", **limit}])
    bench.submit(gang("j", 1, queue="q", copies=4))
    assert (bench.asked(), bench.state("j-2")[1]) == ({"gpu": 2}, "QueueAtCapability")
    bench.apply(queues=[{"name": "q", "capability": {GPU: 8}}])
    assert (bench.asked(), bench.state("j-0")) == ({"gpu": 1}, PROVISIONING)


def test_queues_take_turns_at_an_empty_pool():
    bench = PoolBench([cloud()], [{"name": "a"}, {"name": "b"}])
    bench.submit(gang("a", 1, queue="a", copies=4), gang("b", 1, queue="b", copies=4))
    assert [bench.queue(name).booked[GPU] for name in "ab"] == [16, 16]


@pytest.mark.parametrize(
    ("cost", "fields", "buys"),
    [
        (1, {}, False),
        (2, {}, False),
        (0.5, {}, True),
        (2, {"preferClusters": ["cloud"]}, True),
        (0.5, {"preferClusters": ["lab"]}, False),
        (1, {"flavors": ["new", "old"]}, True),
        (0.5, {"flavors": ["old", "new"]}, False),
    ],
)
def test_free_room_comes_first_unless_cost_or_preference_says_otherwise(cost, fields, buys):
    flavors = [{"name": "new", "clusters": ["cloud"]}, {"name": "old"}]
    bench = PoolBench([cloud(cost=cost), cluster("lab", nodes(gpu=8))], flavors=flavors)
    bench.submit(gang("j", 1, **fields))
    bench.step(10)
    assert bench.state("j") == (PROVISIONING if buys else STARTING)
    assert not bench.decisions("withdraw")


def test_a_job_asks_for_nodes_rather_than_evict_unless_a_guarantee_covers_it():
    queues = [{"name": "owner", "guarantee": {GPU: 8}}]
    bench = PoolBench([cloud(pool(max=1)), cluster("lab", nodes(gpu=8))], queues)
    bench.submit(gang("low", 1))
    bench.submit(gang("high", 1, priority=5), after=1)
    assert (bench.state("low"), bench.state("high")) == (STARTING, PROVISIONING)
    bench.engine.cancel("high", "ada", bench.now)
    bench.submit(gang("owed", 1, queue="owner"), after=1)
    assert (bench.state("owed")[1], bench.asked()) == ("WaitingForVictims", {})


def test_room_that_comes_free_ends_the_request_even_at_the_queue_s_capability():
    bench = PoolBench(
        [cloud(), cluster("lab", nodes(count=2, gpu=8))], [{"name": "q", "capability": {GPU: 16}}]
    )
    bench.submit(gang("busy", 2), gang("g", 2, queue="q"))
    bench.join()
    bench.report("busy", outcome=Outcome.SUCCEEDED, gone=True)
    assert (bench.state("g"), bench.job("g").cluster, bench.requests["cloud"]) == (STARTING, "lab", ())


def test_a_node_that_came_and_one_that_is_freed_together_start_a_gang():
    bench = PoolBench([cloud(nodes=[nodes("old", gpu=8)])])
    bench.submit(gang("busy", 1), gang("g", 2))
    bench.join()
    bench.report("busy", outcome=Outcome.SUCCEEDED, gone=True)
    assert (bench.state("g"), bench.asked()) == (STARTING, {})


def test_a_job_whose_nodes_do_not_come_tries_each_other_pool_and_then_the_first_again():
    bench = PoolBench([cloud(name="a"), cloud(name="b", cost=2), cloud(name="c", cost=3)])
    bench.submit(gang("g", 2))
    tried = []
    for _ in range(4):
        tried += [name for name, requests in bench.requests.items() if requests]
        bench.step(900)
    assert tried == ["a", "b", "c", "a"]
    assert bench.decisions("withdraw")[0].message == "2 nodes of pool gpu did not come in 15m"
    assert bench.job("g").attempts == bench.job("g").failures == 0


def test_a_cheap_pool_that_times_out_loses_to_free_room():
    bench = PoolBench([cloud(cost=0), cluster("lab", nodes(gpu=8))])
    bench.submit(gang("j", 1))
    assert bench.engine.next_wakeup() == 900
    bench.step(900)
    assert (bench.state("j"), bench.job("j").cluster, bench.asked()) == (STARTING, "lab", {})


def test_the_only_pool_is_asked_again_after_a_pause_that_a_restart_keeps():
    bench = PoolBench([cloud()])
    bench.submit(gang("j", 1))
    bench.step(900)
    bench.restart()
    bench.connect("cloud")
    assert "did not come in time, and it is asked again in 5m" in bench.engine.why("j")[1]
    bench.step(bench.engine.next_wakeup() - bench.now)
    assert (bench.now, bench.state("j")) == (1200, PROVISIONING)
    bench.deliver()
    assert bench.cluster("cloud").pools[0].message == ""


@pytest.mark.parametrize(
    "act",
    [
        lambda b: b.engine.cancel("g", "ada", b.now),
        lambda b: b.engine.hold("g", "ada", b.now),
        lambda b: b.engine.cordon("cloud", "admin", b.now),
        lambda b: b.apply(clusters=[{"name": "cloud"}]),
        lambda b: b.apply(clusters=[cloud(pool(max=2))]),
        lambda b: (b.engine.disconnect("cloud", b.now), b.step(120)),
        lambda b: b.engine.connect("cloud", b.nodes["cloud"], b.now, Backend.KUBERNETES, frozenset()),
    ],
)
def test_no_request_is_left_behind(act):
    bench = PoolBench([cloud()])
    bench.submit(gang("g", 3))
    bench.join()
    act(bench)
    bench.step()
    assert bench.requests["cloud"] == ()
    assert bench.queue("default").booked == {}


def test_a_request_outlasts_a_restart_and_a_short_silence():
    bench = PoolBench([cloud()])
    bench.submit(gang("g", 2))
    bench.join()
    bench.engine.disconnect("cloud", bench.now)
    bench.step(30)
    bench.connect("cloud")
    bench.restart(down_for=5000, await_clusters_for=30)
    bench.step()
    bench.connect("cloud")
    assert bench.asked() == {"gpu": 1}
    bench.join()
    assert (bench.state("g"), bench.decisions("withdraw")) == (STARTING, [])


def test_a_node_counts_only_once_it_has_finished_starting():
    bench = PoolBench([cloud(pool(max=1))])
    bench.submit(gang("g", 1), gang("next", 1))
    ready = bench.new_node()
    stages = [
        replace(ready, usable=False, allocatable=Resources({"cpu": 32_000, "pods": 110})),
        replace(ready, allocatable=Resources({"cpu": 32_000, "pods": 110})),
        replace(ready, taints=(Taint("node.cilium.io/agent-not-ready"),)),
    ]
    for node in stages:
        bench.put(node)
        assert (bench.state("g"), bench.state("next")[1], bench.asked()) == (
            PROVISIONING,
            "NoRoom",
            {"gpu": 1},
        )
    bench.put(ready)
    assert bench.state("g") == STARTING


def test_pods_that_daemon_sets_leave_no_room_for_get_another_node():
    bench = PoolBench([cloud()])
    bench.submit(job("j", pods(count=2, cpu=16)))
    bench.put(replace(bench.new_node(), used=Resources({"cpu": 500})))
    assert (bench.state("j"), bench.asked()) == (PROVISIONING, {"gpu": 1})
    bench.join()
    assert bench.state("j") == STARTING


def test_a_node_that_came_and_went_is_asked_for_again():
    bench = PoolBench([cloud()])
    bench.submit(gang("g", 2))
    bench.join()
    bench.engine.update_nodes("cloud", (), ["gpu-0"], bench.now)
    bench.step()
    assert (bench.state("g"), bench.asked()) == (PROVISIONING, {"gpu": 2})


def test_an_agent_that_cannot_ask_for_nodes_is_named_as_the_cause():
    bench = PoolBench([cloud()])
    bench.engine.connect("cloud", (), 0, Backend.KUBERNETES, frozenset())
    bench.submit(gang("g", 1))
    assert "its agent cannot ask its pools for nodes" in bench.engine.why("g")[1]


@pytest.mark.parametrize(
    ("pools", "error"),
    [
        ([{"name": "p", "resources": {"cpu": 1}}], r"pools\[0\].max: is required"),
        ([pool(max=-1)], r"pools\[0\].max"),
        ([{"name": "p", "max": 1, "resources": {}}], "resources: is empty"),
        ([pool(provisionTimeout="1m")], "must be longer than provisionTime"),
        ([pool(), pool()], "repeats the name"),
        ([pool(), pool("twin", labels={"pool": "gpu"})], "do not tell its nodes from those of pool 'gpu'"),
        ([pool(max=6000), pool("b", max=6000)], "the limit is 10,000"),
    ],
)
def test_a_bad_pool_is_refused_with_the_cause(pools, error):
    with pytest.raises(Exception, match=error):
        read_fleet(as_bytes({"clusters": [{"name": "c", "pools": pools}]}), "fleet")
