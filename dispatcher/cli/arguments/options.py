"""Options and arguments that several commands share."""

from __future__ import annotations

import time
from collections.abc import Callable
from functools import partial

import click

from dispatcher.api.addresses import DATABASE_VARIABLE
from dispatcher.cli.arguments.completion import (
    complete_jobs,
    complete_queues,
)
from dispatcher.formats.parsing.durations import parse_duration
from dispatcher.formats.parsing.times import parse_time, time_text
from dispatcher.model import limits
from dispatcher.model.errors import Invalid


class Parsed(click.ParamType):  # type: ignore[type-arg]
    """A parameter type that parses with one of our own functions, and shows its error as click's."""

    def __init__(self, name: str, parse: Callable[[str], object]) -> None:
        self.name = name
        self._parse = parse

    def convert(self, value: str, param: click.Parameter | None, ctx: click.Context | None) -> object:
        try:
            return self._parse(value)
        except Invalid as error:
            self.fail(error.problem, param, ctx)


def _time(text: str) -> float:
    return parse_time(text, time.time())


def read_labels(ctx: click.Context, param: click.Parameter, selectors: tuple[str, ...]) -> dict[str, str]:
    labels: dict[str, str] = {}
    for selector in selectors:
        parts = selector.split(",")
        for pair in parts if all("=" in part for part in parts) else [selector]:
            key, equals, value = pair.partition("=")
            if not (key.strip() and equals) or key.endswith("!"):
                raise click.BadParameter(f"{pair!r} is not KEY=VALUE; write it like sweep=train")
            if labels.setdefault(key.strip(), value) != value:
                raise click.BadParameter(f"{key!r} has two values, and nothing has both; give one")
    return labels


DURATION = Parsed("duration", parse_duration)
TIME = Parsed("time", _time)
PRIORITY = click.IntRange(limits.MIN_PRIORITY, limits.MAX_PRIORITY)

output_option = click.option(
    "-o",
    "--output",
    "as_json",
    type=click.Choice(["table", "json"], case_sensitive=False),
    default="table",
    callback=lambda ctx, param, value: value == "json",
    help="With json, stdout is one JSON value.",
)
database_option = click.option(
    "--database",
    metavar="URL",
    envvar=DATABASE_VARIABLE,
    help=f"SQLite or PostgreSQL. Default: {DATABASE_VARIABLE}, or else SQLite in DISPATCHER_HOME.",
)
offline_option = click.option(
    "--database", metavar="URL", help="Work on this database directly, with no dispatcher or token."
)
timeout_option = click.option(
    "--timeout", type=DURATION, help="Stop waiting after this long, such as 90s or 2h. The jobs run on."
)
stdin_option = click.option("-i", "--stdin", is_flag=True, help="Pass your standard input to the command.")
tty_option = click.option(
    "-t", "--tty", is_flag=True, help="Give the command a terminal. Use -it for a shell."
)
limit_option = click.option("--limit", type=click.IntRange(min=1), metavar="N", help="Only the first N.")
job_argument = click.argument("job", shell_complete=complete_jobs)
queue_option = partial(click.option, "--queue", shell_complete=complete_queues)
since_option = click.option(
    "--since", type=TIME, help="From a date, a time or a duration ago: 2026-03-01, 14:30, 2h."
)
until_option = click.option("--until", type=TIME, help="Before this. A date means its start.")


def check_period(since: float | None, until: float | None) -> None:
    if since is not None and until is not None and since > until:
        raise click.UsageError(
            f"--since ({time_text(since)}) is after --until ({time_text(until)}); swap them."
        )
