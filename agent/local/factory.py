"""Builds a local backend from the agent's options."""

from __future__ import annotations

import logging
import os
import resource
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import replace
from itertools import takewhile
from pathlib import Path

from agent.local.backend import LocalBackend
from agent.local.host.accounts import Accounts, other_account, own_account
from agent.local.host.enforcement import best_enforcement
from agent.local.host.gpus import DetectedGpus, Gpus
from agent.local.host.machine import this_machine
from agent.local.host.shared_gpus import read_shares, with_shares
from agent.local.host.submitters import SubmitterAccounts
from dispatcher.api.addresses import home
from dispatcher.model.errors import Invalid
from dispatcher.model.nodes import Node
from dispatcher.model.resources import GPU

log = logging.getLogger(__name__)

# Each adopted pod needs an open file, and so does each GPU while it is being handed out.
_OPEN_FILES = 10_240


def local_backend(
    cluster: str,
    fleet_file: str | None,
    run_as: str | None,
    *,
    enforce: bool = False,
    as_submitter: bool = False,
    accounts_file: Path | None = None,
    shared_gpus: Iterable[str] = (),
    node: str = "",
    address: str = "",
) -> LocalBackend:
    """With `node`, it serves only that node, whose pods those on other machines reach at `address`."""
    # Machines may share one home over the network, so each has its own records and locks. No name has a plus.
    suffix = f"+{node}" if node else ""
    locks, allowed = home() / f"locks{suffix}", _allowed_gpus()
    gpus: Gpus
    if fleet_file is None:
        gpus = DetectedGpus(locks, allowed)
        machine = this_machine(len(gpus.uuids), gpu_product=gpus.product())
        nodes: tuple[Node, ...] = (replace(machine, name=node or machine.name),)
    else:
        gpus, nodes = Gpus(locks, allowed), _declared_nodes(cluster, fleet_file, node)
        declared = sum(each.allocatable[GPU] for each in nodes)
        if allowed is not None and declared > len(allowed):
            log.warning(
                "%s gives it %d GPUs, but CUDA_VISIBLE_DEVICES allows %d; pods will not find the others",
                *(fleet_file, declared, len(allowed)),
            )
    gpus.shares = read_shares(shared_gpus)
    nodes = tuple(with_shares(nodes, gpus.nodes_of(nodes), gpus.shares))
    if node:
        log.info("other machines reach this one at %s; --address changes that", address)
    try:
        home().mkdir(mode=0o700, parents=True, exist_ok=True)
        accounts = _accounts(run_as, as_submitter, accounts_file)
    except OSError as error:
        raise Invalid("DISPATCHER_HOME", f"cannot use {home()}: {error.strerror}") from None
    _allow_more_open_files()
    folder = home() / "clusters" / f"{cluster}{suffix}"
    enforcement = best_enforcement(folder) if enforce else None
    return LocalBackend(
        folder=folder,
        locks=locks,
        nodes=nodes,
        gpus=gpus,
        accounts=accounts,
        enforcement=enforcement,
        node=node,
        address=address,
    )


def _accounts(run_as: str | None, as_submitter: bool, file: Path | None) -> Accounts:
    if as_submitter:
        return SubmitterAccounts(home(), file)
    return own_account() if run_as is None else other_account(run_as, home())


def _declared_nodes(cluster: str, fleet_file: str, only: str) -> tuple[Node, ...]:
    # These are imported late because pydantic is slow to load, and a bare `--local` does not need it.
    from dispatcher.formats.fleet import read_fleet
    from dispatcher.formats.parsing.documents import FileError, read_bytes

    try:
        nodes = read_fleet(read_bytes(fleet_file), fleet_file).nodes
    except FileError as error:
        raise Invalid("", str(error)) from None
    if cluster not in nodes:
        listed = ", ".join(nodes) or "none"
        raise Invalid(fleet_file, f"clusters: {cluster} is not listed; add it, or choose from: {listed}")
    if not nodes[cluster]:
        raise Invalid(fleet_file, f"clusters: {cluster} has no nodes; list some, or use a bare --local")
    if chosen := tuple(node for node in nodes[cluster] if only in ("", node.name)):
        return chosen
    listed = ", ".join(node.name for node in nodes[cluster][:20])
    raise Invalid(fleet_file, f"clusters: {cluster} has no node {only}; add it, or choose from: {listed}")


def _allowed_gpus() -> list[str] | None:
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    if listed is None:
        return None
    # CUDA ignores the list from the first invalid name onwards, so -1 means that no GPU is allowed.
    names = takewhile(
        lambda name: name.isdecimal() or name.startswith(("GPU-", "MIG-")), map(str.strip, listed.split(","))
    )
    return list(dict.fromkeys(names))


def _allow_more_open_files() -> None:
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        with suppress(ValueError, OSError):
            resource.setrlimit(
                resource.RLIMIT_NOFILE, (min(_OPEN_FILES, hard) if hard >= 0 else _OPEN_FILES, hard)
            )
