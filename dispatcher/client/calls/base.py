"""What all calls share: their form, paging, and the types and checks of their arguments."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Generic, TypeVar

from google.protobuf.message import Message

from dispatcher.api.v1 import (
    audit_pb2,
    fleet_pb2,
    jobs_pb2,
)
from dispatcher.api.values import time_to_proto
from dispatcher.api.views import (
    JobSummary,
)
from dispatcher.client.arguments import check_type, wrong_type
from dispatcher.client.retrying import CALL_SECONDS, Retry
from dispatcher.model.errors import Invalid, Refusal

Result = TypeVar("Result")

JobRef = str | JobSummary  # An id, a name, or an earlier result.
JobRefs = JobRef | Iterable[JobRef]
Labels = Mapping[str, str] | None
Gpu = int | str | None  # A GPU's index.
Time = datetime | float | None

_PAGE_SIZE = 5_000


@dataclass(frozen=True, slots=True)
class Call(Generic[Result]):
    stub: Callable[[Any], Any]
    method: str
    request: Message
    read: Callable[[Any], Result]
    reword: Callable[[Refusal], Refusal] = lambda refusal: refusal
    known_result: Result | None = None  # The result, if it is known without sending the request.
    streams: bool = False  # Whether the answer is a stream of messages. Such a call has no deadline.

    def start(self, retry: Retry[Any]) -> Any:
        send = getattr(self.stub(retry.channel), self.method)
        return send(
            self.request, metadata=retry.endpoint.metadata(), timeout=None if self.streams else CALL_SECONDS
        )


class Pages(Generic[Result]):
    """Collects a list page by page.

    Send `call` until `done`, since reading a page prepares the next request.
    """

    def __init__(
        self,
        stub: Callable[[Any], Any],
        method: str,
        request: jobs_pb2.ListJobsRequest
        | jobs_pb2.GetSweepRequest
        | audit_pb2.ListDecisionsRequest
        | fleet_pb2.ListNodesRequest,
        read: Callable[[Any], Iterable[Result]],
        limit: int | None,
    ) -> None:
        check_type("limit", limit, int | None)
        if limit is not None and limit < 1:
            raise Invalid("limit", f"must be 1 or more, not {limit}")
        self.call = Call(stub, method, request, self._add)
        self.items: list[Result] = []
        self.done = False
        self._request, self._read, self._limit = request, read, limit
        self._size_page()

    def _add(self, page: Any) -> None:
        self.items += self._read(page)
        self.done = not page.next_page_token or len(self.items) == self._limit
        self._request.page_token = page.next_page_token
        self._size_page()

    def _size_page(self) -> None:
        wanted = _PAGE_SIZE if self._limit is None else self._limit - len(self.items)
        self._request.page_size = min(wanted, _PAGE_SIZE)


def job_name(job: JobRef) -> str:
    if not isinstance(job, JobRef):
        raise wrong_type("job", "an id, a name or an earlier result", job)
    return job if isinstance(job, str) else job.id


def text_argument(field: str, text: str | None) -> str:
    check_type(field, text, str | None)
    return text or ""


def period_arguments(since: Time, until: Time) -> dict[str, Any]:
    return {
        "since": time_to_proto(time_argument("since", since)),
        "until": time_to_proto(time_argument("until", until)),
    }


def time_argument(field: str, time: Time) -> float | None:
    if isinstance(time, datetime):
        return time.timestamp()
    check_type(field, time, float | None)
    return time


def no_result(response: Message) -> None:
    return None
