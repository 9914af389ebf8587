"""Explains jobs and answers dry runs, showing only what the caller may see. It changes nothing."""

from __future__ import annotations

import asyncio
import logging
import math
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from typing import TypeVar

from dispatcher.api.errors import LimitReached
from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.model.changes import Changes
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.errors import Refusal
from dispatcher.model.explanations import (
    Action,
    Explanation,
    JobPreview,
    Remedy,
    ShareChange,
    SubmissionPreview,
)
from dispatcher.model.fleet import Fleet
from dispatcher.model.jobs import Job
from dispatcher.model.pipelines import NO_LINKS
from dispatcher.model.states import JobState, Reason
from dispatcher.scheduling import Engine
from dispatcher.scheduling.explain import dry_run, snapshot
from dispatcher.scheduling.explain.blocked_jobs import blocked_previews
from dispatcher.scheduling.explain.diagnosis import diagnose
from dispatcher.scheduling.explain.job_names import Naming
from dispatcher.scheduling.explain.loans import loan_notes
from dispatcher.scheduling.explain.remedy_checks import worth_saying
from dispatcher.scheduling.explain.shares import own_shares
from dispatcher.scheduling.explain.start_estimates import no_estimate
from dispatcher.scheduling.state.views.silence import silence_notes
from dispatcher.scheduling.structures.stepping import Work
from dispatcher.server.auth.access import Caller
from dispatcher.server.explain.estimator import Estimator
from dispatcher.server.explain.hardware import fleet_warnings
from dispatcher.server.explain.past_decisions import explain_from_audit, with_evictions
from dispatcher.server.jobs.intake import checked_entries, new_jobs, prepare_specs
from dispatcher.server.jobs.linking import link, resolved_targets
from dispatcher.server.jobs.reasons import with_current_reasons, with_reasons
from dispatcher.server.jobs.selections import find_job
from dispatcher.server.jobs.submissions import (
    check_waiting_limit,
    earlier_submission,
    read_request,
    warnings_for,
)
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.restore_guard import SchedulingPause
from dispatcher.store.queries.jobs import jobs_by_id, jobs_in, pruned

log = logging.getLogger(__name__)

_FIRST_TURN_SECONDS = 0.2
_CYCLE_WAIT_SECONDS = 0.1
# A dry run that needs longer than this skips the other waiting jobs, or runs on a copy of the engine.
_ON_THE_LOOP_SECONDS = 0.15
_MOST_JOBS_ON_THE_LOOP = 1_000  # a larger dry run is made on a copy
_ON_A_COPY_SECONDS = 20
_SLICE_SECONDS = 0.02
_FAILED = "working it out caused an error in the dispatcher, whose log has more"
_OTHERS_SKIPPED = (
    "the dispatcher is busy, so this dry run gave other waiting jobs no turn; they may take the room first"
)

_Result = TypeVar("_Result")


class Explainer:
    """A server has one explainer, so that its callers share estimates."""

    def __init__(self, leader: Leader) -> None:
        self._leader = leader
        self._estimator = Estimator(leader)
        self._copying = asyncio.Lock()  # one copy at a time, as each is as large as the engine

    async def why(self, caller: Caller, target: str) -> Explanation:
        """Explains a job, given by id or name: from the engine if it waits, and otherwise from the audit."""
        leader, job_id = self._leader, await find_job(self._leader, caller, target)
        if self._waiting(job_id) and self._engine().why(job_id)[0] is None:
            await leader.committed()
            await leader.loop.cycle_finished(_FIRST_TURN_SECONDS)
        while (job := self._waiting(job_id)) is None:
            await leader.committed()
            rows = await leader.storage.read(jobs_by_id, [job_id])
            if not rows:
                raise pruned(job_id)
            if rows[0].state is not JobState.PENDING:
                [placed] = with_reasons(leader, rows)
                past = await leader.storage.read(explain_from_audit, placed, caller, leader.clock.now())
                return await self._with_present_facts(past, Naming(caller.sees))
        has_run = job.attempts > 0
        explanation = await self._why_waiting(job, Naming(caller.sees))
        await leader.committed()
        if has_run:
            return await leader.storage.read(with_evictions, explanation, caller, leader.clock.now())
        return explanation

    async def preview_submission(self, caller: Caller, request: pb.SubmitJobsRequest) -> SubmissionPreview:
        leader = self._leader
        given, digest = await read_request(request)
        if request.key and (
            earlier := await earlier_submission(leader, caller, key=request.key, digest=digest)
        ):
            return await self._preview_repeat(caller, earlier)
        specs = await prepare_specs(leader, caller, given)
        with leader.reading() as state:
            entries = checked_entries(state, caller, specs)
            check_waiting_limit(state, sum(len(entry.seqs) for entry in entries), leader.clock.now())
        jobs = await asyncio.to_thread(new_jobs, entries, caller, leader.clock.now())
        checked = [entry.spec for entry in entries]
        async with resolved_targets(leader, caller, checked) as targets:
            links = await asyncio.to_thread(link, checked, jobs, targets)
        blocked = await asyncio.to_thread(blocked_previews, jobs, links)
        leader.job_faults.screen(jobs, Changes(), leader.clock.now())
        warnings: list[str] = []
        if pause := leader.pause:
            found = [
                JobPreview(name=job.name, queue=job.queue, reason=pause.reason, message=pause.message)
                for job in jobs
            ]
        else:
            # Blocked jobs would take no turn, so the others are tried as if they had no links.
            free = [job for job in jobs if job.id not in blocked]
            tried, warnings = await self._dry_run(free, Naming(caller.sees)) if free else ([], [])
            in_order = iter(tried)
            found = [blocked.get(job.id) or next(in_order) for job in jobs]
        await leader.committed()
        shown = tuple(_as_seen_by(caller, job) if job.victims else job for job in found)
        return SubmissionPreview(shown, (*warnings, *await warnings_for(leader, given, found)))

    async def preview_fleet(
        self, fleet: Fleet, prune: Collection[str]
    ) -> tuple[list[ShareChange], list[str]]:
        """Returns each queue's change, parents before their children, and the fleet's warnings."""
        if prune or dry_run.needs_a_copy(self._engine().state, fleet):
            changes = await self._on_a_copy(
                lambda taken, _: dry_run.applied_to_a_copy(taken, fleet, prune, self._estimator.should_yield),
                advice="try it later",
            )
        else:
            changes = await self._applied_to_the_accounts(fleet)
        await self._leader.committed()
        return changes, await fleet_warnings(self._leader, fleet, prune)

    async def _applied_to_the_accounts(self, fleet: Fleet) -> list[ShareChange]:
        work = dry_run.applied(self._engine().state, fleet, lambda: time.monotonic() > slice_ends)
        try:
            while True:
                slice_ends = time.monotonic() + _SLICE_SECONDS
                with self._leader.pacer.urgent():
                    next(work)
                await asyncio.sleep(0)
        except StopIteration as end:
            changes: list[ShareChange] = end.value
            return changes

    async def _with_present_facts(self, explanation: Explanation, naming: Naming) -> Explanation:
        """Adds what only the engine knows of a job that has started: its shares, and what it borrows."""
        state = self._engine().state
        if allocation := state.allocation_of.get(explanation.id):
            explanation = replace(
                explanation,
                shares=own_shares(state, allocation.job, [allocation.attempt.flavor]),
                notes=(
                    *silence_notes(state, allocation.job, self._leader.clock.now()),
                    *loan_notes(state, allocation.job, naming),
                    *explanation.notes,
                ),
            )
            await self._leader.committed()
        return explanation

    def _engine(self) -> Engine:
        """Returns the engine for use outside `reading`, so that a bug in an explanation forces no reload."""
        with self._leader.reading() as state:
            return state.engine

    def _waiting(self, job_id: str) -> Job | None:
        job = self._engine().job(job_id)
        return job if job and job.state is JobState.PENDING else None

    async def _why_waiting(self, job: Job, naming: Naming) -> Explanation:
        engine, now = self._engine(), self._leader.clock.now()
        if (pause := self._leader.pause) and job.reason is None:
            return _explain_pause(job, pause, now)
        try:
            with self._leader.pacer.urgent():
                explanation = diagnose(engine, job, now, naming)
        except Exception:
            log.exception("an unexpected error while explaining job %s", job.id)
            with self._leader.reading() as state:
                reason, message = state.engine.why(job.id)
            return Explanation(
                id=job.id,
                name=job.name,
                queue=job.queue,
                state=job.state,
                reason=reason,
                message=message,
                estimate=no_estimate(_FAILED),
                notes=(f"no more can be said, since {_FAILED}",),
            )
        remedies, estimate = list(explanation.remedies), explanation.estimate
        if pause:
            return replace(explanation, estimate=no_estimate("nothing is scheduled for now"))
        try:
            async with asyncio.TaskGroup() as both:
                if remedies and snapshot.is_small(engine.state):
                    taken = snapshot.Snapshot(engine.state, now)
                    both.create_task(self._estimator.check_remedies(remedies, job.id, taken, naming))
                estimate = estimate or await self._estimator.estimate(job.id, naming)
        except ExceptionGroup as errors:
            if isinstance(errors.exceptions[0], Refusal):
                raise errors.exceptions[0] from None
            # A copy of the engine runs every job, so the fault may be any other job's.
            log.exception("an unexpected error while looking ahead for job %s", job.id)
            estimate = estimate or no_estimate(_FAILED)
        return replace(explanation, remedies=worth_saying(remedies), estimate=estimate)

    async def _preview_repeat(self, caller: Caller, seqs: range) -> SubmissionPreview:
        jobs = await with_current_reasons(self._leader, await self._leader.storage.read(jobs_in, seqs))
        for queue in {job.queue for job in jobs}:
            caller.check_queue(queue)
        shown = (
            JobPreview(
                name=j.name,
                queue=j.queue,
                reason=j.reason,
                message=f"it was submitted as {j.id}, and is {j.state}",
                cluster=j.cluster,
            )
            for j in jobs
        )
        return SubmissionPreview(tuple(shown), ("this key was used before, so nothing would be submitted",))

    async def _dry_run(self, jobs: Sequence[Job], naming: Naming) -> tuple[list[JobPreview], list[str]]:
        """Returns what would become of the jobs, and warnings about how far that can be relied on."""
        if not self._leader.loop.far_behind:
            # Let the current cycle finish, or the dry run would have to do its work too.
            await self._leader.loop.cycle_finished(_CYCLE_WAIT_SECONDS)
        large = snapshot.is_large(self._engine().state)
        if not (large and self._leader.loop.behind) and (found := self._dry_run_in_place(jobs, naming)):
            return found, []
        if large and (found := self._dry_run_in_place(jobs, naming, only=[job.id for job in jobs])):
            return found, [_OTHERS_SKIPPED]
        return await self._dry_run_on_a_copy(jobs, naming), []

    def _dry_run_in_place(
        self, jobs: Sequence[Job], naming: Naming, only: Sequence[str] = ()
    ) -> list[JobPreview] | None:
        """Runs on the real engine and undoes the changes. Returns None if that would take too long."""
        if len(jobs) > _MOST_JOBS_ON_THE_LOOP:
            return None
        now, ends = self._leader.clock.now(), time.monotonic() + _ON_THE_LOOP_SECONDS
        with (
            self._leader.pacer.urgent(),
            self._leader.reading() as state,
            state.engine.dry_run(now, only) as engine,
        ):
            _renumber(jobs, state.last_seq)
            try:
                next(dry_run.submitted(engine, jobs, now, naming, lambda: time.monotonic() > ends))
            except StopIteration as end:
                found: list[JobPreview] = end.value
                return found
        return None

    async def _dry_run_on_a_copy(self, jobs: Sequence[Job], naming: Naming) -> list[JobPreview]:
        def work(snapshot: snapshot.Snapshot, last_seq: int) -> Work[list[JobPreview]]:
            _renumber(jobs, last_seq)
            engine = snapshot.engine(audited=True)
            return (
                yield from dry_run.submitted(engine, jobs, snapshot.now, naming, self._estimator.should_yield)
            )

        return await self._on_a_copy(work, advice="try it with fewer jobs, or later")

    async def _on_a_copy(
        self, work: Callable[[snapshot.Snapshot, int], Work[_Result]], advice: str
    ) -> _Result:
        """Runs `work` with a snapshot and the number of the newest job, on the estimator's thread."""
        too_long = LimitReached(f"this dry run takes too long with the jobs that are live now; {advice}")
        try:
            async with asyncio.timeout(_ON_A_COPY_SECONDS), self._copying:
                with self._leader.reading() as state:
                    if not snapshot.can_be_copied(state.engine.state):
                        raise too_long
                    steps = work(
                        snapshot.Snapshot(state.engine.state, self._leader.clock.now()), state.last_seq
                    )
                return await self._estimator.run(steps)
        except TimeoutError:
            raise too_long from None


def _as_seen_by(caller: Caller, job: JobPreview) -> JobPreview:
    admission = Decision(0, DecisionKind.ADMIT, queue=job.queue, victims=job.victims)
    return replace(job, victims=caller.view_of(admission).victims)


def _renumber(jobs: Sequence[Job], last_seq: int) -> None:
    """Numbers the jobs after the newest, since real submissions may have taken their numbers.

    It also clears their links, since a dry run gives the engine no sweep or gate.
    """
    for seq, job in enumerate(jobs, last_seq + 1):
        job.seq, job.links = seq, NO_LINKS


def _explain_pause(job: Job, pause: SchedulingPause, now: float) -> Explanation:
    if pause.reason is Reason.AWAITING_RECOVERY:
        message = "have an admin run `dispatcher recover`, which holds waiting jobs, and then release it"
        remedy = Remedy(Action.RECOVER, message)
    else:
        seconds = math.ceil((pause.until or now) - now)
        remedy = Remedy(Action.WAIT, f"wait at most {seconds}s for scheduling to begin", value=seconds)
    estimate = no_estimate("nothing is scheduled for now")
    return Explanation(
        id=job.id,
        name=job.name,
        queue=job.queue,
        state=job.state,
        reason=pause.reason,
        message=pause.message,
        remedies=(remedy,),
        estimate=estimate,
    )
