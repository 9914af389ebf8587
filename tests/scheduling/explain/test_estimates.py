import random

from dispatcher.formats.scenario import read_scenario
from dispatcher.scheduling.explain import snapshot
from dispatcher.scheduling.explain.snapshot import Snapshot
from dispatcher.scheduling.explain.start_estimates import StartEstimator
from dispatcher.simulation.simulator import Simulation
from tests.support.explain import EVERYONE, Desk, finish, never, random_fleet, random_job
from tests.support.scenarios import as_bytes, cluster, job, nodes, pods
from tests.support.seeds import seeds

EAST = cluster("east", nodes(count=2, cpu=8))
LAST_ARRIVAL = 300
FOR_EVER = 10**8
SEEDS = seeds(range(12))


def simulation(seed):
    chance = random.Random(seed)
    clusters, queues = random_fleet(chance)
    jobs = [
        {**random_job(chance, f"j{n}", limited=0.9), "submit": min(25 * n, LAST_ARRIVAL), "runtime": FOR_EVER}
        for n in range(14)
    ]
    return Simulation(read_scenario(as_bytes({"clusters": clusters, "queues": queues, "jobs": jobs}), "s"))


def test_an_estimate_is_met_when_jobs_run_to_their_limits_and_nothing_new_arrives():
    met = without = 0
    for seed in SEEDS:
        asked = simulation(seed)
        asked.run(LAST_ARRIVAL)
        estimator = StartEstimator(Snapshot(asked.engine.state, LAST_ARRIVAL), never)
        stories = {story.name: story for story in simulation(seed).run(FOR_EVER - 1).jobs}
        for waiting in [each for each in asked.engine.state.jobs.values() if each.state == "Pending"]:
            estimate = finish(estimator.estimate(waiting.id, EVERYONE, LAST_ARRIVAL, never))
            real = [(a.start, a.cluster) for a in stories[waiting.name].attempts[waiting.attempts :]]
            assert (estimate.start, estimate.cluster) == next(iter(real), (None, "")), (seed, waiting.name)
            met, without = met + bool(real), without + (not real)
    assert met > 10 / 3 * len(SEEDS) and without > len(SEEDS) / 3


def test_it_counts_the_jobs_ahead_and_their_grace():
    desk = Desk([EAST])
    desk.put(job("first", pods(count=2, cpu=8), timeLimit=1000, grace=30))
    desk.put(job("second", pods(count=2, cpu=8), timeLimit=2000, grace=10), job("mine", pods(count=2, cpu=8)))
    estimate = desk.why("mine").estimate
    assert (estimate.start, estimate.cluster) == (1 + 1030 + 2010, "east")
    assert estimate.message.startswith("it starts in 50m39s on east")


def test_it_names_the_job_without_a_limit_even_if_that_has_yet_to_start():
    desk = Desk([EAST])
    desk.put(job("first", pods(count=2, cpu=8), timeLimit=1000))
    desk.put(job("endless", pods(count=2, cpu=8)), job("mine", pods(cpu=8)))
    estimate = desk.why("mine").estimate
    assert estimate.start is None
    assert estimate.message == "there is no estimate, since endless (endless), in its way, has no timeLimit"


def test_it_names_what_holds_up_the_job_for_which_the_room_is_reserved():
    desk = Desk([EAST])
    desk.put(job("endless", pods(cpu=8)))
    desk.put(job("large", pods(count=2, cpu=8)), job("mine", pods(cpu=8), preemptible=False))
    assert "kept for large (large), and endless (endless), in" in desk.why("mine").estimate.message


def test_a_simulation_that_is_cut_short_says_how_far_it_got_and_can_go_on():
    desk = Desk([EAST])
    desk.put(job("sweep", pods(count=2, cpu=8), timeLimit=100, grace=0, copies=50))
    estimator, steps = StartEstimator(Snapshot(desk.engine.state, desk.now), never), iter(range(100))
    cut = finish(estimator.estimate("sweep-49", EVERYONE, desk.now, lambda: next(steps) > 9))
    assert cut.start is None and "does not start in the next 16m40s" in cut.message
    assert finish(estimator.estimate("sweep-49", EVERYONE, desk.now, never)).start == 1 + 4900


def test_a_copy_is_of_the_moment_of_its_snapshot_whatever_the_engine_does_next():
    desk = Desk([EAST])
    desk.put(job("sweep", pods(count=2, cpu=8), timeLimit=100, grace=0, copies=3))
    snapshot = Snapshot(desk.engine.state, desk.now)
    desk.engine.cancel("sweep-0", "ada", desk.now)
    desk.step()
    desk.let_go("sweep-0")
    assert desk.state("sweep-1")[0] == "Starting"
    assert finish(StartEstimator(snapshot, never).estimate("sweep-2", EVERYONE, desk.now, never)).start == 201


def test_a_large_fleet_is_copied_only_if_time_limits_can_free_the_room_and_within_bounds(monkeypatch):
    monkeypatch.setattr(snapshot, "_SMALL", 0)
    desk = Desk([EAST])
    desk.put(job("endless", pods(cpu=8)), job("limited", pods(cpu=8), timeLimit=100))
    desk.put(job("large", pods(count=2, cpu=8)), job("small", pods(cpu=8)))
    assert "endless (endless), in its way" in desk.diagnosis("large").estimate.message
    assert desk.diagnosis("small").estimate is None
    monkeypatch.setattr(snapshot, "MOST_JOBS", 3)
    assert "more than 3 jobs are live" in desk.diagnosis("small").estimate.message
