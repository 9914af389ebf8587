"""What a command prints once it has changed some jobs."""

from __future__ import annotations

import sys
from collections.abc import Callable, Collection, Sequence
from itertools import islice
from typing import TYPE_CHECKING

from dispatcher.api.views import JobSummary
from dispatcher.cli.arguments.selection import Selection
from dispatcher.cli.output.job_text import MOST_ROWS, print_outcome
from dispatcher.cli.output.printing import ExitCode, note
from dispatcher.model.wording import counted

if TYPE_CHECKING:
    from dispatcher.client import Changed

_REFUSALS_SHOWN = 5  # of more than `MOST_ROWS`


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
