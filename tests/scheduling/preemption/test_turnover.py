"""A claimant needs a whole node, and old jobs of another queue hold the only ones that could be emptied."""

import pytest

from dispatcher.scheduling.preemption.turnover import LONGEST_AFTER_RESERVING
from tests.support.scenarios import GPU, Played, cluster, job, nodes, pods

FLEET = [cluster("c", nodes("old", 3, {"pool": "old"}, gpu=8), nodes("busy", 1, {"pool": "busy"}, gpu=10))]
QUEUES = [{"name": "a"}, {"name": "b"}, {"name": "c", "guarantee": {GPU: 10}}]
ARRIVAL = 30_600
BY_AGE = ARRIVAL + 10_000  # The victims have then run for ten minutes plus four times the wait.


def start_of_claimant(stream, selector):
    jobs = [
        job("old", pods(gpu=8, nodeSelector={"pool": "old"}), queue="a", copies=3, runtime=900_000),
        job(
            "pinned",
            pods(gpu=5, nodeSelector={"pool": "busy"}),
            queue="c",
            runtime=900_000,
            preemptible=False,
        ),
        job("claimant", pods(gpu=8, **selector), queue="b", submit=ARRIVAL),
        job("stream", pods(gpu=1), queue="c", submit=ARRIVAL + 1, every=2000, runtime=9000, copies=stream),
    ]
    return Played(FLEET, jobs, QUEUES, until=200_000).start("claimant")


@pytest.mark.parametrize(
    ("stream", "start"),
    [(2, BY_AGE), (5, ARRIVAL + 1 + 4000 + 9000), (50, ARRIVAL + LONGEST_AFTER_RESERVING)],
)
def test_older_work_is_spared_while_jobs_keep_starting_but_not_for_ever(stream, start):
    assert start_of_claimant(stream, {}) == start


def test_starts_on_nodes_that_the_claimant_cannot_use_do_not_count():
    assert start_of_claimant(50, {"nodeSelector": {"pool": "old"}}) == BY_AGE
