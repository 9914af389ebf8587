"""The changing state of jobs and attempts, which the engine holds and the store keeps.

Only the engine changes these objects. All other code gets snapshots of them.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, fields
from operator import attrgetter
from typing import NamedTuple

from dispatcher.model.machines import NO_PARTS, Parts
from dispatcher.model.pipelines import NO_LINKS, Links
from dispatcher.model.specs import Terms
from dispatcher.model.states import AttemptState, JobState, Outcome, PodState, Reason


@dataclass(frozen=True, slots=True)
class AvoidedNode:
    """A node that refused or failed a job's attempt. Once both times have passed, it is only tried last."""

    cluster: str
    node: str
    barred_until: float | None = None  # Until then the job does not go there at all.
    avoided_until: float | None = None  # Until then it goes there only if no other node could ever hold it.
    refused: bool = False  # The node refused the attempt, which therefore never ran.


class Setbacks(NamedTuple):
    """Counts that few jobs have. They share one field, which saves memory in a large backlog."""

    disruptions: int = 0  # How often it was requeued because its cluster took a pod away.
    unsuitable: int = 0  # How often a cluster has refused it as unsuitable since it last ran.


NO_SETBACKS = Setbacks()


@dataclass(slots=True)
class Job:
    id: str
    seq: int  # A unique number, in the order of submission.
    name: str
    user: str
    queue: str
    priority: int
    terms: Terms
    submitted_at: float
    waiting_since: float  # When it was submitted, or last returned to its queue.
    state: JobState = JobState.PENDING
    # A pending job has a reason of its own only if it backs off, has a claim, or takes no turn.
    # Otherwise it shares that of its group of like jobs, which `Engine.why` gives and the audit records.
    reason: Reason | None = None
    message: str = ""
    cluster: str | None = None  # The cluster of its attempt. None while the job is pending.
    attempts: int = 0  # The number of attempts that were started.
    failures: int = 0  # The number of retries that it has used.
    refusals: int = 0  # How often a cluster has refused it for a passing cause since it last ran.
    avoid: tuple[str, ...] = ()  # The clusters that refused it as unsuitable.
    not_before: float | None = None  # When its backoff ends.
    # When a later job first started ahead of it, while it was the job that had waited longest.
    overtaken_at: float | None = None
    finished_at: float | None = None
    # Who it belongs to, as a kind and a stable name such as `token:ada`. People are shown `user`.
    owner: str = ""
    reserved_at: float | None = None  # When it first reserved room during its present wait.
    setbacks: Setbacks = NO_SETBACKS
    avoided_nodes: tuple[AvoidedNode, ...] = ()  # The oldest is first.
    links: Links = NO_LINKS

    def ends_by(self, start: float) -> float:
        """When its time limit would stop it if it began at `start`. Infinite if it has no limit."""
        return math.inf if self.terms.time_limit is None else start + self.terms.time_limit

    def snapshot(self) -> Job:
        return Job(*_job_fields(self))


class Pod(NamedTuple):
    serial: int  # Unique in its attempt and never reused, so a pod that is lost and added again is a new pod.
    set: str
    index: int  # type: ignore[assignment]  # Its place in its set. No two live pods share one.
    # Its place in the whole gang. Ranks follow the order of the sets when the attempt starts, and a pod that
    # is added later takes the lowest free one.
    rank: int
    node: str
    booked_at: float  # This is later than the attempt's admission if the pod was added as the gang grew.
    state: PodState = PodState.BOOKED
    stop_at: float | None = None  # When it was told to stop.
    exit_code: int | None = None
    log: str = ""  # Where its output is kept on its cluster.
    message: str = ""
    flavor: str = ""  # The flavor of its node.
    blamed: bool = False  # Its node refused the attempt, or the attempt's failure began there.
    gpus: tuple[str, ...] = ()  # The indexes of its GPUs, once a local agent has reported them.
    waiting: bool = False  # Its agent has let it run, but it has yet to start.

    @property
    def name(self) -> str:
        return f"{self.set}-{self.index}"


@dataclass(slots=True)
class Attempt:
    """One try of a job on one cluster."""

    id: str
    job: str
    number: int  # Counts the job's attempts, from 1.
    cluster: str
    state: AttemptState
    terms: Terms  # The job's terms. They are kept here because an abandoned attempt can outlive its job.
    # In the order of their serials. Of the pods that have had one name, only the latest two are here.
    pods: list[Pod]
    admitted_at: float  # When it was first sent to its agent. While it is a claim, when the claim was made.
    # The ids of the attempts whose pods must go before this claim can start, or this elastic gang can grow.
    awaits: tuple[str, ...] = ()
    running_at: float | None = None  # The time limit counts from this moment.
    # When a running attempt lost a pod that its controller may yet replace.
    unready_since: float | None = None
    stop_at: float | None = None
    ended_at: float | None = None
    outcome: Outcome | None = None  # Set once the attempt is stopping.
    reason: Reason | None = None
    message: str = ""  # Why it ended or, before that, why it is stuck.
    flavor: str = ""  # The flavor of its pods that ask for the job's lead resource.
    lenders: tuple[str, ...] = ()  # The ids of the waiting jobs whose reserved room it borrows.
    made_room: bool = False  # Other jobs were evicted for it.
    grow_after: float | None = None  # One of its pods would not start, so it gets no more until then.
    parts: Parts = NO_PARTS  # Only on a cluster whose nodes each have an agent, like the properties below.

    @property
    def open_nodes(self) -> set[str]:
        """The nodes whose agents must confirm that their parts are gone, before the attempt has ended."""
        nodes = {p.node for p in self.pods if p.state is not PodState.GONE or p.stop_at == self.stop_at}
        return {node for node in nodes if not self.parts[node].gone}

    @property
    def has_peers(self) -> bool:
        """Whether it can have several pods, which then wait until all their machines have accepted them."""
        return sum(self.terms.gang.whole) > 1

    @property
    def awaits_acceptance(self) -> bool:
        """Whether no pod can have started yet, on any machine."""
        return self.has_peers and not self.parts.may_have_started

    def snapshot(self) -> Attempt:
        snapshot = Attempt(*_attempt_fields(self))
        snapshot.pods = self.pods.copy()
        return snapshot


# Copying with these is several times faster than `dataclasses.replace`. They follow the order in which the
# fields are declared, so they always match the constructors.
_job_fields = attrgetter(*(field.name for field in fields(Job)))
_attempt_fields = attrgetter(*(field.name for field in fields(Attempt)))
