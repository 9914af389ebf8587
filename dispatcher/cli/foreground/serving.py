"""The work of `serve` and `up`: they start, print their addresses, await a signal, and stop in order."""

from __future__ import annotations

import asyncio
import logging
import os
import shlex
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any

from dispatcher.api.addresses import DATABASE_VARIABLE, DEFAULT_ADDRESS, home, split_address
from dispatcher.api.logs import start_logging
from dispatcher.cli.foreground.local_agents import LocalAgents
from dispatcher.cli.foreground.signals import on_stop_signals
from dispatcher.cli.output.printing import note, print_json, say, table, warn
from dispatcher.client.files import InvalidFile
from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.parsing.documents import read_bytes
from dispatcher.model.errors import Conflict, Invalid
from dispatcher.model.fleet import Fleet
from dispatcher.model.sign_on import Registration
from dispatcher.server import Server, ServerConfig, SignOnConfig
from dispatcher.server.explain.hardware import fleet_warnings
from dispatcher.web import serve_web, sign_in_link

_THIS_MACHINE = "local"
# The fleet file is copied into DISPATCHER_HOME. A restarted agent must not see later edits, and stdin can be
# read only once.
_FLEET_COPY = "up-fleet.yaml"
_CONNECT_SECONDS = 60
_DATABASE_SECRETS = (DATABASE_VARIABLE, "PGPASSWORD")
_WILDCARDS = ("0.0.0.0", "::")
_FIRST_JOB = ("dispatcher run --name hello -- echo hello", "dispatcher jobs --all")
_FIRST_AGENT = (
    "DISPATCHER_TOKEN=$(dispatcher token create lab --cluster lab) dispatcher-agent --cluster lab --local",
)


def run_serve(web: str, as_json: bool, **options: Any) -> None:
    config = _config(**options)

    async def serve() -> None:
        stop = asyncio.Event()
        on_stop_signals(lambda _: stop.set())
        async with _serving(config, web) as (server, web_address):
            scheme = "https" if config.tls_cert else "http"
            dashboard = f"{scheme}://{_client_address(web_address)}/"
            _announce(server, web=web_address, dashboard=dashboard, clusters=None, as_json=as_json)
            await stop.wait()

    start_logging("dispatcher", logging.INFO)
    asyncio.run(serve())


def run_up(fleet_file: str | None, web: str, as_json: bool, enforce: bool = False, **options: Any) -> None:
    config = _config(may_stand_by=False, **options)
    data = b"" if fleet_file is None else read_bytes(fleet_file)
    fleet = Fleet() if fleet_file is None else read_fleet(data, fleet_file, warn)
    for warning in fleet.warnings():
        warn(warning)
    clusters = _local_clusters(fleet)

    async def up() -> None:
        agents = LocalAgents(["--enforce"] if enforce else [])
        on_stop_signals(lambda _: agents.stop())
        async with _serving(config, web) as (server, web_address), agents:
            if fleet_file is not None:
                try:
                    await server.apply(fleet)
                except Invalid as fault:
                    raise InvalidFile(fleet_file, fault) from None
            copy = config.home / _FLEET_COPY if fleet.clusters else None
            if copy:
                copy.write_bytes(data)
            server.on_cluster_deleted(partial(_keep_deleted, agents))
            for cluster in clusters:
                agents.start(cluster, copy, _agent_environment(config, server, cluster))
            if await _all_connected(server, agents):
                for warning in await fleet_warnings(server.leader, fleet):
                    warn(warning)
                # Output that is not on a terminal may end up in a log, whose readers must not act as admin.
                link = await sign_in_link(server, _client_address(web_address), acts=sys.stdout.isatty())
                _announce(server, web=web_address, dashboard=link, clusters=agents.clusters, as_json=as_json)
            await agents.stopping.wait()

    start_logging("dispatcher", logging.WARNING)
    asyncio.run(up())


def _config(**options: Any) -> ServerConfig:
    flags = {
        name.removeprefix("oidc_"): options.pop(name) for name in list(options) if name.startswith("oidc_")
    }
    given = {name: value for name, value in flags.items() if value is not None}
    if not given:
        return ServerConfig(home=home(), **options)
    if not {"issuer", "client_id"} <= given.keys():
        raise Invalid("", "single sign-on needs both --oidc-issuer and --oidc-client-id")
    scopes = tuple(given.pop("scopes", "").replace(",", " ").split())
    registration = Registration(given.pop("issuer").strip(), given.pop("client_id").strip(), scopes)
    return ServerConfig(home=home(), sign_on=SignOnConfig(registration, **given), **options)


@asynccontextmanager
async def _serving(config: ServerConfig, web: str) -> AsyncIterator[tuple[Server, str]]:
    async with Server(config) as server, serve_web(server, web) as web_address:
        yield server, web_address


def _local_clusters(fleet: Fleet) -> list[str]:
    if not fleet.clusters:
        return [_THIS_MACHINE]
    for cluster in fleet.clusters:
        if not fleet.nodes.get(cluster.name):
            note(f"The cluster {cluster.name} lists no nodes, so it is left for an agent of its own.")
    return [cluster.name for cluster in fleet.clusters if fleet.nodes.get(cluster.name)]


def _agent_environment(config: ServerConfig, server: Server, cluster: str) -> dict[str, str]:
    return {
        # Pods inherit their agent's variables, so the database's and the store's secrets are left out.
        **{
            name: value
            for name, value in os.environ.items()
            if name not in _DATABASE_SECRETS and not (config.files_in_s3 and name.startswith("AWS_"))
        },
        "DISPATCHER_HOME": str(config.home),
        "DISPATCHER_ADDRESS": _client_address(server.address),
        "DISPATCHER_TOKEN": server.agent_token(cluster),
        "DISPATCHER_CA": _ca_file(config),
        "DISPATCHER_INSECURE": str(config.insecure),
    }


def _ca_file(config: ServerConfig) -> str:
    """Returns the certificate file that a client on this machine must trust, or nothing without TLS."""
    if config.tls_cert is None:
        return ""
    return os.environ.get("DISPATCHER_CA") or str(config.tls_cert.absolute())


def _client_address(address: str) -> str:
    host, port = split_address(address)
    return f"localhost:{port}" if host in _WILDCARDS else address


def _keep_deleted(agents: LocalAgents, cluster: str) -> None:
    if agents.retire(cluster):
        note(f"The cluster {cluster} was deleted. It has no agent until `dispatcher up` is started again.")


async def _all_connected(server: Server, agents: LocalAgents) -> bool:
    """Waits until every agent has connected. Returns False if a signal came first."""
    give_up_at = asyncio.get_running_loop().time() + _CONNECT_SECONDS
    while missing := sorted({*agents.clusters} - server.connected_clusters() - server.mismatched_clusters()):
        if agents.stopping.is_set():
            return False
        for cluster in sorted(agents.failed.intersection(missing)):
            if cluster not in server.bound_clusters():
                raise Conflict(f"the agent of {cluster} could not start; its message above says why")
            # If the agent's records are gone, the user must delete the cluster. That needs a dispatcher, so
            # this one keeps serving.
            agents.failed.remove(cluster)
            agents.retire(cluster)
            warn(
                f"running without the cluster {cluster}, whose agent could not start. If its records are "
                f"gone for good, run `dispatcher delete cluster {cluster}` in another "
                "terminal, and then start `dispatcher up` again."
            )
        if asyncio.get_running_loop().time() > give_up_at:
            raise Conflict(f"the agent of {missing[0]} did not connect; its messages above say why")
        with suppress(TimeoutError):
            await asyncio.wait_for(agents.stopping.wait(), 0.05)
    return True


def _announce(server: Server, *, web: str, dashboard: str, clusters: list[str] | None, as_json: bool) -> None:
    config, address, standby = server.config, server.address, server.standing_by()
    if as_json:
        print_json(
            {
                "address": address,
                "web": web,
                "dashboard": dashboard,
                "home": str(config.home),
                "clusters": clusters or [],
                "standby": standby,
            }
        )
        return
    fields = [("Address:", address), ("Dashboard:", dashboard), ("Home:", str(config.home))]
    if standby:
        say("The dispatcher is standing by, and takes over when the leader goes.", *table((), fields, "  "))
        return
    if clusters is not None:
        fields.append(("Clusters:", ", ".join(clusters) or "none here"))
    steps = [*_exports(config, address), *(_FIRST_AGENT if clusters is None else _FIRST_JOB)]
    say(
        "The dispatcher is ready.",
        *table((), fields, "  "),
        "Next, in another terminal:",
        *(f"  {step}" for step in steps),
        "Ctrl-C stops it." if clusters is None else "Ctrl-C stops it, and the running jobs with it.",
    )


def _exports(config: ServerConfig, address: str) -> list[str]:
    """Returns the shell commands that let another terminal reach this dispatcher."""
    variables = {
        "DISPATCHER_ADDRESS": "" if address == DEFAULT_ADDRESS else _client_address(address),
        "DISPATCHER_HOME": str(config.home) if os.environ.get("DISPATCHER_HOME") else "",
        "DISPATCHER_CA": _ca_file(config),
    }
    return [f"export {name}={shlex.quote(value)}" for name, value in variables.items() if value]
