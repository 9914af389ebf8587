"""The flags with which a job chooses its nodes."""

from __future__ import annotations

from collections.abc import Callable
from functools import wraps
from typing import Any

import click

from dispatcher.cli.arguments.completion import complete_nodes
from dispatcher.cli.arguments.options import read_labels
from dispatcher.model.nodes import NodeFilter, Operator, Requirement


def _names(ctx: click.Context, param: click.Parameter, given: tuple[str, ...]) -> tuple[str, ...]:
    names = [name.strip() for text in given for name in text.split(",")]
    if any("[" in name for name in names):
        raise click.BadParameter("takes no ranges; list the nodes, as in gpu1,gpu2")
    if any("=" in name for name in names):
        raise click.BadParameter("takes nodes' names; for a label, use --node-selector")
    if not all(names):
        raise click.BadParameter("has an empty name")
    return tuple(sorted(set(names)))


def node_options(command: Callable[..., None]) -> Callable[..., None]:
    """The command gets them as one argument, `node_filter`."""
    listed: dict[str, Any] = {
        "multiple": True,
        "metavar": "NAME",
        "callback": _names,
        "shell_complete": complete_nodes,
    }

    @click.option("--node", "allowed", help="Only on this node. Repeat it to allow several.", **listed)
    @click.option("--exclude-node", "excluded", help="Not on this node. It may be repeated.", **listed)
    @click.option(
        "--node-selector",
        "selector",
        multiple=True,
        metavar="KEY=VALUE",
        callback=read_labels,
        help="Only on nodes with this label. Repeat it to require several.",
    )
    @wraps(command)
    def with_filter(
        allowed: tuple[str, ...], excluded: tuple[str, ...], selector: dict[str, str], **rest: Any
    ) -> None:
        if allowed and set(allowed) <= set(excluded):
            raise click.UsageError("--exclude-node leaves none of the nodes that --node allows.")
        term = tuple(
            Requirement("metadata.name", operator, names, on_name=True)
            for operator, names in ((Operator.IN, allowed), (Operator.NOT_IN, excluded))
            if names
        )
        command(node_filter=NodeFilter(tuple(sorted(selector.items())), (term,) if term else ()), **rest)

    return with_filter
