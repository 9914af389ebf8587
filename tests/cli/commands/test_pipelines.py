"""Pipelines and sweeps as users drive them, with real processes."""

import json

from dispatcher.formats.scenario import read_scenario
from dispatcher.simulation.simulator import Simulation


def test_a_failed_copy_is_rerun_and_its_pipeline_is_exported(run, service, tmp_path):
    script = f'echo "$(lr) $seed $DISPATCHER_COPY"; test $DISPATCHER_COPY != 1 -o -e {tmp_path}/mended'
    grid = {"matrix": {"lr": ["0.10"], "seed": [7, 8, 9]}, "maxRunning": 2}
    file = service.write(
        "pipeline.yaml",
        [
            {"name": "scan", "podSets": [{"command": ["sh", "-c", script]}], **grid},
            {"name": "digest", "after": ["scan"], "podSets": [{"command": ["true"]}]},
        ],
    )
    assert "Copy 2: lr=0.10, seed=9" in run("inspect", file).stdout
    assert "scan-2 would wait: Throttled" in run("submit", "--dry-run", file).stdout
    first = run.json("submit", "--wait", file, code=1)
    assert [job["state"] for job in first] == ["Succeeded", "Failed", "Succeeded", "Cancelled"]
    summary = " ".join(run("sweep", "scan", "--state", "failed").stdout.split())
    assert "3 copies, at most 2 at a time: 2 Succeeded, 1 Failed" in summary
    assert summary.endswith(f"lr seed 1 {first[1]['id']} Failed PodFailed east 0.10 8")

    (tmp_path / "mended").touch()
    again = run.json("rerun", "-l", "sweep=scan", "--failed")
    assert [job["name"] for job in again] == ["scan-1", "digest"]
    run("wait", "-l", "sweep=scan")
    run("wait", "digest")
    assert run("logs", "scan-1").stdout == "0.10 8 1\n"
    assert "lr=0.10, seed=8" in run("show", "scan-1").stdout
    assert run.json("sweep", "scan")["counts"] == {"Succeeded": 3}
    assert "No failed job" in run("rerun", "-l", "sweep=scan", "--failed").stderr

    scenario = read_scenario(
        service.client.export(since=service.client.get(first[0]["id"]).submitted_at).encode(), "export"
    )
    replayed = [job for job in Simulation(scenario).run().jobs if job.name.startswith(("scan", "digest"))]
    *copies, cancelled, rerun, digest = replayed
    assert copies[2].attempts[0].start >= min(copy.attempts[0].end for copy in copies[:2])
    assert (cancelled.state, cancelled.attempts) == ("Cancelled", [])
    assert digest.attempts[0].start >= rerun.attempts[0].end


def test_run_detaches_and_waits_for_other_jobs(run, service):
    first = run("run", "--detach", "--name", "nap", "sleep", "600").stdout.strip()
    second = json.loads(run("run", "-d", "-o", "json", "--after", f"{first}:ended", "true").stdout)
    assert second["reason"] == "WaitingForJobs"
    assert f"it waits until nap ({first}) has ended" in run("why", second["id"]).stdout
    assert "--after: no job or sweep" in run("run", "-d", "--after", "nobody", "true", code=2).stderr
    run("cancel", first)
    run("wait", second["id"])
