"""From what a call names to the jobs and queues that it means, among those that its caller may see."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace

from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.model.checks import check_name, check_text, quoted
from dispatcher.model.errors import Invalid, NotFound, Refusal
from dispatcher.server.access import Caller
from dispatcher.server.core import Core
from dispatcher.store.jobs import JobFilter, matching_ids, resolve

_MAX_LABELS = 100


async def find_job(core: Core, caller: Caller, target: str) -> str:
    check_text("job", target)
    found = (await core.storage.read(resolve, [target], caller.queues))[target]
    if isinstance(found, Refusal):
        raise found
    return found


async def select_jobs(
    core: Core, caller: Caller, selection: pb.Selection, for_labels: JobFilter
) -> Mapping[str, str | Refusal]:
    """For each id or name, its job's id or why it has none. Labels choose among the jobs of `for_labels`."""
    if bool(selection.jobs) == bool(selection.labels):
        raise Invalid("selection", "give either jobs or labels")
    if selection.labels:
        chosen = replace(for_labels, queues=caller.queues, labels=check_labels(selection.labels))
        return {job_id: job_id for job_id in await core.storage.read(matching_ids, chosen)}
    for target in selection.jobs:
        check_text("selection.jobs", target)
    return await core.storage.read(resolve, list(selection.jobs), caller.queues)


def check_labels(labels: Mapping[str, str]) -> dict[str, str]:
    if len(labels) > _MAX_LABELS:
        raise Invalid("labels", f"has {len(labels):,} entries; the limit for choosing jobs is {_MAX_LABELS}")
    for text in (*labels, *labels.values()):
        check_text("labels", text)
    return dict(labels)


def queues_under(core: Core, caller: Caller, queue: str) -> frozenset[str]:
    """The queue and those below it. It may have been deleted, and still have a history."""
    check_name("queue", queue)
    visible = frozenset(filter(caller.sees, core.catalog.with_descendants([queue])))
    if not visible:
        caller.check_queue(queue)
    return visible


def unknown_queue(queue: str) -> NotFound:
    return NotFound(f"no queue is named {quoted(queue)}; `dispatcher queues` lists them")
