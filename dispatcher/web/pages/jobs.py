"""The list of jobs."""

from __future__ import annotations

from aiohttp import web

from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.states import JobState
from dispatcher.server.jobs.reasons import with_reasons
from dispatcher.server.jobs.selections import check_labels, queues_under
from dispatcher.store.queries.browsing import JobSearch, newest_jobs
from dispatcher.store.queries.jobs import JobFilter
from dispatcher.web.guard import status_of
from dispatcher.web.visits import Visit

_PAGE_SIZE = 50
_STATES = {
    "pending": [JobState.PENDING],
    "running": [JobState.STARTING, JobState.RUNNING, JobState.STOPPING],
    "succeeded": [JobState.SUCCEEDED],
    "failed": [JobState.FAILED],
    "cancelled": [JobState.CANCELLED],
}


async def jobs_page(visit: Visit) -> web.Response:
    try:
        search, before = _search(visit), visit.number("before")
    except Refusal as refusal:
        return await visit.page("jobs.html", status_of(refusal), states=_STATES, problem=str(refusal))
    jobs, older = await visit.core.storage.read(newest_jobs, search, before, _PAGE_SIZE)
    return await visit.page("jobs.html", states=_STATES, jobs=with_reasons(visit.core, jobs), older=older)


def _search(visit: Visit) -> JobSearch:
    queue = visit.text("queue")
    chosen = JobFilter(
        queues=queues_under(visit.core, visit.caller, queue) if queue else visit.caller.queues,
        states=_STATES.get(visit.choice("state", _STATES), ()),
        labels=check_labels(_label(visit.text("label"))),
        user=visit.text("user") or None,
    )
    return JobSearch(chosen, name=visit.text("name"), cluster=visit.text("cluster"))


def _label(text: str) -> dict[str, str]:
    key, equals, value = text.partition("=")
    if text and not (key and equals):
        raise Invalid("label", f"{quoted(text)} is not KEY=VALUE; write it like project=x")
    return {key: value} if text else {}
