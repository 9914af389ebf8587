"""Usage reports, to and from protobuf."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dispatcher.api.messages import MessageMap
from dispatcher.api.v1 import history_pb2 as pb
from dispatcher.api.values import read_time, time_to_proto
from dispatcher.model.accounting import UsageReport, UsageRow

_ROWS = MessageMap(UsageRow, pb.UsageRow)
usage_row_to_proto = _ROWS.to_proto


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
        rows=tuple(map(_ROWS.from_proto, rows)),
        pruned_until=read_time(pages[0], "pruned_until"),
    )
