import pytest

from dispatcher.formats.jobs import job_from_mapping
from dispatcher.model.specs import Backend

MAIN = {"name": "main", "image": "busybox", "command": ["true"]}


def job(container, pod):
    template = {"spec": {"containers": [{**MAIN, **container}], **pod}}
    plain = {"name": "plain", "image": "busybox", "command": ["true"]}
    return job_from_mapping({"name": "j", "podSets": [plain, {"template": template}]})


@pytest.mark.parametrize(
    ("container", "pod", "field"),
    [
        ({}, {"initContainers": [MAIN]}, "initContainers"),
        ({}, {"containers": [MAIN, MAIN]}, "containers[1]"),
        ({}, {"volumes": [{"name": "v", "emptyDir": {}}]}, "volumes"),
        ({}, {"restartPolicy": "OnFailure"}, "restartPolicy"),
        ({}, {"securityContext": {"runAsUser": 7}}, "securityContext"),
        ({}, {"fieldOfALaterRelease": 1}, "fieldOfALaterRelease"),
        ({"workingDir": "/data", "image": ""}, {}, "containers[0].workingDir"),
        ({"envFrom": [{"secretRef": {"name": "s"}}]}, {}, "containers[0].envFrom"),
        ({"env": [{"name": "A", "valueFrom": {"fieldRef": {}}}]}, {}, "containers[0].env[0].valueFrom"),
    ],
)
def test_a_template_that_is_more_than_a_command_needs_kubernetes(container, pod, field):
    spec = job(container, pod)
    assert spec.gang().backend is Backend.KUBERNETES
    assert spec.why_kubernetes() == f"a local cluster cannot honour podSets[1].template.spec.{field}"


def test_a_template_that_only_runs_a_command_goes_anywhere():
    container = {"args": ["x"], "env": [{"name": "A", "value": "1"}], "resources": {"limits": {"cpu": 1}}}
    spec = job(container, {"restartPolicy": "Never", "nodeSelector": {"a": "b"}, "volumes": []})
    assert (spec.gang().backend, spec.why_not_local()) == (None, "")
