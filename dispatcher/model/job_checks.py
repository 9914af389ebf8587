"""The rules for a valid job. Those that depend on the fleet are checked by the engine."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import chain

from dispatcher.model import limits
from dispatcher.model.checks import (
    check_amounts,
    check_duration,
    check_key,
    check_labels,
    check_long_name,
    check_name,
    check_names,
    check_namespace,
    check_priority,
    check_range,
    check_size,
    check_text,
    check_tolerations,
    check_unique,
    quoted,
)
from dispatcher.model.errors import Invalid
from dispatcher.model.matrix import Matrix
from dispatcher.model.nodes import NodeFilter
from dispatcher.model.notifications import MAX_NOTIFY_IN_JOB
from dispatcher.model.resources import (
    PODS,
)
from dispatcher.model.secrets import MAX_SECRETS_IN_JOB, check_secret_name
from dispatcher.model.specs import JobSpec, PodSet


def check_job(spec: JobSpec) -> None:
    check_long_name("name", spec.name)
    check_name("queue", spec.queue)
    check_priority("priority", spec.priority)
    _check_pods(spec)
    if spec.clusters or spec.prefer_clusters:
        check_names("clusters", spec.clusters, check_name)
        check_names("preferClusters", spec.prefer_clusters, check_name)
    if spec.flavors:
        _check_job_flavors(spec.flavors)
    if spec.secrets or spec.notify:
        _check_secrets_and_notify(spec)
    check_duration("timeLimit", spec.time_limit, zero=False)
    check_duration("grace", spec.grace)
    check_duration("requeueAfterLost", spec.requeue_after_lost)
    check_range("retries", spec.retries, 0, limits.MAX_RETRIES)
    check_labels("labels", spec.labels)
    if spec.copies is not None:
        check_range("copies", spec.copies, 1, limits.MAX_JOBS_IN_CALL)
    if spec.after or spec.matrix or spec.max_running is not None:
        _check_pipeline(spec)
    if spec.same_domain:
        check_key("sameDomain", spec.same_domain)
    if spec.prefer_domain:
        check_key("preferDomain", spec.prefer_domain)
    if spec.namespace:
        check_namespace("namespace", spec.namespace)
    if spec.priority_class:
        check_key("priorityClassName", spec.priority_class)
    if spec.working_directory:
        check_text("workingDirectory", spec.working_directory)
    if spec.interactive:
        _check_interactive(spec)
    _check_files(spec)


def check_job_text(size: int) -> None:
    if size > limits.MAX_JOB_TEXT_BYTES:
        raise Invalid(
            "",
            f"the job's commands, variables, templates and manifests take {size:,} bytes, over the limit of "
            f"{limits.MAX_JOB_TEXT_BYTES:,}; keep large data in a file or an image",
        )


def _check_pods(spec: JobSpec) -> None:
    if not spec.pod_sets:
        raise Invalid("podSets", "is empty; a job needs at least one pod set")
    check_size("podSets", spec.pod_sets, limits.MAX_POD_SETS)
    pods = text = 0
    for index, pod_set in enumerate(spec.pod_sets):
        try:
            text += _check_pod_set(pod_set)
            _check_domains(pod_set, spec.min_available)
        except Invalid as error:
            raise error.within(f"podSets[{index}]") from None
        pods += pod_set.count
    for manifest in spec.manifests:
        text += check_text("manifests", manifest, limits.MAX_JOB_TEXT_BYTES)
    if len(spec.pod_sets) > 1:
        check_unique("podSets", [pod_set.name for pod_set in spec.pod_sets])
    if pods > limits.MAX_PODS_IN_JOB:
        raise Invalid("podSets", f"has {pods:,} pods; split the job, the limit is {limits.MAX_PODS_IN_JOB:,}")
    if spec.min_available is not None and not 1 <= spec.min_available <= pods:
        raise Invalid(
            "minAvailable", f"must be between 1 and the job's {pods} pods, not {spec.min_available}"
        )
    check_job_text(text)


def _check_pod_set(pods: PodSet) -> int:
    """Returns the size of its text in bytes, which counts towards the job's limit."""
    check_name("name", pods.name)
    check_range("count", pods.count, 1, limits.MAX_PODS_IN_JOB)
    if pods.min is not None and not 0 <= pods.min <= pods.count:
        raise Invalid("min", f"must be between 0 and the set's count of {pods.count}, not {pods.min}")
    check_priority("priority", pods.priority)
    check_amounts("requests", pods.requests)
    if pods.requests[PODS] > 1:
        raise Invalid("requests.pods", "every pod takes exactly one; give the number of pods as `count`")
    size = _check_filter(pods.filter)
    if pods.image:
        size += check_text("image", pods.image)
    if pods.template:
        size += check_text("template", pods.template, limits.MAX_JOB_TEXT_BYTES)
    for index, argument in enumerate(pods.command):
        size += 1 + check_text(f"command[{index}]", argument, limits.MAX_ARGUMENT_BYTES)
    check_size("env", pods.env)
    for name, value in pods.env.items():
        check_key("env", name)
        size += check_text(f"env.{name}", f"{name}={value}", limits.MAX_ARGUMENT_BYTES)
    return size


def _check_domains(pods: PodSet, min_available: int | None) -> None:
    for field, label in (("sameDomain", pods.same_domain), ("preferDomain", pods.prefer_domain)):
        if label:
            check_key(field, label)
    if not (pods.slice_domain or pods.slice_size or pods.exclusive_slices):
        return
    if not pods.slice_domain:
        raise Invalid("sliceDomain", "is required for slices; name the node label that each slice keeps to")
    check_key("sliceDomain", pods.slice_domain)
    if pods.slice_size < 1 or pods.count % pods.slice_size:
        raise Invalid(
            "sliceSize", f"must divide the set's count of {pods.count}, which {pods.slice_size} does not"
        )
    if pods.min != pods.count and (pods.min is not None or min_available is not None):
        raise Invalid("min", f"must be {pods.count}, since a set with slices starts whole")


def _check_filter(rules: NodeFilter) -> int:
    """Returns the size of its text in bytes, which counts towards the job's limit."""
    if not (rules.selector or rules.tolerations or rules.affinity):
        return 0
    check_labels("nodeSelector", dict(rules.selector))
    check_tolerations(rules.tolerations)
    requirements = [requirement for term in rules.affinity for requirement in term]
    check_size("affinity", rules.affinity)
    check_size("affinity", requirements)
    for requirement in requirements:
        check_key("affinity", requirement.key)
    return sum(1 + check_text("affinity", value) for each in requirements for value in each.values)


def _check_job_flavors(names: Sequence[str]) -> None:
    check_size("flavors", names, limits.MAX_FLAVORS)
    for index, name in enumerate(names):
        check_name(f"flavors[{index}]", name)
        if name in names[:index]:
            raise Invalid(f"flavors[{index}]", f"{quoted(name)} is repeated; list each flavor once")


def _check_secrets_and_notify(spec: JobSpec) -> None:
    check_size("secrets", spec.secrets, MAX_SECRETS_IN_JOB)
    in_matrix = spec.matrix.names if spec.matrix else ()
    for index, name in enumerate(spec.secrets):
        check_secret_name(f"secrets[{index}]", name)
        if name in spec.secrets[:index]:
            raise Invalid(f"secrets[{index}]", f"{name} is repeated; list each secret once")
        if name in in_matrix or any(name in pods.env for pods in spec.pod_sets):
            other = "matrix" if name in in_matrix else "env"
            raise Invalid(f"secrets[{index}]", f"{name} is in `{other}` too; keep one of the two")
    check_size("notify", spec.notify, MAX_NOTIFY_IN_JOB)
    for index, each in enumerate(spec.notify):
        check_name(f"notify[{index}].channel", each.channel)


def _check_pipeline(spec: JobSpec) -> None:
    check_size("after", spec.after, limits.MAX_DEPENDENCIES)
    for index, dependency in enumerate(spec.after):
        if not check_text(f"after[{index}]", dependency.job):
            raise Invalid(f"after[{index}]", "is empty; give the name or id of a job or a sweep")
    if spec.matrix:
        if spec.copies is not None:
            raise Invalid("copies", "cannot go with `matrix`; to repeat each copy, add a key such as `seed`")
        _check_matrix(spec.matrix)
    if spec.max_running is not None:
        if not spec.is_sweep:
            raise Invalid(
                "maxRunning", "limits the copies of a sweep; add `copies` or `matrix`, or remove it"
            )
        check_range("maxRunning", spec.max_running, 1, limits.MAX_RUNNING)


def _check_matrix(matrix: Matrix) -> None:
    if bool(matrix.axes) == bool(matrix.rows):
        raise Invalid("matrix", "must have either variables with their values, or a list of mappings")
    check_size("matrix", matrix.axes)
    if empty := next((axis for axis in matrix.axes if not axis.values), None):
        raise Invalid("matrix", f"{quoted(empty.name)} has no values; list at least one")
    if (copies := matrix.size) > limits.MAX_JOBS_IN_CALL:
        made = f"{copies:,}" if copies < 10**15 else "far too many"
        raise Invalid("matrix", f"makes {made} jobs; split it, the limit is {limits.MAX_JOBS_IN_CALL:,}")
    check_size("matrix", names := matrix.names)
    for name in names:
        check_key("matrix", name)
    if len(set(names)) < len(names):
        raise Invalid("matrix", "has a variable twice; list each once")
    variables = chain(
        ((axis.name, value) for axis in matrix.axes for value in axis.values),
        (variable for row in matrix.rows for variable in row.values.items()),
    )
    size = sum(check_text(f"matrix.{k}", f"{k}={v}", limits.MAX_ARGUMENT_BYTES) for k, v in variables)
    if size > limits.MAX_JOB_TEXT_BYTES:
        raise Invalid("matrix", f"takes {size:,} bytes; split it, the limit is {limits.MAX_JOB_TEXT_BYTES:,}")


def _check_interactive(spec: JobSpec) -> None:
    if spec.retries:
        raise Invalid(
            "retries", "an interactive job ends with its command, and is not tried again; remove it"
        )
    if spec.is_sweep or spec.manifests or any(pods.template for pods in spec.pod_sets):
        raise Invalid("interactive", "cannot go with a sweep, manifests or pod templates")


def _check_files(spec: JobSpec) -> None:
    if not spec.has_files and spec.save_timeout is None:
        return
    check_text("upload", spec.upload)
    check_duration("saveTimeout", spec.save_timeout, zero=False)
    check_size("outputs", spec.outputs, limits.MAX_OUTPUT_PATHS)
    for index, path in enumerate(spec.outputs):
        check_text(field := f"outputs[{index}]", path, limits.MAX_PATH_BYTES)
        if not path or path.startswith(("/", "~/")) or ".." in path.split("/") or not path.isprintable():
            raise Invalid(
                field,
                f"{quoted(path)} is not within the pod's working directory; give a path such as `results`",
            )
        if "*" in path:
            raise Invalid(field, f"{quoted(path)} is a pattern; name a file or a folder, or `.` for all")
