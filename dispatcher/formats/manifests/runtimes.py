"""Finds the runtimes of TrainJobs: in the job's own file, or among those that clusters' agents report."""

from __future__ import annotations

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

from dispatcher.formats.manifests.kinds import group_of
from dispatcher.formats.manifests.members import Member
from dispatcher.formats.manifests.needs import existing_object
from dispatcher.formats.manifests.operators import trainer
from dispatcher.formats.parsing.raw import Json
from dispatcher.formats.parsing.scalars import suggestion
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.job_checks import check_job_text

_IS = " = "  # In an offer, this comes between a runtime's name and its spec.
MAX_REPORTED_BYTES = 64 * 2**10

Offers = Mapping[str, frozenset[str]]  # Each cluster's offers, by its name.


@dataclass(frozen=True, slots=True)
class ReportedRuntime:
    manifest: str
    need: str  # Only clusters that have a runtime of this name offer it.
    clusters: tuple[str, ...]  # The clusters that have this very runtime. Empty if none has another.


def is_runtime(api_version: str, kind: str) -> bool:
    return group_of(api_version) == trainer.GROUP and kind in (trainer.CLUSTER_RUNTIME, trainer.RUNTIME)


def is_train_job(api_version: str, kind: str) -> bool:
    return group_of(api_version) == trainer.GROUP and kind == "TrainJob"


def apply_runtimes(members: list[Member], warnings: list[Invalid]) -> tuple[list[Member], list[Member]]:
    """Reads each TrainJob with its runtime.

    Returns the members without the runtimes, which are not created as they are, and the TrainJobs whose
    runtime is not among them.
    """
    runtimes = [each for each in members if is_runtime(each.api_version, each.kind_name)]
    by_name = {(each.kind_name, each.name): each for each in runtimes}
    unused = {id(each): each for each in runtimes}
    missing, copied = [], 0
    for job in (each for each in members if is_train_job(each.api_version, each.kind_name)):
        if (runtime := by_name.get(trainer.reference(job.body))) is None:
            missing.append(job)
            continue
        unused.pop(id(runtime), None)
        with runtime.blamed():
            trainer.check_runtime(runtime.body)
        with job.blamed():
            check_job_text(copied := copied + len(json.dumps(runtime.body.value)))
            job.slots = list(trainer.slots(job.body, runtime.body["spec"].value))
    problem = "is ignored; no TrainJob here refers to a runtime of this kind and name"
    warnings += (each.fault(each.body.at("metadata.name").invalid(problem)) for each in unused.values())
    return [each for each in members if not is_runtime(each.api_version, each.kind_name)], missing


def runtime_offers(kind: str, runtime: Json) -> tuple[str, ...]:
    """What an agent offers for a runtime: its name, which jobs need, and its name with its spec."""
    metadata = runtime["metadata"]
    name = existing_object(kind, metadata.get("namespace", ""), metadata["name"])
    spec = json.dumps(runtime.get("spec"), sort_keys=True, separators=(",", ":"))
    return (name, f"{name}{_IS}{spec}") if len(spec) <= MAX_REPORTED_BYTES else ()


def reported_runtime(
    job: Member, namespace: str, offers: Offers, preferred: Sequence[str]
) -> ReportedRuntime:
    """If the clusters' runtimes differ, it takes the preferred cluster's, or else the commonest."""
    kind, name = trainer.reference(job.body)
    namespace = "" if kind == trainer.CLUSTER_RUNTIME else job.namespace or namespace
    prefix = existing_object(kind, namespace, "")
    versions: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for cluster in sorted(offers):
        for offer in offers[cluster]:
            if offer.startswith(prefix) and _IS in offer:
                each, _, spec = offer.removeprefix(prefix).partition(_IS)
                versions[each][spec].append(cluster)
    if name not in versions:
        others = f", or name another: {suggestion(name, versions)}" if versions else ""
        problem = (
            f"no cluster that the job may use reports the {kind} {quoted(name)}; "
            f"put it in the job's file{others}"
        )
        raise job.fault(Invalid(job.body.at("spec.runtimeRef.name").name, problem))
    spec, clusters = max(
        versions[name].items(), key=lambda pair: ([each in pair[1] for each in preferred], len(pair[1]))
    )
    head = json.dumps({"apiVersion": job.api_version, "kind": kind, "metadata": {"name": name}})
    return ReportedRuntime(
        manifest=f'{head[:-1]}, "spec": {spec}}}',
        need=prefix + name,
        clusters=tuple(clusters) if len(versions[name]) > 1 else (),
    )
