"""Tokens that expire, and tokens that only read."""

import pytest

from dispatcher.api.specs import spec_to_proto
from dispatcher.api.v1 import tokens_pb2
from dispatcher.client import Conflict, Scope
from dispatcher.client.calls import access_calls
from dispatcher.model.resources import Resources
from dispatcher.model.specs import JobSpec, PodSet
from tests.support.service import job, refused


async def test_expiry_closes_the_token_s_streams_and_frees_its_name(service, monkeypatch):
    await service.admin.submit(job(cpus=9))
    clock = service.server.leader.clock
    with monkeypatch.context() as patch:  # The clock stands still, so that the streams open in time.
        began = clock.now()
        patch.setattr(clock, "now", lambda: began)
        ada = await service.token("ada", queues=["default"], expires=1.5)
        hers, others = (api.WatchJobs(selection={"jobs": ["job"]}) for api in (ada, service.admin))
        await hers.read()
        agent = await service.greet(api=await service.token("east", cluster="east", expires=1.5))
    for waiting in (hers.read, agent.read_to_the_end, ada.ListJobs):
        with refused("UNAUTHENTICATED", "has expired"):
            await waiting()
    assert not others.done()
    await service.restart()
    with refused("UNAUTHENTICATED", "has expired"):
        await ada.ListJobs()
    listed = {token.name: token for token in (await service.admin.ListTokens()).tokens}
    assert [name for name, token in listed.items() if token.HasField("expires_at")] == ["ada", "east"]
    await (await service.token("ada", queues=["default"], expires=600)).ListJobs()
    with refused("FAILED_PRECONDITION", "exists"):
        await service.token("ada", queues=["default"])


async def test_a_read_only_token_sees_every_job_but_no_variable_even_of_its_name(service):
    pods = PodSet("main", requests=Resources({"cpu": 1}), command=("true",), env={"KEY": "hush"})
    await (await service.token("ada", queues=["default"])).submit(spec_to_proto(JobSpec("job", (pods,))))
    await service.admin.RevokeToken(name="ada")
    reader = await service.token("ada", read_only=True)
    await service.restart()
    assert "hush" in str(await service.admin.GetJob(job="job"))
    seen = str(await reader.GetJob(job="job")) + str([each async for each in reader.ExportScenario()])
    assert "KEY" in seen and "hush" not in seen
    with refused("PERMISSION_DENIED", "read-only token 'ada'"):
        await reader.CancelJobs(selection={"jobs": ["job"]})


async def test_limits_that_make_no_sense_are_refused(service):
    for options in (
        {"cluster": "east", "read_only": True},
        *({"admin": True, "expires": s} for s in (0, -1, 1e11)),
    ):
        with refused("INVALID_ARGUMENT"):
            await service.token("odd", **options)


def test_the_client_withholds_a_token_whose_limits_an_older_dispatcher_ignored():
    older = tokens_pb2.CreateTokenResponse(secret="dsp_x")
    assert access_calls.create_token("a", Scope(admin=True), None).read(older) == "dsp_x"
    for scope, expires in [(Scope(admin=True, read_only=True), None), (Scope(admin=True), 60)]:
        with pytest.raises(Conflict, match="token revoke a"):
            access_calls.create_token("a", scope, expires).read(older)
