from contextlib import suppress

import grpc

from dispatcher.server.auth import access
from tests.support.service import METHODS, Api, job, path_of, refused, until

USERS, ADMIN = {"admin", "queue"}, {"admin"}
ALLOWED = {
    "SubmitJobs": USERS,
    "GetJob": USERS,
    "ListJobs": USERS,
    "ListSubmitters": USERS,
    "WatchJobs": USERS,
    "CancelJobs": USERS,
    "HoldJobs": USERS,
    "ReleaseJobs": USERS,
    "RerunJobs": USERS,
    "GetSweep": USERS,
    "SetPriority": USERS,
    "ExtendJobs": USERS,
    "ReadLogs": USERS,
    "OpenTunnel": USERS,
    "ForwardPort": USERS,
    "ListDecisions": USERS,
    "ExplainJob": USERS,
    "PreviewJobs": USERS,
    "PreviewFleet": ADMIN,
    "ListPodUse": USERS,
    "ReportMeasurements": {"admin", "cluster"},
    "GetUsage": USERS,
    "ExportScenario": ADMIN,
    "ListQueues": USERS,
    "ListClusters": USERS,
    "ListFlavors": USERS,
    "GetFleet": ADMIN,
    "DiffFleet": ADMIN,
    "ApplyFleet": ADMIN,
    "DeleteQueue": ADMIN,
    "DeleteCluster": ADMIN,
    "DeleteFlavor": ADMIN,
    "DeleteNode": ADMIN,
    "CordonCluster": ADMIN,
    "UncordonCluster": ADMIN,
    "DrainCluster": ADMIN,
    "ListNodes": USERS,
    "CordonNode": ADMIN,
    "UncordonNode": ADMIN,
    "DrainNode": ADMIN,
    "Recover": ADMIN,
    "CreateToken": ADMIN,
    "ListTokens": ADMIN,
    "RevokeToken": ADMIN,
    "GetIdentity": USERS | {"cluster", "guest"},
    "SetSecret": USERS,
    "ListSecrets": USERS,
    "DeleteSecret": USERS,
    "DeleteChannel": ADMIN,
    "Attach": {"admin", "cluster"},
    "WatchAdoptingQueues": {"admin", "cluster"},
    "WatchAdoptedJobs": {"admin", "cluster"},
    "Adopt": {"admin", "cluster"},
    "CancelAdoptedJob": {"admin", "cluster"},
    "WatchTunnelRequests": {"admin", "cluster"},
    "ServeTunnel": {"admin", "cluster"},
    "WatchLogRequests": {"admin", "cluster"},
    "SendLogs": {"admin", "cluster"},
    "StoreLogTails": {"admin", "cluster"},
    "FindMissingBlocks": USERS | {"cluster"},
    "PutBlocks": USERS | {"cluster"},
    "PutIndex": USERS | {"cluster"},
    "ListOutputs": USERS,
    "ReadFiles": USERS | {"cluster"},
    "PutLogSegment": {"admin", "cluster"},
}
OPEN = {"GetProvider"}
READS = {
    *("GetJob", "ListJobs", "ListSubmitters", "WatchJobs", "GetSweep", "ReadLogs", "ListDecisions"),
    *("ExplainJob", "PreviewJobs", "PreviewFleet", "ListPodUse", "GetUsage", "ExportScenario"),
    *("GetFleet", "DiffFleet", "ListQueues", "ListClusters", "ListFlavors", "ListNodes", "GetIdentity"),
}
TREE = [{"name": "research"}, {"name": "vision", "parent": "research"}, {"name": "ads"}]


async def answer(api, name):
    """How far an empty request gets."""
    call = getattr(api, name)()
    if METHODS[name].client_streaming:
        await call.done_writing()
    if METHODS[name].server_streaming:
        with suppress(grpc.aio.AioRpcError):
            async for _ in call:  # a stream has no status until its messages are read
                pass
    code = (await call.code()).name
    return (
        code if code in ("UNAUTHENTICATED", "PERMISSION_DENIED", "UNIMPLEMENTED", "INTERNAL") else "admitted"
    )


def test_the_tables_list_every_call_of_the_api():
    assert ALLOWED.keys() | OPEN == METHODS.keys()
    assert access.CALLS.keys() == {path_of(METHODS[name]) for name in ALLOWED}
    assert access.CALLS.keys() >= access.READS


async def test_every_call_with_every_kind_of_caller(issuer, service):
    await service.restart(sign_on=issuer.config())
    queue = {"name": "default", "users": ["ada"], "groups": ["staff"]}
    await service.admin.ApplyFleet(fleet={"queues": [queue], "admin_groups": {"names": ["ops"]}})
    callers = [  # each with its role, and whether it is read-only
        (service.admin, "admin", False),
        (await service.token("ada", queues=["default"], expires=600), "queue", False),
        (await service.token("east", cluster="east"), "cluster", False),
        (await service.token("scraper", read_only=True), "admin", True),
        (await service.token("wall", queues=["default"], read_only=True), "queue", True),
        (Api(service, issuer.id_token("root", "ops")), "admin", False),
        (Api(service, issuer.id_token("ada")), "queue", False),
        (Api(service, issuer.id_token("bob", "staff")), "queue", False),
        (Api(service, issuer.id_token("admin", "visitors")), "guest", False),
    ]
    revoked = await service.token("gone", admin=True)
    await revoked.ListTokens()
    await service.admin.RevokeToken(name="gone")
    strangers = [
        *(Api(service, ""), Api(service, "dsp_wrong"), revoked),
        await service.token("late", admin=True, expires=0.001),
        Api(service, issuer.id_token("root", "ops", lasts=-1)),
        Api(service, issuer.id_token("root", "ops", aud="another")),
    ]
    for name in METHODS:
        for index, stranger in enumerate(strangers):
            await until(service.server.healthy)
            assert await answer(stranger, name) == ("admitted" if name in OPEN else "UNAUTHENTICATED"), (
                name,
                index,
            )
        for index, (api, role, read_only) in enumerate(callers):
            await until(service.server.healthy)  # it is not, just after `Recover`
            allowed = name in OPEN or (role in ALLOWED[name] and (name in READS or not read_only))
            assert await answer(api, name) == ("admitted" if allowed else "PERMISSION_DENIED"), (name, index)


async def test_a_call_that_is_missing_from_the_table_is_closed_even_to_an_admin(service, monkeypatch):
    monkeypatch.delitem(access.CALLS, path_of(METHODS["ListQueues"]))
    assert await answer(service.admin, "ListQueues") == "PERMISSION_DENIED"


async def test_a_queue_s_token_sees_its_subtree_and_changes_only_its_own_jobs(service):
    await service.admin.ApplyFleet(fleet={"queues": TREE})
    ada, bob = (
        await service.token("ada", queues=["research"]),
        await service.token("bob", queues=["vision", "ads"]),
    )
    labels = {"team": "x"}
    [own] = await ada.submit(job("train", queue="vision", labels=labels))
    near, far = await bob.submit(
        job("near", queue="vision", labels=labels), job("train", queue="ads", labels=labels)
    )
    with refused("PERMISSION_DENIED", "'ads'"):
        await ada.submit(job(queue="vision"), job(queue="ads"))
    assert [each.id for each in (await ada.ListJobs()).jobs] == [own.id, near.id]
    assert (await ada.GetJob(job="train")).job.user == "ada"
    assert (await ada.WatchJobs(selection={"labels": labels}).read()).total == 2
    for call in (ada.GetJob, ada.ListDecisions):
        with refused("NOT_FOUND"):
            await call(job=far.id)
    for call in (ada.ListJobs, ada.ListDecisions):
        with refused("PERMISSION_DENIED"):
            await call(queue="ads")
    results = (await ada.CancelJobs(selection={"jobs": [near.id, far.id]})).results
    codes = [grpc.StatusCode.PERMISSION_DENIED.value[0], grpc.StatusCode.NOT_FOUND.value[0]]
    assert [result.refusal.code for result in results] == codes
    assert [result.target for result in (await ada.CancelJobs(selection={"labels": labels})).results] == [
        own.id
    ]
    assert [each.id for each in (await service.admin.ListJobs()).jobs] == [near.id, far.id]


async def test_the_audit_shows_only_the_id_and_queue_of_another_queue_s_job(service):
    await service.admin.ApplyFleet(
        fleet={"queues": [{"name": "ads"}, {"name": "vision", "guarantee": {"cpu": 2000}}]}
    )
    # No random id has an i or an o, so none spells one of these names.
    alice, bob = await service.token("alice", queues=["vision"]), await service.token("bob", queues=["ads"])
    agent = await service.attach()
    [victim] = await bob.submit(job("bobs-plan", cpus=2, queue="ads", priority=77))
    await agent.told("run")
    [claimant] = await alice.submit(job("alices-plan", cpus=2, queue="vision"))
    await agent.told("stop")

    async def admission(api):
        decisions = (await api.ListDecisions()).decisions
        return str(decisions), next(decision for decision in decisions if decision.victims)

    _, whole = await admission(service.admin)
    assert (whole.actor, whole.victims[0].priority, whole.requests["cpu"]) == ("alice", 77, 2000)
    text, hers = await admission(alice)
    assert [(each.job, each.queue, each.priority) for each in hers.victims] == [(victim.id, "ads", 0)]
    assert "bob" not in text
    text, his = await admission(bob)
    assert (his.job, his.queue, his.victims) == (claimant.id, "vision", whole.victims)
    assert "alice" not in text and not (his.requests or his.deserved or his.candidates or his.nodes)


async def test_a_cluster_s_token_serves_only_that_cluster(service):
    for api in (
        await service.token("agent", cluster="east"),
        Api(service, service.server.agent_token("east")),
    ):
        await service.attach("east", api=api)
        with refused("PERMISSION_DENIED", "--cluster west"):
            await service.greet("west", api=api)
    assert service.sql("SELECT name FROM tokens ORDER BY 1") == [("admin",), ("agent",)]


async def test_revoking_closes_the_token_s_streams_and_no_others(service):
    ada, east = await service.token("ada", queues=["default"]), await service.token("east", cluster="east")
    await ada.submit(job(cpus=9))
    hers, others = (api.WatchJobs(selection={"jobs": ["job"]}) for api in (ada, service.admin))
    await hers.read()
    await service.admin.RevokeToken(name="ada")
    with refused("UNAUTHENTICATED"):
        await hers.read()
    agent = await service.attach(api=east)
    await service.admin.RevokeToken(name="east")
    with refused("UNAUTHENTICATED"):
        await agent.read_to_the_end()
    await service.admin.has_connected()
    assert not others.done()
    successor = await service.token("ada", queues=["default"])
    assert (await successor.CancelJobs(selection={"jobs": ["job"]})).results[0].HasField("job")
    with refused("UNAUTHENTICATED"):
        await ada.ListJobs()


async def test_bad_tokens_are_not_made(service):
    for name, scope, code in [
        ("admin", {"admin": True}, "FAILED_PRECONDITION"),
        ("dispatcher", {"admin": True}, "INVALID_ARGUMENT"),
        ("a b", {"admin": True}, "INVALID_ARGUMENT"),
        ("none", {}, "INVALID_ARGUMENT"),
        ("both", {"admin": True, "cluster": "east"}, "INVALID_ARGUMENT"),
        ("blank", {"queues": [""]}, "INVALID_ARGUMENT"),
    ]:
        with refused(code):
            await service.token(name, **scope)
    assert [token.name for token in (await service.admin.ListTokens()).tokens] == ["admin"]


async def test_no_secret_is_stored_logged_or_repeated(service, caplog):
    caplog.set_level("DEBUG", "dispatcher")
    ada = await service.token("ada", queues=["default"])
    await ada.submit(job())
    with refused("NOT_FOUND") as mistaken:
        await service.admin.RevokeToken(name=ada.token)
    await service.admin.RevokeToken(name="ada")
    with refused("UNAUTHENTICATED") as turned_away:
        await ada.ListJobs()
    audit = (await service.admin.ListDecisions()).decisions
    assert [each.reason for each in audit if each.kind == "token"] == ["Created", "Created", "Revoked"]
    await service.stop()
    stored = service.database.read_bytes().decode("latin-1")
    everything = stored + caplog.text + mistaken.value.details() + turned_away.value.details()
    assert ada.token not in everything and service.admin.token not in everything


async def test_an_owner_of_another_kind_with_the_same_name_is_someone_else(service):
    ada = await service.token("ada", queues=["default"])
    mine, theirs = await ada.submit(job("mine", labels={"a": "b"}), job("theirs", labels={"a": "b"}))
    assert service.sql("SELECT DISTINCT owner FROM jobs") == [("token:ada",)]
    service.sql("UPDATE jobs SET owner = 'namespace:ada' WHERE id = ?", theirs.id)
    await service.restart()
    [result] = (await ada.CancelJobs(selection={"jobs": [theirs.id]})).results
    assert result.refusal.code == grpc.StatusCode.PERMISSION_DENIED.value[0]
    [result] = (await ada.CancelJobs(selection={"labels": {"a": "b"}})).results
    assert result.job.id == mine.id
