"""On Kubernetes, a job's secrets are in a Secret that lasts as long as its attempt."""

import base64

import pytest

from tests.support.control_plane import eventually
from tests.support.kubernetes_fleet import work

JOB_FILE = {"name": "train", "secrets": ["API_KEY"], "podSets": [{"image": "image", "requests": {"cpu": 1}}]}


@pytest.mark.parametrize(
    "document", [JOB_FILE, work("train", options={"secrets": "API_KEY"})], ids=["file", "Job"]
)
def test_pods_refer_to_a_secret_that_goes_with_them(fleet, east, document):
    east.add_nodes("node")
    fleet.client.set_secret("API_KEY", "hunter2")
    job = fleet.submit(document)
    fleet.wait_until(job, "Running")

    [pod], [secret] = east.pods(), east.api.list("Secret", fleet.namespace)
    variables = {each["name"]: each for each in pod["spec"]["containers"][0]["env"]}
    assert variables["API_KEY"]["valueFrom"] == {
        "secretKeyRef": {"name": secret["metadata"]["name"], "key": "API_KEY"}
    }
    assert "subdomain" not in pod["spec"]
    assert base64.b64decode(secret["data"]["API_KEY"]) == b"hunter2"
    elsewhere = str([pod, east.api.list("ConfigMap"), east.api.list("Job"), east.agent.log])
    assert "hunter2" not in elsewhere and secret["data"]["API_KEY"] not in elsewhere

    # The running attempt is sent again to a new agent, now without its secret.
    fleet.client.delete_secret("API_KEY")
    east.agent.stop()
    eventually(lambda: not east.status().connected, "the agent to go")
    east.start_agent()
    east.wait_until_seen()
    east.finish()
    fleet.wait_until(job, "Succeeded")
    assert east.api.list("Secret", fleet.namespace) == []


def test_a_job_whose_secret_was_deleted_makes_nothing(fleet, east):
    fleet.client.set_secret("API_KEY", "hunter2")
    job = fleet.submit(JOB_FILE)
    fleet.client.delete_secret("API_KEY")
    east.add_nodes("node")
    assert "the secret API_KEY of admin does not exist" in fleet.wait_until(job, "Failed").message
    assert east.pods() == east.api.list("Secret", fleet.namespace) == []
