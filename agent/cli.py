"""The command `dispatcher-agent`. It imports what it needs late, so that `--help` is quick."""

from __future__ import annotations

import logging
import sys
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import click

from agent.readiness import ReadyFile
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.text import printable

_THIS_MACHINE = ""


@dataclass(frozen=True, slots=True)
class _Options:
    cluster: str
    kubeconfig: Path | None
    namespace: str | None
    job_namespaces: tuple[str, ...]
    heartbeat_file: Path | None
    ready_file: Path | None
    fleet_file: str | None
    node: str | None
    address: str | None
    run_as: str | None
    run_as_submitter: bool
    accounts_file: Path | None
    enforce: bool
    shared_gpus: tuple[str, ...]
    stop_pods_on_exit: bool
    no_exec: bool
    adopt: bool
    webhook_listen: str | None
    webhook_certificates: Path | None
    files_image: str | None
    placeholder_image: str | None


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--cluster", required=True, metavar="NAME", help="The cluster to serve.")
@click.option(
    "--kubeconfig",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Serve the Kubernetes cluster of this file's current context. With neither this nor --local, "
    "serve the cluster that the agent runs in.",
)
@click.option(
    "--namespace", metavar="NAME", help="Keep the agent's records here. Default: its pod's or its context's."
)
@click.option(
    "--job-namespace",
    "job_namespaces",
    multiple=True,
    metavar="NAME",
    help="Take jobs for this namespace; may be repeated. Default: for every namespace.",
)
@click.option(
    "--heartbeat-file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Touch this file every five seconds, for a liveness probe.",
)
@click.option(
    "--ready-file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="Keep this file only while connected to the dispatcher, for a readiness probe.",
)
@click.option(
    "--local",
    "fleet_file",
    is_flag=False,
    flag_value=_THIS_MACHINE,
    metavar="[FLEET]",
    help="Run pods as processes here: on the nodes that the fleet file gives the cluster or, with no "
    "file, on this machine as it is.",
)
@click.option(
    "--node",
    metavar="NAME",
    help="Serve only this node. Agents with one --cluster and different --node are one cluster, and a gang "
    "can span their machines.",
)
@click.option(
    "--address",
    metavar="HOST",
    help="With --node, where pods on other machines reach this one. Default: the address from which it "
    "reaches the dispatcher.",
)
@click.option("--run-as", metavar="USER", help="Run pods as this user, out of reach of DISPATCHER_HOME.")
@click.option(
    "--run-as-submitter",
    is_flag=True,
    help="Run each pod as the Unix account that has its job's token's name, or that --accounts gives.",
)
@click.option(
    "--accounts",
    "accounts_file",
    type=click.Path(path_type=Path),
    metavar="FILE",
    help="With --run-as-submitter, run only the jobs of those listed here, in lines of `OWNER: ACCOUNT`.",
)
@click.option("--enforce", is_flag=True, help="Hold each pod to the memory and CPUs that it asks for.")
@click.option(
    "--share-gpu",
    "shared_gpus",
    multiple=True,
    metavar="INDEX:N",
    help="Offer this GPU as N of nvidia.com/gpu.shared, and not whole; may be repeated.",
)
@click.option(
    "--stop-pods-on-exit",
    is_flag=True,
    help="On a signal, or a line on a piped stdin, stop every pod and return its job to the queue. If that "
    "pipe just ends, exit and leave the pods running.",
)
@click.option(
    "--files-image",
    metavar="IMAGE",
    help="A busybox, for the container that holds a pod's upload and outputs. Default: busybox:1.37.",
)
@click.option(
    "--placeholder-image",
    metavar="IMAGE",
    help="The image of the pods that ask an autoscaler for nodes. Default: Kubernetes' pause image.",
)
@click.option(
    "--no-exec", is_flag=True, help="Refuse exec and port-forward, and take no job that needs them."
)
@click.option(
    "--adopt",
    is_flag=True,
    help="Queue the workloads that are created in this cluster with the label of a queue that has `adopt`.",
)
@click.option(
    "--webhook-listen",
    metavar="HOST:PORT",
    help="With --adopt, serve the admission webhook that holds such workloads as they are created.",
)
@click.option(
    "--webhook-certificates",
    type=click.Path(path_type=Path),
    metavar="DIR",
    help="The folder with the webhook's tls.crt and tls.key.",
)
@click.version_option(package_name="multicluster-dispatcher")
def main(**given: Any) -> None:
    """Runs the jobs that a dispatcher sends to one cluster. Its first connection registers the cluster.

    It reads DISPATCHER_ADDRESS, DISPATCHER_TOKEN, and DISPATCHER_CA or DISPATCHER_INSECURE. It keeps its
    records in its Kubernetes cluster or, with --local, under DISPATCHER_HOME beside its pods' logs. Pods run
    on when it exits, and it takes them up again.
    """
    options = _Options(**given)
    _check_flags(options)
    try:
        _serve(options, ReadyFile(options.ready_file))
    except Refusal as refusal:
        click.echo(printable(f"Error: cluster {options.cluster}: {refusal}"), err=True)
        sys.exit(2 if isinstance(refusal, Invalid) else 1)


def _check_flags(options: _Options) -> None:
    if options.run_as and options.run_as_submitter:
        raise click.UsageError("--run-as and --run-as-submitter exclude each other; remove one")
    if options.accounts_file and not options.run_as_submitter:
        raise click.UsageError("--accounts is for --run-as-submitter; add that, or remove it")
    if options.address is not None and options.node is None:
        raise click.UsageError("--address is for --node; add that, or remove it")
    if bool(options.webhook_listen) != bool(options.webhook_certificates):
        raise click.UsageError("--webhook-listen and --webhook-certificates go together; give both")
    if options.webhook_listen and not options.adopt:
        raise click.UsageError("--webhook-listen is for --adopt; add that, or remove it")
    if options.fleet_file is None:
        advice = "is for local clusters; add --local, or remove it"
        flags: dict[str, object] = {
            "--node": options.node is not None,
            "--run-as": options.run_as,
            "--run-as-submitter": options.run_as_submitter,
            "--enforce": options.enforce,
            "--share-gpu": options.shared_gpus,
            "--stop-pods-on-exit": options.stop_pods_on_exit,
        }
    else:
        advice = "is for Kubernetes clusters; remove it, or remove --local"
        flags = {
            "--kubeconfig": options.kubeconfig,
            "--namespace": options.namespace,
            "--job-namespace": options.job_namespaces,
            "--heartbeat-file": options.heartbeat_file,
            "--adopt": options.adopt,
            "--ready-file": options.ready_file,
            "--files-image": options.files_image,
            "--placeholder-image": options.placeholder_image,
        }
    for flag, value in flags.items():
        if value:
            raise click.UsageError(f"{flag} {advice}")


def _machine(options: _Options, dispatcher: str) -> tuple[str, str]:
    """Returns the name and the address of the one node to serve, or nothing for a whole cluster."""
    from agent.local.host.network import default_address
    from dispatcher.api.addresses import check_host
    from dispatcher.model.checks import check_name

    if options.node is None:
        return "", ""
    check_name("--node", options.node)
    address = default_address(dispatcher) if options.address is None else options.address
    check_host("--address", address)
    return options.node, address


def _serve(options: _Options, ready_file: ReadyFile) -> None:
    import asyncio
    import gc

    from agent.local.factory import local_backend
    from agent.service import serve, serve_then_stop_pods
    from dispatcher.api.connection import find_endpoints
    from dispatcher.api.logs import start_logging
    from dispatcher.model.checks import check_name

    cluster = options.cluster
    check_name("--cluster", cluster)
    start_logging("agent", logging.INFO, f"cluster {cluster}: ")
    endpoints = find_endpoints()
    node, address = _machine(options, endpoints[0].address)
    if options.fleet_file is None:
        # A page of pods is some 100,000 short-lived objects. Collecting meanwhile would triple its parsing.
        gc.set_threshold(200_000)
        from agent.kubernetes.adoption.webhook import WebhookOptions
        from agent.kubernetes.backend import KubernetesBackend
        from dispatcher.model.files import DEFAULT_FILES_IMAGE

        listen, certificates = options.webhook_listen, options.webhook_certificates
        kubernetes = KubernetesBackend(
            cluster,
            kubeconfig=options.kubeconfig,
            namespace=options.namespace,
            job_namespaces=options.job_namespaces,
            heartbeat_file=options.heartbeat_file,
            adopt=options.adopt,
            webhook=WebhookOptions(listen, certificates) if listen and certificates else None,
            files_image=options.files_image or DEFAULT_FILES_IMAGE,
            placeholder_image=options.placeholder_image,
        )
        if options.no_exec:
            kubernetes.tunnels = None
        asyncio.run(serve(cluster, kubernetes, endpoints, ready_file))
    else:
        local = local_backend(
            cluster,
            fleet_file=options.fleet_file or None,
            run_as=options.run_as,
            enforce=options.enforce,
            as_submitter=options.run_as_submitter,
            accounts_file=options.accounts_file,
            shared_gpus=options.shared_gpus,
            node=node,
            address=address,
        )
        if options.no_exec:
            local.tunnels = None
        asyncio.run((serve_then_stop_pods if options.stop_pods_on_exit else serve)(cluster, local, endpoints))
