"""The page that lists the audit, newest first."""

from __future__ import annotations

from collections.abc import Collection

from aiohttp import web

from dispatcher.formats.parsing.times import parse_time
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.server.jobs.selections import find_job, queues_under
from dispatcher.store.queries.audit import AuditFilter
from dispatcher.store.queries.dashboard import job_names, newest_decisions
from dispatcher.web.middleware import status_of
from dispatcher.web.page_context import PageContext
from dispatcher.web.pages.filters import unknown_names

_PAGE_SIZE = 50
_DECISION_KINDS = sorted(DecisionKind)


async def audit_page(context: PageContext) -> web.Response:
    try:
        chosen, kind, before = (
            await _filter(context),
            context.choice("kind", _DECISION_KINDS),
            context.number("before"),
        )
    except Refusal as refusal:
        return await context.page(
            "audit.html", status_of(refusal), kinds=_DECISION_KINDS, problem=str(refusal)
        )
    found, older = await context.leader.storage.read(newest_decisions, chosen, kind, before, _PAGE_SIZE)
    decisions = {key: context.caller.view_of(decision) for key, decision in found}
    names = await names_in(context, decisions.values())
    return await context.page(
        "audit.html",
        kinds=_DECISION_KINDS,
        decisions=decisions,
        names=names,
        older=older,
        warnings=unknown_names(context),
    )


async def names_in(context: PageContext, decisions: Collection[Decision]) -> dict[str, str]:
    """Maps the id of each job in the decisions to its name, if the caller may see that job."""
    ids = {job for d in decisions for job in (d.job, d.claimant, *(v.job for v in d.victims)) if job}
    ids.update(d.message.rpartition(" ")[2] for d in decisions if d.kind is DecisionKind.RERUN)
    return await context.leader.storage.read(job_names, list(ids), context.caller.queues)


async def _filter(context: PageContext) -> AuditFilter:
    leader, caller, job, queue = context.leader, context.caller, context.text("job"), context.text("queue")
    since, until = _time(context, "since"), _time(context, "until")
    if since is not None and until is not None and since > until:
        raise Invalid("since", "is after until; swap them")
    return AuditFilter(
        job=await find_job(leader, caller, job) if job else None,
        queues=queues_under(leader, caller, queue) if queue else None,
        cluster=context.text("cluster") or None,
        since=since,
        until=until,
        concerning=caller.queues,
    )


def _time(context: PageContext, name: str) -> float | None:
    text = context.text(name)
    try:
        return parse_time(text, context.leader.clock.now()) if text else None
    except Invalid as fault:
        raise fault.within(name) from None
