"""Whole logs in the store, and how retention frees all that is there."""

import asyncio
import threading
from functools import partial

from dispatcher.model.files import digest_of
from dispatcher.server.files.cleanup import FileCleaner
from dispatcher.server.files.objects import FolderStore
from dispatcher.store.queries.retention import prune
from tests.support.file_fleet import script_job, tree
from tests.support.service import PATIENCE


def numbers(first, last):
    return "".join(f"{number}\n" for number in range(first, last + 1))


def stored_files(fleet):
    return [path for path in fleet.store.rglob("*") if path.is_file()]


async def prune_all(fleet):
    await fleet.service.server.leader.write(partial(prune, finished_before=2**40, most=100))


async def test_whole_logs_outlast_their_cluster(fleet):
    cluster = await fleet.agent()
    short = await fleet.run(script_job("echo short"))
    await cluster.gone_from_disk()
    assert stored_files(fleet) == []  # Its tail holds all of it.
    job = await fleet.run(script_job("seq 200000; printf end"))
    await cluster.gone_from_disk()
    await fleet.stop_agent()
    await fleet.service.admin.has_connected()

    for each, text in ((short, "short\n"), (job, numbers(1, 200_000) + "end")):
        assert [chunk.note async for chunk in fleet.client.logs(each) if chunk.note] == []
        assert await fleet.log(each) == text
    assert await fleet.log(job, tail=100_001) == numbers(100_001, 200_000) + "end"
    assert await fleet.log(job, tail=0) == ""
    resumed = fleet.service.admin.ReadLogs(job=job.id, after={"attempt": 1, "positions": {"main-0": 3}})
    assert (
        b"".join([message.chunk.data async for message in resumed]).decode()
        == "\n" + numbers(3, 200_000) + "end"
    )


async def test_retention_frees_all_that_no_remaining_job_uses(fleet, tmp_path):
    cluster = await fleet.agent()
    code = tree(tmp_path / "code", {"shared": "shared", "own": "first"})
    await fleet.run(script_job("seq 1000 | tee out", upload=str(code), outputs=["out"]))
    await cluster.gone_from_disk()
    await fleet.client.cordon("east")
    [waiting] = await fleet.client.submit(script_job("cat *", upload=str(tree(code, {"own": "second"}))))
    await fleet.clean_up()
    assert len(fleet.blocks()) == 4

    await prune_all(fleet)
    await fleet.clean_up()
    assert {block.name for block in fleet.blocks()} == {digest_of(b"shared"), digest_of(b"second")}
    await fleet.client.uncordon("east")
    await fleet.finished(waiting)
    assert await fleet.log(waiting) == "secondshared"
    await prune_all(fleet)
    await fleet.clean_up()
    assert stored_files(fleet) == []
    assert fleet.service.sql("SELECT 1 FROM uploads UNION SELECT 1 FROM job_files") == []


async def test_a_block_that_a_new_upload_has_found_is_not_freed_under_it(fleet, tmp_path, monkeypatch):
    await fleet.client.upload(tree(tmp_path / "code", {"a": "old"}))
    api, transfer, digests = fleet.service.admin, {"id": "new"}, [digest_of(b"old")]
    looking, go_on, names = threading.Event(), threading.Event(), FolderStore.names

    def held(self, folder):
        found = names(self, folder)
        if folder.endswith("/blocks"):
            looking.set()
            go_on.wait(PATIENCE)
        return found

    monkeypatch.setattr(FolderStore, "names", held)
    cleaning = asyncio.create_task(fleet.clean_up())
    await asyncio.to_thread(looking.wait, PATIENCE)
    assert not (await api.FindMissingBlocks(transfer=transfer, blocks=digests)).missing
    go_on.set()
    await cleaning
    await fleet.clean_up()
    assert len(fleet.blocks()) == 1

    await fleet.clean_up(transfer_patience=-1)  # The new upload is never finished.
    assert stored_files(fleet) == []


async def test_what_a_broken_upload_has_left_is_found_after_a_restart(fleet):
    await fleet.service.admin.PutBlocks(transfer={"id": "broken"}, blocks=[b"left"])
    await fleet.restart_dispatcher()
    assert len(fleet.blocks()) == 1
    await FileCleaner(fleet.service.server.files, None).clean_up(every_owner=True)
    assert stored_files(fleet) == []
