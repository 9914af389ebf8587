"""A dispatcher and an agent for each of some control planes, as real processes."""

import sys
import uuid

from dispatcher.client import Scope
from tests.support.control_plane import eventually
from tests.support.live import LiveService
from tests.support.manifests import manifest, template

_JOBS_OBJECTS = ("Pod", "Job", "Service", "ConfigMap", "Secret")


def work(name, pods=1, cpu=1, options=None, **pod_spec):
    """A batch Job whose pods run until they are told to end."""
    pod = template(cpu, **{"restartPolicy": "Never", **pod_spec})
    spec = {"parallelism": pods, "completions": pods, "backoffLimit": 0, "template": pod}
    annotations = {f"multicluster-dispatcher/{key}": str(value) for key, value in (options or {}).items()}
    return manifest("batch/v1", "Job", spec, name=name, annotations=annotations)


def config_map(name):
    return manifest("v1", "ConfigMap", name=name) | {"data": {"epochs": "3"}}


def service_object(name, **spec):
    return manifest("v1", "Service", {"ports": [{"port": 80}], **spec}, name=name)


class Cluster:
    """A control plane with one namespace for jobs, and its agent, which has only the chart's rights."""

    def __init__(self, fleet, name, plane):
        self._fleet, self._namespace = fleet, fleet.namespace
        self.name, self.plane, self.api = name, plane, plane.api
        plane.new_namespace(self._namespace)
        self.flags = []
        self._kubeconfig = self.install()
        self._token = fleet.client.create_token(f"{name}-agent", Scope(cluster=name))
        self.start_agent()

    @property
    def kubelet(self):
        return self.plane.kubelet

    def install(self):
        """Returns the agent's kubeconfig."""
        return self.plane.agent_kubeconfig([self._namespace])

    def start_agent(self):
        flags = [f"--cluster={self.name}", f"--kubeconfig={self._kubeconfig}", *self._fleet.agent_flags]
        command = (sys.executable, "-m", "agent", *flags, *self.flags, f"--job-namespace={self._namespace}")
        self.agent = self._fleet.spawn(command, {"DISPATCHER_TOKEN": self._token})

    def status(self):
        """As the dispatcher sees it."""
        return next(each for each in self._fleet.client.clusters() if each.cluster.spec.name == self.name)

    def add_nodes(self, *names, **resources):
        for name in names:
            self.kubelet.add_node(name, resources)
        self.wait_until_seen()

        def usable():
            return {node.name for node in self._fleet.client.nodes(self.name) if node.state != "unavailable"}

        # A node is made with the taint `not-ready`, whose removal may come in the agent's next report.
        eventually(lambda: usable() >= set(names), "the nodes to be usable")

    def wait_until_seen(self):
        count = len(self.api.list("Node"))
        eventually(lambda: (seen := self.status()).connected and seen.nodes == count, "the nodes")

    def pods(self, job=None):
        return self.api.list("Pod", self._namespace, f"job-name={job}" if job else "")

    def objects(self):
        return {
            f"{kind}/{each['metadata']['name']}"
            for kind in _JOBS_OBJECTS
            for each in self.api.list(kind, self._namespace)
        }

    def times_created(self, resource, name):
        """By the agent, according to the API server's audit log. Dry runs do not count."""
        return sum(
            (event["objectRef"]["resource"], event["objectRef"].get("name")) == (resource, name)
            for event in self.plane.agent_requests()
            if (event["verb"], event["responseStatus"]["code"]) == ("create", 201)
            and "dryRun" not in event["requestURI"]
        )

    def finish(self, job=None):
        for pod in self.pods(job):
            self.kubelet.tell(pod, exit_code=0)

    def clear(self):
        for pod in self.pods():
            self.api.delete(pod, grace=0)
        for node in self.api.list("Node"):
            self.kubelet.remove_node(node["metadata"]["name"])
        self.wait_until_seen()


class KubernetesFleet(LiveService):
    agent_flags = ()

    def start_with(self, kind=Cluster, **planes):
        self.serve()
        self.namespace = f"jobs-{uuid.uuid4().hex[:8]}"
        self.apply_queues({"name": "default"})
        self.clusters = {name: kind(self, name, plane) for name, plane in planes.items()}
        self.wait_until_connected(*planes)

    def apply_queues(self, *queues):
        listed = [{"namespaces": [self.namespace], **queue} for queue in queues]
        self.client.apply(self.write("queues.yaml", {"queues": listed}))

    def submit(self, document):
        [job] = self.client.submit(document)
        return job

    def planned_nodes(self, job):
        return sorted(pod.node for pod in self.client.get(job).attempts[-1].pods)

    def outcomes(self, job):
        return [attempt.outcome for attempt in self.client.get(job).attempts]


def bound_nodes(pods):
    return sorted(pod["spec"].get("nodeName", "") for pod in pods)
