"""The fields of a job that only some agents know, and the features by which an agent says so.

An agent drops a field that was added after its release, and would run the job without it. So a job
that sets such a field needs its feature, and goes only to clusters whose agents have declared it.
A feature travels as one of a job's `needs` and one of a cluster's `offers`.
"""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass

from dispatcher.model.exclusive import is_exclusive
from dispatcher.model.nodes import CLAIM_LABELS
from dispatcher.model.resources import DEVICE_CLASS
from dispatcher.model.specs import Backend, JobSpec, PodSet, Terms

_PREFIX = "agent feature "
GPU_OFFER = "local gpu "  # A local agent offers this, followed by the index, for each of its GPUs.
# It offers this, followed by the id, for each attempt whose pods an older agent started.
FIXED_LIMIT_OFFER = "local fixed time limit "
_DEFAULT_JOB, _DEFAULT_POD_SET = JobSpec("", ()), PodSet("")


@dataclass(frozen=True, slots=True)
class Feature:
    name: str  # Agents send it and the database stores it, so it never changes.
    backends: tuple[Backend, ...] = tuple(Backend)  # Those that act on the field.


# Commands in pods, and connections to their ports. An agent may be told to refuse them.
EXEC = Feature("exec")
FILES = Feature("files")
INTERACTIVE_NEED = _PREFIX + EXEC.name

# A new field that an agent must act on gets a line here, such as `"pod_sets.ports": Feature("ports")`.
# The key is an attribute of `JobSpec`, or `pod_sets.` and an attribute of `PodSet`.
FEATURES: dict[str, Feature] = {
    "secrets": Feature("secrets"),
    "interactive": EXEC,
    "manifest_rules": Feature("manifest-rules-1", (Backend.KUBERNETES,)),
    "upload": FILES,
    "outputs": FILES,
}
# No job needs this one. Without it, a Kubernetes cluster's tainted nodes take only jobs that tolerate them.
FLAVOR_TOLERATIONS = Feature("flavor-tolerations", (Backend.KUBERNETES,))
GPU_CORDONS = Feature("gpu-cordons", (Backend.LOCAL,))  # Without it, only a whole node can be cordoned.
# A job that requests an exclusive resource needs this. An older agent would find it on no node.
EXCLUSIVE_RESOURCES = Feature("host-ports-and-anti-affinity")
DEVICE_CLAIMS = Feature("device-claims", (Backend.KUBERNETES,))  # An older agent reports no DRA devices.
# Manifests with slices need this. An older agent would give their pods the slices' nodes in any order.
SLICES = Feature("slices", (Backend.KUBERNETES,))
# An older agent would give every copy's objects the same names, and none of its values.
MANIFEST_SWEEPS = Feature("manifest-sweeps", (Backend.KUBERNETES,))
# An older agent would keep a running pod's first time limit, and a manifest's own deadline.
TIME_EXTENSIONS = Feature("time-extensions")
# An adopted pod needs this. An older agent would try to create the pod.
ADOPTED_PODS = Feature("adopted-pods", (Backend.KUBERNETES,))
NODE_REQUESTS = Feature("node-requests", (Backend.KUBERNETES,))  # Without it, a cluster's pools add nothing.


def features_of(backend: Backend) -> frozenset[str]:
    """The names that an agent of this release declares."""
    features = (
        *FEATURES.values(),
        FLAVOR_TOLERATIONS,
        GPU_CORDONS,
        EXCLUSIVE_RESOURCES,
        DEVICE_CLAIMS,
        SLICES,
        MANIFEST_SWEEPS,
        TIME_EXTENSIONS,
        ADOPTED_PODS,
        NODE_REQUESTS,
    )
    return frozenset(feature.name for feature in features if backend in feature.backends)


def feature_offers(names: Iterable[str]) -> frozenset[str]:
    """The features as needs and offers spell them."""
    return frozenset(_PREFIX + name for name in names)


def feature_needs(spec: JobSpec) -> frozenset[str]:
    """A need for each listed field that the job does not leave at its default."""
    needed = [feature for field, feature in FEATURES.items() if _is_set(spec, field)]
    if any(is_exclusive(name) for pods in spec.pod_sets for name in pods.requests):
        needed.append(EXCLUSIVE_RESOURCES)
    if any(map(_claims_devices, spec.pod_sets)):
        needed.append(DEVICE_CLAIMS)
    if spec.manifests and any(pods.slice_domain for pods in spec.pod_sets):
        needed.append(SLICES)
    if spec.manifests and spec.is_sweep:
        needed.append(MANIFEST_SWEEPS)
    if spec.origin and spec.origin.runs_in_place:
        needed.append(ADOPTED_PODS)
    return feature_offers(feature.name for feature in needed)


def missing_features(needs: frozenset[str], offers: frozenset[str] | None) -> frozenset[str]:
    return frozenset(need for need in needs if need.startswith(_PREFIX) and need not in (offers or ()))


def is_interactive(terms: Terms) -> bool:
    return INTERACTIVE_NEED in terms.gang.needs


def _claims_devices(pods: PodSet) -> bool:
    by_label = any(label in CLAIM_LABELS for label, _ in pods.filter.selector)
    return by_label or any(name.startswith(DEVICE_CLASS) for name in pods.requests)


def _is_set(spec: JobSpec, field: str) -> bool:
    attribute = field.removeprefix("pod_sets.")
    holders, default = ((spec,), _DEFAULT_JOB) if attribute == field else (spec.pod_sets, _DEFAULT_POD_SET)
    return any(getattr(holder, attribute) != getattr(default, attribute) for holder in holders)
