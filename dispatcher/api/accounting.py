"""Usage reports, to and from protobuf."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dispatcher.api.v1 import history_pb2 as pb
from dispatcher.api.values import read_map, read_time, time_to_proto
from dispatcher.model.accounting import UsageReport, UsageRow


def usage_row_to_proto(row: UsageRow) -> pb.UsageRow:
    return pb.UsageRow(name=row.name, jobs=row.jobs, resource_hours=row.resource_hours)


def usage_page(report: UsageReport, rows: Iterable[pb.UsageRow]) -> pb.GetUsageResponse:
    return pb.GetUsageResponse(
        by=report.by,
        since=time_to_proto(report.since),
        until=time_to_proto(report.until),
        pruned_until=time_to_proto(report.pruned_until),
        rows=rows,
    )


def usage_from_pages(pages: Sequence[pb.GetUsageResponse]) -> UsageReport:
    rows = (row for page in pages for row in page.rows)
    return UsageReport(
        by=pages[0].by,
        since=read_time(pages[0], "since"),
        until=read_time(pages[0], "until", 0),
        rows=tuple(UsageRow(row.name, row.jobs, read_map(row.resource_hours)) for row in rows),
        pruned_until=read_time(pages[0], "pruned_until"),
    )
