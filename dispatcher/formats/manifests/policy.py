"""A queue's limits on what its jobs create, so that its token does not amount to cluster admin."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from dispatcher.formats.manifests.kinds import group_of
from dispatcher.formats.manifests.members import Member
from dispatcher.formats.parsing.raw import Field
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import QueueSpec
from dispatcher.model.secrets import KUBERNETES_SECRET_PREFIX

_SERVICE_ACCOUNT_OF_SECRET = "kubernetes.io/service-account.name"
_USERS_OWN_KEYS = frozenset({"labels", "annotations", "matchLabels", "nodeSelector"})
_APPARMOR_ANNOTATION = "container.apparmor.security.beta.kubernetes.io/"
_CONFINED = ("RuntimeDefault", "Localhost")
_SELINUX_TYPES = ("container_t", "container_init_t", "container_kvm_t", "container_engine_t")


def _sets(**harmless: tuple[object, ...]) -> Callable[[Any], bool]:
    """Makes a test of whether a mapping gives one of these keys a value that is not listed as harmless."""
    return lambda value: (
        isinstance(value, dict)
        and any(item and item not in harmless.get(key.casefold(), (item,)) for key, item in value.items())
    )


def _lifts_apparmor(annotations: Any) -> bool:
    return isinstance(annotations, dict) and any(
        key.startswith(_APPARMOR_ANNOTATION) and value == "unconfined" for key, value in annotations.items()
    )


# For each key, a test of whether its value gives access to the host. Keys are in lower case, since some
# controllers ignore letter case in JSON.
_HOST_ACCESS: dict[str, Callable[[Any], bool]] = {
    "hostpath": lambda value: value is not None,
    "hostnetwork": bool,
    "hostpid": bool,
    "hostipc": bool,
    "hostport": bool,
    "hostprocess": bool,
    "adminaccess": bool,  # A claim with it gets devices that other jobs are using.
    "privileged": bool,
    "nodename": bool,
    "externalips": bool,
    "capabilities": _sets(add=(["NET_BIND_SERVICE"],)),
    "procmount": lambda value: value not in (None, "Default"),
    "seccompprofile": _sets(type=_CONFINED),
    "apparmorprofile": _sets(type=_CONFINED),
    "annotations": _lifts_apparmor,
    "selinuxoptions": _sets(type=_SELINUX_TYPES, user=(), role=()),
    # The kubelet makes a probe's or a hook's call, from the host's network.
    "httpget": _sets(host=()),
    "tcpsocket": _sets(host=()),
}


def check_member(member: Member, default_namespace: str, queue: QueueSpec) -> None:
    body = member.body
    with member.blamed():
        if member.kind is None and not _kind_spellings(member).intersection(queue.kinds):
            raise _refusal(
                field=body["kind"].name,
                queue=queue,
                what=f"the kind {quoted(member.kind_name)}",
                cure="add it to `kinds`",
            )
        check_namespace(body.at("metadata.namespace").name, member.namespace or default_namespace, queue)
        if member.api_version == "v1" and member.kind_name in ("Secret", "ConfigMap"):
            # Kubernetes fills such a Secret with the account's token.
            _check_service_account(body.at("metadata.annotations")[_SERVICE_ACCOUNT_OF_SECRET], queue)
        else:
            check_access(body, queue)


def check_namespace(field: str, namespace: str, queue: QueueSpec) -> None:
    if namespace not in queue.namespaces:
        raise _refusal(
            field=field, queue=queue, what=f"the namespace {quoted(namespace)}", cure="add it to `namespaces`"
        )


def check_access(body: Field, queue: QueueSpec) -> None:
    """Refuses host access and service accounts that the queue does not allow.

    It looks at every field, since controllers copy settings into pods from outside their templates.
    """
    for key, field in _fields(body):
        if KUBERNETES_SECRET_PREFIX in key or (
            isinstance(field.value, str) and KUBERNETES_SECRET_PREFIX in field.value
        ):
            raise field.invalid("names the Secret of another job; list your own secrets under `secrets`")
        # Spark's settings are keys with dots, such as spark.kubernetes.driver.volumes.hostPath.*.
        setting = key.split(".") if key.startswith("spark.kubernetes.") else [""]
        on_host = "hostpath" in setting or (key in _HOST_ACCESS and _HOST_ACCESS[key](field.value))
        if key in ("serviceaccountname", "serviceaccount") or setting[-1] == "serviceaccountname":
            _check_service_account(field, queue)
        elif on_host and not queue.privileged:
            raise _refusal(
                field=field.name, queue=queue, what="access to the host", cure="set `privileged: true`"
            )


def _fields(field: Field) -> Iterator[tuple[str, Field]]:
    if isinstance(field.value, list):
        for item in field:
            yield from _fields(item)
    elif isinstance(field.value, dict):
        for key, child in field.items():
            yield key.casefold(), child
            if key not in _USERS_OWN_KEYS or not _is_flat(child.value):
                yield from _fields(child)


def _is_flat(value: object) -> bool:
    return isinstance(value, dict) and all(isinstance(item, str) for item in value.values())


def _check_service_account(field: Field, queue: QueueSpec) -> None:
    if field and field.value not in queue.service_accounts:
        what = f"the service account {quoted(str(field.value))}"
        raise _refusal(field=field.name, queue=queue, what=what, cure="add it to `serviceAccounts`")


def _kind_spellings(member: Member) -> set[str]:
    kind, group = member.kind_name, group_of(member.api_version)
    return {kind, f"{kind}.{group}", f"{group}/{kind}", f"{member.api_version}/{kind}"}


def _refusal(field: str, queue: QueueSpec, what: str, cure: str) -> Invalid:
    return Invalid(
        field,
        f"the queue {quoted(queue.name)} does not allow {what}; remove it, or ask an admin to {cure} there",
    )
