"""Starts the claims whose victims are gone, and withdraws those that can no longer count on their room."""

from __future__ import annotations

import numpy as np

from dispatcher.model.states import PodState
from dispatcher.scheduling.cache.cluster_info import Run
from dispatcher.scheduling.placement.node_table import Ints, add_at
from dispatcher.scheduling.state import lifecycle
from dispatcher.scheduling.state.engine_state import State


def settle(state: State) -> list[Run]:
    """Returns the runs that started."""
    claims = sorted(state.claims, key=lambda run: (run.attempt.admitted_at, run.job.seq))
    for run in reversed(claims):  # where two no longer fit, the earlier keeps its room
        if not run.site.awaited and (trouble := _trouble(state, run)):
            lifecycle.withdraw(state, run, trouble)
    return [run for run in claims if run in state.claims and start_if_ready(state, run)]


def start_if_ready(state: State, run: Run) -> bool:
    if not run.site.usable or _victims_left(state, run) or not _fits(run, run.site.table.now):
        return False
    lifecycle.start(state, run)
    return True


def _trouble(state: State, run: Run) -> str:
    booking, table = run.booking, run.site.table
    if not run.site.usable:
        return f"cluster {run.site.name} takes no new jobs"
    if not booking or len(booking.pods) < len(run.attempt.pods):
        return "a planned node has gone"
    if ((table.later[:, booking.nodes] < 0) & (booking.amounts > 0)).any():
        return "a planned node no longer has the room"
    for victim in _victims_left(state, run):
        if victim.stuck or not (victim.site.connected or victim.site.awaited):
            return f"the pods of job {victim.attempt.job} are not known to be going"
    return ""


def _victims_left(state: State, run: Run) -> list[Run]:
    victims = (state.runs[attempt] for attempt in run.attempt.awaits if attempt in state.runs)
    return [victim for victim in victims if _still_stopping(victim, run.attempt.admitted_at)]


def _still_stopping(victim: Run, claimed_at: float) -> bool:
    """Pods that it lost later, to some other claim, are not waited for."""
    attempt = victim.attempt
    return attempt.stop_at == claimed_at or any(
        pod.state is PodState.RELEASING and pod.stop_at == claimed_at for pod in attempt.pods
    )


def _fits(run: Run, room: Ints) -> bool:
    booking = run.booking or run.site.table.booking(run.attempt, run.attempt.pods)
    wanted = np.zeros_like(room)
    add_at(wanted, booking.nodes, booking.amounts)
    return bool((wanted <= np.maximum(room, 0)).all())
