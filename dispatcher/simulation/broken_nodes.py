"""The nodes and GPUs that a scenario has broken, and which pods they fail."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import count, islice

from dispatcher.formats.scenario import ScenarioEvent
from dispatcher.model.nodes import NodeId
from dispatcher.simulation.timeline import PodSpan


class BrokenNodes:
    def __init__(self, events: Iterable[ScenarioEvent]) -> None:
        self.faults: dict[NodeId, ScenarioEvent] = {}
        # The pod that last had each GPU, for the nodes of which one GPU ever breaks.
        self._holders: dict[NodeId, dict[int, PodSpan]] = {
            (event.cluster, event.node): {} for event in events if event.gpu is not None
        }

    def __bool__(self) -> bool:
        return bool(self.faults or self._holders)

    def start(self, node: NodeId, pod: PodSpan, gpus: int) -> float | None:
        """Gives the pod the first free GPUs, as a local agent does. Returns how soon it fails, if it does."""
        given: list[int] = []
        if (holders := self._holders.get(node)) is not None:
            free = (gpu for gpu in count() if gpu not in holders or holders[gpu].end is not None)
            given = list(islice(free, gpus))
            holders.update(dict.fromkeys(given, pod))
        fault = self.faults.get(node)
        return fault.fail_after if fault and (fault.gpu is None or fault.gpu in given) else None
