import asyncio
import random
from dataclasses import replace

import pytest

from agent.position import DatabaseMismatch
from agent.reconciler import Reconciler
from agent.view import ClusterView
from dispatcher.api.agents import Orders, Position, Update, Welcome
from dispatcher.model.errors import Refusal
from dispatcher.model.reports import Assignment, AttemptReport
from dispatcher.model.states import Outcome, Reason
from tests.support.assignments import assignment, grown, until
from tests.support.memory_backend import MemoryBackend

RUN = assignment("a", "true")
STOP = Assignment("a", False)


def at(commit, epoch=2, database="database"):
    return Position(database, epoch, commit)


async def connect(*reports, complete=True):
    backend, view = MemoryBackend(at(10)), ClusterView()
    reconciler = Reconciler("east", "process", backend, view, await backend.open(view), first_pause=0.001)
    for report in reports:
        view.set_report(report)
    reconciler.hello()
    reconciler.welcome(Welcome(at(10), 1))
    if complete:
        reconciler.receive(Orders(at(10), complete=True))
        reconciler.take_update()
    return reconciler, backend


async def deliver(reconciler, commit, *assignments, **fields):
    reconciler.receive(Orders(at(commit), assignments, **fields))
    await reconciler.idle()
    return reconciler.take_update()


async def test_an_agent_that_serves_no_tunnels_asks_for_no_interactive_jobs():
    reconciler, backend = await connect()
    assert backend.tunnels is None and "exec" not in reconciler.hello().features


async def test_everything_is_sent_after_the_full_orders_and_then_only_changes():
    reconciler, backend = await connect(AttemptReport("old"), complete=False)
    assert await deliver(reconciler, 10) is None
    full = await deliver(reconciler, 10, complete=True)
    assert full == Update((backend.view.nodes["node"],), reports=(AttemptReport("old"),), complete=True)
    assert reconciler.take_update() is None

    backend.view.remove_node("node")
    backend.view.set_offers(frozenset({"kind"}))
    backend.view.set_report(AttemptReport("old"))
    assert reconciler.take_update() == Update(removed_nodes=("node",), offers=frozenset({"kind"}))


async def test_a_result_is_repeated_on_each_connection_until_it_is_settled():
    result = AttemptReport("a", gone=True, outcome=Outcome.SUCCEEDED)
    reconciler, backend = await connect(result)
    reconciler.hello()
    assert (await deliver(reconciler, 11, complete=True)).reports == (result,)
    await deliver(reconciler, 12, settled=("a",))
    assert backend.calls[-2:] == [("save_position", None), ("forget", "a")]
    assert reconciler.hello().seen == backend.seen == at(12)
    assert (await deliver(reconciler, 12, complete=True)).reports == ()


async def test_a_stop_is_answered_for_an_unknown_attempt_and_for_one_that_is_gone():
    gone = AttemptReport("b", gone=True)
    reconciler, _ = await connect(gone)
    update = await deliver(reconciler, 11, STOP, Assignment("b", False))
    assert update.reports == (AttemptReport("a", gone=True), gone)


async def test_a_launched_attempt_with_no_record_is_lost_and_never_runs():
    reconciler, backend = await connect()
    (report,) = (await deliver(reconciler, 11, replace(RUN, launched=True))).reports
    assert (report.outcome, report.reason) == (Outcome.FAILED, Reason.LOST)
    await deliver(reconciler, 11, RUN)
    await deliver(reconciler, 12, STOP)
    assert backend.calls_for("a") == ["stop"]


async def test_an_attempt_without_a_booking_runs_on_as_another_owners():
    reconciler, backend = await connect(AttemptReport("a"), AttemptReport("b"), complete=False)
    await deliver(reconciler, 10, RUN, complete=True)
    assert backend.unbooked == {"b"}
    await deliver(reconciler, 11, settled=("a",))
    assert backend.unbooked == {"a", "b"}
    await deliver(reconciler, 12, assignment("b", "true"))
    assert backend.unbooked == {"a"}
    assert backend.calls_for("a") == backend.calls_for("b") == ["run"]


async def test_an_attempt_without_a_booking_keeps_its_room_while_it_is_stopped():
    reconciler, backend = await connect(AttemptReport("a"), AttemptReport("b"), complete=False)
    await deliver(reconciler, 10, Assignment("b", run=False), complete=True)
    await deliver(reconciler, 11, STOP, Assignment("b", run=False))
    assert backend.calls_for("a") == ["stop"]
    assert backend.unbooked == {"a"}
    await deliver(reconciler, 12, settled=("a",))
    assert backend.unbooked == set()


async def test_a_slow_attempt_holds_up_no_other_and_gets_only_its_newest_wish():
    reconciler, backend = await connect()
    backend.gates["a"] = asyncio.Event()
    reconciler.receive(Orders(at(11), (RUN, assignment("b", "true"))))
    await until(lambda: backend.calls_for("b"))
    reconciler.receive(Orders(at(12), (grown(RUN, 1, 1),)))
    reconciler.receive(Orders(at(13), (STOP,)))
    assert backend.calls_for("a") == []
    backend.gates["a"].set()
    await reconciler.idle()
    assert backend.calls_for("a") == ["run", "stop"]


async def test_while_the_position_cannot_be_stored_nothing_runs_but_stops_go_ahead():
    reconciler, backend = await connect()
    backend.failures["save_position"] = OSError("disk full")
    reconciler.receive(Orders(at(11), (RUN, Assignment("b", False))))
    await until(lambda: len(backend.view.reports) == 2)
    assert backend.calls == [("stop", "b")]
    assert backend.view.reports["a"] == AttemptReport("a", message="disk full")
    backend.failures.clear()
    await reconciler.idle()
    assert backend.view.reports["a"] == AttemptReport("a", running=True)


@pytest.mark.parametrize(
    ("position", "cause"),
    [(at(99, database="other"), "not the one"), (at(99, epoch=1), "epoch 1"), (at(9, epoch=3), "older copy")],
)
async def test_another_history_is_refused_until_it_is_recovered(position, cause):
    reconciler, backend = await connect()
    with pytest.raises(DatabaseMismatch, match=cause):
        reconciler.receive(Orders(position, (RUN,)))
    with pytest.raises(DatabaseMismatch, match=cause):
        reconciler.welcome(Welcome(position, 1))
    await reconciler.idle()
    assert (backend.calls, reconciler.hello().seen) == ([], at(10))

    reconciler.welcome(Welcome(position, 1, recovered=True))
    reconciler.receive(Orders(position, (RUN,)))
    await reconciler.idle()
    assert (backend.calls_for("a"), backend.seen) == (["run"], position)


async def test_a_restored_database_is_answered_about_an_attempt_that_was_just_settled():
    reconciler, _ = await connect(AttemptReport("a", gone=True))
    await deliver(reconciler, 11, settled=("a",))

    reconciler.hello()
    reconciler.welcome(Welcome(at(5), 1, recovered=True))
    update = await deliver(reconciler, 5, replace(RUN, launched=True), complete=True)
    assert [(report.attempt, report.reason) for report in update.reports] == [("a", Reason.LOST)]


async def test_a_restored_database_is_answered_about_an_attempt_that_is_being_forgotten():
    result = AttemptReport("a", gone=True, outcome=Outcome.SUCCEEDED)
    reconciler, backend = await connect(result)
    backend.gates["a"] = asyncio.Event()
    reconciler.receive(Orders(at(11), settled=("a",)))

    reconciler.hello()
    reconciler.welcome(Welcome(at(5), 1, recovered=True))
    reconciler.receive(Orders(at(5), (replace(RUN, launched=True),)))
    backend.gates["a"].set()
    await reconciler.idle()
    assert (await deliver(reconciler, 5, complete=True)).reports == (result,)
    await deliver(reconciler, 6, settled=("a",))
    assert (backend.view.reports, set(backend.calls_for("a"))) == ({}, {"forget"})


@pytest.mark.parametrize("seed", range(50))
async def test_late_and_repeated_orders_never_run_what_was_stopped(seed):
    chance = random.Random(seed)
    reconciler, backend = await connect()
    commits = sorted(chance.choices(range(11, 14), k=3))
    history = [Orders(at(commits[0]), (RUN,)), Orders(at(commits[1]), (STOP,))]
    history.append(Orders(at(commits[2]), settled=("a",)))
    for newest in range(3):
        for orders in [history[newest], *chance.choices(history[: newest + 1], k=4)]:
            if orders.position.commit < commits[newest]:
                with pytest.raises(DatabaseMismatch):
                    reconciler.receive(orders)
            else:
                reconciler.receive(orders)
            for _ in range(chance.randrange(6)):
                await asyncio.sleep(0)
        if newest:
            await reconciler.idle()
    assert backend.calls_for("a") in (["run", "stop", "forget"], ["stop", "forget"])
    assert backend.view.reports == {}


async def test_an_agent_that_cannot_write_its_records_takes_no_jobs_until_it_can(monkeypatch):
    monkeypatch.setattr("agent.reconciler.RECORDS_PATIENCE", 0)
    reconciler, backend = await connect()
    running = assignment("running", "true")
    await deliver(reconciler, 11, running)
    backend.failures = dict.fromkeys(("save_position", "stop"), OSError("the namespace is gone"))
    refusal = await deliver(reconciler, 12, RUN)
    [report] = refusal.reports
    assert (report.attempt, report.reason, report.gone) == ("a", Reason.UNSUITABLE, False)
    assert report.message == "its agent cannot write its records: the namespace is gone"
    assert [node.usable for node in refusal.nodes] == [False]
    assert [report.gone for report in (await deliver(reconciler, 13, STOP)).reports] == [True]

    backend.failures.clear()
    await until(lambda: not backend.view.fault)
    assert [node.usable for node in reconciler.take_update().nodes] == [True]
    assert (backend.calls_for("a"), backend.calls_for("running")) == ([], ["run"])


async def test_the_agent_of_one_node_leaves_a_dispatcher_that_would_take_it_for_the_whole_cluster():
    backend, view = MemoryBackend(at(10)), ClusterView()
    backend.node = "m1"
    reconciler = Reconciler("lab", "process", backend, view, await backend.open(view))
    with pytest.raises(Refusal, match="too old for agents with --node"):
        reconciler.welcome(Welcome(at(10), 1))
    assert reconciler.take_update() is None
