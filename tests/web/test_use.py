import re

from tests.support.measured import MeasuredCluster


async def test_the_page_and_the_metrics_show_use_beside_requests(site, monkeypatch):
    east = await MeasuredCluster(site, monkeypatch).open()
    attempt = await east.start(pods=2)
    await east.measure(attempt, 40)
    text = " ".join(re.sub(r"<[^>]*>", " ", await site.page("/jobs/train")).split())
    for words in ("node · GPU 1", "main-0 0.5 of 2 256Mi of 1Gi GPU 0: 40%", "main-1 not measured of 2"):
        assert words in text
    metrics = await site.page("/metrics")
    for queue in ("vision", "lab"):
        assert f'dispatcher_queue_used{{queue="{queue}",resource="cpu"}} 0.5\n' in metrics
        assert f'dispatcher_queue_measured{{queue="{queue}",resource="nvidia.com/gpu"}} 1.0\n' in metrics
    assert "dispatcher_queue_used{" not in await site.page(
        "/metrics", await site.token("bob", queues=["ads"])
    )
    await east.agent.succeed(attempt)
    assert "dispatcher_queue_used{" not in await site.page("/metrics")
    page = await site.page("/jobs/train")
    assert "40% of its request, on average" in page and "256Mi of memory, in one pod" in page
