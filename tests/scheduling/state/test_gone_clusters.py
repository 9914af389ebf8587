import pytest

from dispatcher.model.errors import Conflict
from dispatcher.model.reports import AttemptReport
from dispatcher.model.states import Outcome, Reason
from tests.support.engine import Bench
from tests.support.scenarios import cluster, job, nodes, pods


def test_declaring_a_cluster_gone_requeues_its_jobs_unless_they_have_an_outcome():
    bench = Bench([cluster("east", nodes(cpu=6)), cluster("west", nodes(cpu=4), cost=2)])
    bench.engine.cordon("west", "admin", 0)
    protected = ("running", "starting", "cancelled", "succeeded", "failed")
    bench.submit(
        *(job(name, pods(cpu=1), preemptible=False) for name in protected), job("victim", pods(cpu=1))
    )
    bench.report("running", running=True)
    bench.submit(job("claimant", pods(cpu=1), priority=1), after=1)
    assert bench.state("claimant") == ("Pending", "WaitingForVictims")
    with pytest.raises(Conflict, match="is connected; drain it"):
        bench.engine.delete_cluster("east", "admin", 1, force=True)
    bench.restart()
    bench.engine.uncordon("west", "admin", 1)
    bench.engine.connect("west", bench.nodes["west"], 1)
    bench.engine.cancel("cancelled", "ada", 1)
    for name, ending in [
        ("succeeded", {"outcome": Outcome.SUCCEEDED}),
        ("failed", {"outcome": Outcome.FAILED, "reason": Reason.POD_FAILED}),
    ]:
        bench.engine.report("east", AttemptReport(bench.attempt(name).id, **ending), 1)

    with pytest.raises(Conflict, match=r"delete cluster east --force.*run twice"):
        bench.engine.delete_cluster("east", "admin", 1)
    bench.engine.delete_cluster("east", "admin", 1, force=True)
    bench.step()

    moved = [bench.job(name) for name in ("running", "starting", "victim", "claimant")]
    assert {(each.state, each.cluster, each.failures) for each in moved} == {("Starting", "west", 0)}
    assert [bench.job(name).state.lower() for name in protected[2:]] == list(protected[2:])
    assert {attempt.cluster for attempt in bench.rows.load().attempts} == {"west"}
    assert bench.decisions("delete")[0].message == "cluster east was deleted by force, with 7 live jobs"
