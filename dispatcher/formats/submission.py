"""How the server checks and completes a submitted job."""

from __future__ import annotations

import secrets
from collections.abc import Iterator, Mapping
from dataclasses import fields, replace
from functools import partial
from typing import Any

from dispatcher.formats.devices import ReportedClaims, with_devices
from dispatcher.formats.manifests.claims import with_clusters_claims
from dispatcher.formats.manifests.copies import check_copies
from dispatcher.formats.manifests.needs import (
    existing_namespace,
    needs_of,
    template_needs,
    with_volumes,
)
from dispatcher.formats.manifests.plan import clean_template, plan_of
from dispatcher.formats.manifests.policy import check_access, check_member, check_namespace
from dispatcher.formats.manifests.runtimes import Offers, reported_runtime
from dispatcher.formats.manifests.workloads import Workload, read_workload
from dispatcher.formats.parsing.raw import Field, parse_json
from dispatcher.formats.parsing.scalars import suggestion
from dispatcher.formats.pods import from_template, sets_kept_apart
from dispatcher.formats.redaction import check_nothing_hidden
from dispatcher.model.aliases import aliased_queues
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.features import feature_needs
from dispatcher.model.files import DEFAULT_SAVE_TIMEOUT
from dispatcher.model.fleet import QueueSpec, Settings
from dispatcher.model.job_checks import check_job, check_job_text
from dispatcher.model.specs import JobSpec

_BLANK = JobSpec("", ())
_SUFFIX_LETTERS = "bcdfghjklmnpqrstvwxz2456789"  # It has no vowels, so a random suffix spells no word.


def prepare(
    spec: JobSpec,
    queues: Mapping[str, QueueSpec],
    settings: Settings,
    offers: Offers | None = None,
    only_queue: str | None = None,
) -> JobSpec:
    """Checks a job, also against its queue's Kubernetes policy, and returns it as it is to be stored.

    Pod sets and needs are read again from manifests and templates, since a client's account of them cannot be
    trusted. A TrainJob's runtime and a pod's claims may come from the clusters' `offers`. A job that names no
    queue goes to `only_queue`, if that is given. Raises `Invalid`.
    """
    offers = offers or {}
    spec = (
        _from_manifests(spec, queues, settings, offers, only_queue)
        if spec.manifests
        else _native(_in_queue(spec, only_queue), queues, offers)
    )
    check_nothing_hidden(spec)
    if spec.notify:
        _check_channels(spec, settings)
    if spec.priority_class:
        classes = settings.priority_classes
        if spec.priority_class not in classes:
            raise Invalid(
                "priorityClassName",
                f"the fleet has no priority class {quoted(spec.priority_class)}; give a priority "
                "with --priority, or ask an admin to add the class to `priorityClasses`",
            )
        spec = spec.with_priority(classes[spec.priority_class])
    if spec.has_files or spec.save_timeout:
        spec = replace(
            spec, save_timeout=(spec.save_timeout or DEFAULT_SAVE_TIMEOUT) if spec.outputs else None
        )
    if features := feature_needs(spec):
        spec = replace(spec, needs=spec.needs | features)
    return spec


def _check_channels(spec: JobSpec, settings: Settings) -> None:
    known = [channel.name for channel in settings.channels]
    for index, each in enumerate(spec.notify):
        if each.channel not in known:
            advice = (
                suggestion(each.channel, known)
                if known
                else "ask an admin to add it to the fleet's `channels`"
            )
            raise Invalid(f"notify[{index}].channel", f"there is no channel {quoted(each.channel)}; {advice}")


def _from_manifests(
    sent: JobSpec, queues: Mapping[str, QueueSpec], settings: Settings, offers: Offers, only_queue: str | None
) -> JobSpec:
    check_job_text(sum(map(len, sent.manifests)))
    workload = read_workload(sent.manifests, settings.priority_classes)
    # A client that sends pod sets has read the manifests itself, so its options are complete. Otherwise the
    # options that it set override those in the manifests.
    spec = _in_queue(sent if sent.pod_sets else _overridden(workload.spec, sent), only_queue)
    if workload.spec.names_queue and spec.queue == workload.spec.queue:
        spec = _by_alias(spec, workload.spec.namespace or spec.namespace, queues)
    queue = _queue(spec, queues)
    namespace = workload.spec.namespace or spec.namespace or queue.namespaces[0]
    spec = replace(spec, namespace=namespace, needs=frozenset())
    for job in workload.parts.without_runtime:  # No runtime of another queue's namespace may be named.
        check_member(job, namespace, queue)
    if workload.parts.without_runtime:
        spec, workload = _with_reported_runtimes(spec, workload, settings, offers)
    read, parts = workload.spec, workload.parts
    for member in parts.members:
        check_member(member, namespace, queue)
    check_namespace("metadata.namespace", namespace, queue)
    if workload.deadline and spec.time_limit in (None, workload.deadline):
        spec = replace(spec, time_limit=min([workload.deadline, *_max_time_limits(queue, queues)]))
    claims = ReportedClaims(offers, spec.clusters, spec.prefer_clusters)
    sets = with_clusters_claims(read.pod_sets, parts, namespace, claims)
    generated = spec.name == read.name and not parts.head.body.at("metadata.name")
    spec = replace(
        spec,
        name=spec.name + "".join(secrets.choice(_SUFFIX_LETTERS) for _ in range(5 if generated else 0)),
        pod_sets=sets,
        min_available=read.min_available,
        manifest_rules=parts.rules,
        needs=spec.needs | claims.needs | needs_of(parts.members, namespace),
    )
    check_job(spec)
    if spec.is_sweep:
        check_copies(parts.members, spec.job_count)
    planned = plan_of(parts, spec)  # This raises now for anything that no agent could create.
    if (spec.secrets or spec.matrix) and planned.room_only:
        raise Invalid(
            "secrets" if spec.secrets else "matrix",
            f"cannot reach the pods of {min(planned.room_only)}, which have no template in the manifests",
        )
    return spec


def _by_alias(spec: JobSpec, namespace: str, queues: Mapping[str, QueueSpec]) -> JobSpec:
    """Within its namespace an alias hides a queue of that name. With no namespace, the queue wins."""
    aliased = aliased_queues(spec.queue, queues.values())
    if aliased and not namespace and spec.queue not in queues:
        if len(aliased) > 1:
            raise Invalid(
                "metadata.namespace",
                f"is needed, since {quoted(spec.queue)} is an alias in several namespaces; "
                f"give one, such as {min(aliased)}",
            )
        [namespace] = aliased
    return replace(spec, queue=aliased[namespace], namespace=namespace) if namespace in aliased else spec


def _with_reported_runtimes(
    spec: JobSpec, workload: Workload, settings: Settings, offers: Offers
) -> tuple[JobSpec, Workload]:
    """Adds the runtimes to the job's manifests, so that a later change to one does not change the job."""
    for job in workload.parts.without_runtime:
        usable = {name: each for name, each in offers.items() if not spec.clusters or name in spec.clusters}
        runtime = reported_runtime(job, spec.namespace, usable, spec.prefer_clusters)
        if runtime.need not in spec.needs:
            spec = replace(
                spec,
                manifests=(*spec.manifests, runtime.manifest),
                needs=spec.needs | {runtime.need},
                clusters=runtime.clusters or spec.clusters,
            )
    whole = read_workload(spec.manifests, settings.priority_classes)
    # The client could not know these options, which may come from the runtime's templates.
    options = {
        name: getattr(whole.spec, name)
        for name in ("grace", "same_domain", "prefer_domain")
        if getattr(spec, name) == getattr(workload.spec, name)
    }
    return replace(spec, **options), whole


def _max_time_limits(queue: QueueSpec | None, queues: Mapping[str, QueueSpec]) -> Iterator[float]:
    while queue:
        if queue.max_time_limit is not None:
            yield queue.max_time_limit
        queue = queues.get(queue.parent)


def _overridden(read: JobSpec, sent: JobSpec) -> JobSpec:
    given: dict[str, Any] = {
        field.name: value
        for field in fields(JobSpec)
        if (value := getattr(sent, field.name)) != getattr(_BLANK, field.name)
    }
    if "priority" in given:
        given.setdefault("priority_class", "")
    given["labels"] = {**read.labels, **sent.labels}
    return replace(read, **given)


def _native(spec: JobSpec, queues: Mapping[str, QueueSpec], offers: Offers) -> JobSpec:
    check_job(spec)
    queue = _queue(spec, queues)
    namespace = spec.namespace or queue.namespaces[0]
    check_namespace("namespace", namespace, queue)
    needs = {existing_namespace(namespace)}
    if any(pods.template for pods in spec.pod_sets):
        sets, claims = list(spec.pod_sets), ReportedClaims(offers, spec.clusters, spec.prefer_clusters)
        for index, pods in enumerate(sets):
            try:
                if pods.template:
                    sets[index] = from_template(pods)
                    template = Field({"template": parse_json(pods.template)})["template"]
                    check_access(template, queue)
                    clean_template(template)
                    needs.update(own := set(template_needs(template, namespace)))
                    sets[index] = with_devices(
                        with_volumes(sets[index], own), template, partial(claims.find, namespace)
                    )
            except Invalid as fault:
                raise fault.within(f"podSets[{index}]") from None
        needs |= claims.needs
        spec = replace(spec, pod_sets=sets_kept_apart(sets))
        check_job(spec)
    # The job cannot go to Kubernetes, and needs apply only there.
    if not all(pods.image for pods in spec.pod_sets):
        needs.clear()
    if needs == spec.needs and namespace == spec.namespace and not spec.manifest_rules:
        return spec
    return replace(spec, namespace=namespace, needs=frozenset(needs), manifest_rules=0)


def _in_queue(spec: JobSpec, only_queue: str | None) -> JobSpec:
    return spec if only_queue is None or spec.names_queue else replace(spec, queue=only_queue)


def _queue(spec: JobSpec, queues: Mapping[str, QueueSpec]) -> QueueSpec:
    if spec.queue not in queues:
        raise Invalid("queue", f"there is no queue {quoted(spec.queue)}; {suggestion(spec.queue, queues)}")
    return queues[spec.queue]
