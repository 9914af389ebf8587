"""Reports of resource-hours, with which a fleet's cost can be charged to those who used it."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Attempt
from dispatcher.model.limits import MAX_KEY_LENGTH

LABEL_PREFIX = "label:"
_GROUPINGS = ("queue", "user", "cluster", "flavor")


@dataclass(frozen=True, slots=True)
class UsageRow:
    # The queue, user, cluster, flavor or label value. Empty for what has no flavor, or lacks the label.
    name: str
    jobs: int
    resource_hours: Mapping[str, float]  # Each resource's amount (millicores, bytes or units) times hours.
    # What the pods really used, in the same units. A resource that was never measured is absent.
    used_hours: Mapping[str, float] = field(default_factory=dict)
    # The part of `resource_hours` during which that use was measured.
    measured_hours: Mapping[str, float] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class UsageReport:
    by: str
    since: float | None
    until: float  # Never in the future.
    rows: tuple[UsageRow, ...]  # Sorted by name.
    # Set if the report may be incomplete, because jobs that had finished by this time were pruned.
    pruned_until: float | None = None


def check_grouping(by: str) -> None:
    key = by.removeprefix(LABEL_PREFIX)
    is_label = key != by and 0 < len(key) <= MAX_KEY_LENGTH and key.isprintable() and "=" not in key
    if not is_label and by not in _GROUPINGS:
        raise Invalid("by", f"{quoted(by)} is not a grouping; use queue, user, cluster, flavor or label:KEY")


def charges(attempt: Attempt, since: float, until: float) -> Iterator[tuple[str, str, float]]:
    """Yields a flavor, a resource, and the amount times the seconds for which pods held it in the period.

    A pod counts from when it was sent to its agent until it ended or was told to stop.
    """
    # A claimant's pods were booked earlier, but did not run while its victims stopped.
    since = max(since, attempt.admitted_at)
    spans = Counter((pod.set, pod.flavor, pod.booked_at, pod.stop_at) for pod in attempt.pods)
    requests = {pods.name: pods.shape.requests for pods in attempt.terms.gang.sets}
    for (pod_set, flavor, booked_at, stop_at), pods in spans.items():
        seconds = (until if stop_at is None else min(until, stop_at)) - max(since, booked_at)
        if seconds > 0:
            yield from ((flavor, name, amount * pods * seconds) for name, amount in requests[pod_set].items())
