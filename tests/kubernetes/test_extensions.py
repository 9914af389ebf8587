"""An extension reaches the deadlines that Kubernetes itself enforces."""

import pytest

from dispatcher.client import Conflict
from tests.support.control_plane import eventually
from tests.support.kubernetes_fleet import work
from tests.support.manifests import manifest, template


def deadline(fleet, cluster, kind):
    return [each["spec"]["activeDeadlineSeconds"] for each in cluster.api.list(kind, fleet.namespace)]


def test_a_jobs_deadline_grows_while_it_waits_and_while_it_runs(fleet, east):
    document = work("train")
    document["spec"]["activeDeadlineSeconds"] = 600
    job = fleet.submit(document)
    fleet.client.extend(job, 100)
    east.add_nodes("a", cpu=2)
    fleet.wait_until(job, "Running")
    assert deadline(fleet, east, "Job") == [700]
    assert fleet.client.extend(job, 50.5)[0].time_limit == 750.5
    eventually(lambda: deadline(fleet, east, "Job") == [751], "the longer deadline")
    east.finish("train")
    fleet.wait_until(job, "Succeeded")


def test_a_pods_deadline_can_grow_only_before_it_starts(fleet, east):
    pod = template(1, restartPolicy="Never", activeDeadlineSeconds=600)
    job = fleet.submit(manifest("v1", "Pod", pod["spec"], name="alone"))
    fleet.client.extend(job, 100)
    east.add_nodes("a", cpu=2)
    fleet.wait_until(job, "Running")
    assert deadline(fleet, east, "Pod") == [700]
    with pytest.raises(Conflict, match="does not let a Pod's activeDeadlineSeconds grow"):
        fleet.client.extend(job, 100)


def test_a_templates_deadline_bounds_a_job_files_extension(fleet):
    pods = {"template": template(1, activeDeadlineSeconds=600)}
    job = fleet.submit({"name": "own", "timeLimit": 500, "podSets": [pods]})
    fleet.client.extend(job, 100)
    with pytest.raises(Conflict, match="would still end it after 10m"):
        fleet.client.extend(job, 1)
