"""The calls of FleetService that show, compare and apply the fleet's configuration."""

from __future__ import annotations

import asyncio
from collections.abc import Collection
from dataclasses import replace

from dispatcher.api.fleet import diff_to_proto, fleet_from_proto, fleet_to_proto
from dispatcher.api.v1 import fleet_pb2 as pb
from dispatcher.model.configuration import check_lists
from dispatcher.model.fleet import Fleet
from dispatcher.model.fleet_checks import check_fleet
from dispatcher.model.fleet_diff import DELETE, FleetChange
from dispatcher.server.agents.registry import AgentRegistry
from dispatcher.server.auth.vault import Vault
from dispatcher.server.explain.hardware import fleet_warnings
from dispatcher.server.leader.leader import Leader
from dispatcher.server.notifications.channels import with_checked_channels
from dispatcher.server.rpc.calls import Context, current_caller


async def checked_fleet(
    leader: Leader, vault: Vault, request: pb.ApplyFleetRequest
) -> tuple[Fleet, list[str]]:
    """Returns the request's fleet as it is to be applied, and the warnings about its channels."""
    check_lists("prune", request.prune)
    fleet = await asyncio.to_thread(fleet_from_proto, request.fleet)
    return await with_checked_channels(leader, vault, fleet, current_caller().owner)


async def diff_fleet(leader: Leader, fleet: Fleet, prune: Collection[str]) -> list[FleetChange]:
    await asyncio.to_thread(check_fleet, fleet)
    with leader.reading() as state:
        changes = state.engine.diff(fleet, prune)
    await leader.committed()
    return changes


async def apply_fleet(
    leader: Leader, agents: AgentRegistry, fleet: Fleet, actor: str, prune: Collection[str] = ()
) -> list[FleetChange]:
    await asyncio.to_thread(check_fleet, fleet)
    with leader.changing() as state:
        changes = state.engine.apply(fleet, actor, leader.clock.now(), prune)
        for change in changes:
            if (change.kind, change.action) == ("cluster", DELETE):
                agents.forget_cluster(state, change.name)
    await leader.committed()
    return changes


class ConfigurationCalls:
    _leader: Leader
    _vault: Vault
    _agents: AgentRegistry

    async def GetFleet(self, request: pb.GetFleetRequest, context: Context) -> pb.GetFleetResponse:
        with self._leader.reading() as state:
            fleet = state.engine.configuration()
        await self._leader.committed()
        shown = replace(fleet, channels=tuple(channel.shown() for channel in fleet.channels))
        return pb.GetFleetResponse(fleet=await asyncio.to_thread(fleet_to_proto, shown))

    async def ApplyFleet(self, request: pb.ApplyFleetRequest, context: Context) -> pb.ApplyFleetResponse:
        fleet, warnings = await checked_fleet(self._leader, self._vault, request)
        changes = await apply_fleet(self._leader, self._agents, fleet, current_caller().name, request.prune)
        warnings += await fleet_warnings(self._leader, fleet, request.prune)
        return pb.ApplyFleetResponse(warnings=warnings, diff=diff_to_proto(changes))

    async def DiffFleet(self, request: pb.ApplyFleetRequest, context: Context) -> pb.ApplyFleetResponse:
        fleet, warnings = await checked_fleet(self._leader, self._vault, request)
        changes = await diff_fleet(self._leader, fleet, request.prune)
        warnings += await fleet_warnings(self._leader, fleet, request.prune)
        return pb.ApplyFleetResponse(warnings=warnings, diff=diff_to_proto(changes))
