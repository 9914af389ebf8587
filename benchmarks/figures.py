"""What a benchmark yields: a figure, what it is compared with, and its target."""

from __future__ import annotations

from importlib import import_module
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


def figures_of(name: str) -> list[Figure]:
    return list(import_module(f"benchmarks.{name}").measure())
