"""A full disk, and agents and watchers that misbehave, as real processes."""

import resource
import shutil
import sys

import pytest

from dispatcher.client import Client, Unavailable
from tests.support.live import PATIENCE, cluster, health, wait_for


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux can limit another process")
def test_the_disk_fills_and_is_freed(service):
    dispatcher = service.serve()
    service.agent(cluster("east", cpu=1))
    service.client.submit(service.job("running"), service.job("waiting"))
    service.wait_until_running("running")

    # The write-ahead log is past this size already, and the log of messages is not.
    limits = resource.prlimit(dispatcher.pid, resource.RLIMIT_FSIZE)
    resource.prlimit(dispatcher.pid, resource.RLIMIT_FSIZE, (2**14, limits[1]))
    with Client(service.address, service.admin_token, retry_for=0) as impatient, pytest.raises(Unavailable):
        impatient.submit(service.job("refused"))
    service.finish("running", "waiting")
    wait_for(lambda: "cannot resume yet" in dispatcher.log and not service.live_pods("running"))
    assert health(dispatcher) == (503, "unavailable")
    assert [job.state for job in service.client.jobs()] == ["Running", "Pending"]

    resource.prlimit(dispatcher.pid, resource.RLIMIT_FSIZE, limits)
    service.client.wait("running", "waiting", timeout=PATIENCE)
    assert [job.state for job in service.client.jobs(include_finished=True)] == ["Succeeded"] * 2
    assert [len(service.starts(name)) for name in ("running", "waiting", "refused")] == [1, 1, 0]


def test_two_agents_claim_one_cluster(service):
    service.serve()
    owner = service.agent(cluster("east"))
    stranger = service.start_agent(cluster("east"), DISPATCHER_HOME=str(service.folder / "stranger"))
    assert stranger.wait(PATIENCE) == 1 and "other records" in stranger.log
    assert owner.poll() is None

    with owner.frozen():  # A running agent renames files in its records.
        shutil.copytree(service.home / "clusters", service.folder / "clone/clusters")
    service.start_agent(cluster("east"), DISPATCHER_HOME=str(service.folder / "clone"))
    assert owner.wait(PATIENCE) == 1 and "taken over" in owner.log
    service.finish("once")
    assert service.client.wait(service.client.submit(service.job("once")))[0].state == "Succeeded"
    assert len(service.starts("once")) == 1


def test_a_frozen_agent_delays_neither_another_cluster_nor_the_shutdown(service):
    dispatcher = service.serve()
    frozen, _ = (service.start_agent(cluster(name, cpu=100)) for name in ("frozen", "east"))
    service.wait_until_connected("frozen", "east")
    frozen.freeze()
    bulky = service.job("bulky", copies=100, clusters=["frozen"])
    bulky["podSets"][0]["env"] = {f"PADDING{n}": "x" * 100_000 for n in range(3)}  # more than sockets hold
    service.client.submit(bulky)
    other = service.client.submit(service.job("other", script="true", clusters=["east"]))
    assert service.client.wait(other)[0].state == "Succeeded"
    assert dispatcher.stop() == 0 and "Traceback" not in dispatcher.log
