"""Secrets. The store holds them only in encrypted form, and never sees the key."""

from __future__ import annotations

from collections.abc import Collection
from typing import NamedTuple

from sqlalchemy import Connection, func, inspect, select

from dispatcher.api.errors import LimitReached
from dispatcher.model.decisions import SYSTEM, Decision, DecisionKind
from dispatcher.model.errors import NotFound
from dispatcher.model.owners import short_name
from dispatcher.model.secrets import MAX_SECRETS_OF_OWNER, SecretSummary
from dispatcher.store import bulk
from dispatcher.store.queries.audit import add_decisions
from dispatcher.store.schema.tables import secrets


class Encrypted(NamedTuple):
    key_id: str
    data: bytes


def put_secret(
    connection: Connection, owner: str, name: str, value: Encrypted, *, actor: str, now: float
) -> None:
    others = select(func.count()).where(secrets.c.owner == owner, secrets.c.name != name)
    if connection.execute(others).scalar_one() >= MAX_SECRETS_OF_OWNER:
        raise LimitReached(f"you have the limit of {MAX_SECRETS_OF_OWNER:,} secrets; delete some first")
    row = {"owner": owner, "name": name, "key_id": value.key_id, "encrypted": value.data, "set_at": now}
    bulk.upsert(connection, secrets, [row])
    add_decisions(connection, [_decision("Set", owner, name, actor, now)])


def remove_secret(connection: Connection, owner: str, name: str, *, actor: str, now: float) -> None:
    if not connection.execute(secrets.delete().filter_by(owner=owner, name=name)).rowcount:
        raise NotFound("you have no secret of that name; `dispatcher secret list` shows the names")
    add_decisions(connection, [_decision("Deleted", owner, name, actor, now)])


def list_secrets(connection: Connection, owner: str) -> list[SecretSummary]:
    found = connection.execute(select(secrets.c.name, secrets.c.set_at).filter_by(owner=owner))
    return [SecretSummary(name, set_at) for name, set_at in sorted(map(tuple, found))]


def secret_sizes(connection: Connection, owner: str) -> dict[str, int]:
    """By name, the bytes that each of the owner's secrets takes when encrypted."""
    query = select(secrets.c.name, func.length(secrets.c.encrypted)).filter_by(owner=owner)
    return {name: size for name, size in connection.execute(query).all()}  # noqa: C416


def read_secrets(
    connection: Connection, wanted: Collection[tuple[str, str]]
) -> dict[tuple[str, str], Encrypted]:
    """Those of these pairs of an owner and a name that exist."""
    names: dict[str, list[str]] = {}
    for owner, name in wanted:
        names.setdefault(owner, []).append(name)
    return {
        (owner, row.name): Encrypted(row.key_id, row.encrypted)
        for owner, own in names.items()
        for row in connection.execute(select(secrets).filter_by(owner=owner).where(secrets.c.name.in_(own)))
    }


def secrets_by_key(connection: Connection) -> dict[str, int]:
    """How many secrets each key has encrypted. A standby may ask before the database has been upgraded."""
    if not inspect(connection).has_table(secrets.name):
        return {}
    query = select(secrets.c.key_id, func.count()).group_by(secrets.c.key_id)
    return {key_id: count for key_id, count in connection.execute(query).all()}  # noqa: C416


def forget_key(connection: Connection, key_id: str, now: float) -> None:
    """Deletes what a lost key encrypted. The audit then says who must set which secret again."""
    lost = connection.execute(select(secrets.c.owner, secrets.c.name).filter_by(key_id=key_id)).all()
    connection.execute(secrets.delete().filter_by(key_id=key_id))
    add_decisions(connection, [_decision("Lost", owner, name, SYSTEM, now) for owner, name in lost])


def _decision(reason: str, owner: str, name: str, actor: str, now: float) -> Decision:
    message = f"{reason.lower()} the secret {name} of {short_name(owner)}"
    return Decision(now, DecisionKind.SECRET, actor, reason=reason, message=message)
