"""Logs from real pods, through a real agent's process, to a reader in the dispatcher."""

import asyncio
import json
import os
import shutil
import signal
import subprocess
import sys
from contextlib import aclosing

import psutil
import pytest

from dispatcher.api.specs import spec_to_proto
from dispatcher.model.errors import Conflict, Invalid, NotFound
from dispatcher.model.logs import MAX_CHUNK_BYTES, MAX_TAIL_LINES, MAX_TAILS, LogQuery
from dispatcher.model.specs import JobSpec, PodSet
from tests.support.assignments import WAIT_FOR_GO
from tests.support.local_clusters import kill_pods
from tests.support.log_reading import Collected, chunks_for, numbered
from tests.support.service import until


class Site:
    def __init__(self, service, folder):
        self.service, self.folder = service, folder
        self.records = folder / "agent" / "clusters" / "east"
        self.agent = None

    async def start_agent(self):
        fleet = self.folder / "fleet.yaml"
        node = {"name": "node", "resources": {"cpu": 1}}
        fleet.write_text(json.dumps({"clusters": [{"name": "east", "nodes": [node]}]}))
        variables = {
            "PATH": os.environ["PATH"],
            "DISPATCHER_HOME": str(self.folder / "agent"),
            "DISPATCHER_ADDRESS": self.service.server.address,
            "DISPATCHER_TOKEN": self.token,
        }
        command = (sys.executable, "-m", "agent", "--cluster", "east", "--local", fleet)
        self.agent = await asyncio.create_subprocess_exec(*command, env=variables, stdin=subprocess.DEVNULL)
        await self.service.admin.has_connected("east")

    async def kill_agent(self):
        self.agent.kill()
        await self.agent.wait()
        await self.service.admin.has_connected()

    async def submit(self, name, script, pods=1, **options):
        workers = PodSet("worker", pods, command=("sh", "-c", script))
        spec = JobSpec(name, (workers,), working_directory=str(self.folder), **options)
        await self.service.admin.submit(spec_to_proto(spec))

    def read(self, job, **query):
        return Collected.from_chunks(chunks_for(self.service, job, LogQuery(**query)))

    def go(self):
        (self.folder / "go").touch()

    async def settled(self, job, state="SUCCEEDED"):
        await self.service.admin.reaches(job, state)
        await until(lambda: not any((self.records / "attempts").iterdir()))


@pytest.fixture
async def site(service, tmp_path):
    site = Site(service, tmp_path)
    site.token = (await service.token("agent", cluster="east")).token
    yield site
    if site.agent and site.agent.returncode is None:
        site.agent.kill()
        await site.agent.wait()
    kill_pods(tmp_path / "agent")


async def test_a_follower_waits_for_a_job_and_gets_every_byte_of_every_attempt(site):
    script = r"echo attempt $DISPATCHER_ATTEMPT; seq 50000; printf '\377\0end'; [ $DISPATCHER_ATTEMPT = 2 ]"
    await site.submit("train", script, retries=1)
    assert (await site.read("train")).notes == ["the job has not started"]
    follower = site.read("train", follow=True, tail=1)
    await site.start_agent()
    await until(lambda: b"end" in follower.logs.get("worker-0", b""))
    first = await site.read("train", follow=True, attempt=1, tail=2)
    assert first.logs == {"worker-0": b"50000\n\xff\0end"}

    await follower
    assert await site.service.admin.state("train") == "SUCCEEDED"
    each = [b"attempt %d\n%b\xff\0end" % (number, numbered(1, 50_000)) for number in (1, 2)]
    assert (follower.logs, follower.notes) == ({"worker-0": b"".join(each)}, [])
    await site.settled("train")
    late = await site.read("train", follow=True)
    assert (late.logs, late.notes) == ({"worker-0": each[1]}, [])


async def test_a_reader_waits_for_an_agent_that_has_yet_to_dial_a_new_leader(site):
    await site.start_agent()
    await site.submit("train", f"echo a; {WAIT_FOR_GO}")
    await site.service.admin.reaches("train", "RUNNING")
    site.agent.send_signal(signal.SIGSTOP)
    await site.service.restart(listen=site.service.server.address)
    reader = site.read("train")
    await site.service.admin.has_connected()
    site.agent.send_signal(signal.SIGCONT)
    assert not any("cannot be reached" in note for note in (await reader).notes)


async def test_a_follower_carries_on_through_restarts_of_the_agent_and_the_dispatcher(site):
    await site.start_agent()
    await site.submit("train", f"echo a; {WAIT_FOR_GO}; echo b; {WAIT_FOR_GO.replace('go', 'on')}; echo c", 2)
    follower = site.read("train", follow=True)
    await follower.has({"worker-0": b"a\n", "worker-1": b"a\n"})

    await site.kill_agent()
    with pytest.raises(Conflict, match="the agent of the cluster 'east' cannot be reached"):
        await site.read("train")
    site.go()
    await site.start_agent()
    await follower.has({"worker-0": b"a\nb\n", "worker-1": b"a\nb\n"})
    await follower.leave()

    await site.kill_agent()
    await site.service.stop()
    (site.folder / "on").touch()
    await until(lambda: len(list(site.records.glob("attempts/*/*.exited.json"))) == 2)
    await site.service.start()
    await site.start_agent()
    rest = await site.read("train", follow=True, after=follower.cursor)
    assert (rest.logs, rest.notes) == ({"worker-0": b"c\n", "worker-1": b"c\n"}, [])
    await site.settled("train")
    assert site.service.sql("SELECT data FROM log_tails") == [(b"a\nb\nc\n",)] * 2


async def test_a_bounded_tail_outlasts_the_files_the_file_store_and_the_agent(site):
    await site.start_agent()
    await site.submit("quiet", "true")
    await site.settled("quiet")
    assert site.service.sql("SELECT * FROM log_tails") == []
    assert (await site.read("quiet")).notes == ["attempt 1 has no output"]

    pods, last = MAX_TAILS + 2, f"worker-{MAX_TAILS + 1}"
    script = f"seq 1000; [ $RANK = {pods - 1} ] || exec sleep 60; {WAIT_FOR_GO}; exit 3"
    await site.submit("gang", script, pods)
    await site.read("gang", follow=True).has(
        {f"worker-{n}": numbered(1, 1000) for n in range(pods)}, leave=True
    )
    site.go()
    await site.settled("gang", "FAILED")
    shutil.rmtree(site.records / "logs")
    whole = await site.read("gang")
    assert (whole.logs, whole.notes) == ({f"worker-{n}": numbered(1, 1000) for n in range(pods)}, [])

    shutil.rmtree(site.service.config.home / "files")
    stored = await site.read("gang")
    tail = numbered(1001 - MAX_TAIL_LINES, 1000)
    assert stored.logs == {f"worker-{n}": tail for n in (*range(MAX_TAILS - 1), pods - 1)}
    assert "no longer has the logs of attempt 1, so this is the stored tail" in stored.chunks[0].note
    assert "only this is kept" in (await site.read("gang", pod=f"worker-{MAX_TAILS}")).notes[0]

    await site.kill_agent()
    stored = await site.read("gang", pod=last, tail=2)
    assert stored.logs == {last: b"999\n1000\n"}
    assert "cannot be reached, so this is the stored tail" in stored.chunks[0].note

    with pytest.raises(NotFound, match=f"no pod 'worker-{pods}'; it has worker-0 to {last}"):
        await site.read("gang", pod=f"worker-{pods}")
    with pytest.raises(NotFound, match="no attempt 2; its last is 1"):
        await site.read("gang", attempt=2, follow=True)
    with pytest.raises(Invalid, match="tail"):
        await site.read("gang", tail=-1)


async def test_a_reader_that_stalls_on_a_huge_log_holds_up_nobody_and_little_memory(site):
    size = 2**32
    await site.start_agent()
    await site.submit("huge", "true")
    await site.settled("huge")
    [file] = site.records.glob("logs/*/worker-0.log")
    os.truncate(file, size)  # sparse, and one line
    agent = psutil.Process(site.agent.pid)
    at_first = agent.io_counters().read_chars

    async with aclosing(chunks_for(site.service, "huge", LogQuery())) as stalled:
        assert (await anext(stalled)).data == bytes(MAX_CHUNK_BYTES)
        await site.submit("other", "echo fine")
        assert (await site.read("other", follow=True)).logs == {"worker-0": b"fine\n"}

        async def agent_has_stopped_reading():
            before = agent.io_counters().read_chars
            await site.read("other")
            return agent.io_counters().read_chars - before < MAX_CHUNK_BYTES

        await until(agent_has_stopped_reading)
        assert agent.io_counters().read_chars - at_first < 3 * 2**20  # with what its pod read
        assert (await anext(stalled)).position == 2 * MAX_CHUNK_BYTES
