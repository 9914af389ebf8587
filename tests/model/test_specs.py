from dataclasses import fields, replace

from dispatcher.model.specs import JobSpec, PodSet
from tests.support.stored import FULL_SPEC


def test_terms_are_shared_unless_a_field_that_scheduling_reads_differs():
    base = replace(FULL_SPEC, manifests=())
    [pods] = base.pod_sets
    blank, blank_pods = JobSpec("other", (PodSet("other"),)), PodSet("other")
    changed = {
        field.name: replace(base, **{field.name: getattr(blank, field.name)}) for field in fields(JobSpec)
    }
    changed["manifests"] = FULL_SPEC
    for field in fields(PodSet):
        other = replace(pods, **{field.name: getattr(blank_pods, field.name)})
        changed[f"set's {field.name}"] = replace(base, pod_sets=(other,))
    changed["arguments"] = replace(base, pod_sets=(replace(pods, command=("other",)),))

    differing = {name for name, spec in changed.items() if spec.terms() is not base.terms()}
    assert differing == {
        *("pod_sets", "min_available", "clusters", "prefer_clusters", "same_domain", "manifests", "needs"),
        *("time_limit", "grace", "preemptible", "retries", "requeue_after_lost", "flavors", "prefer_domain"),
        *(f"set's {name}" for name in ("name", "count", "min", "priority", "requests", "filter")),
        *(f"set's {name}" for name in ("same_domain", "prefer_domain")),
        *(f"set's {name}" for name in ("slice_size", "slice_domain", "exclusive_slices")),
        *("set's image", "set's command", "save_timeout"),
    }
