"""Who gets a tunnel and when, and how interactive jobs end, with a scripted agent."""

import pytest

from dispatcher.api.v1.tunnels_pb2 import TunnelFrame
from dispatcher.model import tunnels
from dispatcher.server.tunnels import interactive, job_tunnels
from tests.support.service import job, refused

COMMAND = {"words": ["bash"]}


async def call_with(start, **first):
    call = start()
    await call.write(TunnelFrame(**first))
    return call


async def read_to_the_end(call):
    while True:
        assert isinstance(await call.read(), TunnelFrame)


@pytest.fixture
async def east(service):
    api = await service.token("east", cluster="east")
    agent = await service.attach(api=api, features=["exec"])
    agent.api, agent.requests = api, api.WatchTunnelRequests(cluster="east")
    return agent


async def run(service, east, **fields):
    await service.admin.submit(job(cpus=2, **fields))
    east.attempt = (await east.told("run")).attempt
    await east.report(east.attempt, running=True)


async def answer(east):
    call = await call_with(east.api.ServeTunnel, request=(await east.requests.read()).id)
    assert (await call.read()).HasField("opened")
    return call


async def test_no_agent_hears_of_a_command_until_its_audit_is_committed(service, east, expect_errors):
    await run(service, east)
    caller = await call_with(service.admin.OpenTunnel, exec={"job": "job", "command": COMMAND})
    await east.requests.read()
    assert service.sql("SELECT message FROM decisions WHERE kind = 'exec'") == [("main-0: bash",)]
    caller.cancel()
    with service.failing("INSERT ON decisions"):
        caller = await call_with(service.admin.OpenTunnel, exec={"job": "job", "command": COMMAND})
        for call in (caller, east.requests):
            with refused("UNAVAILABLE"):
                await call.read()


async def test_a_tunnel_is_served_only_by_its_cluster_and_a_port_only_for_its_token(service, east):
    await run(service, east)
    west, ada = await service.token("west", cluster="west"), await service.token("ada", queues=["default"])
    with refused("PERMISSION_DENIED", "belongs to 'admin'"):
        await ada.ForwardPort(job="job", port=80).read()
    forwarding = service.admin.ForwardPort(job="job", port=80)
    allowed = await forwarding.read()
    with refused("NOT_FOUND"):
        await (await call_with(ada.OpenTunnel, connect=allowed.id)).read()
    caller = await call_with(service.admin.OpenTunnel, connect=allowed.id)
    request = await east.requests.read()
    with refused("PERMISSION_DENIED"):
        await (await call_with(west.ServeTunnel, request=request.id)).read()
    served = await call_with(east.api.ServeTunnel, request=request.id)
    assert (await caller.read()).opened.pod == (await served.read()).opened.pod == "main-0"
    await caller.write(TunnelFrame(data=bytes(2**17)))
    with refused("INVALID_ARGUMENT", "limit"):
        await caller.read()


async def test_an_owner_has_a_limited_number_of_tunnels(service, east, monkeypatch):
    monkeypatch.setattr(job_tunnels, "MAX_TUNNELS_OF_OWNER", 1)
    await run(service, east)
    first = service.admin.ForwardPort(job="job", port=80)
    await first.read()
    with refused("RESOURCE_EXHAUSTED"):
        await service.admin.ForwardPort(job="job", port=81).read()


async def test_an_interactive_job_that_is_evicted_does_not_run_again(service, east):
    await run(service, east, interactive=True)
    caller = await call_with(service.admin.OpenTunnel, exec={"job": "job", "command": COMMAND, "main": True})
    served = await answer(east)
    await service.admin.submit(job("urgent", cpus=2, priority=9))
    await east.told("stop")
    await served.write(TunnelFrame(exit_code=137))
    with refused("FAILED_PRECONDITION", "Preempted"):
        await read_to_the_end(caller)
    await east.report(east.attempt, gone=True)
    await service.admin.reaches("job", "CANCELLED")


async def test_a_waiting_interactive_job_lasts_only_while_it_has_a_client_even_after_a_restart(
    service, monkeypatch
):
    await service.admin.submit(job("left", interactive=True), job("plain"))
    with monkeypatch.context() as patch:  # The checks are frequent, and the client has plenty of time.
        patch.setattr(interactive, "_CHECKS_IN_PATIENCE", 10 * tunnels.UNATTENDED_SECONDS)
        await service.restart()
        await service.admin.submit(job("kept", interactive=True))
        asked = {"job": "kept", "command": COMMAND, "main": True}
        caller = await call_with(service.admin.OpenTunnel, exec=asked)
        assert (await caller.read()).waiting
    monkeypatch.setattr(tunnels, "UNATTENDED_SECONDS", 1)
    await service.admin.submit(job("later", interactive=True))
    for name in ("left", "later"):
        await service.admin.reaches(name, "CANCELLED")
    assert [await service.admin.state(name) for name in ("kept", "plain")] == ["PENDING"] * 2
    caller.cancel()
    await service.admin.reaches("kept", "CANCELLED")
    assert (await service.admin.GetJob(job="kept")).job.message == "it is interactive, and it lost its client"
