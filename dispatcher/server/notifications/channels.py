"""Checks the channels of a fleet that is being applied, and settles whose secrets each one uses."""

from __future__ import annotations

import asyncio
from dataclasses import replace

from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import Fleet
from dispatcher.model.fleet_checks import check_fleet
from dispatcher.model.notifications import MASK, Channel
from dispatcher.model.secrets import Withheld
from dispatcher.server.auth.vault import Vault
from dispatcher.server.leader.leader import Leader
from dispatcher.server.notifications.delivery import NOT_A_SERVICE, is_usable, masked


async def credentials(vault: Vault, channel: Channel) -> dict[str, str] | Withheld:
    wanted = (channel.owner, tuple(channel.secrets))
    return (await vault.reveal([wanted]))[wanted]


async def with_checked_channels(
    leader: Leader, vault: Vault, fleet: Fleet, owner: str
) -> tuple[Fleet, list[str]]:
    """Returns the fleet as it is to be applied, and warnings. `owner` is the admin who applies it.

    A missing secret is only a warning, since `up` applies its fleet before anyone can set one.
    """
    if not fleet.channels:
        return fleet, []
    await asyncio.to_thread(check_fleet, fleet)
    known = {channel.name: channel for channel in leader.catalog.settings.channels}
    channels, warnings = [], []
    for index, given in enumerate(fleet.channels):
        earlier = known.get(given.name)
        if earlier and given.url == earlier.masked_url:
            channels.append(earlier)
            continue
        if MASK in given.url:
            raise Invalid(
                f"channels[{index}].url",
                "hides a credential; store that with `dispatcher secret set NAME`, and write $(NAME) for it",
            )
        channel = replace(given, owner=owner if given.secrets else "")
        secrets = await credentials(vault, channel)
        # Another admin may apply the same file, but cannot send these secrets elsewhere.
        if isinstance(secrets, Withheld) and earlier and earlier.url == channel.url:
            channel, secrets = earlier, await credentials(vault, earlier)
        if isinstance(secrets, Withheld):
            warnings.append(f"the channel {channel.name} can send nothing yet: {secrets.message}")
        elif not await asyncio.to_thread(is_usable, channel.url, secrets):
            if not secrets:
                raise Invalid(f"channels[{index}]", NOT_A_SERVICE)
            warnings.append(f"the channel {channel.name} can send nothing yet: {NOT_A_SERVICE}")
        values = {} if isinstance(secrets, Withheld) else secrets
        channels.append(replace(channel, masked_url=await asyncio.to_thread(masked, channel.url, values)))
    return replace(fleet, channels=tuple(channels)), warnings
