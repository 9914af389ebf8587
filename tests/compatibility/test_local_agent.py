"""A local cluster is upgraded while its pods run: first the dispatcher, and then the agent."""

import json
import signal

import psutil
import pytest

from agent.local.records.files import RecordFiles
from dispatcher.client import Conflict
from tests.support.live import GATED, cluster, wait_for

EAST = cluster("east", cpu=8)


def test_the_released_agents_pods_are_taken_up_and_none_runs_twice(service, release):
    with service.starting(release):
        service.serve()
        agent = service.agent(EAST)
    client = service.client
    client.submit(
        service.job("steady", count=2, script=f"echo before; {GATED}; echo after"),
        service.job("failing", script=f"{GATED}; exit 3"),
        service.job("ending"),
    )
    for name, pods in (("steady", 2), ("failing", 1), ("ending", 1)):
        service.wait_until_running(name, pods)

    service.dispatcher.stop()
    service.serve()
    client.submit(service.job("cancelled"))
    service.wait_until_running("cancelled")
    pods = service.live_pods("steady")
    assert all(str(release.folder) in psutil.Process(pid).parent().cmdline() for pid in pods)

    with pytest.raises(Conflict, match="it is of an earlier release"):
        client.exec("steady", ["true"])

    agent.stop(signal.SIGKILL)
    service.finish("failing", "ending")
    folder = service.home / "clusters/east"
    wait_for(lambda: len(list(folder.glob("attempts/*/*.exited.json"))) == 2, "two pods to exit")
    assert_every_value_is_read(folder)
    client.cancel("cancelled")
    service.agent(EAST)

    service.wait_until("ending", "Succeeded")
    [failed] = service.wait_until("failing", "Failed", "PodFailed").attempts
    assert failed.pods[0].exit_code == 3
    service.wait_until("cancelled", "Cancelled")
    assert service.live_pods("cancelled") == []
    assert service.live_pods("steady") == pods
    with pytest.raises(Conflict, match="an agent of an earlier release started it"):
        client.exec("steady", ["true"])
    service.finish("steady")
    service.wait_until("steady", "Succeeded")
    assert b"".join(chunk.data for chunk in client.logs("steady", pod="main-1")) == b"before\nafter\n"
    for name, count in (("steady", 2), ("failing", 1), ("ending", 1), ("cancelled", 1)):
        assert (len(client.get(name).attempts), len(service.starts(name))) == (1, count)


def assert_every_value_is_read(folder):
    files = {str(path.relative_to(folder)): json.loads(path.read_text()) for path in folder.rglob("*.json")}
    records = RecordFiles(folder)
    try:
        memory, attempts = records.open(), records.load()
    finally:
        records.close()
    seen = {"databaseId": memory.seen.database_id, "epoch": memory.seen.epoch, "commit": memory.seen.commit}
    read = {"cluster.json": {"recordsId": memory.records_id, "seen": seen}}
    for attempt, loaded in attempts.items():
        read |= {f"attempts/{attempt}/{name}.json": record for name, record in records_of(loaded)}
    assert len(attempts) == 4
    assert read == {
        name: {key: value for key, value in record.items() if key != "version"}
        for name, record in files.items()
    }


def records_of(loaded):
    def values(value, *names):
        return {name: getattr(value, name) for name in names}

    pods = [
        {"serial": serial, "requests": dict(pod.requests), **values(pod, "name", "node", "initial")}
        for serial, pod in loaded.plan.pods.items()
    ]
    yield "plan", {"pods": pods, **values(loaded.plan, "job", "port")}
    for serial, start in loaded.starts.items():
        yield f"{serial}.started", {"gpus": list(start.gpus), **values(start, "pid", "time")}
    for serial, end in loaded.exits.items():
        yield f"{serial}.exited", values(end, "code", "stopped", "message")
    if loaded.ending:
        yield "ending", values(loaded.ending, "outcome", "reason", "message")
