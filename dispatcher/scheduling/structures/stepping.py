"""Types for long work that is done in steps, so that the caller can answer other calls in between."""

from __future__ import annotations

from collections.abc import Callable, Generator, Iterator
from typing import TypeVar

_Result = TypeVar("_Result")

ShouldYield = Callable[[], bool]  # It returns true when the present step has been long enough.
Steps = Iterator[None]
Work = Generator[None, None, _Result]  # steps that end with a result
