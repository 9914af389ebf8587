"""Calls about the past: the audit, usage reports and exports."""

from __future__ import annotations

from collections.abc import Iterable

from dispatcher.api.accounting import usage_from_pages
from dispatcher.api.audit import decision_from_proto
from dispatcher.api.v1 import (
    audit_pb2,
    history_pb2,
)
from dispatcher.api.v1.audit_pb2_grpc import AuditServiceStub
from dispatcher.api.v1.history_pb2_grpc import HistoryServiceStub
from dispatcher.client.calls.base import (
    Call,
    JobRef,
    Pages,
    Time,
    job_name,
    period_arguments,
    text_argument,
)
from dispatcher.model.accounting import UsageReport
from dispatcher.model.decisions import Decision


def audit(
    job: JobRef | None, queue: str | None, cluster: str | None, since: Time, until: Time, limit: int | None
) -> Pages[Decision]:
    request = audit_pb2.ListDecisionsRequest(
        job=job_name(job or ""),
        queue=text_argument("queue", queue),
        cluster=text_argument("cluster", cluster),
        **period_arguments(since, until),
    )
    return Pages(
        AuditServiceStub,
        "ListDecisions",
        request,
        lambda page: map(decision_from_proto, page.decisions),
        limit,
    )


def usage(by: str, since: Time, until: Time) -> Call[UsageReport]:
    request = history_pb2.GetUsageRequest(by=text_argument("by", by), **period_arguments(since, until))
    return Call(HistoryServiceStub, "GetUsage", request, usage_from_pages, streams=True)


def export(since: Time, until: Time) -> Call[str]:
    request = history_pb2.ExportScenarioRequest(**period_arguments(since, until))
    return Call(HistoryServiceStub, "ExportScenario", request, _joined_text, streams=True)


def _joined_text(pieces: Iterable[history_pb2.ExportScenarioResponse]) -> str:
    return "".join(piece.text for piece in pieces)
