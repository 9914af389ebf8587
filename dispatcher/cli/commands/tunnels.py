"""The commands that reach into a running pod."""

from __future__ import annotations

import re
import sys

import click

from dispatcher.cli.arguments.completion import complete_live_jobs
from dispatcher.cli.arguments.options import Parsed, output_option, stdin_option, tty_option
from dispatcher.model.errors import Invalid
from dispatcher.model.tunnels import MAX_PORT

_job_argument = click.argument("job", shell_complete=complete_live_jobs)


def _ports(text: str) -> tuple[int, int]:
    if match := re.fullmatch(r"(?:([0-9]{0,5}):)?([0-9]{1,5})", text.strip()):
        port = int(match[2])
        local = port if match[1] is None else int(match[1] or 0)
        if local <= MAX_PORT and 0 < port <= MAX_PORT:
            return local, port
    raise Invalid(
        "", f"{text!r} is not PORT or LOCAL:PORT, from 1 to {MAX_PORT}; write it like 8888 or 9000:8888"
    )


@click.command()
@_job_argument
@click.argument("command", nargs=-1, required=True)
@click.option("--pod", metavar="P", help="Such as worker-1, or a container: worker-1/proxy. Default: rank 0.")
@stdin_option
@tty_option
@output_option
def exec(job: str, command: tuple[str, ...], pod: str | None, stdin: bool, tty: bool, as_json: bool) -> None:
    """Run a command in a pod of your running job.

    It has the pod's variables, directory, account and limits. Exits with the command's code.

    \b
    dispatcher exec train -- nvidia-smi
    dispatcher exec train --pod worker-1 -it -- bash
    """
    from dispatcher.cli.foreground.executing import exec_in_foreground
    from dispatcher.cli.foreground.terminal import command_for

    sys.exit(exec_in_foreground(job, pod, command_for(command, stdin=stdin, tty=tty), as_json))


@click.command("port-forward")
@_job_argument
@click.argument("ports", metavar="[LOCAL:]PORT", type=Parsed("ports", _ports))
@click.option("--pod", metavar="P", default="", help="Such as worker-1. Default: rank 0.")
@output_option
def port_forward(job: str, ports: tuple[int, int], pod: str, as_json: bool) -> None:
    """Reach a port of your running job from this machine.

    It listens on 127.0.0.1 until Ctrl-C or the pod's end. LOCAL is PORT by default, or 0 for any free one.

    \b
    dispatcher port-forward notebook 8888
    """
    from dispatcher.cli.foreground.forwarding import forward_port

    forward_port(job, pod, *ports, as_json)
