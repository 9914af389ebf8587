"""A database with a past: a real engine is driven through earlier hours, and then a dispatcher serves it."""

import time
from contextlib import ExitStack, asynccontextmanager
from itertools import count

from dispatcher.client import AsyncClient
from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.jobs import job_from_mapping
from dispatcher.model.changes import Stored
from dispatcher.model.jobs import Job
from dispatcher.model.owners import token_owner
from dispatcher.model.reports import AttemptReport, PodReport
from dispatcher.model.states import AttemptState, Outcome, PodState
from dispatcher.scheduling import Engine
from dispatcher.server import Server, ServerConfig
from dispatcher.store.batches import Batch, SubmittedSpec, write_batch
from dispatcher.store.connection.database import open_database
from dispatcher.store.queries.lease import Lease
from tests.support.scenarios import as_bytes

HOUR = 3600
START = int(time.time()) - 1000 * HOUR


def hour(number):
    return START + number * HOUR


class Past:
    """Pods start at once. Those that are told to stop are gone when the test says so."""

    def __init__(self, url, home):
        self.now = hour(0)
        self.ids = {}  # of the newest job of each name
        self._config = ServerConfig(home, "127.0.0.1:0", url)
        self._opened = ExitStack()
        self.lease = Lease(self._opened.enter_context(open_database(url)), self.now)
        self._seq, self._entries, self._attempts, numbers = 1, [], {}, count()
        self.engine = Engine(Stored(), self.now, lambda: f"a-{next(numbers)}")

    def close(self):
        self._opened.close()

    def at(self, hours):
        self.now = hour(hours)
        return self

    def apply(self, *clusters, queues=(), flavors=(), **agent):
        fleet = read_fleet(as_bytes({"clusters": clusters, "queues": queues, "flavors": flavors}), "fleet")
        self.engine.apply(fleet, "admin", self.now)
        for name, nodes in fleet.nodes.items():
            self.engine.connect(name, nodes, self.now, **agent)
        self.step()

    def submit(self, *entries, user="ada"):
        for entry in entries:
            spec = self.engine.check_spec(job_from_mapping(entry) if isinstance(entry, dict) else entry)
            terms, first, now = spec.terms(), self._seq, self.now
            for name in spec.job_names():
                job = Job(f"j-{self._seq}", self._seq, name, user, spec.queue, spec.priority, terms, now, now)
                job.owner = token_owner(user)
                self.engine.submit([job], now)
                self.ids[name] = job.id
                self._seq += 1
            self._entries.append(SubmittedSpec(spec, terms, range(first, self._seq)))
        self.step()

    def do(self, event, name):
        """An event of the engine for a job, a queue or a cluster."""
        getattr(self.engine, event)(self.ids.get(name, name), "admin", self.now)
        self.step()

    def end(self, *names, outcome=Outcome.SUCCEEDED, reason=None):
        for name in names:
            self._report(self._attempts[self.ids[name]], gone=True, outcome=outcome, reason=reason)
        self.step()

    def let_stopped_pods_go(self):
        for attempt in self._attempts.values():
            gone = tuple(
                PodReport(pod.serial, True) for pod in attempt.pods if pod.state is PodState.RELEASING
            )
            self._report(attempt, running=True, gone=attempt.state is AttemptState.STOPPING, pods=gone)
        self.step()

    def step(self):
        self.engine.schedule(self.now)
        changes = self.engine.take_changes()
        with self.lease.transaction() as connection:
            write_batch(connection, Batch(changes, self._entries))
        self._entries = []
        self._attempts.update((attempt.job, attempt) for attempt in changes.attempts.values())
        if starting := [a for a in changes.attempts.values() if a.state is AttemptState.STARTING]:
            for attempt in starting:
                self._report(attempt, running=True)
            self.step()

    def _report(self, attempt, **fields):
        self.engine.report(attempt.cluster, AttemptReport(attempt.id, **fields), self.now)

    @asynccontextmanager
    async def served(self):
        self.close()
        async with Server(self._config) as self.server:
            token = (self._config.home / "token").read_text().strip()
            async with self.client(token) as client:
                yield client

    def client(self, token):
        return AsyncClient(self.server.address, token, ca="", insecure=False)
