"""Real containers run through a dispatcher and an agent, which has only the rights that its chart grants."""

import re

import pytest

from tests.kubelet.rig.cluster import SLOT, SLOTS_PER_NODE
from tests.kubelet.rig.images import BUSYBOX
from tests.support.kubernetes_fleet import bound_nodes
from tests.support.live import wait_for
from tests.support.manifests import manifest

ALL_SLOTS = 2 * SLOTS_PER_NODE
# A shell runs a trap only between commands, or while it waits.
IDLE = "echo started; while :; do sleep 1 & wait; done"
SAVE_ON_TERM = "trap 'sleep 2; echo saved at `cut -d. -f1 /proc/uptime`; exit 143' TERM"


def job_file(name, script, count=1, slots=1, **options):
    pods = {"count": count, "image": BUSYBOX, "requests": {SLOT: slots}, "command": ["sh", "-c", script]}
    return {"name": name, "podSets": [pods], **options}


def batch_job(name, script, backoff_limit=0, **container):
    main = {"name": "main", "image": BUSYBOX, "command": ["sh", "-c", script], **container}
    pod = {"spec": {"restartPolicy": "Never", "containers": [main]}}
    return manifest("batch/v1", "Job", {"backoffLimit": backoff_limit, "template": pod}, name=name)


def logs(fleet, job, *flags):
    return fleet.run("logs", job.id, *flags).stdout


def wait_until_started(fleet, job, pods=1):
    """Until each pod's script has set its traps."""
    fleet.wait_until(job, "Running")
    wait_for(lambda: logs(fleet, job).count("started") == pods, "the pods' first lines")


def test_a_gangs_ranks_meet_at_master_addr_across_nodes(fleet):
    script = """
        if [ $RANK = 0 ]; then
            mkdir /tmp/met
            nc -ll -p $MASTER_PORT -e sh -c 'read rank; echo welcome from $RANK; touch /tmp/met/$rank' &
        fi
        until echo $RANK | nc -w 5 $MASTER_ADDR $MASTER_PORT 2> /dev/null | grep welcome; do sleep 0.5; done
        if [ $RANK = 0 ]; then
            until [ `ls /tmp/met | wc -l` = $WORLD_SIZE ]; do sleep 0.2; done
            echo met `ls /tmp/met`
        fi
    """
    job = fleet.submit(job_file("ring", script, count=ALL_SLOTS))
    fleet.wait_until(job, "Succeeded")
    assert set(fleet.planned_nodes(job)) == {"node-1", "node-2"}
    assert sorted(logs(fleet, job).splitlines()) == [
        "[main-0] met 0 1 2 3",
        *(f"[main-{rank}] welcome from 0" for rank in range(ALL_SLOTS)),
    ]


def test_logs_are_followed_through_the_grace_period_and_their_tail_is_kept(fleet, east):
    wide = "head -c 20000 /dev/zero | tr '\\0' x; echo"  # containerd splits a line at 16 KiB
    job = fleet.submit(job_file("talk", f"{SAVE_ON_TERM}; {wide}; echo naïve; {IDLE}", grace="10m"))
    follower = fleet.start("logs", "-f", job.id)
    wait_for(lambda: "started" in follower.output, "the first lines")
    assert bound_nodes(east.pods()) == fleet.planned_nodes(job)

    fleet.client.cancel(job)
    fleet.wait_until(job, "Cancelled")
    assert (follower.wait(60), follower.log) == (0, "")
    assert re.fullmatch(r"x{20000}\nnaïve\nstarted\nsaved at \d+\n", follower.output)
    assert east.pods() == []
    assert logs(fleet, job) == follower.output


def test_a_pod_that_ignores_sigterm_is_killed_when_its_grace_ends(fleet):
    count_seconds = "trap 'while sleep 1; do echo a second more; done' TERM"
    job = fleet.submit(job_file("stubborn", f"{count_seconds}; {IDLE}", grace="6s"))
    wait_until_started(fleet, job)
    fleet.client.cancel(job)
    fleet.wait_until(job, "Cancelled")
    # Kubernetes would by itself give 30 seconds, and gives at least 2.
    assert 3 <= logs(fleet, job).count("a second more") < 20


def test_a_failure_shows_its_exit_code_message_and_stderr(fleet):
    script = "echo no such file >&2; echo bad input > /dev/termination-log; exit 3"
    job = fleet.submit(batch_job("broken", script))
    failed = fleet.wait_until(job, "Failed", "PodFailed")
    assert "code 3" in failed.message and "bad input" in failed.message
    assert logs(fleet, job) == "no such file\n"


def test_a_pod_that_outgrows_its_limit_is_out_of_memory(fleet):
    # containerd begins to watch for the kernel's kills only after the container has started.
    script = "sleep 3; exec dd if=/dev/zero of=/dev/null bs=256M count=1"
    job = fleet.submit(batch_job("greedy", script, resources={"limits": {"memory": "64Mi"}}))
    fleet.wait_until(job, "Failed", "OutOfMemory")


def test_a_victim_saves_its_work_before_its_claimant_starts_and_runs_again_after(fleet):
    victim = fleet.submit(job_file("victim", f"{SAVE_ON_TERM}; {IDLE}", count=2, slots=SLOTS_PER_NODE))
    wait_until_started(fleet, victim, pods=2)

    claimant = fleet.submit(job_file("claimant", "cut -d. -f1 /proc/uptime", priority=10))
    fleet.wait_until(claimant, "Succeeded")
    saved = re.findall(r"saved at (\d+)", logs(fleet, victim, "--attempt", 1))
    assert len(saved) == 2 and max(map(int, saved)) <= int(logs(fleet, claimant))

    wait_until_started(fleet, victim, pods=2)
    assert fleet.outcomes(victim) == ["preempted", None]


@pytest.mark.parametrize(
    "document",
    [
        batch_job("strict", f"{SAVE_ON_TERM}; {IDLE}"),
        batch_job("replaced", f"{SAVE_ON_TERM}; {IDLE}", backoff_limit=6),
        job_file("polite", f"trap 'exit 0' TERM; {IDLE}", count=2),  # an exit with 0 is not its success
    ],
    ids=["a Job that allows no failure", "a Job whose controller replaces the pod", "a job file's gang"],
)
def test_a_drained_job_moves_and_needs_no_retry(fleet, east, cluster, document):
    job = fleet.submit(document)
    fleet.wait_until(job, "Running")
    nodes = fleet.planned_nodes(job)
    wait_until_started(fleet, job, len(nodes))
    [other] = {node.name for node in cluster.nodes} - {nodes[0]}

    try:
        # kubectl asks for --force before it evicts a pod that has no controller.
        cluster.kubectl("drain", nodes[0], *(["--force"] if "podSets" in document else []))
        wait_for(lambda: len(fleet.outcomes(job)) > 1 or fleet.client.get(job).state.final, "a new attempt")
        wait_until_started(fleet, job, len(nodes))
        assert bound_nodes(east.pods()) == fleet.planned_nodes(job) == [other] * len(nodes)
        assert [attempt.reason for attempt in fleet.client.get(job).attempts[:-1]] == ["Disrupted"]
    finally:
        cluster.kubectl("uncordon", nodes[0])


def test_a_container_gets_a_secret(fleet, east):
    fleet.client.set_secret("API_KEY", "two $(words)")
    job = fleet.submit(job_file("secret", "test \"$API_KEY\" = 'two $$(words)'", secrets=["API_KEY"]))
    fleet.wait_until(job, "Succeeded")
    assert east.api.list("Secret", fleet.namespace) == []
