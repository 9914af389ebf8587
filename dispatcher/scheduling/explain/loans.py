"""Describes reserved room that has been lent, to the jobs on both sides of the loan."""

from __future__ import annotations

from dispatcher.model.jobs import Job
from dispatcher.scheduling.backfill.reservation import borrowers_of
from dispatcher.scheduling.explain.job_names import Naming
from dispatcher.scheduling.state.engine_state import EngineState


def loan_notes(state: EngineState, job: Job, naming: Naming) -> tuple[str, ...]:
    allocation = state.allocation_of.get(job.id)
    if allocation and allocation.attempt.stop_at is None:
        waiting = [state.jobs[lender] for lender in allocation.attempt.lenders if lender in state.jobs]
        if lenders := [lender for lender in waiting if allocation in borrowers_of(state, lender)]:
            who = "that job" if len(lenders) == 1 else "one of those"
            return (
                f"it borrows room that is reserved for {naming.text(lenders)}, "
                f"and will be evicted, using no retry, when that lets {who} start",
            )
    elif borrowers := borrowers_of(state, job):
        names = naming.text([each.job for each in borrowers])
        return (f"its reserved room is lent to {names}, and is taken back as soon as that lets it start",)
    return ()
