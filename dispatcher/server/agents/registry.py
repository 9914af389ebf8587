"""Which agent serves each cluster, or each node of it.

Each has at most one agent. That must have the records that its name is bound to, and must not have seen
commits that this database lacks.
"""

from __future__ import annotations

import logging

from dispatcher.api.agents import Hello
from dispatcher.api.errors import Unavailable
from dispatcher.model.agents import AgentId
from dispatcher.model.changes import Changes
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.errors import Conflict, NotFound, Refusal
from dispatcher.model.states import AttemptState
from dispatcher.server.agents.assignments import Assignments
from dispatcher.server.agents.bindings import machines_of, refusal_of
from dispatcher.server.agents.session import AgentSession
from dispatcher.server.auth.vault import Vault
from dispatcher.server.leader.copy_counts import CopyCounts
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.restore_guard import describe_mismatch
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.rpc.calls import StreamingCall
from dispatcher.store.queries.restore_checks import Mismatch, find_mismatch

log = logging.getLogger(__name__)


class AgentRegistry:
    def __init__(self, leader: Leader, vault: Vault) -> None:
        self.copy_counts = CopyCounts(leader)
        self._leader = leader
        self._assignments = Assignments(leader, vault)
        self._sessions: dict[AgentId, AgentSession] = {}
        leader.on_commit.append(self._on_commit)
        leader.on_reset.append(self.end_all)

    async def attach(self, hello: Hello, stream: StreamingCall) -> AgentSession:
        """Checks an agent that has connected, and lets it take the place of any other of its name."""
        agent, leader = hello.agent, self._leader
        mismatch = (
            await leader.storage.read_for_agents(find_mismatch, agent.key, hello.seen) if hello.seen else None
        )
        with leader.changing() as state:
            refusal = refusal_of(state, hello)
            # An older copy of the database may also bind the name to outdated records, so that mismatch is
            # recorded even if the records differ.
            if mismatch and not mismatch.settled and (not refusal or mismatch.older_copy):
                self._record_mismatch(state, agent, mismatch)
            elif refusal:
                raise refusal
            else:
                _clear_mismatch(state, agent)
                leader.startup_wait.mark_reported(agent)
        if mismatch and not mismatch.settled:
            await leader.committed()
            raise Conflict(describe_mismatch(agent, mismatch))
        session = AgentSession(
            leader, self._assignments, self.copy_counts, hello, stream, recovered=mismatch is not None
        )
        if older := self._sessions.get(agent):
            if older.hello.process_id == hello.process_id:
                self.detach(older, Unavailable("the agent has opened a newer stream"))
            else:
                self._fence(older, "another agent has dialled in")
                session.displaced = older.stream
        self._sessions[agent] = session
        return session

    def connected(self) -> set[str]:
        return {agent.cluster for agent, session in self._sessions.items() if session.connected}

    def agent_of(self, cluster: str, node: str) -> AgentId:
        """Returns the agent that runs the pods on that node, whether or not it is connected."""
        return AgentId(cluster, node if self.has_machines(cluster) else "")

    def has_machines(self, cluster: str) -> bool:
        """Whether each of its nodes has an agent of its own. While the leader reloads, none is connected."""
        state = self._leader.loop.state
        return state is not None and bool(machines_of(state, cluster))

    def is_connected(self, agent: AgentId) -> bool:
        session = self._sessions.get(agent)
        return session is not None and session.connected

    def is_current(self, session: AgentSession) -> bool:
        """Whether the session is still its agent's, and has not been replaced or ended."""
        return self._sessions.get(session.hello.agent) is session

    def detach(self, session: AgentSession, cause: Exception) -> None:
        session.stream.end(cause)
        if session.displaced:
            session.displaced.end(
                Unavailable("another agent dialled in for this cluster, and has gone again")
            )
        if self.is_current(session):
            self._fence(session, str(session.stream.ending.result()))

    def _fence(self, session: AgentSession, why: str) -> None:
        """Stops accepting the session's reports, and tells the engine that its agent is disconnected."""
        agent = session.hello.agent
        del self._sessions[agent]
        log.info(
            "the stream of cluster=%s%s ended: %s", agent.cluster, agent.node and f" node={agent.node}", why
        )
        if session.connected:
            with self._leader.changing() as state:
                if agent.node:
                    state.engine.disconnect_machine(agent, self._leader.clock.now())
                else:
                    state.engine.disconnect(agent.cluster, self._leader.clock.now())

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
                if all(AgentId.from_key(key).cluster != cluster for key in state.mismatches):
                    raise
            self.forget_cluster(state, cluster)

    def forget_cluster(self, state: LeaderState, cluster: str) -> None:
        """Frees the name of a cluster that the engine has deleted, and ends its agents' streams."""
        state.unbind(cluster)
        for agent in [each for each in map(AgentId.from_key, state.mismatches) if each.cluster == cluster]:
            _clear_mismatch(state, agent)
        for agent in [each for each in self._sessions if each.cluster == cluster]:
            self._dismiss(agent, deleted=AgentId(cluster))

    def delete_node(self, agent: AgentId, actor: str, *, force: bool = False) -> None:
        """Deletes a node that has an agent of its own, in the same way."""
        with self._leader.changing() as state:
            try:
                state.engine.delete_machine(agent, actor, self._leader.clock.now(), force=force)
            except (NotFound, Conflict):
                if agent.key not in state.mismatches or agent.node in machines_of(state, agent.cluster):
                    raise
            _clear_mismatch(state, agent)
        self._dismiss(agent, deleted=agent)

    def _dismiss(self, agent: AgentId, deleted: AgentId) -> None:
        if session := self._sessions.pop(agent, None):
            session.stream.end(NotFound(f"{deleted} was deleted; start its agent to register it anew"))

    def _record_mismatch(self, state: LeaderState, agent: AgentId, mismatch: Mismatch) -> None:
        earlier = state.mismatches.get(agent.key)
        if earlier and (earlier.older_copy > mismatch.older_copy or earlier == mismatch):
            return
        state.mismatches[agent.key] = state.batch.mismatches[agent.key] = mismatch
        if not earlier:
            message, now = describe_mismatch(agent, mismatch), self._leader.clock.now()
            log.error("%s", message)
            state.audit(
                Decision(now, DecisionKind.RECOVER, cluster=agent.cluster, reason="Doubted", message=message)
            )

    def _on_commit(self, changes: Changes) -> None:
        for cluster, requests in changes.node_requests.items():
            if session := self._sessions.get(AgentId(cluster)):
                session.queue.set_node_requests(requests)
        for attempt in changes.attempts.values():
            if attempt.state in (AttemptState.CLAIMING, AttemptState.WITHDRAWN):
                continue
            whole = self._sessions.get(AgentId(attempt.cluster))
            if whole:
                whole.queue.add(attempt.id, attempt)
            if whole and whole.connected:
                continue
            # A machine that has reported on the attempt has a record of it, even if it has no pods left.
            for node in dict.fromkeys((*(pod.node for pod in attempt.pods), *attempt.parts.by_node)):
                if session := self._sessions.get(AgentId(attempt.cluster, node)):
                    session.queue.add(attempt.id, attempt)


def _clear_mismatch(state: LeaderState, agent: AgentId) -> None:
    """Clears a mismatch with another database's agent. One that shows an older copy needs `recover`."""
    if agent.key in state.mismatches and not state.mismatches[agent.key].older_copy:
        del state.mismatches[agent.key]
        state.batch.mismatches[agent.key] = None
