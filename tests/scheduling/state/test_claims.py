import pytest

from dispatcher.formats.fleet import read_fleet
from tests.support.engine import Bench
from tests.support.scenarios import GPU, Played, as_bytes, cluster, job, nodes, pods


@pytest.mark.parametrize(
    "change",
    [
        {"flavors": [{"name": "fast", "nodeSelector": {"model": "other"}}]},
        {"queues": [{"name": "default", "capability": {GPU: 2}}]},
    ],
)
@pytest.mark.parametrize("dry_run_first", [False, True])
def test_a_claim_is_withdrawn_once_the_fleet_file_forbids_it(change, dry_run_first):
    bench = Bench(
        [cluster("c", nodes(labels={"model": "x"}, gpu=8))],
        flavors=[{"name": "fast", "nodeSelector": {"model": "x"}}],
    )
    bench.submit(job("low", pods(gpu=8)))
    bench.submit(job("high", pods(gpu=8), priority=1, flavors=["fast"]), after=10)
    assert bench.state("high") == ("Pending", "WaitingForVictims")
    bench.engine.apply(read_fleet(as_bytes(change), "fleet"), "admin", bench.now)
    if dry_run_first:
        with bench.engine.dry_run(bench.now) as engine:
            engine.schedule(bench.now)
    bench.let_go("low")
    assert bench.state("high") == ("Pending", "NeverFits")


@pytest.mark.timeout(20)
def test_a_claim_is_not_withdrawn_for_room_that_is_reserved_as_soon_as_it_is():
    """Without the claim its queue comes first, and another of its jobs reserves the free room."""
    labels = {"a": {"a": "y", "ab": "y", "ad": "y"}, "b": {"b": "y", "ab": "y"}, "d": {"d": "y", "ad": "y"}}
    fleet = cluster(
        "c", *(nodes(name, 1, labels[name], gpu=gpus) for name, gpus in (("a", 8), ("b", 4), ("d", 8)))
    )

    def on(name, queue, gpus, where, **fields):
        return job(name, pods(gpu=gpus, nodeSelector={where: "y"}), queue=queue, **fields)

    jobs = [
        on("half", "x", 4, "a", preemptible=False),
        on("going", "x", 4, "b", cancel=50, grace=300),
        on("other", "y", 7, "d", preemptible=False),
        on("low", "x", 1, "d"),
        on("wide-x", "x", 8, "ad", priority=9, submit=10),
        on("wide-y", "y", 8, "d", submit=10),
        on("claimant", "x", 4, "ab", priority=5, preemptible=False, submit=60),
    ]
    assert Played([fleet], jobs, [{"name": "x"}, {"name": "y"}]).start("claimant") == 350
