"""The JSON that the database holds. Every later release must read it.

Add a field, with a default in the model, by adding its line. Never rename or remove a stored name.
Equal values give equal text, since terms and submissions are recognised by a digest of it.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from dispatcher.model.fleet import ClusterSpec, QueueSpec, Settings
from dispatcher.model.jobs import Pod
from dispatcher.model.nodes import Effect, NodeFilter, Operator, Requirement, Taint, Toleration
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Backend, Gang, GangSet, JobSpec, PodSet, Shape, Terms
from dispatcher.model.states import PodState
from dispatcher.store.schema.codecs import Codec, Record, code, many, optional

TEXT = Codec(str, str, empty="")
INTEGER = Codec(int, int)
NUMBER = Codec(float, float)
FLAG = Codec(bool, bool)
TEXTS = Codec[tuple[str, ...]](list, tuple, empty=())
TEXT_SET = Codec[frozenset[str]](sorted, frozenset, empty=frozenset())
MAP = Codec[Mapping[str, Any]](lambda entries: dict(sorted(entries.items())), dict, empty={})
PAIRS = Codec[tuple[tuple[str, str], ...]](dict, lambda stored: tuple(stored.items()), empty=())
RESOURCES = Codec[Resources](lambda amounts: dict(amounts.items()), Resources)

TAINT = Record(
    Taint,
    key=("key", TEXT),
    value=("value", TEXT),
    effect=("effect", code(Effect)),
)

TOLERATION = Record(
    Toleration,
    key=("key", TEXT),
    value=("value", optional(TEXT)),
    effect=("effect", optional(code(Effect))),
)

REQUIREMENT = Record(
    Requirement,
    key=("key", TEXT),
    operator=("operator", code(Operator)),
    values=("values", TEXTS),
    on_name=("onName", FLAG),
)

NODE_FILTER = Record(
    NodeFilter,
    selector=("selector", PAIRS),
    affinity=("affinity", many(many(REQUIREMENT.codec))),
    tolerations=("tolerations", many(TOLERATION.codec)),
)

POD_SET = Record(
    PodSet,
    name=("name", TEXT),
    count=("count", INTEGER),
    min=("min", optional(INTEGER)),
    priority=("priority", INTEGER),
    requests=("requests", RESOURCES),
    filter=("nodes", NODE_FILTER.codec),
    image=("image", TEXT),
    command=("command", TEXTS),
    env=("env", MAP),
    template=("template", TEXT),
)

JOB_SPEC = Record(
    JobSpec,
    name=("name", TEXT),
    queue=("queue", TEXT),
    priority=("priority", INTEGER),
    pod_sets=("podSets", many(POD_SET.codec)),
    min_available=("minAvailable", optional(INTEGER)),
    clusters=("clusters", TEXTS),
    prefer_clusters=("preferClusters", TEXTS),
    same_domain=("sameDomain", TEXT),
    time_limit=("timeLimit", optional(NUMBER)),
    grace=("grace", NUMBER),
    preemptible=("preemptible", FLAG),
    retries=("retries", INTEGER),
    requeue_after_lost=("requeueAfterLost", optional(NUMBER)),
    copies=("copies", optional(INTEGER)),
    namespace=("namespace", TEXT),
    labels=("labels", MAP),
    working_directory=("workingDirectory", TEXT),
    manifests=("manifests", TEXTS),
    priority_class=("priorityClass", TEXT),
    needs=("needs", TEXT_SET),
)

SHAPE = Record(
    Shape,
    requests=("requests", RESOURCES),
    filter=("nodes", NODE_FILTER.codec),
)

GANG_SET = Record(
    GangSet,
    name=("name", TEXT),
    shape=("shape", SHAPE.codec),
    count=("count", INTEGER),
    min=("min", INTEGER),
    priority=("priority", INTEGER),
)

GANG = Record(
    Gang,
    sets=("sets", many(GANG_SET.codec)),
    min_pods=("minPods", INTEGER),
    clusters=("clusters", TEXTS),
    prefer_clusters=("preferClusters", TEXTS),
    same_domain=("sameDomain", TEXT),
    backend=("backend", optional(code(Backend))),
    needs=("needs", TEXT_SET),
)

TERMS = Record(
    Terms,
    gang=("gang", GANG.codec),
    time_limit=("timeLimit", optional(NUMBER)),
    grace=("grace", NUMBER),
    preemptible=("preemptible", FLAG),
    retries=("retries", INTEGER),
    requeue_after_lost=("requeueAfterLost", optional(NUMBER)),
)

POD = Record(
    Pod,
    serial=("serial", INTEGER),
    set=("set", TEXT),
    index=("index", INTEGER),
    rank=("rank", INTEGER),
    node=("node", TEXT),
    booked_at=("bookedAt", NUMBER),
    state=("state", code(PodState)),
    stop_at=("stopAt", optional(NUMBER)),
    exit_code=("exitCode", optional(INTEGER)),
    log=("log", TEXT),
    message=("message", TEXT),
)

QUEUE_SPEC = Record(
    QueueSpec,
    name=("name", TEXT),
    parent=("parent", TEXT),
    weight=("weight", NUMBER),
    guarantee=("guarantee", RESOURCES),
    capability=("capability", MAP),
    min_runtime=("minRuntime", NUMBER),
    reclaim_freely_for=("reclaimFreelyFor", NUMBER),
    max_priority=("maxPriority", optional(INTEGER)),
    max_time_limit=("maxTimeLimit", optional(NUMBER)),
    allow_non_preemptible=("allowNonPreemptible", FLAG),
    namespaces=("namespaces", TEXTS),
    service_accounts=("serviceAccounts", TEXTS),
    kinds=("kinds", TEXTS),
    privileged=("privileged", FLAG),
)

CLUSTER_SPEC = Record(
    ClusterSpec,
    name=("name", TEXT),
    cost=("cost", NUMBER),
    start_timeout=("startTimeout", NUMBER),
)

SETTINGS = Record(
    Settings,
    usage_half_life=("usageHalfLife", NUMBER),
    priority_classes=("priorityClasses", MAP),
)
