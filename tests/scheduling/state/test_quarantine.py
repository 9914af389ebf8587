"""A node that fails work which runs well elsewhere costs few jobs, and broken work costs no node."""

import random
from itertools import pairwise

import pytest

from dispatcher.formats.scenario import read_scenario
from dispatcher.model.node_records import Cordon
from dispatcher.model.states import JobState, Outcome, Reason
from dispatcher.scheduling.cache.deadlines import backoff
from dispatcher.simulation.simulator import Simulation
from tests.support.explain import Desk
from tests.support.scenarios import as_bytes, cluster, job, nodes, pods


def play(groups, jobs, broken=(), **fault):
    """Returns the finished jobs, and the nodes that were ever quarantined."""
    events = [{"at": 0, "cluster": "lab", "node": name, "action": "break", **fault} for name in broken]
    scenario = {"clusters": [cluster("lab", *groups)], "jobs": jobs, "events": events}
    simulation = Simulation(read_scenario(as_bytes(scenario), "scenario"))
    timeline = simulation.run()
    simulation.engine.validate()
    return timeline, {span.node for span in timeline.quarantines}


def sweep(name="s", copies=40, **fields):
    return job(name, pods(gpu=1), copies=copies, **fields)


def failed(timeline):
    assert all(each.state.final for each in timeline.jobs)
    return sum(each.state is JobState.FAILED for each in timeline.jobs)


@pytest.mark.parametrize(("runtime", "fails_after"), [(1, 0), (60, 2), (3600, 200), (36_000, 1800)])
@pytest.mark.parametrize(("gpus", "gpu"), [(1, None), (3, None), (8, None), (4, 2)])
def test_one_bad_node_of_three_costs_at_most_8_of_40_copies(gpus, gpu, runtime, fails_after):
    timeline, quarantined = play(
        [nodes(count=3, gpu=gpus)], [sweep(runtime=runtime)], ["n-0"], failAfter=fails_after, gpu=gpu
    )
    assert (3 <= failed(timeline) <= 8, quarantined) == (True, {"n-0"})


def test_a_larger_node_costs_only_the_copies_that_it_took_at_first():
    timeline, quarantined = play([nodes(count=3, gpu=12)], [sweep(copies=100, runtime=600)], ["n-0"])
    assert (failed(timeline), quarantined) == (12, {"n-0"})


@pytest.mark.parametrize(("start", "most"), [(0, 8), (35, 8), (45, 16), (56, 16)])
@pytest.mark.parametrize("runtime", [5, 3600])
def test_jobs_that_a_loop_submits_one_by_one_are_a_sweep(start, most, runtime):
    """A loop that runs into the next minute makes two sweeps."""
    jobs = [job(f"lr0.{n}", pods(gpu=1), runtime=runtime, submit=start + n / 2) for n in range(40)]
    timeline, quarantined = play([nodes(count=3, gpu=4)], jobs, ["n-0"], failAfter=1)
    assert (failed(timeline) <= most, quarantined) == (True, {"n-0"})


def lone_jobs(count, people=1, **fields):
    return [
        job(f"j{n}x", pods(gpu=1), runtime=10, submit=1 + 70 * n, user=f"u{n % people}", **fields)
        for n in range(count)
    ]


def test_a_node_that_failed_its_latest_jobs_is_tried_last():
    timeline, quarantined = play([nodes(count=3, gpu=1)], lone_jobs(10), ["n-0"])
    assert (failed(timeline), quarantined) == (3, set())


def test_but_no_job_goes_to_a_dearer_cluster_for_that():
    clusters = [cluster("lab", nodes(gpu=1)), cluster("cloud", nodes(gpu=1)) | {"cost": 5}]
    scenario = {"clusters": clusters, "jobs": lone_jobs(5, fail=True)}
    timeline = Simulation(read_scenario(as_bytes(scenario), "scenario")).run()
    assert {each.attempts[0].cluster for each in timeline.jobs} == {"lab"}


@pytest.mark.parametrize(("people", "expected"), [(2, set()), (3, {"n-2"})])
def test_the_only_free_node_is_quarantined_if_it_fails_many_peoples_jobs(people, expected):
    busy = job("busy", pods(count=2, gpu=1), runtime=900)
    timeline, quarantined = play([nodes(count=3, gpu=1)], [busy, *lone_jobs(12, people)], ["n-2"])
    assert (failed(timeline), quarantined) == (6 if expected else 12, expected)


def test_many_peoples_jobs_that_fail_everywhere_cost_no_node():
    assert play([nodes(count=3, gpu=1)], lone_jobs(30, people=5, fail=True))[1] == set()


@pytest.mark.parametrize(("others", "longest"), [(0, 0), (2, 35)])
def test_a_job_with_a_bug_waits_only_briefly_between_its_retries(others, longest):
    busy = [job(f"busy{n}x", pods(gpu=1), runtime=9000) for n in range(others)]
    jobs = [*busy, job("bug", pods(gpu=1), runtime=1, retries=6, fail=True, submit=1)]
    attempts = play([nodes(count=others + 1, gpu=1)], jobs)[0].jobs[-1].attempts
    waits = [after.start - before.end - backoff(n) for n, (before, after) in enumerate(pairwise(attempts), 1)]
    assert len(waits) == 6 and max(waits) <= longest


def test_a_sweep_with_a_bug_never_waits_on_a_fleet_of_one_node():
    timeline, _ = play([nodes(gpu=1)], [sweep(runtime=1, fail=True)])
    assert timeline.jobs[-1].attempts[0].start == 39


@pytest.mark.parametrize("gpus", [1, 4])
def test_with_one_retry_it_costs_none(gpus):
    timeline, _ = play([nodes(count=3, gpu=gpus)], [sweep(runtime=600, retries=1)], ["n-0"], failAfter=20)
    assert failed(timeline) == 0


def test_two_bad_nodes_do_not_excuse_each_other():
    timeline, quarantined = play([nodes(count=6, gpu=4)], [sweep(runtime=3600)], ["n-0", "n-3"])
    assert (failed(timeline), quarantined) == (8, {"n-0", "n-3"})


def test_a_sweep_waits_for_busy_nodes_rather_than_burn_on_the_only_free_one():
    jobs = [job("busy", pods(count=2, gpu=1), runtime=300), sweep(runtime=10, submit=1)]
    timeline, quarantined = play([nodes(count=3, gpu=1)], jobs, ["n-2"])
    assert (failed(timeline) <= 8, quarantined) == (True, {"n-2"})


def test_the_retries_of_unrelated_jobs_are_evidence_too():
    jobs = [job(name, pods(gpu=1), runtime=10, retries=1, submit=100 * n) for n, name in enumerate("abcdef")]
    timeline, quarantined = play([nodes(count=3, gpu=1)], jobs, ["n-0"])
    assert ([len(each.attempts) for each in timeline.jobs], quarantined) == ([2, 2, 2, 1, 1, 1], {"n-0"})


@pytest.mark.parametrize(("count", "gpus"), [(1, 4), (2, 1), (3, 4), (20, 2)])
def test_a_sweep_that_fails_everywhere_costs_no_node(count, gpus):
    whole_fleet = job("next", pods(count=count, gpu=gpus), runtime=1, priority=-1)
    jobs = [sweep(copies=80, runtime=10, fail=True), whole_fleet]
    timeline, quarantined = play([nodes(count=count, gpu=gpus)], jobs)
    assert (failed(timeline), quarantined) == (80, set())
    assert timeline.jobs[-1].attempts[0].start <= 10 * (80 / count / gpus + 2)


def test_good_work_elsewhere_is_no_evidence_against_the_node_that_a_broken_sweep_gets():
    jobs = [sweep("good", 2, runtime=9000), sweep("broken", submit=100, runtime=1, fail=True)]
    timeline, quarantined = play(
        [nodes(count=3, gpu=1)], [*jobs, job("next", pods(gpu=1), runtime=1, submit=101)]
    )
    assert (failed(timeline), quarantined) == (40, set())
    assert timeline.jobs[-1].attempts[0].start < 1500


@pytest.mark.parametrize("rate", [0.1, 0.5])
def test_a_sweep_of_which_some_copies_fail_costs_no_node(rate):
    chance = random.Random(0)
    fails = [chance.random() < rate for _ in range(120)]
    jobs = [
        job(f"s-{n}", pods(gpu=1), fail=fail, runtime=chance.uniform(1, 5) * (1 if fail else 200))
        for n, fail in enumerate(fails)
    ]
    assert play([nodes(count=4, gpu=2)], jobs)[1] == set()


class Lab(Desk):
    def __init__(self, count=3, queues=()):
        super().__init__(
            [cluster("lab", *(nodes(f"n{n}", labels={"n": str(n)}, cpu=1) for n in range(count)))], queues
        )

    def end(self, name, outcome):
        reason = Reason.POD_FAILED if outcome is Outcome.FAILED else None
        self.report(name, running=True, gone=True, outcome=outcome, reason=reason)

    def run(self, name, bad, copies=12, **fields):
        """Runs a sweep to its end. The pods on the `bad` nodes fail before any other succeeds."""
        self.put(job(name, pods(cpu=1), copies=copies, **fields))
        while any(each.startswith(f"{name}-") for each in self.engine.state.jobs):
            where = {job_id: self.node_of(job_id) for job_id in self.engine.state.allocation_of}
            first = min(where, key=lambda job_id: (where[job_id] not in bad, where[job_id]))
            self.end(first, Outcome.FAILED if where[first] in bad else Outcome.SUCCEEDED)

    def node_of(self, name):
        return self.attempt(name).pods[0].node.removesuffix("-0")

    def statuses(self):
        return self.engine.node_statuses("lab", range(99), self.now)

    def quarantined(self):
        return [each.name.removesuffix("-0") for each in self.statuses() if each.state == "quarantined"]


def test_a_node_is_tried_again_after_ever_longer_times_until_it_works():
    lab, lengths = Lab(), []
    for number in range(3):
        lab.run(f"sweep{number}", bad=["n0"])
        lengths.append(lab.statuses()[0].quarantined_until - lab.now)
        lab.restart()
        lab.connect("lab")
        assert lab.quarantined() == ["n0"]
        lab.step(lab.engine.next_wakeup() - lab.now)
        assert lab.quarantined() == []
    assert lengths == [600, 1800, 5400]
    assert sum(row.state is JobState.FAILED for row in lab.rows.jobs.values()) == 3 + 1 + 1
    lab.run("repaired", bad=[], copies=20)
    assert not any(lab.rows.node_records.values()) and not any(lab.rows.sweep_tallies.values())


def test_a_job_that_fits_only_with_a_quarantined_node_runs_there_and_others_are_told_why_not():
    lab = Lab()
    lab.run("sweep", bad=["n0"])
    lab.put(job("gang", pods(count=3, cpu=1)))
    assert lab.job("gang").state is JobState.RUNNING
    lab.end("gang", Outcome.SUCCEEDED)
    lab.put(job("elastic", pods(count=3, min=2, cpu=1)))
    lab.put(job("other", pods(cpu=1)))
    assert (len(lab.attempt("elastic").pods), lab.state("other")[1]) == (2, Reason.NO_ROOM)
    why = lab.why("other")
    assert (
        "node n0-0 of lab is left out, since it is quarantined for another 9m57s: 3 of its" in why.notes[-1]
    )
    assert "in 9m57s" in why.estimate.message
    lab.put(job("pinned", pods(cpu=1, nodeSelector={"n": "0"})))
    assert lab.node_of("pinned") == "n0"


def test_a_guarantee_is_met_on_the_nodes_that_are_left():
    lab = Lab(queues=[{"name": "owner", "guarantee": {"cpu": 1}}])
    lab.run("sweep", bad=["n0"])
    lab.put(job("borrower", pods(cpu=1), copies=2))
    lab.put(job("mine", pods(cpu=1), queue="owner"))
    assert (lab.state("mine")[1], lab.queue("default").deserved["cpu"]) == (Reason.WAITING_FOR_VICTIMS, 1000)


def test_uncordon_ends_a_quarantine_and_forgets_the_failures():
    lab = Lab()
    lab.run("sweep", bad=["n0"])
    lab.engine.uncordon_node(("lab", "n0-0"), Cordon("admin"), lab.now)
    lab.put(job("a", pods(cpu=1)))
    assert lab.node_of("a") == "n0"
    lab.end("a", Outcome.FAILED)
    assert lab.quarantined() == []


def test_a_node_is_cleared_when_the_work_turns_out_to_fail_elsewhere_too():
    lab = Lab()
    lab.put(job("s", pods(cpu=1), copies=8))
    for name in ("s-0", "s-3", "s-4"):
        lab.end(name, Outcome.FAILED)
    lab.step(30)
    assert lab.quarantined() == ["n0"]
    lab.end("s-1", Outcome.FAILED)
    assert (lab.quarantined(), "n0" in {lab.node_of("s-5"), lab.node_of("s-6")}) == ([], True)
    assert "fails elsewhere too" in lab.decisions("unquarantine")[0].message


def test_one_user_takes_out_two_nodes_at_most_and_everyone_a_third():
    lab = Lab(count=9)
    for number in range(4):
        lab.run(f"ada{number}", bad=[f"n{number}"], user="ada", copies=14)
    assert lab.quarantined() == ["n0", "n1"]
    assert "it takes no more of 1 sweep that failed there" in lab.statuses()[3].message
    for number in range(4, 6):
        lab.run(f"bob{number}", bad=[f"n{number}"], user="bob", copies=14)
    assert lab.quarantined() == ["n0", "n1", "n4"]


def test_a_node_that_idles_for_a_suspect_sweep_says_so_and_an_admin_can_end_the_wait():
    lab = Lab(count=2)
    lab.put(job("busy", pods(cpu=1)))
    lab.put(job("s", pods(cpu=1), copies=5))
    for number in range(3):
        lab.end(f"s-{number}", Outcome.FAILED)
    assert "it takes no more of 1 sweep that failed there, to see whether" in lab.statuses()[1].message
    assert "`dispatcher uncordon lab --node n1-0`" in lab.why("s-3").notes[-1]
    lab.engine.uncordon_node(("lab", "n1-0"), Cordon("admin"), lab.now)
    lab.step(0)
    assert lab.node_of("s-3") == "n1"


def test_a_job_that_joins_a_suspect_sweep_after_a_restart_keeps_off_too():
    lab = Lab(count=2)
    lab.put(job("busy", pods(cpu=1)))
    for name in ("run1", "run2", "run3"):
        lab.put(job(name, pods(cpu=1)))
        lab.end(name, Outcome.FAILED)
    lab.restart()
    lab.connect("lab")
    lab.put(job("run4", pods(cpu=1)))
    lab.put(job("run5", pods(cpu="500m")))
    assert (lab.state("run4")[1], lab.node_of("run5")) == (Reason.NO_ROOM, "n1")


def test_failures_are_shown_against_a_node_only_if_others_do_not_share_them():
    lab = Lab()
    for name in "abc":
        lab.put(job(name, pods(cpu=1)))
        lab.end(name, Outcome.FAILED)
    assert lab.statuses()[0].message == "its last 3 jobs failed, so it is tried last (see job c)"
    lab.run("broken", bad=["n0", "n1", "n2"], copies=20)
    assert [each.message for each in lab.statuses()] == ["", "", ""]
