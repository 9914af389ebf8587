"""The part of a job's page that shows an attempt's use beside its requests."""

from __future__ import annotations

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import islice

from dispatcher.model.jobs import Attempt
from dispatcher.model.measurements import PodUse
from dispatcher.model.states import AttemptState
from dispatcher.store.queries.use_totals import read_totals
from dispatcher.web.page_context import PageContext

_PODS = 16


@dataclass(frozen=True, slots=True)
class AttemptUse:
    pods: Sequence[PodUse]  # The first few that run now.
    more_pods: bool
    fractions: Mapping[str, float]  # By resource, how much of its request was used while it was measured.
    peak_memory: int


async def attempt_use(context: PageContext, attempt: Attempt | None) -> AttemptUse | None:
    """Returns None if there is nothing to show."""
    if attempt is None:
        return None
    leader, monitor, pods = context.leader, context.server.monitor, []
    if attempt.state is AttemptState.RUNNING and leader.healthy:
        with leader.reading() as state:
            if job := state.engine.job(attempt.job):
                pods = list(islice(monitor.latest.pod_uses(job, attempt, leader.clock.now()), _PODS + 1))
    found = await leader.storage.read(read_totals, [attempt.id], monitor.totals.recent())
    totals = found.get(attempt.id, [])
    if not pods and not totals:
        return None
    used: Counter[str] = Counter()
    requested: Counter[str] = Counter()
    for total in totals:
        used.update(total.used)
        requested.update(total.requested)
    return AttemptUse(
        pods=pods[:_PODS],
        more_pods=len(pods) > _PODS,
        fractions={name: used[name] / amount for name, amount in sorted(requested.items()) if amount},
        peak_memory=max((total.peak_memory for total in totals), default=0),
    )
