"""Logs through a real API server, and the tails that are taken before pods are deleted."""

import select
import socket

import pytest

from agent.kubernetes.logs import archive, reader, source
from dispatcher.model.logs import MAX_TAIL_LINES
from tests.support.assignments import until
from tests.support.kubernetes_agent import batch, job_file
from tests.support.log_reading import Collected, numbered


@pytest.fixture(autouse=True)
def patience(monkeypatch):
    """Otherwise a slow machine would lose output, as the agent waits only a moment for it."""
    monkeypatch.setattr(source, "_HOLD_SECONDS", 30)
    monkeypatch.setattr(source, "_FINAL_OUTPUT_SECONDS", 30)


def read(job, **request):
    return Collected.from_backend(job.cluster.backend, job.attempt, **request)


def prints(**annotations):
    """Returns the fields of a pod set whose pods print the given output."""
    marks = {f"stand-in/{key.replace('_', '-')}": value for key, value in annotations.items()}
    spec = {"containers": [{"name": "main", "image": "work"}]}
    return {"name": "worker", "template": {"metadata": {"annotations": marks}, "spec": spec}}


async def tails(job):
    return {tail.pod: tail for tail in await job.cluster.backend.logs.tails(job.attempt)}


async def whole(job):
    found = {}
    async for segment in job.cluster.backend.logs.segments(job.attempt):
        found[segment.pod] = found.get(segment.pod, b"") + b"".join(
            line for line, _ in segment.lines_after(0)
        )
    return found


async def test_running_pods_are_read_by_pod_by_tail_and_from_a_position(cluster):
    job = await cluster.start({"name": "train", "podSets": [prints(log="a\nb\nc\n") | {"count": 2}]})
    await job.running()

    everything = await read(job)
    assert everything.whole and everything.logs == {"worker-0": b"a\nb\nc\n", "worker-1": b"a\nb\nc\n"}
    assert (await read(job, pod="worker-1", tail=2)).logs == {"worker-1": b"b\nc\n"}

    resumed = read(job, after=everything.positions, follow=True)
    cluster.kubelet.tell(job.pod(0), log="a\nb\nc\nd\n")
    await resumed.has({"worker-0": b"d\n"})
    assert await tails(job) == {}

    # What a pod says during its grace reaches both a follower and the tail.
    cluster.kubelet.tell(job.pod(1), last_words="saved\n")
    await job.stop()
    await resumed
    assert resumed.whole and not resumed.notes
    assert resumed.logs == {"worker-0": b"d\n", "worker-1": b"saved\n"}
    kept = await tails(job)
    assert (kept["worker-1"].data, kept["worker-1"].cut) == (b"a\nb\nc\nsaved\n", False)
    assert kept["worker-1"].lines_after(everything.positions["worker-1"]) == [b"saved\n"]
    assert not (await read(job)).whole
    assert await whole(job) == {}  # The tails hold all of it.


async def test_a_follower_gets_all_of_a_job_that_ends_at_once(cluster):
    text = numbered(1, 5_000)
    job = await cluster.start({"name": "train", "podSets": [prints(log=text.decode(), exit_code="0")]})
    follower = await read(job, follow=True)

    assert follower.whole and follower.logs == {"worker-0": text}
    tail = (await tails(job))["worker-0"]
    assert tail.cut and tail.data == numbered(5_001 - MAX_TAIL_LINES, 5_000)
    assert await whole(job) == {"worker-0": text}


async def test_what_the_kubelet_rotates_away_is_in_the_whole_log(cluster, monkeypatch):
    monkeypatch.setattr(archive, "_FOLLOW_AFTER_SECONDS", 0.05)
    text = numbered(1, 1_000)
    job = await cluster.start({"name": "train", "podSets": [prints(log=text.decode())]})
    await job.running()
    await until(
        lambda: (
            sum(kept.lines for kept in job.cluster.backend._logs_of(job.attempt)._archive._logs.values())
            == 1_000
        )
    )
    cluster.kubelet.tell(job.pod(0), log="")
    await job.stop()
    assert await whole(job) == {"worker-0": text}


async def test_a_large_gang_keeps_its_failed_pod_s_tail_and_is_followed_in_part(cluster, monkeypatch):
    monkeypatch.setattr(source, "MAX_TAILS", 2)
    monkeypatch.setattr(reader, "_MAX_FOLLOWED", 2)
    job = await cluster.start({"name": "train", "podSets": [prints(log="hello\n") | {"count": 4}]})
    await job.placed()
    await job.running()
    follower = read(job, follow=True)
    await follower.has({"worker-0": b"hello\n", "worker-1": b"hello\n"})

    job.finish(3, code=1, last_words="broken\n")
    await job.gone()
    kept = await tails(job)
    assert {pod: tail.data for pod, tail in kept.items()} == {
        "worker-3": b"hello\nbroken\n",
        "worker-0": b"hello\n",
    }
    await follower
    assert not follower.whole and ["too many" in note for note in follower.notes] == [True]


async def test_each_container_of_a_controller_s_pod_has_a_log_of_its_own(cluster):
    work = batch()
    pod = work["spec"]["template"]
    pod["spec"]["containers"].append({"name": "proxy", "image": "proxy"})
    pod["metadata"] = {"annotations": {"stand-in/log": "work\n", "stand-in/log.proxy": "listening\n"}}
    job = await cluster.start(work)
    await job.running()
    name, main = job.assignment.pods[0].name, pod["spec"]["containers"][0]["name"]

    assert (await read(job, pod=name)).logs == {f"{name}/{main}": b"work\n", f"{name}/proxy": b"listening\n"}
    assert (await read(job, pod=f"{name}/proxy")).logs == {f"{name}/proxy": b"listening\n"}


async def test_a_follower_goes_on_into_the_pod_that_replaces_one(cluster):
    job = await cluster.start(batch(backoffLimit=0, completions=2, parallelism=1))
    await job.running()
    name, first = job.assignment.pods[0].name, job.pod(0)
    follower = read(job, follow=True)
    job.finish(0, last_words="first\n")
    await follower.has({name: b"first\n"})
    await job.until(lambda: (pod := job.pod(0)) and pod["metadata"]["uid"] != first["metadata"]["uid"])
    job.finish(0, last_words="second\n")

    await follower
    assert follower.whole and follower.logs == {name: b"first\nsecond\n"}


async def test_a_kubelet_that_does_not_answer_cannot_keep_a_job_from_ending(cluster, monkeypatch):
    monkeypatch.setattr(source, "_HOLD_SECONDS", 0.2)
    monkeypatch.setattr(source, "_FINAL_OUTPUT_SECONDS", 0.1)
    job = await cluster.start(job_file())
    await job.running()
    node = cluster.api.get("Node", job.pod(0)["spec"]["nodeName"])
    with socket.create_server(("127.0.0.1", 0)) as silent:
        cluster.api.set_status(
            node, {"daemonEndpoints": {"kubeletEndpoint": {"Port": silent.getsockname()[1]}}}
        )
        reader = read(job)
        await until(lambda: select.select([silent], [], [], 0)[0])  # A later read would find no pod.
        await job.stop()
        assert await tails(job) == {}
    await reader
    assert not reader.whole and reader.notes[0].startswith("cannot read the log of worker-0")
