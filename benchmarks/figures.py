"""What a benchmark yields: a figure, what it is compared with, and its target."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Sequence
from importlib import import_module
from statistics import median, quantiles
from typing import NamedTuple


class Figure(NamedTuple):
    measure: str
    result: str  # The measured value, with its unit.
    against: str  # The competitor or baseline measured in the same run, and the ratio to it.
    target: str
    met: bool


class WrongOutcome(Exception):
    """The measured code gave a wrong result, so its figure means nothing."""


def check(holds: object, outcome: str) -> None:
    if not holds:
        raise WrongOutcome(f"it is not so that {outcome}")


def waits_figure(measure: str, seconds: Sequence[float]) -> Figure:
    """Judges the times of calls, whose target is the same everywhere."""
    p99, longest = quantiles(seconds, n=100, method="inclusive")[-1], max(seconds)
    return Figure(
        measure=measure,
        result=f"p99 {p99 * 1000:,.0f} ms; longest {longest * 1000:,.0f} ms",
        against=f"median {median(seconds) * 1000:,.0f} ms, of {len(seconds):,} calls",
        target="p99 250 ms; never 1 s",
        met=p99 <= 0.25 and longest < 1,
    )


def figures_of(name: str) -> tuple[list[Figure], bool]:
    """Returns the figures, and whether the benchmark finished. One that fails keeps those that it had."""
    figures = []
    try:
        for figure in import_module(f"benchmarks.{name}").measure():
            print(f"{figure.measure}: {figure.result} ({figure.against})", file=sys.stderr, flush=True)
            figures.append(figure)
    except Exception:
        traceback.print_exc()
        return figures, False
    return figures, True
