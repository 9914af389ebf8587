import pytest

from tests.support.local_clusters import LocalCluster, kill_pods
from tests.support.scripted_dispatcher import ScriptedDispatcher


@pytest.fixture
def home(tmp_path):
    path = tmp_path / "home"
    path.mkdir()
    yield path
    kill_pods(path)


@pytest.fixture
async def open_cluster(home):
    clusters = []

    async def open_cluster(name="east", **options):
        clusters.append(LocalCluster(home, name, **options))
        return await clusters[-1].open()

    yield open_cluster
    for cluster in clusters:
        await cluster.backend.close()


@pytest.fixture
async def cluster(open_cluster):
    return await open_cluster()


@pytest.fixture
async def dispatcher():
    server = await ScriptedDispatcher().start()
    yield server
    await server.stop()
