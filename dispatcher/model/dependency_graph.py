"""Finds what the names in `after` mean within one submission or scenario, and refuses circles."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Mapping, Sequence
from graphlib import CycleError, TopologicalSorter
from typing import NamedTuple

from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.specs import JobSpec

_MOST_SHOWN = 6
_MOST_DIGITS = 9


class LocalTarget(NamedTuple):
    entry: int  # The index of a spec.
    copy: int | None = None  # None means all of that spec's jobs.


def local_targets(
    specs: Sequence[JobSpec], groups: Mapping[str, Sequence[int]] | None = None
) -> dict[str, LocalTarget]:
    """The names in any `after` that mean one of these specs, or one of its copies.

    `groups` are further names, each for the specs with those indexes. They are numbered after the specs.
    """
    if not any(spec.after for spec in specs):
        return {}
    groups = groups or {}
    names = [*(spec.name for spec in specs), *groups]
    entries: dict[str, list[int]] = defaultdict(list)
    for index, name in enumerate(names):
        entries[name].append(index)
    found: dict[str, LocalTarget] = {}
    earlier: dict[int, Sequence[int]] = dict(enumerate(groups.values(), len(specs)))
    for index, spec in enumerate(specs):
        for place, each in enumerate(spec.after):
            if each.job not in found and (meanings := _meanings(each.job, entries, specs)):
                if len(meanings) > 1:
                    raise Invalid(
                        f"jobs[{index}].after[{place}]",
                        f"{len(meanings):,} of these jobs are named {quoted(each.job)}; rename one",
                    )
                found[each.job] = meanings[0]
        if spec.after:
            earlier[index] = [found[each.job].entry for each in spec.after if each.job in found]
    _refuse_circles(earlier, names)
    return found


def _meanings(name: str, entries: Mapping[str, list[int]], specs: Sequence[JobSpec]) -> list[LocalTarget]:
    meanings = [LocalTarget(index) for index in entries.get(name, ())]
    stem, _, digits = name.rpartition("-")
    if digits.isdecimal() and len(digits) <= _MOST_DIGITS and str(copy := int(digits)) == digits:
        sweeps = (index for index in entries.get(stem, ()) if index < len(specs) and specs[index].is_sweep)
        meanings += [LocalTarget(index, copy) for index in sweeps if copy < specs[index].job_count]
    return meanings


def _refuse_circles(earlier: Mapping[int, Sequence[int]], names: Sequence[str]) -> None:
    try:
        TopologicalSorter(earlier).prepare()
    except CycleError as error:
        circle: list[int] = error.args[1][:0:-1]
        start = circle.index(min(circle))
        circle = circle[start:] + circle[:start]
        if len(circle) == 1:
            problem = "names the job itself; to follow an earlier job of the same name, give that one's id"
        else:
            shown = [quoted(names[index]) for index in circle[:_MOST_SHOWN]]
            shown += [f"{len(circle) - _MOST_SHOWN:,} more"] * (len(circle) > _MOST_SHOWN)
            problem = f"makes a circle, so none could start: {' after '.join([*shown, shown[0]])}"
        raise Invalid(f"jobs[{circle[0]}].after", problem) from None
