"""What a kubelet, a container runtime or the rig would leave on a machine if they were not isolated."""

import socket
from pathlib import Path

from tests.kubelet.rig.isolation import KUBELETS_SYSCTLS, own_cgroups

_SYSCTLS = (*KUBELETS_SYSCTLS, "net/ipv4/ip_forward", "net/netfilter/nf_conntrack_max")
_FOLDERS = (
    "/etc/cni",
    "/opt/containerd",
    "/run/containerd",
    "/run/netns",
    "/usr/libexec/kubernetes",
    "/var/lib/cni",
    "/var/lib/containerd",
    "/var/lib/kubelet",
    "/var/log/containers",
    "/var/log/pods",
)


def facts(cgroup):
    """Sentences that must all be the same after a run of the rig whose cgroups have this name."""
    sysctls = [Path("/proc/sys", name) for name in _SYSCTLS]
    cgroups = [
        parent / name
        for parents in own_cgroups().values()
        for parent in parents
        for name in (cgroup, "kubepods", "k8s.io")
    ]
    mounts = [line.split() for line in Path("/proc/self/mountinfo").read_text().splitlines()]
    return {
        f"the host's name is {socket.gethostname()}",
        f"/etc/resolv.conf holds {Path('/etc/resolv.conf').read_text()!r}",
        *(f"{path} is {path.read_text().strip()}" for path in sysctls if path.exists()),
        *(f"{path} exists" for path in (*map(Path, _FOLDERS), *cgroups) if path.exists()),
        *(f"{fields[4]} is mounted {fields[5]} ({fields[-1]})" for fields in mounts),
        *(f"there is a network interface {name}" for _, name in socket.if_nameindex()),
    }
