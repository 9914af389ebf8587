"""`--enforce`, with real processes: in this machine's own cgroups where it allows that, and without any."""

import json
import os
import re
import sys
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import pytest

from agent.local.host import enforcement
from agent.local.host.cgroup_parents import parent_cgroup
from agent.local.host.enforcement import Enforcement, best_enforcement
from agent.local.pods.cgroups import Cgroup
from dispatcher.model.errors import Conflict
from dispatcher.model.resources import CPU, MEMORY, Resources
from dispatcher.model.states import Outcome, Reason
from tests.support.assignments import WAIT_FOR_GO, assignment, line_in, until
from tests.support.local_clusters import kill_pods, logs

MI = 2**20
OWN_CGROUPS = Path("/proc/self/cgroup").read_text()
PYTHON = f"{sys.executable} -I -S -c"
HOG = f"{PYTHON} 'import time; held = b\"x\" * {96 * MI}; time.sleep(60)'"


def asking(job, **requests):
    [pods] = job.spec.pod_sets
    return replace(job, spec=replace(job.spec, pod_sets=(replace(pods, requests=Resources(requests)),)))


@pytest.fixture
def cgroups(home):
    """Enforcement by real cgroups. Afterwards, none of its own may be left."""
    if Path("/sys/fs/cgroup/cgroup.controllers").exists() and not os.environ.get("TEST_CGROUPS_V2"):
        pytest.skip(
            "in cgroups v2 this moves the tests' processes; set TEST_CGROUPS_V2=1 in a delegated scope"
        )
    try:
        parents = {resource: parent_cgroup(resource) for resource in (CPU, MEMORY)}
    except OSError as error:
        pytest.skip(f"this machine refuses cgroups: {error}")
    enforcing = Enforcement(home, parents)
    yield enforcing
    kill_pods(home)
    paths = enforcing.limits("a", 0, Resources({CPU: 1, MEMORY: 1}))
    left = [key for key in ("cpu_cgroup", "memory_cgroup") if Path(paths[key]).exists()]
    for attempt in "ab":
        enforcing.remove_cgroups_of(attempt)
    assert left == []


@pytest.fixture
def no_cgroups(home):
    return Enforcement(home, {})


@pytest.fixture(params=["cgroups", "no_cgroups"])
def either(request):
    return request.getfixturevalue(request.param)


def started(cluster, attempt="a"):
    return json.loads(cluster.record(attempt, "0.started.json").read_text())


async def test_a_command_in_a_pod_is_under_the_pods_limits(open_cluster, either):
    cluster = await open_cluster(enforcement=either)
    await cluster.backend.run(asking(assignment("a", "exec sleep 60"), cpu=1000, memory=48 * MI))
    facts = "cat /proc/{0}/cgroup; grep Cpus_allowed: /proc/{0}/status"
    of_pod = await cluster.exec("a", facts.format("$DISPATCHER_POD_PID"))
    assert await cluster.exec("a", facts.format("self")) == of_pod
    with suppress(Conflict):
        await cluster.exec("a", HOG)
    assert (await cluster.gone("a")).reason is Reason.OUT_OF_MEMORY


async def test_a_pod_over_its_memory_ends_its_gang_with_no_agent(open_cluster, either, tmp_path):
    cluster = await open_cluster(enforcement=either)
    # The shell outlives its child, as a data loader's parent would.
    script = f"{WAIT_FOR_GO}; [ $RANK = 1 ] && {HOG}; sleep 60"
    await cluster.backend.run(asking(assignment("a", script, tmp_path, pods=2), memory=48 * MI))
    await cluster.backend.close()
    (tmp_path / "go").touch()
    await until(cluster.record("a", "0.exited.json").exists)
    report = await (await open_cluster()).gone("a")
    assert (report.outcome, report.reason, report.blamed_nodes) == (Outcome.FAILED, Reason.OUT_OF_MEMORY, ())
    pattern = r"pod worker-1 ran out of memory: it asked for 48Mi, and its peak was ([\d.]+)Mi"
    assert 47 <= float(re.fullmatch(pattern, report.message)[1]) < 120
    assert [pod.message.startswith("ran out") for pod in report.pods] == [False, True]


async def test_memory_that_forked_workers_share_counts_once(open_cluster, either):
    code = f'import os, time; held = b"x" * {32 * MI}; os.fork(); os.fork(); time.sleep(0.8)'
    cluster = await open_cluster(enforcement=either)
    report = await cluster.finish(asking(assignment("a", f"{PYTHON} '{code}'"), memory=80 * MI))
    assert report.outcome is Outcome.SUCCEEDED


async def test_only_what_is_asked_for_is_limited(open_cluster, either, monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)
    cluster = await open_cluster(enforcement=either)
    report = await cluster.finish(
        asking(assignment("a", "echo $OMP_NUM_THREADS; nproc; cat /proc/self/cgroup"))
    )
    assert logs(report) == [f"\n{len(os.sched_getaffinity(0))}\n{OWN_CGROUPS}"]


@pytest.mark.parametrize(
    ("millicores", "env", "threads"), [(250, {}, 1), (3000, {}, 3), (1000, {"OMP_NUM_THREADS": "7"}, 7)]
)
async def test_threads_match_the_cpus_unless_the_job_sets_them(
    open_cluster, no_cgroups, monkeypatch, millicores, env, threads
):
    monkeypatch.setenv("OMP_NUM_THREADS", "64")
    cluster = await open_cluster(enforcement=no_cgroups)
    report = await cluster.finish(asking(assignment("a", "echo $OMP_NUM_THREADS", env=env), cpu=millicores))
    assert logs(report) == [f"{threads}\n"]


async def test_a_busy_pod_is_throttled_below_the_agents_own_cgroup(open_cluster, cgroups, tmp_path):
    cluster = await open_cluster(enforcement=cgroups)
    await cluster.backend.run(asking(assignment("a", "until [ -e go ]; do :; done", tmp_path), cpu=20))
    [group] = map(Cgroup, started(cluster)["cgroups"])
    assert str(Path(group.path).parent) == parent_cgroup(CPU).path
    assert (group.words("cpu.max") or group.words("cpu.cfs_quota_us"))[0] == "2000"
    await until(lambda: (words := group.words("cpu.stat"))[words.index("nr_throttled") + 1] != "0")
    (tmp_path / "go").touch()
    assert (await cluster.gone("a")).outcome is Outcome.SUCCEEDED


async def test_the_next_agent_removes_the_cgroups_of_a_lost_pod(open_cluster, cgroups, tmp_path):
    cluster = await open_cluster(enforcement=cgroups)
    await cluster.backend.run(asking(assignment("a", WAIT_FOR_GO, tmp_path), cpu=500, memory=64 * MI))
    await cluster.backend.close()
    paths = list(map(Path, started(cluster)["cgroups"]))
    cluster.supervisor("a").kill()
    assert paths and all(path.exists() for path in paths)
    await (await open_cluster()).gone("a")
    assert not any(path.exists() for path in paths)


@pytest.mark.skipif(len(os.sched_getaffinity(0)) < 2, reason="it needs two CPUs")
async def test_pinned_pods_get_different_cpus_also_across_a_restart(open_cluster, home, tmp_path):
    seen = []
    for attempt in "ab":
        cluster = await open_cluster(enforcement=Enforcement(home, {}))
        script = f"grep Cpus_allowed_list /proc/self/status | cut -f2 > {attempt}; {WAIT_FOR_GO}"
        await cluster.backend.run(assignment(attempt, script, tmp_path))
        seen.append(int(await line_in(tmp_path / attempt)))
        await cluster.backend.close()
    assert seen[0] != seen[1]


async def test_a_pod_whose_limits_cannot_be_set_does_not_run(open_cluster, home, tmp_path):
    cluster = await open_cluster(enforcement=Enforcement(home, {CPU: Cgroup(str(tmp_path / "gone"))}))
    with pytest.raises(OSError, match="cannot set its limits"):
        await cluster.backend.run(assignment("a", "touch ran", tmp_path))
    assert not (tmp_path / "ran").exists()


def test_the_log_says_what_is_in_force_and_why(home, monkeypatch, caplog):
    def refuse(controller):
        raise PermissionError("not ours")

    monkeypatch.setattr(enforcement, "parent_cgroup", refuse)
    assert sorted(best_enforcement(home).labels.values()) == ["affinity", "polling"]
    assert "memory by polling, since cgroups cannot be used: not ours" in caplog.text
