"""Limits the searches for victims that find none, since no quick test rules them all out.

While few searches fail, every group searches in every pass. Beyond that, the groups take turns over several
passes, a second apart, which together make one round. Groups that have never failed have a budget of their
own, so a new job does not wait for the round. Nothing here is stored, so a restart begins a new round.
"""

from __future__ import annotations

import math
from copy import copy

from dispatcher.scheduling.structures.arrays import Ints, Mask

MOST_FAILURES = 32  # This many first tries, and as many retries, may fail before searching rests.
REST = 1.0
_ALLOCATIONS_PER_SEARCH = 10_000  # A search counts once more for each this many allocations in the fleet.
_EXTRA_SEARCHES = 32
NEVER_FAILED = 0  # A group's mark is this, or the round in which its search last failed.


class SearchBudget:
    """Decides which groups may search for victims in the present pass."""

    def __init__(self) -> None:
        self._round = 1
        self._first_tries = self._retries = MOST_FAILURES  # how many of each may still fail
        self._extra = 0  # These are used up first.
        self._rest_until = -math.inf
        self._is_split = False  # This round has taken more than one pass.
        self._is_stale = False  # The state has changed since this round began.
        self._retry_at = math.inf  # when the passing of time next ends a preemptee's protection
        self._next_round_at = math.inf

    @property
    def left(self) -> tuple[bool, bool]:
        """Whether any first tries are left, and whether any retries are."""
        return self._first_tries > 0 or self._extra > 0, self._retries > 0 or self._extra > 0

    @property
    def wakeup(self) -> float:
        """When another pass is due for the sake of searches, even if no event comes."""
        return min(self._retry_at, self._next_round_at, math.inf if all(self.left) else self._rest_until)

    def for_dry_run(self) -> SearchBudget:
        """Returns a copy that does not continue a split round, which would take long and serve other jobs."""
        dry_run = copy(self)
        if self._is_split:
            dry_run._retries, dry_run._rest_until = 0, math.inf
        return dry_run

    def unspent(self) -> SearchBudget:
        """Returns a full budget, for a dry run in which no other job searches."""
        fresh = SearchBudget()
        fresh._round = self._round
        return fresh

    def allows(self, marks: Ints) -> Mask:
        """Returns which of the groups with those marks may search now."""
        first_tries, retries = self.left
        never = marks == NEVER_FAILED
        allowed: Mask = (never & first_tries) | (~never & (marks != self._round) & retries)
        return allowed

    def notice_change(self) -> None:
        self._is_stale = True

    def grant_extra(self) -> None:
        """Allows more searches while a job is about to start, since as a victim it would lose nothing."""
        self._extra += _EXTRA_SEARCHES

    def drop_extra(self) -> None:
        self._extra = 0

    def retry_at(self, time: float) -> None:
        self._retry_at = min(self._retry_at, time)

    def begin_pass(self, now: float) -> None:
        if now >= self._rest_until:
            self._first_tries = self._retries = MOST_FAILURES
        if not self._is_split:
            self._round += 1
            self._is_stale, self._retry_at, self._next_round_at = False, math.inf, math.inf
        elif self._retry_at <= now:
            self._is_stale, self._retry_at = True, math.inf

    def failed(self, mark: int, allocations: int, *, now: float, retry_at: float) -> int:
        """Records a failed search among that many allocations. Returns the group's new mark."""
        self._retry_at = min(self._retry_at, retry_at)
        cost = 1 + allocations // _ALLOCATIONS_PER_SEARCH
        if self._extra > 0:
            self._extra -= cost
        elif mark == NEVER_FAILED:
            self._first_tries -= cost
        else:
            self._retries -= cost
        if not all(self.left) and self._rest_until <= now:
            self._rest_until = now + REST
        return self._round

    def end_pass(self, now: float) -> None:
        was_split, self._is_split = self._is_split, not self.left[1]
        if was_split and not self._is_split and self._is_stale:
            self._next_round_at = now + REST
