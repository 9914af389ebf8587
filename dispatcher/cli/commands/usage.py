"""`usage`: resource-hours, for chargeback."""

from __future__ import annotations

import csv
import io
from collections.abc import Callable, Iterator

import click

from dispatcher.cli.arguments.options import Parsed, check_period, since_option, until_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.printing import note, print_json, print_table, time_json, warn
from dispatcher.formats.parsing.times import time_text
from dispatcher.model.accounting import LABEL_PREFIX, UsageReport, UsageRow, check_grouping
from dispatcher.model.resources import CPU, PODS, counts_bytes
from dispatcher.model.text import printable

_FORMULA_STARTS = ("=", "+", "-", "@")


def _grouping(text: str) -> str:
    check_grouping(text)
    return text


@click.command()
@click.option(
    "--by",
    type=Parsed("grouping", _grouping),
    default="queue",
    metavar="queue|user|cluster|flavor|label:KEY",
    help="What each row is for. Default: queue.",
)
@since_option
@until_option
@click.option(
    "-o",
    "--output",
    type=click.Choice(["table", "json", "csv"], case_sensitive=False),
    default="table",
    help="With json, stdout is one JSON value.",
)
def usage(by: str, since: float | None, until: float | None, output: str) -> None:
    """Add up resource-hours, for chargeback.

    Each pod's requests count from when it is sent to its cluster until it ends or is told to stop. Where
    use was measured, further columns give it, and its percentage of the requests during that time.
    """
    check_period(since, until)
    report = connect().usage(by=by, since=since, until=until)
    if report.pruned_until is not None:
        last = time_text(report.pruned_until)
        warn(f"retention has pruned jobs that finished by {last}, so their use is missing")
    if output == "json":
        print_json(_json(report))
    elif output == "csv":
        click.echo(_csv(report), nl=False)
    else:
        header, *rows = _cells(report, lambda hours: f"{hours:.4f}" if 0 < hours < 1 else f"{hours:,.2f}")
        print_table([printable(title.upper()) for title in header], rows)
        if not rows:
            note("No job ran in that time.")


def _json(report: UsageReport) -> dict[str, object]:
    return {
        "by": report.by,
        "since": time_json(report.since),
        "until": time_json(report.until),
        "prunedUntil": time_json(report.pruned_until),
        "rows": [
            {
                "name": r.name,
                "jobs": r.jobs,
                "resourceHours": dict(r.resource_hours),
                "usedHours": dict(r.used_hours),
                "measuredHours": dict(r.measured_hours),
            }
            for r in report.rows
        ],
    }


def _csv(report: UsageReport) -> str:
    text = io.StringIO()
    # Every cell is quoted, so that a spreadsheet that splits at semicolons cannot split a name.
    writer = csv.writer(text, lineterminator="\n", quoting=csv.QUOTE_ALL)
    writer.writerows(map(_escape_formula, row) for row in _cells(report, "{:.6f}".format))
    return text.getvalue()


def _escape_formula(cell: str) -> str:
    """Escapes a cell so that a spreadsheet does not run it as a formula."""
    cell = printable(cell)
    return f"'{cell}" if cell.lstrip().startswith(_FORMULA_STARTS) else cell


def _cells(report: UsageReport, number: Callable[[float], str]) -> Iterator[list[str]]:
    """Yields the header, and then the rows."""
    resources = sorted(
        {name for row in report.rows for name in row.resource_hours}, key=lambda n: (n == PODS, n)
    )
    measured = sorted({name for row in report.rows for name in row.used_hours})
    yield [
        *(report.by.removeprefix(LABEL_PREFIX), "jobs"),
        *(f"{name} {_unit(name)[0]}" for name in resources),
        *(title for name in measured for title in (f"{name} used", f"{name} used %")),
    ]
    for row in report.rows:
        hours = (row.resource_hours.get(name, 0) / _unit(name)[1] for name in resources)
        use = (cell for name in measured for cell in _use_cells(row, name, number))
        yield [row.name, str(row.jobs), *map(number, hours), *use]


def _use_cells(row: UsageRow, resource: str, number: Callable[[float], str]) -> tuple[str, str]:
    """What was not measured is left empty, since it is not known to be 0."""
    if resource not in row.used_hours:
        return "", ""
    used, requested = row.used_hours[resource], row.measured_hours.get(resource)
    return number(used / _unit(resource)[1]), f"{100 * used / requested:.0f}" if requested else ""


def _unit(resource: str) -> tuple[str, int]:
    if resource == CPU:
        return "core-hours", 1000
    return ("GiB-hours", 2**30) if counts_bytes(resource) else ("hours", 1)
