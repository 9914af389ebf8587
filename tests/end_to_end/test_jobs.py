"""Jobs go from a file to real processes, and back to a result."""

import sqlite3
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.support.live import GATED

# Each other rank sends its number to rank 0, which prints their sum.
MEETING = """
import os, socket, time
rank, size = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
master = (os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"]))
if rank == 0:
    with socket.create_server(master) as server:
        print("sum", sum(server.accept()[0].recv(1)[0] for _ in range(size - 1)))
else:
    while (peer := socket.socket()).connect_ex(master):
        time.sleep(0.02)
    peer.send(bytes([rank]))
"""


def test_a_job_runs_in_the_submitters_folder_on_the_cheaper_cluster(service):
    service.write(
        "hello.yaml", "name: hello\npodSets:\n  - name: main\n    command: [sh, -c, 'echo hi > greeting']\n"
    )
    [job] = service.json("submit", "hello.yaml", "--wait")
    assert (job["name"], job["queue"], job["state"], job["cluster"]) == (
        "hello",
        "default",
        "Succeeded",
        "east",
    )
    assert (service.folder / "greeting").read_text() == "hi\n"


def test_the_pods_of_a_gang_find_each_other(service):
    pods = {"requests": {"cpu": 1}, "command": [sys.executable, "-c", MEETING]}
    service.client.submit(
        {"name": "gang", "podSets": [{"name": "leader", **pods}, {"name": "worker", "count": 3, **pods}]}
    )
    [attempt] = service.wait_until("gang", "Succeeded").attempts
    assert {pod.node for pod in attempt.pods} == {"node-0", "node-1"}
    assert Path(attempt.pods[0].log).read_text() == "sum 6\n"


def test_a_failing_pod_stops_its_gang_and_show_gives_its_code_and_log(service):
    script = f'if [ "$RANK" = 1 ]; then echo broken >&2; exit 7; fi; {GATED}'
    file = service.write("failing.yaml", service.job("failing", count=2, script=script))
    assert "code 7" in service.run("submit", file, "--wait", code=1).stderr
    job = service.json("show", "failing")
    assert (job["state"], job["reason"]) == ("Failed", "PodFailed")
    pod = job["attempts"][0]["pods"][1]
    assert (pod["exitCode"], Path(pod["log"]).read_text()) == (7, "broken\n")
    [row] = [
        line.split() for line in service.run("show", "failing").stdout.splitlines() if pod["log"] in line
    ]
    assert (row[0], row[3]) == ("main-1", "7")
    assert service.live_pods("failing") == []


def test_cancelling_ends_the_processes(service):
    service.client.submit(service.job("doomed", count=2))
    service.wait_until_running("doomed", pods=2)
    service.run("cancel", "doomed")
    service.wait_until("doomed", "Cancelled")
    assert service.live_pods("doomed") == []


@pytest.mark.parametrize(
    ("fault", "field", "cure"),
    [({"priorty": 1}, "priorty", "priority"), ({"queue": "ownr"}, "queue", "owner")],
)
def test_bad_input_stores_nothing(service, fault, field, cure):
    def stored():
        [file] = service.home.glob("*.db")
        with closing(sqlite3.connect(file)) as database:
            return database.execute("SELECT count(*) FROM jobs").fetchone()

    before = stored()
    service.write("good.yaml", service.job("good"))
    service.write("bad.yaml", [service.job("also-good"), service.job("bad", **fault)])
    done = service.run("submit", "good.yaml", "bad.yaml", "-o", "json", code=2)
    assert all(word in done.stderr for word in ("bad.yaml", field, cure))
    assert (done.stdout, stored()) == ("", before)


def test_a_job_that_never_fits_says_so_at_once_and_blocks_nobody(service):
    file = service.write("giant.yaml", service.job("giant", cpu=3, priority=100))  # east has 4, on two nodes
    assert service.json("submit", file)[0]["reason"] == "NeverFits"
    service.client.submit(service.job("modest", count=4, script="true"))
    service.wait_until("modest", "Succeeded")
    assert service.client.get("giant").reason == "NeverFits"


def test_hold_release_and_set_priority_decide_who_runs_next(service):
    def whole_of_east(name, **options):
        return service.job(name, count=4, preemptible=False, **options)

    service.client.submit(whole_of_east("blocker"))
    service.wait_until_running("blocker", pods=4)
    service.client.submit(whole_of_east("held", priority=9), whole_of_east("early"), whole_of_east("late"))
    assert [job["reason"] for job in service.json("hold", "held", "blocker", code=1)] == ["Held"]
    service.run("set-priority", "late", 5)
    service.finish("blocker", "held", "early", "late")
    late, early = service.wait_until("late", "Succeeded"), service.wait_until("early", "Succeeded")
    assert late.finished_at <= early.attempts[0].admitted_at
    assert service.starts("held") == []
    service.run("release", "held")
    service.wait_until("held", "Succeeded")
