"""Runs a benchmark's function on the released code, so that today's code is measured beside it.

The function is today's in both cases, so the work is the same. Its module may import only what both have.
"""

from __future__ import annotations

import multiprocessing
import sys
import tempfile
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, TypeVar

import dispatcher
from benchmarks.figures import check

RELEASE = "1c9efc8"
# The folder that this process has its packages from. A process that it starts must get the same ones.
PACKAGES = Path(dispatcher.__file__).parents[1]

_Result = TypeVar("_Result")


def on_today(function: Callable[..., _Result], *args: Any) -> _Result:
    """Calls the function in a new process. Its arguments and its result should be plain values."""
    return _call(PACKAGES, function, args)


def on_release(function: Callable[..., _Result], *args: Any) -> _Result:
    """Like `on_today`, but `dispatcher` and `agent` are the release's, there and in its subprocesses."""
    from tests.support.released import extract  # This imports much that only today's code has.

    with tempfile.TemporaryDirectory(prefix="dispatcher-release-") as folder:
        return _call(extract(RELEASE, Path(folder).resolve()).folder, function, args)


def _call(packages: Path, function: Callable[..., _Result], args: tuple[Any, ...]) -> _Result:
    sys.path.insert(0, str(packages))  # A spawned process starts with its parent's path.
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            check(process.submit(_packages).result() == packages, f"the code in {packages} is measured")
            return process.submit(function, *args).result()
    finally:
        sys.path.remove(str(packages))


def _packages() -> Path:
    return PACKAGES
