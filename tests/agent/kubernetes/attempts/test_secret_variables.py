"""The pods of every supported kind get a job's secrets by reference."""

import json
from dataclasses import replace

import pytest

from agent.kubernetes.attempts.workload import Workload
from dispatcher.model.reports import Assignment
from tests.support.manifests import (
    EXAMPLES,
    leader_worker_set,
    prepared,
    spark_application,
    spec_of,
    train_job,
    training_runtime,
)

BUILT = [[spark_application()], [leader_worker_set()], [train_job(), training_runtime()]]


@pytest.mark.parametrize(
    "documents", [*([each] for each in EXAMPLES.values()), *BUILT], ids=lambda d: d[0]["kind"]
)
def test_each_container_refers_to_the_attempts_secret(documents):
    spec = prepared(replace(spec_of(*documents), secrets=("KEY",)))
    assignment = Assignment("a-1", True, spec=spec, secrets={"KEY": "hunter2"})
    secret, *others = Workload(assignment, spec, "busybox").objects
    reference = {"secretKeyRef": {"name": secret.body["metadata"]["name"], "key": "KEY"}}
    containers = [c for each in others for t in each.templates.values() for c in t["spec"]["containers"]]
    assert containers and all({"name": "KEY", "valueFrom": reference} in c["env"] for c in containers)
    sent = json.dumps([each.body for each in others])
    assert sent.count("secretKeyRef") >= len(containers)
    assert "hunter2" not in sent and secret.body["data"]["KEY"] not in sent
