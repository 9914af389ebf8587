"""The machines of a local cluster whose nodes each have an agent, and their parts of an attempt."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from dispatcher.model.contact import Contact


@dataclass(frozen=True, slots=True)
class Machine:
    """What is stored of a node's own agent."""

    records_id: str  # An agent with other records would not know what has run there, and is refused.
    address: str  # Where the pods on other machines reach it.
    offers: frozenset[str] = frozenset()
    contact: Contact = field(default_factory=Contact)

    @property
    def is_silent(self) -> bool:
        return self.contact.silent_since is not None


@dataclass(frozen=True, slots=True)
class Part:
    """What one machine has reported of its pods of an attempt."""

    port: int = 0  # Set while it accepts its pods. It keeps this port free, in case rank 0 is among them.
    running: bool = False
    succeeded: bool = False
    gone: bool = False  # None of its pods is left, and none can start there again.
    message: str = ""  # Why it is stuck.


@dataclass(frozen=True, slots=True)
class Parts:
    """How far an attempt has come on each of its machines."""

    by_node: Mapping[str, Part] = field(default_factory=dict)
    # MASTER_ADDR and MASTER_PORT. They are set once every machine has accepted, which lets the pods start.
    address: str = ""
    port: int = 0
    may_have_started: bool = False  # This is also true without a port, if the database is a restored backup.

    def __getitem__(self, node: str) -> Part:
        return self.by_node.get(node, _UNREPORTED)

    def with_part(self, node: str, part: Part) -> Parts:
        return replace(self, by_node={**self.by_node, node: part})


_UNREPORTED = Part()
NO_PARTS = Parts()


@dataclass(frozen=True, slots=True)
class Peers:
    """What one machine's agent is told about the rest of a gang."""

    world_size: int
    address: str = ""
    port: int = 0  # While this is 0, the agent checks that its pods could start, and starts none.
    running: bool = False  # The gang runs already, so a pod that cannot start must not end it.
