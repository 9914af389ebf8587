"""The trimmed copy that the agent keeps of each pod."""

from __future__ import annotations

import json
import re
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import lru_cache

from agent.kubernetes.api import labels
from dispatcher.formats.parsing.raw import Json
from dispatcher.formats.pods import pod_request
from dispatcher.model.errors import Invalid
from dispatcher.model.logs import MAX_LOG_NAME_BYTES
from dispatcher.model.resources import CPU, MAX_AMOUNT, MEMORY, NOTHING, PODS, Resources

REQUIRED_AFFINITY = "requiredDuringSchedulingIgnoredDuringExecution"
VOLCANO_TASK = "volcano.sh/task-spec"
RAY_NODE_TYPE, RAY_CLEAN_UP = "ray.io/node-type", "redis-cleanup"

_REJECTION = re.compile(r"OutOf|UnexpectedAdmissionError|TopologyAffinityError|[^:]*: Pod was rejected")
# A scheduler counts the nodes that it has ruled out. With no count it has not looked at any, as when a claim
# is missing.
_UNFIT = re.compile(r"nodes are (un)?available: (\d+ |node\(s\)|pod affinity terms conflict)")
_LARGEST_CLEAN_UP = {CPU: 1000, MEMORY: 2**30, PODS: 1}  # This leaves a margin for an injected sidecar.
_JOB_INDEX, _JOB_REPLICAS = "jobset.sigs.k8s.io/job-index", "jobset.sigs.k8s.io/replicatedjob-replicas"
_COMPLETION_INDEX = "batch.kubernetes.io/job-completion-index"
_FINISHED = ("Succeeded", "Failed")
_ROUTINE_WAITS = (None, "ContainerCreating", "PodInitializing")
_LONGEST_TERMINATION_MESSAGE = (
    400  # Kept short, because every pod of a large job may have a termination message.
)


class FileStage(Enum):
    """How far the container that holds a pod's files has come."""

    NONE = auto()  # The pod has no such container, or that has yet to start.
    AWAITED = auto()  # It waits for the files.
    IN_USE = auto()
    ENDING = auto()  # The job's containers have ended or are being stopped, so the outputs are due.
    OVER = auto()  # It has exited, having nothing more to save.
    KILLED = auto()


@dataclass(frozen=True, slots=True)
class Container:
    name: str
    restarts: int
    running: bool


@dataclass(frozen=True, slots=True)
class LivePod:
    uid: str
    node: str  # Empty until the pod is bound.
    requests: Resources  # Includes one unit of the resource `pods`.
    phase: str
    # The remaining fields are filled in only for a pod that has an attempt's label.
    attempt: str = ""
    namespace: str = ""
    name: str = ""
    created: str = ""  # The creation timestamp, which sorts by time as text.
    set: str = ""  # Empty for a helper pod that a controller made from a template that is not the job's.
    serial: int | None = None
    booking: str = ""  # The pod's name within its job, such as worker-0.
    replica: tuple[int, int] = 0, 1  # Which of a JobSet's replicated Jobs it belongs to, and of how many.
    completion_index: int | None = None  # Its index within an indexed Job.
    containers: int = 0
    started: tuple[Container, ...] = ()  # The containers that have started, and so have a log.
    gated: bool = False
    terms: tuple[Json, ...] = ()  # The terms of its required node affinity, kept only while it is gated.
    tolerations: tuple[Json, ...] = ()  # These too are kept only while it is gated.
    deleting: bool = False
    disrupted: str = ""  # Why the cluster ended the pod, as in a node drain.
    rejected: bool = False  # The kubelet would not admit it.
    unfit: bool = False  # The scheduler objects to the pod's node, rather than waiting for something else.
    cleans_up: bool = False  # An operator made it to clean up after an object that is being deleted.
    has_volcano_task: bool = False  # An operator other than Volcano's own has put it in a Volcano task.
    reason: str = ""  # The kubelet's reason, such as OutOfcpu.
    exit_code: int | None = None  # Set once the pod has finished.
    crashed: bool = False  # The pod has failed, or is waiting to restart a container that failed.
    out_of_memory: bool = False  # One of its containers was killed for lack of memory.
    problem: str = ""  # Why the pod is stuck or has failed.
    files: FileStage = FileStage.NONE

    @property
    def finished(self) -> bool:
        return self.phase in _FINISHED

    @property
    def present(self) -> bool:
        """Whether the pod takes up room, or may yet do so."""
        return self.deleting or not self.finished

    @property
    def running(self) -> bool:
        return self.phase == "Running" and not self.deleting

    @property
    def failed(self) -> bool:
        return self.phase == "Failed"


def trim_pod(pod: Json) -> LivePod | None:
    """Returns None for another owner's pod that takes up no room."""
    spec, status = pod["spec"], pod.get("status", {})
    node, phase = spec.get("nodeName", ""), status.get("phase", "Pending")
    attempt = labels.label(pod, labels.ATTEMPT)
    # A placeholder makes way as soon as it is bound, so its room is the dispatcher's to give out.
    if not attempt and (not node or phase in _FINISHED or labels.label(pod, labels.PLACEHOLDER)):
        return None
    live = LivePod(
        uid=pod["metadata"]["uid"],
        node=node,
        requests=NOTHING if phase in _FINISHED else _requests(spec),
        phase=phase,
    )
    return _with_details(live, attempt, pod) if attempt else live


def _requests(spec: Json) -> Resources:
    """Pods of one workload ask for the same, so the amounts are read once, and the pods share one object."""
    asking = {key: spec.get(key) for key in ("resources", "overhead", "hostNetwork")}
    for key in ("initContainers", "containers"):
        asking[key] = [
            {part: each[part] for part in ("resources", "restartPolicy", "ports") if part in each}
            for each in spec.get(key, ())
        ]
    return _parsed_requests(json.dumps(asking))


@lru_cache(maxsize=4096)
def _parsed_requests(asking: str) -> Resources:
    try:
        return pod_request(json.loads(asking)) + {PODS: 1}
    except Invalid:  # The pod requests more than can be counted, so it is taken to fill any node.
        return Resources({PODS: MAX_AMOUNT})


def _number(annotations: Json, key: str) -> int | None:
    text = annotations.get(key, "")
    return int(text) if text.isdecimal() and len(text) < 10 else None


def _with_details(live: LivePod, attempt: str, pod: Json) -> LivePod:
    metadata, spec, status = pod["metadata"], pod["spec"], pod.get("status", {})
    gates = [gate["name"] for gate in spec.get("schedulingGates", ())]
    annotations = metadata.get("annotations", {})
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    required = spec.get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED_AFFINITY, {})
    disruption, cleans_up = conditions.get("DisruptionTarget", {}), _cleans_up(pod, live.requests)
    ends = _container_ends(pod)
    worst = next((end for end in ends if end["exitCode"]), None)
    problem = _failure(status, worst) if live.failed else _obstacle(status, conditions, gates)
    if problem and worst and not live.failed:
        problem = f"{_exit(worst)}; {problem}"
    return replace(
        live,
        attempt=attempt,
        namespace=metadata["namespace"],
        name=metadata["name"],
        created=metadata["creationTimestamp"],
        set="" if cleans_up else labels.set_of(pod),
        serial=_number(annotations, labels.SERIAL),
        replica=(_number(annotations, _JOB_INDEX) or 0, _number(annotations, _JOB_REPLICAS) or 1),
        completion_index=_number(annotations, _COMPLETION_INDEX),
        booking=_booking(metadata),
        containers=sum(
            c["name"] != labels.FILES for c in (*spec["containers"], *spec.get("initContainers", ()))
        ),
        started=_started(status),
        gated=labels.GATE in gates,
        terms=tuple(required.get("nodeSelectorTerms") or ()) if labels.GATE in gates else (),
        tolerations=tuple(spec.get("tolerations") or ()) if labels.GATE in gates else (),
        deleting="deletionTimestamp" in metadata,
        disrupted=(_words(disruption) or "no reason is given") if disruption.get("status") == "True" else "",
        rejected=live.failed and bool(_REJECTION.match(_words(status))),
        unfit=not live.node and bool(_UNFIT.search(conditions.get("PodScheduled", {}).get("message", ""))),
        cleans_up=cleans_up,
        has_volcano_task=VOLCANO_TASK in annotations and "volcano.sh/job-name" not in annotations,
        reason=status.get("reason", ""),
        exit_code=0 if live.phase == "Succeeded" else worst["exitCode"] if worst and live.failed else None,
        crashed=live.failed or bool(problem and worst),
        out_of_memory=any(end.get("reason") == "OOMKilled" for end in ends),
        problem=problem,
        files=_file_stage(
            pod, stopping="deletionTimestamp" in metadata or disruption.get("status") == "True"
        ),
    )


def _cleans_up(pod: Json, requests: Resources) -> bool:
    """KubeRay makes this pod from the head's template. It gets no booking, so it must be small."""
    return labels.label(pod, RAY_NODE_TYPE) == RAY_CLEAN_UP and requests.fits_in(_LARGEST_CLEAN_UP)


def _booking(metadata: Json) -> str:
    """Returns the booking's name, checked because anyone who may edit the pod can change it."""
    name = metadata.get("annotations", {}).get(labels.POD, "")
    return name if name.isprintable() and len(name.encode()) < MAX_LOG_NAME_BYTES // 2 else ""


def _started(status: Json) -> tuple[Container, ...]:
    return tuple(
        Container(each["name"], each.get("restartCount", 0), "running" in each.get("state", {}))
        for each in _container_statuses(status)
        if each.get("state", {}).keys() & {"running", "terminated"} or each.get("lastState")
        if each["name"] != labels.FILES
    )


def _file_stage(pod: Json, stopping: bool) -> FileStage:
    spec, statuses = pod["spec"], {each["name"]: each for each in _container_statuses(pod.get("status", {}))}
    if not (own := statuses.get(labels.FILES)):
        return FileStage.NONE
    if end := own.get("state", {}).get("terminated"):
        finished = pod["status"].get("phase") in _FINISHED
        # A sidecar that is killed while the job runs is started again.
        return FileStage.OVER if not end["exitCode"] else FileStage.KILLED if finished else FileStage.NONE
    if "running" not in own.get("state", {}):
        return FileStage.NONE
    is_sidecar = any(c["name"] == labels.FILES and c.get("restartPolicy") for c in spec["initContainers"])
    if not is_sidecar:
        return FileStage.AWAITED
    codes = {
        name: each.get("state", {}).get("terminated", {}).get("exitCode") for name, each in statuses.items()
    }
    mains = [codes.get(each["name"]) for each in spec["containers"]]
    if spec.get("restartPolicy") == "Never":
        firsts = (codes.get(each["name"]) for each in spec["initContainers"] if not each.get("restartPolicy"))
        ended = None not in mains or any(firsts)
    else:
        ended = spec.get("restartPolicy") == "OnFailure" and set(mains) == {0}
    if stopping or ended:
        return FileStage.ENDING
    return FileStage.IN_USE if own.get("started") else FileStage.AWAITED


def _container_ends(pod: Json) -> list[Json]:
    """Returns the stopped containers' states in order, except sidecars', which are killed at the end."""
    spec = pod["spec"]
    states = {
        each["name"]: each.get("lastState" if "waiting" in each.get("state", {}) else "state", {})
        for each in _container_statuses(pod.get("status", {}))
    }
    first = [each for each in spec.get("initContainers", ()) if each.get("restartPolicy") != "Always"]
    ends = (states.get(each["name"], {}).get("terminated") for each in (*first, *spec["containers"]))
    return [end for end in ends if end]


def _container_statuses(status: Json) -> list[Json]:
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def _failure(status: Json, end: Json | None) -> str:
    return _exit(end) if end and not status.get("reason") else _words(status) or "it failed"


def _exit(end: Json) -> str:
    """Describes an exit, with the end of the termination message, which outlasts the pod's log."""
    reason = end.get("reason") or "Error"
    if reason == "OOMKilled":
        return "it ran out of memory"
    said = " ".join(end.get("message", "").split())
    if len(said) > _LONGEST_TERMINATION_MESSAGE:
        said = f"...{said[-_LONGEST_TERMINATION_MESSAGE:]}"
    how = f"it exited with code {end['exitCode']}" if reason == "Error" else reason
    return f"{how}: {said}" if said else how


def _obstacle(status: Json, conditions: dict[str, Json], gates: list[str]) -> str:
    if gates:
        return "" if labels.GATE in gates else f"the scheduling gate {gates[0]} holds it"
    if (scheduled := conditions.get("PodScheduled", {})).get("status") == "False":
        return "" if scheduled.get("reason") == "SchedulingGated" else _words(scheduled)
    for container in _container_statuses(status):
        if (waiting := container.get("state", {}).get("waiting", {})).get("reason") not in _ROUTINE_WAITS:
            return _words(waiting)
    return ""


def _words(state: Json) -> str:
    return ": ".join(filter(None, (state.get("reason"), state.get("message"))))
