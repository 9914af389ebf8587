"""The assignments that agents are sent and the reports that they send back, to and from protobuf."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from enum import StrEnum
from itertools import groupby
from typing import TypeVar

from dispatcher.api.adoption import ROLE_COUNTS
from dispatcher.api.messages import MessageMap
from dispatcher.api.nodes import TOLERATIONS
from dispatcher.api.specs import spec_from_proto, spec_to_proto
from dispatcher.api.v1 import agent_pb2 as pb
from dispatcher.api.v1 import types_pb2
from dispatcher.api.values import duration_to_proto, read_duration
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Pod
from dispatcher.model.machines import Peers
from dispatcher.model.reports import Assignment, AttemptReport, PodReport
from dispatcher.model.secrets import Withheld
from dispatcher.model.states import Outcome, PodState, Reason

_PEERS = MessageMap(Peers, pb.Peers)


_Code = TypeVar("_Code", bound=StrEnum)


def assignments_to_proto(assignments: Iterable[Assignment]) -> Iterator[pb.Assignment]:
    """Copies follow each other and share a spec, which is converted once."""
    for _, copies in groupby(assignments, lambda assignment: id(assignment.spec)):
        spec = None
        for assignment in copies:
            if spec is None and assignment.spec:
                spec = spec_to_proto(assignment.spec)
            yield _assignment_to_proto(assignment, spec)


def _assignment_to_proto(assignment: Assignment, spec: types_pb2.JobSpec | None) -> pb.Assignment:
    return pb.Assignment(
        attempt=assignment.attempt,
        run=assignment.run,
        job=assignment.job,
        job_name=assignment.job_name,
        number=assignment.number,
        copy=assignment.copy,
        spec=spec,
        pods=[_pod_to_proto(pod) for pod in assignment.pods if pod.state is not PodState.GONE],
        launched=assignment.launched,
        owner=assignment.owner,
        cordoned_gpus=assignment.cordoned_gpus,
        extension=duration_to_proto(assignment.extension or None),
        secrets=assignment.secrets or None,
        withheld_reason=assignment.withheld.reason if assignment.withheld else "",
        withheld_message=assignment.withheld.message if assignment.withheld else "",
        peers=_PEERS.to_proto(assignment.peers) if assignment.peers else None,
        tolerations={
            flavor: pb.Tolerations(tolerations=map(TOLERATIONS.to_proto, listed))
            for flavor, listed in assignment.tolerations.items()
        },
    )


def assignment_from_proto(assignment: pb.Assignment) -> Assignment:
    if assignment.run and not assignment.HasField("spec"):
        raise Invalid("spec", "is missing from an attempt that is to run")
    withheld = _known_code(Reason, "withheldReason", assignment.withheld_reason)
    return Assignment(
        attempt=assignment.attempt,
        run=assignment.run,
        job=assignment.job,
        job_name=assignment.job_name,
        number=assignment.number,
        copy=assignment.copy,
        spec=spec_from_proto(assignment.spec) if assignment.HasField("spec") else None,
        pods=tuple(map(_pod_from_proto, assignment.pods[:])),
        launched=assignment.launched,
        owner=assignment.owner,
        cordoned_gpus=tuple(assignment.cordoned_gpus[:]),
        extension=read_duration(assignment, "extension", 0),
        secrets=dict(assignment.secrets),
        withheld=Withheld(withheld, assignment.withheld_message) if withheld else None,
        peers=_PEERS.from_proto(assignment.peers) if assignment.HasField("peers") else None,
        tolerations={
            flavor: tuple(map(TOLERATIONS.from_proto, listed.tolerations))
            for flavor, listed in assignment.tolerations.items()
        },
    )


def _pod_to_proto(pod: Pod) -> pb.AssignedPod:
    return pb.AssignedPod(
        serial=pod.serial,
        set=pod.set,
        index=pod.index,
        rank=pod.rank,
        node=pod.node,
        booked_at=pod.booked_at,
        releasing=pod.state is PodState.RELEASING,
        flavor=pod.flavor,
    )


def _pod_from_proto(pod: pb.AssignedPod) -> Pod:
    state = PodState.RELEASING if pod.releasing else PodState.BOOKED
    return Pod(
        serial=pod.serial,
        set=pod.set,
        index=pod.index,
        rank=pod.rank,
        node=pod.node,
        booked_at=pod.booked_at,
        state=state,
        flavor=pod.flavor,
    )


def report_to_proto(report: AttemptReport) -> pb.AttemptReport:
    return pb.AttemptReport(
        attempt=report.attempt,
        running=report.running,
        gone=report.gone,
        outcome=report.outcome or "",
        reason=report.reason or "",
        message=report.message,
        pods=[
            pb.PodReport(
                serial=pod.serial,
                gone=pod.gone,
                exit_code=pod.exit_code,
                log=pod.log,
                message=pod.message,
                gpus=pod.gpus,
                waiting=pod.waiting,
            )
            for pod in report.pods
        ],
        job=report.job,
        blamed_nodes=report.blamed_nodes,
        displaced_pods=report.displaced_pods,
        port=report.port,
        counts=map(ROLE_COUNTS.to_proto, report.counts),
    )


def report_from_proto(report: pb.AttemptReport) -> AttemptReport:
    return AttemptReport(
        attempt=report.attempt,
        running=report.running,
        gone=report.gone,
        outcome=_known_code(Outcome, "outcome", report.outcome),
        reason=_known_code(Reason, "reason", report.reason),
        message=report.message,
        pods=tuple(map(_pod_report_from_proto, report.pods[:])),
        job=report.job,
        blamed_nodes=tuple(report.blamed_nodes[:]),
        displaced_pods=tuple(report.displaced_pods[:]),
        port=report.port,
        counts=tuple(map(ROLE_COUNTS.from_proto, report.counts[:])),
    )


def _pod_report_from_proto(pod: pb.PodReport) -> PodReport:
    exit_code = pod.exit_code if pod.HasField("exit_code") else None
    return PodReport(
        serial=pod.serial,
        gone=pod.gone,
        exit_code=exit_code,
        log=pod.log,
        message=pod.message,
        gpus=tuple(pod.gpus[:]),
        waiting=pod.waiting,
    )


def _known_code(codes: type[_Code], field: str, text: str) -> _Code | None:
    """Refuses a code that this release does not know, since the engine has to act on it."""
    try:
        return codes(text) if text else None
    except ValueError:
        raise Invalid(field, f"{quoted(text)} is unknown to this dispatcher; upgrade it") from None
