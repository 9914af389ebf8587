"""How commands choose jobs, by id or name, with `-l` and with `--mine`, and report on those they changed."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import wraps
from itertools import islice
from typing import TYPE_CHECKING, Any, TypedDict

import click

from dispatcher.api.views import JobSummary
from dispatcher.cli.arguments.completion import complete_live_jobs
from dispatcher.cli.arguments.options import read_labels
from dispatcher.cli.output.job_text import MOST_ROWS, print_outcome
from dispatcher.cli.output.printing import ExitCode, note
from dispatcher.model.errors import Refusal
from dispatcher.model.wording import counted

if TYPE_CHECKING:
    from dispatcher.client import Changed, Client

_Command = Callable[..., None]
_PEOPLE_SHOWN = 5
_REFUSALS_SHOWN = 5  # of more than `MOST_ROWS`


class _Keywords(TypedDict):
    labels: dict[str, str]
    mine: bool


@dataclass(frozen=True, slots=True)
class Selection:
    """Give it to a client's method as `*chosen.names, **chosen.keywords`."""

    names: tuple[str, ...] = ()
    labels: dict[str, str] = field(default_factory=dict)
    mine: bool = False

    @property
    def keywords(self) -> _Keywords:
        return {"labels": self.labels, "mine": self.mine}

    def check(self) -> None:
        if (self.names and self.labels) or not (self.names or self.labels or self.mine):
            raise click.UsageError(
                "Name the jobs or choose them with -l KEY=VALUE: one of the two. "
                "By itself, --mine chooses all of your live jobs."
            )

    def submitters(self, client: Client, *, include_finished: bool = False) -> list[str]:
        """Who has jobs with the labels. It is empty if the choice cannot be wider than was meant."""
        if self.labels and not self.mine:
            with suppress(Refusal):  # The command's own call reports whatever is wrong.
                return client.submitters(self.labels, include_finished=include_finished)
        return []

    def note_people(self, people: Collection[str], left_alone: Collection[str] = ()) -> None:
        """Says so if the labels span several people, or if the command passed over some people's jobs."""
        if self.mine or not self.labels or not (len(people) > 1 or left_alone):
            return
        labels = ",".join(f"{key}={value}" for key, value in self.labels.items())
        whose = f"{len(people):,} people: {_listed(people)}" if len(people) > 1 else _listed(people)
        if not left_alone:
            advice = "Add --mine for only your own."
        elif len(left_alone) < len(people):
            advice = f"Those of {_listed(left_alone)} were left alone."
        else:
            advice = "They were left alone."
        note(f"Note: {labels} matches jobs of {whose}. {advice}")


def selection_options(command: _Command) -> _Command:
    """Adds `-l` and `--mine`, which the command gets as `chosen`, with its argument `names` if it has one."""

    @click.option(
        "-l",
        "--label",
        "labels",
        multiple=True,
        metavar="KEY=VALUE",
        callback=read_labels,
        help="Only jobs with this label. Repeat it to require several.",
    )
    @click.option("--mine", is_flag=True, help="Only your own jobs.")
    @wraps(command)
    def with_selection(labels: dict[str, str], mine: bool, names: tuple[str, ...] = (), **rest: Any) -> None:
        command(chosen=Selection(names, labels, mine), **rest)

    return with_selection


def selects_jobs(command: _Command) -> _Command:
    """Adds `[JOB]...` to `selection_options`, and requires that some jobs are chosen."""

    @click.argument("names", nargs=-1, metavar="[JOB]...", shell_complete=complete_live_jobs)
    @selection_options
    @wraps(command)
    def checked(chosen: Selection, **rest: Any) -> None:
        chosen.check()
        command(chosen=chosen, **rest)

    return checked


def report_changes(
    changed: Changed,
    chosen: Selection,
    people: Collection[str],
    as_json: bool,
    show: Callable[[Sequence[JobSummary], bool], None] = print_outcome,
) -> None:
    """Exits 1 if any job was refused. `people` is what `chosen.submitters` gave before the change."""
    refusals = changed.refusals
    if changed or as_json:
        show(changed, as_json)
    # A refusal does not say whose job it is about.
    chosen.note_people(people, () if refusals else set(people) - {job.user for job in changed})
    shown = len(refusals) if len(refusals) <= MOST_ROWS else _REFUSALS_SHOWN
    for target, refusal in islice(refusals.items(), shown):
        note(f"Error: {refusal}" if target in str(refusal) else f"Error: {target}: {refusal}")
    if len(refusals) > shown:
        note(f"In all, {counted(len(refusals), 'job')} could not be changed, and {len(changed):,} could.")
    if refusals:
        sys.exit(ExitCode.FAILED)
    if not changed:
        whose = " of yours" if chosen.mine or people else ""
        note(f"No live job{whose} has those labels." if chosen.labels else "You have no live jobs.")


def _listed(people: Collection[str]) -> str:
    more = f" and {len(people) - _PEOPLE_SHOWN:,} more" if len(people) > _PEOPLE_SHOWN else ""
    return ", ".join(sorted(people)[:_PEOPLE_SHOWN]) + more
