import os
import signal
import subprocess
import sys

import click
import pytest

from dispatcher.cli.root import root
from tests.support.live import DISPATCHER, PATIENCE, closed_address, wait_for


def commands(group=root):
    for name in group.list_commands(None):
        command = group.get_command(None, name)
        yield from commands(command) if isinstance(command, click.Group) else [command]


def test_help_lists_every_command_and_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "dispatcher", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.rpartition("|")[2].strip().partition(".")[0] for line in done.stderr.splitlines()}
    assert "click" in imported
    assert not imported & {"grpc", "google", "sqlalchemy", "numpy", "pydantic", "aiohttp", "yaml", "rich"}
    assert all(f"\n  {name} " in done.stdout for name in root.list_commands(None))


def test_the_client_loads_what_only_some_calls_need_when_they_are_made():
    command = [sys.executable, "-c", "import sys, dispatcher.client; print(*sys.modules)"]
    imported = set(subprocess.run(command, capture_output=True, text=True, check=True).stdout.split())
    assert "grpc" in imported
    assert not imported & {"dispatcher.transfer", "dispatcher.oidc", "cryptography", "pydantic", "yaml"}


def test_every_command_takes_the_output_option():
    assert [c.name for c in commands() if not any("-o" in param.opts for param in c.params)] == []


def test_a_misspelt_command_gets_a_suggestion(run):
    assert "'submit'" in run("sumbit", code=2).stderr


def test_no_dispatcher_is_exit_3_with_one_line(service):
    with closed_address() as closed:
        done = service.run("jobs", "-o", "json", code=3, DISPATCHER_ADDRESS=closed)
    [line] = done.stderr.splitlines()
    assert closed in line
    assert "dispatcher up" in line
    assert done.stdout == ""


def test_a_bad_address_is_exit_2_and_a_bad_token_exit_1(run):
    assert "DISPATCHER_ADDRESS" in run("jobs", code=2, DISPATCHER_ADDRESS="no-port").stderr
    assert "DISPATCHER_TOKEN" in run("jobs", code=1, DISPATCHER_TOKEN="wrong").stderr


@pytest.mark.parametrize("arguments", [("show", "\udcff"), ("jobs", "-l", "a=\udcff"), ("cancel", "\udcff")])
def test_an_argument_that_is_not_text_is_exit_2(run, arguments):
    assert "UTF-8" in run(*arguments, code=2).stderr


def test_a_closed_pipe_is_silent(service):
    reading, writing = os.pipe()
    os.close(reading)
    with os.fdopen(writing) as pipe:
        done = subprocess.run(
            [*DISPATCHER, "queues"], env=service.environment, stdout=pipe, stderr=subprocess.PIPE, check=False
        )
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_stops_the_waiting_and_not_the_job(service):
    waiting = service.start("submit", service.write("job.yaml", service.job("endless")), "--wait")
    wait_for(lambda: "Waiting" in waiting.log)
    service.wait_until_running("endless")
    assert waiting.stop(signal.SIGINT) == 130
    assert len(waiting.log.splitlines()) == 1
    assert service.client.get("endless").state == "Running"


def test_ctrl_c_exits_even_if_it_comes_while_a_stream_is_being_opened(service):
    """The first thread that `wait` starts is the one that gRPC needs in order to close the new stream."""
    service.client.submit(service.job("endless"))
    program = (
        "import signal, threading; from dispatcher.cli import main; "
        "threading.Thread.start = lambda thread: signal.raise_signal(signal.SIGINT); main()"
    )
    command = [sys.executable, "-c", program, "wait", "endless"]
    done = subprocess.run(
        command, env=service.environment, capture_output=True, timeout=PATIENCE, check=False
    )
    assert (done.returncode, done.stderr) == (130, b"")


def test_the_dashboards_port_is_told_from_the_dispatchers(service, run):
    assert "perhaps the dashboard" in run("jobs", code=3, DISPATCHER_ADDRESS=service.web).stderr
    assert "Traceback" not in service.dispatcher.log
