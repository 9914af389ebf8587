"""One seed's trial: the real server, store, client and agents under faults, and then in peace."""

import asyncio
import logging
from collections import defaultdict
from contextlib import contextmanager
from unittest.mock import patch

from agent.service import serve
from dispatcher.api.connection import Endpoint
from dispatcher.model.errors import Refusal
from dispatcher.model.resources import Resources
from dispatcher.scheduling import Engine
from dispatcher.server import Server, ServerConfig
from tests.faults.cluster import Cluster, ClusterBackend
from tests.faults.database import Database
from tests.faults.network import ADDRESS, Network
from tests.faults.users import Users, random_fleet
from tests.faults.witness import Witness
from tests.faults.world import Process, Violation

# A trial has about half of these, since a fault that always strikes hides what the others would find.
RATES = {
    "dropped message": 0.02,
    "late message": 0.02,
    "repeated message": 0.1,
    "impatient user": 0.5,
    "failed commit": 0.02,
    "commit reported as failed": 0.02,
    "slow thread": 0.02,
    "stall": 0.02,
    "slow backend": 0.02,
    "backend error": 0.03,
    "refusal": 0.1,
    "failed pod": 0.1,
    "stuck pod": 0.1,
    "vanished attempt": 0.5,
}
_FAULTY_SECONDS = 20
_PATIENCE_SECONDS = 1500


class Trial:
    def __init__(self, world, home, token):
        self._world, self._random, self._token = world, world.random, token
        self._config = ServerConfig(home, ADDRESS, heartbeat_seconds=self._random.choice((2.5, 5, 5)))
        self._network, self._database = Network(world), Database(world, home / "dispatcher.db")
        self._witness = Witness(world, self._database)
        self._database.on_commit = self._witness.committed
        fleet = random_fleet(self._random)
        self._clusters = []
        for name, nodes in fleet.nodes.items():
            if name.startswith("lab"):
                self._clusters += [Cluster(world, self._witness, name, [node], node.name) for node in nodes]
            else:
                self._clusters.append(Cluster(world, self._witness, name, nodes))
        self._users = Users(world, self._witness, fleet, token)
        self._processes, self._backends = {}, {}  # the newest of each name
        self._shut_down = asyncio.Event()
        self._over = False

    def run(self):
        with self._network.installed(), self._database.installed(), self._validating_engines():
            try:
                self._world.loop.run_until_complete(self._run())
            except Violation as violation:
                self._world.require(False, str(violation))

    async def _run(self):
        world = self._world
        world.rates = {fault: rate for fault, rate in RATES.items() if self._random.random() < 0.5}
        for _ in range(self._random.randrange(11)):
            world.later(self._random.uniform(0, _FAULTY_SECONDS), self._strike)
        world.later(_FAULTY_SECONDS, world.rates.clear)
        keepers = [self._keep_dispatcher(), *map(self._keep_agent, self._clusters)]
        keepers = list(map(asyncio.create_task, keepers))
        users = asyncio.create_task(self._start("users", self._use()))
        broken = asyncio.create_task(world.broken.wait())
        ends = [users, broken, *keepers]
        done, _ = await asyncio.wait(ends, timeout=_PATIENCE_SECONDS, return_when=asyncio.FIRST_COMPLETED)
        world.require(done, f"long after the faults, this is left: {self._unfinished() or 'a booking'}")
        self._over = True
        world.broken.set()
        for process in self._processes.values():
            process.kill()
        await asyncio.gather(*ends)

    # Processes.

    async def _start(self, name, main, skew=0):
        """Only a refusal may end a process, and is returned."""
        process = self._processes[name] = Process(self._world, name, skew)
        error = await process.run(main)
        if error and not (isinstance(error, Refusal) and name != "users"):
            self._world.require(False, f"the {name} crashed: {error!r}")
            logging.error("where it crashed", exc_info=error)
        return error

    async def _keep_dispatcher(self):
        async def main():
            async with Server(self._config):
                self._shut_down.clear()
                await self._shut_down.wait()

        while not self._over:
            await self._start("dispatcher", main(), skew=self._random.choice((0, 0, -10, 10)))
            await asyncio.sleep(self._world.seconds(0.01, 5))

    async def _keep_agent(self, cluster):
        name, endpoints = cluster.agent, [Endpoint(ADDRESS, False, None, self._token)]

        async def main():
            self._backends[name] = ClusterBackend(self._world, cluster, self._world.process)
            await serve(cluster.name, self._backends[name], endpoints)

        while not self._over:
            if refusal := await self._start(name, main()):
                self._world.require("was deleted" in str(refusal), f"the {name} exited: {refusal}")
            await asyncio.sleep(self._world.seconds(0.01, 15))
            for attempt in list(cluster.records):
                # Until the dispatcher knows that it ran, nobody could tell it from one that never started.
                if self._witness.seen_running(cluster, attempt) and self._world.strikes("vanished attempt"):
                    cluster.lose(attempt)

    @contextmanager
    def _validating_engines(self):
        take_changes = Engine.take_changes

        def validate_and_take(engine):
            changes = take_changes(engine)
            if changes.jobs or changes.attempts or changes.nodes or changes.decisions:
                engine.validate()  # the server logs what this raises
            return changes

        with patch.object(Engine, "take_changes", validate_and_take):
            yield

    # Faults that last.

    def _strike(self):
        world, cluster = self._world, self._random.choice(self._clusters)
        agent = cluster.agent
        match self._random.randrange(15):
            case 0:
                world.note("full disk")
                self._database.full_until = world.now + world.seconds(0.1, 10)
            case 1:
                world.note("dispatcher shut down")
                self._shut_down.set()
            case 2 | 3:
                self._processes["dispatcher"].steps_left = self._random.randrange(40)
            case 4 | 5:
                self._processes[agent].steps_left = self._random.randrange(40)
            case 6 | 7:
                world.note("silent machine" if cluster.node else "silent cluster", agent)
                self._network.cut_off(agent, world.seconds(2, 40))
            case 8 if agent in self._backends:
                world.note("blind agent", agent)
                view = self._backends[agent].view
                view.set_visible(False)
                world.later(world.seconds(0.1, 20), view.set_visible, True)
            case 9 | 10:
                cluster.disrupt()
            case 11:
                world.note("unwritable records", agent)
                cluster.unwritable_until = world.now + world.seconds(2, 30)
            case 12 if "dispatcher" in self._processes:
                world.note("clock jump")
                self._processes["dispatcher"].skew += self._random.choice((-1000, 1000))
            case 13 | 14:
                world.note("reboot", agent)
                self._processes[agent].kill()
                self._network.cut_off(agent, world.seconds(2, 60))
                cluster.reboot()

    # The end.

    async def _use(self):
        await self._users.work_for(_FAULTY_SECONDS)
        while self._world.now < max(_FAULTY_SECONDS, self._network.late_until):  # noqa: ASYNC110
            await asyncio.sleep(1)
        await self._users.open_everything()
        while self._unfinished() or await self._still_booked():  # noqa: ASYNC110
            await asyncio.sleep(1)
        names = {job["name"] for job in self._witness.jobs.values()}
        self._world.require(names == self._witness.specs.keys(), f"the jobs in the end are {names}")
        reruns = {id for id, job in self._witness.jobs.items() if job["origin"]}
        self._world.require(reruns == self._witness.reruns, f"the reruns in the end are {sorted(reruns)}")

    def _unfinished(self):
        witness = self._witness
        return [
            *(f"{id} is {job['state']}" for id, job in witness.jobs.items() if job["live"]),
            *(f"{id} is {row['state']}" for id, row in witness.attempts.items() if row["state"] != "Ended"),
            *(f"{cluster.name} has a record of {id}" for cluster in self._clusters for id in cluster.records),
        ]

    async def _still_booked(self):
        """Whether any room is not yet free again, as the dispatcher tells its users."""
        client = self._users.client
        available = {s.cluster.spec.name: s.available for s in await client.clusters() if s.connected}
        room = defaultdict(Resources)
        for cluster in self._clusters:
            room[cluster.name] += Resources.total(
                (n.allocatable.less(n.used), 1) for n in cluster.nodes.values()
            )
        return room != available or any(queue.booked or queue.demand for queue in await client.queues())
