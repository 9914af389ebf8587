"""Says in words how a queue stands against its share and its capabilities."""

from __future__ import annotations

from dispatcher.model.resources import Resources
from dispatcher.model.wording import counted, on_flavor_text, share_text
from dispatcher.scheduling.quota.charges import JOBS, by_flavor, describe_charge, format_charge, totals
from dispatcher.scheduling.quota.queue import Queue


def share_sentence(queue: Queue, flavor: str, verb: str = "is") -> str:
    """Compares what it holds with what it deserves, on a flavor or in total. Empty if both are nothing."""
    deserved, allocated = (
        by_flavor(charges).get(flavor, {}) if flavor else totals(charges)
        for charges in (queue.deserved, queue.allocated)
    )
    words = share_text(deserved=deserved, allocated=allocated, person=bool(queue.owner))
    return f"{queue.title} {verb} {words}{on_flavor_text(flavor)}" if words else ""


def at_capability(leaf: Queue, charges: Resources) -> str:
    """Names the first capability that has no room left for the charges, or returns an empty string."""
    for queue, gaps in leaf.capability_gaps(charges).items():
        key, whose = next(iter(gaps)), "the perUser" if queue.owner else "its"
        if key == JOBS:
            running = counted(queue.booked[key], "job")
            return f"{queue.title} runs {running}, and {whose} maxRunning is {queue.capability[key]}"
        held, most = format_charge(key, queue.booked[key]), format_charge(key, queue.capability[key])
        needs = describe_charge(key, charges[key])
        return f"it needs {needs}, and {queue.title} holds {held} of {whose} capability of {most}"
    return ""
