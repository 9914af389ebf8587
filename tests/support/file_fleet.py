"""A real dispatcher, local agents and clients in the test's own event loop, for the tests of jobs' files."""

import asyncio
from contextlib import AsyncExitStack

from agent import service as agent_service
from agent.view import ClusterView
from dispatcher.api.connection import find_endpoints
from dispatcher.client import AsyncClient, Scope
from dispatcher.server.files.cleanup import FileCleaner
from tests.support.local_clusters import LocalCluster, kill_pods
from tests.support.service import PATIENCE, Service, until


def tree(folder, files):
    """Writes text or bytes at each path, and returns the folder."""
    for path, content in files.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def contents(folder):
    """Each file's text and each link's target, by its path."""
    return {
        str(path.relative_to(folder)): f"-> {path.readlink()}" if path.is_symlink() else path.read_text()
        for path in folder.rglob("*")
        if path.is_symlink() or path.is_file()
    }


def script_job(script, name="job", count=1, **options):
    return {"name": name, "podSets": [{"count": count, "command": ["sh", "-c", script]}], **options}


class FileFleet:
    def __init__(self, folder, **config):
        self.folder = folder
        self.service = Service(folder / "home")
        self.store = folder / "home" / "files"
        self._config = config
        self._agents = {}
        self._stack = AsyncExitStack()

    async def __aenter__(self):
        await self.service.start(**self._config)
        self.address = self.service.server.address
        self.client = await self._client(self.service.admin.token)
        return self

    async def __aexit__(self, *exception):
        for name in list(self._agents):
            await self.stop_agent(name)
        kill_pods(self.folder / "agents")
        await self._stack.aclose()
        await self.service.stop()

    async def restart_dispatcher(self, **changes):
        await self.service.restart(listen=self.address, **changes)

    async def user(self, name):
        return await self._client(await self.client.create_token(name, Scope(queues=("default",))))

    async def agent(self, name="east", **options):
        (self.folder / "agents").mkdir(exist_ok=True)
        cluster = LocalCluster(self.folder / "agents", name, **options)
        endpoints = find_endpoints(self.address, self.service.server.agent_token(name), "", False)

        async def serve():
            async with agent_service._attach(name, cluster.backend, ClusterView(), endpoints) as stream:
                await stream.run()

        self._agents[name] = asyncio.create_task(serve())
        await until(lambda: name in self.service.server.connected_clusters())
        return cluster

    async def stop_agent(self, name="east"):
        self._agents[name].cancel()
        await asyncio.wait([self._agents.pop(name)])

    async def run(self, document, client=None):
        """Returns the finished job."""
        [job] = await (client or self.client).submit(document)
        return await self.finished(job)

    async def finished(self, job):
        await self.client.wait(job, timeout=PATIENCE)
        return await self.client.get(job)

    async def log(self, job, **options):
        return b"".join([chunk.data async for chunk in self.client.logs(job, **options)]).decode()

    async def logged(self, job, text):
        async def seen():
            return text in await self.log(job)

        await until(seen)

    async def downloaded(self, job):
        folder = self.folder / f"download-{len(list(self.folder.iterdir()))}"
        await self.client.download(job, folder)
        return contents(folder)

    def blocks(self):
        return sorted(self.store.glob("**/blocks/*"))

    async def clean_up(self, transfer_patience=3_600):
        """Frees what a clean-up would if every upload were old."""
        cleaner = FileCleaner(self.service.server.files, None)
        cleaner._keep_unused, cleaner._transfer_patience = -1, transfer_patience
        await cleaner.clean_up()

    async def _client(self, token):
        client = AsyncClient(self.address, token, ca="", insecure=False, retry_for=PATIENCE)
        return await self._stack.enter_async_context(client)
