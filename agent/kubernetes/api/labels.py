"""The labels and names by which the agent knows its own objects."""

from __future__ import annotations

import hashlib
import re

from dispatcher.formats.manifests.options import PREFIX
from dispatcher.formats.raw import Json
from dispatcher.model.jobs import Pod

ATTEMPT = f"{PREFIX}attempt"  # a label on all that an attempt creates
JOB = f"{PREFIX}job"  # beside it, for people
SET = f"{PREFIX}set"  # a label on pods
SERIAL = f"{PREFIX}serial"  # an annotation: which of the attempt's bookings a pod has
POD = f"{PREFIX}pod"  # beside it: that booking's name, such as worker-0
GATE = f"{PREFIX}placement"
RECORDS = f"{PREFIX}records"  # a label on the agent's records

_LONGEST_LABEL = 63


def label(thing: Json, key: str) -> str:
    return str((thing["metadata"].get("labels") or {}).get(key, ""))


def add(thing: Json, section: str, marks: dict[str, str]) -> None:
    """Adds `labels` or `annotations`."""
    metadata = thing["metadata"]
    metadata[section] = {**(metadata.get(section) or {}), **marks}


def of_booking(pod: Pod) -> dict[str, str]:
    return {SERIAL: str(pod.serial), POD: pod.name}


def slug(text: str, length: int) -> str:
    """As much of the text as can be part of any name. It may be empty."""
    return re.sub(r"[^a-z0-9]+", "-", text.lower())[:length].strip("-")


def token(text: str) -> str:
    """A name or a label's value that stands for this text and no other: the text itself, if it can be."""
    if text and slug(text, _LONGEST_LABEL) == text:
        return text
    return f"{slug(text, _LONGEST_LABEL - 11)}-{digest(text, 10)}".lstrip("-")


def digest(text: str, length: int) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:length]
