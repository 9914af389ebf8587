"""The file store on a real S3-compatible server, which a dispatcher and its standby share."""

import json
import os
import shutil
import signal
import socket
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil
import pytest
import urllib3

from dispatcher.client import Invalid
from dispatcher.server.files.s3 import S3Store
from tests.support.file_fleet import FileFleet, contents, script_job, tree
from tests.support.live import LiveService, Process, cluster, wait_for
from tests.support.missing import give_up

pytestmark = pytest.mark.s3

_TOOLS = Path(__file__).parents[2] / ".tools/seaweedfs/bin"
_KEYS = {"accessKey": "tester", "secretKey": "a secret of this test"}


@pytest.fixture(scope="module")
def endpoint(tmp_path_factory):
    weed = shutil.which("weed", path=f"{_TOOLS}{os.pathsep}{os.environ['PATH']}")
    if not weed:
        give_up("SeaweedFS is not installed; run `make object-store`")
    folder = tmp_path_factory.mktemp("seaweedfs")
    identity = {"name": "tester", "credentials": [_KEYS], "actions": ["Read", "Write", "List"]}
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    with ExitStack() as stack:
        ports = {
            f"{part}.port{kind}": stack.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1]
            for part in ("master", "volume", "filer", "s3")
            for kind in ("", ".grpc")
        }
    flags = ports | {
        **dict.fromkeys(("ip", "ip.bind", "s3.ip.bind"), "127.0.0.1"),
        "master.telemetry": "false",
        "s3.port.iceberg": 0,
        "s3.config": "s3.json",
        "dir": folder,
        "filer.localSocket": "filer.sock",
        "s3.localSocket": "s3.sock",
        "volume.preStopSeconds": 0,
        "master.volumeSizeLimitMB": 64,
        "volume.max": 32,
        "volume.minFreeSpace": "1MiB",
    }
    command = [weed, "server", "-s3", *(f"-{name}={value}" for name, value in flags.items())]
    server = Process(command, folder, "weed", {"HOME": str(folder), "TMPDIR": str(folder)})

    def has_bucket():
        assert server.poll() is None, server.log
        with suppress(urllib3.exceptions.HTTPError):
            urllib3.request("GET", f"http://127.0.0.1:{ports['s3.port']}/status", retries=False)
            url = f"http://127.0.0.1:{ports['filer.port']}/buckets/bucket/"
            return urllib3.request("POST", url, retries=False).status == 201

    try:
        wait_for(has_bucket, "SeaweedFS")
        listening = [each for each in psutil.Process(server.pid).net_connections() if each.status == "LISTEN"]
        assert {each.laddr.ip for each in listening} == {"127.0.0.1"}
        yield f"http://127.0.0.1:{ports['s3.port']}"
    finally:
        server.stop()


@pytest.fixture(autouse=True)
def variables(endpoint, monkeypatch):
    for name in [name for name in os.environ if name.startswith("AWS_") or "proxy" in name.lower()]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("AWS_ENDPOINT_URL", endpoint)
    monkeypatch.setenv("AWS_REGION", "us-east-1")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", _KEYS["accessKey"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", _KEYS["secretKey"])


def keys_below(url):
    return [each["path"] for page in S3Store(url)._store.list() for each in page]


def test_a_standby_takes_over_with_every_file_and_retention_then_frees_them(tmp_path, postgres):
    url = "s3://bucket/standby"
    with LiveService(tmp_path) as service:
        service.environment |= {"DISPATCHER_DATABASE": postgres.new_schema(), "DISPATCHER_FILES": url}
        leader, standby = service.serve(), service.standby()
        agent = service.agent(cluster("east"))
        tree(
            tmp_path / "code", {"weights": os.urandom(5 * 2**20), "run.sh": "seq 1000; md5sum weights > sum"}
        )
        flags = ("-o", "json", "--upload", "code", "--output-path", "sum")
        first = json.loads(service.run("run", *flags, "sh", "run.sh").stdout)
        wait_for(lambda: any("/logs/" in key for key in keys_below(url)), "the whole log")
        agent.stop()
        wait_for(lambda: not any(each.connected for each in service.client.clusters()), "east to disconnect")
        [second] = service.client.submit(script_job("md5sum weights", upload=str(tmp_path / "code")))
        leader.stop(signal.SIGKILL)

        assert service.run("logs", first["id"]).stdout.split() == list(map(str, range(1, 1001)))
        assert service.json("download", first["id"]) == [
            {"pod": "main-0", "attempt": 1, "path": "sh", "files": 1, "bytes": 42}
        ]
        service.agent(cluster("west"))
        service.wait_until(second, "Succeeded")
        assert contents(tmp_path / "sh") == {"sum": service.run("logs", second.id).stdout}
        assert not (service.home / "files").exists()

        standby.stop()
        service.serve("--retention", "1s")
        wait_for(lambda: not keys_below(url), "the bucket to be empty")


def test_the_store_finds_what_is_missing_among_many_and_says_what_went_wrong(monkeypatch):
    store = S3Store("s3://bucket/many/")
    store.put({"a/1": b"one", "a/2": b"two", "ab/3": b"three"})
    names = list(map(str, range(1, 2_000)))
    assert (store.missing("a", names), store.missing("a", names[:4])) == (names[2:], names[2:4])
    store.delete_folder("a")
    assert keys_below("s3://bucket/many") == ["ab/3"]
    with pytest.raises(FileNotFoundError):
        store.get(["a/1"])


async def test_a_dispatcher_does_not_start_with_a_store_that_refuses_it(tmp_path, monkeypatch):
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "wrong")
    with pytest.raises(Invalid, match=r"--files: cannot use s3://bucket/x: .*SignatureDoesNotMatch"):
        await FileFleet(tmp_path, files="s3://bucket/x").__aenter__()
