"""The buttons on a job's page. Each makes the API's own call, so it is checked and audited as that is."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from typing import NamedTuple
from urllib.parse import quote

from aiohttp import web

from dispatcher.api.errors import Forbidden
from dispatcher.api.jobs import result_from_proto
from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.api.views import JobSummary
from dispatcher.model.states import JobState, Reason
from dispatcher.server.rpc.calls import call_as
from dispatcher.store.queries.reruns import earlier_jobs
from dispatcher.web.auth.sessions import check_may_act
from dispatcher.web.middleware import Page, authorize_viewer
from dispatcher.web.page_context import PageContext
from dispatcher.web.rendering import redirect


class Action(NamedTuple):
    call: str  # of JobService
    applies: Callable[[JobSummary], bool]


ACTIONS = {
    "hold": Action("HoldJobs", lambda job: job.state is JobState.PENDING and job.reason != Reason.HELD),
    "release": Action("ReleaseJobs", lambda job: job.state is JobState.PENDING and job.reason == Reason.HELD),
    "cancel": Action("CancelJobs", lambda job: not job.state.final),
    "rerun": Action("RerunJobs", lambda job: job.state.final),
}


async def offered_actions(context: PageContext, job: JobSummary) -> list[str]:
    """The actions that suit the job's state, and that the caller would be allowed."""
    offered = []
    stored = (await context.leader.storage.read(earlier_jobs, [job.id])).get(job.id)
    if stored and not stored.replaced:
        for name, action in ACTIONS.items():
            with suppress(Forbidden):
                caller = authorize_viewer(
                    context.request, context.caller.credential, f"JobService/{action.call}"
                )
                caller.check_may_change(job, stored.owner)
                offered += [name] * action.applies(job)
    return offered


def action_handler(action: Action) -> Page:
    async def act(context: PageContext) -> web.Response:
        await check_may_act(context.request, context.session)
        selection = pb.Selection(jobs=[context.request.match_info["job"]])
        request = getattr(pb, f"{action.call}Request")(selection=selection)
        answer = await call_as(context.caller, getattr(context.server.jobs, action.call), request)
        result = result_from_proto(pb.ChangeJobsResponse.FromString(answer).results[0])
        if result.refusal:
            raise result.refusal
        assert result.job
        return redirect(f"/jobs/{quote(result.job.id, safe='')}")

    return act
