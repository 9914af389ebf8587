"""What happens to pods while no agent runs, and how the next agent reads their records."""

import asyncio
import errno
import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

from agent.local.pods.launch import Launch, start_supervisor
from agent.local.records.files import AttemptFiles, RecordFiles
from dispatcher.api.agents import Position
from dispatcher.model.errors import Conflict
from dispatcher.model.features import FIXED_LIMIT_OFFER
from dispatcher.model.states import Outcome, Reason
from tests.support.assignments import WAIT_FOR_GO, assignment, grown, is_alive, line_in, until
from tests.support.local_clusters import logs

RELEASED_RECORDS = Path(__file__).parent / "records"


async def test_a_result_from_while_the_agent_was_away_beats_a_later_stop(cluster, open_cluster, tmp_path):
    await cluster.backend.run(assignment("a", WAIT_FOR_GO, tmp_path))
    await cluster.backend.close()
    (tmp_path / "go").touch()
    await until(cluster.record("a", "0.exited.json").exists)
    cluster = await open_cluster()
    await cluster.backend.stop("a")
    assert (await cluster.gone("a")).outcome is Outcome.SUCCEEDED


async def test_a_pod_that_starts_as_its_agent_exits_runs_on(cluster, open_cluster, tmp_path, monkeypatch):
    go_on = threading.Event()

    def held(launch, log):
        supervisor = start_supervisor(launch, log)
        go_on.wait(30)
        supervisor.wait()  # The cancelled launch leaves nobody else to reap it.

    monkeypatch.setattr("agent.local.attempt.start_supervisor", held)
    job = assignment("a", f"echo > ready; {WAIT_FOR_GO}", tmp_path)
    running = asyncio.create_task(cluster.backend.run(job))
    await line_in(tmp_path / "ready")
    running.cancel()
    await asyncio.wait([running])
    await cluster.backend.close()
    go_on.set()
    cluster = await open_cluster()
    (tmp_path / "go").touch()
    assert (await cluster.gone("a")).outcome is Outcome.SUCCEEDED


async def test_an_extension_holds_with_no_agent(cluster, open_cluster, tmp_path):
    first = assignment("a", "sleep 600", tmp_path, time_limit=2)
    began = time.time()
    await cluster.backend.run(first)
    await cluster.backend.run(replace(first, spec=replace(first.spec, time_limit=3), extension=1))
    await cluster.backend.close()
    await until(cluster.record("a", "0.exited.json").exists)
    assert cluster.record("a", "ending.json").stat().st_mtime - began > 2.9
    cluster = await open_cluster()
    assert (await cluster.gone("a")).reason is Reason.TIME_LIMIT
    assert FIXED_LIMIT_OFFER + "a" not in cluster.view.offers


@pytest.mark.parametrize(
    ("script", "time_limit", "reason"),
    [
        ("trap 'exit 0' TERM; while :; do sleep 0.05; done", 0.5, Reason.TIME_LIMIT),
        (f"[ $RANK = 0 ] && exec sleep 600; {WAIT_FOR_GO}; exit 1", None, Reason.POD_FAILED),
    ],
)
async def test_a_gang_is_stopped_with_no_agent(cluster, open_cluster, tmp_path, script, time_limit, reason):
    await cluster.backend.run(assignment("a", script, tmp_path, pods=2, time_limit=time_limit))
    await cluster.backend.close()
    (tmp_path / "go").touch()
    # On a slow machine, the time limit may end the attempt before one of the pods has started.
    started = [pod.serial for pod in cluster.view.reports["a"].pods]
    assert started
    await until(lambda: all(cluster.record("a", f"{serial}.exited.json").exists() for serial in started))
    report = await (await open_cluster()).gone("a")
    assert (report.outcome, report.reason) == (Outcome.FAILED, reason)


async def test_a_pod_that_joins_after_a_restart_gets_the_same_port(cluster, open_cluster, tmp_path):
    job = assignment("a", f"echo $MASTER_PORT; {WAIT_FOR_GO}", tmp_path)
    await cluster.backend.run(job)
    await cluster.backend.close()
    cluster = await open_cluster()
    await cluster.backend.run(grown(job, 1, 1))
    (tmp_path / "go").touch()
    first, second = logs(await cluster.gone("a"))
    assert int(first) == int(second)


@pytest.mark.parametrize("agent_is_away", [False, True])
async def test_a_killed_supervisor_loses_the_gang_and_leaves_nothing(
    cluster, open_cluster, tmp_path, agent_is_away
):
    script = "env -i sleep 600 & echo $$$$ $! >> pids-$RANK; exec env -i sleep 600"
    job = assignment("a", script, tmp_path, pods=2)
    await cluster.backend.run(job)
    pids = [pid for rank in (0, 1) for pid in (await line_in(tmp_path / f"pids-{rank}")).split()]
    supervisor = cluster.supervisor("a")
    if agent_is_away:
        await cluster.backend.close()
    supervisor.kill()
    if agent_is_away:
        await until(lambda: not is_alive(supervisor.pid))
        cluster = await open_cluster()
    report = await cluster.finish(job)
    assert (report.outcome, report.reason) == (Outcome.FAILED, Reason.DISRUPTED)
    assert [pod.exit_code for pod in report.pods] == [None, 143]
    assert not any(map(is_alive, pids))
    assert (tmp_path / "pids-0").read_text().count("\n") == 1


async def test_a_supervisor_that_is_told_to_terminate_stops_its_pod(cluster, tmp_path):
    await cluster.backend.run(assignment("a", f"trap 'exit 0' TERM; echo > ready; {WAIT_FOR_GO}", tmp_path))
    await line_in(tmp_path / "ready")
    cluster.supervisor("a").terminate()
    report = await cluster.gone("a")
    assert (report.outcome, report.reason, report.pods[0].exit_code) == (Outcome.FAILED, Reason.DISRUPTED, 0)


async def test_a_shutdown_that_reaches_the_pod_before_its_supervisor_is_a_disruption_too(cluster, tmp_path):
    await cluster.backend.run(assignment("a", "echo $$$$ > pid; exec sleep 600", tmp_path))
    pod, supervisor = int(await line_in(tmp_path / "pid")), cluster.supervisor("a")
    os.kill(pod, signal.SIGTERM)
    await until(lambda: not psutil.pid_exists(pod))
    supervisor.terminate()
    assert (await cluster.gone("a")).reason is Reason.DISRUPTED


async def test_the_first_format_is_read_and_a_reused_pid_is_left_alone(home, open_cluster, tmp_path):
    shutil.copytree(RELEASED_RECORDS / "1", home / "clusters" / "east")
    started = home / "clusters/east/attempts/rebooted/0.started.json"
    bystander = await asyncio.create_subprocess_exec("cat", stdin=subprocess.PIPE, start_new_session=True)
    started.write_text(json.dumps({**json.loads(started.read_text()), "pid": bystander.pid}))
    cluster = await open_cluster()
    assert (await cluster.gone("rebooted")).reason is Reason.DISRUPTED
    bystander.stdin.close()
    assert await bystander.wait() == 0
    assert (cluster.agent_record.records_id, cluster.agent_record.seen) == (
        "first",
        Position("database", 2, 41),
    )
    failed = await cluster.gone("failed")
    assert (failed.reason, [pod.exit_code for pod in failed.pods]) == (Reason.POD_FAILED, [3, 143])
    assert (await cluster.gone("stopped")).outcome is None
    assert logs(await cluster.finish(assignment("planned", "echo $MASTER_PORT"))) == ["20003\n"]


def test_a_second_supervisor_does_not_run_a_pod_again(tmp_path):
    launch = Launch(
        folder=str(tmp_path),
        serial=0,
        name="worker-0",
        command=[sys.executable, "-S", "-c", "print('ran')"],
        environment={},
        directories=[],
        user=None,
        grace=1,
        deadline=None,
        gpus=[],
        gpu_locks=[],
    )
    for _ in range(2):
        assert start_supervisor(launch, tmp_path / "log").wait() == 0
    assert (tmp_path / "log").read_text() == "ran\n"


async def test_a_launch_that_fails_for_now_is_resumed(cluster):
    (cluster.folder / "logs").touch()
    job = assignment("a", "echo $CUDA_VISIBLE_DEVICES", gpus=1)
    with pytest.raises(OSError, match="logs"):
        await cluster.backend.run(job)
    (cluster.folder / "logs").unlink()
    assert logs(await cluster.finish(job)) == ["0\n"]


async def test_a_stop_reaches_the_pod_though_the_agent_cannot_write(cluster, tmp_path, monkeypatch):
    def full_disk(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    await cluster.backend.run(assignment("a", f"echo $$$$ > pid; {WAIT_FOR_GO}", tmp_path))
    pid = await line_in(tmp_path / "pid")
    with monkeypatch.context() as patch:
        patch.setattr("os.fsync", full_disk)
        with pytest.raises(OSError, match="No space"):
            await cluster.backend.stop("a")
        await until(lambda: not is_alive(pid))
        assert not cluster.view.reports["a"].gone
    assert (await cluster.gone("a")).outcome is None


async def test_a_settled_attempt_leaves_only_its_logs(cluster, open_cluster):
    await cluster.finish(assignment("a", "echo kept"))
    await cluster.backend.forget("a")
    await cluster.backend.close()
    left = {str(path.relative_to(cluster.folder)) for path in cluster.folder.rglob("*") if not path.is_dir()}
    assert left == {"cluster.json", "lock", "logs/a/worker-0.log"}
    assert (await open_cluster()).view.reports == {}


async def test_a_slow_reading_of_the_records_does_not_bring_a_settled_attempt_back(cluster, monkeypatch):
    await cluster.finish(assignment("a", "true"))
    lacks_any_of, go_on, readers = AttemptFiles.lacks_any_of, threading.Event(), []

    def held(self, known):
        readers.append(threading.current_thread())
        go_on.wait(30)
        return lacks_any_of(self, known)

    monkeypatch.setattr(AttemptFiles, "lacks_any_of", held)
    cluster.backend._attempts["a"].refresh_soon()
    await until(lambda: readers)
    forgetting = asyncio.create_task(cluster.backend.forget("a"))
    await asyncio.wait([forgetting], timeout=0.1)
    go_on.set()
    await forgetting
    await until(lambda: not any(reader.is_alive() for reader in readers))
    assert list(cluster.folder.glob("attempts/*")) == []


async def test_a_write_that_outlasts_its_agent_does_not_lock_the_next_one_out(home, open_cluster):
    records = RecordFiles(home / "clusters" / "east")
    records.open()
    records.close()
    with pytest.raises(Conflict, match="are closed"):
        records.save_position(Position("database", 1, 1))
    assert (await open_cluster()).agent_record.seen is None


async def test_starting_afresh_forgets_the_database_but_not_the_pods(cluster, open_cluster, tmp_path):
    await cluster.backend.save_position(Position("deleted", 1, 1))
    await cluster.backend.run(assignment("a", WAIT_FOR_GO, tmp_path))
    await cluster.backend.close()
    assert cluster.backend.how_to_start_afresh == f"delete {cluster.folder / 'cluster.json'}"
    (cluster.folder / "cluster.json").unlink()
    fresh = await open_cluster()
    assert (
        fresh.agent_record.seen is None and fresh.agent_record.records_id != cluster.agent_record.records_id
    )
    assert fresh.view.reports["a"].running


@pytest.mark.parametrize(("text", "cause"), [('{"version": 2}', "later release"), ("{", "cluster.json")])
async def test_records_that_cannot_be_read_are_refused_untouched(cluster, open_cluster, text, cause):
    await cluster.backend.close()
    (cluster.folder / "cluster.json").write_text(text)
    with pytest.raises(Conflict, match=cause):
        await open_cluster()
    assert (cluster.folder / "cluster.json").read_text() == text
