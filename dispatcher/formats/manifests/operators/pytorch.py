"""Reads a PyTorchJob's `elasticPolicy` as an elastic gang."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from dispatcher.formats.manifests.slots import Slot
from dispatcher.formats.parsing.raw import Field
from dispatcher.model.errors import Invalid


def elastic(job: Field, slots: list[Slot], warnings: list[Invalid]) -> list[Slot]:
    """Gives the workers a minimum, if the job can run with fewer than it has."""
    policy = job.at("spec.elasticPolicy")
    # The operator takes a missing minimum from the maximum.
    bound = policy["minReplicas"] or policy["maxReplicas"]
    workers = next((slot for slot in slots if slot.role.lower() == "worker"), None)
    if workers is None or not 0 < bound.count(0) < workers.count:
        return slots
    if obstacle := next(_obstacles(job, workers), None):
        warnings.append(
            obstacle.invalid(
                "would let the operator fail the job when a worker is taken from it, so the job gets all of "
                "its replicas; remove it to make the job elastic"
            )
        )
        return slots
    if metrics := policy["metrics"]:
        warnings.append(
            metrics.invalid("is ignored; the job grows and shrinks with the room that it is given")
        )
        metrics.remove()
    least = bound.count(0)
    parts = [replace(workers, min=least)]
    if not policy["rdzvHost"]:
        # The others meet at the first worker. In a pod set of its own, it is never taken from the job.
        parts = [
            replace(workers, count=1, first_replica="rendezvous"),
            replace(workers, count=workers.count - 1, min=least - 1),
        ]
    return [part for slot in slots for part in (parts if slot is workers else [slot])]


def _obstacles(job: Field, workers: Slot) -> Iterator[Field]:
    """The operator counts a worker that is being deleted as one that has failed."""
    restart = workers.template.lineage()[-2]["restartPolicy"]
    if restart.text() in ("Never", "ExitCode"):
        yield restart
    if (limit := job.at("spec.runPolicy.backoffLimit")).count(1) == 0:
        yield limit
