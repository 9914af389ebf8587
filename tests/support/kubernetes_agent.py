"""A Kubernetes backend on a real control plane, with the chart's rights, driven as the reconciler would."""

import asyncio
import itertools
import time
from dataclasses import replace

import yaml

from agent.kubernetes.api import labels
from agent.kubernetes.backend import KubernetesBackend
from agent.view import ClusterView
from dispatcher.model.jobs import Pod
from dispatcher.model.reports import Assignment
from dispatcher.model.resources import CPU
from dispatcher.model.states import PodState
from tests.support.manifests import batch_job, prepared, spec_of, template

NODES = ("node-0", "node-1", "node-2")

_attempts = itertools.count()


async def until(condition, explain=lambda: "the condition never held", seconds=60):
    """Returns the condition's first true value. It may ask the API server, so it is not polled often."""
    give_up_at, pause = time.monotonic() + seconds, 0.02
    while not (value := condition()):
        assert time.monotonic() < give_up_at, explain()
        await asyncio.sleep(pause)
        pause = min(1.3 * pause, 0.5)
    return value


def job_file(count=1, pods=None, **options):
    worker = {"name": "worker", "count": count, "requests": {"cpu": 1}, "image": "work", **(pods or {})}
    return {"name": "train", "podSets": [worker], **options}


def batch(name="work", pod=None, **spec):
    """A batch Job of one-CPU pods."""
    return batch_job(template(restartPolicy="Never", **(pod or {})), {"name": name}, **spec)


class KubernetesCluster:
    """One namespace for jobs, and the agent that serves it."""

    def __init__(self, plane, namespace, kubeconfig):
        self.plane, self.api, self.kubelet = plane, plane.api, plane.kubelet
        self.namespace = namespace
        self.kubeconfig = kubeconfig
        self.home = yaml.safe_load(kubeconfig.read_text())["contexts"][0]["context"]["namespace"]

    async def open(self, **options):
        self.view = ClusterView()
        self.backend = KubernetesBackend("east", self.kubeconfig, job_namespaces=[self.namespace], **options)
        self.agent_record = await self.backend.open(self.view)
        return self

    async def close(self):
        await self.backend.close()

    def job(self, *documents, granted=None, nodes=NODES):
        """Books each set's count, or what `granted` gives it, on the nodes in turn."""
        spec = replace(spec_of(*documents), namespace=self.namespace)
        spec = prepared(spec, namespaces=(self.namespace,), kinds=("Widget", "ServiceAccount"))
        places = [(s.name, n) for s in spec.pod_sets for n in range((granted or {}).get(s.name, s.count))]
        pods = tuple(Pod(n, *place, n, nodes[n % len(nodes)], 0) for n, place in enumerate(places))
        return Job(self, Assignment(f"a-{next(_attempts)}", True, "j-1", spec.name, 1, 0, spec, pods))

    async def start(self, *documents, **options):
        job = self.job(*documents, **options)
        await job.run()
        return job

    def create(self, body):
        """As another owner would."""
        return self.api.create(body, self.namespace)

    def get(self, kind, name):
        return self.api.get(kind, name, self.namespace)

    def other_pod(self, name, node, cpu):
        container = {"name": "main", "image": "other", "resources": {"requests": {"cpu": cpu}}}
        spec = {"nodeName": node, "restartPolicy": "Never", "containers": [container]}
        return self.create({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": name}, "spec": spec})

    def usable(self, node):
        return node in self.view.nodes and self.view.nodes[node].usable

    def used_cpus(self, node):
        return self.view.nodes[node].used[CPU] / 1000

    def requests(self, verb, resource):
        """The names in those of the agent's requests that succeeded."""
        return [
            event["objectRef"].get("name")
            for event in self.plane.agent_requests()
            if (event["verb"], event.get("objectRef", {}).get("resource")) == (verb, resource)
            and event["responseStatus"]["code"] < 300
        ]

    def records(self):
        return self.api.list("ConfigMap", self.home, labels=labels.RECORDS)


class Job:
    def __init__(self, cluster, assignment):
        self.cluster = cluster
        self.assignment = assignment
        self.attempt = assignment.attempt

    @property
    def report(self):
        return self.cluster.view.reports[self.attempt]

    async def run(self, pods=None):
        self.assignment = replace(self.assignment, pods=tuple(pods or self.assignment.pods))
        await self.cluster.backend.run(self.assignment)

    async def grow(self, node):
        """By one pod of its last set, which is returned."""
        pods = self.assignment.pods
        booked = [pod for pod in pods if pod.state is PodState.BOOKED]
        index = sum(pod.set == pods[-1].set for pod in booked)
        await self.run([*pods, Pod(len(pods), pods[-1].set, index, len(booked), node, 0)])

    async def shrink(self, serial):
        pods = self.assignment.pods
        await self.run(p._replace(state=PodState.RELEASING) if p.serial == serial else p for p in pods)

    async def stop(self):
        await self.cluster.backend.stop(self.attempt)
        return await self.gone()

    async def until(self, condition):
        return await until(condition, lambda: self.report)

    async def running(self):
        await self.until(lambda: self.report.running or self.report.outcome)
        assert self.report.outcome is None, self.report

    async def gone(self):
        await self.until(lambda: self.report.gone)
        assert self.pods() == []
        return self.report

    async def stuck(self, words):
        await self.until(lambda: words in self.report.message)
        assert self.report.outcome is None

    def objects(self, kind):
        return self.cluster.api.list(kind, self.cluster.namespace, labels=f"{labels.ATTEMPT}={self.attempt}")

    def pods(self, phase=None):
        return [pod for pod in self.objects("Pod") if phase in (None, pod["status"]["phase"])]

    def gated(self):
        return [pod for pod in self.pods() if pod["spec"].get("schedulingGates")]

    def pod(self, serial):
        """The one that is running on a booking, if any."""
        return next((pod for pod in self.pods("Running") if serial_of(pod) == serial), None)

    def finish(self, *serials, code=0, **orders):
        for pod in map(self.pod, serials) if serials else self.pods("Running"):
            self.cluster.kubelet.tell(pod, exit_code=code, **orders)

    def placement(self):
        """Of the running pods, in the form of `planned`."""
        return {
            serial_of(pod): (pod["metadata"]["labels"][labels.SET], pod["spec"]["nodeName"])
            for pod in self.pods("Running")
        }

    def planned(self):
        return {p.serial: (p.set, p.node) for p in self.assignment.pods if p.state is PodState.BOOKED}

    async def placed(self):
        """Until the pods run where they were planned, and the agent has reported each of them."""
        await self.until(lambda: self.placement() == self.planned())
        await self.until(lambda: self.planned().keys() <= {pod.serial for pod in self.report.pods})


def serial_of(pod):
    return int(pod["metadata"]["annotations"][labels.SERIAL])
