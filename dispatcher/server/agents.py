"""Which agent serves each cluster: at most one, with the right records, that has seen this database."""

from __future__ import annotations

import logging

import grpc

from dispatcher.api.agents import Hello
from dispatcher.api.errors import Unavailable
from dispatcher.model.changes import Changes
from dispatcher.model.errors import Conflict, NotFound, Refusal
from dispatcher.model.states import AttemptState
from dispatcher.server.calls import Hangup, Stream
from dispatcher.server.core import Core
from dispatcher.server.links import Link
from dispatcher.store.lease import has_reached, position

log = logging.getLogger(__name__)


class Agents:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._links: dict[str, Link] = {}  # by cluster
        core.on_commit.append(self._note)
        core.on_fault.append(self.drop_all)

    async def attach(self, hello: Hello, stream: Stream) -> Link:
        cluster = hello.cluster
        doubt = await self._doubt(hello)
        with self._core.changing() as state:
            if state.records_ids.get(cluster, hello.records_id) != hello.records_id:
                raise Hangup(
                    grpc.StatusCode.ALREADY_EXISTS,
                    f"the cluster {cluster!r} belongs to an agent with other records; give this one another "
                    f"name or, if that one is gone for good, run `dispatcher delete cluster {cluster}`",
                )
        if doubt:
            if cluster not in self._core.doubts:
                log.error("no job will be admitted: %s", doubt)
            self._core.doubts[cluster] = doubt
            raise Conflict(
                f"{doubt}. No job is admitted until the dispatcher is started on the right database"
            )
        self._core.doubts.pop(cluster, None)
        if older := self._links.get(cluster):
            self.detach(older, _replaced(older.hello, hello))
        link = self._links[cluster] = Link(self._core, hello, stream)
        return link

    def connected(self) -> set[str]:
        return {cluster for cluster, link in self._links.items() if link.connected}

    def serves(self, link: Link) -> bool:
        return self._links.get(link.hello.cluster) is link

    def detach(self, link: Link, cause: Exception) -> None:
        link.stream.end(cause)
        if not self.serves(link):
            return
        cluster = link.hello.cluster
        del self._links[cluster]
        log.info("the stream of cluster=%s ended: %s", cluster, link.stream.ending.result())
        if link.connected:
            with self._core.changing() as state:
                state.engine.disconnect(cluster, self._core.clock.now())

    def drop_all(self, refusal: Refusal) -> None:
        """For when the engine goes too, and so need not be told."""
        for link in self._links.values():
            link.stream.end(refusal)
        self._links.clear()

    def delete_cluster(self, cluster: str, actor: str) -> None:
        """Frees the name for other records. An agent that was refused may never have been registered."""
        with self._core.changing() as state:
            try:
                state.engine.delete_cluster(cluster, actor, self._core.clock.now())
            except NotFound:
                if cluster not in self._core.doubts:
                    raise
            state.unbind(cluster)
        self._core.doubts.pop(cluster, None)
        if link := self._links.pop(cluster, None):
            link.stream.end(
                NotFound(f"the cluster {cluster!r} was deleted; start its agent to register it anew")
            )

    async def _doubt(self, hello: Hello) -> str:
        """Why the agent cannot be served from this database, if it cannot."""
        read, seen = self._core.storage.read, hello.seen
        if seen is None or await read(has_reached, seen):
            return ""
        agent = f"the agent of the cluster {hello.cluster!r}"
        if seen.database_id != (await read(position)).database_id:
            return f"{agent} has worked with another database than the dispatcher's"
        return f"{agent} has seen commits that the database lacks; from an older copy, jobs could run twice"

    def _note(self, changes: Changes) -> None:
        for attempt in changes.attempts.values():
            link = self._links.get(attempt.cluster)
            if link and attempt.state not in (AttemptState.CLAIMING, AttemptState.WITHDRAWN):
                link.note(attempt.id)


def _replaced(older: Hello, newer: Hello) -> Refusal:
    if older.process_id == newer.process_id:
        return Unavailable("the agent has opened a newer stream")
    return Hangup(grpc.StatusCode.ABORTED, f"another agent has connected for the cluster {newer.cluster!r}")
