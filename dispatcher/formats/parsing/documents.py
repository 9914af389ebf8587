"""Parses a file's bytes into YAML or JSON documents, and traces an error in one back to its line."""

from __future__ import annotations

import json
import re
import sys
from collections import Counter
from contextlib import nullcontext, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from dispatcher.formats.parsing.scalars import Bare, is_null
from dispatcher.formats.parsing.yaml_events import TOO_DEEP, Malformed, line_of, read_yaml, repeated
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.limits import MAX_FILE_BYTES, MAX_NESTING
from dispatcher.model.text import printable

_SPACE = re.compile(r"[ \t\r\n]*")


class FileError(Refusal):
    def __init__(self, source: str, line: int | None, problem: str) -> None:
        super().__init__(_located(source, line, problem))


@dataclass(frozen=True, slots=True)
class Document:
    value: Any
    source: str
    line: int
    # The remaining fields serve to find a field's line. This is document number `index` in `text`, and
    # `skipped` lines of the file come before `text`.
    text: str
    index: int = 0
    skipped: int = 0
    path: str = ""  # The path of a list's item that is read as a document of its own.

    def error(self, fault: Invalid) -> FileError:
        field = self._field(fault.field)
        line = line_of(self.text, self.index, field)
        problem = str(Invalid(field, fault.problem))
        return FileError(self.source, self.line if line is None else line + self.skipped, problem)

    def warning(self, warning: Invalid) -> str:
        """Formats a warning. It gives no line, since finding one parses the file again."""
        return _located(self.source, None, str(Invalid(self._field(warning.field), warning.problem)))

    def entries(self) -> list[Document]:
        """The items of a list or of a Kubernetes `List`. Any other document is its own only entry."""
        if isinstance(self.value, list):
            return [self._item(f"[{index}]", item) for index, item in enumerate(self.value)]
        is_list = is_manifest(self.value) and str(self.value.get("kind")).endswith("List")
        if is_list and isinstance(items := self.value.get("items"), list):
            return [self._item(f"items[{index}]", item) for index, item in enumerate(items)]
        return [self]

    def _item(self, path: str, value: object) -> Document:
        return replace(self, value=value, path=self._field(path))

    def _field(self, field: str) -> str:
        joint = "." if self.path and field and not field.startswith("[") else ""
        return f"{self.path}{joint}{field}"


def read_bytes(path: str) -> bytes:
    """A file's content; `-` is standard input."""
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except IsADirectoryError:
        raise FileError(path, None, "is a folder; name the files in it") from None
    except OSError as error:
        raise FileError(path, None, f"cannot be read: {error.strerror}; check the path") from None
    _check_size(data, path)
    return data


def read_documents(data: bytes, source: str) -> list[Document]:
    """The documents that are not empty, of which there must be one. Unquoted values are `Bare` text."""
    _check_size(data, source)
    try:
        documents = _parse(data.decode(json.detect_encoding(data)), source)
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise FileError(
            source, line, f"is not valid {error.encoding.upper()} text; save it as UTF-8"
        ) from None
    except Malformed as error:
        raise FileError(source, error.line, str(error)) from None
    documents = [document for document in documents if not is_null(document.value)]
    if not documents:
        raise FileError(source, None, "is empty; it needs at least one YAML or JSON document")
    return documents


def is_manifest(value: object) -> bool:
    return isinstance(value, dict) and "apiVersion" in value


def _check_nesting(value: object) -> None:
    level: list[Any] = [value] if isinstance(value, dict | list) else []
    for _ in range(MAX_NESTING):
        level = [
            child
            for parent in level
            for child in (parent.values() if type(parent) is dict else parent)
            if type(child) is dict or type(child) is list
        ]
        if not level:
            return
    raise Invalid("", TOO_DEEP)


def _parse(text: str, source: str) -> list[Document]:
    # Most JSON is YAML too, but the JSON reader is ten times as fast, and accepts several values in a row.
    with suppress(json.JSONDecodeError):
        return _json_documents(text, source)
    return [
        Document(value=value, source=source, line=line, text=text, index=index)
        for index, (value, line) in enumerate(read_yaml(text))
    ]


def _json_documents(text: str, source: str) -> list[Document]:
    decoder = json.JSONDecoder(
        object_pairs_hook=_json_object, parse_int=Bare, parse_float=Bare, parse_constant=Bare
    )
    documents = []
    start = end = skipped = 0
    while (space := _SPACE.match(text, end)) and space.end() < len(text):
        skipped += text.count("\n", start, space.end())
        start = space.end()
        try:
            value, end = decoder.raw_decode(text, start)
            _check_nesting(value)
        except (RecursionError, Invalid):
            raise Malformed(skipped + 1, TOO_DEEP) from None
        except Malformed as error:
            raise _with_line(error, text[start:], skipped) from None
        documents.append(
            Document(value=value, source=source, line=skipped + 1, text=text[start:end], skipped=skipped)
        )
    return documents


def _json_object(pairs: list[tuple[str, object]]) -> dict[str, object]:
    mapping = dict(pairs)
    if len(mapping) < len(pairs):
        raise Malformed(None, repeated(Counter(key for key, _ in pairs).most_common(1)[0][0]))
    return mapping


def _with_line(error: Malformed, text: str, skipped: int) -> Malformed:
    """The JSON reader does not say where a repeated key is, but the YAML reader can."""
    try:
        read_yaml(text)
    except Malformed as located:
        if str(located) == str(error) and located.line:
            return Malformed(located.line + skipped, str(error))
    return error


def _check_size(data: bytes, source: str) -> None:
    if len(data) > MAX_FILE_BYTES:
        raise FileError(source, None, f"is larger than the limit of {MAX_FILE_BYTES >> 20} MiB; split it")


def _located(source: str, line: int | None, problem: str) -> str:
    place = "standard input" if source == "-" else source
    return printable(f"{place}, line {line}: {problem}" if line else f"{place}: {problem}")
