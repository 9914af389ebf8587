"""Exports the fleet and its recorded jobs as a scenario file."""

from __future__ import annotations

from sqlalchemy import Connection

from dispatcher.model.pipelines import LinkRecords
from dispatcher.server.history.usage import committed_span
from dispatcher.server.leader.leader import Leader
from dispatcher.simulation.recording import Recording, check_size
from dispatcher.simulation.replays import CLUSTER_CHANGES
from dispatcher.store.queries import history
from dispatcher.store.queries.history import HistoryPages, Window
from dispatcher.store.queries.links import conditions_of, sweeps_by_id
from dispatcher.store.queries.loading import load_fleet

_CHARACTERS_IN_PIECE = 2**18  # a character takes at most four bytes


async def export_scenario(leader: Leader, *, since: float | None, until: float | None) -> list[str]:
    """Returns the file's text in pieces of at most 1 MiB. The work runs on a reader's thread."""
    window = Window(*await committed_span(leader, since=since, until=until))
    recording = await leader.storage.read_history(_begin, window, leader.clock.now())
    pages = HistoryPages(window)
    while pages.more:
        await leader.storage.read_history(_add_page, recording, pages)
    return await leader.storage.read_history(_finish, recording, window)


def _begin(connection: Connection, window: Window, now: float) -> Recording:
    return Recording(load_fleet(connection), since=window.since, until=window.until, now=now)


def _add_page(connection: Connection, recording: Recording, pages: HistoryPages) -> None:
    records = pages.read(connection)
    holds = history.holds_of(connection, [record.job.id for record in records])
    recording.add((record.job, record.attempts, holds.get(record.job.id, ())) for record in records)


def _finish(connection: Connection, recording: Recording, window: Window) -> list[str]:
    changes = history.cluster_changes(connection, CLUSTER_CHANGES, window.until)
    links = recording.links
    records = LinkRecords(
        list(sweeps_by_id(connection, {each.sweep for each in links}).values()),
        conditions_of(connection, {each.gate for each in links}),
    )
    lines = recording.lines(changes, history.pruned_in(connection, window), records)
    text = "".join(f"{line}\n" for line in lines)
    check_size(len(text.encode()))
    return [text[start : start + _CHARACTERS_IN_PIECE] for start in range(0, len(text), _CHARACTERS_IN_PIECE)]
