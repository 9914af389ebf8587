"""The page that lists and searches jobs."""

from __future__ import annotations

from aiohttp import web

from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.states import JobState
from dispatcher.server.jobs.reasons import with_reasons
from dispatcher.server.jobs.selections import check_labels, queues_under
from dispatcher.store.queries.dashboard import JobSearch, count_by_state, newest_jobs
from dispatcher.store.queries.jobs import JobFilter
from dispatcher.web.middleware import status_of
from dispatcher.web.page_context import PageContext
from dispatcher.web.pages.filters import unknown_names

_PAGE_SIZE = 50
_STATES = {
    "pending": [JobState.PENDING],
    "running": [JobState.STARTING, JobState.RUNNING, JobState.STOPPING],
    "succeeded": [JobState.SUCCEEDED],
    "failed": [JobState.FAILED],
    "cancelled": [JobState.CANCELLED],
}


async def jobs_page(context: PageContext) -> web.Response:
    try:
        search, before = _search(context), context.number("before")
    except Refusal as refusal:
        return await context.page("jobs.html", status_of(refusal), states=_STATES, problem=str(refusal))
    jobs, older = await context.leader.storage.read(newest_jobs, search, before, _PAGE_SIZE)
    by_state, counted_all = await context.leader.storage.read(count_by_state, search)
    counts = {
        name: f"{sum(by_state[state] for state in states):,}"
        + "+" * (not counted_all and any(state.final for state in states))
        for name, states in {"": list(JobState), **_STATES}.items()
    }
    return await context.page(
        "jobs.html",
        states=_STATES,
        jobs=with_reasons(context.leader, jobs),
        older=older,
        counts=counts,
        warnings=unknown_names(context),
    )


def _search(context: PageContext) -> JobSearch:
    queue = context.text("queue")
    chosen = JobFilter(
        queues=queues_under(context.leader, context.caller, queue) if queue else context.caller.queues,
        states=_STATES.get(context.choice("state", _STATES), ()),
        labels=check_labels(_label(context.text("label"))),
        user=context.text("user") or None,
    )
    return JobSearch(chosen, name=context.text("name"), cluster=context.text("cluster"))


def _label(text: str) -> dict[str, str]:
    key, equals, value = text.partition("=")
    if text and not (key and equals):
        raise Invalid("label", f"{quoted(text)} is not KEY=VALUE; write it like project=x")
    return {key: value} if text else {}
