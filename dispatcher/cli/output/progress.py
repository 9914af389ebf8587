"""The progress line that a terminal shows while a command waits for jobs."""

from __future__ import annotations

import sys
import time
from collections import Counter
from collections.abc import Iterable

from dispatcher.api.views import JobSummary
from dispatcher.model.states import JobState
from dispatcher.model.text import printable
from dispatcher.model.wording import duration_text, joined

_REASONS_SHOWN = 2


class JobCounts:
    """The jobs as last seen. The counts are updated with each change, so a large sweep is cheap to follow."""

    def __init__(self) -> None:
        self.jobs: dict[str, JobSummary] = {}
        self._states: Counter[JobState] = Counter()
        self._reasons: Counter[str] = Counter()

    def add(self, job: JobSummary) -> None:
        if job.id in self.jobs:
            self._count(self.jobs[job.id], -1)
        self.jobs[job.id] = job
        self._count(job, 1)

    @property
    def finished(self) -> int:
        return sum(count for state, count in self._states.items() if state.final)

    def sentence(self) -> str:
        if len(self.jobs) == 1:
            [job] = self.jobs.values()
            return printable(joined(job.name, job.state, job.reason, job.message))
        states = [f"{self._states[state]:,} {state.lower()}" for state in JobState if self._states[state]]
        reasons = [reason for reason, count in self._reasons.most_common(_REASONS_SHOWN) if count]
        if reasons:
            states[0] += f" ({', '.join(reasons)})"
        return printable(f"{self.finished:,} of {len(self.jobs):,} finished: {', '.join(states)}")

    def _count(self, job: JobSummary, change: int) -> None:
        self._states[job.state] += change
        if job.state is JobState.PENDING and job.reason:
            self._reasons[job.reason] += change


def follow(changes: Iterable[JobSummary]) -> list[JobSummary]:
    """Returns the jobs' last states when the watch ends. Meanwhile it shows progress on a terminal."""
    if not sys.stderr.isatty():
        return list({job.id: job for job in changes}.values())

    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    counts, sentence, began = JobCounts(), "", time.monotonic()

    def line() -> Text:
        elapsed = duration_text(int(time.monotonic() - began))
        return Text(f"[{elapsed}] {sentence}", no_wrap=True, overflow="ellipsis")

    with Live(console=Console(stderr=True), get_renderable=line, transient=True):
        for job in changes:
            counts.add(job)
            sentence = counts.sentence()
    return list(counts.jobs.values())
