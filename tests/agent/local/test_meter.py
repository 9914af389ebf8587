"""Measuring real processes, and GPUs' use, failures and shares against a stand-in for nvidia-smi."""

import sys
from dataclasses import replace

import pytest

from agent.local.factory import local_backend
from agent.view import ClusterView
from dispatcher.model.errors import Invalid
from dispatcher.model.measurements import FailedGpu, GpuUse
from dispatcher.model.resources import GPU, SHARED_GPU, Resources
from dispatcher.model.states import Reason
from tests.support.assignments import WAIT_FOR_GO, assignment, line_in
from tests.support.nvidia_smi import BUSY, IDLE, NvidiaSmi
from tests.support.service import until


@pytest.fixture
def smi(tmp_path, monkeypatch):
    smi = NvidiaSmi(tmp_path / "bin")
    monkeypatch.setenv("PATH", smi.path)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return smi


class Machine:
    async def open(self, name, *shared):
        self.backend, self.view = local_backend(name, None, None, shared_gpus=shared), ClusterView()
        await self.backend.open(self.view)
        [self.node] = self.view.nodes.values()
        return self

    async def start(self, attempt, requests, **changes):
        """Returns the GPUs that the pod got, or else why it was refused."""
        job = assignment(attempt, "exec sleep 60", node=self.node.name)
        pods = replace(job.spec.pod_sets[0], requests=Resources(requests))
        await self.backend.run(replace(job, spec=replace(job.spec, pod_sets=(pods,)), **changes))
        report = self.view.reports[attempt]
        return report.reason or ",".join(report.pods[0].gpus)


@pytest.fixture
async def machine(smi, home, monkeypatch):
    monkeypatch.setenv("DISPATCHER_HOME", str(home))
    machines = []

    async def machine(*shared, name="east"):
        machines.append(await Machine().open(name, *shared))
        return machines[-1]

    yield machine
    for each in machines:
        await each.backend.close()


async def next_sample(backend):
    async def samples():
        return (await backend.meter.measure()).pods

    [sample] = await until(samples)
    return sample


async def test_a_pods_use_includes_its_children_and_those_that_have_exited(cluster, tmp_path):
    python = f"{sys.executable} -I -S -c"
    spin = "import time\nwhile time.process_time() < 0.3: pass"
    hold = f'import time; held = b"x" * {2**26}; print(flush=True); time.sleep(60)'
    script = f"{python} '{spin}'; {python} '{hold}' > ready & sleep 60"
    await cluster.backend.run(assignment("a", script, tmp_path))
    await line_in(tmp_path / "ready")
    first = await next_sample(cluster.backend)
    assert 0.27 <= first.cpu * first.seconds / 1000 < 1.5
    assert 2**26 <= first.memory < 1.5 * 2**26
    second = await next_sample(cluster.backend)
    assert second.cpu * second.seconds / 1000 < 0.1


async def test_the_next_agent_does_not_count_earlier_use_again(open_cluster, tmp_path):
    first = await open_cluster()
    await first.backend.run(assignment("a", WAIT_FOR_GO, tmp_path))
    await next_sample(first.backend)
    await first.backend.close()
    second = await open_cluster()
    assert (await second.backend.meter.measure()).pods == ()
    assert (await next_sample(second.backend)).attempt == "a"


async def test_a_gpu_without_a_figure_is_neither_idle_nor_failed(machine, smi):
    east = await machine()
    await east.start("a", {GPU: 2})
    smi.set(1, BUSY)
    sample = await next_sample(east.backend)
    assert sample.gpus == (GpuUse("0", 0, 3 * 2**20), GpuUse("1", 87, 2**31))
    assert (sample.used()[GPU], sample.idle) == (0.87, False)
    smi.set(1, "[N/A], [Not Supported], [N/A], 40")
    sample = await next_sample(east.backend)
    assert (GPU in sample.used(), sample.idle) == (False, False)
    smi.program.write_text("#!/bin/sh\necho 'Failed to initialize NVML: Unknown Error'; exit 255\n")
    assert (await next_sample(east.backend)).gpus == (GpuUse("0"), GpuUse("1"))
    assert (await east.backend.meter.measure()).failed_gpus == ()


@pytest.mark.parametrize(
    ("cells", "reason"),
    [
        (
            "lost",
            "says: Unable to determine the device handle for GPU 0000:00:00.0: GPU is lost.  Reboot",
        ),
        ("[N/A], 3, 0, [GPU requires reset]", "says: GPU requires reset"),
        ("0, 3, 2, 31", "counts uncorrected ECC errors: 2"),
    ],
)
async def test_a_failed_gpu_is_reported_and_the_others_are_still_given_out(machine, smi, cells, reason):
    east = await machine()
    smi.set(0, cells)
    measured = await east.backend.meter.measure()
    assert measured.failed_gpus == (FailedGpu(east.node.name, "0", f"nvidia-smi {reason}"),)
    assert await east.start("a", {GPU: 2}) == "1,2"
    assert east.view.nodes[east.node.name].used[GPU] == 0  # Its cordon takes it off the node's room.


@pytest.mark.parametrize(("lost", "others"), [(0, "1,2"), (2, "0,1")])
async def test_an_agent_that_starts_with_a_lost_gpu_offers_the_others(machine, smi, lost, others):
    smi.set(lost, "lost")
    east = await machine()
    assert (east.node.allocatable[GPU], east.node.labels["nvidia.com/gpu.product"]) == (3, "NVIDIA-L4")
    assert await east.start("a", {GPU: 2}) == others
    assert [gpu.index for gpu in (await east.backend.meter.measure()).failed_gpus] == [str(lost)]
    smi.set(lost, IDLE)
    await east.backend.meter.measure()
    assert await east.start("b", {GPU: 1}) == str(lost)


async def test_shares_are_spread_bounded_and_kept_across_a_restart(machine):
    east = await machine("0:2", "2:2")
    assert (east.node.allocatable[GPU], east.node.allocatable[SHARED_GPU]) == (1, 4)
    assert [await east.start(name, {SHARED_GPU: 1}) for name in "ab"] == ["0", "2"]
    assert await east.start("whole", {GPU: 1}) == "1"
    await east.backend.close()
    assert await (await machine(name="west")).start("c", {GPU: 1}) is Reason.DISPLACED
    east = await machine("0:2", "2:2")
    assert await east.start("d", {SHARED_GPU: 2}, cordoned_gpus=("0",)) is Reason.DISPLACED
    assert await east.start("e", {SHARED_GPU: 2}) == "0,2"
    assert await east.start("f", {SHARED_GPU: 1}) is Reason.DISPLACED


async def test_a_shared_gpus_work_is_not_counted_as_the_pods(machine, smi):
    east = await machine("0:2")
    await east.start("a", {SHARED_GPU: 2})
    smi.set(0, BUSY)
    sample = await next_sample(east.backend)
    assert (sample.gpus, GPU in sample.used()) == ((GpuUse("0", 87, 2**31, shared=True),), False)


@pytest.mark.parametrize(
    ("words", "problem"),
    [
        (["0"], "is not INDEX:N"),
        (["0:1"], "from 2 to"),
        (["0:2", "0:3"], "twice"),
        (["7:2"], "it has 0, 1, 2"),
    ],
)
async def test_a_bad_share_is_refused(machine, words, problem):
    with pytest.raises(Invalid, match=problem):
        await machine(*words)
