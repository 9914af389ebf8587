"""Every field of the model survives the wire, and a bare message means the product's defaults."""

from dataclasses import MISSING, fields, replace

import pytest

from dispatcher.api import audit, fleet, jobs, nodes, specs, tokens
from dispatcher.api.nodes import node_from_proto, node_to_proto
from dispatcher.api.v1 import fleet_pb2, types_pb2
from dispatcher.api.values import read_each
from dispatcher.api.views import AttemptSummary, JobResult, JobSummary, PodSummary, Scope, TokenSummary
from dispatcher.model.decisions import Candidate, Decision, DecisionKind, Rule, Verdict, Victim
from dispatcher.model.errors import Conflict, Invalid
from dispatcher.model.fleet import Cluster, ClusterSpec, ClusterStatus, Fleet, QueueSpec, QueueStatus
from dispatcher.model.nodes import Effect, Node, NodeFilter, Operator, Requirement, Taint, Toleration
from dispatcher.model.pools import Pool
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Backend, JobSpec, PodSet
from dispatcher.model.states import AttemptState, JobState, PodState

CPU = Resources({"cpu": 1500})
MEMORY = Resources({"memory": 2**50})
RULES = NodeFilter(
    selector=(("a", "1"), ("b", "")),
    affinity=(tuple(Requirement("k", operator, ("1",), on_name=True) for operator in Operator), ()),
    tolerations=(Toleration(), Toleration("spot", ""), *(Toleration("k", "v", effect) for effect in Effect)),
)
PODS = PodSet(
    "w",
    count=4,
    min=0,
    priority=-1,
    requests=CPU,
    filter=RULES,
    image="i",
    command=("a", ""),
    env={"é": "1"},
    template="{}",
)
SPEC = JobSpec(
    "train",
    (PODS, PodSet("bare")),
    queue="q",
    priority=-(2**31),
    min_available=2,
    clusters=("b", "a"),
    prefer_clusters=("a",),
    same_domain="rack",
    time_limit=0.1,
    grace=0,
    preemptible=False,
    retries=3,
    requeue_after_lost=0,
    copies=1,
    namespace="n",
    labels={"a": "b"},
    working_directory="/w",
    manifests=("{}",),
    priority_class="high",
)
NODE = Node("n", CPU, MEMORY, {"a": "b"}, tuple(Taint("k", "v", effect) for effect in Effect), usable=False)
QUEUE = QueueSpec(
    "q",
    parent="p",
    weight=0.5,
    guarantee=CPU,
    capability={"cpu": 0},
    min_runtime=1.5,
    reclaim_freely_for=0,
    max_priority=0,
    max_time_limit=60,
    allow_non_preemptible=False,
    namespaces=("a", "b"),
    service_accounts=(),
    kinds=("K",),
    privileged=True,
)
POOL = Pool("gpu", 3, Resources({"cpu": 8000}), {"model": "h100"}, (Taint("spot"),), 0, 60, 0)
CLUSTER = ClusterSpec("east", cost=0, start_timeout=5, pools=(POOL,))
FLEET = Fleet((CLUSTER,), (QUEUE,), {"high": 9}, usage_half_life=7)
DECISION = Decision(
    1_800_000_000.123456,
    DecisionKind.ADMIT,
    actor="ann",
    job="j",
    attempt="a",
    queue="q",
    cluster="c",
    reason="r",
    message="m",
    claimant="k",
    requests=CPU,
    deserved=MEMORY,
    allocated=CPU * 2,
    nodes={"n": 2},
    candidates=(Candidate("c", Verdict.CHOSEN, {"cpu": 0}, MEMORY),),
    victims=(Victim("v", "q", -1, "c", Rule.FAIR_SHARE, 2, True),),
    names={"v": "victim"},
    flavor="f",
)
JOB = JobSummary("j", "n", "q", "u", 3, JobState.FAILED, "PodFailed", "m", "c", {"a": "b"}, 1.25, 2.5)


def decision_to_proto(decision):
    return next(audit.decisions_to_proto([decision]))


@pytest.mark.parametrize(
    ("value", "to_proto", "from_proto"),
    [
        (SPEC, specs.spec_to_proto, specs.spec_from_proto),
        (NODE, nodes.node_to_proto, nodes.node_from_proto),
        (FLEET, fleet.fleet_to_proto, fleet.fleet_from_proto),
        (
            QueueStatus(QUEUE, CPU, CPU * 2, CPU * 3, MEMORY, 0.5, 1, 2),
            fleet.queue_status_to_proto,
            fleet.queue_status_from_proto,
        ),
        (
            ClusterStatus(
                Cluster(CLUSTER, True, 9.5, Backend.LOCAL, drain_ordered=True),
                True,
                3,
                CPU,
                {"cpu": 0},
                {-1: CPU},
                2,
            ),
            fleet.cluster_status_to_proto,
            fleet.cluster_status_from_proto,
        ),
        (DECISION, decision_to_proto, audit.decision_from_proto),
        (Decision(0, DecisionKind.APPLY), decision_to_proto, audit.decision_from_proto),
        *((replace(JOB, state=state), jobs.job_to_proto, jobs.job_from_proto) for state in JobState),
        (replace(JOB, reason=None, cluster=None, finished_at=None), jobs.job_to_proto, jobs.job_from_proto),
        (replace(JOB, gpus=8, time_limit=1.5), jobs.job_to_proto, jobs.job_from_proto),
        (JobResult("n", JOB), jobs.result_to_proto, jobs.result_from_proto),
        (TokenSummary("t", Scope(queues=("a", "b")), 5), tokens.TOKENS.to_proto, tokens.TOKENS.from_proto),
        (
            TokenSummary("t", Scope(admin=True, read_only=True), 5, expires_at=9.5),
            tokens.TOKENS.to_proto,
            tokens.TOKENS.from_proto,
        ),
    ],
)
def test_round_trip(value, to_proto, from_proto):
    message = to_proto(value)
    assert from_proto(type(message).FromString(message.SerializeToString())) == value


@pytest.mark.parametrize("example", [NODE, DECISION])
def test_the_examples_set_every_field(example):
    """These are converted by hand, so a field that is added to the model alone must fail a test."""
    defaults = {
        f.name: f.default if f.default_factory is MISSING else f.default_factory() for f in fields(example)
    }
    defaults.pop("request_key", None)  # It stays in the database.
    assert {name for name, default in defaults.items() if getattr(example, name) == default} == set()


def test_details_tell_exit_code_zero_from_none():
    pods = tuple(PodSummary("w", 1, 2, "n", PodState.GONE, code, "/log", "m") for code in (0, None))
    attempt = AttemptSummary("a", 1, "c", AttemptState.ENDED, "failed", "Lost", "m", 1, None, 3, pods)
    details = jobs.details_from_proto(jobs.details_to_proto(JOB, SPEC, [attempt]))
    assert (details.id, details.state, details.spec, details.attempts) == ("j", "Failed", SPEC, (attempt,))


def test_a_refused_result_keeps_its_type():
    result = jobs.result_from_proto(jobs.result_to_proto(JobResult("n", refusal=Conflict("it runs"))))
    assert (result.job, type(result.refusal), str(result.refusal)) == (None, Conflict, "it runs")


def test_bare_messages_take_the_defaults():
    spec = types_pb2.JobSpec(name="j", pod_sets=[{}])
    assert specs.spec_from_proto(spec) == JobSpec("j", (PodSet("main"),))
    message = fleet_pb2.Fleet(clusters=[{"name": "c"}], queues=[{"name": "q"}])
    assert fleet.fleet_from_proto(message) == Fleet((ClusterSpec("c"),), (QueueSpec("q"),))
    node = nodes.node_from_proto(types_pb2.Node(name="n", taints=[{"key": "k"}]))
    assert node == Node("n", Resources(), taints=(Taint("k"),))


@pytest.mark.parametrize(
    ("spec", "field"),
    [
        ({"time_limit": {"seconds": 2**62}}, "timeLimit"),
        ({"grace": {"nanos": 10**9}}, "grace"),
        ({"requeue_after_lost": {"seconds": 1, "nanos": -1}}, "requeueAfterLost"),
        ({"pod_sets": [{}, {"tolerations": [{"effect": 99}]}]}, "podSets[1].tolerations[0].effect"),
        (
            {"pod_sets": [{"node_affinity": [{"requirements": [{}]}]}]},
            "podSets[0].nodeAffinity[0].requirements[0].operator",
        ),
    ],
)
def test_a_bad_value_is_refused_by_its_path(spec, field):
    with pytest.raises(Invalid) as raised:
        read_each("jobs", [types_pb2.JobSpec(), types_pb2.JobSpec(**spec)], specs.spec_from_proto)
    assert raised.value.field == f"jobs[1].{field}"


def test_a_sum_past_64_bits_is_clamped():
    status = QueueStatus(QUEUE, MEMORY * 2**20, CPU, CPU, CPU, 0, 0, 0)
    assert fleet.queue_status_to_proto(status).demand["memory"] == 2**63 - 1


def test_codes_of_a_later_release_are_read_as_text():
    message = decision_to_proto(DECISION)
    message.kind = message.candidates[0].verdict = message.victims[0].rule = "new"
    decision = audit.decision_from_proto(message)
    assert decision.kind == decision.candidates[0].verdict == decision.victims[0].rule == "new"


def test_nodes_share_the_labels_that_they_have_in_common():
    sent = [
        Node(name, Resources(), labels={"rack": "rack-1", "zone": zone}) for name, zone in ("aa", "ba", "cb")
    ]
    first, second, third = read = [node_from_proto(node_to_proto(node)) for node in sent]
    assert read == sent
    assert first.labels is second.labels
    assert first.labels["rack"] is third.labels["rack"]
