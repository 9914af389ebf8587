"""What a dry run prints."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from itertools import groupby, islice
from typing import TYPE_CHECKING

from dispatcher.cli.output.job_text import nodes_text, victim_text
from dispatcher.cli.output.printing import table
from dispatcher.model.errors import NotFound
from dispatcher.model.explanations import JobPreview, ShareChange
from dispatcher.model.resources import PODS, format_amount
from dispatcher.model.states import Reason
from dispatcher.model.wording import amounts_text, counted, joined, share_text

if TYPE_CHECKING:
    from dispatcher.client import Client, FleetPreview

_MOST_VICTIMS_NAMED = 20  # Looking up each name takes a call.


def victims_names(client: Client, jobs: Sequence[JobPreview]) -> dict[str, str]:
    """Returns the names of the first victims that the caller may see, by job id."""
    names = {}
    visible = (victim.job for job in jobs for victim in job.victims if victim.pods)
    for job_id in islice(visible, _MOST_VICTIMS_NAMED):
        with suppress(NotFound):
            names[job_id] = client.get(job_id).name
    return names


def submission_preview(jobs: Sequence[JobPreview], names_by_id: Mapping[str, str]) -> Iterator[str]:
    """Consecutive jobs with the same result, such as the end of a sweep, share one line."""
    for _, group in groupby(
        jobs, key=lambda job: (job.queue, _predicted_result(job), job.victims, job.notes)
    ):
        first, *rest = group
        names = f"{first.name} to {rest[-1].name} ({counted(len(rest) + 1, 'job')})" if rest else first.name
        yield f"{names} {_predicted_result(first)}"
        for victim in first.victims:
            name = names_by_id.get(victim.job, "")
            yield f"  Victim: {victim_text(victim, evicted='would be evicted', lost='would lose', name=name)}"
        yield from (f"  Note: {note}" for note in first.notes)
    yield from (f"Then {share}." for share in dict.fromkeys(share for job in jobs for share in job.shares))


def fleet_preview(preview: FleetPreview) -> list[str]:
    rows = []
    for share in preview.shares:
        rows.append(_share_row(share.queue, share))
        rows += [_share_row(f"  flavor {name}", each) for name, each in share.flavors.items()]
    return table(("QUEUE", "DESERVES NOW", "WOULD DESERVE", "CHANGE", "WOULD BE"), rows)


def _share_row(title: str, share: ShareChange) -> tuple[str, ...]:
    return (
        title,
        "(new)" if share.before is None else amounts_text(share.before),
        amounts_text(share.after),
        _difference(share.before or {}, share.after),
        share_text(deserved=share.after, allocated=share.allocated),
    )


def _predicted_result(job: JobPreview) -> str:
    if job.cluster:
        flavor = f" (flavor {job.flavor})" if job.flavor else ""
        when = " once its victims are gone" if job.reason else ""
        return joined(f"would start on {job.cluster}{flavor}{when}", nodes_text(job.nodes))
    if job.reason == Reason.DEPENDENCY_FAILED:
        return joined("would be cancelled", job.reason, job.message)
    return joined("would wait", job.reason, job.message)


def _difference(before: Mapping[str, int], after: Mapping[str, int]) -> str:
    changes = {name: after.get(name, 0) - before.get(name, 0) for name in sorted({*before, *after} - {PODS})}
    return ", ".join(
        f"{name} {'+' if change > 0 else '-'}{format_amount(name, abs(change))}"
        for name, change in changes.items()
        if change
    )
