"""Pools as a real server stores them, tells its agents of them, and shows them."""

from dispatcher.api.agents import Update
from dispatcher.api.fleet import cluster_status_from_proto, fleet_to_proto
from dispatcher.cli.commands.fleet import _pools_table
from dispatcher.cli.output.json_output import cluster_json
from dispatcher.model.fleet import ClusterSpec, Fleet
from dispatcher.model.pools import Pool
from dispatcher.model.resources import Resources
from tests.support.service import job

POOL = Pool("big", 3, Resources({"cpu": 8000}), {"size": "big"})
ASKS = {"features": ["node-requests"]}


async def with_pool(site, pool=POOL):
    await site.admin.ApplyFleet(fleet=fleet_to_proto(Fleet(clusters=(ClusterSpec("east", pools=(pool,)),))))
    agent = await site.attach(**ASKS)
    assert await requests(agent) == ()
    return agent


async def requests(agent):
    while (found := getattr(await agent.receive(), "node_requests", None)) is None:
        pass
    return found


async def status(site):
    return cluster_status_from_proto((await site.admin.ListClusters()).clusters[0])


async def test_a_request_is_shown_everywhere_outlasts_a_restart_and_ends_when_its_node_comes(site):
    agent = await with_pool(site)
    [preview] = (await site.admin.PreviewJobs(jobs=[spec := job("large", cpus=6)])).jobs
    assert (preview.reason, preview.cluster) == ("Provisioning", "east")
    assert preview.message.endswith("after asking for 1 node of pool big")
    assert (await status(site)).pools[0].requested == 0
    await site.admin.SubmitJobs(jobs=[spec])
    [request] = await requests(agent)
    assert (request.pool, request.nodes, request.requests) == ("big", 1, {"cpu": 6000})

    why = str(await site.admin.ExplainJob(job="large"))
    assert "it tries elsewhere in" in why and "for its nodes to come (that starts it)" in why
    assert "it starts in" in why
    assert cluster_json(await status(site))["pools"] == [
        {"name": "big", "max": 3, "nodes": 0, "requested": 1, "jobs": 1, "message": None}
    ]
    assert _pools_table([await status(site)])[1].split() == ["big", "east", "0", "3", "1", "1", "-"]
    assert 'dispatcher_pool_requested_nodes{cluster="east",pool="big"} 1.0' in await site.page("/metrics")
    assert "Pool big has 0 of at most 3 nodes, with 1 asked for." in await site.page("/")
    assert 'id="pool-big"' in await site.page("/clusters/east")
    summary = (await site.admin.GetJob(job="large")).job
    assert "1 node of pool big" in await site.page(f"/jobs/{summary.id}")

    await site.restart()
    agent = await site.attach(**ASKS)
    assert await requests(agent) == (request,)
    await agent.send(Update(nodes=(POOL.node("new"),)))
    assert await requests(agent) == ()
    assert [pod.node for pod in (await agent.told("run")).pods] == ["new"]


async def test_a_timeout_is_stored_and_ends_the_request(site):
    quick = Pool("big", 3, POOL.resources, POOL.labels, provision_time=0, provision_timeout=0.5)
    agent = await with_pool(site, quick)
    await site.admin.submit(job("large", cpus=6))
    assert await requests(agent)
    assert await requests(agent) == ()
    assert "big" in site.sql("SELECT pool_timeouts FROM clusters")[0][0]
