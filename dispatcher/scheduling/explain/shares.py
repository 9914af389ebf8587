"""Says which of the queues and people that bear on a job are over or under their shares."""

from __future__ import annotations

import heapq
from collections.abc import Iterable

from dispatcher.model.flavors import NO_FLAVOR, lead_resource
from dispatcher.model.jobs import Job
from dispatcher.scheduling.quota.charges import key_of
from dispatcher.scheduling.quota.messages import share_sentence
from dispatcher.scheduling.state.engine_state import EngineState

_MOST_OTHERS = 3


def own_shares(state: EngineState, job: Job, flavors: Iterable[str], verb: str = "is") -> tuple[str, ...]:
    """Describes the job's queue and, if that is shared by user, its user: on each flavor, or in total."""
    state.tree.refresh_shares()
    queues, scopes = dict.fromkeys([state.tree[job.queue], state.tree.leaf_of(job)]), _scopes(flavors)
    return tuple(filter(None, (share_sentence(queue, flavor, verb) for queue in queues for flavor in scopes)))


def others_over(state: EngineState, job: Job, flavors: Iterable[str]) -> tuple[str, ...]:
    """Describes those that the job competes with and that are furthest over, in its lead resource.

    They are the siblings of the queues in its lineage, so the only people among them are of its own queue.
    """
    state.tree.refresh_shares()
    gang, lineage = job.terms.gang, state.tree.leaf_of(job).lineage
    lead, scopes = lead_resource(gang.requests(gang.whole)), _scopes(flavors)
    over = [
        (surplus, other, flavor)
        for queue in lineage
        for other in (queue.parent or state.tree.root).children
        for flavor in scopes
        if other is not queue and (surplus := other.surplus(key_of(lead, flavor))) > 0
    ]
    furthest = heapq.nlargest(_MOST_OTHERS, over, key=lambda entry: entry[0])
    return tuple(share_sentence(other, flavor) for _, other, flavor in furthest)


def _scopes(flavors: Iterable[str]) -> list[str]:
    return list(dict.fromkeys(flavors)) or [NO_FLAVOR]
