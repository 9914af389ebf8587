"""The worked examples of the pages on shares and preemption, read from those pages."""

import re

import pytest

from tests.support.manual import read
from tests.support.scenarios import GPU, Played, cluster, job, nodes, pods

SHARES, PREEMPTION = read("docs/concepts/shares.md"), read("docs/concepts/preemption.md")


def test_the_example_of_shares():
    rows = re.findall(r"^\| (\w+) \| (\d+) \| (\d+) \| (\d+) \| (\d+) \|", SHARES, re.MULTILINE)
    queues = [
        {"name": name, "weight": int(weight), "guarantee": {GPU: least}} for name, weight, least, *_ in rows
    ]
    jobs = [job(name, pods(gpu=1), queue=name, copies=int(demand)) for name, _, _, demand, _ in rows]
    played = Played([cluster("c", nodes(gpu=100))], jobs, queues, until=1)
    assert len(rows) == 4
    for name, *_, deserved in rows:
        assert played.queue(name).deserved[GPU] == played.running(name) == int(deserved)


@pytest.mark.parametrize(
    ("row", "speech", "vision"),
    [(0, {}, {}), (1, {"reclaimFreelyFor": "30d"}, {}), (2, {}, {"guarantee": {GPU: 4}})],
)
def test_the_example_of_preemption(row, speech, vision):
    hours, minutes = re.findall(r"\| (\d):(\d\d) \|", PREEMPTION)[row]
    jobs = [
        job("speech", pods(gpu=4), queue="speech", copies=2, runtime="1d"),
        job("vision", pods(gpu=4), queue="vision", submit="2h10m"),
    ]
    played = Played(
        [cluster("c", nodes(gpu=8))], jobs, [{"name": "speech", **speech}, {"name": "vision", **vision}]
    )
    assert played.start("vision") == int(hours) * 3600 + int(minutes) * 60
