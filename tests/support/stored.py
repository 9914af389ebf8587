"""Values for the store's tests. The full ones leave no field at its default."""

from dispatcher.model.adoption import Origin
from dispatcher.model.changes import Changes
from dispatcher.model.contact import Contact, Gap
from dispatcher.model.decisions import Candidate, Decision, DecisionKind, Rule, Verdict, Victim
from dispatcher.model.flavors import Flavor
from dispatcher.model.fleet import (
    Cluster,
    ClusterSpec,
    FlavorQuota,
    QueueSpec,
    Settings,
    ShareBy,
    Usage,
    UserLimits,
)
from dispatcher.model.jobs import Attempt, AvoidedNode, Job, Pod, Setbacks
from dispatcher.model.machines import Machine, Part, Parts
from dispatcher.model.matrix import Matrix, MatrixAxis, MatrixRow
from dispatcher.model.node_records import Cordon, Exclusion, NodeRecord, Quarantine, Result, SweepTally
from dispatcher.model.nodes import Effect, Node, NodeFilter, Operator, Requirement, Taint, Toleration
from dispatcher.model.notifications import Channel, Notify, NotifyWhen
from dispatcher.model.pipelines import Condition, Dependency, DependencyWhen, Links, Sweep
from dispatcher.model.pools import Pool
from dispatcher.model.resources import Resources
from dispatcher.model.specs import Backend, JobSpec, PodSet
from dispatcher.model.states import AttemptState, JobState, Outcome, PodState, Reason
from dispatcher.store.batches import Batch, SubmittedSpec

TIME = 1_700_000_000.1 + 0.2  # needs all 17 digits

FULL_SPEC = JobSpec(
    name="träin",
    pod_sets=(
        PodSet(
            "worker",
            count=4,
            min=2,
            priority=1,
            requests=Resources({"cpu": 1500, "memory": 2**50}),
            filter=NodeFilter(
                (("gpu", "a100"),),
                ((Requirement("zone", Operator.IN, ("a", "b"), on_name=True),),),
                (Toleration("spot", "true", Effect.NO_EXECUTE), Toleration()),
            ),
            image="train:1",
            command=("python", 'it\'s "quoted"; %s ?'),
            env={"EPOCHS": "3"},
            template="{}",
            same_domain="block",
            prefer_domain="host",
            slice_size=2,
            slice_domain="tray",
            exclusive_slices=True,
        ),
    ),
    queue="vision",
    priority=-5,
    min_available=3,
    clusters=("east", "west"),
    prefer_clusters=("west",),
    same_domain="rack",
    time_limit=0.1 + 0.2,
    grace=5,
    preemptible=False,
    retries=2,
    requeue_after_lost=600,
    copies=2,
    namespace="ml",
    labels={"project": "x"},
    working_directory="/home/ada",
    manifests=('{"kind": "Pod"}',),
    priority_class="high",
    needs=frozenset({"b", "a"}),
    flavors=("h100", "a100"),
    manifest_rules=1,
    after=(Dependency("prepare", DependencyWhen.ENDED),),
    matrix=Matrix((MatrixAxis("lr", ("0.10", "1e-3")),), (MatrixRow({"seed": "1"}),)),
    max_running=1,
    secrets=("WANDB_API_KEY",),
    notify=(Notify("team", NotifyWhen.FAILED),),
    interactive=True,
    prefer_domain="block",
    upload="sha256:" + "0" * 64,
    outputs=("checkpoints", "result.txt"),
    save_timeout=90,
    origin=Origin("east", "batch", "Job", "ml", "train", "u-1"),
)
FULL_POD_SET = FULL_SPEC.pod_sets[0]
FULL_POD = Pod(
    7,
    "worker",
    1,
    2,
    "gpu-0",
    TIME,
    PodState.RELEASING,
    TIME + 1,
    137,
    "/logs/1",
    "killed",
    "a100",
    True,
    ("2",),
    True,
)
FULL_JOB = Job(
    *("j-full", 1, "träin-0", "ada", "vision", -5, FULL_SPEC.terms(), TIME, TIME + 1),
    state=JobState.STOPPING,
    reason=Reason.BACKOFF,
    message="waits",
    cluster="east",
    attempts=3,
    failures=2,
    refusals=1,
    setbacks=Setbacks(disruptions=4, unsuitable=5),
    avoid=("west",),
    not_before=TIME + 2,
    overtaken_at=TIME + 3,
    finished_at=TIME + 4,
    owner="token:ada",
    reserved_at=TIME + 5,
    links=Links("s-full", "g-full", "j-first", 1),
    avoided_nodes=(AvoidedNode("west", "n1", TIME + 8, TIME + 600, refused=True), AvoidedNode("west", "n2")),
)
FULL_ATTEMPT = Attempt(
    *("a-full", "j-full", 3, "east", AttemptState.STOPPING, FULL_SPEC.terms(), [FULL_POD], TIME),
    awaits=("a-victim",),
    running_at=TIME + 1,
    unready_since=TIME + 2,
    stop_at=TIME + 3,
    ended_at=TIME + 4,
    outcome=Outcome.FAILED,
    reason=Reason.POD_FAILED,
    message="exit 137",
    flavor="h100",
    lenders=("j-lender",),
    made_room=True,
    grow_after=99.5,
    parts=Parts(
        {"gpu-0": Part(20_001, True, True, True, "stuck"), "gpu-1": Part()}, "10.0.0.5", 20_001, True
    ),
)
FULL_QUEUE = QueueSpec(
    *("vision", "research", 0.1, Resources({"cpu": 1}), {"cpu": 5, "nvidia.com/gpu": 0}, 60, 0, 10, 3600),
    *(False, ("ml",), (), ("Thing",), True),
    flavors={"h100": FlavorQuota(Resources({"cpu": 2}), {"cpu": 0}), "spot": FlavorQuota()},
    share_by=ShareBy.USER,
    per_user=UserLimits({"cpu": 3}, 0, {"h100": FlavorQuota(capability={"cpu": 4})}),
    max_running=0,
    idle_limit=1800,
    users=("ada@example.org",),
    groups=("/ml/Vision Team",),
    adopt=True,
    aliases=("ml/local",),
    default_requests=Resources({"memory": 7}),
)
FULL_CONTACT = Contact(TIME, 0.5, TIME + 1, (Gap(TIME - 9, TIME - 8),))
FULL_POOL = Pool("gpu", 20, Resources({"cpu": 96_000}), {"model": "h100"}, (Taint("spot"),), 60, 900, 30)
FULL_CLUSTER = Cluster(
    ClusterSpec("east", 0.7, 30, (FULL_POOL,)),
    True,
    TIME,
    Backend.KUBERNETES,
    frozenset({"a"}),
    "moving",
    FULL_CONTACT,
    drain_ordered=True,
    pool_timeouts={"gpu": TIME},
    machines={"gpu-0": Machine("r2", "10.0.0.5", frozenset({"a", "b"}), FULL_CONTACT)},
)
SWEEP = "token:ada/1700000000.3/train"
FULL_NODE_RECORD = NodeRecord(
    cordons=(Cordon("admin", "fan", "2", TIME),),
    results=(Result(SWEEP, True, TIME, TIME + 1, "j-1", ("2",)), Result(SWEEP)),
    judged=1,
    exclusions={SWEEP: Exclusion(TIME + 9, True, 2), "other": Exclusion(None)},
    quarantine=Quarantine(TIME + 600, SWEEP, "token:ada", "it fails"),
    quarantines=2,
)
FULL_TALLY = SweepTally(failed=3, succeeded=4)
FULL_NODE = Node(
    "gpu-0",
    Resources({"cpu": 8000}),
    Resources({"cpu": 1}),
    {"rack": "a"},
    (Taint("spot", "true", Effect.NO_EXECUTE),),
    usable=False,
)
FULL_SETTINGS = Settings(
    3600,
    {"high": 100},
    (Flavor("spot", {"pool": "b"}, ("east",), (Toleration("spot"),)),),
    channels=(Channel("team", "$(TEAM_URL)?key=1", "token:admin", "$(TEAM_URL)?key=***"),),
    admin_groups=("platform",),
)
FULL_DECISION = Decision(
    *(
        TIME,
        DecisionKind.ADMIT,
        "ada",
        "j-full",
        "a-full",
        "vision",
        "east",
        "Chosen",
        "it fits",
        "j-claimant",
    ),
    requests={"cpu": 1},
    deserved={"cpu": 2},
    allocated={"cpu": 3},
    nodes={"gpu-0": 4},
    candidates=(
        Candidate("west", Verdict.NO_ROOM, {"cpu": 0}, {}),
        Candidate("east", Verdict.CHOSEN, {"cpu": 5}, {"cpu": 6}),
    ),
    victims=(Victim("j-victim", "speech", -1, "east", Rule.FAIR_SHARE, 2, True),),
    flavor="h100",
    request_key="retried-call",
)
FULL_SWEEP = Sweep("s-full", 1, "träin", "token:ada", "vision", 9, 4, succeeded=1, failed=2, cancelled=3)
FULL_CONDITION = Condition("g-full", 1, "j-before", "prepare", DependencyWhen.ENDED, JobState.FAILED)
USAGE = Usage(1 / 3, TIME, 2 / 7)


def full_batch():
    changes = Changes(
        jobs={FULL_JOB.id: FULL_JOB},
        attempts={FULL_ATTEMPT.id: FULL_ATTEMPT},
        queues={"vision": FULL_QUEUE},
        usage={"vision": USAGE},
        user_usage={("vision", "token:ada"): USAGE},
        clusters={"east": FULL_CLUSTER},
        nodes={("east", "gpu-0"): FULL_NODE},
        settings=FULL_SETTINGS,
        decisions=[FULL_DECISION],
        node_records={("east", "gpu-0"): FULL_NODE_RECORD},
        sweep_tallies={SWEEP: FULL_TALLY},
        sweeps={FULL_SWEEP.id: FULL_SWEEP},
        conditions={("g-full", 1): FULL_CONDITION},
    )
    return Batch(
        changes,
        [SubmittedSpec(FULL_SPEC, FULL_SPEC.terms(), range(1, 2))],
        records_ids={"east": "r1"},
        replaced=[FULL_JOB.id],
    )


def spec_of(name, **fields):
    return JobSpec(name, (PodSet("main", requests=Resources({"cpu": 1000}), command=("true",)),), **fields)


def submission(*specs, first_seq=1):
    """The batch that submits the specs. The job with `seq` N has the id j-N."""
    batch, seq = Batch(Changes()), first_seq
    for spec in specs:
        entry = SubmittedSpec(spec, spec.terms(), range(seq, seq + len(spec.job_names())))
        batch.entries.append(entry)
        for name in spec.job_names():
            job = Job(f"j-{seq}", seq, name, "ada", spec.queue, spec.priority, entry.terms, TIME, TIME)
            job.owner = "token:ada"
            batch.changes.jobs[job.id] = job
            seq += 1
    return batch
