"""What a client in any language has: proto/, reflection and the health service."""

import asyncio
import sys
from pathlib import Path

from grpc_health.v1 import health_pb2, health_pb2_grpc
from grpc_reflection.v1alpha import reflection_pb2, reflection_pb2_grpc

from tests.support.service import METHODS

PROTO = Path(__file__).parents[3] / "proto"

CLIENT = """
import sys
import grpc
from dispatcher.api.v1 import jobs_pb2, jobs_pb2_grpc

assert jobs_pb2.__file__.startswith(sys.argv[1])
stub = jobs_pb2_grpc.JobServiceStub(grpc.insecure_channel(sys.argv[2], [("grpc.enable_http_proxy", 0)]))
token = [("authorization", "Bearer " + sys.argv[3])]
spec = {"name": "hello", "pod_sets": [{"name": "main", "command": ["true"]}]}
[job] = stub.SubmitJobs(jobs_pb2.SubmitJobsRequest(jobs=[spec]), metadata=token).jobs
for message in stub.WatchJobs(jobs_pb2.WatchJobsRequest(selection={"jobs": [job.id]}), metadata=token):
    print(jobs_pb2.JobState.Name(message.jobs[0].state), flush=True)
"""


async def test_a_client_generated_from_proto_alone_submits_and_follows_a_job(service, tmp_path):
    outputs = [f"--python_out={tmp_path}", f"--grpc_python_out={tmp_path}"]
    protoc = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "grpc_tools.protoc", f"-I{PROTO}", *outputs, *PROTO.rglob("*.proto")
    )
    assert await protoc.wait() == 0
    (tmp_path / "dispatcher/__init__.py").touch()  # hides the installed package
    agent = await service.attach()
    arguments = [tmp_path, service.server.address, service.admin.token]
    client = await asyncio.create_subprocess_exec(
        sys.executable, "-c", CLIENT, *arguments, cwd=tmp_path, stdout=asyncio.subprocess.PIPE
    )
    assert await client.stdout.readline() == b"JOB_STATE_STARTING\n"
    await agent.succeed((await agent.told("run")).attempt)
    assert (await client.stdout.read(), await client.wait()) == (b"JOB_STATE_SUCCEEDED\n", 0)


async def test_health_and_reflection_need_no_token(service):
    services = {method.containing_service.full_name for method in METHODS.values()}
    for name in ("", *services):
        answer = await health_pb2_grpc.HealthStub(service.channel).Check(
            health_pb2.HealthCheckRequest(service=name)
        )
        assert answer.status == answer.SERVING
    ask = reflection_pb2.ServerReflectionRequest
    questions = [ask(list_services=""), *(ask(file_containing_symbol=name) for name in services)]
    call = reflection_pb2_grpc.ServerReflectionStub(service.channel).ServerReflectionInfo(iter(questions))
    listing, *files = [answer async for answer in call]
    assert {each.name for each in listing.list_services_response.service} > services
    assert [each.WhichOneof("message_response") for each in files] == ["file_descriptor_response"] * len(
        services
    )
