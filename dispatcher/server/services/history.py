"""HistoryService: usage reports and scenario exports."""

from __future__ import annotations

from collections.abc import AsyncIterator

from dispatcher.api.accounting import usage_page, usage_row_to_proto
from dispatcher.api.v1 import history_pb2 as pb
from dispatcher.api.v1.history_pb2_grpc import HistoryServiceServicer
from dispatcher.api.values import read_time
from dispatcher.server.history.export import export_scenario
from dispatcher.server.history.usage import usage_report
from dispatcher.server.leader.leader import Leader
from dispatcher.server.measurements.totals import UseTotals
from dispatcher.server.rpc import paging
from dispatcher.server.rpc.calls import Context, current_caller


class HistoryService(HistoryServiceServicer):
    def __init__(self, leader: Leader, totals: UseTotals) -> None:
        self._totals = totals
        self._leader = leader

    async def GetUsage(
        self, request: pb.GetUsageRequest, context: Context
    ) -> AsyncIterator[pb.GetUsageResponse]:
        since, until = read_time(request, "since"), read_time(request, "until")
        report = await usage_report(
            self._leader, current_caller(), request.by, self._totals.recent(), since=since, until=until
        )
        for rows in paging.by_bytes(map(usage_row_to_proto, report.rows)) if report.rows else [[]]:
            yield usage_page(report, rows)

    async def ExportScenario(
        self, request: pb.ExportScenarioRequest, context: Context
    ) -> AsyncIterator[pb.ExportScenarioResponse]:
        since, until = read_time(request, "since"), read_time(request, "until")
        for text in await export_scenario(self._leader, since=since, until=until):
            yield pb.ExportScenarioResponse(text=text)
