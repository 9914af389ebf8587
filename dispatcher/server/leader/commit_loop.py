"""The leader's loop, which commits every job and every other change that the engine makes.

Each step runs a scheduling cycle and then commits all that has changed in one transaction.
Calls and agents change the engine at any time, inside `changing`, and wait for `committed` before they
answer. What arrives during a commit goes into the next one, so commits grow with the load. A long cycle
takes many steps, and goes on while its earlier part is being committed.

After a fault the engine may be ahead of the database, so it is thrown away and loaded again from SQL.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from typing import TypeVar

from sqlalchemy import Connection
from sqlalchemy.exc import SQLAlchemyError

from dispatcher.api.errors import Unavailable
from dispatcher.model.changes import Changes
from dispatcher.model.errors import Refusal
from dispatcher.model.fleet import Settings
from dispatcher.model.jobs import Job
from dispatcher.scheduling import Engine
from dispatcher.server.leader.catalog import Catalog
from dispatcher.server.leader.committer import Committer
from dispatcher.server.leader.job_faults import JobFaults
from dispatcher.server.leader.restore_guard import SchedulingPause, StartupWait, pause_for
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.leader.storage import Storage
from dispatcher.server.runtime.clock import Clock
from dispatcher.server.runtime.gc_tuning import freeze_new_jobs, freezing_new_objects
from dispatcher.server.runtime.ids import new_attempt_id
from dispatcher.store.batches import Batch, SubmittedSpec, write_batch
from dispatcher.store.connection.database import InUse, describe_failure
from dispatcher.store.queries.lease import Deposed
from dispatcher.store.queries.loading import load

log = logging.getLogger(__name__)

_CYCLE_SECONDS = 0.05  # a longer cycle is interrupted, so that calls are answered
_COMMIT_SECONDS = 0.25  # how often a long cycle's changes are committed, if no call waits for them
_FAR_BEHIND_STEPS = 10
_PROBE_SECONDS = 0.5
_FAULT = "the dispatcher is recovering from a fault, and its log has the cause; try again"
_TAKING_OVER = "the dispatcher is taking over as leader, and has yet to read its database; try again"
_RELOADED = "the dispatcher has read its database again; try again"
_STANDBY = "it is standing by, and another dispatcher leads; list both in DISPATCHER_ADDRESS"

_Result = TypeVar("_Result")


class Leader:
    """Owns the engine while this dispatcher leads. A standby has no engine, and waits for the lease."""

    def __init__(self, storage: Storage, clock: Clock, await_clusters_for: float) -> None:
        self.storage = storage
        self.pacer = storage.pacer
        self.clock = clock
        self.catalog = Catalog((), Settings())
        self.on_commit: list[Callable[[Changes], None]] = []
        # These are called first, with the specs that a commit has stored and all the jobs that it wrote.
        self.on_submitted: list[Callable[[Sequence[SubmittedSpec], Mapping[str, Job]], None]] = []
        # These are called when the engine is thrown away or replaced, with the refusal that ends streams.
        self.on_reset: list[Callable[[Refusal], None]] = []
        # These are called with "cycle" or "commit", and the seconds that it took.
        self.on_timing: list[Callable[[str, float], None]] = []
        self.health_changed = asyncio.Event()
        self.on_lead: list[Callable[[], Awaitable[None]]] = []  # awaited in each new epoch, before loading
        self.standing_by = False
        self.startup_wait = StartupWait(until=0)
        self.job_faults = JobFaults()
        self._epoch = 0
        self._loaded_epoch: int | None = None  # the epoch in which the catalog was read from the database
        self._loads = 0  # how often the database has been loaded
        self._last_pause: SchedulingPause | None = None  # as of the last step
        self._published_pause: SchedulingPause | None = None  # the last one that watches were told of
        self._await_clusters_for = await_clusters_for
        self._state: LeaderState | None = None
        self._wake = asyncio.Event()
        self._cycle_done = asyncio.Event()
        self._cycle_done.set()
        self._committer = Committer(storage, self._fail)
        self._stopping = False
        self._steps_behind = 0

    @property
    def ready(self) -> bool:
        """Whether calls may be answered: this dispatcher holds the lease, and has loaded since it took it.

        Otherwise another leader may have changed the queues or revoked a token, so even a read is refused.
        """
        return self._loaded_epoch is not None and self._loaded_epoch == self.storage.epoch

    @property
    def healthy(self) -> bool:
        """Whether changes are accepted too. After a failed commit, a ready leader answers only reads."""
        return self._state is not None and self.ready

    @property
    def pause(self) -> SchedulingPause | None:
        """Why scheduling is paused, or None if it is not."""
        if self._state is None:
            return None
        return pause_for(self._state.mismatches) or self.startup_wait.pause(self.clock.now())

    @contextmanager
    def answering(self) -> Iterator[None]:
        """Surrounds every gRPC call and web request, and raises `Unavailable` unless this leader is ready.

        Callers do not retry any other refusal. So if the leader reloaded or ceased to be ready during the
        block, a refusal becomes `Unavailable` too, because it may rest on queues that have changed since.
        """
        self._check_ready()
        self.pacer.notice()
        loads = self._loads
        try:
            yield
        except Unavailable:
            raise
        except Refusal:
            self._check_ready()
            if self._loads != loads:
                raise Unavailable(_RELOADED) from None
            raise
        finally:
            self.pacer.notice()

    def _check_ready(self) -> None:
        if self.ready:
            return
        if self.storage.epoch is not None:
            raise Unavailable(_TAKING_OVER)
        raise Unavailable(_STANDBY if self.standing_by else _FAULT)

    async def start(self) -> None:
        await self._resume()
        self._loop = asyncio.create_task(self._run())
        self._watching = asyncio.create_task(self._watch_lock())

    async def stop(self) -> None:
        """Commits the remaining changes, and ends the loop."""
        self._stopping = True
        self._watching.cancel()
        self._wake.set()
        await self._loop

    @contextmanager
    def reading(self, *, changes: bool = False) -> Iterator[LeaderState]:
        """Gives access to the engine. Any error in the block but a refusal makes the leader reload.

        The engine may hold uncommitted changes, so wait for `committed` before showing them to a caller.
        Do not await inside the block, because the state may be replaced meanwhile.
        """
        if self._state is None:
            raise Unavailable(_FAULT)
        try:
            yield self._state
        except Refusal:
            raise
        except Exception as error:
            self._fail(error, may_stop_a_job=changes)
            raise Unavailable(_FAULT) from None

    @contextmanager
    def changing(self) -> Iterator[LeaderState]:
        """Like `reading`, but also wakes the loop for a cycle.

        Await `committed` next, before anything else, or the failure of this change's commit could be
        missed.
        """
        self._wake.set()
        with self.reading(changes=True) as state:
            yield state

    async def committed(self) -> None:
        """Returns once every change made so far is in the database. Raises `Unavailable` if that fails."""
        if self._state is None:
            raise Unavailable(_FAULT)
        self._wake.set()
        commit = self._committer.next_commit()
        self._commit_for_callers()
        if not await commit:
            raise Unavailable(_FAULT)

    @property
    def behind(self) -> bool:
        """Whether a cycle is under way that did not finish within one step of the loop."""
        return not self._cycle_done.is_set()

    @property
    def far_behind(self) -> bool:
        """Whether the current cycle has taken so many steps that callers should not wait for its end."""
        return self._steps_behind >= _FAR_BEHIND_STEPS

    async def cycle_finished(self, timeout_seconds: float) -> None:
        """Waits, up to the timeout, until the current cycle has finished and its last part is committed."""
        with suppress(TimeoutError):
            await asyncio.wait_for(self._cycle_done.wait(), timeout_seconds)

    async def write(self, change: Callable[[Connection], _Result]) -> _Result:
        """Commits a change that does not involve the engine, such as a new token, in its own transaction."""
        if self._state is None:
            raise Unavailable(_FAULT)
        try:
            return await self.storage.write(change)
        except (SQLAlchemyError, Deposed) as error:
            self._fail(error)
            raise Unavailable(_FAULT) from None

    async def rewrite(self, change: Callable[[Connection], _Result]) -> _Result:
        """Commits a change to rows that the engine is built from. All streams end, and the leader reloads."""
        await self.committed()
        with self.reading():
            self._reset(Unavailable("the dispatcher is reading its database again"))
        await self._committer.ended()  # The old engine's last batch must not be written after the change.
        try:
            # The writer runs this before the loop's next probe, so the reload sees the change.
            return await self.storage.write(change)
        except (SQLAlchemyError, Deposed) as error:
            log.error("a commit failed: %s", describe_failure(error))
            raise Unavailable(_FAULT) from None

    async def _run(self) -> None:
        while not self._stopping:
            if self._state is None:
                await self._committer.ended()
                await self._recover()
                continue
            try:
                await self._step(self._state)
                await self._sleep()
            except Exception as error:
                self._fail(error)
        while self._committer.busy:
            await self._committer.ended()
        if self._state is not None:
            self._begin_commit(self._state)
        self._drop_state()
        await self._committer.ended()

    async def _step(self, state: LeaderState) -> None:
        async with self.pacer.turn():
            if state is not self._state:
                return
            self._wake.clear()
            state.frozen_jobs = freeze_new_jobs(len(state.engine.state.jobs), state.frozen_jobs)
            self._last_pause = self.pause
            if self._last_pause or self._schedule(state):
                self._steps_behind = 0
            else:
                self._steps_behind += 1
                self._cycle_done.clear()
                self._wake.set()
        overdue = time.monotonic() > self._committer.began + _COMMIT_SECONDS
        if self._committer.awaited or overdue or not self._steps_behind:
            await self._committer.ended()  # So the engine is never more than one commit ahead of the writer.
            # A call's commit that has begun meanwhile holds this step's changes too.
            if state is self._state and not self._committer.busy:
                self._begin_commit(state)

    def _schedule(self, state: LeaderState) -> bool:
        """Runs the cycle for one step's time. Returns False if it has more to do."""
        began = time.monotonic()
        finished = state.engine.schedule(self.clock.now(), lambda: time.monotonic() > began + _CYCLE_SECONDS)
        self._record_time("cycle", began)
        return finished

    def _record_time(self, what: str, began: float) -> None:
        for listener in self.on_timing:
            listener(what, time.monotonic() - began)

    def _commit_for_callers(self) -> None:
        """A call's commit does not wait for the next step during a long cycle, or behind other bulk work."""
        delayed = self._steps_behind or self.pacer.crowded
        if delayed and self._state and self._committer.awaited and not self._committer.busy:
            self._begin_commit(self._state)

    def _begin_commit(self, state: LeaderState) -> None:
        """Starts to write all changes since the last commit, in one transaction."""
        try:
            batch = state.take_batch()
        except Exception as error:
            self._fail(error)
            return
        batch.changes.reasons_changed |= self._last_pause != self._published_pause
        self._published_pause = self._last_pause
        self._committer.begin(batch, partial(self._publish, batch, ends_cycle=not self._steps_behind))

    def _publish(self, batch: Batch, *, ends_cycle: bool) -> None:
        if not batch.empty:
            self._record_time("commit", self._committer.began)
        self.catalog = self.catalog.after(batch.changes)
        for remember in self.on_submitted if batch.entries else ():
            remember(batch.entries, batch.changes.jobs)
        for listener in self.on_commit:
            listener(batch.changes)
        if ends_cycle:
            self._cycle_done.set()
            if self._steps_behind:  # Another long cycle has begun since.
                self._cycle_done.clear()
        self._commit_for_callers()

    async def _sleep(self) -> None:
        # Let calls run, even between steps that had nothing to commit and so never awaited.
        await asyncio.sleep(0)
        if not self._steps_behind:
            # Events gather meanwhile, and one cycle for many costs less than one for each.
            await self._committer.ended(_CYCLE_SECONDS)
        if self._state is None or self._stopping or self._wake.is_set():
            return
        due = self._last_pause.until if self._last_pause else self._state.engine.next_wakeup()
        with suppress(TimeoutError):
            async with asyncio.timeout(None if due is None else due - self.clock.now()):
                await self._wake.wait()

    def _fail(self, error: Exception, *, may_stop_a_job: bool = True) -> None:
        if isinstance(error, Deposed):
            log.error("this dispatcher no longer leads: %s", error)
        elif isinstance(error, SQLAlchemyError):
            log.error(
                "a commit failed, so changes are refused until one succeeds: %s", describe_failure(error)
            )
        else:
            log.error("an unexpected error; rebuilding from the database", exc_info=error)
            self.job_faults.note(error, may_stop=may_stop_a_job)
        self._reset(Unavailable(_FAULT))

    def _reset(self, refusal: Refusal) -> None:
        """Throws the engine away, so that the loop loads a new one, and tells the `on_reset` listeners."""
        self._drop_state()
        self._wake.set()
        for listener in self.on_reset:
            listener(refusal)

    def _drop_state(self) -> None:
        self._state = None
        if not self.ready:
            self._loaded_epoch = None
        self._committer.abandon_next()
        self.health_changed.set()

    async def _recover(self) -> None:
        """Keeps trying to lead and to load, both after a fault and while standing by."""
        last_failure = ""
        while self._state is None and not self._stopping:
            await asyncio.sleep(_PROBE_SECONDS)
            try:
                await self._resume()
            except Exception as error:
                self.standing_by = False
                if (failure := describe_failure(error)) != last_failure:
                    log.error("cannot resume yet, and will keep trying: %s", failure)
                last_failure = failure

    async def _resume(self) -> None:
        """Takes or renews the lease and loads the database, unless another dispatcher leads."""
        try:
            epoch = await self.storage.lead()
        except InUse:
            if not self.standing_by:
                log.warning("standing by: another dispatcher leads")
            self.standing_by = True
            return
        self.standing_by = False
        if epoch != self._epoch:
            log.info("leading, in epoch %d", epoch)
            for step in self.on_lead:
                await step()
            self._epoch = epoch
            self.startup_wait = StartupWait(self.clock.now() + self._await_clusters_for / 2)
        with freezing_new_objects():
            await self._rebuild(epoch)

    async def _rebuild(self, epoch: int) -> None:
        loaded = await self.storage.read(load)
        stored = loaded.stored
        if not (aside := Batch(self.job_faults.act_on(stored, self.clock.now()))).empty:
            await self.storage.write(write_batch, aside)
        log.info(
            "read %d live jobs and %d clusters from the database", len(stored.jobs), len(stored.clusters)
        )
        if pause := pause_for(loaded.mismatches):
            log.error("%s", pause.message)
        self.startup_wait.expect(loaded)
        try:
            engine = await asyncio.to_thread(
                Engine, stored, self.clock.now(), new_attempt_id, await_clusters_for=self._await_clusters_for
            )
        except Exception as error:
            if not self.job_faults.note(error):
                raise
            log.error("an unexpected error while loading a job; reading the database again", exc_info=error)
            return
        # Streams that were opened and tokens that were cached since the fault may have missed changes.
        for listener in self.on_reset:
            listener(Unavailable(_RELOADED))
        # Nothing is awaited from here on, so that calls see the catalog and the engine appear together.
        self.catalog = Catalog(stored.queues, stored.settings)
        self._state = LeaderState(
            engine=engine,
            last_seq=loaded.last_seq,
            live_jobs_bound=len(stored.jobs),
            records_ids=loaded.records_ids,
            mismatches=loaded.mismatches,
            unconfirmed=loaded.unconfirmed,
            frozen_jobs=len(stored.jobs),
        )
        self._loaded_epoch = epoch
        self._loads += 1
        self.health_changed.set()

    async def _watch_lock(self) -> None:
        """Notices a lost database lock. An idle leader commits nothing, so no commit would reveal it."""
        while self.storage.allows_standby:
            await asyncio.sleep(_PROBE_SECONDS)
            if self._loaded_epoch is not None and not self.ready:
                self._fail(Deposed("its connection to the database broke, or was silent for too long"))
