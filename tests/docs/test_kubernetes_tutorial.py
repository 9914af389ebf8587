"""The tutorial for a platform team is followed on a real control plane, with real kubectl, helm and openssl.

There is no kubelet, so the charts' pods run as local processes, and the image is not built.
"""

import base64
import http.client
import os
import re
import shutil
import ssl
import subprocess
import sysconfig
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from tests.support.control_plane import eventually
from tests.support.control_plane.programs import find_programs
from tests.support.live import Process
from tests.support.manifests import manifest
from tests.support.manual import ROOT, Terminal, steps
from tests.support.missing import give_up


class Container:
    """A pod's command line and variables, with its mounts under a folder and its ports on loopback."""

    def __init__(self, api, pod, root):
        self._api, self._namespace, self.root = api, pod["metadata"]["namespace"], root
        self.pod = pod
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


class Installation:
    """The reader's terminal, and the part that a kubelet would play for the two charts."""

    def __init__(self, plane, folder):
        self._plane, self._folder = plane, folder
        for name in ("deploy", "examples"):
            (folder / name).symlink_to(ROOT / name)
        tools = [str(Path(find_programs()[name]).parent) for name in ("kubectl", "helm")]
        path = os.pathsep.join([*tools, os.environ["PATH"]])
        self.terminal = Terminal(
            folder, {"PATH": path, "HOME": str(folder), "KUBECONFIG": str(plane.kubeconfig)}
        )

    def restrict(self, namespace):
        self.terminal.type(
            f"kubectl label namespace {namespace} pod-security.kubernetes.io/enforce=restricted"
        )

    def container(self, chart):
        """The container of the pod that the cluster admitted and scheduled for a chart."""
        api = self._plane.api

        def running():
            pods = api.list("Pod", chart, f"app.kubernetes.io/name={chart}")
            return [
                p for p in pods if "startTime" in p["status"] and "deletionTimestamp" not in p["metadata"]
            ]

        [pod] = eventually(running, f"the pod of {chart}")
        return Container(api, pod, self._folder / pod["metadata"]["name"])

    def start_agent(self, stack):
        agent = self.container("dispatcher-agent")
        assert not passes_command(agent, "livenessProbe")
        name = agent.pod["spec"]["serviceAccountName"]
        account = self._plane.service_account_kubeconfig(name, "dispatcher-agent")
        agent.start(stack, f"--kubeconfig={account}")
        probes = ("startupProbe", "readinessProbe", "livenessProbe")
        eventually(lambda: all(passes_command(agent, probe) for probe in probes))


@pytest.fixture
def installation(control_plane, tmp_path):
    if not shutil.which("openssl"):
        give_up("openssl not found; install it, as with `apt-get install openssl`")
    installation = Installation(control_plane, tmp_path)
    yield installation
    for namespace in ("dispatcher", "dispatcher-agent", "vision"):
        control_plane.api.delete(manifest("v1", "Namespace", name=namespace))


@pytest.fixture
def stack(installation):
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


def test_from_helm_install_to_a_teams_first_job(control_plane, installation, stack, tmp_path):
    api, follow = control_plane.api, installation.terminal.follow
    names, _image, certificate, install, sign_in, *rest = steps("docs/tutorials/install-on-kubernetes.md")
    agent_secrets, install_agent, clusters, first_job, add_namespace, add_queue = rest
    control_plane.kubelet.add_node("node")
    control_plane.add_volume("dispatcher", "dispatcher")

    follow(names, {"dispatcher.example.com": "127.0.0.1"})
    follow(certificate, {"DNS:$HOST": "IP:$HOST"})
    installation.restrict("dispatcher")
    notes = follow(install, {"LoadBalancer": "ClusterIP"})  # helm would wait for a load balancer
    server = installation.container("dispatcher")
    selector = api.get("Service", "dispatcher", "dispatcher")["spec"]["selector"]
    assert selector.items() <= server.pod["metadata"]["labels"].items()
    dispatcher = server.start(stack)
    announced = r"Address: +(\S+)\s+Dashboard: +https://(\S+)/\n"
    address, web = eventually(lambda: re.search(announced, dispatcher.output)).groups()
    for probe in ("startupProbe", "readinessProbe", "livenessProbe"):
        assert passes_over_https(server, probe, web, tmp_path / "ca.crt")

    # The chart's notes must give the same command for the token as the page does.
    fetch_token, token_file = re.search(r"\((kubectl .* exec .* -- cat (\S+))\)", notes).groups()
    follow(sign_in, {fetch_token: f"cat {server.local(token_file)}", "$HOST:7450": address})

    follow(agent_secrets)
    installation.restrict("dispatcher-agent")
    follow(install_agent)
    with ExitStack() as first_agent:
        installation.start_agent(first_agent)
        follow(clusters)
        follow(first_job)
    follow(add_namespace)
    installation.start_agent(stack)
    follow(add_queue)
    assert control_plane.forbidden_requests() == []

    def cluster_roles():
        names = [role["metadata"]["name"] for role in api.list("ClusterRole")]
        return [name for name in names if name.endswith(":dispatcher-agent")]

    stack.close()
    assert cluster_roles()
    for release in ("dispatcher-agent", "dispatcher"):
        installation.terminal.type(f"helm uninstall {release} -n {release}")
    assert "deletionTimestamp" not in api.get("PersistentVolumeClaim", "dispatcher", "dispatcher")["metadata"]
    assert not cluster_roles()
