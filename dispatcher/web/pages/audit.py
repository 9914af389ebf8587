"""The audit, newest first."""

from __future__ import annotations

from collections.abc import Iterable

from aiohttp import web

from dispatcher.formats.times import parse_time
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.server.jobs.selections import find_job, queues_under
from dispatcher.store.queries.audit import AuditFilter
from dispatcher.store.queries.browsing import job_names, newest_decisions
from dispatcher.web.guard import status_of
from dispatcher.web.visits import Visit

_PAGE_SIZE = 50
_KINDS = sorted(DecisionKind)


async def audit_page(visit: Visit) -> web.Response:
    try:
        chosen, kind, before = await _filter(visit), visit.choice("kind", _KINDS), visit.number("before")
    except Refusal as refusal:
        return await visit.page("audit.html", status_of(refusal), kinds=_KINDS, problem=str(refusal))
    found, older = await visit.core.storage.read(newest_decisions, chosen, kind, before, _PAGE_SIZE)
    decisions = {key: visit.caller.view_of(decision) for key, decision in found}
    names = await names_in(visit, decisions.values())
    return await visit.page("audit.html", kinds=_KINDS, decisions=decisions, names=names, older=older)


async def names_in(visit: Visit, decisions: Iterable[Decision]) -> dict[str, str]:
    """By id, the names of the jobs that the decisions speak of and that the caller may see."""
    ids = {job for d in decisions for job in (d.job, d.claimant, *(v.job for v in d.victims)) if job}
    return await visit.core.storage.read(job_names, list(ids), visit.caller.queues)


async def _filter(visit: Visit) -> AuditFilter:
    core, caller, job, queue = visit.core, visit.caller, visit.text("job"), visit.text("queue")
    since, until = _time(visit, "since"), _time(visit, "until")
    if since is not None and until is not None and since > until:
        raise Invalid("since", "is after until; swap them")
    return AuditFilter(
        job=await find_job(core, caller, job) if job else None,
        queues=queues_under(core, caller, queue) if queue else None,
        cluster=visit.text("cluster") or None,
        since=since,
        until=until,
        concerning=caller.queues,
    )


def _time(visit: Visit, name: str) -> float | None:
    text = visit.text(name)
    try:
        return parse_time(text, visit.core.clock.now()) if text else None
    except Invalid as fault:
        raise fault.within(name) from None
