"""A whole cluster inside the rig: a control plane, CoreDNS and two real nodes."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from tests.kubelet.rig import isolation
from tests.kubelet.rig.images import write_busybox_image
from tests.kubelet.rig.node import Node
from tests.support.control_plane import eventually
from tests.support.control_plane.programs import ROOT, find_programs
from tests.support.control_plane.servers import Servers
from tests.support.live import Process

PATIENCE = 180
# Jobs ask for this resource, so that what fits does not depend on the machine's size.
SLOT = "example.com/slot"
SLOTS_PER_NODE = 2

_COREFILE = """
cluster.local in-addr.arpa {{
    bind {address}
    errors
    kubernetes cluster.local in-addr.arpa {{
        kubeconfig {kubeconfig}
    }}
}}
"""


class RigServers(Servers):
    """Pods can reach this API server, and the controllers that nodes and Services need are running."""

    HOSTS = ("127.0.0.1", "10.96.0.1")

    def more_flags(self, program):
        return {
            "kube-apiserver": {
                "bind-address": "0.0.0.0",  # the rig's own network
                "advertise-address": isolation.ADDRESS,
                "endpoint-reconciler-type": "lease",
                "service-cluster-ip-range": isolation.SERVICE_RANGE,
            },
            "kube-controller-manager": {"controllers": "*", "root-ca-file": self.ca},
        }.get(program, {})


class RealCluster:
    """Nothing here is stopped, since the rig's end ends every process."""

    def __init__(self, plane, folder):
        self.plane, self.api, self.folder = plane, plane.api, folder
        self._processes = {}
        # A node has its own /var/lib and /run, which may hide the checkout.
        tools = self._mount(ROOT / ".tools/node", "node-tools")
        kubernetes = self._mount(Path(find_programs()["kubectl"]).parent, "kubernetes")
        programs = [kubernetes, tools / "usr/bin", tools / "usr/sbin", tools / "bin"]
        self.environment = {
            "PATH": os.pathsep.join([*map(str, programs), os.environ["PATH"]]),
            "HOME": str(folder),
            "TMPDIR": str(folder),
            "KUBECONFIG": str(plane.kubeconfig),
        }
        self.cni_plugins = tools / "usr/lib/cni"
        busybox = Path(shutil.which("busybox", path=self.environment["PATH"]))
        self.busybox_image = write_busybox_image(busybox, folder / "busybox.tar")

        corefile = folder / "Corefile"
        corefile.write_text(_COREFILE.format(address=isolation.ADDRESS, kubeconfig=plane.kubeconfig))
        self.start("coredns", ["coredns", "-conf", corefile])
        self.nodes = [Node(self, number) for number in (1, 2)]
        for node in self.nodes:
            node.start()
        for node in self.nodes:
            ready = self.wait_for(lambda name=node.name: self._ready(name), f"{node.name} to be ready")
            slots = {SLOT: str(SLOTS_PER_NODE)}
            self.api.set_status(ready, {"capacity": slots, "allocatable": slots})

    def start(self, name, command):
        self._processes[name] = Process(command, self.folder, name, self.environment)

    def start_kube_proxy(self):
        config = {
            "apiVersion": "kubeproxy.config.k8s.io/v1alpha1",
            "kind": "KubeProxyConfiguration",
            "clientConnection": {"kubeconfig": str(self.plane.kubeconfig)},
            "hostnameOverride": self.nodes[0].name,
            "mode": "nftables",
            "nftables": {"masqueradeAll": True},  # or replies would go straight back across the bridge
            # Zero leaves each setting as it is.
            "oomScoreAdj": 0,
            "conntrack": {"maxPerCore": 0, "tcpEstablishedTimeout": "0s", "tcpCloseWaitTimeout": "0s"},
        }
        (self.folder / "kube-proxy.json").write_text(json.dumps(config))
        Path("/proc/sys/net/ipv4/ip_forward").write_text("1")
        self.start("kube-proxy", ["kube-proxy", "--config=kube-proxy.json"])

    def kubectl(self, *arguments):
        command = ["kubectl", *arguments]
        return subprocess.check_output(command, env=self.environment, text=True, timeout=PATIENCE)

    def wait_for(self, condition, what):
        def attempt():
            for name, process in self._processes.items():
                assert process.poll() is None, f"{name} exited:\n{process.log[-3000:]}"
            return condition()

        return eventually(attempt, what, PATIENCE)

    def describe(self):
        """What helps to explain a failed test."""
        logs = [f"--- {name}\n{(each.output + each.log)[-2000:]}" for name, each in self._processes.items()]
        events = self.kubectl("get", "events", "-A", "--sort-by=.lastTimestamp")[-5000:]
        return "\n".join([*logs, events, self.kubectl("get", "nodes,pods", "-A", "-o", "wide")])

    def _ready(self, name):
        """A node loses its first taint once it has reported that it is ready."""
        node = self.api.get("Node", name)
        return node if node and not node["spec"].get("taints") else None

    def _mount(self, source, name):
        (self.folder / name).mkdir()
        subprocess.run(["mount", "--bind", source, self.folder / name], check=True)
        return self.folder / name
