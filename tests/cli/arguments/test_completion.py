import shlex
import socket

import pytest

from dispatcher.cli.arguments import completion
from tests.support.live import PATIENCE, closed_address


@pytest.fixture
def offered(run, monkeypatch):
    monkeypatch.setattr(completion, "_PATIENCE_SECONDS", PATIENCE)

    def complete(line, **variables):
        words = line.split(" ")
        result = run(
            _ROOT_COMPLETE="bash_complete",
            COMP_WORDS=shlex.join(["dispatcher", *words]),
            COMP_CWORD=str(len(words)),
            **variables,
        )
        assert result.stderr == ""
        return [word.removeprefix("plain,") for word in result.stdout.split()]

    return complete


def test_commands_queues_clusters_and_files_are_offered(offered):
    assert offered("w") == ["why", "wait", "whoami"]
    assert offered("jobs --queue ") == ["default", "research", "speech", "vision"]
    assert offered("drain ") == offered("delete cluster ") == ["east", "west"]
    assert offered("delete queue v") == ["vision"]
    assert offered("run --memory 512 --queue s") == ["speech"]
    assert offered("submit jo") == ["file,jo"]


def test_flavors_are_offered(service, offered):
    service.client.apply({"flavors": [{"name": "slow", "clusters": ["west"]}]})
    try:
        assert offered("run --flavor ") == offered("delete flavor s") == ["slow"]
    finally:
        service.client.delete_flavor("slow")


def test_jobs_are_offered_unless_the_shell_would_interpret_their_names(service, offered):
    live, over, _ = service.client.submit(
        service.job(name, cpu=99) for name in ("tab-live", "tab-over", "tab;ls")
    )
    service.client.cancel(over)
    assert offered("cancel tab") == ["tab-live"]
    assert offered("logs tab") == ["tab-live", "tab-over"]
    assert offered(f"why {live.id[:-1]}") == [live.id]


def test_nothing_is_offered_or_said_without_a_dispatcher_that_answers(offered, monkeypatch):
    with closed_address() as closed:
        assert offered("show ", DISPATCHER_ADDRESS=closed) == []
    assert offered("drain ", DISPATCHER_TOKEN="wrong") == []
    monkeypatch.setattr(completion, "_PATIENCE_SECONDS", 0.1)
    with socket.create_server(("127.0.0.1", 0)) as mute:
        assert offered("show ", DISPATCHER_ADDRESS=f"127.0.0.1:{mute.getsockname()[1]}") == []


def test_bash_itself_completes(service):
    script = """
        eval "$(_DISPATCHER_COMPLETE=bash_source dispatcher)"
        COMP_WORDS=(dispatcher cord) COMP_CWORD=1
        _dispatcher_completion dispatcher
        echo "${COMPREPLY[@]}"
    """
    assert service.shell(shlex.join(["bash", "-c", script])) == "cordon\n"
