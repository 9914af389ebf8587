"""The dispatcher while it leads: its lease, its engine, and the way in which calls reach that.

Calls and agents change the engine at any time, inside `changing`, and wait for `committed` before they
answer. `commit_loop.py` schedules and commits.

After a fault the engine may be ahead of the database, so it is thrown away and loaded again from SQL.
"""

from __future__ import annotations

import asyncio
import logging
import time
from collections.abc import Awaitable, Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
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
from dispatcher.server.leader.commit_loop import CommitLoop
from dispatcher.server.leader.job_faults import JobFaults
from dispatcher.server.leader.restore_guard import SchedulingPause, StartupWait, pause_for
from dispatcher.server.leader.state import LeaderState
from dispatcher.server.leader.storage import Storage
from dispatcher.server.runtime.clock import Clock
from dispatcher.server.runtime.gc_tuning import freezing_new_objects
from dispatcher.server.runtime.ids import new_attempt_id
from dispatcher.store.batches import Batch, SubmittedSpec, write_batch
from dispatcher.store.connection.database import InUse, describe_failure
from dispatcher.store.queries.lease import Deposed
from dispatcher.store.queries.loading import load

log = logging.getLogger(__name__)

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
        # A rerun holds this until its commit, and so does whoever relies on a job's staying finished.
        self.rerun_lock = asyncio.Lock()
        self._epoch = 0
        self._loaded_epoch: int | None = None  # the epoch in which the catalog was read from the database
        self._loads = 0  # how often the database has been loaded
        self._await_clusters_for = await_clusters_for
        self.loop = CommitLoop(
            storage,
            clock,
            pause=lambda: self.pause,
            on_commit=self._publish,
            on_timing=self._record_time,
            on_error=self._fail,
        )

    @property
    def ready(self) -> bool:
        """Whether calls may be answered: this dispatcher holds the lease, and has loaded since it took it.

        Otherwise another leader may have changed the queues or revoked a token, so even a read is refused.
        """
        return self._loaded_epoch is not None and self._loaded_epoch == self.storage.epoch

    @property
    def healthy(self) -> bool:
        """Whether changes are accepted too. After a failed commit, a ready leader answers only reads."""
        return self.loop.state is not None and self.ready

    @property
    def pause(self) -> SchedulingPause | None:
        """Why scheduling is paused, or None if it is not."""
        if self.loop.state is None:
            return None
        return pause_for(self.loop.state.mismatches) or self.startup_wait.pause(self.clock.now())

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
        self._running = asyncio.create_task(self._run())
        self._watching = asyncio.create_task(self._watch_lock())

    async def stop(self) -> None:
        """Commits the remaining changes, and ends the loop."""
        self.loop.stopping = True
        self._watching.cancel()
        self.loop.wake()
        await self._running

    @contextmanager
    def reading(self, *, changes: bool = False) -> Iterator[LeaderState]:
        """Gives access to the engine. Any error in the block but a refusal makes the leader reload.

        The engine may hold uncommitted changes, so wait for `committed` before showing them to a caller.
        Do not await inside the block, because the state may be replaced meanwhile.
        """
        if self.loop.state is None:
            raise Unavailable(_FAULT)
        try:
            yield self.loop.state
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
        self.loop.wake()
        with self.reading(changes=True) as state:
            yield state

    async def committed(self) -> None:
        """Returns once every change made so far is in the database. Raises `Unavailable` if that fails."""
        if self.loop.state is None or not await self.loop.next_commit():
            raise Unavailable(_FAULT)

    async def write(self, change: Callable[[Connection], _Result]) -> _Result:
        """Commits a change that does not involve the engine, such as a new token, in its own transaction."""
        if self.loop.state is None:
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
        await self.loop.writes_ended()  # The old engine's last batch must not be written after the change.
        try:
            # The writer runs this before the loop's next probe, so the reload sees the change.
            return await self.storage.write(change)
        except (SQLAlchemyError, Deposed) as error:
            log.error("a commit failed: %s", describe_failure(error))
            raise Unavailable(_FAULT) from None

    async def _run(self) -> None:
        while not self.loop.stopping:
            await self.loop.run()
            await self.loop.writes_ended()
            await self._recover()
        await self.loop.begin_last_commit()
        self._drop_state()
        await self.loop.writes_ended()

    def _publish(self, batch: Batch) -> None:
        self.catalog = self.catalog.after(batch.changes)
        for remember in self.on_submitted if batch.entries else ():
            remember(batch.entries, batch.changes.jobs)
        for listener in self.on_commit:
            listener(batch.changes)

    def _record_time(self, what: str, began: float) -> None:
        for listener in self.on_timing:
            listener(what, time.monotonic() - began)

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
        for listener in self.on_reset:
            listener(refusal)

    def _drop_state(self) -> None:
        self.loop.drop_state()
        if not self.ready:
            self._loaded_epoch = None
        self.health_changed.set()

    async def _recover(self) -> None:
        """Keeps trying to lead and to load, both after a fault and while standing by."""
        last_failure = ""
        while self.loop.state is None and not self.loop.stopping:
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
        self.loop.state = LeaderState(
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
