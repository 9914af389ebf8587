"""The metrics API, as a stand-in on loopback that answers in metrics-server's format."""

from aiohttp import web
from aiohttp.test_utils import TestServer
from kubernetes_asyncio.client.configuration import Configuration

from agent.kubernetes.api.client import ApiClient
from agent.kubernetes.cache.pods import LivePod
from agent.kubernetes.meter import KubernetesMeter
from dispatcher.model.resources import NOTHING

ITEMS = [
    {
        "metadata": {"name": "train-0"},
        "containers": [
            {"name": "main", "usage": {"cpu": "1499999999n", "memory": "2048Ki"}},
            {"name": "sidecar", "usage": {"cpu": "0", "memory": "1Mi"}},
        ],
    },
    {"metadata": {"name": "train-1"}, "containers": []},
    {
        "metadata": {"name": "not-ours"},
        "containers": [{"name": "main", "usage": {"cpu": "1", "memory": "1"}}],
    },
]


async def test_containers_are_added_up_and_a_namespace_without_the_api_is_left_out():
    async def listing(request):
        return web.json_response({"items": ITEMS})

    app = web.Application()
    app.router.add_get("/apis/metrics.k8s.io/v1beta1/namespaces/ml/pods", listing)
    pods = [
        ("a", LivePod("uid", "node", NOTHING, "Running", namespace=namespace, name=f"train-{n}", serial=n))
        for n, namespace in enumerate(("ml", "ml", "elsewhere"))
    ]
    async with TestServer(app, host="127.0.0.1") as server:
        client = ApiClient(Configuration(host=f"http://127.0.0.1:{server.port}"), "ml")
        [sample] = (await KubernetesMeter(client, lambda: pods).measure()).pods
        await client.close()
    assert (sample.attempt, sample.serial, sample.used()) == ("a", 0, {"cpu": 1500, "memory": 3 * 2**20})
