"""The page of one job: why it waits, what was decided about it, its attempts and its logs."""

from __future__ import annotations

import shlex
from collections.abc import Sequence

from aiohttp import web

from dispatcher.formats.redaction import redacted
from dispatcher.model.decisions import DecisionKind
from dispatcher.model.errors import NotFound
from dispatcher.model.jobs import Attempt
from dispatcher.server.jobs.reasons import with_reasons
from dispatcher.server.jobs.selections import find_job
from dispatcher.store.queries.audit import AuditFilter, latest_decision
from dispatcher.store.queries.dashboard import newest_decisions
from dispatcher.store.queries.jobs import job_details
from dispatcher.web.page_context import PageContext
from dispatcher.web.pages.actions import offered_actions
from dispatcher.web.pages.audit import names_in
from dispatcher.web.pages.job_use import attempt_use
from dispatcher.web.pages.logs import PODS_IN_PAGE, pods_of
from dispatcher.web.pages.sweeps import pipeline_values

_DECISIONS = 30


async def job_page(context: PageContext) -> web.Response:
    read, caller = context.leader.storage.read, context.caller
    job_id = await find_job(context.leader, caller, context.request.match_info["job"])
    job, spec, attempts = await read(job_details, job_id)
    [job] = with_reasons(context.leader, [job])
    why = await context.server.explainer.why(caller, job_id) if not job.state.final else None
    in_the_way = (
        [other for remedy in why.remedies for other in (*remedy.jobs, *remedy.victims)] if why else []
    )
    # The evictions that it caused are told as its admission's victims. One by one, they could fill the story.
    about_it = AuditFilter(job=job_id, concerning=caller.queues, as_claimant=False)
    found, older = await read(newest_decisions, about_it, "", None, _DECISIONS)
    decisions = {key: caller.view_of(decision) for key, decision in found}
    admission = await read(latest_decision, job_id, [DecisionKind.ADMIT])
    admission = admission and caller.view_of(admission)
    attempt = _chosen(attempts, context.number("attempt"))
    pods = context.slice(pods_of(attempt) if attempt else [], PODS_IN_PAGE)
    return await context.page(
        "job.html",
        **await pipeline_values(context, job_id, spec),
        job=job,
        spec=redacted(spec),
        command_line=shlex.join,
        why=why,
        in_the_way={other.id: other.id for other in in_the_way if other.name},
        decisions=decisions,
        older=older,
        admission=admission,
        names=await names_in(context, [*decisions.values(), *filter(None, [admission])]),
        actions=await offered_actions(context, job),
        form_token=context.session.form_token,
        has_pass=bool(context.session.held),
        attempts=attempts,
        attempt=attempt,
        use=await attempt_use(context, attempt),
        pods=pods,
        pod=context.text("pod") or next((pod.name for pod in pods.items), ""),
    )


def _chosen(attempts: Sequence[Attempt], number: int | None) -> Attempt | None:
    if number is None:
        return attempts[-1] if attempts else None
    for attempt in attempts:
        if attempt.number == number:
            return attempt
    raise NotFound(f"the job has no attempt {number}")
