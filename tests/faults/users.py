"""A seeded fleet, and people who use it through the real client."""

import asyncio
import math
from contextlib import suppress
from dataclasses import replace
from functools import partial

from dispatcher.client import AsyncClient
from dispatcher.model.errors import Conflict, NotFound
from dispatcher.model.fleet import ClusterSpec, Fleet, QueueSpec
from dispatcher.model.nodes import Node
from dispatcher.model.pipelines import Dependency, DependencyWhen
from dispatcher.model.resources import CPU, PODS, Resources
from dispatcher.model.specs import JobSpec, PodSet
from tests.faults.network import ADDRESS

_QUEUES = ("default", "owner", "capped")


def random_fleet(random):
    """Small, so that jobs compete, and with room for any one job on any cluster.

    Each node of a cluster whose name begins with `lab` has an agent of its own.
    """
    names = ("east", "west", "north")[: random.choice((1, 1, 2, 2, 3))]
    names = [random.choice((name, f"lab-{name}")) for name in names]
    return Fleet(
        clusters=tuple(ClusterSpec(name, random.choice((1, 2)), random.choice((10, 900))) for name in names),
        queues=(
            QueueSpec("owner", weight=2, guarantee=_cpus(2)),
            QueueSpec("capped", capability=_cpus(3), min_runtime=random.choice((0, 2))),
        ),
        nodes={name: _random_nodes(random, name) for name in names},
    )


def _random_nodes(random, cluster):
    """A lab's machines are small, so that gangs span them."""
    sizes = random.choice(
        ((2, 1), (2, 1, 1), (1, 1, 2)) if cluster.startswith("lab") else ((2,), (3,), (2, 3), (3, 3))
    )
    others = [_cpus(random.choice((0, 1))) for _ in sizes]
    return tuple(
        Node(f"node-{n}", _cpus(size) + used + {PODS: 110}, used)
        for n, (size, used) in enumerate(zip(sizes, others, strict=True))
    )


def _random_job(random, name):
    def pods(name, count, least, cpus=1):
        return PodSet(name, count, least, requests=_cpus(cpus), command=("work",))

    single, large, gang = (pods("main", 1, 1),), (pods("main", 1, 1, cpus=2),), (pods("main", 2, 2),)
    elastic, led = (pods("main", 4, 1),), (pods("leader", 1, 1), pods("worker", 3, 1))
    return JobSpec(
        name,
        random.choice((single, large, gang, elastic, led)),
        queue=random.choice(_QUEUES),
        priority=random.choice((0, 0, 1, 2)),
        time_limit=random.choice((None, None, None, 5)),
        grace=5,
        preemptible=random.random() < 0.9,
        retries=random.choice((0, 1, 2)),
        requeue_after_lost=random.choice((None, None, 1, 8)),
        copies=random.choice((None, None, None, 2)),
    )


def _random_pipeline(random):
    first, sweep, last = (_random_job(random, name) for name in ("first", "sweep", "last"))
    when = partial(random.choice, (DependencyWhen.SUCCEEDED, DependencyWhen.SUCCEEDED, *DependencyWhen))
    specs = [
        first,
        replace(sweep, after=(Dependency("first", when()),), copies=2, max_running=random.choice((None, 1))),
        replace(last, after=(Dependency("sweep", when()), Dependency("first", when())), copies=None),
    ]
    return [replace(spec, labels={"part-of": "pipeline"}) for spec in specs]


def _cpus(count):
    return Resources({CPU: 1000 * count})


class Users:
    """They repeat a call until it is answered, so in the end they know the fate of each."""

    def __init__(self, world, witness, fleet, token):
        self.client = AsyncClient(ADDRESS, token, ca="", insecure=False, retry_for=math.inf)
        self._world, self._random = world, world.random
        self._witness = witness
        self._fleet = fleet

    async def work_for(self, seconds):
        await self.client.apply(self._fleet)
        errands = [self._use_job(f"job{n}", seconds) for n in range(self._random.randint(3, 6))]
        errands += [self._use_pipeline(seconds) for _ in range(self._random.choice((0, 1)))]
        errands += [self._maintain(seconds) for _ in range(self._random.choice((0, 0, 1, 2)))]
        errands += [
            self._give_up_machines(name, seconds) for name in self._fleet.nodes if name.startswith("lab")
        ]
        await asyncio.gather(*errands)

    async def open_everything(self):
        for status in await self.client.clusters():
            if status.cluster.cordoned:
                await self.client.uncordon(status.cluster.spec.name)
        await self.client.release([job for job in await self.client.jobs() if job.reason == "Held"])

    async def _use_job(self, name, seconds):
        await asyncio.sleep(self._random.uniform(0, 0.5 * seconds))
        spec = _random_job(self._random, name)
        self._witness.specs.update(dict.fromkeys(spec.job_names(), spec))
        if self._world.strikes("impatient user"):
            with suppress(TimeoutError):
                await asyncio.wait_for(self.client.submit(spec, key=name), self._world.seconds(0.01, 0.1))
        jobs = await self.client.submit(spec, key=name)
        self._witness.submitted(spec, jobs)
        await asyncio.sleep(self._world.seconds(0.01, 0.3 * seconds))
        with suppress(Conflict):  # it has started or finished
            await self._follow_up(spec, jobs[0].id)

    async def _use_pipeline(self, seconds):
        """Its stages are submitted one by one, so that a job may end while another that names it arrives."""
        random, stages = self._random, []
        for spec in _random_pipeline(random):
            self._witness.specs.update(dict.fromkeys(spec.job_names(), spec))
            jobs = await self.client.submit(spec, key=spec.name)
            self._witness.submitted(spec, jobs)
            stages.append((spec, jobs[0].id))
            await asyncio.sleep(self._world.seconds(0.01, 0.1 * seconds))
        for _ in range(2):
            with suppress(Conflict):
                await self._follow_up(*random.choice(stages))
            await asyncio.sleep(random.uniform(0, 0.4 * seconds))
            with suppress(Conflict, NotFound):  # it has not finished, or was rerun already
                if random.random() < 0.5:
                    self._witness.rerun(await self.client.rerun(random.choice(stages)[1]))
                else:
                    self._witness.rerun(await self.client.rerun(labels={"part-of": "pipeline"}))

    async def _follow_up(self, spec, job):
        match self._random.randrange(8):
            case 0 | 1:
                await self.client.cancel(job)
                self._witness.cancelled(job)
            case 2:
                await self.client.hold(job)
                await asyncio.sleep(self._world.seconds(0.1, 5))
                await self.client.release(job)
            case 3:
                await self.client.set_priority(job, priority=self._random.randrange(4))
            case 4:
                self._witness.submitted(spec, await self.client.submit(spec, key=spec.name))

    async def _give_up_machines(self, cluster, seconds):
        """An impatient admin declares machines gone that are only silent, and they come back."""
        for _ in range(self._random.choice((0, 0, 4))):
            await asyncio.sleep(self._random.uniform(0, seconds / 2))
            with suppress(Conflict, NotFound):
                nodes = await self.client.nodes(cluster)
                for node in [each for each in nodes if each.state == "silent"] or nodes[:1]:
                    await self.client.delete_node(cluster, node.name, force=True)

    async def _maintain(self, seconds):
        await asyncio.sleep(self._random.uniform(0, seconds))
        cluster = self._random.choice(self._fleet.clusters).name
        with suppress(Conflict, NotFound):  # it still has jobs, or is deleted already
            await self.client.drain(cluster, deadline=self._random.choice((None, 0, 2)))
            await asyncio.sleep(self._world.seconds(1, 15))
            forced = partial(self.client.delete_cluster, force=True)
            await self._random.choice((self.client.uncordon, self.client.delete_cluster, forced, forced))(
                cluster
            )
