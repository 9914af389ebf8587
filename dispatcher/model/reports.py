"""What the dispatcher and an agent tell each other about an attempt.

Both describe state and give no commands, so any message is safe to repeat.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, field

from dispatcher.model.adoption import RoleCounts
from dispatcher.model.jobs import Pod
from dispatcher.model.machines import Peers
from dispatcher.model.nodes import Toleration
from dispatcher.model.secrets import Withheld
from dispatcher.model.specs import JobSpec
from dispatcher.model.states import Outcome, Reason


@dataclass(frozen=True, slots=True)
class Assignment:
    """What the dispatcher wants on the cluster for one attempt. It may arrive any number of times."""

    attempt: str
    run: bool  # If False, the agent stops the attempt and reports it `gone`, even if it does not know it.
    job: str = ""
    job_name: str = ""
    number: int = 0
    copy: int = 0
    spec: JobSpec | None = None  # Always set when `run` is true.
    # The pods that are not gone. The agent runs the booked ones and stops the releasing ones.
    pods: tuple[Pod, ...] = ()
    # Whether the attempt was seen running. If so, an agent with no record of it reports it lost, and must not
    # run it again.
    launched: bool = False
    # By flavor, the tolerations to add to the pods of that flavor.
    tolerations: Mapping[str, tuple[Toleration, ...]] = field(default_factory=dict)
    cordoned_gpus: tuple[str, ...] = ()  # On a local cluster, the indexes of the GPUs that no pod may get.
    owner: str = ""  # The job's, such as `token:ada`.
    extension: float = 0  # How many seconds of the spec's time limit were added after submission.
    # The values of the spec's secrets, by name. An agent puts them in no record or log.
    secrets: Mapping[str, str] = field(default_factory=dict, repr=False)
    withheld: Withheld | None = None
    peers: Peers | None = None  # Set if `pods` are one machine's part of a gang.

    @property
    def awaits_peers(self) -> bool:
        """Whether the agent is only asked to accept its pods, and must start none yet."""
        return self.peers is not None and not self.peers.port


@dataclass(frozen=True, slots=True)
class PodReport:
    serial: int
    # No process of the pod is left, and none can start again. If the pod or its whole attempt was told to
    # stop, this frees its room, even while other pods are stuck.
    gone: bool = False
    exit_code: int | None = None
    log: str = ""  # Empty until the pod was allowed to run.
    message: str = ""
    gpus: tuple[str, ...] = ()  # On a local cluster, the indexes of the GPUs that it was given.
    waiting: bool = False  # It was allowed to run, but has yet to start.


@dataclass(frozen=True, slots=True)
class AttemptReport:
    """What is on the cluster. Repeating a report changes nothing.

    `outcome` is the attempt's own result: `succeeded`, `failed` (PodFailed, OutOfMemory, TimeLimit,
    Lost) or `refused` (Invalid, Unsuitable, TemporaryRefusal, Displaced). It stays None for an
    attempt that was stopped on request, whatever its exit codes. Report it as soon as it is known:
    the dispatcher answers with a stop, and the attempt ends at `gone`.

    A pod that was taken away through no fault of the job is `failed` with the reason Disrupted. The
    dispatcher then decides whether the job is requeued like a victim, or fails as Lost.
    """

    attempt: str
    running: bool = False  # The gang's minimum of pods has started, and none is being replaced.
    gone: bool = False  # No pod is left, nor any object that could create one.
    outcome: Outcome | None = None
    reason: Reason | None = None
    message: str = ""  # The cause of the outcome or, before there is one, why the attempt is stuck.
    pods: tuple[PodReport, ...] = ()
    # The job's id, if the agent knows it. It helps when a restored database lacks the attempt.
    job: str = field(default="", compare=False)
    # The nodes that caused the outcome, if the agent knows: with Displaced, those that would not take a pod,
    # and with a failure, that of the pod which failed first.
    blamed_nodes: tuple[str, ...] = ()
    # The serials of the pods that cannot start on their nodes, while there is no outcome. Those that the gang
    # can do without are planned again, and not on `blamed_nodes`.
    displaced_pods: tuple[int, ...] = ()
    port: int = 0  # Set once one machine has accepted its part of a gang: a port that it keeps free for it.
    counts: tuple[RoleCounts, ...] = ()  # Only for the copy of an adopted workload.
