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

    @property
    def key(self) -> str:
        """The form in which it is stored. No name has a slash."""
        return f"{self.cluster}/{self.node}" if self.node else self.cluster

    @staticmethod
    def from_key(key: str) -> AgentId:
        cluster, _, node = key.partition("/")
        return AgentId(cluster, node)

    @property
    def delete_command(self) -> str:
        """The command that frees its name."""
        what = f"node {self.node} --cluster {self.cluster}" if self.node else f"cluster {self.cluster}"
        return f"dispatcher delete {what}"
