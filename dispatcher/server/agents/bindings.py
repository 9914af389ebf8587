"""Ties each agent's name to its records, since an agent with others would not know what has already run."""

from __future__ import annotations

from collections.abc import Mapping

import grpc

from dispatcher.api.agents import Hello
from dispatcher.model.agents import AgentId
from dispatcher.model.limits import MAX_MACHINES
from dispatcher.model.machines import Machine
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.rpc.calls import AgentRefusal


def machines_of(state: LeaderState, cluster: str) -> Mapping[str, Machine]:
    known = state.engine.state.clusters.get(cluster)
    return known.record.machines if known else {}


def refusal_of(state: LeaderState, hello: Hello) -> AgentRefusal | None:
    """Returns why the agent may not have the name that it gives, or None if it may."""
    agent, machines = hello.agent, machines_of(state, hello.cluster)
    whole = AgentId(agent.cluster)
    if agent.node and agent.cluster in state.records_ids:
        problem = (
            f"{whole} belongs to an agent without --node; choose another name or, to make it a cluster of "
            f"several machines, drain it, stop that agent and run `{whole.delete_command}`"
        )
    elif machines and not agent.node:
        problem = f"each node of {whole} has an agent of its own; add --node, or choose another name"
    elif agent.node not in machines and len(machines) >= MAX_MACHINES:
        problem = f"{whole} has {MAX_MACHINES} machines, the limit; choose another name"
    else:
        bound = (
            machines[agent.node].records_id if agent.node in machines else state.records_ids.get(agent.key)
        )
        if bound in (None, hello.records_id):
            return None
        problem = (
            f"{agent} belongs to an agent with other records; give this one another name or, if that one is "
            f"gone for good, run `{agent.delete_command}`"
        )
    return AgentRefusal(grpc.StatusCode.ALREADY_EXISTS, problem)
