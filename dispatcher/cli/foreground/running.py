"""The work of `run`: it submits a job, says why it waits, relays its output, and exits as the job did."""

from __future__ import annotations

import asyncio
import re
import signal
import sys
from collections.abc import AsyncIterator, Sequence
from pathlib import PurePath
from typing import Any, TextIO

from dispatcher.cli.connection import RETRY_SECONDS
from dispatcher.cli.foreground.signals import SIGNALLED, on_stop_signals
from dispatcher.cli.output.json_output import details_json
from dispatcher.cli.output.pod_output import PodOutput
from dispatcher.cli.output.printing import ExitCode, note, print_json, warn
from dispatcher.client import AsyncClient, Conflict, JobDetails, JobSpec, JobState, JobSummary, Refusal
from dispatcher.model.files import outputs_problems
from dispatcher.model.states import Reason
from dispatcher.model.wording import joined

# Without arguments, these read commands from standard input.
_SHELLS = {"sh", "ash", "bash", "dash", "zsh", "ksh", "csh", "tcsh", "fish"}
_INTERPRETERS = re.compile(r"i?python[0-9.]*|node|irb|julia|R")


def run_in_foreground(spec: JobSpec, as_json: bool) -> int:
    """Returns the code to exit with."""
    job, number = asyncio.run(_run(spec, sys.stderr if as_json else sys.stdout))
    warn_about_outputs(job)
    if as_json:
        print_json(details_json(job))
    if number:
        return SIGNALLED + number
    if job.state is JobState.SUCCEEDED:
        if _reads_commands(words := spec.pod_sets[0].command):
            note(
                f"{words[0]} ended at once, since a job has no input. For a prompt, use `dispatcher run -it`."
            )
        return 0
    note(joined(job_title(job), job.state, job.reason, job.message))
    return _first_failing_code(job) or ExitCode.FAILED


async def _run(spec: JobSpec, stream: TextIO) -> tuple[JobDetails, int | None]:
    """Returns the finished job, and the number of the signal that cancelled it, if one did."""
    signalled: asyncio.Future[int] = asyncio.Future()
    # Signals are caught before submitting. Otherwise a Ctrl-C could leave behind a job whose id nobody knows.
    on_stop_signals(lambda number: None if signalled.done() else signalled.set_result(number))
    async with AsyncClient(retry_for=RETRY_SECONDS) as client:
        [job] = submission = await client.submit(spec)
        for warning in submission.warnings:
            warn(warning)
        try:
            await _follow_to_end(
                client, job, PodOutput(stream, prefixed=spec.pod_sets[0].count > 1), signalled
            )
        except Refusal:
            note(f"{job_title(job)} may still be live. To cancel it, run: dispatcher cancel {job.id}")
            raise
        return await client.get(job), signalled.result() if signalled.done() else None


async def _follow_to_end(
    client: AsyncClient, job: JobSummary, output: PodOutput, signalled: asyncio.Future[int]
) -> None:
    following = asyncio.gather(_print_changes(client, job), _relay_output(client, job, output))
    either: list[asyncio.Future[Any]] = [following, signalled]
    try:
        await asyncio.wait(either, return_when=asyncio.FIRST_COMPLETED)
        if signalled.done() and await cancel_job(client, job):
            for number in (signal.SIGINT, signal.SIGTERM):
                signal.signal(number, signal.SIG_DFL)
            note(f"Cancelled {job_title(job)}. Waiting for it to stop; another Ctrl-C ends the waiting.")
        await following
    except OSError:  # The output has no reader any more, as with a closed pipe.
        await cancel_job(client, job)
        raise
    finally:
        following.cancel()
        await asyncio.gather(following, return_exceptions=True)


async def cancel_job(client: AsyncClient, job: JobSummary) -> bool:
    """Returns False if the job had finished already."""
    try:
        await client.cancel(job)
    except Conflict:
        return False
    return True


def warn_about_outputs(job: JobDetails) -> None:
    for problem in outputs_problems(job.attempts[-1].pods if job.attempts else ()):
        warn(problem)


async def _print_changes(client: AsyncClient, job: JobSummary) -> None:
    async for _ in with_changes_printed(client, job):
        pass


async def with_changes_printed(client: AsyncClient, submitted: JobSummary) -> AsyncIterator[JobSummary]:
    """Watches the job, and prints why it waits and where it starts, unless it starts at once."""
    shown, has_waited = "", False
    async for job in client.watch(submitted):
        update = shown
        if job.state is JobState.PENDING and job.reason:
            update, has_waited = joined("is waiting", job.reason, job.message), True
            update += f". For more, run: dispatcher why {job.id}"
        elif job.silent_since is not None:
            update, has_waited = joined(f"is {job.state}", job.message), True
        elif job.state in (JobState.STARTING, JobState.RUNNING) and (has_waited or job.message):
            update = joined(f"has its room on {job.cluster}", job.message)
        if update != shown:
            note(f"{job_title(job)} {(shown := update)}")
        yield job


async def _relay_output(client: AsyncClient, job: JobSummary, output: PodOutput) -> None:
    try:
        async for chunk in client.logs(job, follow=True, from_start=True):
            # The write is in a thread, so that a full pipe cannot delay Ctrl-C.
            await asyncio.to_thread(output.write, chunk)
    except Refusal as refusal:
        warn(f"the output stops here, though the job may not: {refusal}")
    output.finish()


def _reads_commands(words: Sequence[str]) -> bool:
    name = PurePath(words[0]).name
    prompts = name in _SHELLS or _INTERPRETERS.fullmatch(name)
    return bool(prompts) and set(words[1:]) <= {"-i", "-l", "-il", "-li", "--login", "--norc", "--noprofile"}


def _first_failing_code(job: JobDetails) -> int | None:
    """Returns the exit code of the pod that failed first, which the attempt's message names."""
    if job.reason not in (Reason.POD_FAILED, Reason.OUT_OF_MEMORY):
        return None
    attempt = job.attempts[-1]
    failed = [pod for pod in attempt.pods if pod.exit_code]
    named = [pod for pod in failed if attempt.message.startswith(f"pod {pod.name} ")]
    return next((pod.exit_code for pod in named + failed), None)


def job_title(job: JobSummary) -> str:
    return f"{job.name} ({job.id})"
