"""Ties a submission's jobs to their sweeps, and to the jobs and sweeps that their `after` names."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from contextlib import asynccontextmanager, nullcontext
from dataclasses import dataclass
from itertools import accumulate

from dispatcher.model import limits
from dispatcher.model.dependency_graph import LocalTarget, local_targets
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Job
from dispatcher.model.pipelines import Condition, Dependency, LinkRecords, Links, Sweep, gate_id, sweep_id
from dispatcher.model.specs import JobSpec
from dispatcher.model.states import JobState
from dispatcher.server.auth.access import Caller
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.state import LeaderState
from dispatcher.store.queries.targets import Target, find_targets, read_targets


@dataclass(slots=True)
class Targets:
    """What the names in a submission's `after` mean."""

    local: Mapping[str, LocalTarget]
    ids: dict[str, str]  # For each other name, the id of its target.
    stored: dict[str, Target]  # by id


@asynccontextmanager
async def resolved_targets(
    leader: Leader, caller: Caller, specs: Sequence[JobSpec]
) -> AsyncIterator[Targets]:
    """No job is rerun during the block, so a target that was read as ended stays so."""
    total = sum(len(spec.after) for spec in specs)
    if total > limits.MAX_DEPENDENCIES:
        raise Invalid(
            "jobs", f"has {total:,} entries of `after`; the limit for a call is {limits.MAX_DEPENDENCIES:,}"
        )
    if not total:
        yield Targets({}, {}, {})
        return
    local = await asyncio.to_thread(local_targets, specs)
    others = {each.job for spec in specs for each in spec.after} - local.keys()
    async with leader.rerun_lock if others else nullcontext():
        found = await leader.storage.read(find_targets, others, caller.owner, caller.queues) if others else {}
        known = {text: target for text, target in found.items() if isinstance(target, Target)}
        for index, spec in enumerate(specs if len(known) < len(found) else ()):
            for place, each in enumerate(spec.after):
                if isinstance(problem := found.get(each.job), str):
                    raise Invalid(f"jobs[{index}].after[{place}]", problem)
        yield Targets(
            local, {text: each.id for text, each in known.items()}, {t.id: t for t in known.values()}
        )


@asynccontextmanager
async def changing_with(
    leader: Leader, targets: dict[str, Target], *, many: bool
) -> AsyncIterator[LeaderState]:
    """Like `Leader.changing`, at a moment when the engine agrees with `targets` on which are live.

    The engine forgets a job as it ends, so those that have ended since they were read are read again.
    """
    while True:
        async with leader.pacer.turn() if many else nullcontext():
            with leader.changing() as state:
                engine = state.engine.state
                ended = [
                    each.id
                    for each in targets.values()
                    if each.outcome is None
                    and each.job not in engine.jobs
                    and each.id not in engine.blocked.sweeps
                ]
                if not ended:
                    yield state
                    return
        await leader.committed()
        newer = await leader.storage.read(read_targets, ended)
        # If one has been pruned at once, nothing shows that it succeeded or failed.
        targets |= {key: newer.get(key) or targets[key]._replace(outcome=JobState.CANCELLED) for key in ended}


def link(specs: Sequence[JobSpec], jobs: Sequence[Job], targets: Targets) -> LinkRecords:
    """Sets the `links` of the specs' new jobs, and returns the records that those refer to."""
    records, gates = LinkRecords(), dict[tuple[tuple[Dependency, ...], str], str]()
    if not any(spec.after or spec.is_sweep for spec in specs):
        return records
    starts = list(accumulate((spec.job_count for spec in specs), initial=0))

    def conditions(spec: JobSpec, gate: str) -> Iterator[Condition]:
        for place, each in enumerate(dict.fromkeys(spec.after)):
            if local := targets.local.get(each.job):
                job = jobs[starts[local.entry] + (local.copy or 0)]
                target = sweep_id(job.id) if local.copy is None and specs[local.entry].is_sweep else job.id
                yield Condition(gate, place, target, each.job, each.when)
            else:
                stored = targets.stored[targets.ids[each.job]]
                # Whoever sees this queue reads the name, and may not be allowed to see the target's.
                name = stored.name if stored.queue == spec.queue else each.job
                yield Condition(gate, place, stored.id, name, each.when, stored.outcome)

    for spec, start in zip(specs, starts, strict=False):
        first, links = jobs[start], Links()
        if spec.is_sweep:
            links = Links(sweep=sweep_id(first.id))
            records.sweeps.append(
                Sweep(
                    links.sweep,
                    first.seq,
                    spec.name,
                    first.owner,
                    spec.queue,
                    spec.job_count,
                    spec.max_running,
                )
            )
        if spec.after:
            gate = gates.setdefault((tuple(spec.after), spec.queue), gate_id(first.id))
            records.conditions += conditions(spec, gate) if gate == gate_id(first.id) else ()
            links = links._replace(gate=gate)
        for job in jobs[start : start + spec.job_count] if links.sweep or links.gate else ():
            job.links = links
    return records
