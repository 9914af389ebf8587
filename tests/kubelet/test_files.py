"""Uploads, outputs and whole logs, with real containers."""

import hashlib
import os
import subprocess

import pytest

from tests.kubelet.rig.cluster import SLOTS_PER_NODE
from tests.kubelet.test_jobs import IDLE, batch_job, job_file, logs, wait_until_started
from tests.support.file_fleet import contents, tree
from tests.support.live import cluster as local_cluster


def downloaded(fleet, job, folder):
    fleet.run("download", job.id, folder)
    return contents(folder)


def test_an_upload_is_the_working_directory_and_the_whole_log_outlasts_the_pod(fleet, east, tmp_path):
    weights, long_name = os.urandom(9 * 2**20 + 1), "naïve-" + "x" * 150
    # The lines are few and long, because a busy containerd drops what it has not logged at an exit.
    code = tree(
        tmp_path,
        {"run.sh": "#!/bin/sh\ncat lib/up; md5sum weights; echo lib/*; seq 2000 | xargs printf '%01000d\\n'"},
    )
    tree(code, {"weights": weights, "a": "linked\n", f"lib/{long_name}": ""})
    (code / "lib/up").symlink_to("../a")
    (code / "run.sh").chmod(0o755)
    job = fleet.submit(job_file("plain", "./run.sh", upload=str(code)))
    fleet.wait_until(job, "Succeeded")
    assert east.pods() == []
    shown = fleet.run("logs", job.id)
    expected = ["linked", f"{hashlib.md5(weights).hexdigest()}  weights", f"lib/{long_name} lib/up"]
    lines = shown.stdout.splitlines()
    wrong = next(
        ((number, line) for number, line in enumerate(lines[3:], 1) if line != f"{number:01000}"), None
    )
    assert (lines[:3], wrong, len(lines), shown.stderr) == (expected, None, 2_003, "")
    assert list(map(int, logs(fleet, job, "--tail", 1500).split())) == list(range(501, 2_001))


def test_a_failed_job_of_another_user_saves_all_that_stays_within_its_folder(fleet, tmp_path):
    script = """
        umask 077; echo changed >> out/old; mkdir -p deep/er; echo $(id -u) > deep/er/id; echo no > deep/other
        ln out/old out/twin; ln -s $PWD/deep/er/id out/latest; ln -s /etc/hostname out/host; ln -s /etc door
        exit 3
    """
    context = {"runAsUser": 1234, "runAsNonRoot": True, "capabilities": {"drop": ["ALL"]}}
    document = batch_job("unprivileged", script, securityContext=context)
    options = {
        "upload": tree(tmp_path / "code", {"out/old": "old\n"}),
        "outputs": "out,deep/er,door/hostname,absent",
    }
    document["metadata"]["annotations"] = {f"multicluster-dispatcher/{k}": str(v) for k, v in options.items()}
    job = fleet.submit(document)
    [attempt] = fleet.wait_until(job, "Failed", "PodFailed").attempts
    assert attempt.pods[0].message.endswith(
        "'out/host' is a link that leads out of the folder; "
        "'absent' does not exist; door/hostname is behind a link"
    )
    assert downloaded(fleet, job, tmp_path / "saved") == {
        **dict.fromkeys(("out/old", "out/twin"), "old\nchanged\n"),
        "out/latest": "-> ../deep/er/id",
        "deep/er/id": "1234\n",
    }


def test_an_evicted_gang_resumes_from_what_each_pod_saved_even_if_it_had_to_be_killed(fleet, tmp_path):
    script = f"""
        if [ -e step ]; then echo resumed `cat step`; echo finished > step; exit; fi
        echo stubborn > step
        if [ $RANK = 0 ]; then trap 'sleep 1; echo polite > step; exit 143' TERM; else trap '' TERM; fi
        {IDLE}
    """
    victim = fleet.submit(job_file("victim", script, 2, SLOTS_PER_NODE, outputs=["step"], grace="4s"))
    wait_until_started(fleet, victim, pods=2)
    fleet.wait_until(fleet.submit(job_file("claimant", "true", priority=10)), "Succeeded")
    done = fleet.wait_until(victim, "Succeeded")
    assert fleet.outcomes(victim) == ["preempted", "succeeded"]
    assert [pod.message for attempt in done.attempts for pod in attempt.pods] == [""] * 4
    assert logs(fleet, victim) == "[main-0] resumed polite\n[main-1] resumed stubborn\n"
    assert downloaded(fleet, victim, tmp_path) == {f"main-{n}/step": "finished\n" for n in (0, 1)}


def test_a_drained_pod_s_outputs_wait_for_its_agent_and_go_to_a_local_cluster(fleet, east, cluster):
    script = f"[ ! -e step ] || exec cat step; trap 'echo checkpoint > step; exit 143' TERM; {IDLE}"
    document = job_file("mover", script, outputs=["step"], preferClusters=["east"])
    del document["podSets"][0]["requests"]
    job = fleet.submit(document)
    wait_until_started(fleet, job)
    [node] = fleet.planned_nodes(job)
    lab = fleet.agent(local_cluster("lab"))
    fleet.client.cordon("east")
    east.agent.stop()
    try:
        with pytest.raises(subprocess.CalledProcessError):
            cluster.kubectl("drain", node, "--force", "--delete-emptydir-data", "--timeout=5s")
        assert "deletionTimestamp" in east.pods()[0]["metadata"]
        east.start_agent()
        done = fleet.wait_until(job, "Succeeded")
        assert [(each.cluster, each.reason) for each in done.attempts] == [
            ("east", "Disrupted"),
            ("lab", None),
        ]
        assert logs(fleet, job) == "checkpoint\n"
    finally:
        if east.agent.poll() is not None:
            east.start_agent()
        cluster.kubectl("uncordon", node)
        fleet.client.uncordon("east")
        lab.stop()


def test_outputs_past_the_limit_are_refused_by_name_and_do_not_hold_the_pod(fleet):
    job = fleet.submit(job_file("hoarder", "echo > small; truncate -s 101G huge", outputs=["."]))
    [attempt] = fleet.wait_until(job, "Succeeded").attempts
    assert "were not saved: outputs: takes 101 GiB" in attempt.pods[0].message
    assert "the largest files are 'huge' (101 GiB)" in fleet.run("download", job.id, code=1).stderr
