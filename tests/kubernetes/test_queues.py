"""Queues from Volcano's files, and the limits on what a queue's token may have created."""

import base64
import json

import pytest

from dispatcher.client import Client, Scope
from dispatcher.model.errors import Invalid
from tests.support.kubernetes_fleet import config_map, work
from tests.support.manifests import manifest, wrapper_v2

HOST_PATH = [{"name": "host", "hostPath": {"path": "/data"}}]
PRIVILEGED = [{"name": "setup", "image": "example/work:1", "securityContext": {"privileged": True}}]


@pytest.fixture(scope="module")
def member(shared_fleet):
    """A client with the token of the queue `team`."""
    shared_fleet.apply_queues({"name": "team"})
    token = shared_fleet.client.create_token("member", Scope(queues=("team",)))
    with Client(shared_fleet.address, token, ca="") as client:
        yield client


def test_a_volcano_queues_capability_holds_jobs_back(fleet, east):
    east.add_nodes("node", cpu=8)
    queues = [
        manifest("scheduling.volcano.sh/v1beta1", "Queue", spec, name=name)
        for name, spec in [("org", {"weight": 2, "capability": {"cpu": "3"}}), ("lab", {"parent": "org"})]
    ]
    fleet.run("apply", fleet.write("volcano.yaml", "\n---\n".join(map(json.dumps, queues))))
    applied = {queue["name"]: queue for queue in fleet.json("queues")}
    assert (applied["org"]["weight"], applied["lab"]["parent"]) == (2, "org")

    fleet.apply_queues({"name": "lab", "parent": "org"})  # a Volcano Queue cannot name namespaces
    first, second = (fleet.submit(work(name, cpu=2, options={"queue": "lab"})) for name in ("one", "two"))
    fleet.wait_until(first, "Running")
    fleet.wait_until(second, "Pending", "QueueAtCapability")
    east.finish("one")
    fleet.wait_until(second, "Running")


@pytest.mark.parametrize(
    ("wrapped", "field"),
    [
        (work("inner", volumes=HOST_PATH), "hostPath"),
        (work("inner", hostNetwork=True), "hostNetwork"),
        (work("inner", initContainers=PRIVILEGED), "privileged"),
        (work("inner", nodeName="node"), "nodeName"),
        (work("inner", serviceAccountName="builder"), "serviceAccountName"),
        (manifest("v1", "ConfigMap", name="inner", namespace="other"), "metadata.namespace"),
        (manifest("rbac.authorization.k8s.io/v1", "Role", name="inner"), "kind"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrapper_hides_nothing_from_its_queues_limits(fleet, east, member, wrapped, field):
    with pytest.raises(Invalid, match=rf"components\[2\]\.template\..*{field}.*'team' does not allow"):
        member.submit(wrapper_v2(config_map("settings"), work("harmless"), wrapped), queue="team")
    assert fleet.client.jobs(queue="team") == []
    assert east.objects() == set()


def test_an_admin_can_allow_a_queue_host_access(fleet, east):
    east.add_nodes("node")
    fleet.apply_queues({"name": "trusted", "privileged": True})
    token = fleet.client.create_token("trusted", Scope(queues=("trusted",)))
    file = fleet.write("wrapper.yaml", wrapper_v2(work("inner", volumes=HOST_PATH)))
    [job] = fleet.json("submit", file, "--queue", "trusted", DISPATCHER_TOKEN=token)
    fleet.wait_until(job["id"], "Running")
    assert east.pods()[0]["spec"]["volumes"][0]["hostPath"]["path"] == "/data"


def test_a_wrapped_secret_reaches_its_cluster_and_no_output(fleet, east):
    east.add_nodes("node")
    secret = manifest("v1", "Secret", name="key") | {"stringData": {"password": "hunter2"}}
    file = fleet.write("secret.yaml", wrapper_v2(secret, work("reader")))
    submitted = fleet.json("submit", file)
    job = fleet.wait_until(submitted[0]["id"], "Running")
    encoded = east.api.get("Secret", "key", fleet.namespace)["data"]["password"]
    assert base64.b64decode(encoded) == b"hunter2"

    commands = ("inspect", file), ("show", job.id), ("audit",)
    outputs = repr([submitted, job, east.agent.log, *(fleet.json(*each) for each in commands)])
    assert "hunter2" not in outputs and encoded not in outputs
