from dataclasses import fields, replace

from dispatcher.model.specs import JobSpec, PodSet
from tests.support.stored import FULL_SPEC


def test_variants_have_the_same_terms():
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

    variants = {name: spec for name, spec in changed.items() if spec.is_variant_of(base)}
    assert variants.keys() == {"name", "labels", "set's env", "arguments"}
    assert {spec.terms() for spec in variants.values()} == {base.terms()}
