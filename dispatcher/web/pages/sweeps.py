"""The page of one sweep, and what a job's page shows of its sweep and its pipeline."""

from __future__ import annotations

from aiohttp import web

from dispatcher.model.specs import JobSpec
from dispatcher.model.states import JobState
from dispatcher.server.jobs.sweeps import summarize_sweep
from dispatcher.store.queries.pipelines import pipeline_around
from dispatcher.web.display.pipeline_drawing import draw
from dispatcher.web.page_context import PageContext

_PAGE_SIZE = 100
_STATES = {state.lower(): state for state in JobState}


async def sweep_page(context: PageContext) -> web.Response:
    state, name = context.choice("state", _STATES), context.request.match_info["sweep"]
    states, first = [_STATES[state]] if state else [], context.number("from") or 0
    sweep = await summarize_sweep(context.leader, context.caller, name, states, first, _PAGE_SIZE + 1)
    following = sweep.copies[_PAGE_SIZE].number if len(sweep.copies) > _PAGE_SIZE else None
    return await context.page(
        "sweep.html", sweep=sweep, copies=sweep.copies[:_PAGE_SIZE], chosen=state, following=following
    )


async def pipeline_values(context: PageContext, job_id: str, spec: JobSpec) -> dict[str, object]:
    """The values for `pipeline.html`."""
    pipeline = await context.leader.storage.read(pipeline_around, job_id, context.caller.queues)
    return {
        "pipeline": pipeline,
        "drawing": draw(pipeline) if pipeline and pipeline.edges else None,
        "copy_values": spec.matrix.values_of(pipeline.copy) if pipeline and spec.matrix else {},
    }
