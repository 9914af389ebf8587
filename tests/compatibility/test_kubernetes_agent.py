"""A Kubernetes cluster is upgraded while its pods run: first the dispatcher, and then the agent."""

import json
import signal

import pytest

from agent.kubernetes.api import labels
from agent.kubernetes.records.attempt_record import from_json, to_json
from tests.support.control_plane import eventually
from tests.support.kubernetes_fleet import config_map, work
from tests.support.manifests import wrapper_v2
from tests.support.released import MixedService, cut_to

JOB_FILE = {"name": "plain", "podSets": [{"count": 2, "requests": {"cpu": 1}, "image": "example/work:1"}]}


@pytest.fixture
def service(control_plane, tmp_path):
    """It depends on the control plane so that its agents are gone before that is cleared."""
    with MixedService(tmp_path) as service:
        yield service


def test_the_released_agents_pods_are_taken_up_and_none_runs_twice(service, release, control_plane):
    with service.starting(release):
        service.start_with(east=control_plane)
    east = service.clusters["east"]
    east.kubelet.add_node("node", {"cpu": 16})  # `add_nodes` lists nodes, which the release cannot do.
    east.wait_until_seen()
    wrapper = wrapper_v2(config_map("settings"), work("steady", pods=2))
    jobs = [service.submit(each) for each in (wrapper, JOB_FILE, work("ending"), work("failing"))]
    steady, plain, ending, failing = (service.wait_until(job, "Running") for job in jobs)

    service.dispatcher.stop()
    service.serve()
    cancelled = service.wait_until(service.submit(work("cancelled")), "Running")
    before = uids(east.pods())

    # While the dispatcher is frozen, this attempt's result stays in the released agent's record.
    service.dispatcher.freeze()
    east.kubelet.tell(east.pods("failing")[0], exit_code=3)
    eventually(lambda: any(record["ending"] for record in attempt_records(east)), "the recorded ending")
    east.agent.stop(signal.SIGKILL)
    east.finish("ending")
    records = attempt_records(east)
    assert len(records) == 5
    for record in records:
        assert cut_to(record, json.loads(json.dumps(to_json(from_json(record))))) == record
    service.dispatcher.send_signal(signal.SIGCONT)
    service.client.cancel(cancelled)
    east.start_agent()

    service.wait_until(ending, "Succeeded")
    assert service.wait_until(failing, "Failed").attempts[0].pods[0].exit_code == 3
    service.wait_until(cancelled, "Cancelled")
    left = uids(east.pods())
    assert len(left) == 4 and left < before
    east.finish()
    for job in (steady, plain):
        service.wait_until(job, "Succeeded")
    outcomes = [service.outcomes(job) for job in (steady, plain, ending, failing, cancelled)]
    assert outcomes == [["succeeded"]] * 3 + [["failed"], ["cancelled"]]
    assert [east.times_created("jobs", name) for name in ("steady", "ending", "failing", "cancelled")] == [
        1
    ] * 4
    assert east.objects() == set()
    eventually(lambda: attempt_records(east) == [], "the records to be deleted")
    assert control_plane.forbidden_requests() == []


def uids(pods):
    return {pod["metadata"]["uid"] for pod in pods}


def attempt_records(cluster):
    """What the agent has stored of each attempt, without the keys that only label the record."""
    found = cluster.api.request("GET", f"/api/v1/configmaps?labelSelector={labels.RECORDS}")["items"]
    records = [json.loads(each["data"]["attempt.json"]) for each in found if "attempt.json" in each["data"]]
    return [{key: record[key] for key in record.keys() - {"format", "attempt"}} for record in records]
