"""The examples of the README and the reference work, and the reference leaves nothing out."""

import re
import shlex
import sys
from pathlib import Path

import click

import dispatcher.client
from dispatcher.cli.root import root

DOCS = Path(__file__).parents[2] / "docs"
COMMANDS, API = (
    (DOCS / "reference" / name).read_text(encoding="utf-8") for name in ("commands.md", "api.md")
)
README = (DOCS.parent / "README.md").read_text(encoding="utf-8")


def examples(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page, re.DOTALL | re.MULTILINE)


def test_the_shell_example(service):
    [script] = examples(COMMANDS, "sh")
    output = service.shell(script)
    assert "would start on east" in output and "\nthis is copy 0\n" in output
    assert "[main-1] rank 1 of 2\n" in output
    assert re.search(r"east +Chosen", output)


def test_the_readmes_first_job(service):
    script = examples(README, "sh")[2]
    output = service.shell(script)
    assert [output.count(f"[main-{rank}] rank {rank} of 2\n") for rank in (0, 1)] == [2, 2]
    assert "is Pending: NoRoom" in output and "Estimated start:" in output


def test_the_python_examples(service):
    blocking, asynchronous, explained, refused = (
        service.shell(shlex.join([sys.executable, "-c", code])) for code in examples(API, "python")
    )
    assert [line.split() for line in blocking.splitlines()] == [
        ["greet-0", "Succeeded", "0", "hello"],
        ["greet-1", "Succeeded", "0", "hello"],
    ]
    assert asynchronous.endswith("nap Cancelled\n")
    assert explained.startswith("NeverFits NeverFits\n") and "\nadd-nodes - " in explained
    assert refused.startswith("jobs[0].queue - ")


def test_every_command_and_flag_is_described():
    def words(group, prefix=""):
        for name in group.list_commands(None):
            command = group.get_command(None, name)
            yield f"`{prefix}{name}"
            if isinstance(command, click.Group):
                yield from words(command, f"{name} ")
            elif name != "simulate":  # it has a page of its own
                yield from (p.opts[-1] for p in command.params if isinstance(p, click.Option))

    assert [word for word in words(root) if word not in COMMANDS] == []


def test_every_public_name_and_method_is_described():
    methods = [name for name in vars(dispatcher.client.Client) if not name.startswith("_")]
    assert [name for name in dispatcher.client.__all__ if f"`{name}`" not in API] == []
    assert [name for name in methods if f"`{name}(" not in API] == []
