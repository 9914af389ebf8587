"""The work of `run -it`: it submits a job whose pods only wait, and runs the command in the first of them."""

from __future__ import annotations

import asyncio
from contextlib import suppress
from dataclasses import replace

from dispatcher.cli.connection import RETRY_SECONDS
from dispatcher.cli.foreground.running import cancel_job, job_title, warn_about_outputs, with_changes_printed
from dispatcher.cli.foreground.signals import Signalled, until_stop_signal
from dispatcher.cli.foreground.terminal import attach
from dispatcher.cli.output.json_output import details_json
from dispatcher.cli.output.printing import ExitCode, note, print_json, warn
from dispatcher.client import AsyncClient, Conflict, JobSpec, JobState, JobSummary, Refusal
from dispatcher.client.executing import exec_frame
from dispatcher.model.features import INTERACTIVE_NEED
from dispatcher.model.files import NO_DIRECTORY
from dispatcher.model.states import Reason
from dispatcher.model.tunnels import UNATTENDED_SECONDS, Command, check_command


def run_interactively(spec: JobSpec, command: Command, as_json: bool) -> int:
    """Returns the code to exit with."""
    check_command(command)
    return asyncio.run(_run(replace(spec, interactive=True), command, as_json))


async def _run(spec: JobSpec, command: Command, as_json: bool) -> int:
    async with AsyncClient(retry_for=RETRY_SECONDS) as client:
        # A Ctrl-C now may leave a job behind, which the dispatcher cancels for lack of a client.
        [job] = submission = await client.submit(spec)
        for warning in submission.warnings:
            warn(warning)
        try:
            code = await _follow(client, job, command, as_json)
        except Refusal:
            note(f"If {job_title(job)} is still live, it is cancelled after {UNATTENDED_SECONDS:g} seconds.")
            raise
        if as_json:
            print_json(details_json(await client.get(job)))
        return code


async def _follow(client: AsyncClient, job: JobSummary, command: Command, as_json: bool) -> int:
    try:
        code = await until_stop_signal(_execute(client, job, command, as_json))
    except Conflict as conflict:
        found = await client.get(job)
        note(f"{job_title(job)} is over: {conflict}")
        if not (found.state.final or found.state is JobState.STOPPING):
            await cancel_job(client, job)
        return ExitCode.FAILED
    except Signalled as signalled:
        if await cancel_job(client, job):
            with suppress(OSError):  # The signal may mean that the terminal was closed.
                note(f"Cancelled {job_title(job)}.")
        return signalled.exit_code
    with suppress(Signalled):  # A script's next command then finds the job finished, and its room free.
        await until_stop_signal(client.wait(job))
        warn_about_outputs(await client.get(job))
    return code


async def _execute(client: AsyncClient, job: JobSummary, command: Command, as_json: bool) -> int:
    changes = asyncio.create_task(_while_waiting(client, job))
    try:
        async with client._tunnels.open(exec_frame(job, None, command, main=True)) as (tunnel, chosen):
            changes.cancel()
            # Nobody reads this job's log, where a pod says that it runs in another directory.
            for pod in (await client.get(job)).attempts[-1].pods:
                if pod.name == chosen.pod and NO_DIRECTORY in pod.message:
                    warn(f"pod {pod.name}: {pod.message[pod.message.index(NO_DIRECTORY) :]}")
            return await attach(tunnel, command, output_to_stderr=as_json)
    finally:
        changes.cancel()
        await asyncio.gather(changes, return_exceptions=True)


async def _while_waiting(client: AsyncClient, job: JobSummary) -> None:
    """Says why the job waits, and cancels it if only an admin could end the waiting."""
    async for now in with_changes_printed(client, job):
        if now.reason == Reason.NEVER_FITS and INTERACTIVE_NEED in now.message:
            note(
                "`run -it` needs an agent that lets people into pods. Ask an admin to upgrade the agent or "
                "to start it without --no-exec, or leave out -it."
            )
            await cancel_job(client, job)
