"""Reads job and fleet files. The readers are slow to import, so they are imported only when needed."""

from __future__ import annotations

import os
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import Fleet

if TYPE_CHECKING:
    from dispatcher.formats.jobs import JobFile

FilePath = str | os.PathLike[str]  # The path `-` means standard input.

_Content = TypeVar("_Content")


class InvalidFile(Invalid):
    """An error that the dispatcher reported, with the name of the file that caused it."""

    def __init__(self, path: FilePath, fault: Invalid, subject: str = "") -> None:
        super().__init__(fault.field, fault.problem)
        place = "standard input" if path == "-" else os.fspath(path)
        self.args = (": ".join(filter(None, (place, subject, str(fault)))),)


def read_job_file(path: FilePath) -> JobFile:
    from dispatcher.formats.jobs import read_jobs

    return _read(path, read_jobs)


def read_fleet_file(path: FilePath, warn: Callable[[str], None]) -> Fleet:
    from dispatcher.formats.fleet import read_fleet

    return _read(path, partial(read_fleet, warn=warn))


def _read(path: FilePath, parse: Callable[[bytes, str], _Content]) -> _Content:
    from dispatcher.formats.parsing.documents import FileError, read_bytes

    try:
        return parse(read_bytes(os.fspath(path)), os.fspath(path))
    except FileError as error:
        raise Invalid("", str(error)) from None
