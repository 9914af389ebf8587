"""An agent that runs nothing, and reports only what its script tells it to."""

import os
import queue
import threading
import time
from contextlib import suppress

import grpc

from dispatcher.api.v1 import agent_logs_pb2, agent_logs_pb2_grpc, agent_pb2, agent_pb2_grpc

PATIENCE = 40


def wait_for(condition, what):
    give_up_at = time.monotonic() + PATIENCE
    while not (value := condition()):
        assert time.monotonic() < give_up_at, f"gave up waiting for {what}"
        time.sleep(0.01)
    return value


class ScriptedAgent:
    def __init__(self, cluster, token, backend="BACKEND_LOCAL", seen=None, **first_update):
        self.cluster = cluster
        self.assignments = {}  # by attempt
        self.seen = self.error = None
        self._told_all = False
        self._outbox = queue.Queue()
        self._metadata = [("authorization", f"Bearer {token}")]
        self._channel = grpc.insecure_channel(
            os.environ["DISPATCHER_ADDRESS"], [("grpc.enable_http_proxy", 0)]
        )
        hello = {"cluster": cluster, "records_id": f"{cluster}-records", "backend": backend, "seen": seen}
        self._outbox.put(agent_pb2.AgentMessage(hello={"process_id": str(os.getpid()), **hello}))
        self._call = agent_pb2_grpc.AgentServiceStub(self._channel).Attach(
            self._speak(), metadata=self._metadata
        )
        threading.Thread(target=self._listen, daemon=True).start()
        wait_for(lambda: self._told_all or self.error, f"the orders for {cluster}")
        self.update(complete=True, **first_update)

    def update(self, **fields):
        self._outbox.put(agent_pb2.AgentMessage(update=fields))

    def report(self, attempt, **fields):
        self.update(reports=[{"attempt": attempt, **fields}])

    def store_tail(self, attempt, **tail):
        request = agent_logs_pb2.StoreLogTailsRequest(
            cluster=self.cluster, attempts=[{"attempt": attempt, "tails": [tail]}]
        )
        agent_logs_pb2_grpc.AgentLogServiceStub(self._channel).StoreLogTails(request, metadata=self._metadata)

    def hang_up(self):
        self._call.cancel()

    def _speak(self):
        while True:
            message = agent_pb2.AgentMessage(heartbeat={})
            with suppress(queue.Empty):
                message = self._outbox.get(timeout=1)
            yield message

    def _listen(self):
        try:
            for message in self._call:
                if message.HasField("orders"):
                    orders = message.orders
                    told = self.assignments | {each.attempt: each for each in orders.assignments}
                    self.assignments = {name: told[name] for name in told if name not in orders.settled}
                    self.seen = {field.name: value for field, value in orders.position.ListFields()}
                    self._told_all |= orders.complete
        except grpc.RpcError as error:
            self.error = error
