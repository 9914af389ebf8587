"""The page of one job: why it waits, what was decided about it, its attempts and its logs."""

from __future__ import annotations

import shlex
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing

from aiohttp import web

from dispatcher.api.errors import LimitReached
from dispatcher.formats.redaction import redacted
from dispatcher.model.errors import Conflict, NotFound
from dispatcher.model.jobs import Attempt, Pod
from dispatcher.model.logs import LogQuery
from dispatcher.server.jobs.reasons import with_reasons
from dispatcher.server.jobs.selections import find_job
from dispatcher.store.queries.audit import AuditFilter
from dispatcher.store.queries.dashboard import newest_decisions
from dispatcher.store.queries.jobs import job_details
from dispatcher.web.page_context import PageContext
from dispatcher.web.pages.audit import names_in
from dispatcher.web.pages.sweeps import pipeline_values

_DECISIONS = 30
_PODS = 16
_LOG_LINES = 200
_LOG_BYTES = 256 * 2**10


async def job_page(context: PageContext) -> web.Response:
    read, caller = context.leader.storage.read, context.caller
    job_id = await find_job(context.leader, caller, context.request.match_info["job"])
    job, spec, attempts = await read(job_details, job_id)
    [job] = with_reasons(context.leader, [job])
    why = await context.server.explainer.why(caller, job_id) if not job.state.final else None
    in_the_way = (
        [other for remedy in why.remedies for other in (*remedy.jobs, *remedy.victims)] if why else []
    )
    about_it = AuditFilter(job=job_id, concerning=caller.queues)
    found, older = await read(newest_decisions, about_it, "", None, _DECISIONS)
    decisions = {key: caller.view_of(decision) for key, decision in found}
    attempt = _chosen(attempts, context.number("attempt"))
    pods = context.slice(_pods_of(attempt) if attempt else [], _PODS)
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
        names=await names_in(context, decisions.values()),
        attempts=attempts,
        attempt=attempt,
        pods=pods,
        pod=context.text("pod") or next((pod.name for pod in pods.items), ""),
    )


async def logs_page(context: PageContext) -> web.Response:
    """The logs are fetched separately, so that the job's page never waits for an agent."""
    job_id = await find_job(context.leader, context.caller, context.request.match_info["job"])
    query = LogQuery(pod=context.text("pod"), attempt=context.number("attempt"), tail=_LOG_LINES)
    logs: dict[str, bytes] = defaultdict(bytes)
    notes = []
    try:
        async with aclosing(context.server.logs.read(context.caller, job_id, query)) as chunks:
            async for chunk in chunks:
                if chunk.note:
                    notes.append(chunk.note)
                    continue
                logs[chunk.pod] += chunk.data
                if sum(map(len, logs.values())) > _LOG_BYTES:
                    notes.append(f"the rest is too long for a page; `dispatcher logs {job_id}` shows it")
                    break
    except (Conflict, LimitReached) as refusal:
        notes.append(str(refusal))
    texts = {name: data.decode(errors="replace") for name, data in logs.items()}
    return await context.page("logs.html", job=job_id, logs=texts, notes=notes, lines=_LOG_LINES)


def _pods_of(attempt: Attempt) -> list[Pod]:
    """The attempt's pods, starting with those that its message names.

    A pod that was added again after a shrink has the name and the log of the earlier one, so each name is
    listed once.
    """
    blamed = set(attempt.message.split())
    return sorted({pod.name: pod for pod in attempt.pods}.values(), key=lambda pod: pod.name not in blamed)


def _chosen(attempts: Sequence[Attempt], number: int | None) -> Attempt | None:
    if number is None:
        return attempts[-1] if attempts else None
    for attempt in attempts:
        if attempt.number == number:
            return attempt
    raise NotFound(f"the job has no attempt {number}")
