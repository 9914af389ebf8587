from dataclasses import replace

import pytest

from dispatcher.api import agents
from dispatcher.api.agents import Heartbeat, Hello, Orders, Position, Update, Welcome
from dispatcher.api.v1 import agent_pb2 as pb
from dispatcher.model.errors import Invalid
from dispatcher.model.nodes import Node, Toleration
from dispatcher.model.reports import Assignment, AttemptReport, PodReport
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Backend
from dispatcher.model.states import Outcome, Reason
from tests.support.assignments import assignment, shrunk

POSITION = Position("database", 3, 2**40)
RUN = replace(shrunk(assignment("a", "true", pods=2, time_limit=1.5), 1), copy=7, launched=True)
RUN = replace(
    RUN, pods=(RUN.pods[0]._replace(flavor="spot"), RUN.pods[1]), tolerations={"spot": (Toleration("spot"),)}
)
PODS = (PodReport(0, True, 0, "/logs/0", "done"), PodReport(1))
REPORT = AttemptReport("a", True, True, Outcome.FAILED, Reason.POD_FAILED, "why", PODS)
NODE = Node("node", Resources({"cpu": 1}), usable=False)


@pytest.mark.parametrize(
    "message",
    [
        Heartbeat(),
        Welcome(POSITION, 2.5, recovered=True),
        Orders(POSITION, complete=True),
        Orders(POSITION, (RUN, Assignment("b", False)), ("c",)),
    ],
)
def test_the_dispatchers_messages_arrive_as_sent(message):
    assert [agents.decode_from_dispatcher(page) for page in agents.encode_for_agent(message)] == [message]


@pytest.mark.parametrize(
    "message",
    [
        Heartbeat(),
        Hello("east", "records", "process", Backend.LOCAL),
        Hello("east", "records", "process", Backend.KUBERNETES, POSITION, frozenset({"ports", "shells"})),
        Update(complete=True),
        Update(offers=frozenset()),
        Update((NODE,), ("old",), frozenset({"kind"}), (REPORT, AttemptReport("b"))),
    ],
)
def test_the_agents_messages_arrive_as_sent(message):
    assert [agents.decode_from_agent(page) for page in agents.encode_for_dispatcher(message)] == [message]


def test_large_orders_are_paged_and_only_the_last_page_is_complete():
    assignments = tuple(assignment(f"a{n}", "x" * 100_000) for n in range(30))
    pages = list(agents.encode_for_agent(Orders(POSITION, assignments, ("b",), complete=True)))
    assert all(page.ByteSize() < agents.PAGE_BYTES + 110_000 for page in pages)
    orders = [agents.decode_from_dispatcher(page) for page in pages]
    assert [(each.position, each.complete) for each in orders] == [(POSITION, n == 2) for n in range(3)]
    assert sum((each.assignments for each in orders), ()) == assignments
    assert orders[-1].settled == ("b",)


def test_a_message_of_a_later_release_is_ignored():
    unknown_body = b"\x7a\x00"
    assert agents.decode_from_agent(pb.AgentMessage.FromString(unknown_body)) is None
    assert agents.decode_from_dispatcher(pb.DispatcherMessage.FromString(unknown_body)) is None


def test_an_unknown_outcome_is_refused():
    message = pb.AgentMessage(update=pb.Update(reports=[pb.AttemptReport(attempt="a", outcome="odd")]))
    with pytest.raises(Invalid, match=r"reports\[0\].outcome: 'odd'"):
        agents.decode_from_agent(message)
