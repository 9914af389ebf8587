"""The rules for a valid job, node or fleet, whether it comes from a file or the API.

Each check raises `Invalid`, and names the field as files spell it. Rules that depend on the rest of the fleet
are checked by the engine.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import lru_cache, partial
from itertools import chain
from typing import TypeVar

from dispatcher.model import limits
from dispatcher.model.errors import Invalid
from dispatcher.model.exclusive import is_exclusive
from dispatcher.model.flavors import Flavor
from dispatcher.model.fleet import ClusterSpec, FlavorQuota, Fleet, QueueSpec, ShareBy, UserLimits
from dispatcher.model.matrix import Matrix
from dispatcher.model.nodes import Node, NodeFilter, Toleration
from dispatcher.model.notifications import MAX_CHANNELS, MAX_NOTIFY_IN_JOB, SECRET_REFERENCE, Channel
from dispatcher.model.pools import MAX_POOL_NODES, MAX_POOLS, Pool, pool_of
from dispatcher.model.resources import (
    DEVICE_CLASS,
    MAX_AMOUNT,
    PODS,
    Amounts,
    Capability,
    finite_limits,
    format_amount,
)
from dispatcher.model.secrets import MAX_SECRETS_IN_JOB, check_secret_name
from dispatcher.model.specs import JobSpec, PodSet

_Entry = TypeVar("_Entry")

# The range is combining accents, since macOS stores a letter and its accent apart.
_NAME = re.compile(r"\w[\w.@\u0300-\u036f-]*")
_NAMESPACE = re.compile(r"[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?")
_KEY = re.compile(rf"[^\s=]{{1,{limits.MAX_KEY_LENGTH}}}")
_PASSWORD = re.compile(r"^\w+://[^/?:]*:([^/?]+)@|[?&]pass(?:word)?=([^&]+)")
_NOT_TEXT = re.compile(r"[\0\ud800-\udfff]")

# One call may repeat a few names thousands of times, so their checks are cached. Only names that pass are
# kept, and those are short, so the cache stays small.
_remembered = lru_cache(maxsize=4096)


def quoted(text: str) -> str:
    """Quotes a user's text for a message, shortened and with control characters escaped."""
    return repr(text) if len(text) <= 70 else f"{text[:60]!r}..."


@_remembered
def check_name(field: str, name: str) -> None:
    """Checks the name of a cluster, queue, flavor, pod set or token. It must be safe as a file name."""
    if not _NAME.fullmatch(name):
        raise Invalid(
            field,
            f"{quoted(name)} is not a valid name; use letters, digits, '_', '-', '.' and '@', "
            "without spaces, and start with a letter or a digit",
        )
    if len(name.encode()) > limits.MAX_NAME_BYTES:
        raise Invalid(field, f"{quoted(name)} is too long; the limit is {limits.MAX_NAME_BYTES} bytes")


def check_text(field: str, text: str, most_bytes: int = limits.MAX_VALUE_BYTES) -> int:
    """Checks the text, and returns its size in bytes."""
    if found := _NOT_TEXT.search(text):
        raise Invalid(field, f"holds {found[0]!r}, which is not a character of text; remove it")
    size = len(text.encode())
    if size > most_bytes:
        raise Invalid(field, f"is {size:,} bytes long; shorten it to the limit of {most_bytes:,}")
    return size


def check_priority(field: str, priority: int) -> None:
    check_range(field, priority, limits.MIN_PRIORITY, limits.MAX_PRIORITY)


def check_range(field: str, number: float, least: float, most: float) -> None:
    if not least <= number <= most:  # This form of the comparison refuses NaN too.
        raise Invalid(field, f"must be between {least:,} and {most:,}, not {number}")


def check_duration(field: str, seconds: float | None, *, zero: bool = True) -> None:
    if seconds is None:
        return
    if not 0 <= seconds <= limits.MAX_DURATION:
        raise Invalid(field, f"must be a duration of 0 to {limits.MAX_DURATION // 86_400:,} days")
    if not (seconds or zero):
        raise Invalid(field, "must be longer than 0; leave it out for the default")


def check_job(spec: JobSpec) -> None:
    check_long_name("name", spec.name)
    check_name("queue", spec.queue)
    check_priority("priority", spec.priority)
    _check_pods(spec)
    if spec.clusters or spec.prefer_clusters:
        _check_names("clusters", spec.clusters, check_name)
        _check_names("preferClusters", spec.prefer_clusters, check_name)
    if spec.flavors:
        _check_job_flavors(spec.flavors)
    if spec.secrets or spec.notify:
        _check_secrets_and_notify(spec)
    check_duration("timeLimit", spec.time_limit, zero=False)
    check_duration("grace", spec.grace)
    check_duration("requeueAfterLost", spec.requeue_after_lost)
    check_range("retries", spec.retries, 0, limits.MAX_RETRIES)
    _check_labels("labels", spec.labels)
    if spec.copies is not None:
        check_range("copies", spec.copies, 1, limits.MAX_JOBS_IN_CALL)
    if spec.after or spec.matrix or spec.max_running is not None:
        _check_pipeline(spec)
    if spec.same_domain:
        _check_key("sameDomain", spec.same_domain)
    if spec.prefer_domain:
        _check_key("preferDomain", spec.prefer_domain)
    if spec.namespace:
        _check_namespace("namespace", spec.namespace)
    if spec.priority_class:
        _check_key("priorityClassName", spec.priority_class)
    if spec.working_directory:
        check_text("workingDirectory", spec.working_directory)
    if spec.interactive:
        _check_interactive(spec)
    _check_files(spec)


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
    _check_size("outputs", spec.outputs, limits.MAX_OUTPUT_PATHS)
    for index, path in enumerate(spec.outputs):
        check_text(field := f"outputs[{index}]", path, limits.MAX_PATH_BYTES)
        if not path or path.startswith(("/", "~/")) or ".." in path.split("/") or not path.isprintable():
            raise Invalid(
                field,
                f"{quoted(path)} is not within the pod's working directory; give a path such as `results`",
            )
        if "*" in path:
            raise Invalid(field, f"{quoted(path)} is a pattern; name a file or a folder, or `.` for all")


def check_job_text(size: int) -> None:
    if size > limits.MAX_JOB_TEXT_BYTES:
        raise Invalid(
            "",
            f"the job's commands, variables, templates and manifests take {size:,} bytes, over the limit of "
            f"{limits.MAX_JOB_TEXT_BYTES:,}; keep large data in a file or an image",
        )


def check_node(node: Node) -> None:
    check_long_name("name", node.name)
    _check_amounts("resources", node.allocatable)
    _check_amounts("used", node.used)
    _check_labels("labels", node.labels)
    _check_size("taints", node.taints)
    for index, taint in enumerate(node.taints):
        _check_key(f"taints[{index}].key", taint.key)
        check_text(f"taints[{index}].value", taint.value)


def check_fleet(fleet: Fleet) -> None:
    _check_size("clusters", fleet.clusters, limits.MAX_CLUSTERS)
    _check_each("clusters", fleet.clusters, _check_cluster)
    _check_unique("clusters", [cluster.name for cluster in fleet.clusters])
    _check_size("queues", fleet.queues, limits.MAX_QUEUES)
    _check_each("queues", fleet.queues, check_queue)
    _check_unique("queues", [queue.name for queue in fleet.queues])
    _check_size("flavors", fleet.flavors, limits.MAX_FLAVORS)
    _check_each("flavors", fleet.flavors, _check_flavor)
    _check_unique("flavors", [flavor.name for flavor in fleet.flavors])
    _check_size("channels", fleet.channels, MAX_CHANNELS)
    _check_each("channels", fleet.channels, _check_channel)
    _check_unique("channels", [channel.name for channel in fleet.channels])
    check_duration("usageHalfLife", fleet.usage_half_life, zero=False)
    _check_names("adminGroups", fleet.admin_groups or (), check_claimed_name)
    _check_size("priorityClasses", fleet.priority_classes)
    for name, priority in fleet.priority_classes.items():
        _check_key("priorityClasses", name)
        check_priority(f"priorityClasses.{name}", priority)


def check_queue(queue: QueueSpec) -> None:
    check_name("name", queue.name)
    if queue.parent:
        check_name("parent", queue.parent)
    if not queue.weight > 0:
        raise Invalid("weight", f"must be above 0, not {queue.weight:g}")
    check_range("weight", queue.weight, limits.MIN_WEIGHT, limits.MAX_WEIGHT)
    _check_amounts("guarantee", queue.guarantee)
    _check_capability("capability", queue.capability)
    _check_flavor_quotas("flavors", queue.flavors)
    _check_max_running("maxRunning", queue.max_running)
    _check_user_limits(queue)
    _check_default_requests(queue.default_requests)
    check_duration("minRuntime", queue.min_runtime)
    check_duration("reclaimFreelyFor", queue.reclaim_freely_for)
    check_duration("maxTimeLimit", queue.max_time_limit, zero=False)
    check_duration("idleLimit", queue.idle_limit, zero=False)
    if queue.max_priority is not None:
        check_priority("maxPriority", queue.max_priority)
    if not queue.namespaces:
        raise Invalid("namespaces", "is empty; list at least one, or leave it out for [default]")
    _check_names("namespaces", queue.namespaces, _check_namespace)
    _check_names("serviceAccounts", queue.service_accounts, _check_key)
    _check_names("kinds", queue.kinds, _check_key)
    _check_names("users", queue.users, check_claimed_name)
    _check_names("groups", queue.groups, check_claimed_name)
    _check_names("aliases", queue.aliases, partial(_check_alias, queue))


def _check_alias(queue: QueueSpec, field: str, alias: str) -> None:
    namespace, slash, name = alias.partition("/")
    if not slash:
        raise Invalid(field, f"{quoted(alias)} names no namespace; write it as NAMESPACE/NAME")
    check_long_name(field, name)
    if namespace not in queue.namespaces:
        raise Invalid(field, f"the queue does not list {quoted(namespace)}; add it to `namespaces`")


def _check_default_requests(requests: Amounts) -> None:
    _check_amounts("defaultRequests", requests)
    for name in requests:
        if name == PODS or is_exclusive(name) or name.startswith(DEVICE_CLASS):
            raise Invalid(f"defaultRequests.{name}", "cannot be given to every pod; remove it")


def _check_pipeline(spec: JobSpec) -> None:
    _check_size("after", spec.after, limits.MAX_DEPENDENCIES)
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
    _check_size("matrix", matrix.axes)
    if empty := next((axis for axis in matrix.axes if not axis.values), None):
        raise Invalid("matrix", f"{quoted(empty.name)} has no values; list at least one")
    if (copies := matrix.size) > limits.MAX_JOBS_IN_CALL:
        made = f"{copies:,}" if copies < 10**15 else "far too many"
        raise Invalid("matrix", f"makes {made} jobs; split it, the limit is {limits.MAX_JOBS_IN_CALL:,}")
    _check_size("matrix", names := matrix.names)
    for name in names:
        _check_key("matrix", name)
    if len(set(names)) < len(names):
        raise Invalid("matrix", "has a variable twice; list each once")
    variables = chain(
        ((axis.name, value) for axis in matrix.axes for value in axis.values),
        (variable for row in matrix.rows for variable in row.values.items()),
    )
    size = sum(check_text(f"matrix.{k}", f"{k}={v}", limits.MAX_ARGUMENT_BYTES) for k, v in variables)
    if size > limits.MAX_JOB_TEXT_BYTES:
        raise Invalid("matrix", f"takes {size:,} bytes; split it, the limit is {limits.MAX_JOB_TEXT_BYTES:,}")


def _check_user_limits(queue: QueueSpec) -> None:
    if queue.per_user != UserLimits() and queue.share_by != ShareBy.USER:
        raise Invalid("perUser", "applies only to a queue that is shared by user; add `shareBy: user`")
    _check_capability("perUser.capability", queue.per_user.capability)
    _check_max_running("perUser.maxRunning", queue.per_user.max_running)
    _check_flavor_quotas("perUser.flavors", queue.per_user.flavors)
    for name, quota in queue.per_user.flavors.items():
        if quota.guarantee:
            raise Invalid(
                f"perUser.flavors.{name}.guarantee",
                "cannot be given to each user; move it under the queue's own `flavors`",
            )


def _check_flavor_quotas(field: str, quotas: Mapping[str, FlavorQuota]) -> None:
    _check_size(field, quotas, limits.MAX_FLAVORS)
    for name, quota in quotas.items():
        check_name(field, name)
        _check_amounts(f"{field}.{name}.guarantee", quota.guarantee)
        _check_capability(f"{field}.{name}.capability", quota.capability)


def _check_max_running(field: str, most: int | None) -> None:
    if most is not None:
        check_range(field, most, 0, limits.MAX_RUNNING)


def _check_flavor(flavor: Flavor) -> None:
    check_name("name", flavor.name)
    _check_labels("nodeSelector", flavor.node_selector)
    _check_names("clusters", flavor.clusters, check_name)
    _check_tolerations(flavor.tolerations)


def _check_job_flavors(names: Sequence[str]) -> None:
    _check_size("flavors", names, limits.MAX_FLAVORS)
    for index, name in enumerate(names):
        check_name(f"flavors[{index}]", name)
        if name in names[:index]:
            raise Invalid(f"flavors[{index}]", f"{quoted(name)} is repeated; list each flavor once")


def _check_secrets_and_notify(spec: JobSpec) -> None:
    _check_size("secrets", spec.secrets, MAX_SECRETS_IN_JOB)
    in_matrix = spec.matrix.names if spec.matrix else ()
    for index, name in enumerate(spec.secrets):
        check_secret_name(f"secrets[{index}]", name)
        if name in spec.secrets[:index]:
            raise Invalid(f"secrets[{index}]", f"{name} is repeated; list each secret once")
        if name in in_matrix or any(name in pods.env for pods in spec.pod_sets):
            other = "matrix" if name in in_matrix else "env"
            raise Invalid(f"secrets[{index}]", f"{name} is in `{other}` too; keep one of the two")
    _check_size("notify", spec.notify, MAX_NOTIFY_IN_JOB)
    for index, each in enumerate(spec.notify):
        check_name(f"notify[{index}].channel", each.channel)


def _check_channel(channel: Channel) -> None:
    """No error quotes the URL, in case it holds a credential."""
    check_name("name", channel.name)
    check_text("url", channel.url)
    if not ("://" in channel.url or channel.secrets):
        raise Invalid("url", "is not a URL; write one such as jsons://HOST/PATH, or $(NAME) for a secret")
    password = _PASSWORD.search(channel.url)
    if password and not SECRET_REFERENCE.fullmatch(password[1] or password[2]):
        raise Invalid(
            "url", "holds a password; store that with `dispatcher secret set NAME`, and write $(NAME) for it"
        )


def _check_cluster(cluster: ClusterSpec) -> None:
    check_name("name", cluster.name)
    check_range("cost", cluster.cost, 0, limits.MAX_COST)
    check_duration("startTimeout", cluster.start_timeout, zero=False)
    _check_size("pools", cluster.pools, MAX_POOLS)
    _check_each("pools", cluster.pools, _check_pool)
    _check_unique("pools", [pool.name for pool in cluster.pools])
    for index, pool in enumerate(cluster.pools):
        if (other := pool_of(cluster.pools, pool.node(pool.name))) and other is not pool:
            raise Invalid(
                f"pools[{index}].labels",
                f"do not tell its nodes from those of pool {quoted(other.name)}; add one that does",
            )
    if (nodes := sum(pool.max for pool in cluster.pools)) > MAX_POOL_NODES:
        raise Invalid("pools", f"may have {nodes:,} nodes in all; the limit is {MAX_POOL_NODES:,}")


def _check_pool(pool: Pool) -> None:
    check_name("name", pool.name)
    check_range("max", pool.max, 0, MAX_POOL_NODES)
    if not pool.resources:
        raise Invalid("resources", "is empty; say what one node has, as in {cpu: 8, memory: 30Gi}")
    check_node(Node(pool.name, pool.resources, labels=pool.labels, taints=pool.taints))
    check_duration("provisionTime", pool.provision_time)
    check_duration("provisionTimeout", pool.provision_timeout, zero=False)
    check_duration("scaleDownAfter", pool.scale_down_after)
    if pool.timeout <= pool.provision_time:
        raise Invalid("provisionTimeout", "must be longer than provisionTime, or no node would come in time")


def _check_pods(spec: JobSpec) -> None:
    if not spec.pod_sets:
        raise Invalid("podSets", "is empty; a job needs at least one pod set")
    _check_size("podSets", spec.pod_sets, limits.MAX_POD_SETS)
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
        _check_unique("podSets", [pod_set.name for pod_set in spec.pod_sets])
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
    _check_amounts("requests", pods.requests)
    if pods.requests[PODS] > 1:
        raise Invalid("requests.pods", "every pod takes exactly one; give the number of pods as `count`")
    size = _check_filter(pods.filter)
    if pods.image:
        size += check_text("image", pods.image)
    if pods.template:
        size += check_text("template", pods.template, limits.MAX_JOB_TEXT_BYTES)
    for index, argument in enumerate(pods.command):
        size += 1 + check_text(f"command[{index}]", argument, limits.MAX_ARGUMENT_BYTES)
    _check_size("env", pods.env)
    for name, value in pods.env.items():
        _check_key("env", name)
        size += check_text(f"env.{name}", f"{name}={value}", limits.MAX_ARGUMENT_BYTES)
    return size


def _check_domains(pods: PodSet, min_available: int | None) -> None:
    for field, label in (("sameDomain", pods.same_domain), ("preferDomain", pods.prefer_domain)):
        if label:
            _check_key(field, label)
    if not (pods.slice_domain or pods.slice_size or pods.exclusive_slices):
        return
    if not pods.slice_domain:
        raise Invalid("sliceDomain", "is required for slices; name the node label that each slice keeps to")
    _check_key("sliceDomain", pods.slice_domain)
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
    _check_labels("nodeSelector", dict(rules.selector))
    _check_tolerations(rules.tolerations)
    requirements = [requirement for term in rules.affinity for requirement in term]
    _check_size("affinity", rules.affinity)
    _check_size("affinity", requirements)
    for requirement in requirements:
        _check_key("affinity", requirement.key)
    return sum(1 + check_text("affinity", value) for each in requirements for value in each.values)


def _check_tolerations(tolerations: Sequence[Toleration]) -> None:
    _check_size("tolerations", tolerations)
    for index, toleration in enumerate(tolerations):
        if toleration.key:
            _check_key(f"tolerations[{index}].key", toleration.key)
        check_text(f"tolerations[{index}].value", toleration.value or "")


def _check_capability(field: str, capability: Capability) -> None:
    _check_amounts(field, finite_limits(capability))


def _check_amounts(field: str, amounts: Amounts) -> None:
    _check_size(field, amounts, limits.MAX_RESOURCES)
    for resource, amount in amounts.items():
        _check_key(field, resource)
        if not 0 <= amount <= MAX_AMOUNT:
            raise Invalid(
                f"{field}.{resource}", f"must be between 0 and {format_amount(resource, MAX_AMOUNT)}"
            )


def _check_labels(field: str, labels: Mapping[str, str]) -> None:
    _check_size(field, labels)
    for key, value in labels.items():
        _check_key(field, key)
        check_text(f"{field}.{key}", value)


@_remembered
def _check_key(field: str, key: str) -> None:
    if not (_KEY.fullmatch(key) and key.isprintable()):
        raise Invalid(
            field,
            f"{quoted(key)} is not a valid name; use 1 to {limits.MAX_KEY_LENGTH} printable characters, "
            "without spaces or '='",
        )


def check_claimed_name(field: str, name: str) -> None:
    """Checks a name that a sign-on provider gives to a person or a group, such as `/ml/Vision Team`."""
    if not (0 < len(name) <= 255 and name.isprintable() and name == name.strip()):
        raise Invalid(
            field,
            f"{quoted(name)} is not a valid name; use 1 to 255 printable characters, without outer spaces",
        )


def check_long_name(field: str, name: str) -> None:
    if len(name) > limits.MAX_LONG_NAME_LENGTH:
        raise Invalid(field, f"is too long; the limit is {limits.MAX_LONG_NAME_LENGTH} characters")
    if not name or not name.isprintable() or "/" in name or name[0] in "-. " or name[-1] == " ":
        raise Invalid(
            field,
            f"{quoted(name)} is not a valid name; start with a letter or a digit, "
            "and use no '/', control character or trailing space",
        )


def _check_namespace(field: str, name: str) -> None:
    if not _NAMESPACE.fullmatch(name):
        raise Invalid(
            field, f"{quoted(name)} is not a valid namespace; use up to 63 lower-case letters, digits and '-'"
        )


def _check_names(field: str, names: Sequence[str], check: Callable[[str, str], None]) -> None:
    _check_size(field, names)
    for index, name in enumerate(names):
        check(f"{field}[{index}]", name)


def _check_size(field: str, entries: Collection[object], most: int = limits.MAX_ENTRIES) -> None:
    if len(entries) > most:
        raise Invalid(field, f"has {len(entries):,} entries; the limit is {most:,}")


def _check_each(field: str, entries: Iterable[_Entry], check: Callable[[_Entry], None]) -> None:
    for index, entry in enumerate(entries):
        try:
            check(entry)
        except Invalid as error:
            raise error.within(f"{field}[{index}]") from None


def _check_unique(field: str, names: Iterable[str]) -> None:
    first: dict[str, int] = {}
    for index, name in enumerate(names):
        # Names become file names, and some file systems ignore letter case.
        earlier = first.setdefault(name.casefold(), index)
        if earlier != index:
            raise Invalid(
                f"{field}[{index}].name",
                f"{quoted(name)} repeats the name of {field}[{earlier}]; give each a name of its own",
            )
