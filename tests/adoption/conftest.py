"""Two adopting clusters. `east` has the chart's webhook and policies, and `west` has only its roles."""

import base64
import json
import os
import signal
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.control_plane import eventually
from tests.support.control_plane.helm import AGENT_CHART, AGENT_VALUES, render
from tests.support.control_plane.programs import find_programs, free_ports
from tests.support.kubernetes_fleet import Cluster, KubernetesFleet

OURS, KUEUES = "multicluster-dispatcher/queue", "kueue.x-k8s.io/queue-name"
CUSTOM_KINDS = (
    "jobset.x-k8s.io/v1alpha2/JobSet",
    "kubeflow.org/v1/PyTorchJob",
    "ray.io/v1/RayJob",
    "batch.volcano.sh/v1alpha1/Job",
)


def labelled(body, queue="vision", label=OURS):
    return body | {"metadata": body["metadata"] | {"labels": {label: queue}}}


class AdoptingCluster(Cluster):
    def install(self):
        self.flags = ["--adopt"]
        self.plane.install_crds(*CUSTOM_KINDS)
        if self.name == "west":
            return self.plane.agent_kubeconfig([self._namespace], adopt=True)
        self.home, [port] = self.plane.new_namespace(), free_ports(1)
        values = {"jobNamespaces": [self._namespace], "adopt": True, "gpuPolicy": {"enabled": True}}
        for body in render(AGENT_CHART, AGENT_VALUES | values, self.home):
            for webhook in body.get("webhooks", ()):
                webhook["clientConfig"]["service"]["port"] = port
            if body["kind"] == "Secret":
                for name, data in body["data"].items():
                    (self._fleet.folder / name).write_bytes(base64.b64decode(data))
            elif body["kind"] == "Service":  # Its address is on loopback, so the agent can listen there.
                body["spec"]["ports"][0]["port"] = port
                address = self.plane.create(body, self.home)["spec"]["clusterIP"]
            elif body["kind"] != "Deployment":
                self.plane.create(body, self.home)
        self.flags += [f"--webhook-listen={address}:{port}", f"--webhook-certificates={self._fleet.folder}"]
        return self.plane.service_account_kubeconfig(AGENT_CHART.name, self.home)

    def kubectl(self, *arguments, input=None, check=True):
        flags = [f"--kubeconfig={self.plane.kubeconfig}", f"--namespace={self._namespace}"]
        done = subprocess.run(
            [find_programs()["kubectl"], *flags, *arguments],
            input=json.dumps(input),
            env={"HOME": str(self._fleet.folder), "PATH": os.defpath},
            capture_output=True,
            text=True,
            check=False,
        )
        assert not (check and done.returncode), done.stderr
        return done.stdout + done.stderr

    def create(self, body):
        self.made.append(created := self.api.create(body, self._namespace))
        return created

    def read(self, body):
        return self.api.get(f"{body['apiVersion']}/{body['kind']}", body["metadata"]["name"], self._namespace)

    def noted(self, body, key="state"):
        return self.read(body)["metadata"].get("annotations", {}).get(f"status.multicluster-dispatcher/{key}")

    def shows(self, body, state):
        """Waits for the state, and returns the id of the object's job."""
        eventually(lambda: self.noted(body) == state, f"{body['metadata']['name']} to show {state}")
        return self.noted(body, "job")

    @contextmanager
    def agent_down(self):
        self.agent.stop(signal.SIGKILL)
        try:
            yield
        finally:
            self.start_agent()


@pytest.fixture(scope="package")
def adopting_fleet(first_plane, second_plane, tmp_path_factory):
    try:
        with KubernetesFleet(tmp_path_factory.mktemp("fleet")) as fleet:
            fleet.start_with(AdoptingCluster, east=first_plane, west=second_plane)
            vision = {"name": "vision", "adopt": True, "aliases": [f"{fleet.namespace}/local"]}
            foreign = {"name": "foreign", "adopt": True, "namespaces": ["another"]}
            fleet.apply_queues(vision, foreign, {"name": "kueues"})
            east = fleet.clusters["east"]

            def stored():
                return (east.api.get("ConfigMap", "dispatcher-adopting-queues", east.home) or {}).get("data")

            assert eventually(stored) == {
                f"{fleet.namespace}.{name}": "vision" for name in ("vision", "local")
            }
            yield fleet
    finally:
        first_plane.reset()
        second_plane.reset()


@pytest.fixture
def fleet(adopting_fleet):
    for cluster in adopting_fleet.clusters.values():
        cluster.made = []
    yield adopting_fleet
    for cluster in adopting_fleet.clusters.values():
        for body in cluster.made:
            cluster.api.delete(body)
    adopting_fleet.clear()
    for cluster in adopting_fleet.clusters.values():
        cluster.clear()
        assert cluster.plane.forbidden_requests() == []
        assert "Traceback" not in cluster.agent.log and "tried again" not in cluster.agent.log


@pytest.fixture
def east(fleet):
    return fleet.clusters["east"]


@pytest.fixture
def west(fleet):
    return fleet.clusters["west"]
