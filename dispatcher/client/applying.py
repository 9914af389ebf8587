"""Builds the call that applies a fleet, or makes a dry run of it, from a `Fleet`, a mapping or a file."""

from __future__ import annotations

import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

from dispatcher.api.explanations import share_change_from_proto
from dispatcher.api.fleet import fleet_to_proto
from dispatcher.api.v1.explanations_pb2 import PreviewFleetResponse
from dispatcher.api.v1.explanations_pb2_grpc import ExplanationServiceStub
from dispatcher.api.v1.fleet_pb2 import ApplyFleetRequest, ApplyFleetResponse
from dispatcher.api.v1.fleet_pb2_grpc import FleetServiceStub
from dispatcher.client.arguments import check_type
from dispatcher.client.calls import Call
from dispatcher.client.files import FilePath, InvalidFile, read_fleet_file
from dispatcher.client.results import Applied, FleetPreview
from dispatcher.model.checks import check_fleet
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.fleet import Fleet

FleetSource = Fleet | Mapping[str, Any] | FilePath


def apply(source: FleetSource) -> Call[Applied]:
    request, applied = _prepare(source)

    def read(response: ApplyFleetResponse) -> Applied:
        return replace(applied, warnings=[*applied.warnings, *response.warnings])

    return Call(FleetServiceStub, "ApplyFleet", request, read, partial(_name_file, source))


def preview(source: FleetSource) -> Call[FleetPreview]:
    request, applied = _prepare(source)

    def read(response: PreviewFleetResponse) -> FleetPreview:
        shares = list(map(share_change_from_proto, response.queues))
        return FleetPreview(
            queues=applied.queues,
            clusters=applied.clusters,
            flavors=applied.flavors,
            channels=applied.channels,
            warnings=[*applied.warnings, *response.warnings],
            shares=shares,
        )

    return Call(ExplanationServiceStub, "PreviewFleet", request, read, partial(_name_file, source))


def _prepare(source: FleetSource) -> tuple[ApplyFleetRequest, Applied]:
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
    return ApplyFleetRequest(fleet=fleet_to_proto(fleet)), applied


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
