from dataclasses import replace

import pytest

from dispatcher.model.features import FEATURES, Feature, feature_needs, feature_offers, features_of
from dispatcher.model.fleet import Cluster, ClusterSpec
from dispatcher.model.specs import Backend, JobSpec, PodSet

PLAIN = JobSpec("plain", (PodSet("leader"), PodSet("worker")))
GRACE, NAMESPACE = "agent feature grace", "Namespace ml"


def test_a_job_that_leaves_every_field_at_its_default_needs_no_feature():
    """This also fails if a line of the table names a field that does not exist."""
    assert feature_needs(PLAIN) == set()


def test_a_job_needs_the_feature_of_each_field_that_it_sets(monkeypatch):
    monkeypatch.setitem(FEATURES, "grace", Feature("grace"))
    monkeypatch.setitem(FEATURES, "pod_sets.env", Feature("env"))
    assert feature_needs(PLAIN) == set()
    assert feature_needs(replace(PLAIN, grace=0)) == {GRACE}
    pod_sets = (PodSet("leader"), PodSet("worker", env={"A": "1"}))
    assert feature_needs(replace(PLAIN, pod_sets=pod_sets)) == {"agent feature env"}


def test_an_agent_declares_only_what_its_backend_acts_on(monkeypatch):
    monkeypatch.setitem(FEATURES, "grace", Feature("grace", (Backend.KUBERNETES,)))
    assert "grace" in features_of(Backend.KUBERNETES) - features_of(Backend.LOCAL)


@pytest.mark.parametrize(
    ("backend", "offers", "unmet"),
    [
        (Backend.LOCAL, None, {GRACE}),
        (Backend.LOCAL, feature_offers(["other"]), {GRACE}),
        (Backend.LOCAL, feature_offers(["grace"]), set()),
        (Backend.KUBERNETES, None, {GRACE}),
        (Backend.KUBERNETES, frozenset({NAMESPACE}), {GRACE}),
        (Backend.KUBERNETES, feature_offers(["grace"]), {NAMESPACE}),
        (None, None, set()),
    ],
)
def test_features_count_wherever_there_is_an_agent_and_objects_only_on_kubernetes(backend, offers, unmet):
    cluster = Cluster(ClusterSpec("east"), backend=backend, offers=offers)
    assert cluster.unmet(frozenset({GRACE, NAMESPACE})) == unmet


def test_only_a_kubernetes_agent_must_declare_that_it_adds_tolerations():
    spec, declared = ClusterSpec("east"), feature_offers(features_of(Backend.KUBERNETES))
    assert Cluster(spec).adds_tolerations and Cluster(spec, backend=Backend.LOCAL).adds_tolerations
    assert Cluster(spec, backend=Backend.KUBERNETES, offers=declared).adds_tolerations
    assert not Cluster(spec, backend=Backend.KUBERNETES, offers=frozenset()).adds_tolerations
