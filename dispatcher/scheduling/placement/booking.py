"""An attempt's pods as arrays, in the rows and nodes of one node table."""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Mapping
from functools import cached_property

import numpy as np

from dispatcher.model.jobs import Pod
from dispatcher.model.states import PodState
from dispatcher.scheduling.structures.arrays import Ints, Mask, add_at


class Booking:
    """It has totals for each node, which every start and end needs, and works out the rest on request."""

    def __init__(
        self,
        pods: list[Pod],
        position: Mapping[str, int],
        vectors: Mapping[str, Ints],
        *,
        present: bool,
        stuck: bool,
    ) -> None:
        """`vectors` has each pod set's request. If `stuck`, pods stay although they were told to stop."""
        self.pods = pods
        self.present = present  # false for a claim, whose pods do not exist yet
        self.stuck = stuck
        self._position: Mapping[str, int] | Callable[[], Mapping[str, int]] = position
        self._vectors = vectors
        self.all_stay = stuck or all(pod.state is PodState.BOOKED for pod in pods)
        # It has `taken` that much of the nodes in `span`, and `kept` will stay.
        self.taken: Ints
        if len(vectors) == 1 and self.all_stay:
            [vector], counts = vectors.values(), Counter([pod.node for pod in pods])
            if len(counts) == 1:  # NumPy is several times quicker with a slice than with an array of indexes.
                self.span = slice(position[pods[0].node], position[pods[0].node] + 1)
                self.taken = vector[:, None] * len(pods)
            else:
                self.span = np.array([position[node] for node in counts], np.int64)
                self.taken = vector[:, None] * np.array(list(counts.values()), np.int64)
            self.kept = self.taken
        else:
            self.span, places = np.unique(self.nodes, return_inverse=True)
            self.taken, self.kept = np.zeros((2, len(self.amounts), len(self.span)), np.int64)
            add_at(self.taken, places, self.amounts)
            add_at(self.kept, places, self.amounts * self.staying)

    def started(self) -> Booking:
        """Returns the booking of the same pods once they exist."""
        started = Booking.__new__(Booking)
        vars(started).update(vars(self), present=True)
        return started

    def forget_positions(self, position: Callable[[], Mapping[str, int]]) -> None:
        """Other nodes have come or gone. Its own are still there, and in the same order."""
        self._position = position
        vars(self).pop("span", None)
        vars(self).pop("nodes", None)

    @cached_property
    def span(self) -> Ints | slice:
        """Selects each of its nodes once."""
        if len(self._vectors) == 1 and self.all_stay:
            return np.array(list(dict.fromkeys(self.nodes.tolist())), np.int64)
        return np.unique(self.nodes)

    @cached_property
    def nodes(self) -> Ints:
        """Each pod's node."""
        position = self._position() if callable(self._position) else self._position
        return np.array([position[pod.node] for pod in self.pods], np.int64)

    @cached_property
    def amounts(self) -> Ints:
        """Each pod's request, as resources x pods."""
        resources = len(next(iter(self._vectors.values())))
        return (
            np.array([self._vectors[p.set] for p in self.pods], np.int64).reshape(len(self.pods), resources).T
        )

    @cached_property
    def staying(self) -> Mask:
        """For each pod, false if it is releasing."""
        return np.array([self.stuck or pod.state is PodState.BOOKED for pod in self.pods], np.bool_)
