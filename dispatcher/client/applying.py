"""Builds the calls that get, compare and apply a fleet, which may be a `Fleet`, a mapping or a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any

from dispatcher.api.explanations import share_change_from_proto
from dispatcher.api.fleet import diff_from_proto, fleet_from_proto, fleet_to_proto
from dispatcher.api.v1.explanations_pb2 import PreviewFleetResponse
from dispatcher.api.v1.explanations_pb2_grpc import ExplanationServiceStub
from dispatcher.api.v1.fleet_pb2 import ApplyFleetRequest, ApplyFleetResponse, GetFleetRequest
from dispatcher.api.v1.fleet_pb2_grpc import FleetServiceStub
from dispatcher.client.arguments import check_type
from dispatcher.client.calls.base import Call
from dispatcher.client.files import FilePath, InvalidFile, read_fleet_file
from dispatcher.client.results import Applied, FleetPreview
from dispatcher.model.configuration import LISTS, lists_in
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.fleet import Fleet
from dispatcher.model.fleet_checks import check_fleet

FleetSource = Fleet | Mapping[str, Any] | FilePath


def fleet() -> Call[Fleet]:
    return Call(
        FleetServiceStub,
        "GetFleet",
        GetFleetRequest(),
        lambda r: replace(fleet_from_proto(r.fleet), lists=LISTS),
    )


def apply(source: FleetSource, prune: bool, method: str = "ApplyFleet") -> Call[Applied]:
    request, applied = _prepare(source, prune)
    return Call(
        FleetServiceStub, method, request, partial(_read, request, applied), partial(_name_file, source)
    )


def diff(source: FleetSource, prune: bool) -> Call[Applied]:
    return apply(source, prune, "DiffFleet")


def preview(source: FleetSource, prune: bool) -> Call[FleetPreview]:
    request, listed = _prepare(source, prune)

    def read(response: PreviewFleetResponse) -> FleetPreview:
        applied = _read(request, listed, response)
        return FleetPreview(
            **{field.name: getattr(applied, field.name) for field in fields(Applied)},
            shares=list(map(share_change_from_proto, response.queues)),
        )

    return Call(ExplanationServiceStub, "PreviewFleet", request, read, partial(_name_file, source))


def _read(
    request: ApplyFleetRequest, applied: Applied, response: ApplyFleetResponse | PreviewFleetResponse
) -> Applied:
    warnings = [*applied.warnings, *response.warnings]
    if request.prune and not response.HasField("diff"):
        warnings.append("this dispatcher is too old to prune, so it deletes nothing; upgrade it")
    return replace(applied, warnings=warnings, changes=diff_from_proto(response.diff))


def _prepare(source: FleetSource, prune: bool) -> tuple[ApplyFleetRequest, Applied]:
    check_type("prune", prune, bool)
    warnings: list[str] = []
    fleet = _fleet_of(source, warnings.append)
    check_fleet(fleet)
    warnings += fleet.warnings()
    if listing := [name for name, nodes in fleet.nodes.items() if nodes]:
        more = f" and {len(listing) - 1:,} more" if len(listing) > 1 else ""
        warnings.append(
            f"`apply` ignores the `nodes` of the cluster {listing[0]}{more}, since agents report their own; "
            "to change a local cluster's, restart `dispatcher up` or its agent with this file"
        )
    applied = Applied(
        queues=[q.name for q in fleet.queues],
        clusters=[c.name for c in fleet.clusters],
        flavors=[f.name for f in fleet.flavors],
        channels=[channel.name for channel in fleet.channels],
        warnings=warnings,
    )
    return ApplyFleetRequest(
        fleet=fleet_to_proto(fleet), prune=sorted(lists_in(fleet)) if prune else ()
    ), applied


def _name_file(source: FleetSource, refusal: Refusal) -> Refusal:
    if isinstance(refusal, Invalid) and not isinstance(source, Fleet | Mapping):
        return InvalidFile(source, refusal)
    return refusal


def _fleet_of(source: FleetSource, warn: Callable[[str], None]) -> Fleet:
    if isinstance(source, str | os.PathLike):
        return read_fleet_file(source, warn)
    if isinstance(source, Mapping):
        from dispatcher.formats.fleet import fleet_from_mapping

        return fleet_from_mapping(source, warn)
    check_type("", source, Fleet)
    return source
