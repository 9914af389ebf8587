"""Tracks what a watch has seen, so that it can resume after the dispatcher restarts."""

from __future__ import annotations

import logging
import time
from typing import Any

import grpc

from dispatcher.api.jobs import JobReader
from dispatcher.api.v1.jobs_pb2 import Selection, WatchJobsRequest, WatchJobsResponse
from dispatcher.api.v1.jobs_pb2_grpc import JobServiceStub
from dispatcher.api.views import JobSummary
from dispatcher.client.arguments import check_type
from dispatcher.client.results import Timeout
from dispatcher.client.retrying import Retry

OUTAGE_SECONDS = 600  # How long a watch that has begun keeps trying to reach a dispatcher that it lost.

_FIRST_ANSWER_SECONDS = 2  # Even a timeout of 0 waits this long for the jobs' first states.

_log = logging.getLogger("dispatcher.client")


class Watch:
    """One watch of some jobs, over as many streams as it takes.

    Until `done`, the client calls `open`, and `read` for each message. If the stream fails, it sleeps for the
    time that `pause_after` returns.
    """

    def __init__(self, selection: Selection, timeout: float | None, retry: Retry[Any]) -> None:
        check_type("timeout", timeout, float | None)
        self._selection = selection
        self._retry = retry
        self._read_job = JobReader()
        self._deadline = None if timeout is None else time.monotonic() + timeout
        self._seen: dict[str, JobSummary] = {}
        self._live: set[str] = set()
        self._seen_all = not (selection.jobs or selection.labels or selection.mine)

    @property
    def done(self) -> bool:
        return self._seen_all and not self._live

    @property
    def jobs(self) -> list[JobSummary]:
        return list(self._seen.values())

    def open(self) -> Any:
        # By now a name or a label may stand for other jobs, so resume by id.
        selection = Selection(jobs=self._live) if self._seen_all else self._selection
        selection.share_labels = True
        timeout = None
        if self._deadline is not None:
            timeout = max(self._deadline - time.monotonic(), 0 if self._seen_all else _FIRST_ANSWER_SECONDS)
        return JobServiceStub(self._retry.channel).WatchJobs(
            WatchJobsRequest(selection=selection), metadata=self._retry.endpoint.metadata(), timeout=timeout
        )

    def read(self, message: WatchJobsResponse) -> list[JobSummary]:
        """The jobs that are new or have changed."""
        self._retry.restart(OUTAGE_SECONDS)
        changed = [job for job in map(self._read_job, message.jobs) if self._seen.get(job.id) != job]
        for job in changed:
            self._seen[job.id] = job
            if job.state.final:
                self._live.discard(job.id)
            else:
                self._live.add(job.id)
        self._seen_all = self._seen_all or len(self._seen) >= message.total
        return changed

    def check_time(self) -> None:
        if self._seen_all and not self.done and self._expired():
            raise self._timeout() from None

    def pause_after(self, error: grpc.RpcError) -> float:
        if self._deadline is not None and error.code() is grpc.StatusCode.DEADLINE_EXCEEDED:
            raise self._timeout() from None
        if self._seen and self._expired():
            raise self._timeout() from None
        pause = self._retry.pause_after(error)
        if self._seen and self._retry.failures == 1:
            _log.warning("Lost the dispatcher. The jobs run on; trying to reach it again.")
        return pause

    def _expired(self) -> bool:
        return self._deadline is not None and time.monotonic() >= self._deadline

    def _timeout(self) -> Timeout:
        if not self._seen_all:
            return Timeout("timed out before the dispatcher said how the jobs stand", self.jobs)
        return Timeout(
            f"timed out with {len(self._live):,} of {len(self._seen):,} jobs unfinished", self.jobs
        )
