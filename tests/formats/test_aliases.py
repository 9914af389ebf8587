"""A queue's aliases, which manifests may name as they named Kueue's LocalQueues."""

import json

import pytest

from dispatcher.formats.submission import prepare
from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import QueueSpec, Settings
from dispatcher.model.fleet_checks import check_queue
from dispatcher.model.specs import JobSpec
from dispatcher.scheduling.quota.tree_checks import check_tree
from tests.support.manifests import batch_job

QUEUES = [
    QueueSpec("default", namespaces=("default", "a")),
    QueueSpec("vision", namespaces=("x", "a"), aliases=("a/main", "a/default", "a/gpus")),
    QueueSpec("speech", namespaces=("b",), aliases=("b/main",)),
]


def submitted(label, namespace=None, **options):
    metadata = {"labels": {"kueue.x-k8s.io/queue-name": label} if label else {}, "namespace": namespace}
    sent = JobSpec("", (), manifests=(json.dumps(batch_job(metadata=metadata)),), **options)
    spec = prepare(sent, {queue.name: queue for queue in QUEUES}, Settings())
    return spec.queue, spec.namespace


@pytest.mark.parametrize(
    ("label", "namespace", "expected"),
    [
        ("main", "a", ("vision", "a")),
        ("main", "b", ("speech", "b")),
        ("default", "a", ("vision", "a")),
        ("default", None, ("default", "default")),
        ("gpus", None, ("vision", "a")),
        (None, "a", ("default", "a")),
    ],
)
def test_an_alias_counts_within_its_namespace(label, namespace, expected):
    assert submitted(label, namespace) == expected


def test_an_alias_needs_a_namespace_that_has_it():
    with pytest.raises(Invalid, match="alias in several namespaces"):
        submitted("main")
    with pytest.raises(Invalid, match="there is no queue 'gpus'"):
        submitted("gpus", "b")


@pytest.mark.parametrize(
    ("alias", "problem"),
    [("main", "NAMESPACE/NAME"), ("b/main", "add it to `namespaces`"), ("a/", "valid name")],
)
def test_a_bad_alias_is_refused(alias, problem):
    with pytest.raises(Invalid, match=problem):
        check_queue(QueueSpec("q", namespaces=("a",), aliases=(alias,)))


def test_two_queues_cannot_share_an_alias():
    with pytest.raises(Invalid, match="is an alias of 'vision' too"):
        check_tree({}, [*QUEUES, QueueSpec("other", namespaces=("a",), aliases=("a/main",))])
