"""`usage`, `export` and `simulate`, after jobs have really run."""

import csv
import json
from unittest.mock import ANY

import pytest
from click.testing import CliRunner

from dispatcher.cli.root import root
from tests.support.live import LiveService, cluster

LABELS = ["=cmd|' /C calc'!A0", " @SUM(1)", "\x1b[2J\r-1", 'a;=1,"b"']


@pytest.fixture(scope="module")
def service(tmp_path_factory):
    """Two queues take turns on two clusters of one CPU each."""
    with LiveService(tmp_path_factory.mktemp("accounting")) as service:
        queues = [{"name": name, "minRuntime": "1h"} for name in ("a", "b")]
        service.up({"clusters": [cluster("east", cpu=1), cluster("west", cpu=1, cost=2)], "queues": queues})
        turns = [
            service.job(f"{queue}-{n}", script=f"sleep {seconds}", queue=queue, clusters=["east"])
            for queue, seconds in (("a", 0.1), ("b", 0.7))
            for n in range(2)
        ]
        labelled = [service.job(f"c-{n}", script="true", labels={"project": v}) for n, v in enumerate(LABELS)]
        for batch in (turns, labelled[:2], labelled[2:]):
            service.client.wait(service.client.submit(batch))
        yield service


@pytest.fixture
def run(service):
    def run(*arguments, code=0, input=None):
        variables = {**service.environment, "DISPATCHER_TOKEN": None, "DISPATCHER_CA": None}
        result = CliRunner(env=variables).invoke(root, arguments, input, catch_exceptions=False)
        assert result.exit_code == code, result.stderr
        return result

    return run


def test_a_table_json_and_csv_tell_the_same_hours(service, run):
    attempts = [service.client.get(name).attempts[0] for name in ("a-0", "a-1")]
    row, *_ = rows = json.loads(run("usage", "-o", "json").stdout)["rows"]
    hours = row["resourceHours"]["pods"]
    assert 0.2 <= hours * 3600 <= sum(attempt.ended_at - attempt.admitted_at for attempt in attempts) + 0.001
    assert row == {
        "name": "a",
        "jobs": 2,
        "resourceHours": pytest.approx({"cpu": hours * 1000, "pods": hours}),
        "usedHours": ANY,  # Pods this short may or may not have been measured.
        "measuredHours": ANY,
    }
    header, first, *_ = csv.reader(run("usage", "--since", "1h", "-o", "csv").stdout.splitlines())
    measured = sorted({name for each in rows for name in each["usedHours"]})
    use = [f"{name} {title}" for name in measured for title in ("used", "used %")]
    assert header == ["queue", "jobs", "cpu core-hours", "pods hours", *use]
    assert float(first[2]) == pytest.approx(hours, abs=1e-6)
    assert run("usage", "--by", "user").stdout.splitlines()[1].split()[:2] == ["admin", "8"]


def test_formulas_and_escapes_stay_text(run):
    rows = csv.reader(run("usage", "--by", "label:project", "-o", "csv").stdout.splitlines())
    assert [row[0] for row in rows] == [
        "project",
        "",
        r"\x1b[2J\r-1",
        "' @SUM(1)",
        f"'{LABELS[0]}",
        LABELS[3],
    ]
    assert r"\x1b[2J\r-1" in run("usage", "--by", "label:project").stdout
    assert run("usage", "--by", "label:=x", code=2).stdout == ""
    assert run("usage", "--by", "label:+x", "-o", "csv").stdout.startswith('"\'+x"')


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (("usage", "--by", "team"), "use queue, user, cluster, flavor or label:KEY"),
        (("usage", "--since", "soon"), "is not a date"),
        (("export", "--since", "1h", "--until", "2h"), "swap them"),
        (("export", "--since", "2999-01-01"), "is in the future"),
    ],
)
def test_bad_input_gets_its_cure(run, arguments, problem):
    assert problem in run(*arguments, code=2).stderr


def test_an_export_simulates_as_it_ran_and_otherwise_with_another_weight(service, run, tmp_path):
    def simulated(scenario):
        return json.loads(run("simulate", "-", "-o", "json", input=scenario).stdout)

    def waits(result):
        return {queue["name"]: queue["wait"]["mean"] for queue in result["summary"]["queues"]}

    text = run("export").stdout
    same = simulated(text)
    assert len(same["jobs"]) == 8
    for job in same["jobs"]:
        real, [attempt] = service.client.get(job["name"]), job["attempts"]
        assert attempt["cluster"] == real.attempts[0].cluster
        assert job["recordedWait"] == pytest.approx(
            real.attempts[0].admitted_at - real.submitted_at, abs=0.002
        )
        assert attempt["start"] - job["submit"] == pytest.approx(job["recordedWait"], abs=0.4)
    assert "recorded -> simulated" in run("simulate", "-", "--report", f"{tmp_path}/r", input=text).stdout
    assert (tmp_path / "r").read_text().count("<td>Recorded</td>") == 3

    scenario = json.loads(run("export", "-o", "json").stdout)
    assert waits(simulated(json.dumps(scenario))) == waits(same)
    *_, last = sorted(same["jobs"][:4], key=lambda job: job["recordedWait"])
    favoured, other = last["queue"], "ab".replace(last["queue"], "")
    next(queue for queue in scenario["queues"] if queue["name"] == favoured)["weight"] = 1000
    changed = simulated(json.dumps(scenario))
    assert waits(changed)[favoured] < waits(same)[favoured] and waits(changed)[other] > waits(same)[other]
    assert changed["summary"]["recordedWait"] == same["summary"]["recordedWait"]
