"""What the service's benchmarks share: a `dispatcher serve` process, its agents, and a probing client."""

from __future__ import annotations

import json
import multiprocessing
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import cycle, islice
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from sqlalchemy import NullPool, QueuePool, create_engine, text

from benchmarks import workload
from benchmarks.figures import check
from benchmarks.released import PACKAGES
from benchmarks.service_agents import Clusters, run_agents
from dispatcher.api.connection import find_endpoints
from dispatcher.api.specs import spec_to_proto
from dispatcher.api.v1.jobs_pb2 import SubmitJobsRequest
from dispatcher.api.v1.jobs_pb2_grpc import JobServiceStub
from dispatcher.api.views import Scope
from dispatcher.client import Client
from dispatcher.model.fleet import Fleet
from dispatcher.model.specs import JobSpec

_PATIENCE_SECONDS = 240
_PROCESSES = multiprocessing.get_context("spawn")  # gRPC does not survive a fork.


class Service:
    """A dispatcher as in production: commits are synced, and every decision is audited and logged."""

    def __init__(self, stack: ExitStack, database: str | None) -> None:
        self.home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dispatcher-bench-")))
        self.database = database or f"sqlite:///{self.home / 'dispatcher.db'}"
        self.address = "127.0.0.1:0"
        self._stack = stack
        self._tokens: dict[str, str] = {}
        # A new connection for each poll would load PostgreSQL. An open one would lock SQLite's file.
        self._sql = create_engine(
            self.database.replace("postgresql:", "postgresql+psycopg:"),
            poolclass=QueuePool if database else NullPool,
        )
        stack.callback(self._sql.dispose)
        self.start()
        self.token = (self.home / "token").read_text().strip()
        self.client = stack.enter_context(
            Client(self.address, self.token, ca="", retry_for=_PATIENCE_SECONDS)
        )
        self.client.apply(Fleet(queues=tuple(workload.queues())))

    def start(self) -> None:
        """Returns once the dispatcher serves. A restart reuses the first start's address."""
        flags = ["--database", self.database, "--listen", self.address, "--web", "127.0.0.1:0", "-o", "json"]
        with (self.home / "log").open("a") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-m", "dispatcher", "serve", *flags],
                cwd=PACKAGES,
                env={"DISPATCHER_HOME": str(self.home)},
                stdout=subprocess.PIPE,
                stderr=log,
            )
        self._stack.enter_context(self.process)
        self._stack.callback(self.process.kill)
        assert self.process.stdout
        ready = json.loads(self.process.stdout.readline())
        self.address, self.web = ready["address"], ready["web"]

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()

    @contextmanager
    def agents(self, clusters: Clusters) -> Iterator[multiprocessing.process.BaseProcess]:
        """Runs the clusters' agents during the block, which begins when all are connected."""
        for name in clusters.names:
            if name not in self._tokens:
                self._tokens[name] = self.client.create_token(name, Scope(cluster=name))
        with _in_process(run_agents, clusters, self.address, self._tokens) as process:
            self.await_connected(clusters.count)
            yield process

    def await_connected(self, clusters: int) -> None:
        wait_until(
            lambda: sum(cluster.connected for cluster in self.client.clusters()) == clusters,
            f"{clusters} clusters are connected",
        )

    def send(self, requests: Iterable[SubmitJobsRequest], at_once: int = 2) -> int:
        """Sends the requests, `at_once` at a time, and returns how many jobs were acknowledged."""
        [endpoint] = find_endpoints(self.address, self.token, ca="", insecure=False)
        with endpoint.channel() as channel:
            submit = JobServiceStub(channel).SubmitJobs
            calls: list[Any] = []
            for request in requests:
                if len(calls) >= at_once:
                    calls[-at_once].result()
                calls.append(submit.future(request, metadata=endpoint.metadata()))
            return sum(len(call.result().jobs) for call in calls)

    def value(self, query: str) -> Any:
        with self._sql.connect() as connection:
            return connection.scalar(text(query))

    def peak_bytes(self) -> int:
        status = Path(f"/proc/{self.process.pid}/status").read_text()
        return int(re.findall(r"VmHWM:\s*(\d+) kB", status)[0]) * 1024

    @contextmanager
    def probed(self) -> Iterator[list[float]]:
        """Makes calls from another process. After the block, the list has each call's latency."""
        ours, theirs = _PROCESSES.Pipe()
        waits: list[float] = []
        with _in_process(_probe, self.address, self.token, theirs):
            theirs.close()
            ours.recv()
            yield waits
            ours.send("stop")
            waits += ours.recv()


@contextmanager
def serving(database: str | None = None) -> Iterator[Service]:
    """Runs a dispatcher with the workload's queues, on SQLite unless a URL is given."""
    with ExitStack() as stack:
        service = Service(stack, database)
        yield service
        errors = re.findall(r"^\S+ \S+ ERROR .*", (service.home / "log").read_text(), re.MULTILINE)
        check(not errors, f"the dispatcher logged no error: {errors[:1]}")


def batches(specs: Iterable[JobSpec], jobs: int, size: int = 1_000) -> list[SubmitJobsRequest]:
    """Splits the jobs into requests. Each has an idempotency key, as those of the Python client do."""
    messages = list(map(spec_to_proto, islice(specs, jobs)))
    return [
        SubmitJobsRequest(jobs=messages[start : start + size], key=f"{time.time_ns()}-{start}")
        for start in range(0, jobs, size)
    ]


def wait_until(condition: Callable[[], object], outcome: str) -> None:
    give_up_at = time.monotonic() + _PATIENCE_SECONDS
    while not condition():
        check(time.monotonic() < give_up_at, outcome)
        time.sleep(0.1)


@contextmanager
def _in_process(work: Callable[..., None], *args: Any) -> Iterator[multiprocessing.process.BaseProcess]:
    process = _PROCESSES.Process(target=work, args=args)
    process.start()
    try:
        yield process
    finally:
        process.kill()
        process.join()


def _probe(address: str, token: str, parent: Connection) -> None:
    """Listing jobs reads the database. Listing clusters reads the engine, and waits for a commit."""
    waits: list[float] = []
    with Client(address, token, ca="") as client:
        calls: Iterator[Callable[[], object]] = cycle([partial(client.jobs, limit=10), client.clusters])
        next(calls)()
        parent.send("ready")
        while not parent.poll(0.02) or len(waits) < 2:
            began = time.perf_counter()
            next(calls)()
            waits.append(time.perf_counter() - began)
    parent.send(waits)
