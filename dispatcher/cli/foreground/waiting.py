"""The work of `wait` and `submit --wait`: follow jobs to their end, and exit according to the result."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING

from dispatcher.cli.output.job_text import print_jobs
from dispatcher.cli.output.printing import ExitCode, note
from dispatcher.cli.output.progress import follow
from dispatcher.model.states import JobState
from dispatcher.model.wording import counted, joined

if TYPE_CHECKING:
    from dispatcher.client import Client

_FAILURES_SHOWN = 5


def wait_for(
    client: Client, names: Sequence[str], labels: dict[str, str], timeout: float | None, as_json: bool
) -> None:
    from dispatcher.client import Timeout

    try:
        finished = follow(client.watch(*names, labels=labels, timeout=timeout))
    except Timeout as error:
        print_jobs(error.jobs, as_json)
        note(f"Error: {error}")
        sys.exit(ExitCode.TIMEOUT)
    print_jobs(finished, as_json)
    if failed := [job for job in finished if job.state is not JobState.SUCCEEDED]:
        for job in failed[:_FAILURES_SHOWN]:
            note(joined(job.name, job.state, job.message))
        hint = f"`dispatcher show {failed[0].id}` or `dispatcher logs {failed[0].id}`"
        note(f"{counted(len(failed), 'job')} did not succeed. For more, run {hint}.")
        sys.exit(ExitCode.FAILED)
