"""One node: a kubelet and its containerd. Nodes share the rig's network and its bridge."""

import json
import resource
import subprocess

from tests.kubelet.rig import isolation
from tests.kubelet.rig.images import BUSYBOX

_CONTAINERD = """
version = 2
disabled_plugins = ["io.containerd.internal.v1.opt"]  # it would make /opt/containerd
[grpc]
address = "{socket}"
[plugins."io.containerd.grpc.v1.cri"]
sandbox_image = "{image}"
restrict_oom_score_adj = true  # no container is safer from the machine's OOM killer than the rig's caller
disable_apparmor = true  # loading a profile would change the machine
[plugins."io.containerd.grpc.v1.cri".cni]
bin_dir = "{plugins}"
conf_dir = "{folder}/cni"
"""
_START = """
containerd --config "$1/containerd.toml" &
until ctr --address "$1/containerd.sock" version > /dev/null 2>&1; do kill -0 $!; sleep 0.1; done
ctr --address "$1/containerd.sock" --namespace k8s.io images import "$2"
shift 2
exec kubelet "$@"
"""


class Node:
    def __init__(self, cluster, number):
        self.name = f"node-{number}"
        self._cluster, self._subnet = cluster, f"10.244.{number}"
        self._address = f"{self._subnet}.1"
        self._folder = cluster.folder / self.name
        self._socket = self._folder / "containerd.sock"

    def start(self):
        cluster, folder = self._cluster, self._folder
        (folder / "cni").mkdir(parents=True)
        (folder / "cni/pods.conflist").write_text(json.dumps(self._network()))
        (folder / "kubelet.json").write_text(json.dumps(self._kubelet()))
        (folder / "containerd.toml").write_text(
            _CONTAINERD.format(socket=self._socket, image=BUSYBOX, plugins=cluster.cni_plugins, folder=folder)
        )
        subprocess.run(["ip", "address", "add", f"{self._address}/32", "dev", isolation.BRIDGE], check=True)
        isolation.make_cgroups(self.name)
        flags = (
            f"--config={folder}/kubelet.json",
            f"--kubeconfig={cluster.plane.kubeconfig}",
            f"--hostname-override={self.name}",
            f"--node-ip={self._address}",
        )
        command = ["sh", "-ec", _START, "sh", folder, cluster.busybox_image, *flags]
        cluster.start(self.name, isolation.in_node(self.name, command))

    def load_image(self, archive):
        command = ["ctr", "--address", self._socket, "--namespace=k8s.io", "images", "import", archive]
        subprocess.run(command, env=self._cluster.environment, check=True)

    def _network(self):
        addresses = {
            "subnet": "10.244.0.0/16",
            "rangeStart": f"{self._subnet}.2",
            "rangeEnd": f"{self._subnet}.254",
            "gateway": isolation.ADDRESS,
        }
        ipam = {"type": "host-local", "ranges": [[addresses]], "routes": [{"dst": isolation.SERVICE_RANGE}]}
        bridge = {"type": "bridge", "bridge": isolation.BRIDGE, "ipam": ipam}
        return {"cniVersion": "0.4.0", "name": "pods", "plugins": [bridge]}

    def _kubelet(self):
        return {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "containerRuntimeEndpoint": f"unix://{self._socket}",
            "address": self._address,
            "healthzPort": 0,
            "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
            "authorization": {"mode": "AlwaysAllow"},  # only the rig can reach it
            "clusterDNS": [isolation.ADDRESS],
            "clusterDomain": "cluster.local",
            "resolvConf": "",
            "cgroupDriver": "cgroupfs",
            "volumePluginDir": "/var/lib/kubelet/volume-plugins",
            "nodeStatusUpdateFrequency": "2s",
            # It asks for no more than its caller has.
            "oomScoreAdj": 0,
            "maxOpenFiles": resource.getrlimit(resource.RLIMIT_NOFILE)[1],
            "makeIPTablesUtilChains": False,
            # What else the machine is doing must not evict pods or remove images.
            "failSwapOn": False,
            "evictionHard": {"memory.available": "0%"},
            "imageGCHighThresholdPercent": 100,
        }
