"""Outputs on local clusters: saved however an attempt ends, given back, and downloaded."""

# ruff: noqa: ASYNC240
import asyncio
import errno
import os
import pwd
import tempfile
from contextlib import suppress
from pathlib import Path

import pytest

from agent.local.host.accounts import other_account
from dispatcher.client import Conflict, NotFound, Refusal
from dispatcher.model.files import BLOCK_BYTES
from dispatcher.server.files.objects import FolderStore
from dispatcher.transfer import folders
from tests.support.file_fleet import contents, script_job, tree
from tests.support.service import until

IDLE = "echo started; while :; do sleep 0.05; done"


@pytest.fixture
def full_store(monkeypatch):
    """Every write to the store fails until the list is cleared."""
    full, put = [True], FolderStore.put

    def failing(self, objects):
        if full:
            raise OSError(errno.ENOSPC, "No space left on device")
        put(self, objects)

    monkeypatch.setattr(FolderStore, "put", failing)
    return full


async def message_says(fleet, job, text):
    async def says():
        attempts = (await fleet.client.get(job)).attempts
        return attempts and text in attempts[-1].pods[0].message

    await until(says)


async def test_an_evicted_gang_resumes_on_another_cluster_from_what_each_pod_saved(fleet, tmp_path):
    code = tree(tmp_path / "code", {"code": "", "state/stale": "", "state/step": "none"})
    script = f"""
        if [ $DISPATCHER_ATTEMPT = 2 ]; then
            echo `ls . state` `cat state/step` `date -r state/step +%Y`; exit
        fi
        rm state/stale code; touch scratch
        trap 'sleep 0.2; echo $RANK > state/step; touch -d 2020-06-01 state/step; exit 143' TERM; {IDLE}
    """
    await fleet.agent("east")
    [job] = await fleet.client.submit(script_job(script, count=2, upload=str(code), outputs=["./state/"]))
    await fleet.logged(job, "started\nstarted")
    await fleet.agent("west")
    await fleet.client.drain("east", deadline=0)

    done = await fleet.finished(job)
    assert [(each.cluster, each.outcome) for each in done.attempts] == [
        ("east", "preempted"),
        ("west", "succeeded"),
    ]
    assert await fleet.log(job) == "".join(f".: code state state: step {rank} 2020\n" for rank in (0, 1))
    assert await fleet.downloaded(job) == {"main-0/state/step": "0\n", "main-1/state/step": "1\n"}


@pytest.mark.parametrize(
    ("script", "options", "reason"),
    [
        ("echo so far > out; exit 3", {}, "PodFailed"),
        (f"trap '' TERM; {IDLE}", {"timeLimit": 0.5, "grace": 0}, "TimeLimit"),
    ],
)
async def test_outputs_are_saved_after_a_failure(fleet, tmp_path, script, options, reason):
    if reason == "TimeLimit":  # On a slow machine, the limit ends the pod before it can write anything.
        options = options | {"upload": str(tree(tmp_path / "code", {"out": "so far\n"}))}
    await fleet.agent()
    job = await fleet.run(script_job(script, outputs=["out", "absent"], **options))
    assert (job.reason, await fleet.downloaded(job)) == (reason, {"out": "so far\n"})
    assert "'absent' does not exist" in job.attempts[0].pods[0].message


async def test_a_download_names_the_pods_that_have_saved_nothing(fleet, tmp_path):
    await fleet.agent()
    script = "echo $RANK > out; [ $RANK = 0 ] && exit; echo written; exec sleep 600"
    [job] = await fleet.client.submit(script_job(script, count=2, outputs=["out"]))

    async def warnings():
        with suppress(NotFound):
            return (await fleet.client.download(job, tmp_path / "results")).warnings

    async def is_partial():
        return await warnings() == ["there are no outputs of pod main-1 yet"]

    await until(is_partial)
    await fleet.logged(job, "written")
    await fleet.client.cancel(job)
    await fleet.finished(job)
    assert await warnings() == []


async def test_a_retry_gets_the_outputs_back_and_only_the_last_are_kept(fleet):
    await fleet.agent()
    script = "mkdir -p a/b; echo $DISPATCHER_ATTEMPT >> a/b/c; [ $DISPATCHER_ATTEMPT = 2 ]"
    job = await fleet.run(script_job(script, outputs=["a/b/c"], retries=1))
    assert (await fleet.downloaded(job), len(fleet.blocks())) == ({"a/b/c": "1\n2\n"}, 1)


async def test_outputs_wait_for_room_in_the_store_across_restarts(fleet, full_store, tmp_path):
    await fleet.agent()
    [job] = await fleet.client.submit(script_job("echo result > out", outputs=["."]))
    await message_says(fleet, job, "yet to be saved: the dispatcher's file store is full")
    assert (await fleet.client.get(job)).state == "Stopping"
    with pytest.raises(NotFound, match="a pod saves them when it ends"):
        await fleet.client.download(job, tmp_path / "early")
    await fleet.stop_agent()
    await fleet.restart_dispatcher()
    full_store.clear()
    await fleet.agent()
    done = await fleet.finished(job)
    assert (done.state, done.attempts[0].pods[0].message) == ("Succeeded", "")
    assert await fleet.downloaded(job) == {"out": "result\n"}


async def test_outputs_that_miss_their_deadline_stay_on_the_machine(fleet, full_store):
    await fleet.agent()
    job = await fleet.run(script_job("echo result > out", outputs=["out"], saveTimeout=0.5))
    message = job.attempts[0].pods[0].message
    assert message.startswith("its outputs were not saved: the 0.5s that it may take ran out")
    assert contents(Path(message.partition("keeps them in ")[2])) == {"out": "result\n"}
    with pytest.raises(NotFound, match="pod main-0: its outputs were not saved"):
        await fleet.downloaded(job)


async def test_no_link_takes_a_save_or_a_download_out_of_its_folder(fleet, tmp_path):
    outside = tree(tmp_path / "outside", {"secret": "secret"})
    script = f"""
        mkdir out; echo ok > out/a; ln -s $PWD/out/a out/latest; mkfifo out/pipe
        ln -s {outside}/secret out/absolute; ln -s ../.. out/up; ln -s {outside} door
    """
    await fleet.agent()
    job = await fleet.run(script_job(script, outputs=["out", "door/secret"]))
    saved = await fleet.client.download(job, tmp_path / "saved")
    assert contents(tmp_path / "saved") == {"out/a": "ok\n", "out/latest": "-> ../out/a"}
    assert "'door' is a link that leads out of the folder (and 3 more)" in saved.warnings[0]

    (tmp_path / "trap").mkdir()
    (tmp_path / "trap/out").symlink_to(outside)
    with pytest.raises(Refusal, match="no link is followed"):
        await fleet.client.download(job, tmp_path / "trap")
    (tmp_path / "saved/out/a").unlink()
    (tmp_path / "saved/out/a").symlink_to(outside / "secret")
    await fleet.client.download(job, tmp_path / "saved")
    assert contents(outside) == {"secret": "secret"}


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can run pods as another user")
async def test_a_pod_of_another_account_owns_its_folder_and_saves_only_its_own_files(
    fleet, tmp_path, monkeypatch
):
    with tempfile.TemporaryDirectory(dir="/tmp") as shared:
        Path(shared).chmod(0o755)
        monkeypatch.setenv("TMPDIR", shared)
        # This stands in for a machine that lets anyone make a hard link to any file.
        roots = tree(Path(shared), {"roots": "secret"}) / "roots"
        roots.chmod(0o666)
        cluster = await fleet.agent(account=other_account("nobody", tmp_path))
        script = f'id -u >> "$PWD/lib/a"; stat -c %a . >> lib/a; ln {roots} lib/b; ! mv "$PWD" "$PWD.moved"'
        upload = str(tree(tmp_path / "code", {"lib/a": ""}))
        job = await fleet.run(script_job(script, upload=upload, outputs=["lib"]))
        assert (
            job.state == "Succeeded"
            and "'lib/b' belongs to another account" in job.attempts[0].pods[0].message
        )
        assert await fleet.downloaded(job) == {"lib/a": f"{pwd.getpwnam('nobody').pw_uid}\n700\n"}
        await cluster.gone_from_disk()
        assert list(Path(shared).iterdir()) == [roots]


async def test_a_broken_download_goes_on_and_a_damaged_one_replaces_nothing(fleet, tmp_path, monkeypatch):
    await fleet.agent()
    job = await fleet.run(script_job(f"seq 9999999 | head -c {3 * BLOCK_BYTES} > out", outputs=["out"]))
    await fleet.client.download(job, tmp_path / "first")
    whole = (tmp_path / "first/out").read_bytes()
    second = next(block for block in fleet.blocks() if block.read_bytes() == whole[BLOCK_BYTES:-BLOCK_BYTES])
    get, failures = FolderStore.get, [OSError(errno.EIO, "a fault")]

    def failing(self, keys):
        if failures and keys[0].endswith(second.name):
            raise failures.pop()
        return get(self, keys)

    monkeypatch.setattr(FolderStore, "get", failing)
    await fleet.client.download(job, tmp_path / "again")
    assert not failures and (tmp_path / "again/out").read_bytes() == whole and whole.startswith(b"1\n2\n")

    second.write_bytes(bytes(BLOCK_BYTES))
    with pytest.raises(Conflict, match="lost or damaged"):
        await fleet.client.download(job, tree(tmp_path / "mine", {"out": "mine"}))
    assert contents(tmp_path / "mine") == {"out": "mine"}


async def test_a_machine_without_room_for_the_upload_refuses_the_job(fleet, tmp_path, monkeypatch):
    def full(*arguments):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr(folders, "_create", full)
    cluster = await fleet.agent()
    [job] = await fleet.client.submit(script_job("true", upload=str(tree(tmp_path / "code", {"a": "a"}))))

    async def refusal():
        return next((each for each in (await fleet.client.get(job)).attempts if each.outcome), None)

    attempt = await until(refusal)
    assert attempt.reason == "Unsuitable" and "cannot hold the files of pod main-0" in attempt.message
    monkeypatch.undo()
    await fleet.agent("west")
    assert (await fleet.finished(job)).state == "Succeeded"
    await cluster.gone_from_disk()


async def test_a_job_can_be_cancelled_while_its_files_are_fetched(fleet, tmp_path, monkeypatch):
    upload = await fleet.client.upload(tree(tmp_path / "code", {"a": "a"}))
    asked = asyncio.Event()

    async def never(*arguments):
        asked.set()
        yield await asyncio.Future()

    monkeypatch.setattr(fleet.service.server.files, "blocks", never)
    cluster = await fleet.agent()
    [job] = await fleet.client.submit(script_job("true", upload=upload, outputs=["a"]))
    await asked.wait()
    await fleet.client.cancel(job)
    assert (await fleet.finished(job)).state == "Cancelled"
    await cluster.gone_from_disk()


async def test_a_job_whose_directory_the_machine_lacks_says_so(fleet, tmp_path, monkeypatch):
    (tmp_path / "laptop").mkdir()
    with monkeypatch.context() as patch:
        patch.chdir(tmp_path / "laptop")
        [job] = await fleet.client.submit(script_job("echo hello"))
    (tmp_path / "laptop").rmdir()
    await fleet.agent()
    message = (await fleet.finished(job)).attempts[0].pods[0].message
    assert f"has no directory {tmp_path}/laptop" in message and "`run --upload .`" in message
    assert await fleet.log(job) == f"dispatcher: pod main-0: {message}\nhello\n"
