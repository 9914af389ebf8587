import os
from dataclasses import replace

import pytest

from agent.local.factory import local_backend
from agent.local.host.gpus import DetectedGpus, Gpus
from agent.local.host.host import NoRoom
from agent.view import ClusterView
from dispatcher.model.resources import GPU
from dispatcher.model.states import Outcome, Reason
from tests.support.assignments import WAIT_FOR_GO, assignment, grown, line_in, until
from tests.support.local_clusters import logs

NVIDIA_SMI = """#!/bin/sh
case "$*" in
  "--query-gpu=index,uuid --format=csv,noheader") printf '0, GPU-aaaa\\n1, GPU-bbbb\\n2, GPU-cccc\\n' ;;
  "--query-gpu=index,name --format=csv,noheader")
    printf '0, NVIDIA H100 80GB HBM3\\n1, NVIDIA H100 80GB HBM3\\n2, NVIDIA  GeForce RTX(TM) 4090\\n' ;;
  "--query-compute-apps=gpu_uuid,pid --format=csv,noheader") cat "${0%/*}/processes" ;;
  *) exit 2 ;;
esac
"""


@pytest.fixture
def processes(tmp_path, monkeypatch):
    """The file of GPU processes that a stand-in for nvidia-smi lists. Without it, that query fails."""
    (tmp_path / "nvidia-smi").write_text(NVIDIA_SMI)
    (tmp_path / "nvidia-smi").chmod(0o755)
    (tmp_path / "processes").touch()
    monkeypatch.setenv("PATH", f"{tmp_path}{os.pathsep}{os.environ['PATH']}")
    return tmp_path / "processes"


@pytest.fixture
def hold(tmp_path):
    """Starts a gang that runs until it is stopped, and gives each pod's devices."""

    async def hold(cluster, attempt, pods=1, **options):
        script = f"echo $CUDA_VISIBLE_DEVICES > {attempt}-$RANK; {WAIT_FOR_GO}"
        await cluster.backend.run(assignment(attempt, script, tmp_path, pods=pods, **options))
        return [await line_in(tmp_path / f"{attempt}-{rank}") for rank in range(pods)]

    return hold


def used(cluster):
    return cluster.view.nodes["node"].used[GPU]


async def test_no_gpu_is_given_twice_across_nodes_clusters_and_restarts(open_cluster, hold):
    east, west = await open_cluster("east"), await open_cluster("west")
    assert await hold(east, "a", pods=2, gpus=2) == ["0,1", "2,3"]
    assert await hold(east, "b", gpus=1, node="other") == ["4"]
    await east.backend.close()
    assert await hold(west, "c", gpus=1) == ["5"]
    east = await open_cluster("east")
    assert await hold(east, "d", gpus=1, node="other") == ["6"]
    await east.backend.stop("a")
    await east.gone("a")
    assert await hold(west, "e", gpus=3) == ["0,1,2"]


async def test_a_pod_never_gets_a_gpu_that_the_agent_may_not_use(open_cluster, home, hold):
    cluster = await open_cluster(gpus=Gpus(home / "locks", ["6", "MIG-GPU-aaaa/1/0"]))
    assert await hold(cluster, "a", pods=3, gpus=1) == ["6", "MIG-GPU-aaaa/1/0", "absent-0"]


@pytest.mark.parametrize(("allowed", "found"), [(None, "012"), ([], ""), (["2", "GPU-aa"], "02")])
def test_the_agents_own_list_narrows_what_is_found(processes, home, allowed, found):
    assert "".join(DetectedGpus(home, allowed).uuids) == found


@pytest.mark.parametrize(
    ("allowed", "model"),
    [("0,1", "NVIDIA-H100-80GB-HBM3"), ("2", "NVIDIA-GeForce-RTXTM-4090"), ("1,2", None), ("", None)],
)
async def test_the_node_is_labelled_with_its_one_gpu_model(processes, tmp_path, monkeypatch, allowed, model):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", allowed)
    monkeypatch.setenv("DISPATCHER_HOME", str(tmp_path / "home"))
    backend, view = local_backend("east", None, None), ClusterView()
    await backend.open(view)
    await backend.close()
    [node] = view.nodes.values()
    assert node.labels.get("nvidia.com/gpu.product") == model


def test_a_missing_or_broken_nvidia_smi_means_no_gpus(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("PATH", str(tmp_path))
    assert DetectedGpus(tmp_path, None).uuids == {} and not caplog.text
    (tmp_path / "nvidia-smi").write_text("#!/bin/sh\necho no driver; exit 9\n")
    (tmp_path / "nvidia-smi").chmod(0o755)
    assert DetectedGpus(tmp_path, None).uuids == {} and "no driver" in caplog.text


async def test_gpus_that_others_hold_are_reported_and_skipped(open_cluster, home, processes, hold):
    processes.write_text("GPU-aaaa, 77\nGPU-aaaa, 78\n")
    cluster = await open_cluster(gpus=DetectedGpus(home / "locks", None, refresh_seconds=0.02))
    assert used(cluster) == 1
    assert await hold(cluster, "a", gpus=1) == ["1"]
    processes.unlink()
    await until(lambda: used(cluster) == 2)
    processes.write_text("GPU-bbbb, 79\n")
    await until(lambda: used(cluster) == 0)
    assert await hold(await open_cluster("west"), "b", gpus=1) == ["0"]
    await until(lambda: used(cluster) == 1)


async def test_a_gpu_taken_since_the_last_survey_displaces_the_attempt(open_cluster, home, processes):
    cluster = await open_cluster(gpus=DetectedGpus(home / "locks", None, refresh_seconds=600))
    processes.write_text("GPU-cccc, 77\n")
    report = await cluster.finish(assignment("a", "true", pods=3, gpus=1))
    assert (report.outcome, report.reason, report.pods) == (Outcome.REFUSED, Reason.DISPLACED, ())
    assert used(cluster) == 1
    assert (await cluster.finish(assignment("b", "true", gpus=2))).outcome is Outcome.SUCCEEDED


async def test_an_added_pod_that_cannot_start_does_not_keep_its_gang_from_ending(
    open_cluster, home, processes, tmp_path
):
    cluster = await open_cluster(gpus=DetectedGpus(home / "locks", None, refresh_seconds=600))
    job = assignment("a", WAIT_FOR_GO, tmp_path, gpus=2)
    processes.write_text("GPU-cccc, 77\n")
    await cluster.backend.run(job)
    with pytest.raises(NoRoom):
        await cluster.backend.run(grown(job, 1, 1))
    (tmp_path / "go").touch()
    report = await cluster.report("a", lambda report: report.pods[0].gone)
    assert (report.outcome, report.gone, len(report.pods)) == (Outcome.SUCCEEDED, True, 1)


async def test_each_node_keeps_its_own_gpus_so_a_broken_one_does_not_move(cluster, tmp_path):
    job = assignment("a", "echo $DISPATCHER_NODE $CUDA_VISIBLE_DEVICES", tmp_path, pods=2, gpus=2)
    job = replace(job, pods=(job.pods[0]._replace(node="other"), job.pods[1]._replace(node="node")))
    assert logs(await cluster.finish(job)) == ["other 4,5\n", "node 0,1\n"]
