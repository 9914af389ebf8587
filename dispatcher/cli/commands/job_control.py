"""Commands that change jobs. One job's refusal does not stop the others from being changed."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import replace

import click

from dispatcher.api.views import JobSummary
from dispatcher.cli.arguments.completion import complete_live_jobs
from dispatcher.cli.arguments.options import PRIORITY, output_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.job_text import MOST_ROWS, print_jobs
from dispatcher.cli.output.printing import say, warn
from dispatcher.cli.selection import Selection, report_changes, selection_options, selects_jobs
from dispatcher.formats.parsing.durations import parse_duration
from dispatcher.model.errors import Invalid
from dispatcher.model.wording import duration_text

_INTEGER = re.compile(r"[+-]?[0-9]+")


@click.command()
@selects_jobs
@output_option
def cancel(chosen: Selection, as_json: bool) -> None:
    """Cancel jobs.

    Running pods get SIGTERM, and SIGKILL after the job's grace. This does not wait for them.
    """
    client = connect()
    people = chosen.submitters(client)
    changed = client.cancel(*chosen.names, **chosen.keywords, check=False)
    report_changes(changed, chosen, people, as_json)


@click.command()
@selects_jobs
@output_option
def hold(chosen: Selection, as_json: bool) -> None:
    """Keep waiting jobs from starting."""
    client = connect()
    people = chosen.submitters(client)
    changed = client.hold(*chosen.names, **chosen.keywords, check=False)
    report_changes(changed, chosen, people, as_json)


@click.command()
@selects_jobs
@output_option
def release(chosen: Selection, as_json: bool) -> None:
    """Let held jobs start."""
    client = connect()
    people = chosen.submitters(client)
    changed = client.release(*chosen.names, **chosen.keywords, check=False)
    report_changes(changed, chosen, people, as_json)


# Unknown options are let through. Otherwise a negative priority would be read as an option.
@click.command("set-priority", context_settings={"ignore_unknown_options": True})
@click.argument("words", nargs=-1, metavar="[JOB]... PRIORITY", shell_complete=complete_live_jobs)
@selection_options
@click.option("--priority", type=PRIORITY, metavar="N", help="In place of PRIORITY.")
@output_option
def set_priority(words: tuple[str, ...], chosen: Selection, priority: int | None, as_json: bool) -> None:
    """Change the priority of jobs. Higher goes first.

    PRIORITY is a whole number. It may also come before the jobs.
    """
    if unknown := [word for word in words if word.startswith("-") and not _INTEGER.fullmatch(word)]:
        raise click.NoSuchOption(unknown[0])
    names, priority = _split_priority(words) if priority is None else (words, priority)
    chosen = replace(chosen, names=names)
    chosen.check()
    client = connect()
    people = chosen.submitters(client)
    changed = client.set_priority(*chosen.names, priority=priority, **chosen.keywords, check=False)
    report_changes(changed, chosen, people, as_json)


@click.command()
@click.argument("words", nargs=-1, metavar="[JOB]... DURATION", shell_complete=complete_live_jobs)
@selection_options
@output_option
def extend(words: tuple[str, ...], chosen: Selection, as_json: bool) -> None:
    """Add to the time limit of jobs.

    DURATION is how much to add, such as 30m or 2h. The sum must be within the queue's limit. A job that
    was let past a waiting one may not be extended so far that it delays that job.
    """
    try:
        seconds = parse_duration(words[-1].removeprefix("+") if words else "")
    except Invalid as error:
        problem = error.problem if len(words) > 1 or (words and chosen != Selection()) else "it is missing"
        raise click.UsageError(
            f"Give how much to add after the jobs, as in `extend train 2h`: {problem}"
        ) from None
    if not seconds:
        raise click.UsageError("Give a DURATION above 0.")
    chosen = replace(chosen, names=words[:-1])
    chosen.check()
    client = connect()
    people = chosen.submitters(client)
    changed = client.extend(*chosen.names, by=seconds, **chosen.keywords, check=False)
    report_changes(changed, chosen, people, as_json, _print_limits)


def _print_limits(jobs: Sequence[JobSummary], as_json: bool) -> None:
    if as_json:
        print_jobs(jobs, as_json)
    elif len(jobs) <= MOST_ROWS:
        say(*(f"{j.name} ({j.id}) now has a time limit of {duration_text(j.time_limit or 0)}." for j in jobs))
    else:
        limits = sorted(job.time_limit or 0 for job in jobs)
        span = " to ".join(dict.fromkeys(map(duration_text, (limits[0], limits[-1]))))
        say(f"{len(jobs):,} jobs now have a time limit of {span}.")
    for cluster in sorted({job.cluster or "" for job in jobs if job.silent_since is not None}):
        warn(f"cluster {cluster} is silent; unless it is back in time, its pods stop at their old limit")


def _split_priority(words: tuple[str, ...]) -> tuple[tuple[str, ...], int]:
    if words and _INTEGER.fullmatch(words[-1]):
        return words[:-1], PRIORITY(words[-1])
    if words and _INTEGER.fullmatch(words[0]):
        return words[1:], PRIORITY(words[0])
    raise click.UsageError("Give the priority as a whole number after the jobs: set-priority train 10")
