"""The table of the Kubernetes kinds that the dispatcher knows. Supporting another kind takes one more row."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace

from dispatcher.formats.manifests import endings, slots
from dispatcher.formats.manifests.endings import EndingReader
from dispatcher.formats.manifests.operators import pytorch, spark, trainer
from dispatcher.formats.manifests.slots import Slot
from dispatcher.formats.parsing.raw import Field
from dispatcher.model.errors import Invalid

RULES = 1  # The number of today's rules for reading manifests. See `JobSpec.manifest_rules`.


@dataclass(frozen=True, slots=True)
class Kind:
    """How to read one Kubernetes kind. Paths are dotted, and `*` stands for each item of a list."""

    group: str
    name: str
    resource: str  # The kind's plural, as in URLs and RBAC rules.
    # Finds an object's pod templates. None if the kind has no pods.
    slots: Callable[[Field], Iterable[Slot]] | None = None
    ending: EndingReader = endings.never
    # Paths that are removed, since they would suspend the object or make it change or delete itself.
    dropped: tuple[str, ...] = ()
    # The warning for each path that is not honoured.
    warnings: Mapping[str, str] = field(default_factory=dict)
    queue: str = ""
    priority_class: str = ""
    minimum: str = ""  # The path of the gang's minimum, which is read by Volcano's rule.
    claims: str = ""  # The path of volumes outside its templates, each with a `volumeClaimName`.
    # The `schedulerName` that its pods may keep. All other pods get the cluster's default.
    scheduler: str = ""
    deadlines: tuple[str, ...] = ()  # The paths at which the whole object may have an activeDeadlineSeconds.
    fixed_deadline: bool = False  # Kubernetes refuses a longer one once the object exists.
    host_name: bool = False  # Its name goes into a host name, and so may have no dots.
    # Gives the slots their minimums, or returns the same list. It is not applied inside an AppWrapper.
    elastic: Callable[[Field, list[Slot], list[Invalid]], list[Slot]] | None = None
    elastic_minimum: str = ""  # The path of the field that makes it elastic.
    more_dropped: Callable[[Field], Iterable[Field]] | None = None  # Fields that no path can name.
    more_warnings: Callable[[Field], Iterable[Invalid]] | None = None
    rules: int = 0  # The first rules that know this kind.

    @property
    def endless(self) -> bool:
        return self.ending is endings.never


_TTL = "spec.ttlSecondsAfterFinished"
_DEADLINE = "spec.activeDeadlineSeconds"
_HELD = ("spec.suspend", "spec.managedBy")
_JOB_SET_DROPPED = (*_HELD, _TTL, *(f"spec.replicatedJobs.*.template.{path}" for path in (*_HELD, _TTL)))
_WHOLE = "is ignored; the job gets all of its replicas, and no more"
# Autoscaling is dropped, because KubeRay would let the autoscaler's pod, and so the job, rewrite its
# templates past its queue's limits.
_AUTOSCALING = (
    "enableInTreeAutoscaling",
    "autoscalerOptions",
    "workerGroupSpecs.*.idleTimeoutSeconds",
    "workerGroupSpecs.*.priority",
)


def _kubeflow(name: str) -> Kind:
    policy = "spec.runPolicy.schedulingPolicy"
    return Kind(
        group="kubeflow.org",
        name=name,
        resource=f"{name.lower()}s",
        slots=slots.roles,
        ending=endings.conditions(["Succeeded"]),
        dropped=(
            *(f"spec.runPolicy.{key}" for key in ("suspend", "managedBy", "ttlSecondsAfterFinished")),
            policy,
            _TTL,
        ),
        warnings={
            f"{policy}.minAvailable": _WHOLE,
            f"{policy}.minResources": _WHOLE,
            f"{policy}.scheduleTimeoutSeconds": "is ignored; the cluster's startTimeout applies",
        },
        queue=f"{policy}.queue",
        priority_class=f"{policy}.priorityClass",
        deadlines=("spec.runPolicy.activeDeadlineSeconds", _DEADLINE),
    )


_RUNTIME = "spec.runtimeRef.spec"  # The job's copy of its runtime is kept here while the job is read.
_TRAIN_JOB = Kind(
    group=trainer.GROUP,
    name="TrainJob",
    resource="trainjobs",
    slots=trainer.slots,
    ending=endings.conditions(["Complete"]),
    dropped=(
        *_HELD,
        *(f"spec.{key}" for key in trainer.APPLIED),
        f"{_RUNTIME}.podGroupPolicy",
        *(f"{_RUNTIME}.template.{path}" for path in _JOB_SET_DROPPED),
    ),
    warnings={f"{_RUNTIME}.podGroupPolicy": "is ignored; the dispatcher starts the job's pods together"},
    deadlines=(_DEADLINE,),
    fixed_deadline=True,
    host_name=True,
    rules=1,
)
_SPARK_APPLICATION = Kind(
    group="sparkoperator.k8s.io",
    name="SparkApplication",
    resource="sparkapplications",
    slots=spark.slots,
    ending=endings.spark_application,
    dropped=("spec.suspend", "spec.timeToLiveSeconds", "spec.batchScheduler", "spec.batchSchedulerOptions"),
    more_dropped=spark.dropped_settings,
    warnings={
        "spec.batchScheduler": "is ignored; no second scheduler may hold the job's pods",
        "spec.batchSchedulerOptions.resources": "is ignored; the driver's and executors' requests are booked",
    },
    more_warnings=spark.warnings,
    queue="spec.batchSchedulerOptions.queue",
    priority_class="spec.batchSchedulerOptions.priorityClassName",
    elastic_minimum="spec.dynamicAllocation.minExecutors",
    host_name=True,
    rules=1,
)


KINDS = (
    Kind(
        group="",
        name="Pod",
        resource="pods",
        slots=slots.itself,
        ending=endings.phase("status.phase", "Succeeded", ["Failed"]),
        deadlines=(_DEADLINE,),
        fixed_deadline=True,
    ),
    Kind(
        group="batch",
        name="Job",
        resource="jobs",
        slots=slots.batch_job,
        ending=endings.conditions(["Complete"]),
        dropped=(*_HELD, _TTL),
        deadlines=(_DEADLINE,),
    ),
    Kind(
        group="apps",
        name="Deployment",
        resource="deployments",
        slots=slots.replicas,
        dropped=("spec.paused",),
    ),
    Kind(group="apps", name="StatefulSet", resource="statefulsets", slots=slots.replicas),
    Kind(
        group="jobset.x-k8s.io",
        name="JobSet",
        resource="jobsets",
        slots=slots.job_set,
        ending=endings.conditions(["Completed"]),
        dropped=_JOB_SET_DROPPED,
    ),
    Kind(
        group="leaderworkerset.x-k8s.io",
        name="LeaderWorkerSet",
        resource="leaderworkersets",
        slots=slots.leader_worker_set,
        host_name=True,
        rules=1,
    ),
    replace(
        _kubeflow("PyTorchJob"), elastic=pytorch.elastic, elastic_minimum="spec.elasticPolicy.minReplicas"
    ),
    *map(_kubeflow, ("TFJob", "MPIJob", "JAXJob", "PaddleJob", "XGBoostJob")),
    _TRAIN_JOB,
    _SPARK_APPLICATION,
    Kind(
        group="ray.io",
        name="RayCluster",
        resource="rayclusters",
        slots=slots.ray_cluster,
        dropped=(*_HELD, *(f"spec.{path}" for path in _AUTOSCALING)),
        warnings={"spec.enableInTreeAutoscaling": _WHOLE},
    ),
    Kind(
        group="ray.io",
        name="RayJob",
        resource="rayjobs",
        slots=slots.ray_job,
        ending=endings.ray_job,
        dropped=(
            *_HELD,
            _TTL,
            "spec.shutdownAfterJobFinishes",
            "spec.deletionPolicy",
            "spec.deletionStrategy",
            *(f"spec.rayClusterSpec.{path}" for path in ("suspend", *_AUTOSCALING)),
        ),
        warnings={"spec.rayClusterSpec.enableInTreeAutoscaling": _WHOLE},
        deadlines=(_DEADLINE,),
    ),
    Kind(
        group="batch.volcano.sh",
        name="Job",
        resource="jobs",
        slots=slots.volcano_tasks,
        ending=endings.phase("status.state.phase", "Completed", ["Failed", "Aborted", "Terminated"]),
        dropped=(_TTL, "spec.networkTopology"),
        warnings={
            "spec.networkTopology": "is ignored; use the same-domain annotation to keep pods together",
            "spec.tasks.*.dependsOn": (
                "is not considered when pods are granted; let the job's minimum cover the tasks that it names"
            ),
            "spec.tasks.*.partitionPolicy": "is not considered when nodes are chosen",
        },
        queue="spec.queue",
        priority_class="spec.priorityClassName",
        minimum="spec.minAvailable",
        claims="spec.volumes",
        scheduler="volcano",
    ),
    Kind(group="", name="Service", resource="services", host_name=True),
    Kind(group=trainer.GROUP, name=trainer.RUNTIME, resource="trainingruntimes", rules=1),
    Kind(group="", name="ConfigMap", resource="configmaps"),
    Kind(group="", name="Secret", resource="secrets"),
    Kind(group="resource.k8s.io", name="ResourceClaim", resource="resourceclaims"),
    Kind(group="resource.k8s.io", name="ResourceClaimTemplate", resource="resourceclaimtemplates"),
    Kind(
        group="",
        name="PersistentVolumeClaim",
        resource="persistentvolumeclaims",
        warnings={
            "spec": "the claim is deleted when the job ends or is evicted; create it apart to keep its data"
        },
    ),
)

_BY_NAME = {(kind.group, kind.name): kind for kind in KINDS}


def group_of(api_version: str) -> str:
    return api_version.rpartition("/")[0]


def find_kind(api_version: str, name: str, rules: int = RULES) -> Kind | None:
    kind = _BY_NAME.get((group_of(api_version), name))
    return kind if kind and kind.rules <= rules else None
