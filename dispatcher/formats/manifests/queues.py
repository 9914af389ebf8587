"""Reads Volcano's Queue objects as queues."""

from __future__ import annotations

from collections.abc import Iterator

from dispatcher.formats.manifests.kinds import group_of
from dispatcher.formats.parsing.quantities import parse_limit
from dispatcher.formats.parsing.raw import Field
from dispatcher.formats.pods import amounts
from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import QueueSpec
from dispatcher.model.fleet_checks import check_queue
from dispatcher.model.resources import Resources, finite_limits

VOLCANO_GROUPS = ("scheduling.volcano.sh", "scheduling.sigs.dev")
VOLCANO_ROOT = "root"  # Volcano's name for the top of the tree, which is not a queue here.
_HONOURED = ("weight", "parent", "capability", "guarantee", "reclaimable")


def read_queue(body: Field) -> QueueSpec | None:
    """Reads a Volcano Queue. Returns None for Volcano's root queue."""
    if body["kind"].text() != "Queue" or group_of(body["apiVersion"].text()) not in VOLCANO_GROUPS:
        raise body["kind"].invalid(
            "a Volcano Queue is the only manifest that describes a fleet; give jobs to `dispatcher submit`, "
            "and Kueue's objects to `dispatcher import`"
        )
    name, spec = body.at("metadata.name"), body["spec"]
    if not name:
        raise name.invalid("is required; add it")
    parent = spec["parent"].text()
    queue = QueueSpec(
        name=name.text(),
        parent="" if parent == VOLCANO_ROOT else parent,
        weight=spec["weight"].count(1) or 1,
        guarantee=Resources(amounts(spec.at("guarantee.resource").items())),
        capability=finite_limits(amounts(spec["capability"].items(), parse_limit)),
    )
    try:
        check_queue(queue)
    except Invalid as fault:
        raise fault.within("metadata" if fault.field == "name" else "spec") from None
    return None if queue.name == VOLCANO_ROOT else queue


def queue_warnings(body: Field) -> Iterator[Invalid]:
    spec = body["spec"]
    if body.at("metadata.name").text() == VOLCANO_ROOT:
        yield body.at("metadata.name").invalid("is skipped; the whole fleet is the top of the tree")
        return
    fields = [field for key, field in spec.items() if key not in _HONOURED]
    fields += [field for key, field in spec["guarantee"].items() if key != "resource"]
    fields += [
        field for key, field in body.at("metadata.annotations").items() if key.startswith("volcano.sh/")
    ]
    yield from (field.invalid("is ignored") for field in fields if field)
    if spec["reclaimable"].value is False:
        yield spec["reclaimable"].invalid("is ignored; room above a queue's share can always be reclaimed")
    if body.at("status.state").text() in ("Closed", "Closing"):
        yield body.at("status.state").invalid("is ignored; the queue is open")
