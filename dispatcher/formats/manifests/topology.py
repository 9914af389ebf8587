"""Reads each pod set's domains from Kueue's topology annotations and JobSet's exclusive placement."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import Any

from dispatcher.formats.manifests.demand import Demand
from dispatcher.formats.manifests.slots import Slot
from dispatcher.formats.parsing import scalars
from dispatcher.formats.parsing.raw import Field
from dispatcher.model.errors import Invalid
from dispatcher.model.job_checks import check_job
from dispatcher.model.specs import JobSpec, PodSet

REQUIRED = "kueue.x-k8s.io/podset-required-topology"
PREFERRED = "kueue.x-k8s.io/podset-preferred-topology"
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_SLICE_DOMAIN = "kueue.x-k8s.io/podset-slice-required-topology"
_SLICE_SIZE = "kueue.x-k8s.io/podset-slice-size"
_GROUP = "kueue.x-k8s.io/podset-group-name"

Place = tuple[int, object]  # a manifest's index, and a field's path in it


def with_domains(sets: Sequence[PodSet], demands: Iterable[Demand]) -> tuple[tuple[PodSet, ...], set[Place]]:
    """Returns the sets with their own domains, and the annotations that gave them.

    An annotation that is left over binds the whole job. That is so in a job of one set, and wherever several
    sets must share a domain.
    """
    by_name, found = {demand.pods.name: demand for demand in demands}, []
    read: set[Place] = set()
    is_split = any(demand.slot and demand.slot.first_replica for demand in by_name.values())
    for pods in sets:
        member, slot = by_name[pods.name].member, by_name[pods.name].slot
        with member.blamed():
            pods, fields = _with_slices(pods, slot) if slot and slot.job_size else (pods, [])
            if slot and len(sets) > 1 and not is_split and not _own(slot, _GROUP):
                for option, key in (("same_domain", REQUIRED), ("prefer_domain", PREFERRED)):
                    if field := _own(slot, key):
                        pods = _checked(pods, field, **{option: field.text()})
                        fields.append(field)
            elif slot:
                fields.append(_own(slot, _GROUP))
        found.append(pods)
        read.update((member.manifest, field.path) for field in fields)
    return tuple(found), read


def _with_slices(pods: PodSet, slot: Slot) -> tuple[PodSet, list[Field]]:
    holders = [each for each in slot.template.lineage() if isinstance(each.value, dict)]
    exclusive = [field for holder in holders if (field := holder.at("metadata.annotations")[EXCLUSIVE])]
    if exclusive:
        label, size, fields = exclusive[-1], slot.job_size, exclusive
    elif label := _own(slot, _SLICE_DOMAIN):
        stated = _own(slot, _SLICE_SIZE)
        size, fields = stated.read(scalars.integer) if stated else slot.job_size, [label, stated]
        if size < 1 or pods.count % size:
            raise stated.invalid(f"must divide the {pods.count} pods of its template, which {size} does not")
    else:
        return pods, []
    sliced = {"slice_domain": label.text(), "slice_size": size, "exclusive_slices": bool(exclusive)}
    return _checked(pods, label, **sliced), fields


def _own(slot: Slot, key: str) -> Field:
    """Returns the annotation of the slot's pods, which is an empty field if they have none."""
    marked = slot.marked["annotations"][key] if slot.marked else None
    return marked or slot.template.at("metadata.annotations")[key]


def _checked(pods: PodSet, field: Field, **options: Any) -> PodSet:
    """Checks the options by themselves, so that a fault is reported at the annotation that gave them."""
    try:
        check_job(JobSpec("job", (replace(PodSet("main", options.get("slice_size", 1)), **options),)))
    except Invalid as fault:
        raise field.invalid(fault.problem) from None
    return replace(pods, **options)
