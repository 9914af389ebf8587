"""Limits the searches for victims that find none, since no quick test rules them all out.

While few groups wait, every group searches in every pass. In a backlog, searching rests after some failures,
and the groups take turns over several passes, which together make one round. The rest is longer while jobs
keep ending, since the order of turns then hands out room without any loss of work. New groups have a budget
of their own, so they do not wait for the round. Nothing here is stored, so a restart begins a new round.
"""

from __future__ import annotations

import math
from collections.abc import Iterable
from copy import copy

from dispatcher.scheduling.pending.job_groups import NEW
from dispatcher.scheduling.structures.arrays import Ints, Mask

MOST_FAILURES = 32  # This many first tries, and as many retries, may fail before searching rests.
REST, LONGEST_REST = 1.0, 300.0
_REST_FOR_EACH_ENDING = 10.0  # for each job that has ended by itself within the last `LONGEST_REST`
LONGEST_ROUND = 600.0  # After this, the queues that come first in the order search again.
_ALLOCATIONS_PER_SEARCH = 10_000  # A search counts once more for each this many allocations in the fleet.
_MOST_EXTRA = 512


class SearchBudget:
    """Decides which groups may search for victims in the present pass."""

    def __init__(self) -> None:
        self._round = 1
        self._round_began = -math.inf
        self._first_tries = self._retries = MOST_FAILURES  # how many of each may still fail
        self._extra = 0  # These are used up first.
        self._first_tries_rest_until = self._retries_rest_until = -math.inf
        self._is_split = False  # This round has taken more than one pass.
        self._is_idle = False  # The round is over, and the next does not begin until the rest has passed.
        self._rest = REST
        self._is_stale = False  # The state has changed since this round began.
        self._retry_at = math.inf  # when the passing of time next ends a preemptee's protection
        self._next_round_at = math.inf

    @property
    def round(self) -> int:
        return self._round

    @property
    def left(self) -> tuple[bool, bool]:
        """Whether any first tries are left, and whether any retries are."""
        return self._first_tries > 0 or self._extra > 0, self._retries > 0 or self._extra > 0

    @property
    def wakeup(self) -> float:
        """When another pass is due for the sake of searches, even if no event comes."""
        rests = zip(self.left, (self._first_tries_rest_until, self._retries_rest_until), strict=True)
        return min(self._retry_at, self._next_round_at, *(until for left, until in rests if not left))

    def for_dry_run(self) -> SearchBudget:
        """Returns a copy that does not continue a split round, which would take long and serve other jobs."""
        dry_run = copy(self)
        if self._is_split:
            dry_run._retries, dry_run._retries_rest_until = 0, math.inf
        return dry_run

    def unspent(self) -> SearchBudget:
        """Returns a full budget, for a dry run in which no other job searches."""
        fresh = SearchBudget()
        fresh._round = self._round
        return fresh

    def allows(self, marks: Ints) -> Mask:
        """Returns which of the groups with those marks, from `GroupTable.failed_in`, may search now."""
        first_tries, retries = self.left
        allowed: Mask = marks != self._round if retries else marks == NEW
        return allowed if first_tries else allowed & (marks != NEW)

    def notice_change(self) -> None:
        self._is_stale = True

    def grant_extra(self) -> None:
        """Allows more searches while a job is about to start, since as a victim it would lose nothing."""
        self._extra = min(_MOST_EXTRA, self._extra + 1)

    def drop_extra(self) -> None:
        self._extra = 0

    def retry_at(self, time: float) -> None:
        self._retry_at = min(self._retry_at, time)

    def begin_pass(self, now: float, endings: Iterable[float], *, backlog: bool) -> None:
        """`endings` are the latest times at which jobs ended by themselves."""
        if now >= self._first_tries_rest_until or not backlog:
            self._first_tries, self._first_tries_rest_until = MOST_FAILURES, now + REST
        if now >= self._retries_rest_until or not backlog:
            rest = _REST_FOR_EACH_ENDING * sum(time > now - LONGEST_REST for time in endings)
            self._rest, self._is_idle = min(LONGEST_REST, max(REST, rest)), False
            self._retries, self._retries_rest_until = MOST_FAILURES, now + self._rest
            self._is_split &= backlog and (rest <= REST or now < self._round_began + LONGEST_ROUND)
        if not self._is_split and not self._is_idle:
            self._round, self._round_began = self._round + 1, now
            self._is_stale, self._retry_at, self._next_round_at = False, math.inf, math.inf
        elif self._retry_at <= now:
            self._is_stale, self._retry_at = True, math.inf

    def failed(self, mark: int, allocations: int, *, retry_at: float) -> int:
        """Records a failed search among that many allocations. Returns the group's new mark."""
        self._retry_at = min(self._retry_at, retry_at)
        cost = 1 + allocations // _ALLOCATIONS_PER_SEARCH
        if self._extra > 0:
            self._extra -= cost
        elif mark == NEW:
            self._first_tries -= cost
        else:
            self._retries -= cost
        return self._round

    def end_pass(self, now: float, *, settled: bool, backlog: bool) -> None:
        was_split, self._is_split = self._is_split, not self.left[1] and not self._is_idle
        if was_split and not self._is_split and self._is_stale:
            self._next_round_at = now + REST
        if settled and backlog and not self._is_split and self._rest > REST:
            # The next round begins when the rest ends, and a pass before then could not clear its time.
            self._retries, self._is_idle, self._next_round_at = 0, True, math.inf
