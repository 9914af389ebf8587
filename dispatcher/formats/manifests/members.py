"""A job's members, which are the Kubernetes objects that are created for it."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

from dispatcher.formats.manifests.kinds import RULES, Kind, find_kind
from dispatcher.formats.manifests.slots import Slot
from dispatcher.formats.parsing.raw import Field
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.resources import Resources
from dispatcher.model.text import printable


class ObjectFault(Invalid):
    """A fault in one of a job's manifests. `field` starts at the top of that manifest."""

    def __init__(self, manifest: int, title: str, fault: Invalid) -> None:
        super().__init__(fault.field, f"{fault.problem} (in {title})" if title else fault.problem)
        self.manifest = manifest


@dataclass(slots=True)
class Member:
    """One Kubernetes object of a job. `manifest` is the index of the manifest that holds it."""

    manifest: int
    body: Field
    slots: list[Slot] = field(default_factory=list)
    # The requests and the count of each group of pods that an AppWrapper declares for it.
    declared: list[tuple[Resources, int]] = field(default_factory=list)
    completion: tuple[str, ...] = ()  # The conditions that end it, as an AppWrapper names them.
    helper: bool = False  # It never ends by itself, and runs until the job's workload does.
    rules: int = RULES  # The rules by which it is read. See `JobSpec.manifest_rules`.

    @property
    def api_version(self) -> str:
        return self.body["apiVersion"].text()

    @property
    def kind_name(self) -> str:
        return self.body["kind"].text()

    @property
    def kind(self) -> Kind | None:
        return find_kind(self.api_version, self.kind_name, self.rules)

    @property
    def name(self) -> str:
        return self.body.at("metadata.name").text() or self.body.at("metadata.generateName").text()

    @property
    def namespace(self) -> str:
        return self.body.at("metadata.namespace").text()

    @property
    def title(self) -> str:
        return f"{printable(self.kind_name[:63])} {quoted(self.name)}"

    @property
    def has_pods(self) -> bool:
        return bool(self.slots or self.declared)

    def metadata(self) -> list[Field]:
        """The object's own metadata, then that of each nested object down to its pod templates."""
        found = {self.body.path: self.body["metadata"]}
        for slot in self.slots:
            for holder in slot.template.lineage()[len(self.body.path) :]:
                if isinstance(holder.value, dict) and holder["metadata"] and holder["spec"]:
                    found[holder.path] = holder["metadata"]
        return list(found.values())

    def marked(self) -> list[Field]:
        """Every field whose `labels` and `annotations` reach the object or its pods."""
        return [*self.metadata(), *(slot.marked for slot in self.slots if slot.marked)]

    def fault(self, fault: Invalid) -> ObjectFault:
        try:
            return ObjectFault(self.manifest, self.title if self.kind_name else "", fault)
        except Invalid:  # The object's kind or name is itself invalid, so it has no title.
            return ObjectFault(self.manifest, "", fault)

    @contextmanager
    def blamed(self) -> Iterator[None]:
        try:
            yield
        except ObjectFault:
            raise
        except Invalid as fault:
            raise self.fault(fault) from None


def read_member(manifest: int, body: Field, rules: int = RULES) -> Member:
    member = Member(manifest, body, rules=rules)
    with member.blamed():
        for key in ("apiVersion", "kind"):
            if not body[key].text():
                raise body[key].invalid("is required; add it")
        if (kind := member.kind) and kind.slots:
            member.slots = list(kind.slots(body))
            if not member.slots:
                raise body["spec"].invalid("has no pod template where this kind keeps them; check its keys")
    return member
