"""Which agent serves each cluster: at most one, with the right records, that has seen this database."""

from __future__ import annotations

import logging

import grpc

from dispatcher.api.agents import Hello
from dispatcher.api.errors import Unavailable
from dispatcher.model.changes import Changes
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.errors import Conflict, NotFound, Refusal
from dispatcher.model.states import AttemptState
from dispatcher.server.agents.session import Link
from dispatcher.server.leader.commit_loop import Core
from dispatcher.server.leader.restore_guard import describe_doubt
from dispatcher.server.leader.state import State
from dispatcher.server.rpc.interceptor import Hangup, Stream
from dispatcher.store.queries.restore_checks import Doubt, doubt_of

log = logging.getLogger(__name__)


class Agents:
    def __init__(self, core: Core) -> None:
        self._core = core
        self._links: dict[str, Link] = {}  # by cluster
        core.on_commit.append(self._note)
        core.on_fault.append(self.drop_all)

    async def attach(self, hello: Hello, stream: Stream) -> Link:
        cluster, core = hello.cluster, self._core
        doubt = await core.storage.read(doubt_of, cluster, hello.seen) if hello.seen else None
        with core.changing() as state:
            known = state.records_ids.get(cluster, hello.records_id) == hello.records_id
            # An older copy may have the wrong records for the name too.
            if doubt and not doubt.settled and (known or doubt.older_copy):
                self._add_doubt(state, cluster, doubt)
            elif known:
                _drop_doubt(state, cluster)
                core.roll_call.hear(cluster)
            else:
                raise Hangup(
                    grpc.StatusCode.ALREADY_EXISTS,
                    f"the cluster {cluster!r} belongs to an agent with other records; give this one another "
                    f"name or, if that one is gone for good, run `dispatcher delete cluster {cluster}`",
                )
        if doubt and not doubt.settled:
            await core.committed()
            raise Conflict(describe_doubt(cluster, doubt))
        link = Link(core, hello, stream, recovered=doubt is not None)
        if older := self._links.get(cluster):
            if older.hello.process_id == hello.process_id:
                self.detach(older, Unavailable("the agent has opened a newer stream"))
            else:
                self._fence(older, "another agent has dialled in")
                link.displaced = older.stream
        self._links[cluster] = link
        return link

    def connected(self) -> set[str]:
        return {cluster for cluster, link in self._links.items() if link.connected}

    def serves(self, link: Link) -> bool:
        return self._links.get(link.hello.cluster) is link

    def detach(self, link: Link, cause: Exception) -> None:
        link.stream.end(cause)
        if link.displaced:
            link.displaced.end(Unavailable("another agent dialled in for this cluster, and has gone again"))
        if self.serves(link):
            self._fence(link, str(link.stream.ending.result()))

    def _fence(self, link: Link, why: str) -> None:
        cluster = link.hello.cluster
        del self._links[cluster]
        log.info("the stream of cluster=%s ended: %s", cluster, why)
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
                if cluster not in state.doubts:
                    raise
            state.unbind(cluster)
            _drop_doubt(state, cluster)
        if link := self._links.pop(cluster, None):
            link.stream.end(
                NotFound(f"the cluster {cluster!r} was deleted; start its agent to register it anew")
            )

    def _add_doubt(self, state: State, cluster: str, doubt: Doubt) -> None:
        earlier = state.doubts.get(cluster)
        if earlier and (earlier.older_copy > doubt.older_copy or earlier == doubt):
            return
        state.doubts[cluster] = state.batch.doubts[cluster] = doubt
        if not earlier:
            message, now = describe_doubt(cluster, doubt), self._core.clock.now()
            log.error("%s", message)
            state.audit(
                Decision(now, DecisionKind.RECOVER, cluster=cluster, reason="Doubted", message=message)
            )

    def _note(self, changes: Changes) -> None:
        for attempt in changes.attempts.values():
            link = self._links.get(attempt.cluster)
            if link and attempt.state not in (AttemptState.CLAIMING, AttemptState.WITHDRAWN):
                link.note(attempt.id)


def _drop_doubt(state: State, cluster: str) -> None:
    """An agent of another database can go away. That this one is an older copy stays true."""
    if cluster in state.doubts and not state.doubts[cluster].older_copy:
        del state.doubts[cluster]
        state.batch.doubts[cluster] = None
