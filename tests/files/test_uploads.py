"""Sending a folder: what goes, what is refused, and whose it is."""

import errno
import json
import os
import shutil
import subprocess

import pytest

from dispatcher.client import Forbidden, Invalid, LimitReached
from dispatcher.model import limits
from dispatcher.model.files import BLOCK_BYTES, digest_of
from dispatcher.server.files.objects import FolderStore
from dispatcher.transfer.ignoring import Ignoring
from tests.support.file_fleet import script_job, tree
from tests.support.missing import give_up
from tests.support.service import refused

LISTING = "find . -mindepth 1 | LC_ALL=C sort"


@pytest.fixture
def stored(monkeypatch):
    """The size of each block that reaches the store."""
    sizes, put = [], FolderStore.put

    def counting(self, objects):
        put(self, objects)
        sizes.extend(len(data) for key, data in objects.items() if "/blocks/" in key)

    monkeypatch.setattr(FolderStore, "put", counting)
    return sizes


async def test_each_pod_starts_in_a_private_copy_of_the_folder_as_it_was_at_submission(fleet, tmp_path):
    files = {"run.sh": "cat lib/naïve.txt link; echo x > own", "lib/naïve.txt": "old\n", "lib/empty": ""}
    code = tree(tmp_path / "project/code", files | {".gitignore": "*.log\n", "a.log": "", ".git/HEAD": ""})
    (code / "run.sh").chmod(0o755)
    (code / "link").symlink_to(code / "lib/naïve.txt")
    (code / "folder").mkdir()
    file = tmp_path / "project/job.json"
    file.write_text(json.dumps(script_job(f"{LISTING}; ./run.sh", count=2, upload="code")))
    [job] = await fleet.client.submit(file)
    (code / "lib/naïve.txt").write_text("new\n")

    cluster = await fleet.agent()
    assert (await fleet.finished(job)).state == "Succeeded"
    listed = [".gitignore", "folder", "lib", "lib/empty", "lib/naïve.txt", "link", "run.sh"]
    for pod in ("main-0", "main-1"):
        assert (await fleet.log(job, pod=pod)).split() == [*(f"./{path}" for path in listed), "old", "old"]
    assert not (code / "own").exists()
    await cluster.gone_from_disk()


async def test_a_sweep_uploads_once_and_only_changed_blocks_are_sent_again(fleet, tmp_path, stored):
    weights = os.urandom(BLOCK_BYTES + 5)
    code = tree(tmp_path / "code", {"weights": weights, "a": "one", "same": "one"})
    sweep = script_job("true", upload=str(code), copies=3)
    await fleet.client.submit(sweep, sweep | {"name": "other"})
    assert sorted(stored) == [3, 5, BLOCK_BYTES]
    stored.clear()
    tree(code, {"weights": weights + b"!", "renamed": "one"})
    await fleet.client.submit(sweep)
    assert stored == [6]


async def test_a_manifest_s_annotations_name_its_files(fleet, tmp_path):
    options = {"upload": "code", "outputs": "a, b/c", "save-timeout": "1m"}
    metadata = {"name": "pod", "annotations": {f"multicluster-dispatcher/{k}": v for k, v in options.items()}}
    pod = {"apiVersion": "v1", "kind": "Pod", "metadata": metadata}
    pod["spec"] = {"restartPolicy": "Never", "containers": [{"name": "main", "image": "train"}]}
    tree(tmp_path, {"pod.json": json.dumps(pod), "code/a": "a"})
    [job] = await fleet.client.submit(tmp_path / "pod.json")
    spec = (await fleet.client.get(job)).spec
    assert (spec.outputs, spec.save_timeout) == (("a", "b/c"), 60)
    assert spec.upload == await fleet.client.upload(tmp_path / "code")


async def test_a_digest_gives_nobody_another_s_file(fleet, tmp_path):
    ada, bob = await fleet.user("ada"), await fleet.service.token("bob", queues=["default"])
    upload = await ada.upload(tree(tmp_path / "code", {"key": "secret"}))
    transfer, digests = {"id": "x"}, [digest_of(b"secret")]
    assert (await bob.FindMissingBlocks(transfer=transfer, blocks=digests)).missing == digests
    with refused("NOT_FOUND"):
        await bob.PutIndex(
            transfer=transfer, index={"entries": [{"path": "a", "size": 6, "blocks": digests}]}
        )
    with refused("INVALID_ARGUMENT", "is not among your uploads"):
        await bob.SubmitJobs(jobs=[{"name": "a", "pod_sets": [{"command": ["true"]}], "upload": upload}])

    await fleet.agent()
    job = await fleet.run(script_job("true", upload=upload, outputs=["key"]), ada)
    with pytest.raises(Forbidden, match="belongs to 'ada'"):
        await (await fleet.user("eve")).download(job, tmp_path / "stolen")
    [(attempt,)] = fleet.service.sql("SELECT id FROM attempts")
    west = await fleet.service.token("west", cluster="west")
    for api, fields in ((bob, {"job": job.id}), (bob, {"attempt": attempt}), (west, {"attempt": attempt})):
        with refused("PERMISSION_DENIED"):
            await api.ReadFiles(pod="main-0", **fields).read()
    with refused("PERMISSION_DENIED"):
        await west.PutBlocks(transfer=transfer, blocks=[b"x"])
    assert await fleet.downloaded(job) == {"key": "secret"}


async def test_a_folder_that_cannot_go_is_refused_before_anything_is_sent(fleet, tmp_path, monkeypatch):
    good, code = tree(tmp_path / "good", {"a": "a"}), tree(tmp_path / "code", {"data/huge": "", "small": "s"})

    async def refusal(folder=code):
        jobs = [script_job("true", upload=str(each)) for each in (good, folder)]
        for submit in (fleet.client.preview_submit, fleet.client.submit):
            with pytest.raises(Invalid) as caught:
                await submit(jobs)
        assert (caught.value.field, fleet.blocks(), await fleet.client.jobs()) == ("jobs[1].upload", [], [])
        return caught.value.problem

    assert "No such file" in await refusal(tmp_path / "absent")
    assert "is not a folder" in await refusal(code / "small")
    os.truncate(code / "data/huge", limits.MAX_UPLOAD_BYTES + 2**30)
    assert "limit of 4 GiB; the largest files are 'data/huge' (5 GiB), 'small' (1 byte)" in await refusal()
    os.truncate(code / "data/huge", 0)
    (code / "here").symlink_to(".")
    for target in ("/etc", "../good", "here/.."):
        (code / "link").symlink_to(target)
        assert "'link' is a link that leads out" in await refusal()
        (code / "link").unlink()
    monkeypatch.setattr(limits, "MAX_FILES", 5)
    tree(code, {f"data/{number}": "" for number in range(4)})
    assert "limit of 5 files and folders, mostly in 'data' (5)" in await refusal()


async def test_the_dispatcher_takes_no_index_that_reaches_outside_its_folder(fleet):
    folder = {"path": "a", "is_folder": True}
    for entries in (
        *([{"path": path}] for path in ("../a", "/a", "a/b", "", ".", "a\0")),
        [folder, {"path": "a/../../b"}],
        [folder, {"path": "a/b", "link": "../.."}],
        [folder, {"path": "a", "link": "b"}],
        [{"path": "a", "link": "/etc"}],
        [{"path": "a", "link": "."}, {"path": "a/b"}],
        [{"path": "a", "size": 1, "blocks": ["../" + "0" * 61]}],
    ):
        with refused("INVALID_ARGUMENT", "index"):
            await fleet.service.admin.PutIndex(transfer={"id": "x"}, index={"entries": entries})
    for path in ("/tmp/out", "../out", "a/../..", "", "*.pt"):
        with pytest.raises(Invalid, match=r"outputs\[0\]"):
            await fleet.client.submit(script_job("true", outputs=[path]))


async def test_an_upload_goes_on_after_a_failure_and_a_full_store_says_so(
    fleet, tmp_path, stored, monkeypatch
):
    code = tree(tmp_path / "code", {"weights": os.urandom(3 * BLOCK_BYTES)})
    put, failures = FolderStore.put, [errno.ENOSPC, errno.EIO, None]

    def failing(self, objects):
        if failures and (number := failures.pop()):
            raise OSError(number, os.strerror(number))
        put(self, objects)

    monkeypatch.setattr(FolderStore, "put", failing)
    with pytest.raises(LimitReached, match="file store is full"):
        await fleet.client.submit(script_job("true", upload=str(code)))
    assert await fleet.client.jobs() == []
    await fleet.agent()
    job = await fleet.run(script_job(f"cmp weights {code}/weights", upload=str(code)))
    assert job.state == "Succeeded" and len(stored) < 6


def test_a_folder_store_leaves_room_for_the_database(tmp_path, monkeypatch):
    store, disk = FolderStore(tmp_path), shutil.disk_usage(tmp_path)
    monkeypatch.setattr(shutil, "disk_usage", lambda path: disk._replace(total=2**40, free=2**30 + 2))
    store.put({"a/b": b"12"})
    with pytest.raises(OSError, match="No space"):
        store.put({"a/b": b"123"})
    assert store.get(["a/b"]) == [b"12"]


@pytest.mark.parametrize("start", ["", "src"])
def test_an_upload_leaves_out_what_git_does(tmp_path, start):
    if not shutil.which("git"):
        give_up("git is not installed")
    rules = {
        ".gitignore": "\ufeff*.log\r\nbuild/\r\n/top\r\nsrc/gen*\r\ndata/*\r\n"
        "!data/keep\r\n**/cache/**\r\n!\r\n",
        "src/.gitignore": "!kept.log\n/only\n!build/back\n# a comment\n\\#hash\n",
        "src/deep/.gitignore": "*\n!*.py\n",
    }
    names = [
        "a.log",
        "top",
        "only",
        "kept.log",
        "build/back",
        "#hash",
        "generated",
        "data/a",
        "data/keep",
        "x/cache/y",
        "x/build",
        "a.py",
    ]
    tree(tmp_path, rules | {f"{folder}{name}": "" for folder in ("", "src/", "src/deep/") for name in names})
    git = ["git", "-c", "core.excludesFile=/dev/null", "-C", tmp_path / start]
    subprocess.run(["git", "init", "--quiet", "--template=", tmp_path], check=True)
    expected = subprocess.check_output([*git, "ls-files", "--others", "--exclude-standard"], text=True)

    ignoring, found = Ignoring(tmp_path / start), []
    for parent, folders, files in os.walk(tmp_path / start):
        prefix = os.path.relpath(parent, tmp_path / start).removeprefix(".") + "/"
        folders[:] = [name for name in folders if not ignoring.is_ignored((prefix + name).lstrip("/"), True)]
        found += [
            path for name in files if not ignoring.is_ignored(path := (prefix + name).lstrip("/"), False)
        ]
    assert sorted(found) == sorted(expected.split())
    assert not Ignoring(tmp_path / "build").is_ignored("back", False)
