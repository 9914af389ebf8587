"""A user reads a Kubernetes job's logs while it runs, and after its pods were deleted."""

from tests.support.kubernetes_fleet import work
from tests.support.live import wait_for


def test_a_cancelled_job_is_followed_to_its_last_words_and_keeps_its_tail(fleet, east):
    east.add_nodes("node")
    train = work("train")
    said = {"stand-in/log": "epoch 1\n", "stand-in/last-words": "saved\n"}
    train["spec"]["template"]["metadata"] = {"annotations": said}
    job = fleet.submit(train)
    follower = fleet.start("logs", "-f", job.id)
    wait_for(lambda: follower.output == "epoch 1\n", "the first line")

    fleet.client.cancel(job.id)
    assert follower.wait(30) == 0
    assert (follower.output, follower.log) == ("epoch 1\nsaved\n", "")
    assert east.pods() == []

    later = fleet.run("logs", job.id)
    assert (later.stdout, later.stderr) == ("epoch 1\nsaved\n", "")
