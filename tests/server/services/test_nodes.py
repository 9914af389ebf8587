"""The calls for single nodes."""

from dispatcher.api.agents import Update
from tests.support.service import node, refused


async def test_pages_list_each_node_once_while_nodes_come_and_go(service):
    agents = {}
    for cluster in ("west", "east"):
        agents[cluster] = await service.greet(cluster, records=cluster)
        await agents[cluster].send(Update(nodes=tuple(node(f"n{i}") for i in range(11)), complete=True))
    await service.admin.has_connected("east", "west")
    page = await service.admin.ListNodes(page_size=4)
    listed = list(page.nodes)
    await agents["east"].send(Update(removed_nodes=("n0", "n3")))
    while page.next_page_token:
        page = await service.admin.ListNodes(page_size=4, page_token=page.next_page_token)
        listed += page.nodes
    assert [(n.cluster, n.name) for n in listed] == [
        (c, f"n{i}") for c in ("east", "west") for i in range(11)
    ]
    assert [each.cluster for each in (await service.admin.ListNodes(node="n5")).nodes] == ["east", "west"]


async def test_bad_requests_name_their_cause(service):
    await service.attach("east")
    with refused("NOT_FOUND", "no cluster 'north'"):
        await service.admin.ListNodes(cluster="north")
    with refused("INVALID_ARGUMENT", "pageToken"):
        await service.admin.ListNodes(page_token="12")
    with refused("NOT_FOUND", "has no node 'other'"):
        await service.admin.CordonNode(target={"cluster": "east", "node": "other"})
    with refused("INVALID_ARGUMENT", "reason"):
        await service.admin.DrainNode(target={"cluster": "east"}, reason="x" * 501)
    with refused("FAILED_PRECONDITION", "the agent of east is too old"):
        await service.admin.CordonNode(target={"cluster": "east", "gpu": "0"})
    assert [each.state for each in (await service.admin.ListNodes()).nodes] == ["ready"]


async def test_an_export_leaves_a_cordoned_node_out_and_its_cluster_open(service):
    agent = await service.greet("east")
    await agent.send(Update(nodes=(node("kept"), node("closed")), complete=True))
    await service.admin.has_connected("east")
    await service.admin.CordonNode(target={"cluster": "east", "node": "closed"})
    text = "".join([piece.text async for piece in service.admin.ExportScenario()])
    assert "kept" in text and "closed" not in text and "cordon" not in text
