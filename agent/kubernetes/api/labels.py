"""The labels, annotations and names by which the agent recognises its own objects."""

from __future__ import annotations

import hashlib
import re

from dispatcher.formats.manifests.options import PREFIX
from dispatcher.formats.manifests.plan import FIRST_REPLICA_SET
from dispatcher.formats.parsing.raw import Json
from dispatcher.model.jobs import Pod

ATTEMPT = f"{PREFIX}attempt"  # A label on every object that an attempt creates.
JOB = f"{PREFIX}job"  # A label on the same objects, for people to select by.
SET = f"{PREFIX}set"  # A label on each pod, which names its pod set.
SERIAL = f"{PREFIX}serial"  # An annotation with the serial number of the pod's booking.
POD = f"{PREFIX}pod"  # An annotation with that booking's name, such as worker-0.
GATE = f"{PREFIX}placement"
UNGATE = {"schedulingGates": [{"name": GATE, "$patch": "delete"}]}  # In a patch, this removes the gate.
PLACEHOLDER = f"{PREFIX}placeholder"  # A label on the pods that ask for nodes, or keep them.
RECORDS = f"{PREFIX}records"  # A label on the agent's records.
FILES = "dispatcher-files"  # The name of the container and the volume that hold a pod's upload and outputs.

_REPLICA_INDEX = "training.kubeflow.org/replica-index"
_LONGEST_LABEL = 63


def label(obj: Json, key: str) -> str:
    return str((obj["metadata"].get("labels") or {}).get(key, ""))


def set_of(pod: Json) -> str:
    """The label of the pod's set. An elastic PyTorchJob's first worker has a set of its own."""
    first = (pod["metadata"].get("annotations") or {}).get(FIRST_REPLICA_SET)
    return encode(first) if first and label(pod, _REPLICA_INDEX) == "0" else label(pod, SET)


def add(obj: Json, section: str, entries: dict[str, str]) -> None:
    """Adds entries to one section of the object's metadata: `labels` or `annotations`."""
    metadata = obj["metadata"]
    metadata[section] = {**(metadata.get(section) or {}), **entries}


def of_booking(pod: Pod) -> dict[str, str]:
    return {SERIAL: str(pod.serial), POD: pod.name}


def slug(text: str, length: int) -> str:
    """Reduces the text to characters that any Kubernetes name allows. The result may be empty."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-")


def encode(text: str) -> str:
    """Encodes the text as a unique, valid name or label value. Text that is already valid is unchanged."""
    if text and slug(text, _LONGEST_LABEL) == text:
        return text
    return f"{slug(text, _LONGEST_LABEL - 11)}-{digest(text, 10)}".lstrip("-")


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]
