"""The work of `exec`: it runs a command in a pod, and exits as the command did."""

from __future__ import annotations

import asyncio

from dispatcher.api.v1.tunnels_pb2 import ChosenPod
from dispatcher.cli.connection import RETRY_SECONDS
from dispatcher.cli.foreground.signals import Signalled, until_stop_signal
from dispatcher.cli.foreground.terminal import attach
from dispatcher.cli.output.printing import print_json
from dispatcher.client import AsyncClient
from dispatcher.client.executing import exec_frame
from dispatcher.model.tunnels import Command


def exec_in_foreground(job: str, pod: str | None, command: Command, as_json: bool) -> int:
    """Returns the code to exit with."""
    first = exec_frame(job, pod, command)

    async def execute() -> tuple[ChosenPod, int]:
        async with (
            AsyncClient(retry_for=RETRY_SECONDS) as client,
            client._tunnels.open(first) as (tunnel, chosen),
        ):
            return chosen, await attach(tunnel, command, output_to_stderr=as_json)

    try:
        chosen, code = asyncio.run(until_stop_signal(execute()))
    except Signalled as signalled:
        return signalled.exit_code
    if as_json:
        print_json({"job": chosen.job, "pod": chosen.pod, "exitCode": code})
    return code
