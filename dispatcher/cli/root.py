"""The list of commands, and the one place where errors become messages and exit codes."""

from __future__ import annotations

import importlib
import io
import keyword
import os
import sys
from typing import Any

import click

from dispatcher.cli import hints
from dispatcher.cli.output.printing import ExitCode, note
from dispatcher.model.errors import Invalid, Refusal

_CLOSED_PIPE = 141  # This is the exit code that a shell reports for SIGPIPE.

# For each section of the help, its commands and the module that defines each one.
_SECTIONS = {
    "Jobs": {
        "run": "run",
        "submit": "submit",
        "inspect": "submit",
        "jobs": "jobs",
        "show": "jobs",
        "sweep": "sweeps",
        "why": "why",
        "logs": "logs",
        "exec": "tunnels",
        "port-forward": "tunnels",
        "download": "download",
        "wait": "jobs",
        "cancel": "job_control",
        "hold": "job_control",
        "release": "job_control",
        "rerun": "sweeps",
        "set-priority": "job_control",
        "extend": "job_control",
        "secret": "secrets",
        "audit": "audit",
        "top": "top",
        "usage": "usage",
    },
    "The fleet": {
        **dict.fromkeys(("queues", "clusters", "flavors", "delete"), "fleet"),
        **dict.fromkeys(("fleet", "apply"), "configuration"),
        "import": "importing",
        **dict.fromkeys(("nodes", "cordon", "uncordon", "drain"), "nodes"),
    },
    "Your identity": dict.fromkeys(("login", "logout", "whoami"), "sign_on"),
    "The service": {
        "up": "service",
        "serve": "service",
        "token": "tokens",
        "certificate": "certificates",
        "migrate": "database",
        "recover": "database",
        "simulate": "simulate",
        "export": "export",
    },
}
_MODULES = {name: module for section in _SECTIONS.values() for name, module in section.items()}


class _Root(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_MODULES)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        return _load(cmd_name) if cmd_name in _MODULES else None

    def resolve_command(
        self, ctx: click.Context, args: list[str]
    ) -> tuple[str | None, click.Command | None, list[str]]:
        if args[0] not in _MODULES and not ctx.resilient_parsing:
            ctx.fail(f"No such command {args[0]!r}.{hints.for_command(args[0], _MODULES)}")
        return super().resolve_command(ctx, args)

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for title, names in _SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name, _load(name).get_short_help_str(80)) for name in names])

    def invoke(self, ctx: click.Context) -> Any:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            return super().invoke(ctx)
        except click.NoSuchOption as error:
            if advice := hints.for_flag(ctx.invoked_subcommand or "", error.option_name):
                raise click.UsageError(advice, error.ctx) from None
            raise
        except KeyboardInterrupt:
            # `main` passes a function that ends the process, before click closes the connections.
            if exit_interrupted := ctx.obj:
                exit_interrupted()
            raise
        except BrokenPipeError:
            _discard_output()
            ctx.exit(_CLOSED_PIPE)
        except OSError as error:
            _discard_output()
            note(f"Error: {error}")
            ctx.exit(ExitCode.FAILED)
        except UnicodeEncodeError as error:
            note(f"Error: {error.object} is not valid UTF-8 text; type it again")
            ctx.exit(ExitCode.BAD_INPUT)
        except Refusal as refusal:
            note(f"Error: {refusal}")
            ctx.exit(_exit_code(refusal))


@click.group(cls=_Root, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100})
@click.version_option(package_name="multicluster-dispatcher")
def root() -> None:
    """One queue for batch jobs across many clusters.

    Start with `dispatcher up`. Commands find the dispatcher at DISPATCHER_ADDRESS (default
    127.0.0.1:7450) and sign in with DISPATCHER_TOKEN or `dispatcher login`. Each takes `-o json`.

    \b
    For completion in bash (likewise zsh):
    eval "$(_DISPATCHER_COMPLETE=bash_source dispatcher)"
    """


def _load(name: str) -> click.Command:
    module = importlib.import_module(f"dispatcher.cli.commands.{_MODULES[name]}")
    command: click.Command = getattr(module, name.replace("-", "_") + "_" * keyword.iskeyword(name))
    return command


def _exit_code(refusal: Refusal) -> ExitCode:
    from dispatcher.formats.parsing.documents import FileError

    if isinstance(refusal, Invalid | FileError):
        return ExitCode.BAD_INPUT

    from dispatcher.api.errors import Unavailable

    return ExitCode.NO_DISPATCHER if isinstance(refusal, Unavailable) else ExitCode.FAILED


def _discard_output() -> None:
    """Sends stdout to /dev/null, or Python would flush it on exit and report the same failure again."""
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
