"""Measurements of pods' use, to and from protobuf."""

from __future__ import annotations

from collections.abc import Iterator

from dispatcher.api.messages import MessageMap
from dispatcher.api.v1 import measurements_pb2 as pb
from dispatcher.model.checks import check_range, check_text
from dispatcher.model.errors import Invalid
from dispatcher.model.limits import MAX_REASON_BYTES
from dispatcher.model.measurements import MAX_IN_REPORT, MAX_SAMPLE_SECONDS, Measurements, PodSample, PodUse
from dispatcher.model.resources import MAX_AMOUNT

POD_USES = MessageMap(PodUse, pb.PodUse)
_REPORTS = MessageMap(Measurements, pb.ReportMeasurementsRequest, unpaired=("cluster",))
_SHORTEST_SAMPLE = 0.001
_MAX_INDEX_BYTES = 128


def measurements_to_proto(cluster: str, measured: Measurements) -> Iterator[pb.ReportMeasurementsRequest]:
    """Yields as many requests as it takes, which is none if nothing was measured."""
    pods, failed = measured.pods, measured.failed_gpus
    for start in range(0, max(len(pods), len(failed)), MAX_IN_REPORT):
        part = slice(start, start + MAX_IN_REPORT)
        yield _REPORTS.to_proto(Measurements(pods[part], failed[part]), cluster=cluster)


def measurements_from_proto(request: pb.ReportMeasurementsRequest) -> Measurements:
    if max(len(request.pods), len(request.failed_gpus)) > MAX_IN_REPORT:
        raise Invalid("", f"a report may hold at most {MAX_IN_REPORT} pods and as many GPUs; split it")
    fields = _REPORTS.read_fields(request)
    measured = Measurements(fields.get("pods", ()), fields.get("failed_gpus", ()))
    for sample in measured.pods:
        _check_sample(sample)
    for failed in measured.failed_gpus:
        check_text("failedGpus.reason", failed.reason, MAX_REASON_BYTES)
        if not failed.index:
            raise Invalid("failedGpus.index", "is missing")
    return measured


def _check_sample(sample: PodSample) -> None:
    check_range("pods.seconds", sample.seconds, _SHORTEST_SAMPLE, MAX_SAMPLE_SECONDS)
    check_range("pods.cpu", sample.cpu or 0, 0, MAX_AMOUNT)
    check_range("pods.memory", sample.memory or 0, 0, MAX_AMOUNT)
    check_range("the number of pods.gpus", len(sample.gpus), 0, MAX_IN_REPORT)
    for gpu in sample.gpus:
        check_text("pods.gpus.index", gpu.index, _MAX_INDEX_BYTES)
        check_range("pods.gpus.utilization", gpu.utilization or 0, 0, 100)
        check_range("pods.gpus.memory", gpu.memory or 0, 0, MAX_AMOUNT)
