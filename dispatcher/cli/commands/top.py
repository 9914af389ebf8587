"""`top`: what running pods use, beside what they asked for."""

from __future__ import annotations

import click

from dispatcher.cli.arguments.completion import complete_clusters, complete_live_jobs
from dispatcher.cli.arguments.options import output_option, queue_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.printing import note, print_json, print_table
from dispatcher.model.measurements import GpuUse, PodUse
from dispatcher.model.resources import CPU, GPU, MEMORY, SHARED_GPU, format_amount
from dispatcher.model.wording import duration_text

_UNMEASURED = "?"
_GPU_RESOURCES = (GPU, SHARED_GPU)


@click.command()
@click.argument("job", required=False, shell_complete=complete_live_jobs)
@queue_option(metavar="NAME", help="Only this queue and those below it.")
@click.option("--cluster", metavar="NAME", shell_complete=complete_clusters, help="Only this cluster.")
@output_option
def top(job: str | None, queue: str | None, cluster: str | None, as_json: bool) -> None:
    """Show what running pods use, beside what they asked for.

    CPU and MEMORY are USED/ASKED. GPUS gives each GPU's index and how much of the time it works.
    """
    pods = connect().top(job, queue=queue, cluster=cluster)
    if as_json:
        print_json(list(map(_json, pods)))
        return
    header = ("JOB", "NAME", "USER", "POD", "CLUSTER", "NODE", "CPU", "MEMORY", "GPUS", "GPU-MEMORY", "IDLE")
    rows = list(map(_row, pods))
    print_table(header, rows)
    if not pods:
        note("No pod is running.")
    elif any(CPU not in pod.used or _UNMEASURED in _gpus_text(pod) for pod in pods):
        note(
            f"{_UNMEASURED} is not measured: the pod has just started, its agent is silent or too old, its "
            "Kubernetes cluster has no metrics API, or nvidia-smi gives no figure. On Kubernetes, GPUs are "
            "never measured."
        )


def _row(pod: PodUse) -> tuple[str, ...]:
    memories = [gpu.memory for gpu in pod.gpus if gpu.memory is not None]
    return (
        *(pod.job, pod.job_name, pod.user, pod.pod, pod.cluster, pod.node),
        *(_beside_request(pod, resource) for resource in (CPU, MEMORY)),
        _gpus_text(pod),
        format_amount(MEMORY, sum(memories)) if memories else "",
        duration_text(round(pod.idle_seconds)) if pod.idle_seconds else "",
    )


def _beside_request(pod: PodUse, resource: str) -> str:
    used = format_amount(resource, round(pod.used[resource])) if resource in pod.used else _UNMEASURED
    return f"{used}/{format_amount(resource, pod.requests[resource]) if resource in pod.requests else '-'}"


def _gpus_text(pod: PodUse) -> str:
    asked = sum(pod.requests.get(resource, 0) for resource in _GPU_RESOURCES)
    return ",".join(map(_gpu_text, pod.gpus)) or (f"{_UNMEASURED}/{asked}" if asked else "")


def _gpu_text(gpu: GpuUse) -> str:
    busy = _UNMEASURED if gpu.utilization is None else f"{gpu.utilization}%"
    return f"{gpu.index}:{busy}" + ("(shared)" if gpu.shared else "")


def _json(pod: PodUse) -> dict[str, object]:
    return {
        "job": pod.job,
        "name": pod.job_name,
        "queue": pod.queue,
        "user": pod.user,
        "cluster": pod.cluster,
        "node": pod.node,
        "pod": pod.pod,
        "requests": dict(pod.requests),
        "used": dict(pod.used),
        "gpus": [
            {"index": gpu.index, "utilization": gpu.utilization, "memory": gpu.memory, "shared": gpu.shared}
            for gpu in pod.gpus
        ],
        "idleSeconds": pod.idle_seconds,
    }
