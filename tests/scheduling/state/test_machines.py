"""A cluster whose nodes each have an agent: how their reports combine, and what one's silence does."""

import pytest

from dispatcher.model.agents import AgentId
from dispatcher.model.errors import Conflict
from dispatcher.model.machines import Machine
from dispatcher.model.node_records import Cordon
from dispatcher.model.nodes import Node
from dispatcher.model.reports import AttemptReport, PodReport
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Backend
from dispatcher.model.states import Outcome, PodState, Reason
from dispatcher.scheduling.state.views.silence import silence_notes, silence_of
from tests.support.explain import Desk

PORTS = {"m1": 20_001, "m2": 20_002, "m3": 20_003}
FAILED = {"outcome": Outcome.FAILED, "reason": Reason.POD_FAILED, "message": "exit 1"}
SUCCEEDED = {"outcome": Outcome.SUCCEEDED, "gone": True}


class Lab(Desk):
    """Each machine holds one pod."""

    def __init__(self, machines=("m1", "m2"), queues=()):
        super().__init__([], queues)
        self.join(*machines)

    def join(self, *names):
        for name in names:
            node = Node(name, Resources({"cpu": 1000, "pods": 110}))
            self.engine.connect_machine("lab", node, Machine(f"records-{name}", f"{name}.invalid"), self.now)
        self.step()

    def lose(self, name):
        self.engine.disconnect_machine(AgentId("lab", name), self.now)
        self.step()

    def delete(self, name, **options):
        self.engine.delete_machine(AgentId("lab", name), "admin", self.now, **options)
        self.step()

    def tell(self, node, job="train", **facts):
        attempt = self.attempt(job)
        if facts.get("running"):
            facts["pods"] = tuple(PodReport(p.serial, log="log") for p in attempt.pods if p.node == node)
        self.engine.report("lab", AttemptReport(attempt.id, **facts), self.now, node)
        self.step()

    def run(self, name="train", count=2, **options):
        self.submit(gang(name, count, **options))
        nodes = [pod.node for pod in self.attempt(name).pods]
        for facts in ({}, {"running": True}):
            for node in nodes:
                self.tell(node, name, port=PORTS[node], **facts)
        assert self.state(name) == ("Running", None)


def gang(name="train", count=2, least=None, **options):
    pods = {"count": count, "min": least or count, "requests": {"cpu": 1}, "command": ["work"]}
    return {"name": name, "podSets": [pods], "grace": "10s", **options}


@pytest.fixture
def lab():
    return Lab()


def test_the_pods_may_start_only_once_every_machine_has_accepted(lab):
    lab.submit(gang())
    lab.tell("m2", port=PORTS["m2"])
    assert not lab.attempt("train").parts.port
    lab.restart(await_clusters_for=20)
    lab.join("m1")
    lab.tell("m1", port=PORTS["m1"])
    assert not lab.attempt("train").parts.port, "m2 accepted, but may since have been lost"
    lab.join("m2")
    lab.tell("m2", port=PORTS["m2"])
    parts = lab.attempt("train").parts
    assert (parts.address, parts.port) == ("m1.invalid", PORTS["m1"])
    lab.tell("m1", running=True)
    assert lab.state("train") == ("Starting", None)
    lab.tell("m2", running=True)
    assert lab.state("train") == ("Running", None)


def test_a_gang_succeeds_with_its_last_part_even_if_the_first_machine_has_died_since(lab):
    lab.run()
    lab.tell("m1", **SUCCEEDED)
    lab.lose("m1")
    lab.restart()
    lab.join("m2")
    assert lab.state("train") == ("Running", None)
    assert silence_of(lab.engine.state, "train") is None
    lab.tell("m2", **SUCCEEDED)
    assert lab.state("train") == ("Succeeded", None)


@pytest.mark.parametrize(("second", "state"), [(SUCCEEDED, "Succeeded"), ({"gone": True}, "Pending")])
def test_an_evicted_gang_has_succeeded_only_if_all_of_it_had(lab, second, state):
    lab.run()
    lab.engine.drain("lab", 0, "admin", lab.now)
    lab.step()
    lab.tell("m1", **SUCCEEDED)
    lab.tell("m2", **second)
    assert lab.job("train").state == state


@pytest.mark.parametrize("reason", [Reason.DISPLACED, Reason.UNSUITABLE])
def test_a_gang_that_one_machine_refuses_goes_to_others(reason):
    lab = Lab(PORTS)
    lab.submit(gang(preemptible=False))
    lab.tell("m1", port=PORTS["m1"])
    lab.tell("m2", outcome=Outcome.REFUSED, reason=reason, message="no GPU", gone=True)
    assert (lab.job("train").state, lab.job("train").message) == ("Stopping", "node m2: no GPU")
    lab.tell("m1", gone=True)
    assert (lab.job("train").attempts, lab.job("train").failures) == (2, 0)
    assert {pod.node for pod in lab.attempt("train").pods} == {"m1", "m3"}


def test_a_job_that_waits_after_a_machines_refusal_gives_its_cause():
    lab = Lab(["m1", "m2"])
    lab.submit(gang())
    lab.tell("m2", outcome=Outcome.REFUSED, reason=Reason.UNSUITABLE, message="no account", gone=True)
    lab.tell("m1", gone=True)
    assert lab.engine.why("train")[1].endswith("(node m2: no account)")
    assert lab.why("train").message.endswith("(node m2: no account)")


def test_a_refusal_after_the_others_may_have_begun_does_not_rerun_what_is_not_preemptible(lab):
    lab.submit(gang(preemptible=False))
    for node in ("m1", "m2"):
        lab.tell(node, port=PORTS[node])
    lab.tell("m2", outcome=Outcome.REFUSED, reason=Reason.DISPLACED, gone=True)
    lab.tell("m1", gone=True)
    assert lab.state("train") == ("Failed", "Lost")


def test_a_gang_that_has_not_begun_does_not_wait_for_ever_for_a_silent_machine():
    lab = Lab(PORTS)
    lab.submit(gang())
    lab.tell("m1", port=PORTS["m1"])
    lab.lose("m2")
    lab.step(29)
    assert lab.state("train") == ("Starting", None)
    lab.step(1)
    lab.tell("m1", gone=True)
    lab.step(1)
    assert (lab.job("train").attempts, lab.job("train").failures) == (2, 0)
    assert {pod.node for pod in lab.attempt("train").pods} == {"m1", "m3"}


def test_after_a_restore_such_a_gang_may_be_running_and_so_does_wait(lab):
    lab.submit(gang())
    lab.engine.doubt_unstarted(lab.now)
    lab.lose("m2")
    lab.step(3600)
    assert lab.state("train") == ("Starting", None)


def test_silence_closes_one_node_and_stops_nothing():
    lab = Lab(PORTS)
    lab.run()
    lab.lose("m2")
    lab.submit(gang("small", 1), gang("urgent", 3, priority=9), after=1)
    lab.tell("m3", "small", running=True)
    lab.step(86_400)
    assert (lab.state("train"), lab.state("small")) == (("Running", None),) * 2
    assert silence_of(lab.engine.state, "train").source == "node m2 of lab"
    assert silence_of(lab.engine.state, "small") is None
    assert (
        "dispatcher delete node m2 --cluster lab --force"
        in silence_notes(lab.engine.state, lab.job("train"), lab.now)[0]
    )
    assert lab.engine.why("urgent") == (
        "NoUsableCluster",
        "it fits only with nodes that take no jobs: node m2 of lab is silent",
    )
    statuses = lab.engine.node_statuses("lab", range(3), lab.now)
    assert [each.state for each in statuses] == ["ready", "silent", "ready"]
    assert (lab.cluster("lab").connected, lab.cluster("lab").silent_nodes) == (True, 1)


def test_a_gang_that_could_not_be_stopped_whole_is_no_victim(lab):
    lab.run()
    lab.lose("m2")
    lab.submit(gang("urgent", 1, priority=9), after=1)
    assert (lab.state("train"), lab.state("urgent")) == (("Running", None), ("Pending", "NoRoom"))
    lab.join("m2")
    assert lab.state("train") == ("Stopping", "Preempted")


def test_a_failure_frees_the_other_machines_and_is_retried_only_once_the_silent_one_has_stopped(lab):
    lab.run(retries=1)
    lab.lose("m2")
    lab.tell("m1", **FAILED, blamed_nodes=("m1",), gone=True)
    lab.step(86_400)
    assert lab.state("train") == ("Stopping", "PodFailed")
    assert lab.cluster("lab").available["cpu"] == 1000
    lab.join("m2")
    lab.tell("m2", gone=True)
    assert (lab.state("train"), lab.job("train").failures) == (("Pending", "Backoff"), 1)


def test_a_rank_that_failed_because_its_peers_machine_restarted_is_not_blamed(lab):
    lab.run()
    lab.lose("m2")
    lab.tell("m1", **FAILED, blamed_nodes=("m1",), gone=True)
    lab.join("m2")
    for gone in (False, False, True):
        lab.tell("m2", outcome=Outcome.FAILED, reason=Reason.DISRUPTED, message="restarted", gone=gone)
    job = lab.job("train")
    assert (job.attempts, job.failures, job.setbacks.disruptions, job.avoided_nodes) == (2, 0, 1, ())


def test_requeue_after_lost_counts_one_machines_silence_and_stops_the_rest_first():
    lab = Lab(PORTS)
    lab.run(requeueAfterLost="1m")
    lab.lose("m2")
    lab.step(40)
    lab.restart(down_for=3600)
    lab.join("m1", "m3")
    lab.step(19)
    assert lab.state("train") == ("Running", None)
    lab.step(1)
    assert lab.state("train") == ("Stopping", "Lost")
    lab.tell("m1", gone=True)
    assert {pod.node for pod in lab.attempt("train").pods} == {"m1", "m3"}
    first = next(iter(lab.rows.attempts.values()))
    lab.join("m2")
    assert lab.cluster("lab").available["cpu"] == 0, "the old pod keeps its room"
    lab.engine.report("lab", AttemptReport(first.id, gone=True), lab.now, "m2")
    assert lab.cluster("lab").available["cpu"] == 1000


def test_a_cancelled_gang_ends_without_a_silent_machines_word(lab):
    lab.run()
    lab.lose("m2")
    lab.engine.cancel("train", "ada", lab.now)
    lab.tell("m1", gone=True)
    lab.step(130)
    assert lab.job("train").state == "Cancelled"


def test_a_stuck_pod_has_its_deadline_although_another_machine_is_silent(lab):
    lab.run()
    lab.lose("m2")
    lab.tell("m1", **FAILED)
    lab.step(130)
    assert lab.state("train") == ("Failed", "Lost")


def test_a_machine_with_jobs_is_deleted_only_when_silent_and_by_force():
    lab = Lab(PORTS)
    lab.run(preemptible=False)
    with pytest.raises(Conflict, match="is connected"):
        lab.delete("m2", force=True)
    lab.lose("m2")
    with pytest.raises(Conflict, match="delete node m2 --cluster lab --force"):
        lab.delete("m2")
    lab.delete("m2", force=True)
    assert lab.state("train") == ("Stopping", "Drained")
    lab.tell("m1", gone=True)
    assert {pod.node for pod in lab.attempt("train").pods} == {"m1", "m3"}
    assert (lab.job("train").failures, list(lab.cluster("lab").cluster.machines)) == (0, ["m1", "m3"])


def test_an_elastic_gang_grows_onto_a_new_machine_and_gives_it_up_again(lab):
    lab.run(count=3, least=1)
    lab.join("m3")
    lab.tell("m3", running=True)
    lab.submit(gang("urgent", 1, priority=9), after=1)
    [taken] = [pod for pod in lab.attempt("train").pods if pod.state is PodState.RELEASING]
    lab.tell(taken.node, pods=(PodReport(taken.serial, gone=True),))
    assert (lab.state("train"), lab.state("urgent")) == (("Running", None), ("Starting", None))
    lab.step(1)
    lab.lose(taken.node)
    for node in sorted(PORTS.keys() - {taken.node}):
        lab.tell(node, **SUCCEEDED)
    assert lab.state("train") == ("Succeeded", None)


@pytest.mark.parametrize("finished_first", [False, True])
def test_an_elastic_gang_does_without_a_machine_that_refuses_its_added_pod(lab, finished_first):
    lab.run(count=3, least=1)
    lab.join("m3")
    lab.step(1)
    reports = [("m1", SUCCEEDED), ("m2", SUCCEEDED)]
    refusal = {"outcome": Outcome.REFUSED, "reason": Reason.UNSUITABLE, "gone": True}
    reports.insert(2 * finished_first, ("m3", refusal))
    for node, facts in reports:
        lab.tell(node, **facts)
    assert (lab.state("train"), lab.job("train").attempts) == (("Succeeded", None), 1)


def test_a_machine_counts_in_the_shares_through_a_short_silence():
    lab = Lab(queues=[{"name": "a"}])
    lab.lose("m2")
    lab.submit(gang(queue="a"))
    assert lab.queue("a").deserved["cpu"] == 2000
    lab.step(600)
    assert lab.queue("a").deserved["cpu"] == 0


def remedy(lab, action):
    return next(each for each in lab.why("train").remedies if each.action == action)


def test_why_tells_how_to_get_the_machines_that_a_gang_lacks(lab):
    lab.lose("m2")
    lab.submit(gang())
    assert remedy(lab, "connect").message == "have the agent of node m2 of lab connect (that starts it)"
    assert any("its agent has been silent" in note for note in lab.why("train").notes)
    lab.engine.cordon_node(("lab", "m2"), Cordon("admin"), lab.now)
    lab.join("m2")
    assert remedy(lab, "uncordon-nodes").enough

    lab = Lab()
    lab.submit(gang(count=3))
    added = remedy(lab, "add-nodes")
    assert (added.cluster, added.value, added.enough) == ("lab", 1, True)
    assert "`dispatcher-agent --cluster lab --node NAME --local`" in added.message


def test_why_does_not_suggest_a_second_node_for_an_agent_that_serves_one_machine():
    lab = Lab(machines=())
    lab.engine.connect("box", [Node("box", Resources({"cpu": 1000, "pods": 110}))], lab.now, Backend.LOCAL)
    lab.submit(gang())
    added = remedy(lab, "add-nodes")
    assert (added.cluster, added.value) == ("", 2)
    assert "with one --cluster and its own --node on each machine" in added.message
