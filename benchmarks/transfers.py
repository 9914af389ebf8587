"""How fast 1 GB is sent and fetched, against a plain gRPC stream, and what that does to other calls."""

from __future__ import annotations

import filecmp
import multiprocessing
import os
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from multiprocessing.connection import Connection
from pathlib import Path

import grpc

from benchmarks.figures import Figure, check, waits_figure
from benchmarks.released import PACKAGES
from benchmarks.service import Service, serving

_BYTES = 10**9
_MESSAGE_BYTES = 2**20
_MEMORY_TARGET = 256 * 2**20  # A process that held the file would need four times this.


def measure() -> Iterator[Figure]:
    with serving() as service, _plain_server(service.home) as plain:
        put: grpc.StreamUnaryMultiCallable[bytes, bytes] = plain.stream_unary("/plain/Put")
        get: grpc.UnaryStreamMultiCallable[bytes, bytes] = plain.unary_stream("/plain/Get")
        source = service.home / "code/weights"
        source.parent.mkdir()
        with source.open("wb") as file:
            for _ in range(1_000):
                file.write(os.urandom(_BYTES // 1_000))
            os.fsync(file.fileno())
        before = _peaks(service)
        with service.probed() as waits:
            plain_up = _timed(lambda: put(_pieces(source)))
            ours_up = _timed(lambda: service.client.upload(source.parent))
        yield _speed("Uploading 1 GB", ours_up, plain_up)

        job = _job_that_saves(service, source)
        with service.probed() as more_waits:
            plain_down = _timed(lambda: _write(get(b""), service.home / "copy"))
            (service.home / "copy").unlink()
            ours_down = _timed(lambda: service.client.download(job, service.home / "saved"))
        check(filecmp.cmp(source, service.home / "saved/weights", shallow=False), "the file came back whole")
        yield _speed("Downloading 1 GB", ours_down, plain_down)
        yield waits_figure("Other calls while 1 GB moves", waits + more_waits)

        growth = [now - then for now, then in zip(_peaks(service), before, strict=True)]
        yield Figure(
            measure="Memory added while 1 GB moves",
            result=f"dispatcher {growth[0] >> 20} MiB; client {growth[1] >> 20} MiB",
            against="",
            target=f"{_MEMORY_TARGET >> 20} MiB each",
            met=max(growth) <= _MEMORY_TARGET,
        )


def _job_that_saves(service: Service, source: Path) -> str:
    """Runs a job on a real agent, whose pod's output is the file that it was given."""
    variables = {
        "PATH": os.defpath,
        "DISPATCHER_HOME": str(service.home / "agent"),
        "DISPATCHER_ADDRESS": service.address,
        "DISPATCHER_TOKEN": service.token,
    }
    command = [sys.executable, "-m", "agent", "--cluster", "here", "--local"]
    queue = service.client.queues()[-1].spec.name
    document = {"name": "copy", "queue": queue, "podSets": [{"command": ["true"]}], "outputs": [source.name]}
    with subprocess.Popen(command, cwd=PACKAGES, env=variables, stderr=subprocess.DEVNULL) as agent:
        try:
            [job] = service.client.wait(
                service.client.submit(document | {"upload": str(source.parent)}), timeout=600
            )
        finally:
            agent.terminate()
    check(job.state == "Succeeded", "the job succeeded")
    return job.id


def _peaks(service: Service) -> tuple[int, int]:
    return service.peak_bytes(), resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024


def _speed(measure: str, seconds: float, plain_seconds: float) -> Figure:
    ratio = plain_seconds / seconds
    return Figure(
        measure=measure,
        result=f"{_BYTES / seconds / 1e6:,.0f} MB/s",
        against=f"a plain gRPC stream: {_BYTES / plain_seconds / 1e6:,.0f} MB/s; {ratio:.2f}x",
        target="0.5x",
        met=ratio >= 0.5,
    )


def _timed(work: Callable[[], object]) -> float:
    began = time.perf_counter()
    work()
    return time.perf_counter() - began


def _pieces(path: Path) -> Iterator[bytes]:
    with path.open("rb") as file:
        while piece := file.read(_MESSAGE_BYTES):
            yield piece


def _write(pieces: Iterator[bytes], path: Path) -> bytes:
    with path.open("wb") as file:
        file.writelines(pieces)
    check(path.stat().st_size == _BYTES, "the plain stream carried the whole file")
    return b""


@contextmanager
def _plain_server(folder: Path) -> Iterator[grpc.Channel]:
    """A process that only copies bytes between a stream and a file. It neither hashes nor syncs them."""
    processes = multiprocessing.get_context("spawn")
    ours, theirs = processes.Pipe()
    process = processes.Process(target=_serve_plainly, args=(folder / "plain", theirs))
    process.start()
    try:
        with grpc.insecure_channel(f"127.0.0.1:{ours.recv()}", [("grpc.enable_http_proxy", 0)]) as channel:
            yield channel
    finally:
        process.kill()
        process.join()


def _serve_plainly(path: Path, parent: Connection) -> None:
    methods: dict[str, grpc.RpcMethodHandler[bytes, bytes]] = {
        "Put": grpc.stream_unary_rpc_method_handler(lambda pieces, context: _write(pieces, path)),
        "Get": grpc.unary_stream_rpc_method_handler(lambda request, context: _pieces(path)),
    }
    server = grpc.server(ThreadPoolExecutor(1), [grpc.method_handlers_generic_handler("plain", methods)])
    port = server.add_insecure_port("127.0.0.1:0")
    server.start()
    parent.send(port)
    server.wait_for_termination()
