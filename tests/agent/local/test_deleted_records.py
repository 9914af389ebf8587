"""Someone deletes an agent's whole home while it runs."""

import shutil

import pytest

from dispatcher.api.agents import Position
from dispatcher.model.errors import Conflict
from dispatcher.model.states import Outcome, Reason
from tests.support.assignments import WAIT_FOR_GO, assignment, is_alive, line_in, until


def delete(home):
    shutil.rmtree(home.rename(home.with_name("deleted")))


async def test_the_records_are_written_again_and_old_and_new_jobs_run(cluster, open_cluster, home, tmp_path):
    await cluster.backend.run(assignment("ends", WAIT_FOR_GO, tmp_path))
    await cluster.backend.run(assignment("stopped", "echo $$$$ > pid; exec sleep 600", tmp_path))
    pid = int(await line_in(tmp_path / "pid"))
    delete(home)
    await until(cluster.record("ends", "plan.json").exists)
    (tmp_path / "go").touch()
    assert (await cluster.gone("ends")).outcome is Outcome.SUCCEEDED
    await cluster.backend.stop("stopped")
    assert ((await cluster.gone("stopped")).outcome, is_alive(pid)) == (None, False)
    assert (await cluster.finish(assignment("new", "true", tmp_path))).outcome is Outcome.SUCCEEDED

    with pytest.raises(Conflict, match="another agent is using the records"):
        await open_cluster()
    await cluster.backend.close()
    again = await open_cluster()
    assert again.agent_record.records_id == cluster.agent_record.records_id
    assert (await again.gone("ends")).outcome is Outcome.SUCCEEDED


async def test_a_pod_that_ends_unrecorded_is_lost_and_not_disrupted(
    open_cluster, home, tmp_path, monkeypatch
):
    monkeypatch.setattr("agent.local.backend._RESTORE_SECONDS", 600)
    cluster = await open_cluster()
    await cluster.backend.run(assignment("a", WAIT_FOR_GO, tmp_path))
    supervisor = cluster.supervisor("a")
    delete(home)
    (tmp_path / "go").touch()
    await until(lambda: not is_alive(supervisor.pid))
    await cluster.backend.save_position(Position("database", 1, 1))
    assert (await cluster.gone("a")).reason is Reason.LOST
