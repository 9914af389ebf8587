"""The steps of docs/tutorials/install-on-kubernetes.md, with a real `helm install`."""

import base64
import http.client
import re
import shutil
import ssl
import subprocess
import sysconfig
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from dispatcher.client import Client, Scope
from tests.support.authority import Authority
from tests.support.control_plane import eventually
from tests.support.control_plane.helm import (
    AGENT_CHART,
    AGENT_VALUES,
    DISPATCHER_CHART,
    DISPATCHER_VALUES,
    helm,
)
from tests.support.control_plane.programs import ROOT
from tests.support.live import Process
from tests.support.manifests import manifest


class Container:
    """A pod's command line and variables, with its mounts under a folder and its ports on loopback."""

    def __init__(self, api, pod, root):
        self._api, self._namespace, self.root = api, pod["metadata"]["namespace"], root
        [self.spec] = pod["spec"]["containers"]
        volumes = {volume["name"]: volume for volume in pod["spec"]["volumes"]}
        for mount in self.spec["volumeMounts"]:
            folder = root / mount["mountPath"].lstrip("/")
            folder.mkdir(parents=True)
            if secret := volumes[mount["name"]].get("secret"):
                for key, value in self._secret(secret["secretName"]).items():
                    (folder / key).write_text(value)

    def local(self, text):
        for_mounts = "|".join(re.escape(mount["mountPath"]) for mount in self.spec["volumeMounts"])
        return re.sub(r"0\.0\.0\.0:\d+", "127.0.0.1:0", re.sub(for_mounts, rf"{self.root}\g<0>", text))

    def start(self, stack, *more_flags):
        program, *arguments = map(self.local, self.spec["command"] + self.spec["args"])
        command = [shutil.which(program, path=sysconfig.get_path("scripts")), *arguments, *more_flags]
        variables = {each["name"]: self._value(each) for each in self.spec["env"]}
        process = stack.enter_context(Process(command, self.root, "process", variables))
        stack.callback(lambda: (process.kill(), print(process.log)))
        return process

    def _value(self, variable):
        if "value" in variable:
            return self.local(variable["value"])
        reference = variable["valueFrom"]["secretKeyRef"]
        return self._secret(reference["name"])[reference["key"]]

    def _secret(self, name):
        data = self._api.get("Secret", name, self._namespace)["data"]
        return {key: base64.b64decode(value).decode() for key, value in data.items()}


class Site:
    def __init__(self, plane, folder):
        self._plane, self._folder = plane, folder
        self.namespace = plane.new_namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})

    def helm(self, *arguments, values=None):
        return helm(
            *arguments, "--namespace", self.namespace, values=values, kubeconfig=self._plane.kubeconfig
        )

    def install(self, chart, values):
        """Its notes, and the container of the pod that the cluster admitted and scheduled."""
        notes = self.helm("install", chart.name, chart, values=values)
        api, selector = self._plane.api, f"app.kubernetes.io/name={chart.name}"

        def running():
            return [pod for pod in api.list("Pod", self.namespace, selector) if "startTime" in pod["status"]]

        [pod] = eventually(running, f"the pod of {chart.name}")
        return notes, pod, Container(api, pod, self._folder / chart.name)

    def store_secret(self, name, data):
        self._plane.api.create(manifest("v1", "Secret", name=name) | {"stringData": data}, self.namespace)


@pytest.fixture
def stack():
    with ExitStack() as stack:
        yield stack


def passes_over_https(container, probe, address, ca):
    request = container.spec[probe]["httpGet"]
    [port] = [port["containerPort"] for port in container.spec["ports"] if port["name"] == request["port"]]
    assert f"--web=0.0.0.0:{port}" in container.spec["args"] and request["scheme"] == "HTTPS"
    with closing(http.client.HTTPSConnection(address, context=ssl.create_default_context(cafile=ca))) as web:
        web.request("GET", request["path"])
        return web.getresponse().status == 200


def passes_command(container, probe):
    command = [container.local(word) for word in container.spec[probe]["exec"]["command"]]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


def test_from_helm_install_to_a_first_job(control_plane, tmp_path, stack):
    site, api, authority = Site(control_plane, tmp_path), control_plane.api, Authority(tmp_path)
    control_plane.kubelet.add_node("node")
    control_plane.add_volume(site.namespace, "dispatcher")

    certificate, key = map(Path.read_text, authority.issue())
    site.store_secret("dispatcher-tls", {"tls.crt": certificate, "tls.key": key})
    notes, pod, server = site.install(DISPATCHER_CHART, DISPATCHER_VALUES)
    selector = api.get("Service", "dispatcher", site.namespace)["spec"]["selector"]
    assert selector.items() <= pod["metadata"]["labels"].items()
    dispatcher = server.start(stack)
    announced = r"Address: +(\S+)\s+Dashboard: +https://(\S+)/\n"
    address, web = eventually(lambda: re.search(announced, dispatcher.output)).groups()
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert passes_over_https(server, probe, web, authority.certificate)

    admin_token = Path(server.local(re.search(r"-- cat (\S+)\)", notes)[1])).read_text()
    client = stack.enter_context(Client(address, admin_token, ca=authority.certificate))
    jobs = control_plane.new_namespace()
    (tmp_path / "fleet.yaml").write_text(f"queues: [{{name: default, namespaces: [{jobs}]}}]")
    client.apply(tmp_path / "fleet.yaml")

    agent_token = client.create_token("east-agent", Scope(cluster="east"))
    site.store_secret("dispatcher-agent-token", {"token": f"{agent_token}\n"})  # as a pipe leaves it
    site.store_secret("dispatcher-ca", {"ca.crt": authority.certificate.read_text()})
    where = {"address": address, "caSecret": "dispatcher-ca"}
    values = AGENT_VALUES | {"cluster": "east", "dispatcher": where, "jobNamespaces": [jobs]}
    _, pod, agent = site.install(AGENT_CHART, values)
    assert not passes_command(agent, "livenessProbe")
    account = control_plane.service_account_kubeconfig(pod["spec"]["serviceAccountName"], site.namespace)
    agent.start(stack, f"--kubeconfig={account}")
    eventually(lambda: passes_command(agent, "startupProbe") and passes_command(agent, "livenessProbe"))

    [job] = client.wait(client.submit(ROOT / "examples/kubernetes/first-job.yaml"), timeout=60)
    assert (job.state, job.cluster) == ("Succeeded", "east")
    assert control_plane.forbidden_requests() == []

    stack.close()
    site.helm("uninstall", AGENT_CHART.name, DISPATCHER_CHART.name)
    assert (
        "deletionTimestamp" not in api.get("PersistentVolumeClaim", "dispatcher", site.namespace)["metadata"]
    )
    assert not [role for role in api.list("ClusterRole") if role["metadata"]["name"].endswith(site.namespace)]
