"""The summary of a sweep, to and from protobuf."""

from __future__ import annotations

from collections.abc import Iterable, Iterator

from dispatcher.api.jobs import JobReader, JobWriter
from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.api.views import SweepCopy, SweepSummary
from dispatcher.model.states import JobState


def copies_to_proto(copies: Iterable[SweepCopy]) -> Iterator[pb.SweepCopy]:
    write = JobWriter(share_labels=True)
    return (pb.SweepCopy(number=each.number, values=each.values, job=write(each.job)) for each in copies)


def sweep_to_proto(sweep: SweepSummary, copies: list[pb.SweepCopy], token: str) -> pb.GetSweepResponse:
    return pb.GetSweepResponse(
        id=sweep.id,
        name=sweep.name,
        queue=sweep.queue,
        user=sweep.user,
        max_running=sweep.max_running,
        counts={state.value: count for state, count in sweep.counts.items()},
        variables=sweep.variables,
        copies=copies,
        next_page_token=token,
    )


def sweep_from_proto(page: pb.GetSweepResponse) -> SweepSummary:
    read, order = JobReader(), {name: place for place, name in enumerate(page.variables)}
    return SweepSummary(
        id=page.id,
        name=page.name,
        queue=page.queue,
        user=page.user,
        max_running=page.max_running if page.HasField("max_running") else None,
        counts={state: page.counts[state.value] for state in JobState if state.value in page.counts},
        variables=tuple(page.variables),
        copies=tuple(
            SweepCopy(
                each.number,
                {name: each.values[name] for name in sorted(each.values, key=order.__getitem__)},
                read(each.job),
            )
            for each in page.copies
        ),
    )
