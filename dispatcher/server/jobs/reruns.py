"""Runs finished jobs again, as new jobs of the same owner that replace them.

The spec is copied here, since a caller may not be shown all of it.
"""

from __future__ import annotations

import asyncio
import hashlib
import time
from collections.abc import Mapping, Sequence
from itertools import groupby

from dispatcher.api.errors import Forbidden
from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.api.views import JobResult
from dispatcher.formats.submission import prepare
from dispatcher.model import limits
from dispatcher.model.changes import Changes
from dispatcher.model.checks import check_text
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.model.errors import Conflict, Invalid, Refusal
from dispatcher.model.jobs import Job
from dispatcher.model.pipelines import LinkRecords, Links, Sweep, gate_id
from dispatcher.model.specs import SWEEP_LABEL, JobSpec
from dispatcher.model.states import JobState
from dispatcher.scheduling.structures.stepping import ShouldYield
from dispatcher.server.auth.access import Caller
from dispatcher.server.jobs.intake import Prepared
from dispatcher.server.jobs.linking import changing_with
from dispatcher.server.jobs.named_secrets import check_secrets_exist
from dispatcher.server.jobs.reasons import with_current_reasons
from dispatcher.server.jobs.selections import select_jobs
from dispatcher.server.jobs.submissions import MAX_KEY_BYTES, check_waiting_limit, earlier_submission
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.runtime.ids import new_job_ids
from dispatcher.server.runtime.shielding import run_shielded
from dispatcher.store.batches import SubmittedSpec, spec_texts
from dispatcher.store.queries.jobs import JobFilter, jobs_in, pruned
from dispatcher.store.queries.reruns import (
    EarlierJob,
    RerunRecords,
    earlier_jobs,
    read_for_rerun,
    superseded_sweeps,
)
from dispatcher.store.queries.secrets import secret_sizes
from dispatcher.store.queries.submission_keys import SubmissionKey

_FINALS = tuple(state for state in JobState if state.final)
_STEP_SECONDS = 0.02
_CYCLE_WAIT_SECONDS = 0.1


async def rerun_jobs(leader: Leader, caller: Caller, request: pb.RerunJobsRequest) -> list[JobResult]:
    """Returns a result for each new job, in the order of submission, and then the refusals."""
    check_text("key", request.key, MAX_KEY_BYTES)
    rerun = _Rerun(leader, caller, request)
    # Shielded, so that the lock is held until the commit even if the caller hangs up.
    seqs = await run_shielded(rerun.submit())
    jobs = []
    if seqs:
        await leader.loop.cycle_finished(_CYCLE_WAIT_SECONDS)
        jobs = await with_current_reasons(leader, await leader.storage.read(jobs_in, seqs))
    results = [JobResult(rerun.replaces.get(job.id, job.id), job) for job in jobs if caller.sees(job.queue)]
    return results + [JobResult(target, refusal=refusal) for target, refusal in rerun.refusals.items()]


class _Rerun:
    def __init__(self, leader: Leader, caller: Caller, request: pb.RerunJobsRequest) -> None:
        self._leader, self._caller, self._request = leader, caller, request
        self._digest = hashlib.sha256(request.SerializeToString(deterministic=True)).hexdigest()
        self._given: dict[str, str] = {}  # By id, how the caller named an earlier job.
        self.replaces: dict[str, str] = {}  # By the id of each new job, the earlier job as it was named.
        self.refusals: dict[str, Refusal] = {}

    async def submit(self) -> range:
        leader, key = self._leader, self._request.key
        async with leader.rerun_lock:
            if key and (seqs := await earlier_submission(leader, self._caller, key=key, digest=self._digest)):
                return seqs
            chosen = await self._choose()
            sweeps = {job.sweep for job in chosen if job.sweep}
            while chosen:
                live = await self._finish_cancelling(sweeps)
                records = await leader.storage.read(read_for_rerun, chosen, self._may_rerun)
                specs = await self._prepare(records)
                async with changing_with(leader, records.targets, many=True) as state:
                    # A sweep that has ended meanwhile may have cancelled jobs that were not read.
                    if not live <= state.engine.state.blocked.sweeps.keys():
                        continue
                    seqs = self._accept(state, records, specs)
                await leader.committed()
                return seqs
        return range(0)

    async def _choose(self) -> list[EarlierJob]:
        leader, caller, request = self._leader, self._caller, self._request
        states = (JobState.FAILED,) if request.only_failed else _FINALS
        among = JobFilter(states=states, owner=caller.only_jobs_of, only_current=True)
        selected = await select_jobs(leader, caller, request.selection, among, prefer_own=True)
        if len(selected.ids) > limits.MAX_JOBS_IN_CALL:
            raise Invalid("selection", f"has more than the limit of {limits.MAX_JOBS_IN_CALL:,} jobs")
        for target, found in selected.by_target.items():
            if isinstance(found, Refusal):
                self.refusals[target] = found
            else:
                self._given[found] = target
        stored = await leader.storage.read(earlier_jobs, selected.ids)
        chosen, labels, superseded = [], request.selection.labels, set[str]()
        # People mend a file and submit it again under the same name, and do not want the old one back.
        if list(labels) == [SWEEP_LABEL]:
            superseded = await leader.storage.read(superseded_sweeps, labels[SWEEP_LABEL])

        def choose(job_id: str) -> None:
            if job_id in stored and stored[job_id].sweep in superseded:
                return
            if refusal := self._objection(stored[job_id]) if job_id in stored else pruned(job_id):
                self._refuse(job_id, refusal)
            else:
                chosen.append(stored[job_id])

        await leader.pacer.map(choose, selected.ids)
        return chosen

    def _may_rerun(self, job: EarlierJob) -> bool:
        return self._caller.sees(job.queue) and self._caller.only_jobs_of in (None, job.owner)

    def _objection(self, job: EarlierJob) -> Refusal | None:
        if not self._may_rerun(job):
            return Forbidden(f"the job {job.id} belongs to {job.user!r}; only they or an admin may rerun it")
        if not job.final:
            return Conflict(f"the job {job.id} is {job.state}; it can be rerun once it has finished")
        if job.replaced:
            return Conflict(f"the job {job.id} was rerun already; rerun the newest job named {job.name!r}")
        if self._request.only_failed and job.final is not JobState.FAILED:
            return Conflict(f"the job {job.id} has not failed, but is {job.state}")
        return None

    def _refuse(self, job_id: str, refusal: Refusal) -> None:
        self.refusals[self._given.get(job_id, job_id)] = refusal

    async def _finish_cancelling(self, sweeps: set[str]) -> set[str]:
        """Commits all that earlier failures cancel, and returns which of the sweeps were live then."""
        leader, finished = self._leader, False
        while not finished:
            async with leader.pacer.turn():
                with leader.changing() as state:
                    finished = state.engine.unblock(leader.clock.now(), _yield_after(_STEP_SECONDS))
                    live = sweeps & state.engine.state.blocked.sweeps.keys()
            await leader.committed()
        return live

    async def _prepare(self, records: RerunRecords) -> dict[int, Prepared | Refusal]:
        """Checks each spec against its queue's policy as that is now."""
        specs, read = records.specs, self._leader.storage.read
        owners = {job.spec_id: job.owner for job in records.jobs if specs[job.spec_id].secrets}
        sizes = {owner: await read(secret_sizes, owner) for owner in sorted(set(owners.values()))}
        with self._leader.reading() as state:
            catalog, clusters = self._leader.catalog, state.engine.state.clusters
            offers = {name: cluster.record.offers or frozenset() for name, cluster in clusters.items()}

        def prepare_one(key: int, stored: JobSpec) -> Prepared | Refusal:
            if stored.origin:
                return Conflict(f"it was adopted from {stored.origin.title}; create that again instead")
            if stored.interactive:
                return Conflict("it is interactive, and would have no client; use `dispatcher run -it`")
            try:
                prepare(stored, catalog.queues, catalog.settings, offers)
                if stored.secrets:
                    check_secrets_exist(stored.secrets, sizes[owners[key]])
            except Refusal as refusal:
                return refusal.with_traceback(None)
            return Prepared(stored, terms := stored.terms(), spec_texts(stored, terms))

        return await asyncio.to_thread(lambda: {key: prepare_one(key, spec) for key, spec in specs.items()})

    def _accept(
        self, state: LeaderState, records: RerunRecords, specs: Mapping[int, Prepared | Refusal]
    ) -> range:
        now, seqs = self._leader.clock.now(), range(state.last_seq + 1, state.last_seq + 1)
        check_waiting_limit(state, len(records.jobs), now)
        pairs: list[tuple[EarlierJob, Job]] = []
        entries, ids = [], new_job_ids(len(records.jobs))
        for spec_id, group in groupby(records.jobs, lambda job: job.spec_id):
            earlier = list(group)
            own = range(seqs.stop, seqs.stop + len(earlier))
            if isinstance(entry := _checked_entry(state, specs[spec_id], own), Refusal):
                for job in earlier:
                    self._refuse(job.id, Conflict(f"the job {job.id} would not be accepted now: {entry}"))
                continue
            entries.append(entry)
            pairs += [
                (job, _new_job(job, next(ids), seq, entry, now))
                for job, seq in zip(earlier, own, strict=True)
            ]
            seqs = range(seqs.start, own.stop)
        if not pairs:
            return seqs
        jobs, aside = [new for _, new in pairs], Changes()
        links = _link(pairs, records, state.engine.state.blocked.sweeps)
        self._leader.job_faults.screen(jobs, aside, now)
        for old, new in pairs:
            self.replaces[new.id] = self._given.get(old.id, old.id)
            for job_id, message in (
                (old.id, f"it is replaced by {new.id}"),
                (new.id, f"it replaces {old.id}"),
            ):
                # These join the engine's decisions, so that they come before the new job's first.
                state.engine.state.changes.decisions.append(
                    Decision(
                        now, DecisionKind.RERUN, self._caller.name, job_id, queue=old.queue, message=message
                    )
                )
        state.engine.submit(jobs, now, links)
        state.batch.changes.decisions += aside.decisions
        state.batch.entries += entries
        state.batch.replaced += [old.id for old, _ in pairs]
        if self._request.key:
            state.batch.keys.append(SubmissionKey(self._caller.owner, self._request.key, self._digest, seqs))
        state.live_jobs_bound += len(jobs)
        state.last_seq = seqs[-1]
        return seqs


def _yield_after(seconds: float) -> ShouldYield:
    ends = time.monotonic() + seconds
    return lambda: time.monotonic() > ends


def _checked_entry(state: LeaderState, prepared: Prepared | Refusal, seqs: range) -> SubmittedSpec | Refusal:
    if isinstance(prepared, Refusal):
        return prepared
    try:
        spec = state.engine.check_spec(prepared.spec)
    except Refusal as refusal:
        return refusal
    if spec is prepared.spec:
        return SubmittedSpec(spec, prepared.terms, seqs, prepared.texts)
    return SubmittedSpec(spec, spec.terms(), seqs)


def _new_job(earlier: EarlierJob, job_id: str, seq: int, entry: SubmittedSpec, now: float) -> Job:
    return Job(
        id=job_id,
        seq=seq,
        name=earlier.name,
        user=earlier.user,
        owner=earlier.owner,
        queue=entry.spec.queue,
        priority=entry.spec.priority,
        terms=entry.terms,
        submitted_at=now,
        waiting_since=now,
    )


def _link(
    pairs: Sequence[tuple[EarlierJob, Job]], records: RerunRecords, live: Mapping[str, Sweep]
) -> LinkRecords:
    """Each new job takes the earlier one's place in its sweep, and waits for the same targets anew."""
    gates: dict[str, str] = {}
    sweeps: dict[str, Sweep] = {}
    for old, new in pairs:
        gate = gates.setdefault(old.gate, gate_id(new.id)) if old.gate else ""
        new.links = Links(old.sweep or "", gate, old.origin, old.copy)
        if old.sweep:
            sweep = sweeps.get(old.sweep) or live.get(old.sweep) or records.sweeps[old.sweep]
            sweeps[old.sweep] = sweep.counting(JobState(old.state), -1)
    live_again = {target for old, _ in pairs for target in old.targets}
    links = LinkRecords(list(sweeps.values()))
    for each in records.conditions:
        if each.gate in gates:
            target = records.targets.get(each.target)
            outcome = target.outcome if target else each.outcome or JobState.CANCELLED
            links.conditions.append(
                each._replace(gate=gates[each.gate], outcome=None if each.target in live_again else outcome)
            )
    return links
