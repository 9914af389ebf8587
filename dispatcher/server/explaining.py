"""Answers why, when and what if, within what the caller may see. Nothing here changes anything."""

from __future__ import annotations

from dispatcher.api.v1 import jobs_pb2 as pb
from dispatcher.model.explanations import Estimate, Explanation, ShareChange, SubmissionPreview
from dispatcher.model.fleet import Fleet
from dispatcher.server.access import Caller
from dispatcher.server.core import Core


class Explainer:
    """A server has one, so that its callers share the work."""

    def __init__(self, core: Core) -> None:
        self._core = core

    async def why(self, caller: Caller, target: str) -> Explanation:
        """`target` is an id or a name."""
        raise NotImplementedError

    async def estimate(self, caller: Caller, job_id: str) -> Estimate | None:
        """None unless the job waits, and the caller may see it."""
        raise NotImplementedError

    async def preview_submission(self, caller: Caller, request: pb.SubmitJobsRequest) -> SubmissionPreview:
        raise NotImplementedError

    async def preview_fleet(self, fleet: Fleet) -> list[ShareChange]:
        """Every queue, parents before their children."""
        raise NotImplementedError
