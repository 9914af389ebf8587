"""DRA claims, read as requests."""

from collections import Counter

import pytest

from dispatcher.formats.devices import CLAIM_TEMPLATE, claim_offer
from dispatcher.formats.parsing.documents import FileError
from dispatcher.formats.submission import prepare
from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import QueueSpec, Settings
from tests.support.manifests import batch_job, claim_template, claiming, prepared, read, spec_of

GPU = "nvidia.com/gpu"
JOB = batch_job(claiming("gpus"))
JOB_FILE = {"name": "work", "podSets": [{"template": claiming("gpus")}]}


def offer(count):
    return claim_offer(CLAIM_TEMPLATE, "default", "gpus", Counter({"gpu.nvidia.com": count}))


@pytest.mark.parametrize(
    ("device_class", "resource"),
    [("gpu.nvidia.com", GPU), ("fpga.example.com", "deviceclass.resource.kubernetes.io/fpga.example.com")],
)
def test_a_template_in_the_file_is_counted_once_even_offline(device_class, resource):
    documents = JOB, claim_template("gpus", 2, device_class)
    stored = prepared(spec_of(*documents))
    assert (
        spec_of(*documents).pod_sets[0].requests == stored.pod_sets[0].requests == {"cpu": 1000, resource: 2}
    )
    assert "agent feature device-claims" in stored.needs and not read(*documents).warnings


@pytest.mark.parametrize("document", [JOB, JOB_FILE], ids=["manifest", "job file"])
def test_a_template_on_the_clusters_is_counted_at_submission_and_ties_the_job_to_its_like(document):
    [warning] = read(document).warnings
    assert "counted at submission" in str(warning)
    with pytest.raises(
        Invalid, match="no cluster that the job may use reports a ResourceClaimTemplate 'gpus'"
    ):
        prepared(spec_of(document))

    offers = {"a": frozenset({offer(1)}), "b": frozenset({offer(4)}), "c": frozenset({offer(4)})}
    stored = prepare(spec_of(document), {"default": QueueSpec("default")}, Settings(), offers)
    assert stored.pod_sets[0].requests[GPU] == 4 and offer(4) in stored.needs


def test_a_claim_cannot_get_devices_that_no_queue_is_charged_for():
    with pytest.raises(FileError, match="give a `count` instead"):
        spec_of(JOB, claim_template("gpus", None, allocationMode="All"))
    with pytest.raises(Invalid, match="does not allow access to the host"):
        prepared(spec_of(JOB, claim_template("gpus", 1, adminAccess=True)))
    decoy = claim_template("gpus", 1)
    decoy["metadata"]["namespace"] = "other"
    with pytest.raises(Invalid, match="no cluster that the job may use reports"):
        prepared(
            spec_of(batch_job(claiming("gpus"), {"namespace": "default"}), decoy),
            namespaces=("default", "other"),
        )


def test_no_alternative_gets_more_devices_than_are_booked():
    def either(*alternatives):
        body = claim_template("gpus", 1)
        listed = [{"deviceClassName": name, "count": count} for name, count in alternatives]
        body["spec"]["spec"]["devices"]["requests"] = [{"name": "devices", "firstAvailable": listed}]
        return spec_of(JOB, body)

    assert either(("gpu.nvidia.com", 1), ("gpu.nvidia.com", 8)).pod_sets[0].requests[GPU] == 8
    with pytest.raises(FileError, match="several device classes"):
        either(("nic.example.com", 1), ("gpu.nvidia.com", 8))


def test_only_the_template_that_the_pods_will_get_is_counted():
    generated = claim_template("gpus", 1) | {"metadata": {"generateName": "gpus"}}
    with pytest.raises(Invalid, match="no cluster that the job may use reports"):
        prepared(spec_of(JOB, generated))
    first = claim_template("gpus", 8) | {"apiVersion": "resource.k8s.io/v1beta2"}
    with pytest.raises(FileError, match="is the name of another object"):
        spec_of(JOB, first, claim_template("gpus", 1))
