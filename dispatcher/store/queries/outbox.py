"""The outbox: messages that were committed with their events, and have yet to be sent."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from sqlalchemy import ColumnElement, Connection, and_, func, select

from dispatcher.model.notifications import Channel, Event
from dispatcher.store import bulk
from dispatcher.store.schema.codecs import to_json
from dispatcher.store.schema.documents import document_for
from dispatcher.store.schema.tables import outbox

_EVENT = document_for(Event)


class Message(NamedTuple):
    id: int
    channel: str
    event: Event
    due_at: float
    tries: int
    created_at: float


def add_messages(connection: Connection, messages: Sequence[tuple[str, Event]]) -> None:
    """Each is a channel and an event."""
    last_id = connection.scalar(select(func.max(outbox.c.id))) or 0
    rows = [
        {
            "id": number,
            "channel": channel,
            "event": to_json(_EVENT.dump(event)),
            "created_at": event.time,
            "due_at": event.time,
            "tries": 0,
        }
        for number, (channel, event) in enumerate(messages, last_id + 1)
    ]
    bulk.insert(connection, outbox, rows)


def waiting_by_channel(connection: Connection) -> dict[str, int]:
    query = select(outbox.c.channel, func.count()).group_by(outbox.c.channel)
    return {channel: count for channel, count in connection.execute(query).all()}  # noqa: C416


def next_message(connection: Connection, channel: str) -> Message | None:
    query = select(outbox).filter_by(channel=channel).order_by(outbox.c.due_at, outbox.c.id).limit(1)
    row = connection.execute(query).first()
    if row is None:
        return None
    event = _EVENT.load(row.event)
    return Message(row.id, channel, event, due_at=row.due_at, tries=row.tries, created_at=row.created_at)


def remove_message(connection: Connection, message: Message) -> None:
    connection.execute(outbox.delete().where(_is(message)))


def postpone(connection: Connection, message: Message, due_at: float) -> bool:
    """Returns false if the message is gone, as it is once its channel has been deleted."""
    update = outbox.update().where(_is(message)).values(due_at=due_at, tries=message.tries + 1)
    return bool(connection.execute(update).rowcount)


def drop_older(connection: Connection, channel: str, before: float) -> int:
    """Returns how many messages were dropped."""
    old = outbox.delete().filter_by(channel=channel).where(outbox.c.created_at < before)
    return connection.execute(old).rowcount


def keep_only(connection: Connection, channels: Iterable[Channel]) -> None:
    """Drops the messages of channels that were deleted."""
    connection.execute(outbox.delete().where(outbox.c.channel.not_in([each.name for each in channels])))


def _is(message: Message) -> ColumnElement[bool]:
    """The id alone is not enough, since that of a dropped message is used again."""
    row = outbox.c
    return and_(row.id == message.id, row.channel == message.channel, row.created_at == message.created_at)
