"""A TrainJob is booked by the runtime that an agent reports, and goes to a cluster that has it."""

import pytest

from dispatcher.model.errors import Invalid
from tests.support import pod_builders
from tests.support.control_plane import eventually
from tests.support.kubernetes_fleet import bound_nodes
from tests.support.manifests import runtime_job, train_job, training_runtime
from tests.support.operators import CUSTOM_KINDS
from tests.support.pod_builders import RUNTIME, TRAIN_JOB


def test_a_train_job_takes_its_runtime_from_a_cluster(fleet, east, west):
    asked = train_job("reported", trainer={"numNodes": 2})
    with pytest.raises(Invalid, match=r"no cluster .* reports the ClusterTrainingRuntime 'reported'"):
        fleet.submit(asked)
    for cluster in (east, west):
        cluster.add_nodes("node-0", "node-1", cpu=4)
    west.plane.install_crds(*CUSTOM_KINDS)
    runtime = west.api.create(training_runtime(runtime_job("node", "trainer", cpu=3), name="reported"))
    try:
        job = eventually(lambda: submitted(fleet, asked), "the agent's report of the runtime")
        [owner] = eventually(lambda: west.api.list(TRAIN_JOB, fleet.namespace), "the TrainJob")
    finally:
        west.api.delete(runtime)  # The job has its own copy.
    for each in pod_builders.trainer_jobs(west.api, owner):
        west.api.create(each, fleet.namespace)

    assert fleet.wait_until(job, "Running").cluster == "west"
    assert bound_nodes(west.pods()) == fleet.planned_nodes(job) == ["node-0", "node-1"]
    west.api.set_status(owner, {"conditions": [{"type": "Complete", "status": "True"}]})
    fleet.wait_until(job, "Succeeded")
    assert west.api.list(RUNTIME, fleet.namespace) == [] and west.objects() == set()


def submitted(fleet, document):
    try:
        return fleet.submit(document)
    except Invalid:
        return None
