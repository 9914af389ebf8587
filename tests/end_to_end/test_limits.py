"""Limits and accounts, through the commands."""

import csv
import os
import re
import sys
from pathlib import Path

import pytest

from dispatcher.client import Client, Scope
from tests.support.live import cluster, wait_for
from tests.support.nvidia_smi import BUSY, NvidiaSmi

HOG = "import time; held = b'x' * 2**27; time.sleep(60)"


@pytest.mark.skipif(
    Path("/sys/fs/cgroup/cgroup.controllers").exists(), reason="it would move the tests to a cgroup"
)
def test_up_enforces_a_queues_default_memory_and_says_how(fresh):
    up = fresh.up({"queues": [{"name": "default", "defaultRequests": {"memory": "32Mi"}}]}, "--enforce")
    job = fresh.client.submit({"name": "hog", "podSets": [{"command": [sys.executable, "-c", HOG]}]})[0]
    [node] = fresh.client.nodes()
    assert node.enforcement["memory"] in ("cgroups-v1", "polling")
    assert f"memory={node.enforcement['memory']}" in fresh.run("nodes").stdout
    assert "limiting pods' memory by" in up.log
    fresh.wait_until(job.id, "Failed", "OutOfMemory")
    assert "it asked for 32Mi, and its peak was" in fresh.client.get(job).message


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can change user")
def test_a_job_runs_as_its_token_or_says_why_it_cannot(fresh):
    fresh.serve()
    fresh.agent(cluster("lab"), "--run-as-submitter")
    created = fresh.run("token", "create", "nobody", "--queue", "default")
    assert "Unix account nobody" in created.stderr
    spec = {"name": "who", "podSets": [{"command": ["id", "-un"]}]}
    with Client(fresh.address, created.stdout.strip(), ca="", insecure=False) as client:
        client.wait(job := client.submit(spec)[0])
        assert b"".join(chunk.data for chunk in client.logs(job)) == b"nobody\n"
    token = fresh.client.create_token("no-such-person", Scope(queues=("default",)))
    with Client(fresh.address, token, ca="", insecure=False) as client:
        job = client.submit(spec)[0]
        wait_for(lambda: "there is no user 'no-such-person'" in client.get(job).message)


def test_gpus_are_named_measured_and_cordoned_and_an_idle_job_is_stopped(fresh):
    smi = NvidiaSmi(fresh.folder / "bin")
    smi.set(0, BUSY)
    fresh.environment["PATH"] = smi.path
    fresh.environment.pop("CUDA_VISIBLE_DEVICES", None)
    fresh.up({"queues": [{"name": "default", "idleLimit": "1s"}]})
    pods = [{"command": ["sleep", "60"], "requests": {"cpu": "100m", "nvidia.com/gpu": 1}}]
    for name in ("busy", "idle"):
        fresh.wait_until(fresh.client.submit({"name": name, "podSets": pods})[0].id, "Running")
    smi.set(2, "lost")
    wait_for(lambda: "GPU 2 is cordoned by dispatcher: nvidia-smi says" in fresh.client.nodes()[0].message)
    wait_for(lambda: fresh.client.top("busy")[0].used)
    assert re.search(r"busy .* [\d.]+/0.1 +[\d.]+[KM]i/- +0:87% +2Gi", fresh.run("top").stdout)
    assert re.search(r"GPUS.*\n +main-0 +\S+ +1 ", fresh.run("show", "idle").stdout)
    header, row = csv.reader(fresh.run("usage", "-o", "csv").stdout.splitlines())
    assert 0 < int(row[header.index("nvidia.com/gpu used %")]) <= 87
    fresh.wait_until("idle", "Failed", "IdleLimit")
    assert fresh.json("top")[0]["gpus"] == [
        {"index": "0", "utilization": 87, "memory": 2**31, "shared": False}
    ]
