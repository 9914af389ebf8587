"""The agent as users run it: a process of its own."""

import os
import random
import signal
import subprocess
import sys

import grpc
import psutil
import pytest

from dispatcher.model.reports import Assignment
from dispatcher.model.resources import CPU, GPU, MEMORY
from dispatcher.model.states import Outcome, Reason
from tests.support.assignments import WAIT_FOR_GO, assignment, is_alive, line_in, until

FLEET = """
clusters:
  - {name: east, nodes: [{name: node, resources: {cpu: 64, nvidia.com/gpu: 2}}]}
  - {name: empty}
"""
EAST = ("--cluster", "east", "--local", "fleet.yaml")
OWNING = (*EAST, "--stop-pods-on-exit")
WRITE_PID = "echo $$$$ > pid"


class Agent(subprocess.Popen):
    async def ended(self):
        await until(lambda: self.poll() is not None)
        errors = self.stderr.read()
        assert "Traceback" not in errors
        return self.returncode, errors


@pytest.fixture
def start(tmp_path, home, dispatcher):
    (tmp_path / "fleet.yaml").write_text(FLEET)
    agents = []

    def start(*arguments, **variables):
        settings = {"DISPATCHER_ADDRESS": dispatcher.address, "DISPATCHER_TOKEN": "s3cret-token"}
        agents.append(
            Agent(
                (sys.executable, "-P", "-m", "agent", *arguments),
                cwd=tmp_path,
                env={"PATH": os.environ["PATH"], "DISPATCHER_HOME": str(home), **settings, **variables},
                stdin=subprocess.PIPE,
                stderr=subprocess.PIPE,
                text=True,
            )
        )
        return agents[-1]

    yield start
    for agent in agents:
        with agent:
            agent.kill()


async def test_a_bare_local_agent_offers_this_machine_and_hides_its_token(start, dispatcher, tmp_path):
    start("--local", "--cluster", "here", COPY="Bearer s3cret-token", KEPT="yes")
    connection = await dispatcher.accept()
    connection.welcome()
    await until(lambda: connection.complete)
    (node,) = connection.nodes.values()
    assert node.allocatable[CPU] > 0 and node.allocatable[MEMORY] > 0
    connection.order(assignment("a", "env > variables", tmp_path, node=node.name))
    await until(lambda: connection.gone("a"))
    variables = (tmp_path / "variables").read_text()
    assert "KEPT=yes" in variables and "s3cret" not in variables and "DISPATCHER_HOME" not in variables


async def test_pods_outlive_the_agent_and_a_second_agent_is_refused(start, dispatcher, tmp_path):
    agent = start(*EAST, CUDA_VISIBLE_DEVICES="5, 7")
    job = assignment("a", f"echo $CUDA_VISIBLE_DEVICES >> runs; {WAIT_FOR_GO}", tmp_path, gpus=2)
    first = await dispatcher.accept()
    first.welcome(job)
    await line_in(tmp_path / "runs")
    await until(lambda: first.complete)
    assert first.nodes["node"].allocatable[GPU] == 2
    code, errors = await start(*EAST).ended()
    assert code == 1 and "another agent is using the records" in errors

    agent.terminate()
    assert (await agent.ended())[0] == 0
    start(*EAST)
    second = await dispatcher.accept()
    assert (second.hello.records_id, second.hello.seen) == (first.hello.records_id, first.position)
    second.welcome(job)
    (tmp_path / "go").touch()
    assert (await until(lambda: second.gone("a"))).outcome is Outcome.SUCCEEDED
    assert (tmp_path / "runs").read_text() == "5,7\n"


async def test_every_pod_runs_once_though_the_agent_is_killed_as_it_starts_them(start, dispatcher, tmp_path):
    chance, runs = random.Random(1), tmp_path / "runs"
    runs.touch()
    jobs = [assignment(f"a{n}", "echo $DISPATCHER_POD_ID >> runs", tmp_path, pods=3) for n in range(12)]
    for wave in (3, 6, 9):
        agent = start(*EAST)
        (await dispatcher.accept()).welcome(*jobs[:wave])
        enough = 3 * (wave - 3) + chance.randint(1, 3)
        await until(lambda enough=enough: len(runs.read_text().split()) >= enough)
        agent.kill()
        await agent.ended()
    start(*EAST)
    connection = await dispatcher.accept()
    connection.welcome(*jobs)
    await until(lambda: all(connection.gone(job.attempt) for job in jobs))
    assert {report.outcome for report in connection.reports.values()} == {Outcome.SUCCEEDED}
    assert sorted(runs.read_text().split()) == sorted(f"a{n}.{pod}" for n in range(12) for pod in range(3))


async def test_stopping_pods_on_exit_closes_the_nodes_first_and_a_second_signal_kills(
    start, dispatcher, tmp_path
):
    agent = start(*OWNING)
    connection = await dispatcher.accept()
    script = f"trap 'echo > warned' TERM; {WRITE_PID}; while :; do sleep 0.05; done"
    connection.welcome(assignment("a", script, tmp_path, grace=600))
    pid = await line_in(tmp_path / "pid")
    supervisor = psutil.Process(int(pid)).ppid()
    agent.send_signal(signal.SIGINT)
    await line_in(tmp_path / "warned")
    await until(lambda: connection.complete and not connection.nodes["node"].usable)
    connection.order(assignment("late", "touch late", tmp_path))
    await until(lambda: connection.gone("late"))
    assert is_alive(pid)

    agent.terminate()
    await until(lambda: connection.gone("a"))
    connection.order(settled=("a", "late"))
    assert (await agent.ended())[0] == 0
    assert {(r.outcome, r.reason) for r in connection.reports.values()} == {
        (Outcome.PREEMPTED, Reason.DRAINED)
    }
    assert not (is_alive(pid) or is_alive(supervisor) or (tmp_path / "late").exists())


async def test_a_line_from_its_parent_stops_its_pods_and_the_next_agent_says_so(start, dispatcher, tmp_path):
    agent = start(*OWNING)
    script = f"trap 'echo > warned; {WAIT_FOR_GO}; exit 0' TERM; {WRITE_PID}; while :; do sleep 0.05; done"
    job = assignment("a", script, tmp_path)
    (await dispatcher.accept()).welcome(job)
    pid = await line_in(tmp_path / "pid")
    await dispatcher.stop()
    agent.stdin.write("stop\n")
    agent.stdin.close()
    await line_in(tmp_path / "warned")  # A successor that came before the shutdown would be refused.
    successor = start(*OWNING)
    assert "waiting for the last agent" in successor.stderr.readline()
    (tmp_path / "go").touch()
    assert (await agent.ended())[0] == 0 and not is_alive(pid)

    await dispatcher.start()
    connection = await dispatcher.accept()
    connection.welcome(job)
    report = await until(lambda: connection.gone("a"))
    assert (report.outcome, report.reason) == (Outcome.PREEMPTED, Reason.DRAINED)
    assert connection.nodes["node"].usable


async def test_when_its_parent_dies_it_exits_and_its_pods_run_on(start, dispatcher, tmp_path):
    agent = start(*OWNING)
    job = assignment("a", f"{WRITE_PID}; {WAIT_FOR_GO}", tmp_path)
    (await dispatcher.accept()).welcome(job)
    pid = await line_in(tmp_path / "pid")
    agent.stdin.close()
    assert (await agent.ended())[0] == 0 and is_alive(pid)

    start(*OWNING)
    connection = await dispatcher.accept()
    connection.welcome(job)
    (tmp_path / "go").touch()
    assert (await until(lambda: connection.gone("a"))).outcome is Outcome.SUCCEEDED


async def test_a_fenced_agent_exits_with_the_cause_as_plain_text(start, dispatcher):
    agent = start(*EAST)
    connection = await dispatcher.accept()
    connection.welcome(Assignment("unknown", False))
    await until(lambda: connection.gone("unknown"))
    connection.refuse(grpc.StatusCode.ABORTED, "a newer \x1b[31mone")
    code, errors = await agent.ended()
    assert code == 1 and r"another agent has taken over the cluster: a newer \x1b[31mone" in errors


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (("--cluster", "east"), "or --local for this machine"),
        (("--cluster", "east", "--kubeconfig", "missing.yaml"), "cannot use missing.yaml"),
        (("--cluster", "east", "--kubeconfig", "fleet.yaml", "--local"), "is for Kubernetes clusters"),
        (("--cluster", "east", "--run-as", "nobody"), "is for local clusters"),
        (("--cluster", "../east", "--local"), "not a valid name"),
        (("--cluster", "east", "--local", "missing.yaml"), "missing.yaml"),
        (("--cluster", "west", "--local", "fleet.yaml"), "choose from: east, empty"),
        (("--cluster", "empty", "--local", "fleet.yaml"), "has no nodes"),
        (("--cluster", "east", "--local", "--run-as", "no-such-user"), "there is no user"),
    ],
)
async def test_bad_input_exits_with_2(start, arguments, cause):
    code, errors = await start(*arguments).ended()
    assert code == 2 and cause in errors
