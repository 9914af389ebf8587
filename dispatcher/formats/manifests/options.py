"""A job's options, from our annotations and from what other queueing systems put in manifests."""

from __future__ import annotations

import re
from collections.abc import Callable, Container, Iterator, Sequence
from dataclasses import replace
from typing import Any

from dispatcher.formats.manifests.members import Member
from dispatcher.formats.manifests.topology import EXCLUSIVE, PREFERRED, REQUIRED, Place
from dispatcher.formats.manifests.wrappers import is_wrapper
from dispatcher.formats.parsing import scalars
from dispatcher.formats.parsing.documents import FileError, read_documents
from dispatcher.formats.parsing.durations import parse_duration
from dispatcher.formats.parsing.raw import Field
from dispatcher.formats.sweeps import read_matrix
from dispatcher.model.errors import Invalid
from dispatcher.model.job_checks import check_job
from dispatcher.model.limits import MAX_DURATION
from dispatcher.model.matrix import Matrix
from dispatcher.model.notifications import Notify, parse_notify
from dispatcher.model.pipelines import Dependency, dependency_from_text
from dispatcher.model.specs import DEFAULT_GRACE, JobSpec, PodSet

PREFIX = "multicluster-dispatcher/"  # The prefix of our own annotations and labels.
MAKES_PODS = (
    f"{PREFIX}makes-pods"  # An object of an unknown kind says with this annotation that it makes none.
)

_Reader = Callable[[Any], object]
# The name of a field of JobSpec, the function that reads its value, and the place to read it from.
_Source = tuple[str, _Reader, Field]
_PLAIN_JOB = JobSpec("job", (PodSet("main"),))
_KUEUE = "kueue.x-k8s.io/"
QUEUE_LABELS = (f"{PREFIX}queue", f"{_KUEUE}queue-name")  # Those by which a workload asks to be adopted.
_APPWRAPPER = "workload.codeflare.dev.appwrapper/"
_REQUEUINGS = "spec.schedulingSpec.requeuing.maxNumRequeuings"


def _names(value: object) -> tuple[str, ...]:
    return tuple(scalars.text(value).replace(",", " ").split())


def _dependencies(value: object) -> tuple[Dependency, ...]:
    return tuple(map(dependency_from_text, _names(value)))


def _matrix(value: object) -> Matrix:
    """An annotation is text, so the matrix in it is YAML of its own."""
    try:
        [document] = read_documents(scalars.text(value).encode(), "")
    except (FileError, ValueError):
        raise Invalid("", 'must be YAML in quotes, such as "{lr: [0.1, 0.01], seed: [1, 2]}"') from None
    return read_matrix(document.value)


def _notify(value: object) -> tuple[Notify, ...]:
    return tuple(map(parse_notify, _names(re.sub(r": +", ":", scalars.text(value)))))


_OURS: dict[str, tuple[str, _Reader]] = {
    "queue": ("queue", scalars.text),
    "priority": ("priority", scalars.integer),
    "clusters": ("clusters", _names),
    "prefer-clusters": ("prefer_clusters", _names),
    "flavors": ("flavors", _names),
    "secrets": ("secrets", _names),
    "notify": ("notify", _notify),
    "same-domain": ("same_domain", scalars.text),
    "prefer-domain": ("prefer_domain", scalars.text),
    "time-limit": ("time_limit", parse_duration),
    "grace": ("grace", parse_duration),
    "preemptible": ("preemptible", scalars.boolean),
    "retries": ("retries", scalars.integer),
    "after": ("after", _dependencies),
    "copies": ("copies", scalars.integer),
    "matrix": ("matrix", _matrix),
    "max-running": ("max_running", scalars.integer),
    "requeue-after-lost": ("requeue_after_lost", parse_duration),
    "upload": ("upload", scalars.text),
    "outputs": ("outputs", _names),
    "save-timeout": ("save_timeout", parse_duration),
}
_IN_FIRST_RELEASE = frozenset(
    {"queue", "priority", "clusters", "prefer-clusters", "same-domain", "time-limit", "grace"}
    | {"preemptible", "retries", "requeue-after-lost"}
)
_LATER_MARKS = frozenset(PREFIX + name for name in _OURS.keys() - _IN_FIRST_RELEASE)
_THEIRS: dict[str, tuple[str, _Reader]] = {
    "scheduling.volcano.sh/queue-name": ("queue", scalars.text),
    "volcano.sh/queue-name": ("queue", scalars.text),
    f"{_KUEUE}queue-name": ("queue", scalars.text),
    "kai.scheduler/queue": ("queue", scalars.text),
    "runai/queue": ("queue", scalars.text),
    f"{_KUEUE}priority-class": ("priority_class", scalars.text),
    "ray.io/priority-class-name": ("priority_class", scalars.text),
    f"{_KUEUE}max-exec-time-seconds": ("time_limit", parse_duration),
    REQUIRED: ("same_domain", scalars.text),
    PREFERRED: ("prefer_domain", scalars.text),
    f"{_APPWRAPPER}retryLimit": ("retries", scalars.integer),
    f"{_APPWRAPPER}forcefulDeletionGracePeriodDuration": ("grace", parse_duration),
}
_WRAPPER_FIELDS: dict[str, tuple[str, _Reader]] = {
    "spec.priority": ("priority", scalars.integer),
    _REQUEUINGS: ("retries", scalars.integer),
    "spec.schedulingSpec.dispatchDuration.limit": ("time_limit", parse_duration),
}
# Labels and annotations with these prefixes are meant for a queueing system. They are removed before an
# object reaches a cluster.
_QUEUEING = (
    *_THEIRS,
    PREFIX,
    _KUEUE,
    _APPWRAPPER,
    "scheduling.volcano.sh/",
    "scheduling.k8s.io/group-name",
    "scheduling.x-k8s.io/pod-group",
    "pod-group.scheduling.sigs.k8s.io",
    "volcano.sh/preemptable",
    "volcano.sh/task-topology-",
    "volcano.sh/network-topology-",
    "sla-waiting-time",
    "ray.io/scheduler-name",
    "ray.io/gang-scheduling-enabled",
    EXCLUSIVE,
    "leaderworkerset.sigs.k8s.io/exclusive-topology",
    "leaderworkerset.sigs.k8s.io/subgroup-exclusive-topology",
    "kai.scheduler/",
    "quota_context",
    "quota_service",
)


def is_queueing_mark(key: str) -> bool:
    return key.startswith(_QUEUEING)


def has_later_option(member: Member) -> bool:
    """Whether it has one of our annotations that an agent of the first release would refuse as unknown."""
    return any(
        key in _LATER_MARKS
        for metadata in member.marked()
        for key, _ in metadata["annotations"].items() + metadata["labels"].items()
    )


def read_options(
    head: Member, members: Sequence[Member], warnings: list[Invalid], of_sets: Container[Place] = ()
) -> dict[str, Any]:
    """The arguments for JobSpec, from all annotations but those that were read as options `of_sets`.

    If an option is given twice, the first wins, and outer objects come first.
    """
    options: dict[str, Any] = {}
    origins: dict[str, Field] = {}
    graces = []
    for member in [head, *(member for member in members if member is not head)]:
        with member.blamed():
            found: list[Invalid] = []
            for option, read, field in _sources(member, found, of_sets):
                value = _checked(option, field.read(read), field)
                origin = origins.setdefault(option, field)
                if options.setdefault(option, value) != value:
                    found.append(field.invalid(f"is ignored; a job has only one, and {origin.name} gives it"))
            warnings += map(member.fault, found)
            for slot in member.slots:
                graces.append(
                    slot.template.at("spec.terminationGracePeriodSeconds").count(int(DEFAULT_GRACE))
                )
    if "priority" in options and options.pop("priority_class", None):
        warnings.append(
            origins["priority_class"].invalid(f"is ignored; {origins['priority'].name} overrides it")
        )
    options.setdefault("grace", float(max(graces, default=DEFAULT_GRACE)))
    labels = head.body.at("metadata.labels")
    plain = {key: value.text() for key, value in labels.items() if not is_queueing_mark(key)}
    options["labels"] = _checked("labels", plain, labels)
    first = head if head.namespace else next(m for m in members if m.has_pods and not m.helper)
    with first.blamed():
        options["namespace"] = _checked("namespace", first.namespace, first.body.at("metadata.namespace"))
    return options


def deadline_of(members: Sequence[Member]) -> float | None:
    """The time after which Kubernetes would have ended every workload that the job waits for."""
    deadlines = []
    for member in (each for each in members if each.has_pods and not each.helper):
        with member.blamed():
            fields = map(member.body.at, member.kind.deadlines if member.kind else ())
            deadlines.append(next((field.read(scalars.integer) for field in fields if field), 0))
    return float(min(max(deadlines), MAX_DURATION)) if min(deadlines) > 0 else None


def _checked(option: str, value: Any, field: Field) -> Any:
    """Checks an option by itself, so that a fault is reported at the field that gave it."""
    plain = replace(_PLAIN_JOB, copies=1) if option == "max_running" else _PLAIN_JOB
    try:
        check_job(replace(plain, **{option: value}))
    except Invalid as fault:
        raise field.invalid(fault.problem) from None
    return value


def _sources(member: Member, warnings: list[Invalid], of_sets: Container[Place]) -> Iterator[_Source]:
    marks = [
        (key, field)
        for metadata in member.marked()
        for key, field in metadata["annotations"].items() + metadata["labels"].items()
        if is_queueing_mark(key)
        and key != MAKES_PODS
        and field.text()
        and (member.manifest, field.path) not in of_sets
    ]
    for key, field in marks:
        if key.startswith(PREFIX):
            if (name := key.removeprefix(PREFIX)) not in _OURS:
                raise field.invalid(f"unknown option; {scalars.suggestion(name, _OURS)}")
            yield *_OURS[name], field
    yield from (source for source in _own_fields(member, warnings) if source[2])
    for key, field in marks:
        if key in _THEIRS:
            yield *_THEIRS[key], field
        elif not key.startswith(PREFIX):
            warnings.append(field.invalid("is ignored"))
    classes = [field for slot in member.slots if (field := slot.template.at("spec.priorityClassName"))]
    # A Volcano Job's tasks may have different classes, which order them within the job.
    if (kind := member.kind) and kind.minimum:
        classes = [] if member.body.at(kind.priority_class) else classes[:1]
    yield from (("priority_class", scalars.text, field) for field in classes)


def _own_fields(member: Member, warnings: list[Invalid]) -> Iterator[_Source]:
    body = member.body
    if kind := member.kind:
        for option, path in (("queue", kind.queue), ("priority_class", kind.priority_class)):
            if path:
                yield option, scalars.text, body.at(path)
    elif is_wrapper(member):
        yield from ((*source, body.at(path)) for path, source in _WRAPPER_FIELDS.items())
        warnings += _ignored_in_wrapper(body["spec"])
        if (requeuings := body.at(_REQUEUINGS)).value == 0:
            warnings.append(requeuings.invalid("is 0, which here means no retries, not endless ones"))


def _ignored_in_wrapper(spec: Field) -> Iterator[Invalid]:
    fields = [spec["priorityslope"]]
    for key, field in spec["schedulingSpec"].items():
        if key in ("requeuing", "dispatchDuration"):
            fields += [child for _, child in field.items()]
        elif key != "minAvailable":  # `workloads` checks that one, once the pods are counted.
            fields.append(field)
    return (field.invalid("is ignored") for field in fields if field and field.name not in _WRAPPER_FIELDS)
