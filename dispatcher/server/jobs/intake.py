"""Turns a request into jobs for the engine. Submissions and dry runs share it, so it changes nothing."""

from __future__ import annotations

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeVar

from dispatcher.api.specs import spec_from_proto
from dispatcher.api.v1 import types_pb2 as pb
from dispatcher.api.values import read_each
from dispatcher.formats.submission import prepare
from dispatcher.model import limits
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.jobs import Job
from dispatcher.model.specs import JobSpec, Terms
from dispatcher.server.auth.access import Caller
from dispatcher.server.jobs.named_secrets import check_named_secrets
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.runtime.ids import new_job_ids
from dispatcher.store.batches import SpecTexts, SubmittedSpec, spec_texts

_Result = TypeVar("_Result")
log = logging.getLogger(__name__)


class Prepared(NamedTuple):
    spec: JobSpec
    terms: Terms
    texts: SpecTexts


def read_specs(messages: Sequence[pb.JobSpec]) -> list[JobSpec]:
    """Returns the specs as they were sent, without defaults. Any thread may call this."""
    if not messages:
        raise Invalid("jobs", "is empty; give at least one job")
    _check_count(len(messages))
    # An origin would tie the job to an object that is not the submitter's.
    return [replace(s, origin=None) if s.origin else s for s in read_each("jobs", messages, spec_from_proto)]


async def prepare_specs(leader: Leader, caller: Caller, given: Sequence[JobSpec]) -> list[Prepared]:
    """Checks the specs against the queues and fills in their defaults, on another thread."""
    with leader.reading() as state:  # after a fault, the catalog may lack a commit that seemed to fail
        catalog = leader.catalog
        clusters = state.engine.state.clusters if any(map(_is_kubernetes, given)) else {}
        offers = {name: cluster.record.offers or frozenset() for name, cluster in clusters.items()}

    only_queue = caller.only_queue(catalog)

    def prepare_one(sent: JobSpec) -> Prepared:
        spec = prepare(sent, catalog.queues, catalog.settings, offers, only_queue)
        return Prepared(spec, terms := spec.terms(), spec_texts(spec, terms))

    prepared = await asyncio.to_thread(_each, given, prepare_one)
    _check_count(sum(each.spec.job_count for each in prepared))
    await check_named_secrets(leader, caller.owner, [each.spec for each in prepared])
    return prepared


def checked_entries(state: LeaderState, caller: Caller, prepared: Sequence[Prepared]) -> list[SubmittedSpec]:
    """Checks prepared specs against their queues' limits, and numbers their jobs after the newest job."""
    entries: list[SubmittedSpec] = []
    seq = state.last_seq + 1
    checked = _each([each.spec for each in prepared], state.engine.check_spec)
    for spec, each in zip(checked, prepared, strict=True):
        caller.check_queue(spec.queue)
        seqs = range(seq, seq + spec.job_count)
        if spec is each.spec:
            entries.append(SubmittedSpec(spec, each.terms, seqs, each.texts))
        else:  # It has been given its queue's time limit or default requests.
            entries.append(SubmittedSpec(spec, spec.terms(), seqs))
        seq = seqs.stop
    return entries


def new_jobs(entries: Sequence[SubmittedSpec], caller: Caller, now: float) -> list[Job]:
    owner = caller.owner  # All of the jobs share this one string.
    ids = new_job_ids(sum(len(entry.seqs) for entry in entries))
    return [
        Job(
            id=next(ids),
            seq=seq,
            name=name,
            user=caller.name,
            owner=owner,
            queue=entry.spec.queue,
            priority=entry.spec.priority,
            terms=entry.terms,
            submitted_at=now,
            waiting_since=now,
        )
        for entry in entries
        for seq, name in zip(entry.seqs, entry.spec.job_names(), strict=True)
    ]


def _is_kubernetes(spec: JobSpec) -> bool:
    return bool(spec.manifests) or any(pods.template for pods in spec.pod_sets)


def _each(specs: Sequence[JobSpec], step: Callable[[JobSpec], _Result]) -> list[_Result]:
    """Applies the step to each spec, and adds the spec's index to any `Invalid` that it raises."""
    done: list[_Result] = []
    try:
        for spec in specs:
            done.append(step(spec))
    except Invalid as error:
        raise error.within(f"jobs[{len(done)}]") from None
    except Refusal:
        raise
    except Exception:
        # A step changes nothing, so the engine need not be reloaded, and a retry would fail in the same way.
        log.exception("an unexpected error while checking a submitted job")
        raise Invalid(f"jobs[{len(done)}]", "caused an error in the dispatcher, whose log has more") from None
    return done


def _check_count(jobs: int) -> None:
    if jobs > limits.MAX_JOBS_IN_CALL:
        raise Invalid(
            "jobs", f"has {jobs:,} jobs; split it, the limit for a call is {limits.MAX_JOBS_IN_CALL:,}"
        )
