"""`exec`, `run -it` and `port-forward` into real containers."""

import json
import random
import signal
import socket
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import pytest

from dispatcher.client import Conflict
from tests.kubelet.rig.cluster import PATIENCE
from tests.kubelet.rig.images import BUSYBOX
from tests.support.live import wait_for
from tests.support.terminal import Terminal, use_a_shell

BYTES = random.Random(0).randbytes(3 * 2**20 + 7)
IDLE = "trap exit TERM; sleep 1000 & wait"


def container(name, script):
    variables = [{"name": "WHO", "value": name}]
    return {"name": name, "image": BUSYBOX, "command": ["sh", "-c", script], "env": variables}


def start(fleet, *containers, count=1):
    pods = {"count": count, "template": {"spec": {"containers": containers}}}
    return fleet.wait_until(fleet.submit({"name": "job", "podSets": [pods]}), "Running")


def test_commands_in_chosen_pods_and_containers(fleet):
    job = start(fleet, container("trainer", IDLE), container("proxy", IDLE), count=2)
    script = "echo $WHO $RANK; echo oops >&2; exit 7"
    first, second = (fleet.client.exec(job, ["sh", "-c", script], pod=p) for p in (None, "main-1/proxy"))
    assert (first.exit_code, first.stdout, first.stderr) == (7, b"trainer 0\n", b"oops\n")
    assert second.stdout == b"proxy 1\n"
    assert fleet.client.exec(job, ["cat"], input=BYTES).stdout == BYTES
    missing = fleet.client.exec(job, ["no-such-program"])
    assert (missing.exit_code, b'cannot run "no-such-program"' in missing.stderr) == (127, True)
    with pytest.raises(Conflict, match="it has proxy, trainer"):
        fleet.client.exec(job, ["true"], pod="main-0/other")

    waiting = fleet.start("exec", "job", "--", "sh", "-c", "echo begun; sleep 1000")
    wait_for(lambda: waiting.output)
    fleet.client.cancel(job)
    assert waiting.wait(PATIENCE) == 1
    assert "cancelled by admin" in waiting.log


def test_run_it_gives_a_terminal_and_the_job_ends_as_the_shell_does(fleet):
    with Terminal(fleet, "run", "-it", "--name", "shell", "--image", BUSYBOX, "--", "sh") as terminal:
        terminal.expect(r"[#$] ")
        use_a_shell(terminal)
        terminal.type("exit 0\n")
        assert terminal.finish() == 0
    assert fleet.client.get("shell").state == "Succeeded"


def test_a_forwarded_port_carries_many_connections(fleet):
    serve = "mkdir /tmp/www; seq 300000 > /tmp/www/numbers; httpd -p 127.0.0.1:8080 -h /tmp/www; echo up"
    job = start(fleet, container("web", f"{serve}; {IDLE}"))
    next(chunk for chunk in fleet.client.logs(job, follow=True) if chunk.data)
    web, closed = (fleet.start("port-forward", "job", f"0:{port}", "-o", "json") for port in (8080, 8081))
    address, unserved = (json.loads(wait_for(lambda p=p: p.output))["address"] for p in (web, closed))

    def fetch(_):
        with urllib.request.urlopen(f"http://{address}/numbers", timeout=PATIENCE) as answer:
            return answer.read().split() == [b"%d" % n for n in range(1, 300_001)]

    with ThreadPoolExecutor(10) as pool:
        assert list(pool.map(fetch, range(10))) == [True] * 10
    with socket.create_connection(("127.0.0.1", int(unserved.partition(":")[2])), PATIENCE) as connection:
        assert connection.recv(1) == b""
    assert "nothing in the pod main-0 listens on port 8081" in wait_for(lambda: closed.log)
    assert closed.stop(signal.SIGINT) == 130
    fleet.client.cancel(job)
    assert web.wait(PATIENCE) == 1
