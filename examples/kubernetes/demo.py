"""One queue over two real Kubernetes control planes. From the repository's root: make demo-kubernetes

Everything but the nodes is real. A fake kubelet reports that pods run, and starts no container.
"""

from __future__ import annotations

import shlex
import sys
from pathlib import Path

from dispatcher.client import Scope
from examples.harness import Harness, open_harness, say, wait_until
from tests.support.control_plane import ControlPlane, MissingPrograms
from tests.support.control_plane.programs import find_programs

NODES = {
    "east": {"cpu": 32, "memory": "512Gi"},
    "west": {"cpu": 16, "memory": "64Gi", "nvidia.com/gpu": 8},
}
POD_COLUMNS = "custom-columns=POD:.metadata.name,PHASE:.status.phase,NODE:.spec.nodeName"


def add_cluster(demo: Harness, name: str, resources: dict[str, object]) -> None:
    plane = demo.stack.enter_context(ControlPlane())
    for number in range(2):
        plane.kubelet.add_node(f"{name}-{number}", resources)
    (demo.home / name).symlink_to(plane.kubeconfig)
    account = shlex.quote(str(plane.agent_kubeconfig(["default"])))
    token = demo.client.create_token(f"{name}-agent", Scope(cluster=name))
    command = f"dispatcher-agent --cluster {name} --kubeconfig {account} --job-namespace default"
    demo.start(command, DISPATCHER_TOKEN=token)


def tour(demo: Harness) -> None:
    say("Starting two control planes, each with two nodes and an agent that has only its chart's rights.")
    demo.start_dispatcher("dispatcher serve")
    for name, resources in NODES.items():
        add_cluster(demo, name, resources)
    wait_until(lambda: sum(each.connected for each in demo.client.clusters()) == len(NODES), "the agents")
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
    demo.await_state("urgent", "Running", "Succeeded")  # It runs for only three seconds.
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
    try:
        kubectl = Path(find_programs()["kubectl"])
    except MissingPrograms as error:
        sys.exit(f"Error: {error}")
    with open_harness(Path(__file__).parent, kubectl.parent) as demo:
        tour(demo)


if __name__ == "__main__":
    main()
