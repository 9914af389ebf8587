import json
import signal
import subprocess

import pytest

from tests.support.live import DISPATCHER, PATIENCE, wait_for


def test_a_job_that_ends_at_once_loses_no_line_and_nothing_else_is_said(service):
    done = service.run("run", "seq", "-s", "\n", 50_000)
    assert (done.stdout.split(), done.stderr) == ([str(n) for n in range(1, 50_001)], "")


def test_the_exit_code_is_that_of_the_first_pod_to_fail(service):
    script = """
        trap "exit 5" TERM
        if [ $RANK = 0 ]; then touch trapped; while :; do sleep 0.05; done; fi
        until [ -e trapped ]; do sleep 0.05; done; echo giving up; exit 7
    """
    done = service.run("run", "--pods", 2, "--", "sh", "-c", script, code=7)
    assert "[main-1] giving up\n" in done.stdout
    assert "PodFailed" in done.stderr.splitlines()[-1]
    assert [pod.exit_code for pod in service.client.get("sh").attempts[0].pods] == [5, 7]


def test_the_flags_make_the_job(service):
    flags = (
        "--name n --queue vision --priority 3 --cpu 250m --cluster west --time-limit 1h -l a=b --env X=1=2"
    )
    done = service.run(
        "run", *flags.split(), "-o", "json", "sh", "-c", "echo $X $(RANK); kill -9 $$", code=137
    )
    job = json.loads(done.stdout)
    assert [job[key] for key in ("name", "queue", "priority", "labels")] == ["n", "vision", 3, {"a": "b"}]
    assert (job["total"]["resources"], job["attempts"][0]["cluster"]) == ({"cpu": 250}, "west")
    assert service.client.get("n").spec.time_limit == 3600
    assert done.stderr.startswith("1=2 0\n")


def test_a_batch_script_runs_with_a_warning_on_the_nodes_that_were_chosen(service):
    (service.folder / "job.sh").write_text("#!/bin/sh\n#SBATCH -N 1\necho on $DISPATCHER_NODE\n")
    done = service.run("run", "--node", "node-0,other", "--exclude-node", "other", "sh", "job.sh")
    assert done.stdout == "on node-0\n"
    assert "#SBATCH lines in job.sh have no effect" in done.stderr and "come-from-slurm" in done.stderr


@pytest.mark.parametrize("flag", ["--node=other", "--exclude-node=node-0", "--node-selector=disk=ssd"])
def test_it_keeps_off_the_nodes_that_were_not_chosen(service, flag):
    running = service.start("run", flag, "true")
    wait_for(lambda: "is waiting: NeverFits" in running.log)
    assert running.stop(signal.SIGINT) == 130


def test_it_says_why_it_waits_and_ctrl_c_cancels_the_job(service):
    service.client.submit(service.job("hog", cpu=2))
    service.wait_until_running("hog")
    script = "trap 'echo last words; exit' TERM; echo up; while :; do sleep 0.05; done"
    running = service.start("run", "--name", "patient", "--cpu", 2, "sh", "-c", script)
    wait_for(lambda: "is waiting: NoRoom" in running.log)
    service.finish("hog")
    wait_for(lambda: running.output and "has its room on east" in running.log)
    assert running.stop(signal.SIGINT) == 130
    assert running.output.endswith("last words\n")
    assert service.client.get("patient").state == "Cancelled"


def test_sigterm_cancels_a_job_that_still_waits(service):
    running = service.start("run", "--name", "huge", "--gpus", 8, "--request", "example.com/fpga=2", "true")
    wait_for(lambda: "NeverFits" in running.log)
    assert service.client.get("huge").spec.pod_sets[0].requests == {
        "nvidia.com/gpu": 8,
        "example.com/fpga": 2,
    }
    assert running.stop(signal.SIGTERM) == 143
    assert service.client.get("huge").state == "Cancelled"


def test_a_closed_pipe_cancels_the_job(service):
    command = [*DISPATCHER, "run", "--name", "chatty", "sh", "-c", "while :; do echo more; sleep 0.05; done"]
    with subprocess.Popen(command, env=service.environment, stdout=-1, stderr=-1) as running:
        assert running.stdout.readline() == b"more\n"
        running.stdout.close()
        assert (running.wait(PATIENCE), running.stderr.read()) == (141, b"")
    service.wait_until("chatty", "Cancelled")


@pytest.mark.parametrize(
    "flags",
    [("--queue", "visoin"), ("--memory", "2GB"), ("--env", "X"), ("--name", "a/b"), ("--time-limit", "0")],
)
def test_a_bad_flag_is_named_and_nothing_is_submitted(service, run, flags):
    assert flags[0] in run("run", *flags, "true", code=2).stderr.splitlines()[-1]
    assert service.client.jobs() == []
