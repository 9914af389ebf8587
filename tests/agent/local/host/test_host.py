"""What a local cluster takes from its machine: size, ports, accounts, and how commands are expanded."""

import os
import pwd
import socket
import tempfile
from pathlib import Path

import pytest

from agent.local.host import ports
from agent.local.host.accounts import other_account
from agent.local.host.machine import this_machine
from agent.local.pods.environment import expand
from dispatcher.model.errors import Invalid
from dispatcher.model.resources import CPU, GPU, MEMORY
from tests.support.assignments import assignment
from tests.support.local_clusters import LocalCluster, logs

root_only = pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")


@pytest.mark.parametrize(
    ("word", "expanded"),
    [
        ("$(A)-$(A)", "1-1"),
        ("$$(A)", "$(A)"),
        ("$$$(A)", "$1"),
        ("$$$$ $$ $", "$$ $ $"),
        ("$A ${A} $(pwd) $()", "$A ${A} $(pwd) $()"),
        ("$(NESTED)", "$(A)"),
        ("$(EMPTY)", ""),
        ("$(x$(A))", "$(x$(A))"),
        ("$(x$$y)", "$(x$$y)"),
        ("$(A) $(A $$", "1 $(A $"),
        pytest.param("$(" * 60_000, "$(" * 60_000, id="unclosed"),
    ],
)
def test_commands_expand_as_on_kubernetes(word, expanded):
    assert expand([word], {"A": "1", "NESTED": "$(A)", "EMPTY": ""}) == [expanded]


@pytest.mark.parametrize(
    "files",
    [
        {
            "proc/self/cgroup": "0::/lab/agent\n",
            "sys/fs/cgroup/lab/agent/cpu.max": "max 100000\n",
            "sys/fs/cgroup/lab/agent/memory.max": "1048576\n",
            "sys/fs/cgroup/lab/cpu.max": "50000 100000\n",
            "sys/fs/cgroup/lab/memory.max": "max\n",
        },
        {
            "proc/self/cgroup": "4:cpu,cpuacct:/outside/the/container\n3:memory:/lab\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_quota_us": "50000\n",
            "sys/fs/cgroup/cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "sys/fs/cgroup/memory/lab/memory.limit_in_bytes": "1048576\n",
            "sys/fs/cgroup/memory/memory.limit_in_bytes": "9223372036854771712\n",
        },
    ],
)
def test_the_machine_is_no_larger_than_its_control_groups(tmp_path, files):
    for name, text in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text)
    amounts = this_machine(2, tmp_path).allocatable
    assert (amounts[CPU], amounts[MEMORY], amounts[GPU]) == (500, 2**20, 2)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="only Linux has affinity")
def test_the_machine_has_the_cpus_that_the_agent_may_use(tmp_path):
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert this_machine(0, tmp_path).allocatable[CPU] == 1000
    finally:
        os.sched_setaffinity(0, allowed)


def test_a_port_is_neither_in_use_nor_another_attempts(tmp_path, monkeypatch):
    with socket.create_server(("127.0.0.1", 0)) as server:
        port = server.getsockname()[1]
        monkeypatch.setattr(ports, "_PORTS", range(port, port + 1))
        chooser = ports.Ports(tmp_path)
        with pytest.raises(OSError, match="no port"):
            chooser.choose("a")
    assert chooser.choose("a") == port
    with pytest.raises(OSError, match="no port"):
        chooser.choose("b")
    chooser.release("a")
    assert chooser.choose("b") == port
    chooser.close()


@pytest.fixture
def open_home():
    """A home whose token anyone can read, which pytest's own folders would prevent."""
    with tempfile.TemporaryDirectory() as name:
        home = Path(name)
        (home / "token").write_text("secret")
        (home / "token").chmod(0o644)
        home.chmod(0o755)
        yield home


@root_only
async def test_a_pod_run_as_another_user_cannot_read_the_home(open_home, monkeypatch):
    monkeypatch.setenv("ROOTS_SECRET", "secret")
    nobody = pwd.getpwnam("nobody")
    cluster = await LocalCluster(open_home, "east", account=other_account("nobody", open_home)).open()
    script = f"echo $(id -u) $(id -G) $USER $ROOTS_SECRET > /dev/stdout; cat {open_home}/token"
    report = await cluster.finish(assignment("a", script))
    await cluster.backend.close()
    identity, refusal = logs(report)[0].splitlines()
    assert identity == f"{nobody.pw_uid} {nobody.pw_gid} nobody"
    assert "Permission denied" in refusal and report.pods[0].exit_code == 1


@root_only
def test_a_user_who_could_read_the_home_is_refused(tmp_path):
    os.chown(tmp_path, pwd.getpwnam("nobody").pw_uid, -1)
    for user in ("root", "nobody"):
        with pytest.raises(Invalid, match="could read"):
            other_account(user, tmp_path)
