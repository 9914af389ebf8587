"""Very many jobs that search for victims in vain."""

import pytest

from dispatcher.model.states import Outcome
from dispatcher.scheduling.actions import preempt
from dispatcher.scheduling.preemption.search_budget import LONGEST_REST, MOST_FAILURES, REST
from tests.support.engine import Bench
from tests.support.scenarios import cluster, job, nodes, pods

HOPELESS = 5 * MOST_FAILURES


@pytest.fixture
def searches(monkeypatch):
    made, choose = [], preempt.choose

    def noted(option, policy, *rest):
        made.append(policy.job.name)
        return choose(option, policy, *rest)

    monkeypatch.setattr(preempt, "choose", noted)
    return made


def crowded(step=-1, **settings):
    """Lower priorities hold enough in all for the hopeless jobs, but on no node that they could use."""
    groups = nodes("big", 2, {"size": "big"}, cpu=8), nodes("small", 1, {"size": "small"}, cpu=2)
    bench = Bench([cluster("c", *groups)], [{"name": "default", **settings}])
    bench.engine.validate = lambda: None  # It would take most of the time.
    big, small = ({"nodeSelector": {"size": size}} for size in ("big", "small"))
    bench.submit(job("pinned", pods(count=2, cpu=5, **big), preemptible=False))
    bench.submit(job("low", pods(count=2, cpu=3, **big)), job("small", pods(cpu=2, **small)))
    bench.submit(
        *(job(f"hopeless-{n}", pods(cpu=f"{4000 + step * n}m"), priority=5) for n in range(HOPELESS)), after=1
    )
    return bench


def run_until_idle(bench):
    while (wakeup := bench.engine.next_wakeup()) is not None and wakeup <= bench.now + REST:
        bench.step(wakeup - bench.now)
        assert bench.now < 50, "it never comes to rest"


def test_each_searches_in_its_turn_a_few_at_a_time_and_then_the_engine_rests(searches):
    bench = crowded()
    bench.step(REST / 2)
    assert len(searches) == 2 * MOST_FAILURES  # as many new jobs as others
    run_until_idle(bench)
    assert len(set(searches)) == HOPELESS
    assert not bench.decisions("evict")


def test_a_job_that_finds_no_victims_spares_the_larger_ones_of_its_queue_their_search(searches):
    run_until_idle(crowded(step=1))
    assert searches == ["hopeless-0"]


def keep_ending(bench, seconds):
    """A job that needs no CPU ends every ten seconds."""
    for _ in range(seconds // 10):
        name = f"short-{bench.now}"
        bench.submit(job(name, pods(), preemptible=False), after=5)
        bench.now += 5
        bench.report(name, gone=True, outcome=Outcome.SUCCEEDED)


def test_while_jobs_keep_ending_searches_are_rare_but_a_new_job_does_not_wait(searches):
    bench = crowded()
    keep_ending(bench, 150)
    searches.clear()
    keep_ending(bench, 80)
    assert len(searches) <= MOST_FAILURES
    bench.submit(job("new", pods(cpu=2, nodeSelector={"size": "small"}), priority=9))
    assert bench.state("new") == ("Pending", "WaitingForVictims")


def test_while_jobs_keep_ending_the_first_in_line_still_preempts_soon_after_a_protection_ends():
    bench = crowded(step=1, minRuntime=120)
    bench.submit(job("first", pods(cpu=2, nodeSelector={"size": "small"}), priority=9))
    while not bench.decisions("evict"):
        keep_ending(bench, 20)
        assert bench.now <= 120 + LONGEST_REST + 20
    assert bench.now >= 120


@pytest.mark.parametrize("lifts_at", [20, 22, 25, 27])
def test_the_last_in_line_preempts_once_time_lifts_a_protection_wherever_the_round_stands(lifts_at):
    bench = crowded(minRuntime=lifts_at)
    bench.submit(job("last", pods(cpu=2, nodeSelector={"size": "small"}), priority=1))
    run_until_idle(bench)
    bench.submit(job("stirs", pods(cpu=99)), after=19 - bench.now)
    while bench.state("last") != ("Pending", "WaitingForVictims"):
        bench.step(bench.engine.next_wakeup() - bench.now)
        assert bench.now <= lifts_at + 2 * (1 + HOPELESS // MOST_FAILURES) * REST
    assert bench.now >= lifts_at


def test_a_round_that_ends_in_a_long_rest_asks_for_no_wakeup_in_the_past():
    bench = crowded()
    keep_ending(bench, 30)
    for _ in range(40):
        if (wakeup := bench.engine.next_wakeup()) is not None:
            assert wakeup > bench.now
            bench.step(wakeup - bench.now)
