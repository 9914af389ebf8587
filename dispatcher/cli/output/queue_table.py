"""The table of queues, with a row below each for its flavors and its users."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping

from dispatcher.cli.output.printing import table
from dispatcher.model.fleet import FlavorQuota, FlavorShare, QueueSpec, QueueStatus, UserLimits, UserShare
from dispatcher.model.resources import format_amounts
from dispatcher.model.wording import amounts_text, counted, share_text

_HEADER = (
    "QUEUE",
    "WEIGHT",
    "RUNNING",
    "WAITING",
    "DESERVED",
    "ALLOCATED",
    "GUARANTEE",
    "CAPABILITY",
    "SHARE",
)
_INDENT = "  "

_Row = tuple[object, ...]


def queues_table(statuses: Iterable[QueueStatus]) -> list[str]:
    return table(
        _HEADER, (row for depth, queue in _as_tree(statuses) for row in _rows(queue, _INDENT * depth))
    )


def _rows(queue: QueueStatus, indent: str) -> Iterator[_Row]:
    spec, below = queue.spec, indent + _INDENT
    figures = _figures(queue, format_amounts(spec.guarantee), _limits(spec), person=False)
    yield indent + spec.name, f"{spec.weight:g}", queue.running, queue.waiting, *figures
    yield from _flavor_rows(queue.flavors, spec.flavors, below, person=False)
    for user in queue.users:
        figures = _figures(user, "", _limits(spec.per_user), person=True)
        yield f"{below}user {user.user}", "", user.running, user.waiting, *figures
        yield from _flavor_rows(user.flavors, spec.per_user.flavors, below + _INDENT, person=True)


def _flavor_rows(
    shares: Mapping[str, FlavorShare], quotas: Mapping[str, FlavorQuota], indent: str, *, person: bool
) -> Iterator[_Row]:
    for name, share in sorted(shares.items()):
        quota = quotas.get(name, FlavorQuota())
        figures = _figures(
            share, format_amounts(quota.guarantee), format_amounts(quota.capability), person=person
        )
        yield f"{indent}flavor {name}", "", "", "", *figures


def _figures(
    share: QueueStatus | UserShare | FlavorShare, guarantee: str, limits: str, *, person: bool
) -> _Row:
    words = share_text(deserved=share.deserved, allocated=share.allocated, person=person)
    return amounts_text(share.deserved), amounts_text(share.allocated), guarantee, limits, words


def _limits(limits: QueueSpec | UserLimits) -> str:
    jobs = "" if limits.max_running is None else counted(limits.max_running, "job")
    return ", ".join(filter(None, (format_amounts(limits.capability), jobs)))


def _as_tree(statuses: Iterable[QueueStatus]) -> Iterator[tuple[int, QueueStatus]]:
    """Yields each queue after its parent. A queue whose parent the token may not see counts as a root."""
    by_name = {status.spec.name: status for status in statuses}
    children: defaultdict[str, list[str]] = defaultdict(list)
    for name in sorted(by_name, reverse=True):
        parent = by_name[name].spec.parent
        children[parent if parent in by_name else ""].append(name)
    stack = [(0, name) for name in children[""]]
    while stack:
        depth, name = stack.pop()
        yield depth, by_name[name]
        stack += [(depth + 1, child) for child in children[name]]
