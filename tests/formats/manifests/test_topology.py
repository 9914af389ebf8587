import pytest

from dispatcher.formats.manifests.plan import plan
from dispatcher.formats.parsing.documents import FileError
from tests.support.manifests import batch_job, manifest, prepared, read, spec_of, template

EXCLUSIVE = {"annotations": {"alpha.jobset.sigs.k8s.io/exclusive-topology": "pool"}}


def kueue(**annotations):
    marks = {f"kueue.x-k8s.io/podset-{key.replace('_', '-')}": value for key, value in annotations.items()}
    return template(metadata={"annotations": marks})


def job_set(*jobs, **metadata):
    listed = [
        {
            "name": f"r{number}",
            "replicas": 3,
            "template": {"metadata": own, "spec": {"parallelism": 4, "template": pod}},
        }
        for number, (pod, own) in enumerate(jobs)
    ]
    return manifest("jobset.x-k8s.io/v1alpha2", "JobSet", {"replicatedJobs": listed}, **metadata)


def domains(document):
    file = read(document)
    assert file.warnings == []
    spec = prepared(file.specs[0])
    assert "topology" not in str([each.body for each in plan(spec).objects])
    sets = [
        (s.same_domain, s.prefer_domain, s.slice_domain, s.slice_size, s.exclusive_slices)
        for s in spec.pod_sets
    ]
    return spec.same_domain, spec.prefer_domain, [tuple(filter(None, each)) for each in sets]


def test_kueues_topology_binds_the_set_whose_template_has_it():
    jobs = (kueue(required_topology="block"), {}), (kueue(preferred_topology="rack"), {}), (template(), {})
    assert domains(job_set(*jobs)) == ("", "", [("block",), ("rack",), ()])
    assert spec_of(job_set(*jobs)).pod_sets[1].prefer_domain == "rack"


def test_it_binds_the_whole_job_if_that_is_one_set_or_a_group():
    assert domains(batch_job(kueue(preferred_topology="rack"))) == ("", "rack", [()])
    grouped = kueue(required_topology="block", group_name="g"), {}
    assert domains(job_set(grouped, grouped)) == ("block", "", [(), ()])


def test_slices_default_to_one_job_and_need_an_agent_that_knows_them():
    jobs = [(kueue(slice_required_topology="rack", **size), {}) for size in ({}, {"slice_size": "2"})]
    assert domains(job_set(*jobs)) == ("", "", [("rack", 4), ("rack", 2)])
    assert "agent feature slices" in prepared(spec_of(job_set(*jobs))).needs


def test_exclusive_placement_is_read_from_a_job_set_or_one_replicated_job():
    plain = template(), {}
    assert domains(job_set(plain, plain, **EXCLUSIVE))[2] == [("pool", 4, True)] * 2
    assert domains(job_set(plain, (template(), EXCLUSIVE)))[2] == [(), ("pool", 4, True)]


@pytest.mark.parametrize("size", ["5", "0", "many"])
def test_a_bad_slice_size_is_reported_at_its_annotation(size):
    with pytest.raises(FileError, match="podset-slice-size"):
        read(job_set((kueue(slice_required_topology="rack", slice_size=size), {})))
