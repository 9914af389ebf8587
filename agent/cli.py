"""The command `dispatcher-agent`. It imports what it needs late, so that `--help` is quick."""

from __future__ import annotations

import logging
import sys

import click

from dispatcher.model.errors import Invalid, Refusal

_THIS_MACHINE = ""


@click.command(context_settings={"help_option_names": ["-h", "--help"]})
@click.option("--cluster", required=True, metavar="NAME", help="The cluster to serve.")
@click.option(
    "--local",
    "fleet_file",
    is_flag=False,
    flag_value=_THIS_MACHINE,
    metavar="[FLEET]",
    help="Run pods as processes here: on the nodes that the fleet file gives the cluster or, with no "
    "file, on this machine as it is.",
)
@click.option("--run-as", metavar="USER", help="Run pods as this user, out of reach of DISPATCHER_HOME.")
@click.option(
    "--stop-pods-on-exit",
    is_flag=True,
    help="Before exiting, stop every pod and return its job to the queue. Also exit when a piped stdin ends.",
)
@click.version_option(package_name="multicluster-dispatcher")
def main(cluster: str, fleet_file: str | None, run_as: str | None, stop_pods_on_exit: bool) -> None:
    """Runs the jobs that a dispatcher sends to one cluster. Its first connection registers the cluster.

    It reads DISPATCHER_ADDRESS, DISPATCHER_TOKEN, and DISPATCHER_CA or DISPATCHER_INSECURE, and keeps its
    records and its pods' logs under DISPATCHER_HOME. Pods run on when it exits, and it takes them up again.
    """
    if fleet_file is None:
        raise click.UsageError("add --local, or --local FLEET, to run pods on this machine")
    try:
        _serve(cluster, fleet_file, run_as, stop_pods_on_exit)
    except Refusal as refusal:
        click.echo(f"Error: cluster {_printable(cluster)}: {_printable(str(refusal))}", err=True)
        sys.exit(2 if isinstance(refusal, Invalid) else 1)


def _serve(cluster: str, fleet_file: str, run_as: str | None, stop_pods_on_exit: bool) -> None:
    import asyncio

    from agent.local.options import local_backend
    from agent.service import serve, serve_then_stop_pods
    from dispatcher.api.connection import find_endpoints
    from dispatcher.model.checks import check_name

    check_name("--cluster", cluster)
    _start_logging(cluster)
    endpoints = find_endpoints()
    backend = local_backend(cluster, fleet_file or None, run_as)
    asyncio.run((serve_then_stop_pods if stop_pods_on_exit else serve)(cluster, backend, endpoints))


def _start_logging(cluster: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(f"%(asctime)s %(levelname)s cluster {cluster}: %(message)s", "%F %T"))
    logging.getLogger().addHandler(handler)
    logging.getLogger("agent").setLevel(logging.INFO)


class _Formatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        return _printable(super().formatMessage(record))


def _printable(text: str) -> str:
    """Messages quote users' text, which must not start a line or steer a terminal."""
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)
