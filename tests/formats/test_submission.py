import json
import re
from dataclasses import replace

import pytest

from dispatcher.formats.jobs import job_from_mapping
from dispatcher.formats.manifests.needs import existing_namespace, existing_object, served_kind
from dispatcher.formats.redaction import redacted
from dispatcher.formats.submission import prepare
from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import QueueSpec, Settings
from dispatcher.model.resources import NOTHING
from dispatcher.model.specs import JobSpec, PodSet
from tests.support.manifests import (
    batch_job,
    manifest,
    prepared,
    ray_job,
    spec_of,
    template,
    wrapper_v1,
    wrapper_v2,
)

APPARMOR = "container.apparmor.security.beta.kubernetes.io"
POD_PATH = "template.spec.pod"
HOLDERS = {
    "job": lambda pod: spec_of(batch_job(pod)),
    "old wrapper": lambda pod: spec_of(wrapper_v1({"generictemplate": batch_job(pod)})),
    "new wrapper": lambda pod: spec_of(wrapper_v2(batch_job(), ray_job(submitterPodTemplate=pod))),
    "unknown kind": lambda pod: spec_of(
        wrapper_v2(
            {"template": manifest("example.com/v1", "Swarm", {"pod": pod}), "podSets": [{"path": POD_PATH}]}
        )
    ),
    "list": lambda pod: spec_of({"apiVersion": "v1", "kind": "List", "items": [batch_job(pod)]}),
    "job file": lambda pod: job_from_mapping({"name": "a", "podSets": [{"template": pod}]}),
}


@pytest.mark.parametrize("holder", HOLDERS)
@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"hostNetwork": True}, "hostNetwork"),
        ({"hostPID": True}, "hostPID"),
        ({"hostIPC": True}, "hostIPC"),
        ({"nodeName": "n"}, "nodeName"),
        ({"volumes": [{"name": "v", "hostPath": {"path": "/"}}]}, "volumes[0].hostPath"),
        ({"initContainers": [{"securityContext": {"privileged": True}}]}, "securityContext.privileged"),
        ({"initContainers": [{"securityContext": {"capabilities": {"add": ["SYS_ADMIN"]}}}]}, "capabilities"),
        ({"initContainers": [{"ports": [{"hostPort": 22}]}]}, "ports[0].hostPort"),
        ({"securityContext": {"seccompProfile": {"type": "Unconfined"}}}, "seccompProfile"),
        ({"securityContext": {"seLinuxOptions": {"type": "spc_t"}}}, "seLinuxOptions"),
        ({"metadata": {"annotations": {f"{APPARMOR}/main": "unconfined"}}}, "annotations"),
        ({"initContainers": [{"startupProbe": {"httpGet": {"host": "localhost"}}}]}, "httpGet"),
        ({"ephemeralContainers": [{"securityContext": {"privileged": True}}]}, "privileged"),
        ({"HostNetwork": True}, "HostNetwork"),
        ({"serviceAccountName": "admin"}, "serviceAccountName"),
        ({"serviceAccount": "admin"}, "serviceAccount"),
    ],
)
def test_access_needs_the_queues_leave(holder, spec, field):
    job = HOLDERS[holder](template(**spec))
    with pytest.raises(Invalid, match="does not allow") as caught:
        prepared(job, kinds=("Swarm",))
    assert caught.value.field.endswith(field)
    assert prepared(job, kinds=("Swarm",), privileged=True, service_accounts=("admin",)).name == job.name


def test_harmless_settings_need_no_leave():
    security = {"privileged": False, "capabilities": {"drop": ["ALL"], "add": ["NET_BIND_SERVICE"]}}
    pod = template(
        metadata={"labels": {"privileged": "x"}, "annotations": {f"{APPARMOR}/main": "runtime/default"}},
        hostNetwork=False,
        serviceAccountName="default",
        securityContext={"seccompProfile": {"type": "RuntimeDefault"}, "seLinuxOptions": {"level": "s0"}},
        initContainers=[{"securityContext": security, "startupProbe": {"httpGet": {"port": 80}}}],
    )
    assert (
        prepared(spec_of(batch_job(pod), manifest("v1", "ConfigMap") | {"data": {"nodeName": "n"}})).name
        == "work"
    )


@pytest.mark.parametrize(
    ("extra", "words", "leave"),
    [
        (
            manifest("rbac.authorization.k8s.io/v1", "RoleBinding"),
            "kind 'RoleBinding'",
            {"kinds": ("RoleBinding",)},
        ),
        (manifest("v1", "List") | {"items": [manifest("v1", "Secret")]}, "kind 'List'", {"kinds": ("List",)}),
        (manifest("example.com/v1", "Secret"), "kind 'Secret'", {"kinds": ("Secret.example.com",)}),
        (
            manifest("v1", "Secret", namespace="kube-system"),
            "namespace 'kube-system'",
            {"namespaces": ("default", "kube-system")},
        ),
        (
            manifest("v1", "Secret", annotations={"kubernetes.io/service-account.name": "admin"}),
            "account 'admin'",
            {"service_accounts": ("admin",)},
        ),
        (manifest("v1", "Service", {"externalIPs": ["192.0.2.1"]}), "externalIPs", {"privileged": True}),
        (
            ray_job(
                rayClusterSpec={
                    "headGroupSpec": {"template": template()},
                    "autoscalerOptions": {"securityContext": {"privileged": True}},
                }
            ),
            "autoscalerOptions",
            {"privileged": True},
        ),
    ],
)
def test_every_wrapped_object_is_held_to_the_limits(extra, words, leave):
    job = spec_of(wrapper_v2(batch_job(), extra))
    with pytest.raises(Invalid, match=f"{words}.*in {extra['kind']} 'work'"):
        prepared(job)
    assert prepared(job, **leave).name == "wrapper"


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_client_cannot_understate_its_pods_or_needs(holder):
    honest = HOLDERS[holder](template(8))
    sets = tuple(replace(pods, requests=NOTHING) for pods in honest.pod_sets)
    modest = replace(honest, pod_sets=sets, needs=frozenset({"x"}))
    assert prepared(modest, kinds=("Swarm",)) == prepared(honest, kinds=("Swarm",))


def test_a_client_may_send_only_manifests():
    job = batch_job(template(priorityClassName="high"), {"labels": {"kueue.x-k8s.io/queue-name": "lab"}})
    queues = {"lab": QueueSpec("lab", namespaces=("team", "other")), "default": QueueSpec("default")}
    settings = Settings(priority_classes={"high": 50})
    sent = JobSpec("mine", (), manifests=(json.dumps(job),))
    spec = prepare(sent, queues, settings)
    assert (spec.name, spec.queue, spec.namespace, spec.priority) == ("mine", "lab", "team", 50)
    assert spec.pod_sets[0].requests == {"cpu": 1000}
    assert prepare(replace(sent, priority=3), queues, settings).priority == 3
    flagged = prepare(replace(spec_of(job), queue="default").with_priority(0), queues, settings)
    assert (flagged.queue, flagged.priority) == ("default", 0)


def test_generated_names_get_a_suffix():
    spec = spec_of(batch_job(metadata={"name": None, "generateName": "run-"}))
    assert re.fullmatch("run-[a-z0-9]{5}", prepared(spec).name)


@pytest.mark.parametrize(
    ("spec", "words"),
    [
        (spec_of(batch_job(template(priorityClassName="high"))), "no priority class 'high'"),
        (replace(spec_of(batch_job()), max_running=2), "add `copies` or `matrix`"),
        (replace(spec_of(batch_job()), queue="defualt"), "did you mean 'default'"),
        (JobSpec("a", (), manifests=("{",)), "not valid JSON"),
        (JobSpec("a", (), manifests=("[" * 100_000,)), "nesting"),
        (JobSpec("a", (PodSet("p", template='{"spec": NaN}'),)), "finite"),
        (JobSpec("a", ()), "podSets"),
        (JobSpec("a", (PodSet("p"),), namespace="other"), "does not allow the namespace 'other'"),
    ],
)
def test_refusals(spec, words):
    with pytest.raises(Invalid, match=words):
        prepare(spec, {"default": QueueSpec("default")}, Settings())


def test_needs_are_what_a_job_uses_and_does_not_bring():
    volumes = [
        {"persistentVolumeClaim": {"claimName": "data"}},
        {"configMap": {"name": "work"}},
        {"secret": {"secretName": "maybe", "optional": True}},
        {"projected": {"sources": [{"configMap": {"name": "shared"}}]}},
    ]
    pod = template(
        volumes=volumes,
        imagePullSecrets=[{"name": "pull"}],
        initContainers=[{"envFrom": [{"secretRef": {"name": "key"}}]}],
    )
    used = {
        existing_namespace("lab"),
        existing_object("PersistentVolumeClaim", "lab", "data"),
        existing_object("ConfigMap", "lab", "shared"),
        existing_object("Secret", "lab", "key"),
    }
    spec = prepared(spec_of(batch_job(pod), manifest("v1", "ConfigMap")), namespaces=("lab",))
    assert spec.gang().needs == used | {served_kind("batch/v1", "Job"), served_kind("v1", "ConfigMap")}
    native = prepared(HOLDERS["job file"](pod), namespaces=("lab",))
    assert native.needs == used | {existing_object("ConfigMap", "lab", "work")}
    assert prepared(JobSpec("local", (PodSet("p", command=("true",)),))).needs == set()


def test_no_output_shows_a_secrets_data():
    copy = {"kubectl.kubernetes.io/last-applied-configuration": '{"stringData": {"key": "hidden"}}'}
    secret = manifest("v1", "Secret", annotations=copy) | {
        "data": {"a": "hidden"},
        "stringData": {"key": "hidden"},
        "stringdata": {"misspelt": "hidden"},
    }
    for spec in (spec_of(secret, batch_job()), spec_of(wrapper_v2(secret, batch_job(), annotations=copy))):
        assert "hidden" in repr(spec)
        assert "hidden" not in repr(redacted(spec))
        assert '"key"' in redacted(spec).manifests[0]
