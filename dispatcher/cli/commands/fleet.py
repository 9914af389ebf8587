"""Commands for queues, clusters and flavors."""

from __future__ import annotations

from collections.abc import Iterable

import click

from dispatcher.cli.arguments.completion import (
    complete_clusters,
    complete_flavors,
    complete_nodes,
    complete_queues,
)
from dispatcher.cli.arguments.options import output_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.json_output import cluster_json, flavor_json, queue_json
from dispatcher.cli.output.printing import note, print_done, print_json, say, table, warn
from dispatcher.cli.output.queue_table import queues_table
from dispatcher.cli.output.room_text import room_text
from dispatcher.formats.parsing.times import time_text
from dispatcher.model.checks import quoted
from dispatcher.model.errors import NotFound
from dispatcher.model.fleet import ClusterStatus, FlavorStatus
from dispatcher.model.resources import Resources
from dispatcher.model.wording import amounts_text, counted, gone_for_good


@click.command()
@output_option
def queues(as_json: bool) -> None:
    """Show the tree of queues, with what each deserves and has, also by flavor and by user."""
    statuses = connect().queues()
    if as_json:
        print_json(list(map(queue_json, statuses)))
    else:
        say(*queues_table(statuses))


@click.command()
@output_option
def clusters(as_json: bool) -> None:
    """Show the clusters, with what is available and preemptable on each."""
    statuses = connect().clusters()
    if as_json:
        print_json(list(map(cluster_json, statuses)))
    else:
        say(*clusters_table(statuses))
        if any(status.pools for status in statuses):
            say("", *_pools_table(statuses))
    for status in statuses:
        if status.doubt:
            warn(status.doubt)
        elif status.silent_since is not None and status.jobs and not as_json:
            name, since = status.cluster.spec.name, time_text(status.silent_since)
            note(f"{name} has not been heard from since {since}. {gone_for_good(name)}.")
        elif status.connected and status.silent_nodes and status.jobs and not as_json:
            _note_silent_nodes(status.cluster.spec.name)


def _note_silent_nodes(cluster: str) -> None:
    for node in connect().nodes(cluster):
        if node.silent_since is not None and node.jobs:
            since, advice = time_text(node.silent_since), gone_for_good(cluster, node.name)
            note(f"Node {node.name} of {cluster} has not been heard from since {since}. {advice}.")


@click.command()
@output_option
def flavors(as_json: bool) -> None:
    """Show the flavors, with their nodes and what is available on them."""
    statuses = connect().flavors()
    if as_json:
        print_json(list(map(flavor_json, statuses)))
        return
    say(*_flavors_table(statuses))
    if not statuses:
        note("No flavors. A fleet file defines them, under `flavors`.")


def _complete_deleted(ctx: click.Context, param: click.Parameter, prefix: str) -> list[str]:
    if ctx.params["kind"] == "channel":
        return []
    complete = {"queue": complete_queues, "flavor": complete_flavors, "node": complete_nodes}.get(
        ctx.params["kind"], complete_clusters
    )
    return complete(ctx, param, prefix)


@click.command()
@click.argument(
    "kind", type=click.Choice(["queue", "cluster", "node", "flavor", "channel"], case_sensitive=False)
)
@click.argument("name", shell_complete=_complete_deleted)
@click.option(
    "--cluster",
    metavar="NAME",
    shell_complete=complete_clusters,
    help="The node's cluster, if several have a node of that name.",
)
@click.option(
    "--force",
    is_flag=True,
    help="Declare a silent cluster or node gone, and requeue its jobs. Any still running there run twice.",
)
@output_option
def delete(kind: str, name: str, cluster: str | None, force: bool, as_json: bool) -> None:
    """Delete a channel, or an unused queue, cluster, node or flavor."""
    if force and kind not in ("cluster", "node"):
        raise click.UsageError("--force is only for a cluster or a node")
    if cluster and kind != "node":
        raise click.UsageError("--cluster is only for a node")
    client, jobs = connect(), 0
    if kind == "node":
        found = client.nodes(node=name)
        cluster = cluster or _only_cluster(name, [each.cluster for each in found])
        jobs = sum(len(each.jobs) for each in found if each.cluster == cluster and force)
        client.delete_node(cluster, name, force=force)
    elif force:
        jobs = sum(status.jobs for status in client.clusters() if status.cluster.spec.name == name)
        client.delete_cluster(name, force=True)
    else:
        {
            "queue": client.delete_queue,
            "cluster": client.delete_cluster,
            "flavor": client.delete_flavor,
            "channel": client.delete_channel,
        }[kind](name)
    if jobs:
        warn(
            f"{name} had {counted(jobs, 'job')}, which may now run twice: nothing has stopped the pods "
            "there, and they are stopped only if its agent comes back"
        )
    print_done(f"Deleted the {kind} {name}.", {"kind": kind, "name": name}, as_json)


def _only_cluster(node: str, clusters: list[str]) -> str:
    if not clusters:
        raise NotFound(f"the fleet has no node {quoted(node)}; `dispatcher nodes` lists them")
    if len(clusters) > 1:
        raise click.UsageError(f"{' and '.join(clusters[:5])} each have a node {node}; choose with --cluster")
    return clusters[0]


def clusters_table(statuses: Iterable[ClusterStatus]) -> list[str]:
    return table(
        ("CLUSTER", "STATE", "COST", "NODES", "JOBS", "AVAILABLE/CAPACITY", "PREEMPTABLE"),
        (
            (
                status.cluster.spec.name,
                _cluster_state(status),
                f"{status.cluster.spec.cost:g}",
                _nodes_text(status),
                status.jobs,
                room_text(status),
                amounts_text(Resources.total((held, 1) for held in status.preemptable.values())),
            )
            for status in statuses
        ),
    )


def _pools_table(statuses: Iterable[ClusterStatus]) -> list[str]:
    return table(
        ("POOL", "CLUSTER", "NODES", "MAX", "ASKED FOR", "JOBS WAITING", "NOTE"),
        (
            (
                pool.name,
                status.cluster.spec.name,
                pool.nodes,
                pool.max,
                pool.requested,
                pool.jobs,
                pool.message,
            )
            for status in statuses
            for pool in status.pools
        ),
    )


def _flavors_table(statuses: Iterable[FlavorStatus]) -> list[str]:
    return table(
        ("FLAVOR", "NODES", "CLUSTERS", "AVAILABLE/CAPACITY", "NODE SELECTOR"),
        (
            (
                status.flavor.name,
                status.nodes,
                ",".join(status.clusters),
                room_text(status),
                ",".join(f"{key}={value}" for key, value in status.flavor.node_selector.items()),
            )
            for status in statuses
        ),
    )


def _nodes_text(status: ClusterStatus) -> str:
    counts = {
        "cordoned": status.cordoned_nodes,
        "quarantined": status.quarantined_nodes,
        "silent": status.silent_nodes,
    }
    closed = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    return f"{status.nodes} ({closed})" if closed else str(status.nodes)


def _cluster_state(status: ClusterStatus) -> str:
    state = "connected" if status.connected else "refused" if status.doubt else "disconnected"
    if status.closure == "draining" and status.cluster.drain_at is not None:
        return f"{state},draining (until {time_text(status.cluster.drain_at)})"
    return f"{state},{status.closure}" if status.closure else state
