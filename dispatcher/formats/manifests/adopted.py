"""Reads an object as its cluster stores it, and makes the job that runs for it."""

from __future__ import annotations

import hashlib
import json
import re
from dataclasses import replace

from dispatcher.formats.manifests.kinds import group_of
from dispatcher.formats.manifests.members import Member, read_member
from dispatcher.formats.manifests.options import PREFIX, QUEUE_LABELS
from dispatcher.formats.manifests.workloads import read_workload
from dispatcher.formats.parsing.raw import Field, Json
from dispatcher.model.adoption import Origin
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.specs import JobSpec

STATUS_PREFIX = f"status.{PREFIX}"  # The prefix of the annotations in which an agent shows the job.

# A copy with these marks would be taken for the original's, or be pruned by the tool that applied that.
_NOT_COPIED = (
    STATUS_PREFIX,
    "kubectl.kubernetes.io/last-applied-configuration",
    "applyset.kubernetes.io/",
    "argocd.argoproj.io/",
    "app.kubernetes.io/instance",
)
_GENERATED_LABELS = [
    prefix + name for prefix in ("", "batch.kubernetes.io/") for name in ("controller-uid", "job-name")
]
_TOKEN_VOLUME = "kube-api-access-"
_SUFFIX_LENGTH = 5
_SHORT_NAME = 30  # Operators add to a name, so a longer one does not grow.


def queue_label(obj: Json) -> str:
    """The name that an object's label gives its queue, or empty. Our label comes before Kueue's."""
    labels = Field(obj).at("metadata.labels")
    return next(filter(None, (labels[key].text() for key in QUEUE_LABELS)), "")


def origin_of(cluster: str, obj: Json) -> Origin:
    body = Field(obj)
    return Origin(
        cluster=cluster,
        group=group_of(body["apiVersion"].text()),
        kind=body["kind"].text(),
        namespace=body.at("metadata.namespace").text(),
        name=body.at("metadata.name").text(),
        uid=body.at("metadata.uid").text(),
    )


def adopted_spec(origin: Origin, obj: Json, queue: str) -> JobSpec:
    """The job to submit for the object, which is changed in place. Raises `Invalid`."""
    body = Field(obj)
    metadata = obj["metadata"] = {
        "name": origin.name,
        "namespace": origin.namespace,
        **{
            part: {
                key: f.value for key, f in body["metadata"][part].items() if not key.startswith(_NOT_COPIED)
            }
            for part in ("labels", "annotations")
        },
    }
    body["status"].remove()
    if origin.runs_in_place:
        _drop_token_volume(body["spec"])
    else:
        if (origin.group, origin.kind) == ("batch", "Job"):
            _drop_generated_selector(body)
        metadata["name"] = copy_name(origin)
        _rename_hosts(read_member(0, body), origin.name, metadata["name"])
    workload = read_workload([json.dumps(obj, ensure_ascii=False)])
    for member in workload.parts.members:
        if member.namespace not in ("", origin.namespace):
            field = member.body.at("metadata.namespace")
            raise member.fault(field.invalid(f"must be {quoted(origin.namespace)}, where it was created"))
    spec = replace(workload.spec, name=origin.name, queue=queue, namespace=origin.namespace, origin=origin)
    if spec.has_files or spec.is_sweep:
        raise Invalid("metadata.annotations", "an upload, outputs or a sweep needs `dispatcher submit`")
    if spec.secrets:
        raise Invalid("metadata.annotations", "a namespace has no `secrets`; use a Kubernetes Secret")
    if origin.runs_in_place:  # The pod can run only there, and only once.
        return replace(
            spec, clusters=(origin.cluster,), prefer_clusters=(), retries=0, requeue_after_lost=None
        )
    return spec


def copy_name(origin: Origin) -> str:
    """The copy may run beside its original, so it needs a name of its own."""
    length = max(len(origin.name), _SHORT_NAME) - _SUFFIX_LENGTH - 1
    suffix = hashlib.sha256(origin.uid.encode()).hexdigest()[:_SUFFIX_LENGTH]
    return f"{origin.name[:length].rstrip('-.')}-{suffix}"


def _drop_token_volume(spec: Field) -> None:
    """Kubernetes adds this volume to every pod. Its ConfigMap would count among the job's needs."""
    if volumes := spec["volumes"]:
        spec.value["volumes"] = [v.value for v in volumes if not v["name"].text().startswith(_TOKEN_VOLUME)]


def _drop_generated_selector(job: Field) -> None:
    """The API server makes these from a Job's name and UID, and refuses them in another Job."""
    if not job.at("spec.manualSelector").flag():
        job.at("spec.selector").remove()
        for key in _GENERATED_LABELS:
            job.at("metadata.labels")[key].remove()
            job.at("spec.template.metadata.labels")[key].remove()


def _rename_hosts(member: Member, old: str, new: str) -> None:
    """Commands spell out host names that hold the workload's name, such as `NAME-workers-0-0.NAME`."""
    name = re.escape(old)
    roles = "".join(f"|-{re.escape(slot.role.lower())}-(?:[0-9]+-)?(?:[0-9]+|svc)" for slot in member.slots)
    start, indexed = r"(?:(?<![\w./-])|(?<=://))", r"-[0-9]+(?=\.(?P<sub>[a-z0-9-]+))"
    host = re.compile(rf"{start}{name}({indexed}{roles})(\.{name})?(?![\w-])")
    for slot in member.slots:
        subdomain = slot.template.at("spec.subdomain").text()
        # A JobSet's own name is its subdomain, unless it gives another.
        domain = old if subdomain or member.body.at("spec.network.subdomain") else new

        def renamed(found: re.Match[str], subdomain: str = subdomain, domain: str = domain) -> str:
            if found["sub"] not in (None, subdomain):  # It only looks like an indexed Job's host.
                return found[0]
            return f"{new}{found[1]}{f'.{domain}' if found[3] else ''}"

        for kind in ("initContainers", "containers"):
            for path in ("command.*", "args.*", "env.*.value"):
                for field in slot.template.each(f"spec.{kind}.*.{path}"):
                    if field:
                        field.lineage()[-2].value[field.path[-1]] = host.sub(renamed, field.text())
