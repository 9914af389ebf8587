"""The references of the commands and the client leave nothing out, and the Python examples work."""

import re
import shlex
import sys

import click

import dispatcher.client
from dispatcher.cli.root import root
from tests.support.live import cluster
from tests.support.manual import read

COMMANDS, API = read("docs/reference/commands.md"), read("docs/reference/api.md")


def test_the_python_examples(service):
    service.up({"clusters": [cluster("east")]})
    examples = re.findall(r"^```python\n(.*?)^```", API, re.DOTALL | re.MULTILINE)
    blocking, asynchronous, explained, refused = (
        service.shell(shlex.join([sys.executable, "-c", code])) for code in examples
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
