"""Sets aside a job that makes the engine raise, so that it cannot stop the fleet again after each reload.

An engine that has raised is thrown away with all that it had not committed. So a job is set aside in what
was loaded, before the next engine is built, and no code that failed on it has to run.
"""

from __future__ import annotations

import logging
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from traceback import walk_tb
from types import FrameType

from dispatcher.model.changes import Changes, Stored
from dispatcher.model.errors import Conflict
from dispatcher.model.jobs import Attempt, Job
from dispatcher.model.specs import Gang
from dispatcher.model.states import AttemptState
from dispatcher.scheduling.cache.cluster_info import Allocation
from dispatcher.scheduling.feasibility.start_options import FeasibilityKey
from dispatcher.scheduling.pending.job_groups import JobGroup
from dispatcher.scheduling.state import set_aside

log = logging.getLogger(__name__)

REMEMBERED_SECONDS = 600.0
RELEASE_PAUSE = 60.0
# If more running jobs than this fail within that time, the fault is not theirs, and their work is spared.
MOST_STOPPED = 3
_ENGINE_AND_STORE = ("dispatcher.scheduling.", "dispatcher.store.")


@dataclass(frozen=True, slots=True)
class _Suspect:
    gang: Gang
    queue: str | None = None  # None if the fault was in work that all queues share
    job: str | None = None
    attempt: str | None = None


@dataclass(slots=True)
class _Fault:
    suspect: _Suspect
    error: str  # Only its type, since its text may hold what another user submitted.
    may_stop: bool


class JobFaults:
    """The recent faults. A job is set aside at its second, since a reload cures many by itself."""

    def __init__(self) -> None:
        self._new: list[_Fault] = []
        self._seen: dict[Gang | str, float] = {}  # when each gang or attempt last caused one
        self._barred: dict[tuple[Gang, str | None], tuple[float, str]] = {}  # since when, and the error
        self._stopped: dict[str, float] = {}  # by attempt

    def note(self, error: Exception, *, may_stop: bool = True) -> bool:
        """Returns whether the error concerns one job. Unless `may_stop`, only waiting jobs are set aside."""
        suspect = None if isinstance(error, MemoryError) else next(_suspects(error), None)
        if suspect:
            self._new.append(_Fault(suspect, type(error).__name__, may_stop))
        return suspect is not None

    def act_on(self, stored: Stored, now: float) -> Changes:
        """Sets jobs aside in `stored`. Commit the changes before an engine is built from it."""
        changes, since = Changes(), now - REMEMBERED_SECONDS
        self._seen = {key: time for key, time in self._seen.items() if time > since}
        self._stopped = {key: time for key, time in self._stopped.items() if time > since}
        self._barred = {key: bar for key, bar in self._barred.items() if bar[0] > since}
        faults, self._new = self._new, []
        for fault in faults:
            suspect, attempt = fault.suspect, _started_attempt(stored, fault.suspect)
            key = attempt.id if attempt else suspect.gang
            is_repeated, self._seen[key] = key in self._seen, now
            if is_repeated and attempt is None:
                self._barred[suspect.gang, suspect.queue] = now, fault.error
                like = [job for job in stored.jobs if suspect.queue in (None, job.queue)]
                set_aside.waiting(stored, _with_gang(like, suspect.gang), fault.error, changes, now)
            elif is_repeated and attempt and fault.may_stop and self._may_stop(attempt, now):
                set_aside.started(stored, attempt, fault.error, changes, now)
        if changes.jobs:
            log.error("set aside %d job(s), such as %s", len(changes.jobs), next(iter(changes.jobs)))
        return changes

    def screen(self, jobs: Iterable[Job], changes: Changes, now: float) -> None:
        """Sets aside new jobs that are like one which has just been, such as a submission that is retried."""
        for job in jobs if self._barred else ():
            if error := self._error_since(job, now - REMEMBERED_SECONDS):
                set_aside.hold(job, error, changes, now)

    def check_release(self, job: Job | None, now: float) -> None:
        """A release that fails again is never committed, so without this its caller would retry for ever."""
        if job and set_aside.is_set_aside(job) and self._error_since(job, now - RELEASE_PAUSE):
            raise Conflict(f"job {job.id} has just caused an error again; it can be released in a minute")

    def _error_since(self, job: Job, since: float) -> str:
        bars = (self._barred.get((job.terms.gang, queue)) for queue in (job.queue, None))
        return next((error for time, error in filter(None, bars) if time > since), "")

    def _may_stop(self, attempt: Attempt, now: float) -> bool:
        if attempt.state in (AttemptState.STOPPING, AttemptState.ABANDONED):
            return True
        if len(self._stopped) < MOST_STOPPED:
            self._stopped[attempt.id] = now
        return attempt.id in self._stopped


def _with_gang(jobs: list[Job], gang: Gang) -> list[Job]:
    """Like jobs share one object, so each distinct gang is compared only once."""
    gangs = {id(job.terms.gang): job.terms.gang for job in jobs}
    equal = {key for key, each in gangs.items() if each == gang}
    return [job for job in jobs if id(job.terms.gang) in equal]


def _started_attempt(stored: Stored, suspect: _Suspect) -> Attempt | None:
    for attempt in stored.attempts:
        is_current = attempt.job == suspect.job and attempt.state is not AttemptState.ABANDONED
        if attempt.state is not AttemptState.CLAIMING and (attempt.id == suspect.attempt or is_current):
            return attempt
    return None


def _suspects(error: Exception) -> Iterator[_Suspect]:
    """Yields the jobs that the failed calls were given as arguments, those of the innermost call first.

    Their other variables follow, for a call that failed in a loop over many jobs.
    Reading the traceback costs a healthy engine nothing, and covers every route into it.
    """
    frames = [frame for frame, _ in walk_tb(error.__traceback__)][::-1]
    frames = [frame for frame in frames if frame.f_globals.get("__name__", "").startswith(_ENGINE_AND_STORE)]
    for values in chain(map(_arguments, frames), (list(frame.f_locals.values()) for frame in frames)):
        yield from filter(None, map(_as_suspect, values))


def _arguments(frame: FrameType) -> list[object]:
    code = frame.f_code
    return [
        frame.f_locals.get(name) for name in code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
    ]


def _as_suspect(value: object) -> _Suspect | None:
    match value:
        case Job(terms=terms, queue=queue, id=job):
            return _Suspect(terms.gang, queue, job)
        case Allocation(attempt=attempt, live_job=Job(queue=queue)):
            return _Suspect(attempt.terms.gang, queue, attempt.job, attempt.id)
        case Allocation(attempt=attempt) | (Attempt() as attempt):
            return _Suspect(attempt.terms.gang, job=attempt.job, attempt=attempt.id)
        case JobGroup(terms=terms, queue=leaf):
            return _Suspect(terms.gang, leaf.spec.parent if leaf.owner else leaf.name)
        case FeasibilityKey(gang=gang):
            return _Suspect(gang)
    return None
