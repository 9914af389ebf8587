import json
import os
import pty
import subprocess
import sys
from contextlib import suppress
from html.parser import HTMLParser
from pathlib import Path

import pytest
from click.testing import CliRunner

from dispatcher.cli.root import root
from tests.support.scenarios import GPU, cluster, job, nodes, pods

EXAMPLE = Path(__file__).parents[2] / "examples" / "scenario.yaml"

PREEMPTION = {
    "clusters": [cluster("c", nodes(gpu=2))],
    "jobs": [
        job("low", pods(gpu=2), runtime=100, grace=10),
        job("high", pods(gpu=1), runtime=50, submit=40, priority=1),
    ],
}


@pytest.fixture
def simulate(tmp_path):
    def run(scenario, *options, name="scenario.json"):
        (tmp_path / name).write_text(json.dumps(scenario))
        return CliRunner().invoke(root, ["simulate", str(tmp_path / name), *map(str, options)])

    return run


def test_the_timeline_and_the_summary_of_a_preemption(simulate):
    result = json.loads(simulate(PREEMPTION, "-o", "json").stdout)
    first, second = result["jobs"][0]["attempts"]
    assert first == {
        "cluster": "c",
        "flavor": None,
        "start": 0,
        "end": 40,
        "outcome": "preempted",
        "pods": [{"set": "p", "node": "n-0", "flavor": None, "start": 0, "end": 50}],
    }
    assert (second["start"], second["end"], second["outcome"]) == (100, 200, "succeeded")
    summary = result["summary"]
    assert (summary["duration"], summary["states"], summary["evictions"]) == (200, {"Succeeded": 2}, 1)
    assert (summary["wait"]["mean"], summary["delay"]["mean"]) == (5, 55)
    assert (summary["utilisation"][GPU], summary["lostWork"]) == pytest.approx((350 / 400, 100 / 350))
    assert [(queue["name"], queue["jobs"]) for queue in summary["queues"]] == [("default", 2)]


@pytest.mark.parametrize(
    ("until", "states"),
    [
        ("0", [("Running", None), ("Pending", None)]),
        ("45s", [("Stopping", "Preempted"), ("Pending", "WaitingForVictims")]),
        ("50", [("Pending", "NoRoom"), ("Running", None)]),
    ],
)
def test_until_shows_things_as_they_then_stand(simulate, until, states):
    result = json.loads(simulate(PREEMPTION, "--until", until, "-o", "json").stdout)
    assert [(story["state"], story["reason"]) for story in result["jobs"]] == states


def test_a_job_that_outlasts_its_limit_fails_after_its_retries(simulate):
    scenario = {**PREEMPTION, "jobs": [job("j", pods(), runtime=99, timeLimit=10, grace=2, retries=1)]}
    [story] = json.loads(simulate(scenario, "-o", "json").stdout)["jobs"]
    assert (story["state"], story["reason"]) == ("Failed", "TimeLimit")
    assert [(a["start"], a["end"], a["pods"][0]["end"]) for a in story["attempts"]] == [
        (0, 10, 12),
        (13, 23, 25),
    ]


def test_the_table_names_the_jobs_that_are_left_waiting(simulate):
    output = simulate({**PREEMPTION, "jobs": [job("huge", pods(gpu=3), runtime=1)]}).stdout
    assert output.splitlines()[-1].split() == ["huge", "default", "NeverFits"]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"jobs": [job("j", pods())]}, "jobs[0].runtime"),
        ({"queues": [{"name": "a", "parent": "b"}]}, "queues[0].parent"),
        ({"queues": [{"name": "default", "maxPriority": 0}]}, "jobs[1].priority"),
        ({"events": [{"at": 1, "cluster": "x", "action": "cordon"}]}, "events[0].cluster"),
    ],
)
def test_a_bad_scenario_is_exit_2_and_names_the_file_and_the_field(simulate, change, named):
    result = simulate({**PREEMPTION, **change})
    assert (result.exit_code, result.stdout) == (2, "")
    assert "scenario.json" in result.stderr and named in result.stderr


def test_the_same_scenario_gives_the_same_bytes_in_every_process(tmp_path):
    outputs = set()
    for seed in "12":
        command = [
            sys.executable,
            "-m",
            "dispatcher",
            "simulate",
            EXAMPLE,
            "-o",
            "json",
            "--report",
            tmp_path / "r",
        ]
        done = subprocess.run(
            command, capture_output=True, check=True, env={**os.environ, "PYTHONHASHSEED": seed}
        )
        outputs.add((done.stdout, (tmp_path / "r").read_bytes()))
    assert len(outputs) == 1


def test_a_terminal_gets_a_progress_bar():
    ours, theirs = pty.openpty()
    command = [sys.executable, "-m", "dispatcher", "simulate", EXAMPLE, "--until", "1h"]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=theirs, env={**os.environ, "TERM": "xterm"}
    ):
        os.close(theirs)
        shown = b""
        with suppress(OSError):  # A closed terminal raises this instead of returning nothing.
            while chunk := os.read(ours, 4096):
                shown += chunk
    os.close(ours)
    assert b"Jobs finished" in shown


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.text = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.text.append(data.strip())

    def paths(self, kind):
        return [attrs["d"] for tag, attrs in self.tags if tag == "path" and attrs["class"] == kind]


def test_the_report_draws_what_happened_loads_nothing_and_keeps_names_as_text(simulate, tmp_path):
    name = "<img src=x>.json"
    assert simulate(PREEMPTION, "--report", tmp_path / "r.html", name=name).exit_code == 0
    page = Page((tmp_path / "r.html").read_text(encoding="utf-8"))
    assert f"Simulation of {name}" in page.text
    assert not [tag for tag, attrs in page.tags if tag == "script" or {"src", "href"} & attrs.keys()]
    # Full, half full from 50 s to 100 s, and full again, on a plot of 440 by 150 with 8% of headroom.
    assert page.paths("area")[0] == "M0,11.1H110.0V80.6H220.0V11.1H440V150H0Z"
    assert len(page.paths("line")) == 2
    assert {"1", "2 to 3", "28.57%"} <= set(page.text)


@pytest.mark.parametrize(
    "scenario", [{"clusters": [{"name": "bare"}]}, {"jobs": [job("j", pods(), runtime=1)]}]
)
def test_a_scenario_in_which_nothing_runs_still_has_a_report(simulate, tmp_path, scenario):
    assert simulate(scenario, "--report", tmp_path / "r.html").exit_code == 0
    assert "Waits by job size" in Page((tmp_path / "r.html").read_text(encoding="utf-8")).text


def test_the_report_never_overwrites_the_scenario(simulate, tmp_path):
    assert simulate(PREEMPTION, "--report", tmp_path / "scenario.json").exit_code == 2
    assert json.loads((tmp_path / "scenario.json").read_text()) == PREEMPTION


def test_a_slip_in_the_fleet_is_a_warning_beside_the_result(simulate):
    result = simulate({**PREEMPTION, "queues": [{"name": "q", "guarantee": {"gpu": 1}}]}, "-o", "json")
    assert "did you mean 'nvidia.com/gpu'?" in result.stderr
    assert [each["user"] for each in json.loads(result.stdout)["jobs"]] == ["scenario"] * 2
