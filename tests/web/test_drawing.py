"""The node map, and the queues' history and its chart."""

import math
from types import SimpleNamespace

import numpy as np

from dispatcher.model.fleet import QueueSpec
from dispatcher.model.nodes import Node
from dispatcher.model.resources import NOTHING, Resources
from dispatcher.scheduling.placement.node_table import NodeRoom
from dispatcher.web import queue_history as history_module
from dispatcher.web.display.charts import chart_of
from dispatcher.web.display.room import node_map
from dispatcher.web.queue_history import POINTS, QueueHistory, Series


def room(available, gpus, unusable=()):
    """Each node has 10 of `cpu`, and its `gpu` is free."""
    nodes = [Node(f"n{n}", NOTHING, usable=n not in unusable) for n in range(len(available))]
    return NodeRoom(nodes, ["cpu", "gpu"], np.array([[10] * len(nodes), gpus]), np.array([available, gpus]))


def squares(drawn):
    return {shade: path.count("M") for shade, path in drawn.paths.items()}


def queue(name, allocated, deserved):
    cpu = Resources({"cpu": 1})
    return SimpleNamespace(spec=QueueSpec(name), allocated=cpu * allocated, deserved=cpu * deserved)


def test_a_node_is_shaded_by_its_fullest_resource_or_the_chosen_one():
    nodes = room([10, 9, 5, 0, 0], gpus=[0, 0, 8, 8, 8], unusable={4})
    assert squares(node_map(nodes, "", 9)) == {
        "load-0": 1,
        "load-1": 1,
        "load-2": 1,
        "load-4": 1,
        "unusable": 1,
    }
    assert squares(node_map(nodes, "gpu", 9)) == {"lacking": 2, "load-0": 2, "unusable": 1}


def test_too_many_nodes_share_squares():
    drawn = node_map(room([0, 10] * 5000 + [0], gpus=[0] * 10_001, unusable={0}), "", 1001, large=True)
    assert (drawn.nodes_in_square, squares(drawn)) == (10, {"load-2": 1000, "load-4": 1})
    assert [drawn.titles[n][2] for n in (0, 1, -1)] == [
        "n0 to n9: 44% used",
        "n10 to n19: 50% used",
        "n10000: 100% used",
    ]


def test_history_keeps_means_and_gaps_and_only_its_span():
    history = QueueHistory(0)
    for now, allocated in [(1, 2), (6, 4), (16, 9)]:
        history.add(now, [queue("a", allocated, 5)])
    times, allocated, deserved = history.series("a", "cpu", "15m", now=21)
    assert times == [0, 5, 10, 15]
    np.testing.assert_equal([allocated, deserved], [[2, 4, math.nan, 9], [5, 5, math.nan, 5]])
    assert history.series("a", "cpu", "3h", now=21) == ([0], [5], [5])

    history.add(901, [queue("a", 7, 5)])
    times, allocated, _ = history.series("a", "cpu", "15m", now=901)
    assert (len(times), allocated[0], allocated[-1]) == (POINTS, 4, 7)


def test_history_is_bounded_and_a_deleted_queue_makes_room(monkeypatch):
    monkeypatch.setattr(history_module, "MAX_SERIES", 1)
    history = QueueHistory(0)
    history.add(1, [queue("a", 1, 1), queue("b", 2, 2)])
    assert history.series("b", "cpu", "15m", now=1) is None
    history.add(6, [queue("b", 2, 2)])
    assert history.series("b", "cpu", "15m", now=6).allocated == [0, 2]


def test_a_chart_leaves_a_gap_where_nothing_was_sampled():
    chart = chart_of(Series([0, 10, 20, 30], [4, 2, math.nan, 0], [4, 4, math.nan, 4]), now=40)
    assert chart.allocated == "M0,4H250V52H500M750,100H1000"
    assert chart.deserved == "M0,4H500M750,4H1000"
    assert (chart.highest, chart.seconds) == (4, 40)
