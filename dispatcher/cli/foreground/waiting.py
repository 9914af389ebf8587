"""The work of `wait` and `submit --wait`: follow jobs to their end, and exit according to the result."""

from __future__ import annotations

import sys
from typing import TYPE_CHECKING

from dispatcher.cli.output.job_text import print_outcome
from dispatcher.cli.output.printing import ExitCode, note
from dispatcher.cli.output.progress import follow
from dispatcher.cli.selection import Selection
from dispatcher.model.states import JobState
from dispatcher.model.wording import counted, joined

if TYPE_CHECKING:
    from dispatcher.client import Client

_FAILURES_SHOWN = 5


def wait_for(client: Client, chosen: Selection, timeout: float | None, as_json: bool) -> None:
    from dispatcher.client import Timeout

    chosen.note_people(chosen.submitters(client, include_finished=True))
    try:
        finished = follow(client.watch(*chosen.names, **chosen.keywords, timeout=timeout))
    except Timeout as error:
        print_outcome(error.jobs, as_json)
        note(f"Error: {error}")
        sys.exit(ExitCode.TIMEOUT)
    print_outcome(finished, as_json)
    if failed := [job for job in finished if job.state is not JobState.SUCCEEDED]:
        for job in failed[:_FAILURES_SHOWN]:
            note(joined(job.name, job.state, job.message))
        hint = f"`dispatcher show {failed[0].id}` or `dispatcher logs {failed[0].id}`"
        note(f"{counted(len(failed), 'job')} did not succeed. For more, run {hint}.")
        sys.exit(ExitCode.FAILED)
