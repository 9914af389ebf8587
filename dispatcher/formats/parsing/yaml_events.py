"""YAML as plain values, built from the parser's events.

PyYAML's own loaders guess each value's type, keep the last of two equal keys, and set no limits.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import yaml

from dispatcher.formats.parsing.scalars import Bare, Null
from dispatcher.model.checks import quoted
from dispatcher.model.limits import MAX_ALIAS_FACTOR, MAX_ALIASED_VALUES, MAX_NESTING
from dispatcher.model.text import printable

TOO_DEEP = f"nesting is deeper than the limit of {MAX_NESTING} levels; flatten it"

_Parser = yaml.CBaseLoader if yaml.__with_libyaml__ else yaml.BaseLoader
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_TAG = "tag:yaml.org,2002:"
_TEXT_TAGS = frozenset({"!", f"{_TAG}str", f"{_TAG}binary", f"{_TAG}timestamp"})
_OTHER_TAGS = frozenset(_TAG + name for name in ("int", "float", "bool", "null", "map", "seq", "merge"))
# Each run of this many characters counts as one more value towards the limit on aliases.
_CHARACTERS_IN_VALUE = 32
# Common causes of a syntax error, as a pattern for its line or the one before, and the advice to give.
_CURES = (
    ("^```", "remove the ``` lines around it"),
    ("\xa0", "replace the no-break space here or on the line before with a plain one"),
    (r"^\s*(//|/\*)", "remove the comment; only '#' starts one"),
    (r"^ *\t", "indent with spaces, not tabs"),
)


class Malformed(Exception):
    def __init__(self, line: int | None, problem: str) -> None:
        super().__init__(problem)
        self.line = line


def repeated(key: str) -> str:
    return f"the key {quoted(key)} is repeated; keep one, or put '---' between two documents"


def read_yaml(text: str) -> list[tuple[object, int]]:
    """Each document, with its first line."""
    try:
        return list(_Builder(text).documents())
    except yaml.MarkedYAMLError as error:
        raise _syntax_error(text, error) from None
    except yaml.reader.ReaderError as error:
        character = chr(int(error.character))
        line = text.count("\n", 0, text.find(character)) + 1
        raise Malformed(line, f"holds the control character {character!r}; remove it") from None


def _syntax_error(text: str, error: yaml.MarkedYAMLError) -> Malformed:
    line = error.problem_mark.line if error.problem_mark else 0
    # The scanner reads ahead, so it may reach its own limit on nesting before we reach ours.
    if "nesting depth" in str(error.problem):
        return Malformed(line + 1, TOO_DEEP)
    problem = f"not valid YAML or JSON: {error.problem}"
    if error.context and error.context_mark:
        problem += f" ({error.context} from line {error.context_mark.line + 1})"
    lines = text.split("\n", line + 1)[max(0, line - 1) : line + 1]
    cures = (cure for sign, cure in _CURES if any(re.search(sign, typed) for typed in lines))
    return Malformed(line + 1, f"{problem}; {next(cures, 'check the indentation, brackets and quotes')}")


class _Builder:
    def __init__(self, text: str) -> None:
        self._next: Any = _Parser(text).get_event
        # For each anchor: its value, the value's size, and how deeply the value nests.
        self._anchors: dict[str, tuple[object, int, int]] = {}
        self._size = 0  # The size of all values so far, as if aliases were written out.
        self._aliased = 0
        self._deepest = 0  # The deepest nesting since the innermost anchor began.

    def documents(self) -> Iterator[tuple[object, int]]:
        while event := self._next():
            if type(event) is yaml.DocumentStartEvent:
                self._anchors.clear()
                first = self._next()
                yield self._value(first, 0), first.start_mark.line + 1

    def _value(self, event: Any, depth: int) -> object:
        if event.anchor is None:
            return self._written(event, depth)
        if type(event) is yaml.AliasEvent:
            return self._alias(event, depth)
        size, deepest, self._deepest = self._size, self._deepest, depth
        value = self._written(event, depth)
        self._anchors[event.anchor] = value, self._size - size, self._deepest - depth
        self._deepest = max(self._deepest, deepest)
        return value

    def _written(self, event: Any, depth: int) -> object:
        tag = event.tag
        if tag and tag not in _TEXT_TAGS and tag not in _OTHER_TAGS:
            raise _at(event, f"the tag {quoted(tag)} is unknown; put text that starts with '!' in quotes")
        if type(event) is yaml.ScalarEvent:
            text = event.value
            self._size += 1 + len(text) // _CHARACTERS_IN_VALUE
            if tag in _TEXT_TAGS if tag else event.style:
                return text
            return Null(text) if text in _NULLS else Bare(text)
        self._size += 1
        self._reach(event, depth + 1)
        if type(event) is yaml.MappingStartEvent:
            return self._mapping(depth + 1)
        items = []
        while type(event := self._next()) is not yaml.SequenceEndEvent:
            items.append(self._value(event, depth + 1))
        return items

    def _mapping(self, depth: int) -> dict[str, object]:
        own: dict[str, object] = {}
        merged: dict[str, object] = {}
        while type(event := self._next()) is not yaml.MappingEndEvent:
            key = self._value(event, depth)
            if not isinstance(key, str):
                raise _at(event, "a key must be text; fill in any {{ placeholder }}, or put it in quotes")
            value = self._value(self._next(), depth)
            if key == "<<" and type(key) is Bare:
                for source in value if isinstance(value, list) else [value]:
                    if not isinstance(source, dict):
                        raise _at(event, "'<<' merges mappings only; give it an alias of one, such as *base")
                    merged.update({name: source[name] for name in source if name not in merged})
            elif key in own:
                raise _at(event, repeated(key))
            else:
                own[str(key)] = value
        return merged | own if merged else own

    def _alias(self, event: Any, depth: int) -> object:
        if event.anchor not in self._anchors:
            raise _at(
                event,
                f"the alias {quoted('*' + event.anchor)} has no finished anchor before it in this document; "
                "add one, or put text that starts with '*' in quotes",
            )
        value, size, height = self._anchors[event.anchor]
        self._size += size
        self._aliased += size
        most = min(MAX_ALIASED_VALUES, MAX_ALIAS_FACTOR * (self._size - self._aliased))
        if self._aliased > most:
            raise _at(event, f"aliases expand to over this file's limit of {most:,} values; use fewer")
        self._reach(event, depth + height)
        return value

    def _reach(self, event: Any, depth: int) -> None:
        if depth > self._deepest:
            self._deepest = depth
            if depth > MAX_NESTING:
                raise _at(event, TOO_DEEP)


def _at(event: Any, problem: str) -> Malformed:
    return Malformed(event.start_mark.line + 1, problem)


def line_of(text: str, document: int, field: str) -> int | None:
    """The line of a field such as `podSets[0].count`, or of the nearest one around it.

    This parses the text again, so that a correct file does not pay for keeping every line.
    """
    best, line = -1, None
    try:
        for path, event in _paths(text, document):
            around = not path or field == path or field.startswith((f"{path}.", f"{path}["))
            if around and len(path) > best:
                best, line = len(path), event.start_mark.line + 1
            if path == field:
                break
    except yaml.YAMLError:  # Some JSON is not valid YAML.
        return None
    return line


@dataclass(slots=True)
class _Open:
    path: str
    is_mapping: bool
    children: int = 0
    key: str = ""

    def child(self, event: Any) -> str:
        self.children += 1
        if not self.is_mapping:
            return f"{self.path}[{self.children - 1}]"
        if self.children % 2:
            self.key = printable(getattr(event, "value", ""))
        return f"{self.path}.{self.key}" if self.path else self.key


def _paths(text: str, document: int) -> Iterator[tuple[str, Any]]:
    stack: list[_Open] = []
    for event in iter(_Parser(text).get_event, None):
        if isinstance(event, yaml.DocumentEndEvent):
            document -= 1
            if document < 0:
                return
        elif document:
            continue
        elif isinstance(event, yaml.CollectionEndEvent):
            stack.pop()
        elif isinstance(event, yaml.NodeEvent):
            path = stack[-1].child(event) if stack else ""
            yield path, event
            if isinstance(event, yaml.CollectionStartEvent):
                stack.append(_Open(path, isinstance(event, yaml.MappingStartEvent)))
