"""Statements that read or write many rows at once.

`executemany` releases the GIL for every row, and beside a busy event loop it waits a whole switch interval to
get it back. So each statement here carries many rows. Its text is built by hand, because compiling it with
SQLAlchemy takes longer than running it. Only the names of our own tables and columns go into that text.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from itertools import chain
from operator import itemgetter
from typing import Any, TypeVar

import pydantic_core
from sqlalchemy import (
    JSON,
    BigInteger,
    Boolean,
    Column,
    Connection,
    Double,
    LargeBinary,
    Row,
    Select,
    Table,
    Text,
    cast,
    select,
)

AnyRow = Row[*tuple[Any, ...]]
Values = Mapping[str, Any]  # A row's values by column. The value of a JSON column is its text.

_MAX_PARAMETERS = 30_000  # SQLite allows 32,766 and PostgreSQL 65,535.
_ROWS_IN_FETCH = 5_000
# For each type of column, how PostgreSQL makes its value, and from which type.
_FROM_JSON: dict[type, tuple[str, str]] = {
    Text: ("{}", "text"),
    BigInteger: ("{}", "bigint"),
    Double: ("{}", "float8"),
    Boolean: ("{}", "boolean"),
    JSON: ("{}::json", "text"),
    LargeBinary: ("decode({}, 'hex')", "text"),
}

_Item = TypeVar("_Item")


def insert(connection: Connection, table: Table, rows: Sequence[Values]) -> None:
    _insert(connection, table, rows, "")


def insert_missing(connection: Connection, table: Table, rows: Sequence[Values]) -> None:
    _insert(connection, table, rows, "ON CONFLICT DO NOTHING")


def upsert(connection: Connection, table: Table, rows: Sequence[Values], keep: Collection[str] = ()) -> None:
    """Inserts each row, or updates the one with its key, except for the columns in `keep`."""
    if not rows:
        return
    quote = connection.dialect.identifier_preparer.quote
    keys = table.primary_key.columns.keys()
    changing = [quote(name) for name in rows[0] if name not in keys and name not in keep]
    updates = ", ".join(f"{name} = excluded.{name}" for name in changing)
    _insert(connection, table, rows, f"ON CONFLICT ({', '.join(map(quote, keys))}) DO UPDATE SET {updates}")


def delete(connection: Connection, key: Column[Any], values: Sequence[Any], **also: Any) -> None:
    """Deletes the rows whose `key` is among `values`, and whose other columns are as in `also`."""
    for part in chunks(values):
        connection.execute(key.table.delete().filter_by(**also).where(key.in_(part)))


def select_plain(table: Table) -> Select[*tuple[Any, ...]]:
    """Selects whole rows with JSON left as text, so that a reader can parse each distinct text only once."""
    return select(
        *(
            cast(each, Text).label(each.name) if isinstance(each.type, JSON) else each
            for each in table.columns
        )
    )


def stream(connection: Connection, query: Select[*tuple[Any, ...]]) -> Iterator[Sequence[AnyRow]]:
    """The query's rows in parts, so that they are never all in memory."""
    return connection.execute(query.execution_options(yield_per=_ROWS_IN_FETCH)).partitions()


def columns_of(rows: Sequence[AnyRow]) -> Mapping[str, Sequence[Any]]:
    """The values of each column, by its name. This is much faster than naming the columns of each row."""
    if not rows:
        return defaultdict(tuple)
    return dict(zip(rows[0]._fields, zip(*rows, strict=True), strict=True))


def chunks(items: Sequence[_Item], parameters_each: int = 1) -> Iterator[Sequence[_Item]]:
    size = _MAX_PARAMETERS // parameters_each
    return (items[start : start + size] for start in range(0, len(items), size))


def _insert(connection: Connection, table: Table, rows: Sequence[Values], on_conflict: str) -> None:
    if not rows:
        return
    quote = connection.dialect.identifier_preparer.quote
    names = tuple(rows[0])
    head = f"INSERT INTO {quote(table.name)} ({', '.join(map(quote, names))})"
    if connection.dialect.name == "postgresql":
        # Its driver and its parser take far longer over many parameters than over one document.
        statement = f"{head} {_select_from_json(connection, table, names)} {on_conflict}"
        for part in chunks(rows, len(names)):
            document = pydantic_core.to_json(part, bytes_mode="hex", inf_nan_mode="strings")
            connection.exec_driver_sql(statement, (document.decode(),))
        return
    marks = ",".join("?" * len(names))
    for part in chunks(rows, len(names)):
        statement = f"{head} VALUES {','.join([f'({marks})'] * len(part))} {on_conflict}"
        connection.exec_driver_sql(statement, tuple(chain.from_iterable(map(itemgetter(*names), part))))


def _select_from_json(connection: Connection, table: Table, names: Sequence[str]) -> str:
    """A query for the rows in a JSON array of objects, which is its one parameter."""
    values, definitions = [], []
    for name in names:
        column, kind = connection.dialect.identifier_preparer.quote(name), type(table.c[name].type)
        value, sql_type = _FROM_JSON[kind]
        values.append(value.format(column))
        definitions.append(f"{column} {sql_type}")
    return f"SELECT {', '.join(values)} FROM json_to_recordset(%s::json) AS given({', '.join(definitions)})"
