"""Collects the Kubernetes objects in some files, and the notes on what does not carry over from them."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from dispatcher.formats.manifests.kinds import group_of
from dispatcher.formats.manifests.queues import VOLCANO_GROUPS
from dispatcher.formats.parsing.documents import Document, is_manifest
from dispatcher.formats.parsing.raw import Field, json_text, parse_json
from dispatcher.formats.parsing.scalars import suggestion
from dispatcher.model.checks import check_long_name
from dispatcher.model.errors import Invalid
from dispatcher.model.limits import MAX_NAME_BYTES

_KUEUE = ("kueue.x-k8s.io",)
_GROUPS = {
    **dict.fromkeys(("ResourceFlavor", "ClusterQueue", "Cohort", "LocalQueue"), _KUEUE),
    "WorkloadPriorityClass": _KUEUE,
    "PriorityClass": ("scheduling.k8s.io",),
    "Queue": VOLCANO_GROUPS,
    "Namespace": ("",),  # Only its labels are read, for a ClusterQueue's `namespaceSelector`.
}
_KINDS_IN_LOWER_CASE = {kind.lower() for kind in _GROUPS}
_WITH_QUOTA = ("ClusterQueue", "Cohort", "Queue")
_NOT_SETTINGS = ("apiVersion", "kind", "metadata", "status", "description")
_NAMES_SHOWN = 20


class Notes:
    """What does not carry over. Objects with the same note share one line."""

    def __init__(self) -> None:
        self._names: defaultdict[tuple[str, str], set[str]] = defaultdict(set)

    def add(self, kind: str, name: str, text: str) -> None:
        self._names[kind, text].add(name)

    def lines(self) -> list[str]:
        lines = []
        for (kind, text), names in self._names.items():
            ordered = sorted(names)
            for start in range(0, len(ordered), _NAMES_SHOWN):
                lines.append(
                    f"{kind} {', '.join(ordered[start : start + _NAMES_SHOWN])}".strip() + f": {text}"
                )
        return sorted(lines)

    def kinds(self) -> list[str]:
        return sorted({kind for kind, _ in self._names})


@dataclass(frozen=True, slots=True)
class Object:
    kind: str
    name: str  # A LocalQueue's is `NAMESPACE/NAME`.
    body: Field
    document: Document
    notes: Notes

    @property
    def spec(self) -> Field:
        return self.body["spec"]

    @contextmanager
    def reading(self) -> Iterator[None]:
        """Gives an error in one of its fields the file and the line."""
        try:
            yield
        except Invalid as fault:
            raise self.document.error(fault) from None

    def note(self, text: str) -> None:
        self.notes.add(self.kind, self.name, text)

    def note_unknown(self, mapping: Field, known: Collection[str]) -> None:
        for key, field in mapping.items():
            if key not in known and field.value not in (None, "", [], {}):
                self.note(f"{field.name} is not a field that is known here, so it has no effect")

    def settings(self) -> str:
        """Text that is equal for two objects that mean the same."""
        meant = {key: value for key, value in self.body.mapping().items() if key not in _NOT_SETTINGS}
        return json.dumps([meant, self.body.at("metadata.annotations").value], sort_keys=True)


class Objects:
    """The objects by kind and name. With `add_up`, a name has one from each cluster that it was found in."""

    def __init__(self, documents: Iterable[Document], *, add_up: bool) -> None:
        self.notes = Notes()
        found: defaultdict[tuple[str, str], list[Object]] = defaultdict(list)
        for document in documents:
            for entry in document.entries():
                try:
                    if read := self._read(entry):
                        found[read.kind, read.name].append(read)
                except Invalid as fault:
                    raise entry.error(fault) from None
        self._objects = {key: _distinct(found[key], add_up) for key in sorted(found)}

    def __bool__(self) -> bool:
        return any(kind != "Namespace" for kind, _ in self._objects)

    def copies(self, kind: str) -> dict[str, list[Object]]:
        return {name: copies for (each, name), copies in self._objects.items() if each == kind}

    def of(self, kind: str) -> list[Object]:
        return [copies[0] for copies in self.copies(kind).values()]

    def _read(self, entry: Document) -> Object | None:
        if not is_manifest(entry.value):
            raise Invalid("", "is not a Kubernetes object; give what `kubectl get KIND -o yaml` prints")
        top = Field(entry.value)
        kind, group = top["kind"].text(), group_of(top["apiVersion"].text())
        if kind not in _GROUPS and (not kind or kind.lower() in _KINDS_IN_LOWER_CASE):
            raise top["kind"].invalid(f"is missing or misspelt; {suggestion(kind, _GROUPS)}")
        if group not in _GROUPS.get(kind, ()):
            of_group = f" of {group}" if kind in _GROUPS else ""
            name = top.at("metadata.name").text() or top.at("metadata.generateName").text()
            self.notes.add(kind + of_group, name, "is skipped, since a fleet has nothing like it")
            return None
        body = Field(parse_json(json_text(_without_bulk(top))))
        name = body.at("metadata.name").text()
        if not name:
            raise Invalid("metadata.name", "is required; add it")
        check_long_name("metadata.name", name)
        if kind == "LocalQueue":
            name = f"{body.at('metadata.namespace').text() or 'default'}/{name}"
        read = Object(kind, name, body, entry, self.notes)
        read.note_unknown(body, (*_NOT_SETTINGS, "spec", "value", "globalDefault", "preemptionPolicy"))
        return read


class Names:
    """Gives out names that are short enough, and that differ from each other in more than letter case."""

    def __init__(self) -> None:
        self._taken: set[str] = set()

    def take(self, *wanted: str) -> str:
        """The first of the names that is free, or else the last with a suffix."""
        name = next((each for each in wanted if each.casefold() not in self._taken), wanted[-1])
        while name.casefold() in self._taken or len(name.encode()) > MAX_NAME_BYTES:
            digest = hashlib.sha256(name.encode()).hexdigest()[:6]
            name = f"{name.encode()[: MAX_NAME_BYTES - 7].decode(errors='ignore')}-{digest}"
        self._taken.add(name.casefold())
        return name


def _without_bulk(top: Field) -> dict[str, object]:
    """Leaves out what the API server and kubectl add, which is most of an object's text."""
    metadata = {key: top["metadata"][key].value for key in ("name", "namespace", "uid", "labels")}
    annotations = top.at("metadata.annotations").items()
    metadata["annotations"] = {key: each.value for key, each in annotations if "volcano.sh/" in key}
    state = top["status"].value.get("state") if isinstance(top["status"].value, dict) else None
    return {**top.mapping(), "metadata": metadata, "status": {"state": state}}


def _distinct(copies: list[Object], add_up: bool) -> list[Object]:
    """Drops repeats of one object. The result does not depend on the order of the files."""
    first, by_identity = copies[0], {}
    for each in copies:
        by_identity[each.settings(), each.body.at("metadata.uid").text()] = each
    distinct = [by_identity[key] for key in sorted(by_identity)]
    if len(distinct) == 1 or first.kind == "Namespace":
        return distinct
    has_quota = first.kind in _WITH_QUOTA
    if has_quota and add_up:
        first.note(f"has the quotas of {len(distinct)} objects added up, and the other settings of only one")
        return distinct
    if other := next((each for each in copies if each.settings() != first.settings()), None):
        cure = "keep one, or add up their quotas with --sum" if has_quota else "keep one"
        raise other.document.error(
            Invalid("metadata.name", f"{first.kind} {first.name} differs in {first.document.source}; {cure}")
        )
    if has_quota:
        first.note("is in several clusters, and its quota counts only once; --sum adds them up")
    return distinct[:1]
