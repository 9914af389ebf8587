"""Shell completion. It asks the dispatcher once, with a short timeout, and offers nothing on any error."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable
from typing import TYPE_CHECKING

import click
from click.shell_completion import CompletionItem

from dispatcher.model.errors import Refusal

if TYPE_CHECKING:
    from dispatcher.client import AsyncClient

_PATIENCE_SECONDS = 1
_JOBS_OFFERED = _NODES_OFFERED = 1_000
# Bash inserts a completion without quoting it, so only plain words are safe to offer.
_PLAIN_WORD = re.compile(r"[\w.@-]+")


def complete_files(ctx: click.Context, param: click.Parameter, prefix: str) -> list[CompletionItem]:
    return [CompletionItem(prefix, type="file")]


def complete_live_jobs(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str]:
    return _offer(prefix, lambda client: _jobs(client, prefix, include_finished=False))


def complete_jobs(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str]:
    return _offer(prefix, lambda client: _jobs(client, prefix, include_finished=True))


def complete_queues(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str]:
    async def names(client: AsyncClient) -> list[str]:
        return [status.spec.name for status in await client.queues()]

    return _offer(prefix, names)


def complete_clusters(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str]:
    async def names(client: AsyncClient) -> list[str]:
        return [status.cluster.spec.name for status in await client.clusters()]

    return _offer(prefix, names)


def complete_nodes(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str]:
    async def names(client: AsyncClient) -> list[str]:
        return [status.name for status in await client.nodes(ctx.params.get("cluster"), limit=_NODES_OFFERED)]

    return _offer(prefix, names)


def complete_flavors(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str]:
    async def names(client: AsyncClient) -> list[str]:
        return [status.flavor.name for status in await client.flavors()]

    return _offer(prefix, names)


async def _jobs(client: AsyncClient, prefix: str, *, include_finished: bool) -> list[str]:
    jobs = await client.jobs(limit=_JOBS_OFFERED)
    if include_finished:
        jobs += await client.jobs(include_finished=True, limit=_JOBS_OFFERED)
    return [job.name for job in jobs] + [job.id for job in jobs if prefix]


def _offer(prefix: str, ask: Callable[[AsyncClient], Awaitable[Iterable[str]]]) -> list[str]:
    import asyncio

    from dispatcher.client import AsyncClient

    async def ask_briefly() -> Iterable[str]:
        async with AsyncClient(retry_for=0) as client, asyncio.timeout(_PATIENCE_SECONDS):
            return await ask(client)

    try:
        words = asyncio.run(ask_briefly())
    except (Refusal, OSError):
        return []
    return sorted({word for word in words if word.startswith(prefix) and _PLAIN_WORD.fullmatch(word)})
