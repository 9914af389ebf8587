"""A job's logs: the newest output of one pod or of all, and the whole as a file."""

from __future__ import annotations

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import aclosing, suppress
from dataclasses import replace
from typing import NamedTuple

from aiohttp import hdrs, web
from markupsafe import Markup

from dispatcher.api.errors import LimitReached
from dispatcher.formats.logs.joining import JoinedLogs
from dispatcher.model.errors import Conflict, Refusal
from dispatcher.model.jobs import Attempt, Pod
from dispatcher.model.logs import LogChunk, LogQuery, natural_order
from dispatcher.model.text import printable
from dispatcher.server.jobs.selections import find_job
from dispatcher.store.queries.jobs import job_details
from dispatcher.web.display.advice import for_page
from dispatcher.web.display.log_view import LogEnd, markup_of
from dispatcher.web.page_context import PageContext

PODS_IN_PAGE = 16
_LINES = 1_000  # This and the next two are divided among the pods that a page shows.
_BYTES = 256 * 2**10
_FETCHED_BYTES = 8 * 2**20  # more than is kept, since most of it may be one progress bar
_FEWEST_LINES = 200


class ShownLog(NamedTuple):
    name: str
    markup: Markup
    cut: bool


async def logs_page(context: PageContext) -> web.Response:
    """The logs are fetched separately, so that the job's page never waits for an agent."""
    job_id = await find_job(context.leader, context.caller, context.request.match_info["job"])
    job, _, attempts = await context.leader.storage.read(job_details, job_id)
    pod, number = context.text("pod"), context.number("attempt")
    attempt = next((each for each in reversed(attempts) if number in (None, each.number)), None)
    pods = context.slice(pods_of(attempt) if attempt and not pod else [], PODS_IN_PAGE)
    shares = max(1, len(pods.items))
    lines = max(_FEWEST_LINES, _LINES // shares)
    query = LogQuery(pod=pod, attempt=number, tail=lines, tail_bytes=_FETCHED_BYTES // shares)
    ends: defaultdict[str, LogEnd] = defaultdict(lambda: LogEnd(_BYTES // shares))
    notes: dict[str, None] = {}

    async def read(query: LogQuery) -> None:
        try:
            async with aclosing(context.server.logs.read(context.caller, job_id, query)) as chunks:
                async for chunk in chunks:
                    if chunk.note:
                        notes[chunk.note] = None
                    else:
                        ends[chunk.pod].add(chunk.data)
        except (Conflict, LimitReached) as refusal:
            notes[for_page(str(refusal)).message] = None

    queries = [replace(query, pod=each.name) for each in pods.items] if pods.pages > 1 else [query]
    await asyncio.gather(*map(read, queries))
    logs = await asyncio.to_thread(
        lambda: [
            _shown(name, ends[name], lines, query.tail_bytes) for name in sorted(ends, key=natural_order)
        ]
    )
    return await context.page("logs.html", job=job, logs=logs, notes=notes, pods=pods, number=number, pod=pod)


def _shown(name: str, end: LogEnd, most_lines: int, fetched_bytes: int) -> ShownLog:
    lines = end.lines()
    cut = end.cut or len(lines) >= most_lines or end.received >= fetched_bytes
    return ShownLog(name, markup_of(lines[-most_lines:]), cut)


async def download(context: PageContext) -> web.StreamResponse:
    """Sends what `dispatcher logs` would write into a file, and the notes that it would print beside that."""
    job_id = await find_job(context.leader, context.caller, context.request.match_info["job"])
    job, spec, _ = await context.leader.storage.read(job_details, job_id)
    query = LogQuery(pod=context.text("pod"), attempt=context.number("attempt"))
    joined = JoinedLogs(prefixed=not query.pod and sum(spec.gang().whole) > 1, chosen=query.pod)
    response = web.StreamResponse(headers=_attachment([job.name[-100:], query.pod]))
    async with aclosing(context.server.logs.read(context.caller, job_id, query)) as chunks:
        # Until the answer begins, a refusal can be a page.
        chunk: LogChunk | None = await anext(chunks, None)
        with suppress(ConnectionError):
            await response.prepare(context.request)
            try:
                while chunk:
                    context.server.credentials.check_valid(context.caller.credential)
                    await response.write(
                        _note(chunk.note) if chunk.note else joined.add(chunk.pod, chunk.data)
                    )
                    chunk = await anext(chunks, None)
                await response.write(joined.finish())
            except Refusal as refusal:
                await response.write(b"\n" + _note(f"the log stops here: {for_page(str(refusal)).message}"))
    return response


def _attachment(names: Sequence[str]) -> dict[str, str]:
    name = re.sub(r"[^A-Za-z0-9_.-]+", "_", ".".join(filter(None, names))).lstrip(".")
    return {
        hdrs.CONTENT_TYPE: "text/plain; charset=utf-8",
        hdrs.CONTENT_DISPOSITION: f'attachment; filename="{name}.log"',
    }


def _note(text: str) -> bytes:
    return f"[dispatcher] {printable(text)}\n".encode()


def pods_of(attempt: Attempt) -> list[Pod]:
    """The attempt's pods, starting with those that its message names.

    A pod that was added again after a shrink has the name and the log of the earlier one, so each name is
    listed once.
    """
    blamed = set(attempt.message.split())
    return sorted({pod.name: pod for pod in attempt.pods}.values(), key=lambda pod: pod.name not in blamed)
