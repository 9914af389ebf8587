"""Runs the benchmarks and prints one table: `python -m benchmarks [NAME ...]`."""

from __future__ import annotations

import argparse
import multiprocessing
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

from rich import box
from rich.console import Console
from rich.table import Table
from rich.text import Text

from benchmarks.figures import Figure, figures_of

NAMES = (
    "engine",
    "submission",
    "service_lifecycles",
    "service_scale",
    "service_stalls",
    "answers",
    "transfers",
    "simulator",
    "overload",
    "backlog",
    "pipelines",
    "joining_nodes",
)
# Each of these uses one core and measures processor time, so two can run at once. The others run alone.
SIDE_BY_SIDE = ("simulator", "overload", "backlog", "pipelines", "joining_nodes")


def run(name: str) -> tuple[list[Figure], bool]:
    began = time.monotonic()
    # Each benchmark gets a new process, so that another's heap cannot affect it.
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        result = process.submit(figures_of, name).result()
    print(f"{name} took {time.monotonic() - began:.0f} s", file=sys.stderr)
    return result


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"of {', '.join(NAMES)}; all by default")
    names = parser.parse_args().names or NAMES
    if unknown := set(names).difference(NAMES):
        parser.error(f"there is no benchmark {unknown.pop()!r}; choose among {', '.join(NAMES)}")
    table = Table("Measure", "Result", "Against", "Target", box=box.MARKDOWN)
    failed = []
    together = [name for name in names if name in SIDE_BY_SIDE]
    try:
        for some in [*([name] for name in names if name not in together), together]:
            with ThreadPoolExecutor(2) as threads:
                for name, (figures, finished) in zip(some, threads.map(run, some), strict=True):
                    for figure in figures:
                        target = figure.target if figure.met else f"{figure.target}: MISSED"
                        table.add_row(*map(Text, (figure.measure, figure.result, figure.against, target)))
                    if not finished:
                        failed.append(name)
    finally:
        Console(width=None if sys.stdout.isatty() else 250).print(table)
    if failed:
        sys.exit(f"these benchmarks failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
