"""Names an agent. A cluster has one agent, unless its agents have `--node`: then each node has its own."""

from __future__ import annotations

from typing import NamedTuple


class AgentId(NamedTuple):
    """Whatever is routed to a pod is keyed by this. `AgentRegistry.agent_of` finds that of a pod."""

    cluster: str
    node: str = ""  # Empty if the agent serves the whole cluster.

    def __str__(self) -> str:
        cluster = f"the cluster {self.cluster!r}"
        return f"the node {self.node!r} of {cluster}" if self.node else cluster
