from tests.support.explain import Desk
from tests.support.scenarios import cluster, job, nodes, pods

FLEET = [cluster("c", nodes("old", 2, {"pool": "old"}, gpu=8), nodes("busy", 1, {"pool": "busy"}, gpu=8))]


def waiting_for_old_work():
    desk = Desk(FLEET, [{"name": "a"}, {"name": "b"}, {"name": "c", "guarantee": {"nvidia.com/gpu": 8}}])
    desk.put(job("old", pods(gpu=8, nodeSelector={"pool": "old"}), queue="a", copies=2))
    desk.put(job("pinned", pods(gpu=1, nodeSelector={"pool": "busy"}), queue="c"))
    desk.now = 11_400
    desk.put(job("mine", pods(gpu=8), queue="b"))
    return desk


def test_it_says_when_older_work_can_be_reclaimed():
    [note] = waiting_for_old_work().why("mine").notes
    assert note.endswith("the first protection ends in 1h")


def test_it_says_that_it_counts_on_turnover():
    desk = waiting_for_old_work()
    desk.put(job("small", pods(gpu=1), queue="c", copies=3))
    [note] = desk.why("mine").notes
    assert "jobs keep starting on its nodes" in note


def test_it_says_why_a_queue_that_is_over_its_share_loses_nothing():
    desk = Desk([cluster("c", nodes(gpu=8))], [{"name": "a"}, {"name": "b"}])
    desk.put(job("whole", pods(gpu=8), queue="a"))
    desk.put(job("mine", pods(gpu=1), queue="b"))
    [note] = desk.why("mine").notes
    assert "losing one would leave them with too little" in note
