"""Commands that list nodes, and that cordon and drain a cluster, a node or a GPU."""

from __future__ import annotations

import shlex
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar

import click

from dispatcher.cli.arguments.completion import complete_clusters, complete_nodes
from dispatcher.cli.arguments.options import DURATION, output_option
from dispatcher.cli.connection import connect
from dispatcher.cli.output.json_output import Json, cluster_json, node_json
from dispatcher.cli.output.printing import note, print_done, print_json, print_table
from dispatcher.cli.output.room_text import room_text
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Conflict, NotFound
from dispatcher.model.node_records import NodeState
from dispatcher.model.wording import counted, gone_for_good

if TYPE_CHECKING:
    from dispatcher.client import Client

_Command = TypeVar("_Command", bound=Callable[..., Any])

_DRAIN_POLL_SECONDS = 0.25
_JOBS_SHOWN = 3


@click.command()
@click.argument("cluster", required=False, shell_complete=complete_clusters)
@click.option("--node", metavar="NAME", shell_complete=complete_nodes, help="Only the node with this name.")
@output_option
def nodes(cluster: str | None, node: str | None, as_json: bool) -> None:
    """Show each node's room, flavor and jobs, and why it takes none."""
    client = connect()
    with _hinting_at_nodes(client, "nodes", cluster):
        statuses = client.nodes(cluster, node=node)
    if node and not statuses:
        raise NotFound(f"{cluster or 'the fleet'} has no node {quoted(node)}; leave out --node to list them")
    if as_json:
        print_json(list(map(node_json, statuses)))
        return
    limits = ["LIMITS"] if any(each.enforcement for each in statuses) else []
    print_table(
        ("CLUSTER", "NODE", "STATE", "FLAVOR", "AVAILABLE/CAPACITY", *limits, "JOBS", "WHY"),
        (
            (
                each.cluster,
                each.name,
                each.shown_state,
                each.flavor,
                room_text(each),
                *([_enforcement_text(each.enforcement)] if limits else []),
                _jobs_text(each.jobs),
                each.message,
            )
            for each in statuses
        ),
    )


def _target_options(command: _Command) -> _Command:
    for decorator in (
        output_option,
        click.option("--reason", default="", metavar="TEXT", help="Why, for `nodes` and the audit."),
        click.option("--gpu", metavar="INDEX", help="Only this GPU of a local cluster."),
        click.option("--node", metavar="NAME", shell_complete=complete_nodes, help="Only this node."),
        click.argument("cluster", shell_complete=complete_clusters),
    ):
        command = decorator(command)
    return command


@click.command()
@_target_options
def cordon(cluster: str, node: str | None, gpu: str | None, reason: str, as_json: bool) -> None:
    """Send no more jobs to a cluster, a node or a GPU."""
    client = connect()
    target = _Target(cluster, node, gpu)
    with _hinting_at_nodes(client, "cordon", cluster):
        client.cordon(cluster, node=node, gpu=gpu, reason=reason)
    status = target.status(client)
    print_done(f"Cordoned {target}, with {counted(status.jobs, 'job')} still there.", status.json, as_json)


@click.command()
@_target_options
def uncordon(cluster: str, node: str | None, gpu: str | None, reason: str, as_json: bool) -> None:
    """Send jobs to a cluster, a node or a GPU again, after a cordon, a drain or a quarantine."""
    client = connect()
    target = _Target(cluster, node, gpu)
    with _hinting_at_nodes(client, "uncordon", cluster):
        client.uncordon(cluster, node=node, gpu=gpu, reason=reason)
    status = target.status(client)
    print_done(f"Uncordoned {target}.", status.json, as_json)
    if status.remark and not as_json:
        note(f"Still, {status.remark}.")


@click.command()
@click.option("--deadline", type=DURATION, help="After this long, requeue what is left. That uses no retry.")
@_target_options
def drain(
    cluster: str, deadline: float | None, node: str | None, gpu: str | None, reason: str, as_json: bool
) -> None:
    """Cordon a cluster, a node or a GPU, and wait until no job is left on it.

    Ctrl-C stops only the waiting. `uncordon` ends the drain.
    """
    from dispatcher.client.watching import OUTAGE_SECONDS

    target = _Target(cluster, node, gpu)
    client = connect()
    with _hinting_at_nodes(client, "drain", cluster):
        client.drain(cluster, deadline=deadline, node=node, gpu=gpu, reason=reason)
    client, shown = connect(OUTAGE_SECONDS), ""
    while (status := target.status(client)).jobs:
        if not status.cordoned:
            raise Conflict(f"{target} was uncordoned before it was empty")
        silence = f", which is disconnected. {status.advice}" if status.advice else ""
        if (progress := f"Waiting for {counted(status.jobs, 'job')} on {target}{silence}.") != shown:
            note(shown := progress)
        time.sleep(_DRAIN_POLL_SECONDS)
    print_done(f"Drained {target}. It takes jobs again after `uncordon`.", status.json, as_json)


@contextmanager
def _hinting_at_nodes(client: Client, command: str, cluster: str | None) -> Iterator[None]:
    """kubectl's commands of these names take a node, so people give one in place of the cluster."""
    try:
        yield
    except NotFound as error:
        found = client.nodes(node=cluster, limit=1) if cluster else []
        if not found or any(each.cluster.spec.name == cluster for each in client.clusters()):
            raise
        meant = shlex.join(("dispatcher", command, found[0].cluster, "--node", found[0].name))
        raise NotFound(f"{error}; for the node of that name, run `{meant}`") from None


class _Status(NamedTuple):
    jobs: int
    cordoned: bool
    advice: str  # what to do about it, if it is disconnected
    remark: str  # what else keeps jobs off it
    json: Json


@dataclass(frozen=True, slots=True)
class _Target:
    """A cluster, one of its nodes, or one GPU."""

    cluster: str
    node: str | None
    gpu: str | None

    def __str__(self) -> str:
        parts = (self.gpu and f"GPU {self.gpu}", self.node and f"node {self.node}", self.cluster)
        return " of ".join(filter(None, parts))

    def status(self, client: Client) -> _Status:
        whole = next((each for each in client.clusters() if each.cluster.spec.name == self.cluster), None)
        if whole is None:
            raise NotFound(f"the cluster {self.cluster} has been deleted")
        advice = "" if whole.connected else gone_for_good(self.cluster)
        if self.node is None and self.gpu is None:
            closed = whole.cordoned_nodes + whole.quarantined_nodes
            remark = "some of its nodes are cordoned or quarantined; see `dispatcher nodes`" if closed else ""
            return _Status(whole.jobs, whole.cluster.cordoned, advice, remark, cluster_json(whole))
        node = next(iter(client.nodes(self.cluster, node=self.node, limit=1)), None)
        if node is None:
            raise NotFound(f"{self} is no longer there")
        cordoned = self.gpu in node.cordoned_gpus or node.state == NodeState.CORDONED
        if node.silent_since is not None:
            advice = gone_for_good(self.cluster, node.name)
        return _Status(len(node.jobs_to_drain), cordoned, advice, node.message, node_json(node))


def _enforcement_text(methods: Mapping[str, str]) -> str:
    return ",".join(f"{resource}={method}" for resource, method in sorted(methods.items()))


def _jobs_text(jobs: tuple[str, ...]) -> str:
    more = f",+{len(jobs) - _JOBS_SHOWN}" if len(jobs) > _JOBS_SHOWN else ""
    return ",".join(jobs[:_JOBS_SHOWN]) + more
