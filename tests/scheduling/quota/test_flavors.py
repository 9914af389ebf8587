import pytest

from dispatcher.formats.fleet import read_fleet
from dispatcher.model.errors import Conflict, Invalid
from tests.support.engine import Bench
from tests.support.scenarios import GPU, Played, as_bytes, cluster, job, nodes, pods

FLAVORS = [{"name": model, "nodeSelector": {"model": model}} for model in ("new", "old")]
MIXED = [
    cluster(
        "c",
        nodes("new", 2, {"model": "new"}, gpu=4, cpu=32),
        nodes("old", 2, {"model": "old"}, gpu=4, cpu=32),
        nodes("plain", cpu=64),
    )
]
WHOLE_NODE = pods(gpu=4, cpu=8)


def play(jobs, queues=(), **more):
    return Played(MIXED, jobs, queues, flavors=FLAVORS, **more)


def flavor(played, name):
    return played.jobs[name].attempts[-1].flavor


def test_a_job_takes_its_first_flavor_that_has_free_room_and_preempts_only_if_none_has():
    jobs = [
        job("low", WHOLE_NODE, flavors=["old"], copies=2),
        job("high", WHOLE_NODE, flavors=["old", "new"], priority=1, submit=10, copies=3),
    ]
    played = play(jobs, until=20)
    assert [flavor(played, f"high-{n}") for n in range(3)] == ["new", "new", "old"]
    assert len(played.evicted) == 1


def test_a_gang_gets_one_flavor_and_its_launcher_may_go_to_a_node_with_none():
    jobs = [
        job("blocker", WHOLE_NODE, flavors=["new"]),
        job("gang", pods("work", 2, gpu=4, cpu=8), pods("launch", cpu=40), flavors=["new", "old"], submit=1),
        job("too-wide", pods(count=3, gpu=4)),
    ]
    played = play(jobs, until=10)
    assert played.nodes("gang") == {"old-0": 1, "old-1": 1, "plain-0": 1}
    assert played.jobs["too-wide"].reason == "NeverFits"


def test_each_flavor_is_shared_by_itself():
    """By the totals, `a` would hold no more than its half."""
    jobs = [
        job("a", WHOLE_NODE, queue="a", flavors=["new"], copies=2),
        job("b-old", WHOLE_NODE, queue="b", flavors=["old"], copies=2),
        job("b-new", WHOLE_NODE, queue="b", flavors=["new"], copies=2, submit=10),
    ]
    played = play(jobs, [{"name": "a"}, {"name": "b"}], until=20)
    assert (played.running("a"), played.running("b-old"), played.running("b-new")) == (1, 2, 1)
    shares = played.queue("b").flavors
    assert (shares["new"].deserved[GPU], shares["old"].deserved[GPU], shares["new"].demand[GPU]) == (4, 8, 8)


def test_a_waiting_job_counts_on_each_flavor_that_it_could_use_and_once_in_total():
    queue = play([job("j", WHOLE_NODE, copies=5)], until=1).queue("default")
    assert (queue.demand[GPU], queue.flavors["new"].demand[GPU], queue.flavors["old"].demand[GPU]) == (
        20,
        12,
        12,
    )


def test_a_flavors_capability_sends_further_jobs_to_the_next_flavor():
    queues = [{"name": "default", "flavors": {"new": {"capability": {GPU: 4}}}}]
    bench = Bench(MIXED, queues, FLAVORS)
    bench.submit(
        job("any", WHOLE_NODE, flavors=["new", "old"], copies=2), job("only", WHOLE_NODE, flavors=["new"])
    )
    assert [bench.attempt(name).flavor for name in ("any-0", "any-1")] == ["new", "old"]
    reason, message = bench.engine.why("only")
    assert reason == "QueueAtCapability"
    assert f"{GPU} 4 of flavor new" in message


@pytest.mark.parametrize(
    ("named", "listed", "starts"), [([], {}, False), (["spot"], {}, True), ([], {"spot": {}}, True)]
)
def test_a_flavors_tolerations_go_to_jobs_that_name_it_or_whose_queue_lists_it(named, listed, starts):
    fleet = [cluster("cloud", nodes(cpu=4, taints=[{"key": "spot", "effect": "NoSchedule"}]))]
    spot = {"name": "spot", "clusters": ["cloud"], "tolerations": [{"key": "spot", "operator": "Exists"}]}
    jobs, queues = [job("j", pods(cpu=1), flavors=named)], [{"name": "default", "flavors": listed}]
    assert (Played(fleet, jobs, queues, flavors=[spot]).start("j") is not None) == starts


def test_an_elastic_gang_grows_only_on_its_flavor():
    played = play([job("gang", pods(count=4, min=1, gpu=4))], until=10)
    assert played.pods("gang") == {"p": 2}


def test_running_jobs_are_charged_to_flavors_that_are_defined_later():
    bench = Bench(MIXED)
    bench.submit(job("j", pods(gpu=4, nodeSelector={"model": "old"})))
    bench.engine.apply(read_fleet(as_bytes({"flavors": FLAVORS}), "fleet"), "admin", 0)
    bench.step()
    assert (bench.attempt("j").flavor, bench.queue("default").flavors["old"].allocated[GPU]) == ("old", 4)


def test_an_unknown_flavor_is_refused_and_one_in_use_is_not_deleted():
    bench = Bench(MIXED, flavors=FLAVORS)
    with pytest.raises(Invalid, match=r"no flavor 'newest'; use one of new, old"):
        bench.add(job("j", WHOLE_NODE, flavors=["newest"]))
    bench.submit(job("j", WHOLE_NODE, flavors=["new"]))
    with pytest.raises(Conflict, match="1 live job"):
        bench.engine.delete_flavor("new", "admin", 0)


def test_a_queues_own_capability_limits_its_demand_on_each_flavor():
    jobs = [job(name, pods(gpu=1), queue=name, flavors=["new"], copies=8) for name in "ab"]
    played = play(jobs, [{"name": "a", "capability": {GPU: 2}}, {"name": "b"}], until=1)
    assert [played.queue(name).flavors["new"].deserved[GPU] for name in "ab"] == [2, 6]
