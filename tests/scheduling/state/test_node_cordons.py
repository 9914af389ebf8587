"""Cordoning and draining one node or one GPU."""

import pytest

from dispatcher.model.errors import Conflict
from dispatcher.model.features import GPU_OFFER, feature_offers, features_of
from dispatcher.model.node_records import Cordon
from dispatcher.model.specs import Backend
from dispatcher.model.states import JobState, Reason
from tests.support.explain import Desk
from tests.support.scenarios import GPU, cluster, job, nodes, pods

FIRST = "lab", "n-0"


@pytest.fixture
def desk():
    return Desk([cluster("lab", nodes(count=2, gpu=2))])


def test_a_cordoned_node_keeps_its_jobs_gets_no_more_and_is_named_as_the_cause(desk):
    desk.put(job("old", pods(gpu=1)))
    desk.engine.cordon_node(FIRST, Cordon("admin", "fan"), desk.now)
    desk.step()
    desk.restart()
    desk.connect("lab")
    desk.put(job("new", pods(gpu=1)), job("gang", pods(count=2, gpu=2)))
    assert (desk.job("old").state, desk.attempt("new").pods[0].node) == (JobState.RUNNING, "n-1")
    assert desk.cluster("lab").capacity[GPU] == 2
    why = desk.why("gang")
    assert (why.reason, why.candidates[0].verdict) == (Reason.NO_USABLE_CLUSTER, "Cordoned")
    assert why.notes == ("node n-0 of lab is left out, since it is cordoned by admin: fan",)
    assert [remedy.action for remedy in why.remedies] == ["uncordon-nodes"]
    desk.engine.uncordon_node(FIRST, Cordon("admin"), desk.now)
    desk.step()
    assert desk.state("gang")[1] is Reason.NO_ROOM


def test_a_drain_requeues_only_that_nodes_jobs_at_its_deadline(desk):
    desk.put(job("a", pods(gpu=2), preemptible=False), job("b", pods(gpu=1)))
    desk.engine.drain_node(FIRST, Cordon("admin", drain_at=desk.now + 60), desk.now)
    desk.step(59)
    assert desk.engine.node_statuses("lab", range(1), desk.now)[0].jobs_to_drain == ("a",)
    desk.step(1)
    desk.let_go("a")
    assert [desk.job(name).state for name in "ab"] == [JobState.PENDING, JobState.RUNNING]
    assert (desk.attempt("a").reason, desk.job("a").failures) == (Reason.DRAINED, 0)


def test_under_an_older_agent_a_cordoned_gpu_closes_its_whole_node(desk):
    def connect(backend, offers):
        desk.engine.connect("lab", desk.nodes["lab"], desk.now, backend, offers)
        desk.step()
        return desk.cluster("lab").capacity[GPU]

    offers = feature_offers(features_of(Backend.LOCAL)) | {f"{GPU_OFFER}1"}
    connect(Backend.KUBERNETES, offers)
    with pytest.raises(Conflict, match="only a local cluster's GPUs"):
        desk.engine.cordon_node(FIRST, Cordon("admin", gpu="1"), desk.now)
    connect(Backend.LOCAL, offers)
    desk.engine.cordon_node(FIRST, Cordon("admin", gpu="1"), desk.now)
    assert [connect(Backend.LOCAL, each) for each in (offers, None, offers)] == [3, 2, 3]


def test_a_cordoned_gpu_is_named_only_to_jobs_that_ask_for_gpus(desk):
    offers = feature_offers(features_of(Backend.LOCAL)) | {f"{GPU_OFFER}1"}
    desk.engine.connect("lab", desk.nodes["lab"], desk.now, Backend.LOCAL, offers)
    desk.engine.cordon_node(FIRST, Cordon("admin", gpu="1"), desk.now)
    desk.put(job("gang", pods(count=4, gpu=1)), job("plain", pods(count=10_000, gpu=0)))
    assert desk.why("gang").notes == (
        "node n-0 of lab offers fewer GPUs, since its GPU 1 is cordoned by admin",
    )
    assert desk.why("plain").notes == ()


def test_a_cordon_outlasts_other_nodes_and_goes_with_its_own(desk):
    first, second = desk.nodes["lab"]
    desk.engine.cordon_node(FIRST, Cordon("admin"), desk.now)
    desk.engine.update_nodes("lab", [], [second.name], desk.now)
    assert desk.cluster("lab").capacity[GPU] == 0
    desk.engine.update_nodes("lab", [second], [first.name], desk.now)
    desk.connect("lab")
    assert (desk.cluster("lab").capacity[GPU], desk.rows.node_records) == (4, {FIRST: None})
