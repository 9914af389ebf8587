"""How pods start, end and are stopped."""

import sys
from dataclasses import replace

import pytest

from dispatcher.model.reports import AttemptReport
from dispatcher.model.resources import CPU, NOTHING, PODS
from dispatcher.model.states import Outcome, Reason
from tests.support.assignments import WAIT_FOR_GO, assignment, grown, is_alive, line_in, shrunk, until
from tests.support.local_clusters import logs

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands over orphans")
READY = "echo $$$$ > ready-$RANK"
POLITE = f"trap 'exit 0' TERM; {READY}; {WAIT_FOR_GO}"


def result(report):
    return report.outcome, report.reason, [pod.exit_code for pod in report.pods]


async def test_a_gangs_pods_find_each_other(cluster, tmp_path):
    program = """if True:
        import os, socket, time
        address = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])
        if os.environ["RANK"] == "0":
            print(socket.create_server(address).accept()[0].recv(9).decode())
        else:
            while (peer := socket.socket()).connect_ex(address):
                time.sleep(0.01)
            peer.send(b"hello")
    """
    report = await cluster.finish(assignment("a", (sys.executable, "-S", "-c", program), tmp_path, pods=2))
    assert result(report) == (Outcome.SUCCEEDED, None, [0, 0])
    assert report.running and logs(report) == ["hello\n", ""]


async def test_a_pod_gets_its_variables(cluster, tmp_path):
    env = {"EPOCHS": "três", "CUDA_VISIBLE_DEVICES": "3", "DISPATCHER_POD": "9"}
    job = replace(
        assignment("a", ("env", "A=$(EPOCHS)/$(RANK)"), tmp_path, pods=2, env=env), number=3, copy=4
    )
    variables = dict(line.partition("=")[::2] for line in logs(await cluster.finish(job))[1].splitlines())
    expected = {
        "A": "três/1",
        "PWD": str(tmp_path),
        "DISPATCHER_JOB_ID": "job-a",
        "DISPATCHER_ATTEMPT": "3",
        "DISPATCHER_COPY": "4",
        "DISPATCHER_SET": "worker",
        "DISPATCHER_POD": "1",
        "DISPATCHER_NODE": job.pods[1].node,
        "RANK": "1",
        "WORLD_SIZE": "2",
        "MASTER_ADDR": "127.0.0.1",
        "PET_NODE_RANK": "1",
        "PET_NNODES": "2",
        "LOCAL_RANK": "0",
        "PET_NPROC_PER_NODE": "1",
        "PET_MASTER_ADDR": "127.0.0.1",
        "PET_MASTER_PORT": variables["MASTER_PORT"],
        "CUDA_VISIBLE_DEVICES": "",
    }
    assert {name: variables[name] for name in expected} == expected


async def test_without_the_submitters_directory_it_runs_in_the_users_home(
    open_cluster, tmp_path, monkeypatch
):
    monkeypatch.setenv("HOME", str(tmp_path))
    cluster = await open_cluster()
    [log] = logs(await cluster.finish(assignment("a", ("pwd",), tmp_path / "missing")))
    note, directory = log.splitlines()
    assert f"so it runs in {tmp_path};" in note and directory == str(tmp_path)


async def test_the_log_keeps_all_output_in_order(cluster):
    report = await cluster.finish(assignment("a", "seq 100000; echo error > /dev/stderr; printf end"))
    assert logs(report) == ["".join(f"{n}\n" for n in range(1, 100_001)) + "error\nend"]


@linux_only
async def test_a_pod_inherits_no_descriptor_and_no_ignored_signal(cluster):
    script = "ls /proc/$$$$/fd; yes | head -n 1; cat"
    assert logs(await cluster.finish(assignment("a", script, gpus=1))) == ["0\n1\n2\ny\n"]


@pytest.mark.parametrize(
    ("ending", "code", "message"),
    [
        ("exit 3", 3, "pod worker-1 exited with code 3"),
        ("kill -9 0", 137, "pod worker-1 was ended by signal 9"),
    ],
)
async def test_one_failed_pod_stops_its_gang(cluster, tmp_path, ending, code, message):
    script = f"if [ $RANK = 0 ]; then touch go; exec sleep 600; fi; {WAIT_FOR_GO}; {ending}"
    report = await cluster.finish(assignment("a", script, tmp_path, pods=2))
    assert result(report) == (Outcome.FAILED, Reason.POD_FAILED, [143, code])
    assert report.message.startswith(message)


@pytest.mark.parametrize(
    ("command", "code", "cause"),
    [("no-such-program", 127, "No such file"), ("./data", 126, "Permission denied")],
)
async def test_a_command_that_cannot_start_fails_with_the_cause(cluster, tmp_path, command, code, cause):
    (tmp_path / "data").touch()
    report = await cluster.finish(assignment("a", (command,), tmp_path))
    assert result(report) == (Outcome.FAILED, Reason.POD_FAILED, [code])
    for text in (report.message, report.pods[0].message, logs(report)[0]):
        assert f"cannot run '{command}': {cause}" in text


async def test_what_a_local_cluster_cannot_run_is_refused(cluster):
    manifest = assignment("b", "true", manifests=("{}",))
    for job, reason, cause in [
        (assignment("a", ()), Reason.INVALID, "podSets[0].command"),
        (manifest, Reason.INVALID, "manifests"),
        (assignment("c", ("$(A)" * 999,), env={"A": "x" * 99_999}, gpus=1), Reason.INVALID, "too long"),
        (assignment("d", "true", node="removed"), Reason.DISPLACED, "removed"),
    ]:
        report = await cluster.finish(job)
        assert result(report) == (Outcome.REFUSED, reason, []) and cause in report.message


async def test_exit_0_after_our_sigterm_is_no_success(cluster, tmp_path):
    await cluster.backend.run(assignment("a", POLITE, tmp_path))
    await line_in(tmp_path / "ready-0")
    await cluster.backend.stop("a")
    assert result(await cluster.gone("a")) == (None, None, [0])


async def test_sigkill_follows_the_grace(cluster, tmp_path):
    await cluster.backend.run(assignment("a", f"trap '' TERM; {READY}; sleep 600", tmp_path, grace=0.1))
    await line_in(tmp_path / "ready-0")
    await cluster.backend.stop("a")
    assert result(await cluster.gone("a")) == (None, None, [137])


async def test_a_child_keeps_its_grace_when_its_shell_dies_at_once(cluster, tmp_path):
    # The innermost process says that it is ready, since one that has only just been forked loses a signal.
    script = f"(trap '{WAIT_FOR_GO}; echo saved; exit' TERM; ({READY}; exec sleep 600) & wait); true"
    await cluster.backend.run(assignment("a", script, tmp_path))
    shell = await line_in(tmp_path / "ready-0")
    await cluster.backend.stop("a")
    await until(lambda: not is_alive(shell))
    assert not cluster.view.reports["a"].gone
    (tmp_path / "go").touch()
    assert logs(await cluster.gone("a")) == ["saved\n"]


@pytest.mark.parametrize("prefix", ["", pytest.param("setsid env -i", marks=linux_only)])
async def test_children_that_are_left_behind_are_ended(cluster, tmp_path, prefix):
    script = f"{prefix} sh -c \"trap '' TERM; touch go; exec sleep 600\" & echo $!; {WAIT_FOR_GO}"
    report = await cluster.finish(assignment("a", script, tmp_path, grace=0.1))
    assert report.outcome is Outcome.SUCCEEDED and not is_alive(logs(report)[0])


async def test_a_stop_for_an_unknown_attempt_keeps_a_late_run_from_starting(open_cluster, tmp_path):
    cluster = await open_cluster()
    await cluster.backend.stop("a")
    await cluster.backend.close()
    cluster = await open_cluster()
    assert await cluster.finish(assignment("a", "touch ran", tmp_path)) == AttemptReport("a", gone=True)
    assert not (tmp_path / "ran").exists()


async def test_a_gang_grows_and_shrinks_and_still_succeeds(cluster, tmp_path):
    job = assignment("a", f"echo $WORLD_SIZE $MASTER_PORT; {READY}; {WAIT_FOR_GO}", tmp_path)
    await cluster.backend.run(job)
    await cluster.backend.run(job := grown(job, 1, 1))
    await line_in(tmp_path / "ready-1")
    await cluster.backend.run(shrunk(job, 1))
    report = await cluster.report("a", lambda report: report.pods[1].gone)
    assert report.running and report.outcome is None and not report.pods[0].gone
    assert report.pods[1].exit_code == 143

    await cluster.backend.run(grown(replace(job, pods=job.pods[:1]), 2, 1))
    (tmp_path / "go").touch()
    report = await cluster.gone("a")
    assert result(report) == (Outcome.SUCCEEDED, None, [0, 0])
    port = logs(report)[0].split()[1]
    assert logs(report) == [f"1 {port}\n", f"2 {port}\n2 {port}\n"]


async def test_pods_that_the_dispatcher_no_longer_lists_are_forgotten(cluster, open_cluster, tmp_path):
    job = assignment("a", WAIT_FOR_GO, tmp_path)
    await cluster.backend.run(job)
    for serial in range(1, 4):
        await cluster.backend.run(larger := grown(job, serial, 1))
        await cluster.backend.run(shrunk(larger, serial))
        report = await cluster.report("a", lambda report: report.pods[-1].gone)
        assert [pod.serial for pod in report.pods] == [0, serial]
    assert {path.name.split(".")[0] for path in cluster.record("a", "").iterdir()} == {"plan", "0", "3"}
    await cluster.backend.close()
    cluster = await open_cluster()
    (tmp_path / "go").touch()
    assert (await cluster.gone("a")).outcome is Outcome.SUCCEEDED


async def test_a_pod_that_was_released_before_it_started_never_starts(cluster, tmp_path):
    job = assignment("a", f"touch ran-$RANK; {WAIT_FOR_GO}", tmp_path, pods=2)
    await cluster.backend.run(shrunk(job, 1))
    assert cluster.view.reports["a"].pods[1].gone
    await cluster.backend.run(job)
    (tmp_path / "go").touch()
    assert result(await cluster.gone("a")) == (Outcome.SUCCEEDED, None, [0, None])
    assert not (tmp_path / "ran-1").exists()


async def test_a_finished_gang_is_not_grown(cluster, tmp_path):
    job = assignment("a", "touch ran-$RANK", tmp_path)
    report = await cluster.finish(job)
    assert await cluster.finish(grown(job, 1, 1)) == report
    assert not (tmp_path / "ran-1").exists()


async def test_only_pods_without_a_booking_count_as_used(cluster, tmp_path):
    await cluster.backend.run(assignment("a", WAIT_FOR_GO, tmp_path, pods=2))
    assert cluster.view.nodes["node"].used == NOTHING
    cluster.backend.set_unbooked({"a"})
    assert [node.used for node in cluster.view.nodes.values()] == [{CPU: 2000, PODS: 2}, NOTHING]
    (tmp_path / "go").touch()
    await cluster.gone("a")
    assert cluster.view.nodes["node"].used == NOTHING


async def test_a_lost_pod_is_killed_but_not_another_agents_pod_of_the_same_id(open_cluster, tmp_path):
    mine, theirs = await open_cluster("mine"), await open_cluster("theirs")
    pids = []
    for name, each in (("mine", mine), ("theirs", theirs)):
        await each.backend.run(assignment("a", f"echo $$$$ > {name}; {WAIT_FOR_GO}", tmp_path))
        pids.append(int(await line_in(tmp_path / name)))
    mine.supervisor("a").kill()
    await mine.gone("a")
    assert [is_alive(pid) for pid in pids] == [False, True]
