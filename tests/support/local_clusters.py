"""Local backends on a temporary home, with real processes."""

import json
from pathlib import Path

import psutil

from agent.local.backend import LocalBackend
from agent.local.host.accounts import own_account
from agent.local.host.gpus import Gpus
from agent.local.records.folder import CONTROL_PIPE, KILL, Folder, serials
from agent.view import ClusterView
from dispatcher.model.nodes import Node
from dispatcher.model.resources import CPU, GPU, PODS, Resources
from dispatcher.model.tunnels import Command, TunnelRequest
from tests.support.assignments import until

NODES = tuple(Node(name, Resources({CPU: 64_000, GPU: 4, PODS: 110})) for name in ("node", "other"))


class LocalCluster:
    def __init__(self, home, name, gpus=None, account=None, enforcement=None):
        self.folder = home / "clusters" / name
        self.view = ClusterView()
        gpus = gpus or Gpus(home / "locks", None)
        self.backend = LocalBackend(
            self.folder, home / "locks", NODES, gpus, account or own_account(), enforcement
        )

    async def open(self):
        self.agent_record = await self.backend.open(self.view)
        return self

    async def report(self, attempt, condition):
        await until(lambda: attempt in self.view.reports and condition(self.view.reports[attempt]))
        return self.view.reports[attempt]

    async def gone(self, attempt):
        return await self.report(attempt, lambda report: report.gone)

    async def finish(self, assignment):
        await self.backend.run(assignment)
        return await self.gone(assignment.attempt)

    async def exec(self, attempt, script, terminal=None):
        """What a script writes when it is run in the attempt's first pod."""
        request = TunnelRequest(attempt=attempt, command=Command(("sh", "-c", script), terminal=terminal))
        async with self.backend.tunnels.open(request) as command:
            return b"".join([data async for data, _ in command.output()]).decode()

    async def gone_from_disk(self):
        """Until every attempt is forgotten, and no pod's folder is left."""
        await until(lambda: not [*self.folder.glob("attempts/*"), *self.folder.glob("work/*")])

    def record(self, attempt, name):
        return self.folder / "attempts" / attempt / name

    def supervisor(self, attempt, serial=0):
        started = json.loads(self.record(attempt, f"{serial}.started.json").read_text())
        return psutil.Process(started["pid"]).parent()


def logs(report):
    return [Path(pod.log).read_text() for pod in report.pods]


def kill_pods(home):
    """Ends whatever a test has left running under its own home."""
    for path in home.glob("clusters/*/attempts/*"):
        folder = Folder(str(path))
        for serial in serials(folder.names(), CONTROL_PIPE):
            folder.send_command(serial, KILL)
