"""Which agent serves each cluster.

A cluster has at most one agent. It must have the records that the cluster's name is bound to, and must
not have seen commits that this database lacks.
"""

from __future__ import annotations

import logging

import grpc

from dispatcher.api.agents import Hello
from dispatcher.api.errors import Unavailable
from dispatcher.model.agents import AgentId
from dispatcher.model.changes import Changes
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.errors import Conflict, NotFound, Refusal
from dispatcher.model.states import AttemptState
from dispatcher.server.agents.assignments import Assignments
from dispatcher.server.agents.session import AgentSession
from dispatcher.server.auth.vault import Vault
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.restore_guard import describe_mismatch
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.rpc.calls import AgentRefusal, StreamingCall
from dispatcher.store.queries.restore_checks import Mismatch, find_mismatch

log = logging.getLogger(__name__)


class AgentRegistry:
    def __init__(self, leader: Leader, vault: Vault) -> None:
        self._leader = leader
        self._assignments = Assignments(leader, vault)
        self._sessions: dict[str, AgentSession] = {}  # by cluster
        leader.on_commit.append(self._on_commit)
        leader.on_reset.append(self.end_all)

    async def attach(self, hello: Hello, stream: StreamingCall) -> AgentSession:
        """Checks an agent that has connected, and makes it its cluster's agent in place of any other."""
        cluster, leader = hello.cluster, self._leader
        mismatch = (
            await leader.storage.read_for_agents(find_mismatch, cluster, hello.seen) if hello.seen else None
        )
        with leader.changing() as state:
            known = state.records_ids.get(cluster, hello.records_id) == hello.records_id
            # An older copy of the database may also bind the name to outdated records, so that mismatch is
            # recorded even if the records differ.
            if mismatch and not mismatch.settled and (known or mismatch.older_copy):
                self._record_mismatch(state, cluster, mismatch)
            elif known:
                _clear_mismatch(state, cluster)
                leader.startup_wait.mark_reported(cluster)
            else:
                raise AgentRefusal(
                    grpc.StatusCode.ALREADY_EXISTS,
                    f"the cluster {cluster!r} belongs to an agent with other records; give this one another "
                    f"name or, if that one is gone for good, run `dispatcher delete cluster {cluster}`",
                )
        if mismatch and not mismatch.settled:
            await leader.committed()
            raise Conflict(describe_mismatch(cluster, mismatch))
        session = AgentSession(leader, self._assignments, hello, stream, recovered=mismatch is not None)
        if older := self._sessions.get(cluster):
            if older.hello.process_id == hello.process_id:
                self.detach(older, Unavailable("the agent has opened a newer stream"))
            else:
                self._fence(older, "another agent has dialled in")
                session.displaced = older.stream
        self._sessions[cluster] = session
        return session

    def connected(self) -> set[str]:
        return {cluster for cluster, session in self._sessions.items() if session.connected}

    def agent_of(self, cluster: str, node: str) -> AgentId:
        """Returns the agent that runs the pods on that node, whether or not it is connected."""
        return AgentId(cluster)

    def is_connected(self, agent: AgentId) -> bool:
        session = self._sessions.get(agent.cluster)
        return session is not None and session.connected

    def is_current(self, session: AgentSession) -> bool:
        """Whether the session is still its cluster's, and has not been replaced or ended."""
        return self._sessions.get(session.hello.cluster) is session

    def detach(self, session: AgentSession, cause: Exception) -> None:
        session.stream.end(cause)
        if session.displaced:
            session.displaced.end(
                Unavailable("another agent dialled in for this cluster, and has gone again")
            )
        if self.is_current(session):
            self._fence(session, str(session.stream.ending.result()))

    def _fence(self, session: AgentSession, why: str) -> None:
        """Stops accepting the session's reports, and tells the engine that its cluster is disconnected."""
        cluster = session.hello.cluster
        del self._sessions[cluster]
        log.info("the stream of cluster=%s ended: %s", cluster, why)
        if session.connected:
            with self._leader.changing() as state:
                state.engine.disconnect(cluster, self._leader.clock.now())

    def end_all(self, refusal: Refusal) -> None:
        """Ends every session without telling the engine, which is itself being thrown away."""
        for session in self._sessions.values():
            session.stream.end(refusal)
        self._sessions.clear()

    def delete_cluster(self, cluster: str, actor: str, *, force: bool = False) -> None:
        """Deletes the cluster and frees its name. One known only from a mismatch can be deleted too."""
        with self._leader.changing() as state:
            try:
                state.engine.delete_cluster(cluster, actor, self._leader.clock.now(), force=force)
            except NotFound:
                if cluster not in state.mismatches:
                    raise
            state.unbind(cluster)
            _clear_mismatch(state, cluster)
        if session := self._sessions.pop(cluster, None):
            session.stream.end(
                NotFound(f"the cluster {cluster!r} was deleted; start its agent to register it anew")
            )

    def _record_mismatch(self, state: LeaderState, cluster: str, mismatch: Mismatch) -> None:
        earlier = state.mismatches.get(cluster)
        if earlier and (earlier.older_copy > mismatch.older_copy or earlier == mismatch):
            return
        state.mismatches[cluster] = state.batch.mismatches[cluster] = mismatch
        if not earlier:
            message, now = describe_mismatch(cluster, mismatch), self._leader.clock.now()
            log.error("%s", message)
            state.audit(
                Decision(now, DecisionKind.RECOVER, cluster=cluster, reason="Doubted", message=message)
            )

    def _on_commit(self, changes: Changes) -> None:
        for attempt in changes.attempts.values():
            session = self._sessions.get(attempt.cluster)
            if session and attempt.state not in (AttemptState.CLAIMING, AttemptState.WITHDRAWN):
                session.queue.add(attempt.id, attempt)


def _clear_mismatch(state: LeaderState, cluster: str) -> None:
    """Clears a mismatch with another database's agent. One that shows an older copy needs `recover`."""
    if cluster in state.mismatches and not state.mismatches[cluster].older_copy:
        del state.mismatches[cluster]
        state.batch.mismatches[cluster] = None
