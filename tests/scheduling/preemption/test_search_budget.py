"""Very many jobs that search for victims in vain."""

import pytest

from dispatcher.scheduling.actions import preempt
from dispatcher.scheduling.preemption.search_budget import MOST_FAILURES, REST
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


def crowded(**settings):
    """Lower priorities hold enough in all for the hopeless jobs, but on no node that they could use."""
    groups = nodes("big", 2, {"size": "big"}, cpu=8), nodes("small", 1, {"size": "small"}, cpu=2)
    bench = Bench([cluster("c", *groups)], [{"name": "default", **settings}])
    big, small = ({"nodeSelector": {"size": size}} for size in ("big", "small"))
    bench.submit(job("pinned", pods(count=2, cpu=5, **big), preemptible=False))
    bench.submit(job("low", pods(count=2, cpu=3, **big)), job("small", pods(cpu=2, **small)))
    bench.submit(
        *(job(f"hopeless-{n}", pods(cpu=f"{4000 + n}m"), priority=5) for n in range(HOPELESS)), after=1
    )
    return bench


def run_until_idle(bench):
    while (wakeup := bench.engine.next_wakeup()) is not None and wakeup <= bench.now + REST:
        bench.step(wakeup - bench.now)
        assert bench.now < 50, "it never comes to rest"


def test_each_searches_in_its_turn_a_few_at_a_time_and_then_the_engine_rests(searches):
    bench = crowded()
    assert len(searches) == MOST_FAILURES
    bench.step(REST / 2)
    assert len(searches) <= 2 * MOST_FAILURES
    run_until_idle(bench)
    assert len(set(searches)) == HOPELESS
    assert not bench.decisions("evict")


def test_a_new_job_does_not_wait_for_the_round():
    bench = crowded()
    run_until_idle(bench)
    bench.submit(job("new", pods(cpu=2, nodeSelector={"size": "small"}), priority=1), after=REST)
    assert bench.state("new") == ("Pending", "WaitingForVictims")


@pytest.mark.parametrize("lifts_at", range(20, 28))
def test_the_last_in_line_preempts_once_time_lifts_a_protection_wherever_the_round_stands(lifts_at):
    bench = crowded(minRuntime=lifts_at)
    bench.submit(job("last", pods(cpu=2, nodeSelector={"size": "small"}), priority=1))
    run_until_idle(bench)
    bench.submit(job("stirs", pods(cpu=99)), after=19 - bench.now)
    while bench.state("last") != ("Pending", "WaitingForVictims"):
        bench.step(bench.engine.next_wakeup() - bench.now)
        assert bench.now <= lifts_at + 2 * (1 + HOPELESS // MOST_FAILURES) * REST
    assert bench.now >= lifts_at
