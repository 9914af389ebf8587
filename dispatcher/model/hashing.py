"""Lets an immutable record remember its hash, since the engine looks nested records up all the time."""

from __future__ import annotations

from typing import TypeVar


class Hashed:
    """The base of a frozen dataclass that has `remember_hash`."""

    __slots__ = ("_hash",)  # It is no field, so it is neither copied nor pickled.


_Record = TypeVar("_Record", bound=Hashed)


def remember_hash(record: type[_Record]) -> type[_Record]:
    work_out = record.__hash__

    def remembered(self: _Record) -> int:
        try:
            return self._hash  # type: ignore[attr-defined, no-any-return]
        except AttributeError:
            object.__setattr__(self, "_hash", work_out(self))
            return self._hash  # type: ignore[attr-defined, no-any-return]

    record.__hash__ = remembered  # type: ignore[method-assign, assignment]
    return record
