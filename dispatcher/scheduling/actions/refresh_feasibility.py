"""Keeps up with the fleet: its capacity, and which kinds of waiting job could ever start."""

from __future__ import annotations

from collections.abc import Callable

from dispatcher.model.resources import Resources
from dispatcher.model.states import Reason
from dispatcher.scheduling.state.engine_state import State
from dispatcher.scheduling.state.wait_reasons import ReasonLog

_SPARE_SHAPES = 1024  # that the census keeps counting although no job waits with them


def judge(state: State, log: ReasonLog, pause: Callable[[], bool]) -> bool:
    """False if `pause` cut it short."""
    kinds = state.waiting.kinds
    state.forget_reach()
    if len(state.census) > _SPARE_SHAPES and len(state.census) > _SPARE_SHAPES + _shapes_at_most(state):
        state.census.forget_shapes()
        state.fleet_changed = True
    # Other owners' use changes all the time. Judging afresh at each pause, one might never finish.
    if state.fleet_changed or (state.capacity_changed and not kinds.half_judged):
        _survey(state)
    for kind in list(kinds.unjudged):
        prospects = state.judge.of(kind.case)
        state.waiting.judged(kind, prospects)
        if not prospects.ways:
            for group in kind.groups:
                log.note(group, prospects.obstacle or Reason.NO_ROOM)
        if kinds.unjudged and pause():
            kinds.half_judged = True
            return False
    kinds.half_judged = False
    return True


def _shapes_at_most(state: State) -> int:
    return sum(len(kind.case.gang.sets) for kind in state.waiting.kinds)


def _survey(state: State) -> None:
    state.judge.forget()
    state.census.survey(state.sites.values())
    steady = state.census.take_steady()
    usable = [site for site in state.sites.values() if site.usable]
    state.tree.set_capacity(dict(Resources.total((site.capacity, 1) for site in usable)))
    if state.fleet_changed:
        state.waiting.kinds.doubt_all()
    else:
        state.waiting.kinds.doubt_those_near(steady)
    state.fleet_changed = state.capacity_changed = False
