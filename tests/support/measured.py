"""A scripted agent with GPUs, whose dispatcher's clock the test moves."""

from dispatcher.api.agents import Update
from dispatcher.api.specs import spec_to_proto
from dispatcher.model.features import GPU_CORDONS, GPU_OFFER
from dispatcher.model.nodes import SHARES_LABEL, Node
from dispatcher.model.reports import PodReport
from dispatcher.model.resources import GPU, SHARED_GPU, Resources
from dispatcher.model.specs import JobSpec, PodSet

QUEUES = [
    {"name": "lab", "idle_limit": {"seconds": 200}},
    {"name": "vision", "parent": "lab"},
    {"name": "ads"},
]
NODE = Node(
    "node",
    Resources({"cpu": 8000, "memory": 2**33, GPU: 3, SHARED_GPU: 4, "pods": 110}),
    labels={f"{SHARES_LABEL}3": "4"},
)


class MeasuredCluster:
    def __init__(self, service, monkeypatch):
        self._service = service
        self._clock = clock = service.server.leader.clock
        real_now = type(clock).now
        self._skipped = 3600 - clock.now() % 3600  # Each test begins at the start of an hour.
        monkeypatch.setattr(type(clock), "now", lambda each: real_now(each) + self._skipped)
        # Otherwise the dispatcher would take the skips for a jump of the system's clock, and might reload.
        monkeypatch.setattr(type(clock), "skew", lambda each: 0)

    @property
    def now(self):
        return self._clock.now()

    def skip(self, seconds):
        self._skipped += seconds

    async def open(self):
        await self._service.admin.ApplyFleet(fleet={"queues": QUEUES})
        self.agent = await self._service.greet(features=[GPU_CORDONS.name])
        offers = frozenset(GPU_OFFER + index for index in "0123")
        await self.agent.send(Update(nodes=(NODE,), offers=offers, complete=True))
        await self._service.admin.has_connected("east")
        return self

    async def start(self, name="train", pods=1, queue="vision", **fields):
        """Runs a job whose pod N has 2 CPUs, 1Gi and GPU N, and returns its attempt's id."""
        requests = Resources({"cpu": 2000, "memory": 2**30, GPU: 1})
        spec = JobSpec(name, (PodSet("main", pods, requests=requests, command=("true",)),), queue, **fields)
        await self._service.admin.submit(spec_to_proto(spec))
        attempt = (await self.agent.told("run")).attempt
        reports = tuple(PodReport(serial, gpus=(str(serial),)) for serial in range(pods))
        await self.agent.report(attempt, running=True, pods=reports)
        await self._service.admin.reaches(name, "RUNNING")
        return attempt

    async def measure(self, attempt, *utilizations, after=50, cluster="east"):
        """After that many seconds, reports each pod as using half a CPU, 256Mi and that much of its GPU."""
        self.skip(after)
        pods = [
            {"attempt": attempt, "serial": serial, "seconds": 50, "cpu": 500, "memory": 2**28}
            | {"gpus": [{"index": str(serial), "utilization": utilization}]}
            for serial, utilization in enumerate(utilizations)
        ]
        await self._service.admin.ReportMeasurements(cluster=cluster, pods=pods)
