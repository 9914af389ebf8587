"""Reads the annotations by which a pod asks KAI's scheduler for part of a GPU.

Such a pod requests no GPU itself, and only that scheduler would give it one.
"""

from __future__ import annotations

from collections.abc import Iterator

from dispatcher.formats.manifests.members import Member
from dispatcher.formats.parsing.raw import Field
from dispatcher.model.errors import Invalid
from dispatcher.model.wording import counted

_GPU = "nvidia.com/gpu"
_PARTS = ("gpu-fraction", "gpu-memory")
_DEVICES, _CONTAINER = "gpu-fraction-num-devices", "gpu-fraction-container-name"


def give_whole_gpus(member: Member) -> list[Invalid]:
    """Makes each pod that asks for parts of GPUs request whole ones. Returns a warning for each."""
    warnings = []
    for slot in member.slots:
        notes, spec = slot.template.at("metadata.annotations"), slot.template["spec"]
        part = next((notes[key] for key in _PARTS if notes[key]), None)
        if part is None or slot.merged or not spec["containers"]:
            continue
        listed = [*spec["containers"], *spec["initContainers"]]
        container = next(
            (each for each in listed if each["name"].value == notes[_CONTAINER].value), listed[0]
        )
        resources, count = container["resources"], notes[_DEVICES].count(1)
        container.mapping()["resources"] = resources.mapping() | {
            key: {**resources[key].mapping(), _GPU: str(count)} for key in ("requests", "limits")
        }
        warnings.append(part.invalid(f"GPUs are not shared, so each pod gets {counted(count, 'whole GPU')}"))
        for key in (*_PARTS, _DEVICES, _CONTAINER):
            notes[key].remove()
    return warnings


def sharing_warnings(metadata: Field) -> Iterator[Invalid]:
    """Yields a warning for each such annotation that no GPU was given for."""
    for key in _PARTS:
        if field := metadata["annotations"][key]:
            yield field.invalid(f"is ignored, and gets the job no GPU; request {_GPU} in a container")
