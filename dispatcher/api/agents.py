"""The messages of an agent's stream, to and from their protobuf forms. agent.proto has the protocol."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import TypeVar

from google.protobuf.message import Message

from dispatcher.api.attempts import (
    assignment_from_proto,
    assignments_to_proto,
    report_from_proto,
    report_to_proto,
)
from dispatcher.api.messages import MessageMap
from dispatcher.api.nodes import node_from_proto, node_to_proto
from dispatcher.api.specs import BACKENDS
from dispatcher.api.v1 import agent_pb2 as pb
from dispatcher.api.values import read_each
from dispatcher.model.agents import AgentId
from dispatcher.model.nodes import Node
from dispatcher.model.pools import NodeRequest
from dispatcher.model.reports import Assignment, AttemptReport
from dispatcher.model.specs import Backend

PAGE_BYTES = 2**20
_NODE_REQUESTS = MessageMap(NodeRequest, pb.NodeRequest)

_Page = TypeVar("_Page", pb.Orders, pb.Update)
_Item = tuple[str, Message | str]


@dataclass(frozen=True, slots=True)
class Position:
    """A point in the history of a dispatcher's database."""

    database_id: str
    epoch: int
    commit: int


@dataclass(frozen=True, slots=True)
class Hello:
    cluster: str
    records_id: str
    process_id: str
    backend: Backend
    seen: Position | None = None
    features: frozenset[str] = frozenset()
    node: str = ""
    address: str = ""

    @property
    def agent(self) -> AgentId:
        return AgentId(self.cluster, self.node)


@dataclass(frozen=True, slots=True)
class Welcome:
    position: Position
    heartbeat_seconds: float
    recovered: bool = False
    node: str = ""


@dataclass(frozen=True, slots=True)
class Heartbeat:
    pass


@dataclass(frozen=True, slots=True)
class Orders:
    position: Position
    assignments: tuple[Assignment, ...] = ()
    settled: tuple[str, ...] = ()
    complete: bool = False
    node_requests: tuple[NodeRequest, ...] | None = None


@dataclass(frozen=True, slots=True)
class Update:
    nodes: tuple[Node, ...] = ()
    removed_nodes: tuple[str, ...] = ()
    offers: frozenset[str] | None = None
    reports: tuple[AttemptReport, ...] = ()
    complete: bool = False


def encode_for_agent(message: Welcome | Orders | Heartbeat) -> Iterator[pb.DispatcherMessage]:
    """Orders may take several pages, of which only the last is `complete`."""
    match message:
        case Heartbeat():
            yield pb.DispatcherMessage(heartbeat=pb.Heartbeat())
        case Welcome(position=position, heartbeat_seconds=heartbeat_seconds, recovered=recovered, node=node):
            yield pb.DispatcherMessage(
                welcome=pb.Welcome(
                    position=_position_to_proto(position),
                    heartbeat_seconds=heartbeat_seconds,
                    recovered=recovered,
                    node=node,
                )
            )
        case Orders(position=position, assignments=assignments, settled=settled, complete=complete):
            items = chain[_Item](
                (("assignments", each) for each in assignments_to_proto(assignments)),
                (("settled", attempt) for attempt in settled),
            )
            first = pb.Orders()
            if message.node_requests is not None:
                requests = map(_NODE_REQUESTS.to_proto, message.node_requests)
                first.node_requests.CopyFrom(pb.NodeRequests(requests=requests))
            for page in _pages(first, items, complete):
                page.position.CopyFrom(_position_to_proto(position))
                yield pb.DispatcherMessage(orders=page)


def encode_for_dispatcher(message: Hello | Update | Heartbeat) -> Iterator[pb.AgentMessage]:
    """An update may take several pages, of which only the last is `complete`."""
    match message:
        case Heartbeat():
            yield pb.AgentMessage(heartbeat=pb.Heartbeat())
        case Hello(
            cluster=cluster,
            records_id=records_id,
            process_id=process_id,
            backend=backend,
            seen=seen,
            features=features,
            node=node,
            address=address,
        ):
            yield pb.AgentMessage(
                hello=pb.Hello(
                    cluster=cluster,
                    records_id=records_id,
                    process_id=process_id,
                    backend=BACKENDS.to_proto(backend),
                    seen=_position_to_proto(seen) if seen else None,
                    features=sorted(features),
                    node=node,
                    address=address,
                )
            )
        case Update(
            nodes=nodes, removed_nodes=removed_nodes, offers=offers, reports=reports, complete=complete
        ):
            # Nodes are sent before reports. Otherwise the room that a report frees could be given out on a
            # node that has just become unusable.
            first = pb.Update(offers=None if offers is None else pb.Offers(names=sorted(offers)))
            items = chain[_Item](
                (("removed_nodes", name) for name in removed_nodes),
                (("nodes", node_to_proto(node)) for node in nodes),
                (("reports", report_to_proto(report)) for report in reports),
            )
            for page in _pages(first, items, complete):
                yield pb.AgentMessage(update=page)


def decode_from_dispatcher(message: pb.DispatcherMessage) -> Welcome | Orders | Heartbeat | None:
    """Returns None for a type of message that a later release added."""
    match message.WhichOneof("body"):
        case "heartbeat":
            return Heartbeat()
        case "welcome":
            welcome = message.welcome
            return Welcome(
                _position_from_proto(welcome.position),
                welcome.heartbeat_seconds,
                welcome.recovered,
                welcome.node,
            )
        case "orders":
            orders = message.orders
            return Orders(
                _position_from_proto(orders.position),
                tuple(read_each("assignments", orders.assignments, assignment_from_proto)),
                tuple(orders.settled),
                orders.complete,
                tuple(read_each("nodeRequests", orders.node_requests.requests, _NODE_REQUESTS.from_proto))
                if orders.HasField("node_requests")
                else None,
            )
    return None


def decode_from_agent(message: pb.AgentMessage) -> Hello | Update | Heartbeat | None:
    """Returns None for a type of message that a later release added."""
    match message.WhichOneof("body"):
        case "heartbeat":
            return Heartbeat()
        case "hello":
            hello = message.hello
            return Hello(
                cluster=hello.cluster,
                records_id=hello.records_id,
                process_id=hello.process_id,
                backend=BACKENDS.from_proto(hello.backend, "backend"),
                seen=_position_from_proto(hello.seen) if hello.HasField("seen") else None,
                features=frozenset(hello.features),
                node=hello.node,
                address=hello.address,
            )
        case "update":
            update = message.update
            return Update(
                tuple(read_each("nodes", update.nodes, node_from_proto)),
                tuple(update.removed_nodes),
                frozenset(update.offers.names) if update.HasField("offers") else None,
                tuple(read_each("reports", update.reports, report_from_proto)),
                update.complete,
            )
    return None


def _pages(page: _Page, items: Iterable[_Item], complete: bool) -> Iterator[_Page]:
    """Appends each item to the repeated field that it names, starting with `page`."""
    size = page.ByteSize()
    for field, item in items:
        if size >= PAGE_BYTES:
            yield page
            page, size = type(page)(), 0
        getattr(page, field).append(item)
        size += len(item.encode()) if isinstance(item, str) else item.ByteSize()
    page.complete = complete
    yield page


def _position_to_proto(position: Position) -> pb.Position:
    return pb.Position(database_id=position.database_id, epoch=position.epoch, commit=position.commit)


def _position_from_proto(position: pb.Position) -> Position:
    return Position(database_id=position.database_id, epoch=position.epoch, commit=position.commit)
