"""cgroups v2, against a folder that follows the rules in the kernel's documentation."""

import errno
import os
import shutil
from pathlib import Path

import pytest

from agent.local.host.cgroup_parents import parent_cgroup
from agent.local.pods.cgroups import Cgroup
from agent.local.pods.limits import PodLimits

FILES = {
    "memory": ("memory.max", "memory.swap.max", "memory.oom.group", "memory.events", "memory.peak"),
    "cpu": ("cpu.max", "cpu.weight"),
}


@pytest.fixture
def service(tmp_path, monkeypatch):
    """A delegated cgroup that holds the processes 10 and 11. `tmp_path` stands for /proc/self."""
    mount, make, write = tmp_path / "cgroup2", os.mkdir, Cgroup.write
    unit = mount / "agent.service"
    unit.mkdir(parents=True)

    def fill(path, controllers):
        for name in ("cgroup.procs", "cgroup.subtree_control", *(f for c in controllers for f in FILES[c])):
            (path / name).touch()
        (path / "cgroup.type").write_text("domain")
        (path / "cgroup.controllers").write_text(" ".join(controllers))

    def mkdir(path, *mode):
        make(path, *mode)
        fill(Path(path), (Path(path).parent / "cgroup.subtree_control").read_text().split())

    def kernel_write(group, name, value):
        if name == "cgroup.subtree_control":
            if group.pids():
                raise OSError(errno.EBUSY, "a cgroup with processes cannot give out controllers")
            value = " ".join({*group.words(name), value.removeprefix("+")})
        elif name == "cgroup.procs":
            for procs in mount.rglob(name):
                procs.write_text(" ".join(pid for pid in procs.read_text().split() if pid != str(value)))
            value = " ".join([*group.words(name), str(value)])
        write(group, name, value)

    fill(unit, ["memory", "cpu"])
    (unit / "cgroup.procs").write_text("10\n11\n")
    (tmp_path / "cgroup").write_text("0::/system.slice/agent.service\n")
    (tmp_path / "mountinfo").write_text(
        f"30 23 0:26 /system.slice {mount} rw shared:4 - cgroup2 cgroup2 rw\n"
    )
    with monkeypatch.context() as patch:
        patch.setattr(os, "mkdir", mkdir)
        patch.setattr(Path, "rmdir", shutil.rmtree)
        patch.setattr(Cgroup, "write", kernel_write)
        yield Cgroup(str(unit))


def test_the_agent_moves_to_a_leaf_and_a_restart_there_nests_no_deeper(service, tmp_path):
    assert parent_cgroup("memory", tmp_path).path == service.path
    assert (service.pids(), Cgroup(f"{service.path}/dispatcher-agent").pids()) == ([], [10, 11])
    (tmp_path / "cgroup").write_text("0::/system.slice/agent.service/dispatcher-agent\n")
    assert parent_cgroup("cpu", tmp_path).path == service.path
    assert [path.name for path in Path(service.path).iterdir() if path.is_dir()] == ["dispatcher-agent"]


def test_a_controller_that_was_not_delegated_is_refused_before_anything_moves(service, tmp_path):
    Path(service.path, "cgroup.controllers").write_text("memory")
    with pytest.raises(OSError, match="not been given the cpu controller"):
        parent_cgroup("cpu", tmp_path)
    assert service.pids() == [10, 11]


def test_a_pods_limits_and_its_peak(service, tmp_path):
    for controller in FILES:
        parent_cgroup(controller, tmp_path)
    pod = Path(service.path, "pod")
    limits = PodLimits(
        {"memory": 2**30, "memory_cgroup": str(pod), "millicores": 2500, "cpu_cgroup": str(pod)}
    )
    limits.apply(12)
    expected = {
        "cgroup.procs": "12",
        "memory.max": "1073741824",
        "memory.swap.max": "0",
        "memory.oom.group": "1",
        "cpu.max": "250000 100000",
        "cpu.weight": "250",
    }
    assert {name: (pod / name).read_text() for name in expected} == expected
    (pod / "memory.events").write_text("low 0\nhigh 0\nmax 9\noom 0\noom_kill 0\noom_group_kill 0\n")
    assert limits.why_out_of_memory() == ""
    (pod / "memory.events").write_text("low 0\nhigh 0\nmax 9\noom 1\noom_kill 2\noom_group_kill 1\n")
    (pod / "memory.peak").write_text(f"{2**30}\n")
    assert limits.why_out_of_memory() == "ran out of memory: it asked for 1Gi, and its peak was 1Gi"
