"""Starting and stopping a dispatcher."""

from __future__ import annotations

import asyncio
import gc
import logging
import sys
from collections.abc import Callable, Coroutine
from contextlib import AsyncExitStack, suppress
from typing import Self

import grpc
from grpc_health.v1 import health, health_pb2_grpc  # type: ignore[import-untyped]
from grpc_reflection.v1alpha import reflection  # type: ignore[import-untyped]
from sqlalchemy.exc import DBAPIError

from dispatcher.api.connection import SERVER_OPTIONS
from dispatcher.api.errors import Unavailable
from dispatcher.api.v1.adoption_pb2_grpc import add_AdoptionServiceServicer_to_server
from dispatcher.api.v1.agent_logs_pb2_grpc import add_AgentLogServiceServicer_to_server
from dispatcher.api.v1.agent_pb2_grpc import add_AgentServiceServicer_to_server
from dispatcher.api.v1.audit_pb2_grpc import add_AuditServiceServicer_to_server
from dispatcher.api.v1.explanations_pb2_grpc import add_ExplanationServiceServicer_to_server
from dispatcher.api.v1.files_pb2_grpc import add_FileServiceServicer_to_server
from dispatcher.api.v1.fleet_pb2_grpc import add_FleetServiceServicer_to_server
from dispatcher.api.v1.history_pb2_grpc import add_HistoryServiceServicer_to_server
from dispatcher.api.v1.jobs_pb2_grpc import add_JobServiceServicer_to_server
from dispatcher.api.v1.logs_pb2_grpc import add_LogServiceServicer_to_server
from dispatcher.api.v1.measurements_pb2_grpc import add_MeasurementServiceServicer_to_server
from dispatcher.api.v1.secrets_pb2_grpc import add_SecretServiceServicer_to_server
from dispatcher.api.v1.sign_on_pb2_grpc import add_SignOnServiceServicer_to_server
from dispatcher.api.v1.tokens_pb2_grpc import add_TokenServiceServicer_to_server
from dispatcher.api.v1.tunnels_pb2_grpc import (
    add_AgentTunnelServiceServicer_to_server,
    add_TunnelServiceServicer_to_server,
)
from dispatcher.model.changes import Changes
from dispatcher.model.errors import Conflict, Refusal
from dispatcher.model.fleet import Fleet
from dispatcher.model.owners import token_owner
from dispatcher.server.agents.registry import AgentRegistry
from dispatcher.server.auth.credentials import Credentials
from dispatcher.server.auth.home import ADMIN, default_database, ensure_home_token
from dispatcher.server.auth.keys import ServerKey
from dispatcher.server.auth.tokens import Tokens
from dispatcher.server.auth.vault import Vault, open_key
from dispatcher.server.explain.explainer import Explainer
from dispatcher.server.files.cleanup import FileCleaner
from dispatcher.server.files.store import FileStore, open_objects
from dispatcher.server.files.uploads import Uploads
from dispatcher.server.files.whole_logs import WholeLogs
from dispatcher.server.jobs.adoptions import Adoptions
from dispatcher.server.leader.decision_log import log_decisions
from dispatcher.server.leader.leader import Leader
from dispatcher.server.leader.restore_guard import doubts_by_cluster
from dispatcher.server.leader.retention import keep_pruning
from dispatcher.server.leader.storage import Storage
from dispatcher.server.leader.timekeeping import Timekeeper
from dispatcher.server.logs.job_logs import JobLogs
from dispatcher.server.measurements.monitor import UseMonitor
from dispatcher.server.notifications.channels import with_checked_channels
from dispatcher.server.notifications.notifier import Notifier
from dispatcher.server.rpc.interceptor import CallInterceptor
from dispatcher.server.runtime.clock import Clock
from dispatcher.server.runtime.config import ServerConfig
from dispatcher.server.services.adoption import AdoptionService
from dispatcher.server.services.agent_logs import AgentLogService
from dispatcher.server.services.agents import AgentService
from dispatcher.server.services.audit import AuditService
from dispatcher.server.services.configuration import apply_fleet
from dispatcher.server.services.explanations import ExplanationService
from dispatcher.server.services.files import FileService
from dispatcher.server.services.fleet import FleetService
from dispatcher.server.services.health import SERVICES, report_health
from dispatcher.server.services.history import HistoryService
from dispatcher.server.services.jobs import JobService
from dispatcher.server.services.logs import LogService
from dispatcher.server.services.measurements import MeasurementService
from dispatcher.server.services.secrets import SecretService
from dispatcher.server.services.sign_on import SignOnService
from dispatcher.server.services.tokens import TokenService
from dispatcher.server.services.tunnels import AgentTunnelService, TunnelService
from dispatcher.server.tunnels.job_tunnels import JobTunnels
from dispatcher.store.connection.database import InUse, describe_failure, open_database
from dispatcher.store.queries.lease import Deposed
from dispatcher.store.queries.secrets import forget_key

log = logging.getLogger(__name__)

_GRACE_SECONDS = 3  # how long calls that are under way at shutdown may take


class Server:
    """`async with Server(config) as server` serves until the block ends. Jobs run on after that."""

    address: str  # with the port that was actually bound
    key: ServerKey  # `key.derive(purpose)` gives a key that the database does not hold
    leader: Leader
    tokens: Tokens
    credentials: Credentials
    vault: Vault
    notifier: Notifier
    explainer: Explainer
    monitor: UseMonitor

    def __init__(self, config: ServerConfig) -> None:
        self.config = config

    def healthy(self) -> bool:
        return self.leader.healthy

    def standing_by(self) -> bool:
        """Whether another dispatcher leads."""
        return self.leader.standing_by

    def mismatched_clusters(self) -> set[str]:
        """The clusters whose agents are refused until the database is recovered."""
        if not self.leader.healthy:
            return set()
        with self.leader.reading() as state:
            return set(doubts_by_cluster(state.mismatches))

    def connected_clusters(self) -> set[str]:
        """The clusters that a job submitted now would find connected."""
        return self._agents.connected()

    def bound_clusters(self) -> set[str]:
        """The clusters whose names are tied to an agent's records. Only deleting a cluster frees its name."""
        with self.leader.reading() as state:
            return set(state.records_ids)

    def on_cluster_deleted(self, listener: Callable[[str], None]) -> None:
        def tell(changes: Changes) -> None:
            for name, cluster in changes.clusters.items():
                if cluster is None:
                    listener(name)

        self.leader.on_commit.append(tell)

    def agent_token(self, cluster: str) -> str:
        """Makes a token for a local agent. It is never stored, and ends with this server or the cluster."""
        return self.tokens.create_temporary(cluster)

    async def apply(self, fleet: Fleet) -> None:
        fleet, warnings = await with_checked_channels(self.leader, self.vault, fleet, token_owner(ADMIN))
        for warning in warnings:
            log.warning("%s", warning)
        await apply_fleet(self.leader, self._agents, fleet, ADMIN)

    async def __aenter__(self) -> Self:
        self.config.tls_context()
        self.config.check_address("--listen", self.config.listen)
        async with AsyncExitStack() as stack:
            try:
                await self._start(stack)
            except (OSError, DBAPIError, Deposed) as error:
                raise Refusal(f"the dispatcher cannot start: {describe_failure(error)}") from None
            self._running = stack.pop_all()
        log.info("serving on %s", self.address)
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._running.aclose()
        log.info("stopped")

    async def _start(self, stack: AsyncExitStack) -> None:
        config, clock = self.config, Clock()
        _tune_interpreter(stack)
        config.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        url = config.database or default_database(config.home)
        database = stack.enter_context(open_database(url, or_beside=True))
        if not (database.taken or (database.allows_standby and config.may_stand_by)):
            raise InUse(database.name)
        self.key = open_key(config, database)
        storage = Storage(database, clock)
        stack.callback(storage.close)

        leader = self.leader = Leader(storage, clock, await_clusters_for=config.silence_seconds)
        leader.on_commit.append(log_decisions)
        self.tokens = Tokens(leader)
        self.credentials = self._open_credentials(stack, clock)
        self.vault = Vault(leader, self.key)
        self.notifier = Notifier(leader, self.vault)
        self.explainer = Explainer(leader)
        agents = self._agents = AgentRegistry(leader, self.vault)
        files = self.files = FileStore(leader, open_objects(config))
        stack.callback(files.close)
        self.logs = JobLogs(leader, agents, WholeLogs(files))
        self.monitor = UseMonitor(leader)
        tunnels = JobTunnels(leader, agents)
        self.on_cluster_deleted(self.tokens.end_temporary)
        interceptor, status = CallInterceptor(leader, self.credentials), health.aio.HealthServicer()
        listener = grpc.aio.server(interceptors=[interceptor], options=SERVER_OPTIONS)
        self._add_services(listener, tunnels)
        health_pb2_grpc.add_HealthServicer_to_server(status, listener)
        reflection.enable_server_reflection(SERVICES, listener)

        async def ensure_token_once() -> None:
            await storage.write(ensure_home_token, config.home, clock.now())
            # Only the first epoch makes a token. Otherwise a revoked one would be replaced after any outage.
            leader.on_lead.clear()

        # Bind first. If another dispatcher has the port, the token file may be its own, and must not be
        # replaced.
        self.address = self._bind(listener)
        leader.on_lead.append(ensure_token_once)
        if config.forget_key not in ("", self.key.id) and database.taken:
            leader.on_lead.insert(0, lambda: storage.write(forget_key, config.forget_key, clock.now()))
        await leader.start()
        stack.push_async_callback(leader.stop)
        self.notifier.start()
        stack.push_async_callback(self.notifier.stop)
        if leader.healthy:
            await leader.committed()
        self._start_periodic_work(stack, tunnels)
        if database.allows_standby:
            _run_in_background(stack, self.vault.watch_key(config))
        if leader.standing_by and not config.files:
            log.warning("unless both dispatchers have the same --files, a takeover loses jobs' files")
        reporting = asyncio.create_task(report_health(leader, status))
        await listener.start()

        async def stop_serving() -> None:
            reporting.cancel()
            await status.enter_graceful_shutdown()
            leaving = Unavailable("the dispatcher is shutting down")
            agents.end_all(leaving)
            interceptor.end_streams(leaving)
            # gRPC waits beyond the grace period for a frozen peer whose socket is full, so the wait has a
            # timeout of its own.
            with suppress(TimeoutError):
                await asyncio.wait_for(listener.stop(_GRACE_SECONDS), _GRACE_SECONDS + 0.5)

        stack.push_async_callback(stop_serving)

    def _add_services(self, listener: grpc.aio.Server, tunnels: JobTunnels) -> None:
        config, leader, agents, files = self.config, self.leader, self._agents, self.files
        self.jobs = JobService(leader, Uploads(files))
        add_JobServiceServicer_to_server(self.jobs, listener)
        adoptions = Adoptions(leader, self.jobs.submissions, agents.copy_counts)
        add_AdoptionServiceServicer_to_server(AdoptionService(adoptions), listener)
        add_FileServiceServicer_to_server(FileService(files), listener)
        add_FleetServiceServicer_to_server(FleetService(leader, self.vault, agents), listener)
        add_AuditServiceServicer_to_server(AuditService(leader), listener)
        add_ExplanationServiceServicer_to_server(
            ExplanationService(leader, self.vault, self.explainer), listener
        )
        add_HistoryServiceServicer_to_server(HistoryService(leader, self.monitor.totals), listener)
        add_MeasurementServiceServicer_to_server(MeasurementService(leader, self.monitor), listener)
        add_LogServiceServicer_to_server(LogService(leader, self.logs), listener)
        add_TokenServiceServicer_to_server(TokenService(self.tokens, leader.storage), listener)
        add_SignOnServiceServicer_to_server(SignOnService(config.sign_on), listener)
        add_SecretServiceServicer_to_server(SecretService(leader, self.vault), listener)
        add_AgentServiceServicer_to_server(AgentService(agents, leader.pacer, config), listener)
        add_AgentLogServiceServicer_to_server(AgentLogService(leader, self.logs.relay), listener)
        add_TunnelServiceServicer_to_server(TunnelService(tunnels), listener)
        add_AgentTunnelServiceServicer_to_server(AgentTunnelService(tunnels.relay), listener)

    def _start_periodic_work(self, stack: AsyncExitStack, tunnels: JobTunnels) -> None:
        config, leader = self.config, self.leader
        timekeeper = Timekeeper(leader)
        stack.push_async_callback(timekeeper.record)
        _run_in_background(stack, timekeeper.run(config.heartbeat_seconds))
        _run_in_background(stack, tunnels.interactive.keep_ending_unattended())
        stack.push_async_callback(self.monitor.totals.save)
        _run_in_background(stack, self.monitor.totals.keep_saving())
        if config.retention is not None:
            _run_in_background(stack, keep_pruning(leader, config.retention))
        _run_in_background(stack, FileCleaner(self.files, config.retention).run())

    def _open_credentials(self, stack: AsyncExitStack, clock: Clock) -> Credentials:
        if self.config.sign_on is None:
            return Credentials(self.tokens, None, clock)
        from dispatcher.server.auth.sign_on import SignOn

        sign_on = SignOn(self.config.sign_on, clock)
        _run_in_background(stack, sign_on.keep_fetching_keys())
        return Credentials(self.tokens, sign_on, clock)

    def _bind(self, listener: grpc.aio.Server) -> str:
        config = self.config
        try:
            if config.tls_key and config.tls_cert:
                pair = (config.tls_key.read_bytes(), config.tls_cert.read_bytes())
                port = listener.add_secure_port(config.listen, grpc.ssl_server_credentials([pair]))
            else:
                port = listener.add_insecure_port(config.listen)
        except RuntimeError:
            raise Conflict(
                f"cannot listen on {config.listen}: it is in use, or not an address of this machine; "
                "choose another with --listen"
            ) from None
        return f"{config.listen.rpartition(':')[0]}:{port}"


def _run_in_background(stack: AsyncExitStack, work: Coroutine[None, None, object]) -> None:
    stack.callback(asyncio.create_task(work).cancel)


def _tune_interpreter(stack: AsyncExitStack) -> None:
    # After each SQL statement the writer's thread must take the GIL back, which takes a whole switch interval
    # while the event loop is busy.
    stack.callback(sys.setswitchinterval, sys.getswitchinterval())
    sys.setswitchinterval(0.001)
    # A batch creates many objects but no reference cycles, and by default every 700 new objects start a
    # garbage collection. The middle generation is kept small, since its scan stops every thread.
    stack.callback(gc.set_threshold, *gc.get_threshold())
    gc.set_threshold(50_000, 1, 50)
