"""All that can be said of a waiting job without looking ahead."""

from __future__ import annotations

from dispatcher.model.explanations import ClusterVerdict, Explanation
from dispatcher.model.jobs import Job
from dispatcher.scheduling.engine import Engine
from dispatcher.scheduling.explain.blocking_jobs import in_the_way
from dispatcher.scheduling.explain.closed_nodes import closed_node_notes
from dispatcher.scheduling.explain.job_names import Naming
from dispatcher.scheduling.explain.jobs_ahead import Ahead, ahead_of
from dispatcher.scheduling.explain.loans import loan_notes
from dispatcher.scheduling.explain.reclaim import reclaim_notes
from dispatcher.scheduling.explain.remedies import remedies
from dispatcher.scheduling.explain.shares import others_over, own_shares
from dispatcher.scheduling.explain.situation import Situation
from dispatcher.scheduling.explain.start_estimates import none_to_be_had
from dispatcher.scheduling.structures.work_budget import budgeted


@budgeted(2)
def diagnose(engine: Engine, job: Job, now: float, naming: Naming) -> Explanation:
    """Explains why the job waits. Its remedies are untried, and an `estimate` only says why there is none."""
    situation = Situation(engine, job, now, naming)
    ahead = (
        ahead_of(engine.state, job, now)
        if situation.takes_turns
        else Ahead(jobs=0, first=[], top_priority=None)
    )
    obstacles = in_the_way(situation)
    suitable = (each for each in engine.state.clusters.values() if not each.objection(job.terms.gang))
    return Explanation(
        id=job.id,
        name=job.name,
        queue=job.queue,
        state=job.state,
        reason=situation.reason,
        message=situation.message,
        candidates=tuple(
            ClusterVerdict(f.cluster.name, f.verdict, f.message) for f in situation.cluster_fits
        ),
        ahead=ahead.jobs,
        first_ahead=naming.others(ahead.first),
        reserved_for=naming.others([reserver.job for reserver in situation.reservers]),
        remedies=tuple(remedies(situation, ahead, obstacles)),
        estimate=none_to_be_had(situation, obstacles),
        shares=(
            *own_shares(engine.state, job, situation.flavors),
            *(others_over(engine.state, job, situation.flavors) if situation.takes_turns else ()),
        ),
        notes=(
            *loan_notes(engine.state, job, naming),
            *reclaim_notes(situation),
            *closed_node_notes(engine.state, job, situation.left_out, suitable, now),
        ),
    )
