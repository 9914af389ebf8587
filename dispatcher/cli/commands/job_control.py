"""Commands that change jobs. One job's refusal does not stop the others from being changed."""

from __future__ import annotations

import re
import sys
from typing import TYPE_CHECKING

import click

from dispatcher.cli.arguments.completion import complete_live_jobs
from dispatcher.cli.arguments.options import (
    PRIORITY,
    check_selection,
    jobs_argument,
    labels_option,
    output_option,
)
from dispatcher.cli.connection import connect
from dispatcher.cli.output.job_text import print_jobs
from dispatcher.cli.output.printing import ExitCode, note

if TYPE_CHECKING:
    from dispatcher.client import Changed

_INTEGER = re.compile(r"[+-]?[0-9]+")


@click.command()
@jobs_argument
@labels_option
@output_option
def cancel(names: tuple[str, ...], labels: dict[str, str], as_json: bool) -> None:
    """Cancel jobs.

    Running pods get SIGTERM, and SIGKILL after the job's grace. This does not wait for them.
    """
    check_selection(names, labels)
    _report(connect().cancel(*names, labels=labels, check=False), as_json)


@click.command()
@jobs_argument
@labels_option
@output_option
def hold(names: tuple[str, ...], labels: dict[str, str], as_json: bool) -> None:
    """Keep waiting jobs from starting."""
    check_selection(names, labels)
    _report(connect().hold(*names, labels=labels, check=False), as_json)


@click.command()
@jobs_argument
@labels_option
@output_option
def release(names: tuple[str, ...], labels: dict[str, str], as_json: bool) -> None:
    """Let held jobs start."""
    check_selection(names, labels)
    _report(connect().release(*names, labels=labels, check=False), as_json)


# Unknown options are let through. Otherwise a negative priority would be read as an option.
@click.command("set-priority", context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, metavar="[JOB]... PRIORITY", shell_complete=complete_live_jobs)
@labels_option
@click.option("--priority", type=PRIORITY, metavar="N", help="In place of PRIORITY.")
@output_option
def set_priority(words: tuple[str, ...], labels: dict[str, str], priority: int | None, as_json: bool) -> None:
    """Change the priority of jobs. Higher goes first.

    PRIORITY is a whole number. It may also come before the jobs.
    """
    if unknown := [word for word in words if word.startswith("-") and not _INTEGER.fullmatch(word)]:
        raise click.NoSuchOption(unknown[0])
    names, priority = _split_priority(words) if priority is None else (words, priority)
    check_selection(names, labels)
    _report(connect().set_priority(*names, priority=priority, labels=labels, check=False), as_json)


def _split_priority(words: tuple[str, ...]) -> tuple[tuple[str, ...], int]:
    if words and _INTEGER.fullmatch(words[-1]):
        return words[:-1], PRIORITY(words[-1])
    if words and _INTEGER.fullmatch(words[0]):
        return words[1:], PRIORITY(words[0])
    raise click.UsageError("Give the priority as a whole number after the jobs: set-priority train 10")


def _report(changed: Changed, as_json: bool) -> None:
    if changed or as_json:
        print_jobs(changed, as_json)
    for target, refusal in changed.refusals.items():
        note(f"Error: {refusal}" if target in str(refusal) else f"Error: {target}: {refusal}")
    if changed.refusals:
        sys.exit(ExitCode.FAILED)
    if not changed:
        note("No live job has those labels.")
