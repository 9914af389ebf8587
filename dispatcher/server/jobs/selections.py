"""Resolves the ids, names, labels and queues in a call, among those that the caller may see."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from sqlalchemy import Connection

from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.model.checks import check_name, check_text, quoted
from dispatcher.model.errors import Invalid, NotFound, Refusal
from dispatcher.model.specs import SWEEP_LABEL
from dispatcher.server.auth.access import Caller
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.jobs import JobFilter, list_jobs, matching_ids, resolve

_MAX_LABELS = 100
_MAX_SWEEP_LOOKUPS = 10  # each lookup is a query


async def find_job(leader: Leader, caller: Caller, target: str) -> str:
    check_text("job", target)
    found = (await leader.storage.read(_resolve, [target], caller, False))[target]
    if isinstance(found, Refusal):
        raise found
    return found


class Selected(NamedTuple):
    ids: list[str]  # Each job is listed once.
    by_target: Mapping[str, str | Refusal]  # For each id or name that was given, an id or a refusal.


async def select_jobs(
    leader: Leader,
    caller: Caller,
    selection: pb.Selection,
    for_labels: JobFilter,
    *,
    prefer_own: bool = False,
) -> Selected:
    """Finds the jobs. Labels select among `for_labels` only, and so does `mine` by itself.

    With `prefer_own`, a name means the caller's job even if someone else's is live or newer.
    """
    if (selection.jobs and selection.labels) or not (selection.jobs or selection.labels or selection.mine):
        raise Invalid("selection", "give either jobs or labels")
    if not selection.jobs:
        chosen = replace(for_labels, queues=caller.queues, labels=check_labels(selection.labels))
        if selection.mine:
            chosen = replace(chosen, owner=caller.owner, only_live=chosen.only_live or not chosen.labels)
        return Selected(await leader.storage.read(matching_ids, chosen), {})
    return await leader.storage.read(_select_targets, selection.jobs, caller, selection.mine, prefer_own)


def _select_targets(
    connection: Connection, given: Iterable[str], caller: Caller, mine: bool, prefer_own: bool
) -> Selected:
    targets = list(given)
    for target in targets:
        check_text("selection.jobs", target)
    found = _resolve(connection, targets, caller, mine or prefer_own)
    if prefer_own and not mine:
        others = [target for target, job in found.items() if isinstance(job, NotFound)]
        found |= _resolve(connection, others, caller, False)
    return Selected(list(dict.fromkeys(job for job in found.values() if isinstance(job, str))), found)


def _resolve(
    connection: Connection, targets: Sequence[str], caller: Caller, mine: bool
) -> dict[str, str | Refusal]:
    """Resolves ids and names, with a hint where a name is that of a sweep and not of one of its jobs."""
    found = resolve(connection, targets, caller.queues, caller.owner, mine)
    unknown = [target for target, job in found.items() if isinstance(job, NotFound)]
    for name in unknown[:_MAX_SWEEP_LOOKUPS]:
        for _, copy in list_jobs(connection, JobFilter(caller.queues, labels={SWEEP_LABEL: name}), 0, 1):
            label = shlex.quote(f"{SWEEP_LABEL}={name}")
            found[name] = NotFound(
                f"{quoted(name)} is a sweep; name one of its jobs, such as {quoted(copy.name)}, or choose "
                f"them all with `-l {label}`, as `jobs`, `wait`, `cancel` and `rerun` can; "
                "`dispatcher sweep` sums it up"
            )
    return found


def check_labels(labels: Mapping[str, str]) -> dict[str, str]:
    if len(labels) > _MAX_LABELS:
        raise Invalid("labels", f"has {len(labels):,} entries; the limit for choosing jobs is {_MAX_LABELS}")
    for text in (*labels, *labels.values()):
        check_text("labels", text)
    return dict(labels)


def queues_under(leader: Leader, caller: Caller, queue: str) -> frozenset[str]:
    """The visible queues at and below this one. A deleted queue is accepted, since it has a history."""
    check_name("queue", queue)
    visible = frozenset(filter(caller.sees, leader.catalog.with_descendants([queue])))
    if not visible:
        caller.check_queue(queue)
    return visible


def nothing_selected(selection: pb.Selection) -> NotFound:
    whose = " of yours" if selection.mine else ""
    problem = "has these labels" if selection.labels else "is live"
    return NotFound(f"no job{whose} {problem}; `dispatcher jobs --all` lists them")


def unknown_queue(queue: str) -> NotFound:
    return NotFound(f"no queue is named {quoted(queue)}; `dispatcher queues` lists them")
