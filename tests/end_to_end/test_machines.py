"""Agents with one `--cluster` and different `--node`, as real processes on loopback."""

import json
import shutil
import signal
import socket
import sys

import pytest

from tests.support.live import GATED, PATIENCE, LiveService, cluster, wait_for

ADDRESSES = {"m1": "127.0.0.1", "m2": "127.0.0.2"}
LAB = {
    "name": "lab",
    "nodes": [{"name": name, "resources": {"cpu": 1, "nvidia.com/gpu": 2}} for name in ADDRESSES],
}
# Rank 0 listens where it is told to, and prints what rank 1 sends it.
MEET = """
import os, socket, time
env = os.environ
master, node = (env["MASTER_ADDR"], int(env["MASTER_PORT"])), env["DISPATCHER_NODE"]
print(node, "has rank", env["RANK"], "of", env["WORLD_SIZE"], "and GPU", env["CUDA_VISIBLE_DEVICES"])
if env["RANK"] == "0":
    print("met", socket.create_server(master).accept()[0].recv(9).decode(), "at", master[0])
else:
    while (peer := socket.socket()).connect_ex(master):
        time.sleep(0.02)
    peer.send(node.encode())
"""
SERVE = """
import os, socket
server = socket.create_server(("127.0.0.1", 0))
print(f"{server.getsockname()[1]}\\n", end="", flush=True)
while True:
    server.accept()[0].send(os.environ["DISPATCHER_NODE"].encode())
"""


class Lab(LiveService):
    def start_machine(self, node):
        self.agents[node] = self.machine(LAB, node, "--address", ADDRESSES[node])

    def silence(self, node):
        self.agents[node].stop(signal.SIGKILL)
        self.wait_until_node(node, "silent")

    def refusal(self, *flags, entry=LAB, **variables):
        agent = self.start_agent(entry, *flags, **variables)
        assert agent.wait(PATIENCE) == 1
        return agent.log

    def delete_logs(self):
        self.wait_until_forgotten()
        for logs in self.home.glob("clusters/*/logs/*"):
            shutil.rmtree(logs)

    def output(self, job, **options):
        chunks = list(self.client.logs(job, **options))
        return b"".join(chunk.data for chunk in chunks).decode(), [
            chunk.note for chunk in chunks if chunk.note
        ]


@pytest.fixture(scope="module")
def started(tmp_path_factory):
    with Lab(tmp_path_factory.mktemp("lab")) as lab:
        lab.serve()
        lab.agents = {}
        for node in ADDRESSES:
            lab.start_machine(node)
        yield lab


@pytest.fixture
def lab(started):
    yield started
    started.clear()
    started.delete_logs()


def test_the_ranks_of_a_gang_find_each_other_and_each_machine_has_its_own_gpus(lab):
    lab.client.cordon("lab", node="m2", gpu=0)
    pods = {"count": 2, "requests": {"cpu": 1, "nvidia.com/gpu": 1}, "command": [sys.executable, "-c", MEET]}
    lab.client.submit({"name": "meet", "podSets": [pods]})
    lines = ["m1 has rank 0 of 2 and GPU 0", "met m2 at 127.0.0.1", "m2 has rank 1 of 2 and GPU 1"]
    assert sorted(lab.output("meet", follow=True)[0].splitlines()) == sorted(lines)
    assert lab.client.get("meet").state == "Succeeded"
    assert lab.output("meet") == ("".join(f"{line}\n" for line in lines), [])
    assert lab.output("meet", pod="main-1") == (f"{lines[2]}\n", [])
    lab.client.uncordon("lab", node="m2", gpu=0)

    lab.delete_logs()
    assert lab.output("meet")[0].splitlines() == lines


def test_secrets_exec_ports_and_measurements_follow_each_pod_to_its_machine(lab):
    lab.client.set_secret("WORD", "sesame")
    job = lab.job("train", count=2, secrets=["WORD"])
    job["podSets"][0]["command"] = [sys.executable, "-c", SERVE]
    lab.client.submit(job)
    port = int(
        next(chunk.data for chunk in lab.client.logs("train", pod="main-1", follow=True) if chunk.data)
    )
    forward = lab.start("port-forward", "train", f"0:{port}", "--pod", "main-1", "-o", "json")
    host, _, local = json.loads(wait_for(lambda: forward.output))["address"].partition(":")
    with socket.create_connection((host, int(local)), PATIENCE) as connection:
        assert connection.recv(9) == b"m2"
    done = lab.run("exec", "train", "--pod", "main-1", "--", "sh", "-c", "echo $DISPATCHER_NODE $RANK $WORD")
    assert done.stdout == "m2 1 sesame\n"
    wait_for(lambda: [each.node for each in lab.client.top() if each.used] == ["m1", "m2"], "measurements")


def test_each_machine_gets_the_upload_and_leaves_its_outputs_and_its_whole_log(lab):
    (code := lab.folder / "code").mkdir()
    (code / "train.sh").write_text("echo $DISPATCHER_NODE > result; seq -f $DISPATCHER_NODE:%g 600")
    lab.client.submit(lab.job("train", count=2, script="sh train.sh", upload=str(code), outputs=["result"]))
    lab.wait_until("train", "Succeeded")
    lab.client.download("train", lab.folder / "results")
    assert [file.read_text() for file in sorted(lab.folder.glob("results/*/result"))] == ["m1\n", "m2\n"]
    lab.delete_logs()
    assert lab.output("train")[0].split() == [f"{node}:{n}" for node in ADDRESSES for n in range(1, 601)]


def test_no_pod_runs_until_every_machine_has_accepted_and_one_failure_stops_them_all(lab):
    lab.agents["m2"].freeze()
    lab.client.submit(lab.job("train", count=2, script=f"{GATED}; [ $RANK = 0 ] && exec sleep 600; exit 3"))
    wait_for(lambda: list(lab.home.glob("clusters/lab+m1/attempts/*/plan.json")), "m1 to plan its pod")
    assert (lab.client.get("train").state, lab.starts("train")) == ("Starting", [])
    lab.agents["m2"].send_signal(signal.SIGCONT)
    lab.wait_until_running("train", pods=2)
    lab.finish("train")
    assert lab.wait_until("train", "Failed", "PodFailed").message == "pod main-1 exited with code 3"
    assert (len(lab.starts("train")), lab.live_pods("train")) == (2, [])


def test_only_its_node_goes_silent_and_a_gang_outlives_an_agent_and_the_dispatcher(lab):
    lab.client.submit(lab.job("train", count=2, script=f"echo from $DISPATCHER_NODE; {GATED}"))
    lab.wait_until_running("train", pods=2)
    lab.silence("m2")
    assert "when node m2 of lab went silent" in lab.wait_until("train", "Running", "Silent").message
    assert "dispatcher delete node m2 --cluster lab --force" in lab.run("why", "train").stdout
    assert lab.output("train")[0] == "from m1\n"
    assert "the node 'm2' of the cluster 'lab' cannot be reached" in lab.output("train")[1][0]
    lab.client.submit(lab.job("beside", cpu=0, script="true"))
    lab.wait_until("beside", "Succeeded")

    lab.dispatcher.stop(signal.SIGKILL)
    lab.finish("train")
    lab.serve()
    lab.start_machine("m2")
    assert len(lab.wait_until("train", "Succeeded").attempts) == 1
    assert len(lab.starts("train")) == 2


def test_a_machine_that_is_declared_gone_loses_its_pods_when_it_comes_back(lab):
    job = lab.job("train", count=2, script=f"echo hello; {GATED}")
    job["podSets"][0]["min"] = 1
    lab.client.submit(job)
    lab.wait_until_running("train", pods=2)
    lab.silence("m2")
    assert "--force" in lab.run("delete", "node", "m2", code=1).stderr
    assert "may now run twice" in lab.run("delete", "node", "m2", "--force").stderr
    wait_for(lambda: len(lab.starts("train")) == 3, "the gang to start again on m1 alone")
    first = lab.starts("train")[:2]
    lab.start_machine("m2")
    wait_for(lambda: len(lab.starts("train")) == 4, "the gang to grow onto m2")
    assert lab.live_pods("train") == [pid for pid in lab.starts("train") if pid not in first]
    logs = ["main-0/m1", "main-1/m2"]
    wait_for(lambda: [chunk.pod for chunk in lab.client.logs("train")] == logs, "logs named by node")


def test_a_name_belongs_to_one_agent_and_a_cluster_to_one_kind_of_agent(lab):
    elsewhere = {"DISPATCHER_HOME": str(lab.folder / "elsewhere")}
    assert "run `dispatcher delete node m1 --cluster lab`" in lab.refusal("--node", "m1", **elsewhere)
    assert "add --node" in lab.refusal(**elsewhere)
    lab.agent(whole := cluster("whole"))
    node = lab.client.nodes("whole")[0].name
    assert "belongs to an agent without --node" in lab.refusal(
        "--node", node, "--address", "::1", entry=whole
    )

    older = lab.agents["m2"]
    lab.wait_until_forgotten()
    with older.frozen():  # A running agent renames files in its records.
        shutil.copytree(lab.home / "clusters/lab+m2", lab.folder / "elsewhere/clusters/lab+m2")
    lab.machine(LAB, "m2", "--address", ADDRESSES["m2"], **elsewhere)
    assert older.wait(PATIENCE) == 1
    assert "another agent has connected for the node 'm2'" in older.log
    assert lab.agents["m1"].poll() is None
