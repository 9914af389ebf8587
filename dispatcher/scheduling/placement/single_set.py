"""Places a small gang of one pod set node by node. It gives what `GangPlacer` would, more quickly."""

from __future__ import annotations

import numpy as np

from dispatcher.scheduling.placement.backtracking import NoFit
from dispatcher.scheduling.placement.gang_placer import Part, Placement
from dispatcher.scheduling.placement.node_scoring import NO_RANK, TIE_BITS, NodeScorer
from dispatcher.scheduling.placement.shape_view import ShapeView
from dispatcher.scheduling.structures.arrays import Ints

MOST_PODS = 64  # For more, array operations on all the nodes are quicker.


def place_single_set(
    scorer: NodeScorer, view: ShapeView, pods: int, room: Ints, ranks_by_room: Ints
) -> Placement | NoFit | None:
    """Returns None if the best nodes might strand a device, which leaves the choice to `GangPlacer`."""
    penalties, vector = scorer.penalties(view), view.vector.tolist()
    ranks = np.where(view.fits(room), ranks_by_room + penalties, NO_RANK)
    nodes, counts, total, missing = [], [], 0, pods
    while missing:
        if not len(ranks) or ranks.item(node := int(ranks.argmin())) == NO_RANK:
            return NoFit.NO
        before = room[:, node].tolist()
        most = min(pods, *[before[row] // amount for row, amount in view.asked])
        count = min(most, missing)
        waste = scorer.waste_on(node, before, _after(before, vector, count))
        # A node is ranked as if it got all the pods that it could hold, so that number is tested too.
        if waste is None or (
            count < most and scorer.waste_on(node, before, _after(before, vector, most)) is None
        ):
            return None
        nodes.append(node)
        counts.append(count)
        ranks[node], missing = NO_RANK, missing - count
        total += waste + (penalties.item(node) >> TIE_BITS)
    return Placement([Part(0, np.array(nodes), np.array(counts))], waste=total, domain_worth=0)


def _after(room: list[int], request: list[int], pods: int) -> list[int]:
    return [free - pods * amount for free, amount in zip(room, request, strict=True)]
