"""`ApplyFleet` with `prune`, while queues, flavors and clusters are in use."""

from tests.support.service import job, refused

ALL = ["queues", "flavors", "clusters"]
TREE = [
    {"name": "research"},
    {"name": "vision", "parent": "research"},
    {"name": "lab", "share_by": "SHARE_BY_USER", "aliases": ["default/gpu"]},
    {"name": "ads", "flavors": {"spot": {}}},
]


async def test_a_refusal_names_all_that_is_in_use_and_nothing_changes(service):
    flavors = [{"name": "spot"}, {"name": "h100"}]
    await service.admin.ApplyFleet(fleet={"queues": TREE, "flavors": flavors})
    await service.attach("east")
    await service.admin.submit(job(queue="lab", flavors=("h100",)))
    before = await service.admin.GetFleet()
    fleet = {"queues": [TREE[1], TREE[3], {"name": "new"}], "priority_classes": {"high": 1}}
    reasons = (
        "queue lab has 1 live job",
        "queue research has queues below it, such as vision",
        "cluster east is connected",
        "queue ads lists flavor spot",
        "flavor h100 is named by 1 live job",
    )
    for call in (service.admin.ApplyFleet, service.admin.DiffFleet, service.admin.PreviewFleet):
        for reason in reasons:
            with refused("FAILED_PRECONDITION", reason):
                await call(fleet=fleet, prune=ALL)
        with refused("INVALID_ARGUMENT", "may name only"):
            await call(fleet=fleet, prune=["jobs"])
    assert await service.admin.GetFleet() == before


async def test_a_busy_queue_moves_away_from_a_parent_that_is_deleted_at_once(service):
    await service.admin.ApplyFleet(fleet={"queues": TREE, "clusters": [{"name": "gone"}]})
    agent = await service.attach("east")
    await service.admin.submit(job("done", queue="lab"))
    await agent.succeed((await agent.told("run")).attempt)
    await service.admin.reaches("done", "SUCCEEDED")
    await service.admin.submit(job("busy", queue="vision"), job("waits", queue="vision", cpus=2))
    await agent.told("run")
    queues = [{"name": "new"}, {"name": "vision", "parent": "new", "aliases": ["default/gpu"]}]
    await service.admin.ApplyFleet(fleet={"queues": queues, "clusters": [{"name": "east"}]}, prune=ALL)
    with service.server.leader.reading() as state:
        state.engine.validate()
    after = await service.admin.GetFleet()
    assert [each.name for each in after.fleet.clusters] == ["east"]
    booked = {each.spec.name: each.booked.get("cpu") for each in (await service.admin.ListQueues()).queues}
    assert booked == {"default": None, "new": 1000, "vision": 1000}
    await service.restart()
    assert await service.admin.GetFleet() == after
