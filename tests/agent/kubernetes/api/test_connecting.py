"""Credentials, and the agent as a process."""

import json
import os
import subprocess
import sys

import grpc
import pytest
import yaml

from agent.kubernetes.api import client
from agent.kubernetes.backend import KubernetesBackend
from agent.view import ClusterView
from dispatcher.formats.manifests import needs
from dispatcher.model.errors import Invalid, Refusal
from dispatcher.model.specs import Backend
from dispatcher.model.states import Outcome
from tests.support.kubernetes_agent import NODES, job_file, until
from tests.support.live import closed_address


def edited(kubeconfig, path, user):
    content = yaml.safe_load(kubeconfig.read_text())
    token = content["users"][0]["user"]["token"]
    content["users"][0]["user"] = user
    path.write_text(json.dumps(content))
    return token


async def test_the_process_serves_a_dispatcher(cluster, dispatcher, tmp_path):
    await cluster.close()
    flags = ("--cluster", "east", "--kubeconfig", cluster.kubeconfig, "--job-namespace", cluster.namespace)
    variables = {
        "PATH": os.environ["PATH"],
        "DISPATCHER_ADDRESS": dispatcher.address,
        "DISPATCHER_TOKEN": "t",
    }
    command = (sys.executable, "-P", "-m", "agent", *flags, "--heartbeat-file", tmp_path / "alive")
    ready = tmp_path / "ready"
    ready.touch()  # as a killed agent leaves it
    with subprocess.Popen((*command, "--ready-file", ready), env=variables) as agent:  # noqa: ASYNC220
        try:
            connection = await dispatcher.accept()
            assert not ready.exists()
            hello = connection.hello
            assert (hello.backend, hello.records_id) == (Backend.KUBERNETES, cluster.agent_record.records_id)
            job = cluster.job(job_file(pods={"command": ["sleep", "0"]}))
            connection.welcome(job.assignment)
            assert (await until(lambda: connection.gone(job.attempt))).outcome is Outcome.SUCCEEDED
            assert connection.nodes.keys() == set(NODES) and (tmp_path / "alive").exists()
            connection.order(settled=(job.attempt,))
            await until(lambda: len(cluster.records()) == 1)

            assert ready.exists()
            connection.refuse(grpc.StatusCode.UNAVAILABLE, "restarting")
            second = await dispatcher.accept()
            assert not ready.exists()
            second.welcome(position=connection.position)
            await until(ready.exists)
        finally:
            agent.terminate()
    assert agent.returncode == 0 and not ready.exists()


async def test_an_admins_kubeconfig_serves_every_namespace(cluster):
    await cluster.close()
    cluster.view, cluster.backend = (
        ClusterView(),
        KubernetesBackend("Zürich_1", cluster.plane.kubeconfig, cluster.home),
    )
    await cluster.backend.open(cluster.view)
    assert needs.existing_namespace("kube-system") in cluster.view.offers
    job = await cluster.start(job_file(pods={"command": ["sleep", "0"]}))
    assert (await job.gone()).outcome is Outcome.SUCCEEDED


async def test_an_agent_that_can_never_serve_says_why(cluster, tmp_path):
    edited(cluster.kubeconfig, tmp_path / "wrong", {"token": "wrong"})
    powerless = cluster.plane.service_account_kubeconfig("default", cluster.namespace)
    for kubeconfig, namespace, cure in (
        (tmp_path / "wrong", None, "valid credentials"),
        (powerless, None, "Helm chart"),
        (cluster.plane.kubeconfig, "missing", "create the namespace"),
    ):
        backend = KubernetesBackend("east", kubeconfig, namespace)
        with pytest.raises(Refusal, match=cure):
            await backend.open(ClusterView())
        await backend.close()


async def test_a_proxy_is_not_used_for_a_loopback_address(control_plane, monkeypatch):
    with closed_address() as proxy:
        monkeypatch.setenv("https_proxy", f"http://{proxy}")
        monkeypatch.setenv("no_proxy", "")
        connected = await client.connect(control_plane.kubeconfig)
        try:
            assert (await connected.get("/api/v1/nodes"))["kind"] == "NodeList"
        finally:
            await connected.close()


async def test_a_plugins_token_is_renewed(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_CREDENTIALS_SECONDS", 0)
    version, answer = "client.authentication.k8s.io/v1", tmp_path / "answer"
    plugin = {"apiVersion": version, "command": "cat", "args": [str(answer)]}
    token = edited(cluster.kubeconfig, tmp_path / "config", {"exec": plugin})

    def issue(token):
        answer.write_text(
            json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": {"token": token}})
        )

    issue("expired")
    connected = await client.connect(tmp_path / "config")
    try:
        with pytest.raises(client.ApiError, match="Unauthorized"):
            await connected.get("/api/v1/nodes")
        issue(token)
        assert len((await connected.get("/api/v1/nodes"))["items"]) == len(NODES)
    finally:
        await connected.close()


async def test_a_plugins_certificate_is_renewed_without_cutting_a_watch(cluster, tmp_path, monkeypatch):
    monkeypatch.setattr(client, "_CREDENTIALS_SECONDS", 0)
    version, answer = "client.authentication.k8s.io/v1", tmp_path / "answer"
    plugin = {"apiVersion": version, "command": "cat", "args": [str(answer)]}
    edited(cluster.kubeconfig, tmp_path / "config", {"exec": plugin})

    def issue(name):
        leaf = cluster.plane.authority.issue_cert(
            "agent.test", common_name=name, organization_name="system:masters"
        )
        pems = {"clientCertificateData": leaf.cert_chain_pems[0], "clientKeyData": leaf.private_key_pem}
        status = {key: pem.bytes().decode() for key, pem in pems.items()}
        answer.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    async def user():
        review = {"apiVersion": "authentication.k8s.io/v1", "kind": "SelfSubjectReview"}
        found = await connected.dry_run("/apis/authentication.k8s.io/v1/selfsubjectreviews", review)
        return found["status"]["userInfo"]["username"]

    issue("first")
    connected = await client.connect(tmp_path / "config")
    try:
        assert await user() == "first"
        listed = await connected.get("/api/v1/nodes")
        async with connected.watch(
            "/api/v1/nodes", client.WHOLE, {}, listed["metadata"]["resourceVersion"]
        ) as events:
            issue("second")
            assert await user() == "second"
            cluster.kubelet.remove_node(NODES[0])
            assert (await anext(events))["type"] == "DELETED"
    finally:
        await connected.close()


@pytest.mark.parametrize(
    "text",
    [
        "",
        "just words",
        "users: [{name: u, user: {token: hunter2}\n",
        "users: [{name: u, user: {token: hunter2}}]",
        "current-context: c\ncontexts: [{name: c, context: {cluster: k}}]\n"
        "clusters: [{name: k, cluster: {a: b}}]",
    ],
)
async def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, text):
    (tmp_path / "config").write_text(text)
    with pytest.raises(Invalid, match=r"cannot use .*config: ") as refusal:
        await client.connect(tmp_path / "config")
    assert "hunter2" not in str(refusal.value)


async def test_no_kubeconfig_is_used_unless_it_is_named(control_plane, tmp_path, monkeypatch):
    (tmp_path / ".kube").mkdir()
    (tmp_path / ".kube" / "config").write_text(control_plane.kubeconfig.read_text())
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.setenv("KUBECONFIG", str(control_plane.kubeconfig))
    monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
    with pytest.raises(Invalid, match="add --kubeconfig FILE"):
        await client.connect(None)
