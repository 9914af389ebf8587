"""One queue over two real Kubernetes control planes. From the repository's root: make demo-kubernetes

All but the nodes is real. A stand-in for the kubelet reports that pods run, and starts no container.
"""

from __future__ import annotations

import json
import os
import shlex
import signal
import subprocess
import sys
import sysconfig
import tempfile
from contextlib import ExitStack
from pathlib import Path

from dispatcher.client import Client, Scope
from tests.support.control_plane import ControlPlane, MissingPrograms, eventually
from tests.support.control_plane.programs import find_programs

NODES = {
    "east": {"cpu": 32, "memory": "512Gi"},
    "west": {"cpu": 16, "memory": "64Gi", "nvidia.com/gpu": 8},
}
POD_COLUMNS = "custom-columns=POD:.metadata.name,PHASE:.status.phase,NODE:.spec.nodeName"


class Demo:
    def __init__(self, stack: ExitStack) -> None:
        self._stack = stack
        kubectl = Path(find_programs()["kubectl"])
        self._home = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="dispatcher-demo-")))
        self.log = self._home / "log"  # of the dispatcher and the agents
        self._variables = {
            "PATH": os.pathsep.join([sysconfig.get_path("scripts"), str(kubectl.parent), os.defpath]),
            "HOME": str(self._home),
            "DISPATCHER_HOME": str(self._home),
        }

    def start_dispatcher(self) -> None:
        ready = self._start("dispatcher serve --listen 127.0.0.1:0 --web 127.0.0.1:0 -o json")
        address = json.loads(eventually(ready.read_text, "the dispatcher"))["address"]
        self._variables["DISPATCHER_ADDRESS"] = address
        self._client = self._stack.enter_context(Client(address, (self._home / "token").read_text(), ca=""))

    def add_cluster(self, name: str, resources: dict[str, object]) -> None:
        plane = self._stack.enter_context(ControlPlane())
        for number in range(2):
            plane.kubelet.add_node(f"{name}-{number}", resources)
        (self._home / name).symlink_to(plane.kubeconfig)
        account = shlex.quote(str(plane.agent_kubeconfig(["default"])))
        token = self._client.create_token(f"{name}-agent", Scope(cluster=name))
        command = f"dispatcher-agent --cluster {name} --kubeconfig {account} --job-namespace default"
        self._start(command, DISPATCHER_TOKEN=token)

    def await_clusters(self) -> None:
        eventually(lambda: sum(each.connected for each in self._client.clusters()) == len(NODES), "agents")

    def await_state(self, job: str, state: str) -> None:
        eventually(lambda: self._client.get(job).state == state, f"{job} to be {state}")

    def run(self, command: str) -> None:
        print(f"\n$ {command}", flush=True)
        subprocess.run(["sh", "-c", command], env=self._variables, cwd=Path(__file__).parent, check=True)

    def _start(self, command: str, **variables: str) -> Path:
        """Returns the file that has its output."""
        output = Path(tempfile.mkdtemp(dir=self._home)) / "output"
        with output.open("w") as stdout, self.log.open("a") as stderr:
            process = subprocess.Popen(
                shlex.split(command), env=self._variables | variables, stdout=stdout, stderr=stderr
            )
        self._stack.enter_context(process)
        self._stack.callback(process.terminate)
        return output


def say(text: str) -> None:
    print(f"\n# {text}", flush=True)


def tour(demo: Demo) -> None:
    say("Starting two control planes, each with two nodes and an agent that has only its chart's rights.")
    demo.start_dispatcher()
    for name, resources in NODES.items():
        demo.add_cluster(name, resources)
    demo.await_clusters()
    demo.run("dispatcher clusters")
    demo.run("dispatcher apply queues.yaml")

    say("Each manifest goes to the cluster whose nodes fit it.")
    demo.run("dispatcher submit report.yaml training.yaml")
    demo.await_state("training", "Running")
    demo.await_state("report", "Succeeded")
    demo.run("dispatcher jobs --all")
    demo.run("kubectl --kubeconfig ~/west get jobs,services,configmaps -o name")
    demo.run(f"kubectl --kubeconfig ~/west get pods -o {POD_COLUMNS}")

    say("An urgent job needs GPUs. The whole wrapper makes way, and comes back afterwards.")
    demo.run("dispatcher submit urgent.yaml")
    demo.await_state("urgent", "Running")
    demo.run(f"kubectl --kubeconfig ~/west get pods -o {POD_COLUMNS}")
    demo.await_state("urgent", "Succeeded")
    demo.await_state("training", "Running")
    demo.run("dispatcher audit --job training")

    say("A job that ends leaves nothing behind.")
    demo.run("dispatcher cancel training")
    demo.await_state("training", "Cancelled")
    demo.run("kubectl --kubeconfig ~/west get pods,jobs,services,configmaps")
    demo.run("dispatcher jobs --all")


def main() -> None:
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda received, _: sys.exit(128 + received))
    with ExitStack() as stack:
        try:
            demo = Demo(stack)
        except MissingPrograms as error:
            sys.exit(f"Error: {error}")
        try:
            tour(demo)
        except (TimeoutError, subprocess.CalledProcessError) as error:
            sys.exit(f"{demo.log.read_text()}Error: {error}")


if __name__ == "__main__":
    main()
