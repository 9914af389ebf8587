"""gRPC in memory. Real bytes travel, in order within a call, and may be late, repeated or dropped."""

import asyncio
from collections import Counter, namedtuple
from contextlib import contextmanager
from functools import partialmethod
from unittest.mock import patch

import grpc
from grpc import StatusCode

ADDRESS = "127.0.0.1:1"  # nothing is bound or dialled

_KEEPALIVE_SECONDS = 30  # by then gRPC has noticed that a connection is dead

_Details = namedtuple("_Details", "method invocation_metadata")


class Network:
    def __init__(self, world):
        self.world = world
        self.listener = None
        self.partitions = Counter()  # by the name of a process
        self.late_until = 0.0  # by then every late message has arrived

    @contextmanager
    def installed(self):
        with (
            patch("grpc.aio.server", lambda interceptors, options: _Listener(self, interceptors)),
            patch("grpc.aio.insecure_channel", lambda target, options: _Channel(self)),
        ):
            yield

    def cut_off(self, name, seconds):
        self.partitions[name] += 1
        self.world.later(seconds, self.partitions.subtract, [name])


class _Listener:
    def __init__(self, network, interceptors):
        [self.gate] = interceptors
        self.process = network.world.process
        self.handlers = []
        self.calls = {}  # those under way
        self._network = network

    def add_generic_rpc_handlers(self, handlers):
        self.handlers += handlers

    def add_registered_method_handlers(self, service, handlers):
        """They are the generic ones again."""

    def add_insecure_port(self, address):
        return int(address.rpartition(":")[2])

    async def start(self):
        self._network.listener = self
        self._arrivals = asyncio.Queue()
        self._accepting = asyncio.create_task(self._accept())
        self.process.on_death.append(self._close)

    async def stop(self, grace):
        self._accepting.cancel()
        self._network.listener = None
        if self.calls:
            await asyncio.wait(self.calls.values(), timeout=grace)
        for call, serving in self.calls.items():
            call.finish(StatusCode.CANCELLED, "the server has stopped")
            serving.cancel()

    def take(self, call):
        self.calls[call] = asyncio.Future()
        self._arrivals.put_nowait(call)

    async def find_handler(self, details):
        return next(filter(None, (handlers.service(details) for handlers in self.handlers)))

    async def _accept(self):
        while call := await self._arrivals.get():
            self.calls[call] = asyncio.create_task(call.serve(self))
            self.calls[call].add_done_callback(lambda _, call=call: self.calls.pop(call))

    def _close(self):
        self._network.listener = None
        for call in self.calls:
            call.snap()


class _Channel:
    def __init__(self, network):
        self._network = network
        self._streams = []

    async def __aenter__(self):
        return self

    async def __aexit__(self, *exception):
        await self.close()

    async def close(self):
        for stream in self._streams:
            stream.hang_up()

    def _method(self, streams, method, request_serializer, response_deserializer, **options):
        def open_stream(metadata):
            call = _Call(self._network, _Details(method, metadata), request_serializer, response_deserializer)
            self._streams += [call] * streams
            return call

        async def ask(request, metadata, **options):
            call = open_stream(metadata)
            try:
                await call.write(request)
                return await call.read()
            except asyncio.CancelledError:
                call.hang_up()
                raise

        return open_stream if streams else ask

    unary_unary = partialmethod(_method, False)
    unary_stream = stream_stream = partialmethod(_method, True)


class _Pipe:
    """One direction of a call. A stream is ordered, so a delay holds up all, and a drop is the end."""

    def __init__(self, network, client, on_drop):
        self.open = True
        self._network = network
        self._client = client
        self._on_drop = on_drop
        self._free_at = 0.0

    def send(self, arrive, *arguments):
        network, world = self._network, self._network.world
        if self.open and (network.partitions[self._client.name] or world.strikes("dropped message")):
            self._on_drop()
        if self.open:
            self._free_at = max(self._free_at, world.now) + world.seconds(1e-4, 0.02)
            if world.strikes("late message"):
                self._free_at += world.seconds(0.1, 30)
                network.late_until = max(network.late_until, self._free_at + 1)
            world.later(self._free_at - world.now, arrive, *arguments)

    def close(self, notice, *arguments):
        """What is on its way still arrives, and some time after that the receiver notices."""
        world = self._network.world
        if self.open:
            self.open = False
            delay = max(0, self._free_at - world.now) + world.seconds(1e-3, _KEEPALIVE_SECONDS)
            world.later(delay, notice, *arguments)


class _Call:
    """The client's end. `_Context` is the server's."""

    def __init__(self, network, details, serialize, deserialize):
        self._network, self._world = network, network.world
        self._details, self._serialize, self._deserialize = details, serialize, deserialize
        self._client = self._world.process
        self._up, self._down = (_Pipe(network, self._client, self.snap) for _ in range(2))
        self._requests, self._responses = asyncio.Queue(), asyncio.Queue()
        self._sent = 0
        self._status = self._listener = None
        self._client.on_death.append(self.snap)
        self._up.send(self._connect)

    async def write(self, message):
        if self._status:
            raise asyncio.InvalidStateError
        for _ in range(1 + (self._sent > 0 and self._world.strikes("repeated message"))):
            if self._client.step():
                self._up.send(self._requests.put_nowait, self._serialize(message))
        self._sent += 1
        await asyncio.sleep(0)

    async def read(self):
        data = await self._responses.get()
        self._client.step()
        if data is not None:
            return self._deserialize(data)
        code, details, metadata = self._status
        raise grpc.aio.AioRpcError(code, grpc.aio.Metadata(), grpc.aio.Metadata(*metadata), details)

    async def code(self):
        return self._status[0]

    async def details(self):
        return self._status[1]

    def hang_up(self):
        self._up.send(self._cancel)

    def snap(self):
        self._up.close(self._cancel)
        self._down.close(self._end, StatusCode.UNAVAILABLE, "the connection broke")

    def answer(self, data):
        for _ in range(1 + self._world.strikes("repeated message")):
            if self._listener.process.step():
                self._down.send(self._responses.put_nowait, data)

    def finish(self, *status):
        self._down.send(self._end, *status)

    async def serve(self, listener):
        handler = await listener.gate.intercept_service(listener.find_handler, self._details)
        context = _Context(self, handler.response_serializer)
        requests = _Requests(self._requests, handler.request_deserializer)
        try:
            if handler.stream_stream:
                await handler.stream_stream(requests, context)
            else:
                await context.write(await handler.unary_unary(await anext(requests), context))
        except grpc.aio.AbortError:
            return
        self.finish(StatusCode.OK, "")

    def _connect(self):
        self._listener = self._network.listener
        if self._listener:
            self._listener.take(self)
        else:
            self.finish(StatusCode.UNAVAILABLE, "the connection was refused")

    def _cancel(self):
        if self._listener and self in self._listener.calls:
            self._listener.calls[self].cancel()

    def _end(self, code, details, metadata=()):
        if not self._status:
            self._status = code, details, metadata
            self._responses.put_nowait(None)


class _Context:
    def __init__(self, call, serialize):
        self._call, self._serialize = call, serialize

    async def send_initial_metadata(self, metadata):
        await asyncio.sleep(0)

    async def write(self, message):
        self._call.answer(self._serialize(message))
        await asyncio.sleep(0)

    async def abort(self, *status):
        self._call.finish(*status)
        raise grpc.aio.AbortError


class _Requests:
    def __init__(self, queue, deserialize):
        self._queue, self._deserialize = queue, deserialize

    def __aiter__(self):
        return self

    async def __anext__(self):
        return self._deserialize(await self._queue.get())
