"""Gives a dispatcher a past with every kind of stored value, and later carries on from that past.

history write LAG_FILE   prints what a later run must know, and stays connected until it is killed
history resume FILE      takes that output, and prints the answers and how each job then ends
"""

import dataclasses
import json
import math
import signal
import sys
import time
from collections.abc import Mapping, Set
from pathlib import Path

from google.protobuf.json_format import MessageToDict
from scripted_agent import ScriptedAgent, wait_for

from dispatcher.client import Client, Scope

GPU = "nvidia.com/gpu"
OWN_REASONS = ("Held", "Backoff", "WaitingForVictims")  # The others are worked out anew, and not stored.

FLEET = {
    "usageHalfLife": "7h",
    "priorityClasses": {"high": 9},
    "clusters": [{"name": "east", "cost": 0.7, "startTimeout": "30d"}],
    "queues": [
        {"name": "research", "weight": 3, "guarantee": {GPU: 2}},
        {
            "name": "vision",
            "parent": "research",
            "weight": 0.1,
            "guarantee": {GPU: 1},
            "capability": {"cpu": 500, "example.com/fpga": 0},
            "minRuntime": 60,
            "reclaimFreelyFor": 0,
            "maxPriority": 10,
            "maxTimeLimit": "90d",
            "allowNonPreemptible": False,
            "namespaces": ["ml", "default"],
            "serviceAccounts": ["trainer"],
            "kinds": ["Widget"],
            "privileged": True,
        },
    ],
}
GPU_NODE = {
    "name": "gpu-0",
    "allocatable": {"cpu": 64_000, "memory": 2**50, GPU: 8, "pods": 110},
    "used": {"cpu": 250},
    "labels": {"rack": "a", "gpu": "a100"},
    "taints": [{"key": "spot", "value": "true", "effect": "EFFECT_NO_EXECUTE"}],
}


def nodes(cpus):
    return [{"name": "node", "allocatable": {"cpu": cpus * 1000, "pods": 110}}]


AGENTS = {
    "east": {
        "backend": "BACKEND_KUBERNETES",
        "nodes": [GPU_NODE, *nodes(8), {**GPU_NODE, "name": "broken", "unusable": True}],
        "offers": {"names": ["Namespace ml", "Namespace default", "kind batch/v1/Job"]},
    },
    "west": {"nodes": nodes(16)},
    "small": {"nodes": nodes(4)},
    "silent": {"nodes": nodes(4)},
}

_ZONE = {"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a", "b"]}]}
_AFFINITY = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [_ZONE]}}
_CONTAINER = {"name": "main", "image": "train:1", "resources": {"requests": {"cpu": 1}}}
_TOLERATIONS = [{"key": "spot", "value": "true", "effect": "NoExecute"}, {"operator": "Exists"}]
EVERY_FIELD = {
    "name": "every-field",
    "queue": "vision",
    "priority": -5,
    "minAvailable": 3,
    "clusters": ["east", "west"],
    "preferClusters": ["east"],
    "sameDomain": "rack",
    "timeLimit": "30d",
    "grace": 0.3,
    "retries": 2,
    "requeueAfterLost": "1h",
    "copies": 2,
    "namespace": "ml",
    "labels": {"project": "träin"},
    "podSets": [
        {
            "name": "worker",
            "count": 3,
            "min": 2,
            "priority": 1,
            "requests": {"cpu": "1500m", "memory": "1Ti", GPU: 1},
            "image": "train:1",
            "command": ["python", 'it\'s "quoted"; %s ? ü'],
            "env": {"EPOCHS": "3"},
            "nodeSelector": {"gpu": "a100"},
            "tolerations": _TOLERATIONS,
        },
        {
            "name": "templated",
            "tolerations": _TOLERATIONS,
            "template": {"spec": {"containers": [_CONTAINER], "affinity": {"nodeAffinity": _AFFINITY}}},
        },
    ],
}
_POD = {"containers": [_CONTAINER], "restartPolicy": "Never", "priorityClassName": "high"}
MANIFEST = {
    "apiVersion": "batch/v1",
    "kind": "Job",
    "metadata": {"name": "manifest"},
    "spec": {"template": {"spec": _POD}},
}


def job(name, cluster="west", cpu=1, pods=None, **options):
    main = {"requests": {"cpu": cpu}, "command": ["true"], **(pods or {})}
    return {"name": name, "clusters": [cluster], "podSets": [main], **options}


class History:
    def __init__(self, secrets):
        self.client = Client()
        self.secrets = secrets  # of the tokens, by name
        self.agents = {}

    def attach(self, cluster, seen=None):
        agent = self.agents[cluster] = ScriptedAgent(
            cluster, self.secrets[cluster], seen=seen, **AGENTS[cluster]
        )
        wait_for(lambda: cluster in self.connected() or agent.error, f"{cluster} to connect")
        assert not agent.error, agent.error

    def connected(self):
        return {status.cluster.spec.name for status in self.client.clusters() if status.connected}

    def reach(self, name, state, reason=None):
        def reached():
            found = self.client.get(name)
            return found.state == state and reason in (None, found.reason) and found

        return wait_for(reached, f"{name} to be {state} ({reason})")

    def report(self, name, **fields):
        attempt = self.client.get(name).attempts[-1]
        self.agents[attempt.cluster].report(attempt.id, **fields)
        return attempt

    def start(self, entry):
        for each in self.client.submit(entry):
            self.run(each.name)

    def run(self, name):
        self.reach(name, "Starting")
        self.report(name, running=True)
        self.reach(name, "Running")

    def submit_with_key(self):
        with Client(token=self.secrets["ada"]) as ada:
            return ada.submit(EVERY_FIELD, key="nightly")

    def answers(self, until):
        """All that a client and the agents are told of the stored values."""
        client = self.client
        jobs = [client.get(each) for each in client.jobs(include_finished=True)]
        shared = [each for each in jobs if each.state == "Pending" and each.reason not in OWN_REASONS]
        orders = {
            attempt: MessageToDict(assignment)
            for cluster in ("east", "west")  # A new stream for the third would withdraw its claim.
            for attempt, assignment in self.full_orders(cluster).items()
        }
        return {
            "jobs": {
                each.name: dataclasses.replace(each, reason=None, message="") if each in shared else each
                for each in jobs
            },
            "labelled": [each.id for each in client.jobs(labels={"project": "träin"})],
            "queues": [(each.spec, each.booked, each.waiting, each.running) for each in client.queues()],
            "clusters": [(each.cluster, each.nodes, each.capacity, each.jobs) for each in client.clusters()],
            "tokens": client.tokens(),
            "audit": client.audit(until=until),
            "usage": [client.usage(by, until=until) for by in ("queue", "user", "cluster", "label:project")],
            "tail": [chunk.data for chunk in client.logs("abandoned", attempt=1) if chunk.data],
            "repeated submission": [each.id for each in self.submit_with_key()],
            "orders": orders,
        }

    def full_orders(self, cluster):
        """A new stream is told every attempt, as it stands now."""
        older = self.agents[cluster]
        self.attach(cluster, older.seen)
        return self.agents[cluster].assignments


class Writer(History):
    """Its dispatcher's clock starts in the past, and is moved forward in place of waiting."""

    def __init__(self, lag_file):
        super().__init__({})
        self._lag_file = lag_file

    def skip(self, seconds):
        draft = self._lag_file.with_suffix(".new")
        draft.write_text(str(max(0, float(self._lag_file.read_text()) - seconds)))
        draft.replace(self._lag_file)
        self.client.apply(FLEET)  # Any change makes the dispatcher read its clock.

    def write(self):
        self.client.apply(FLEET)
        scopes = {name: Scope(cluster=name) for name in AGENTS} | {"ada": Scope(queues=("vision",))}
        self.secrets = {name: self.client.create_token(name, scope) for name, scope in scopes.items()}
        self.recover_from_a_restore()
        for cluster in ("east", "west", "small"):
            self.attach(cluster)
        self.abandon_an_attempt()
        self.finish_jobs()
        self.back_off()
        self.leave_jobs_live()
        self.leave_a_claim()
        self.client.drain("silent", deadline=86_400)

    def recover_from_a_restore(self):
        """This leaves a settled doubt, a recovered epoch, and an attempt that no agent confirms."""
        self.attach("silent")
        self.start(job("unconfirmed", "silent"))
        self.agents["silent"].hang_up()
        seen = self.agents["silent"].seen
        assert ScriptedAgent("silent", self.secrets["silent"], seen=seen | {"commit": 10**6}).error
        self.client.recover()
        self.client.apply(FLEET)  # The client repeats this until the dispatcher has reloaded.

    def abandon_an_attempt(self):
        self.attach("silent", self.agents["silent"].seen)
        self.start(job("abandoned", "silent", requeueAfterLost=60))
        attempt = self.client.get("abandoned").attempts[-1].id
        self.agents["silent"].store_tail(
            attempt, pod="main-0", data=b"\x00\xff\nend\n", ends=[13, 17], cut=True
        )
        self.agents["silent"].hang_up()
        wait_for(lambda: "silent" not in self.connected(), "silent to disconnect")
        self.skip(600)
        self.reach("abandoned", "Pending")

    def finish_jobs(self):
        for name in ("succeeded", "failed", "cancelled"):
            self.start(job(name))
        self.skip(3600)
        pod = {"serial": 0, "gone": True, "exit_code": 137, "log": "/logs/main-0", "message": "was killed"}
        self.report("succeeded", gone=True, outcome="succeeded", pods=[{**pod, "exit_code": 0}])
        self.report(
            "failed", gone=True, outcome="failed", reason="OutOfMemory", message="ran out", pods=[pod]
        )
        self.client.cancel("cancelled")
        self.report("cancelled", gone=True)
        self.client.wait("succeeded", "failed", "cancelled", timeout=40)

    def back_off(self):
        """The backoff doubles with each refusal, until it is longer than any test may take."""
        self.start(job("backoff", retries=3))
        self.end_attempt("backoff", "failed", "PodFailed")
        for _ in range(8):
            self.skip(600)
            self.end_attempt("backoff", "refused", "TemporaryRefusal")
        self.skip(math.inf)
        self.end_attempt("backoff", "refused", "TemporaryRefusal")

    def end_attempt(self, name, outcome, reason):
        wait_for(lambda: self.client.get(name).state != "Pending", f"{name} to start")
        attempt = self.report(name, gone=True, outcome=outcome, reason=reason, message="it did not work")
        wait_for(lambda: self.client.get(name).attempts[attempt.number - 1].state == "Ended", "its end")

    def leave_jobs_live(self):
        for each in self.submit_with_key():
            self.run(each.name)
        self.start(MANIFEST)
        self.report("manifest", running=False, message="a pod is being replaced")
        wait_for(lambda: self.client.get("manifest").message, "the message")
        self.client.submit(job("avoiding"))
        self.end_attempt("avoiding", "refused", "Unsuitable")
        self.client.hold("avoiding")  # Otherwise it would try the cluster again within seconds.
        self.start(job("stopping"))
        self.client.cancel("stopping")
        self.client.submit(job("held", cpu=99), job("overtaken", cpu=16))
        self.client.hold("held")
        self.client.set_priority("held", 4)
        self.client.submit(job("starting", preemptible=False, timeLimit=1))
        self.reach("starting", "Starting")

    def leave_a_claim(self):
        self.start(job("shrunk", "small", pods={"count": 2, "min": 1}, priority=1))
        self.start(job("evicted", "small", cpu=2))
        self.client.submit(job("claimant", "small", cpu=3, priority=5))
        self.reach("claimant", "Pending", "WaitingForVictims")


def write(lag_file):
    history = Writer(Path(lag_file))
    history.write()
    until = time.time()
    answers = history.answers(until)
    seen = {cluster: agent.seen for cluster, agent in history.agents.items()}
    show({"secrets": history.secrets, "seen": seen, "until": until, "answers": answers})
    signal.pause()  # The dispatcher would withdraw the claim if its cluster's agent hung up.


def resume(file):
    past = json.loads(Path(file).read_text())
    history = History(past["secrets"])
    for cluster in ("small", "east", "west"):
        history.attach(cluster, past["seen"][cluster])
    answers = history.answers(past["until"])
    history.client.uncordon("silent")
    history.attach("silent", past["seen"]["silent"])
    history.client.cancel("held", "backoff", "avoiding")

    def all_have_ended():
        for agent in history.agents.values():
            for attempt, assignment in agent.assignments.items():
                agent.report(attempt, gone=True, outcome="succeeded" if assignment.run else "")
        return not history.client.jobs()

    wait_for(all_have_ended, "every job to end")
    jobs = map(history.client.get, answers["jobs"])
    show(
        {"answers": answers, "outcomes": {job.name: [each.outcome for each in job.attempts] for job in jobs}}
    )


def show(value):
    print(json.dumps(value, default=plain), flush=True)


def plain(value):
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, Mapping):
        return dict(value)
    return sorted(value) if isinstance(value, Set) else value.hex()


if __name__ == "__main__":
    {"write": write, "resume": resume}[sys.argv[1]](sys.argv[2])
