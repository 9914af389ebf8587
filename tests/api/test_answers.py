"""Every field of an explanation, a dry run, a usage report and a log survives the wire."""

from dataclasses import fields, is_dataclass

import pytest

from dispatcher.api import accounting, explanations, log_streams
from dispatcher.model.accounting import UsageReport, UsageRow
from dispatcher.model.decisions import Rule, Victim
from dispatcher.model.explanations import (
    ClusterVerdict,
    Estimate,
    Eviction,
    Explanation,
    JobPreview,
    OtherJob,
    Remedy,
    ShareChange,
    SubmissionPreview,
)
from dispatcher.model.logs import LogChunk, LogCursor, LogQuery
from dispatcher.model.states import JobState

OTHER = OtherJob("j-2", "ads", "other")
VICTIM = Victim("j-2", "ads", -1, "east", Rule.PRIORITY, 2, True)
FULL = [
    Explanation(
        *("j-1", "train", "vision", JobState.PENDING, "NoRoom", "it waits", "east"),
        (ClusterVerdict("east", "NoRoom", "is full"),),
        Eviction(1.5, "it was evicted", "priority", OTHER),
        *(3, (OTHER,), (OTHER, OTHER)),
        (
            Remedy(
                "add-nodes",
                "add some",
                True,
                4,
                (OTHER,),
                "vision",
                "east",
                {"cpu": 1},
                "h100",
                True,
                True,
                (OTHER,),
            ),
        ),
        Estimate(2.5, "soon", "west"),
        *("h100", ("it is over",), ("it borrows",), 3.5),
    ),
    SubmissionPreview(
        (
            JobPreview(
                "train",
                "vision",
                "NoRoom",
                "waits",
                "east",
                {"n": 2},
                (VICTIM,),
                "h100",
                ("over",),
                ("borrows",),
            ),
        ),
        ("mind",),
    ),
    ShareChange(
        "vision", {"cpu": 1}, {"cpu": 2}, {"cpu": 3}, {"h100": ShareChange("vision", None, {"cpu": 1})}
    ),
    UsageReport(
        "user",
        1.5,
        2.5,
        (
            UsageRow("ada", 2, {"cpu": 0.25}, {"cpu": 0.1}, {"cpu": 0.2}),
            UsageRow("bob", 1, {"cpu": 3.0}, {"cpu": 0.0}, {"cpu": 1.0}),
        ),
        2.0,
    ),
    LogQuery("main-0", 2, 5, True, LogCursor(2, {"main-0": 2**40})),
    LogChunk(1, "main-0", b"\xff", 2**40, "a note"),
]
# What is absent must stay apart from what is zero or empty.
SPARSE = [
    Explanation("j-1", "train", "vision", JobState.SUCCEEDED, None, ""),
    Explanation(
        *("j-1", "train", "vision", JobState.PENDING, None, ""),
        eviction=Eviction(1.5, "drained"),
        remedies=(Remedy("wait", "", False), Remedy("wait", "")),
        estimate=Estimate(None, ""),
    ),
    ShareChange("new", None, {}),
    ShareChange("idle", {}, {}),
    LogQuery(),
    LogQuery(tail=0),
]
THERE_AND_BACK = {
    Explanation: (explanations.explanation_to_proto, explanations.explanation_from_proto),
    SubmissionPreview: (explanations.preview_to_proto, explanations.preview_from_proto),
    ShareChange: (explanations.share_change_to_proto, explanations.share_change_from_proto),
    UsageReport: (
        lambda report: [
            accounting.usage_page(report, [accounting.usage_row_to_proto(r)]) for r in report.rows
        ],
        accounting.usage_from_pages,
    ),
    LogQuery: (lambda query: log_streams.query_to_proto("j-1", query), log_streams.query_from_proto),
    LogChunk: (log_streams.chunk_to_proto, log_streams.chunk_from_proto),
}


def is_full(value):
    if is_dataclass(value):
        # Only the dashboard sets a query's `tail_bytes`, within the server, so no message has it.
        return all(is_full(getattr(value, each.name)) for each in fields(value) if each.name != "tail_bytes")
    return bool(value) and (not isinstance(value, tuple) or all(map(is_full, value)))


@pytest.mark.parametrize("value", FULL + SPARSE, ids=lambda value: type(value).__name__)
def test_a_value_comes_back_as_it_went(value):
    there, back = THERE_AND_BACK[type(value)]
    assert back(there(value)) == value
    assert is_full(value) == (value in FULL)  # so that a field which is added later is tried too
