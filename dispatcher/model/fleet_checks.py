"""The rules for a valid fleet, queue or node. Those that depend on what exists are checked by the engine."""

from __future__ import annotations

import re
from collections.abc import Mapping
from functools import partial

from dispatcher.model import limits
from dispatcher.model.checks import (
    check_amounts,
    check_claimed_name,
    check_duration,
    check_each,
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
from dispatcher.model.exclusive import is_exclusive
from dispatcher.model.flavors import Flavor
from dispatcher.model.fleet import ClusterSpec, FlavorQuota, Fleet, QueueSpec, ShareBy, UserLimits
from dispatcher.model.nodes import Node
from dispatcher.model.notifications import MAX_CHANNELS, SECRET_REFERENCE, Channel
from dispatcher.model.pools import MAX_POOL_NODES, MAX_POOLS, Pool, pool_of
from dispatcher.model.resources import (
    DEVICE_CLASS,
    PODS,
    Amounts,
    Capability,
    finite_limits,
)

_PASSWORD = re.compile(r"^\w+://[^/?:]*:([^/?]+)@|[?&]pass(?:word)?=([^&]+)")


def check_fleet(fleet: Fleet) -> None:
    check_size("clusters", fleet.clusters, limits.MAX_CLUSTERS)
    check_each("clusters", fleet.clusters, _check_cluster)
    check_unique("clusters", [cluster.name for cluster in fleet.clusters])
    check_size("queues", fleet.queues, limits.MAX_QUEUES)
    check_each("queues", fleet.queues, check_queue)
    check_unique("queues", [queue.name for queue in fleet.queues])
    check_size("flavors", fleet.flavors, limits.MAX_FLAVORS)
    check_each("flavors", fleet.flavors, _check_flavor)
    check_unique("flavors", [flavor.name for flavor in fleet.flavors])
    check_size("channels", fleet.channels, MAX_CHANNELS)
    check_each("channels", fleet.channels, _check_channel)
    check_unique("channels", [channel.name for channel in fleet.channels])
    check_duration("usageHalfLife", fleet.usage_half_life, zero=False)
    check_names("adminGroups", fleet.admin_groups or (), check_claimed_name)
    check_size("priorityClasses", fleet.priority_classes)
    for name, priority in fleet.priority_classes.items():
        check_key("priorityClasses", name)
        check_priority(f"priorityClasses.{name}", priority)


def check_queue(queue: QueueSpec) -> None:
    check_name("name", queue.name)
    if queue.parent:
        check_name("parent", queue.parent)
    if not queue.weight > 0:
        raise Invalid("weight", f"must be above 0, not {queue.weight:g}")
    check_range("weight", queue.weight, limits.MIN_WEIGHT, limits.MAX_WEIGHT)
    check_amounts("guarantee", queue.guarantee)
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
    check_names("namespaces", queue.namespaces, check_namespace)
    check_names("serviceAccounts", queue.service_accounts, check_key)
    check_names("kinds", queue.kinds, check_key)
    check_names("users", queue.users, check_claimed_name)
    check_names("groups", queue.groups, check_claimed_name)
    check_names("aliases", queue.aliases, partial(_check_alias, queue))


def check_node(node: Node) -> None:
    check_long_name("name", node.name)
    check_amounts("resources", node.allocatable)
    check_amounts("used", node.used)
    check_labels("labels", node.labels)
    check_size("taints", node.taints)
    for index, taint in enumerate(node.taints):
        check_key(f"taints[{index}].key", taint.key)
        check_text(f"taints[{index}].value", taint.value)


def _check_alias(queue: QueueSpec, field: str, alias: str) -> None:
    namespace, slash, name = alias.partition("/")
    if not slash:
        raise Invalid(field, f"{quoted(alias)} names no namespace; write it as NAMESPACE/NAME")
    check_long_name(field, name)
    if namespace not in queue.namespaces:
        raise Invalid(field, f"the queue does not list {quoted(namespace)}; add it to `namespaces`")


def _check_default_requests(requests: Amounts) -> None:
    check_amounts("defaultRequests", requests)
    for name in requests:
        if name == PODS or is_exclusive(name) or name.startswith(DEVICE_CLASS):
            raise Invalid(f"defaultRequests.{name}", "cannot be given to every pod; remove it")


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
    check_size(field, quotas, limits.MAX_FLAVORS)
    for name, quota in quotas.items():
        check_name(field, name)
        check_amounts(f"{field}.{name}.guarantee", quota.guarantee)
        _check_capability(f"{field}.{name}.capability", quota.capability)


def _check_max_running(field: str, most: int | None) -> None:
    if most is not None:
        check_range(field, most, 0, limits.MAX_RUNNING)


def _check_capability(field: str, capability: Capability) -> None:
    check_amounts(field, finite_limits(capability))


def _check_flavor(flavor: Flavor) -> None:
    check_name("name", flavor.name)
    check_labels("nodeSelector", flavor.node_selector)
    check_names("clusters", flavor.clusters, check_name)
    check_tolerations(flavor.tolerations)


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
    check_size("pools", cluster.pools, MAX_POOLS)
    check_each("pools", cluster.pools, _check_pool)
    check_unique("pools", [pool.name for pool in cluster.pools])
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
