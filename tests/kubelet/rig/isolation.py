"""Namespaces and nested cgroups, in which a kubelet can change nothing of the machine."""

import errno
import os
import re
import shlex
import subprocess
import time
from contextlib import contextmanager
from pathlib import Path

FOLDER_VARIABLE = "KUBELET_RIG_FOLDER"  # set only inside the rig
BRIDGE = "pods"
ADDRESS = "10.244.0.1"  # of the API server and the DNS server, on the bridge
SERVICE_RANGE = "10.96.0.0/24"

# A kubelet writes these at its start, and no namespace covers them.
KUBELETS_SYSCTLS = (
    "vm/overcommit_memory",
    "vm/panic_on_oom",
    "kernel/panic",
    "kernel/panic_on_oops",
    "kernel/keys/root_maxkeys",
    "kernel/keys/root_maxbytes",
)
_NEEDED_CONTROLLERS = {"cpu", "cpuacct", "cpuset", "devices", "freezer", "memory"}
_REFUSAL = re.compile(
    "not permitted|permission denied|read-only file system|not supported|unknown (device|filesystem) type",
    re.IGNORECASE,
)

# Nothing is writable but the rig's folder, /run, its own cgroups and the sysctls of its own network. That
# network has no way out.
_ENTER_RIG = """
mount -o remount,bind,ro /
mount -t tmpfs rig {folder}
mount -t tmpfs rig /run
mount --bind /proc/sys /proc/sys
mount --bind /proc/sys/net /proc/sys/net
mount -o remount,bind,ro /proc/sys
for name in {sysctls}; do
    mkdir -p "$(dirname {folder}/sysctls/$name)"
    cat /proc/sys/$name > {folder}/sysctls/$name
    mount --bind {folder}/sysctls/$name /proc/sys/$name
done
ip link set lo up
ip link add {bridge} address 02:00:00:00:00:01 type bridge
ip address add {address}/16 dev {bridge}
ip link set {bridge} up
ip route add {services} dev {bridge}
printf 'nameserver {address}\\nsearch cluster.local\\n' > {folder}/resolv.conf
mkdir -p "$(dirname "$(readlink -m /etc/resolv.conf)")"  # it may be a link into /run
[ -e /etc/resolv.conf ] || touch /etc/resolv.conf
mount --bind {folder}/resolv.conf /etc/resolv.conf
"""
_ENTER_NODE = """
for folder in /run /var/lib /var/log; do mount -t tmpfs node $folder; done
mount --make-rshared /
"""
# What containerd and the CNI plugins will ask of the kernel, beyond what entering the rig does.
_PROBE = """
ip link add one type veth peer name other
cd /run && mkdir lower upper work root
mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work probe root
"""


class Refused(Exception):
    """The machine does not allow a part of the rig."""


def own_cgroups():
    """The folder of this process's cgroup in each hierarchy, with that hierarchy's mount point and type."""
    paths = dict(line.split(":", 2)[1:] for line in Path("/proc/self/cgroup").read_text().splitlines())
    found = {}
    for line in Path("/proc/self/mountinfo").read_text().splitlines():
        fields = line.split()
        root, mount_point, kind, options = fields[3], Path(fields[4]), fields[-3], fields[-1].split(",")
        for controllers, path in paths.items():
            matches = set(controllers.split(",")) <= set(options) if controllers else kind == "cgroup2"
            if kind.startswith("cgroup") and matches and mount_point.is_relative_to("/sys/fs/cgroup"):
                found[controllers] = mount_point, mount_point / Path(path).relative_to(root)
    return found


def make_cgroups(name):
    """Makes a cgroup below each of this process's own, so that the caller's limits still hold."""
    for controllers, (_, parent) in own_cgroups().items():
        (parent / name).mkdir()
        if "cpuset" in controllers.split(","):  # a new one has no CPUs, and takes no process until it does
            for file in ("cpuset.cpus", "cpuset.mems"):
                (parent / name / file).write_text((parent / file).read_text())


@contextmanager
def rigs_cgroups(name):
    available = {each for controllers in own_cgroups() for each in controllers.split(",")}
    if missing := sorted(_NEEDED_CONTROLLERS - available):
        raise Refused(f"the rig needs cgroups v1, and this machine has none for {', '.join(missing)}")
    try:
        try:
            make_cgroups(name)
        except OSError as error:
            raise Refused(f"cannot make the cgroup {error.filename}: {error.strerror}") from None
        yield
    finally:
        for _, parent in own_cgroups().values():
            for folder, _, _ in os.walk(parent / name, topdown=False):
                _remove_once_empty(Path(folder))


def _remove_once_empty(cgroup):
    """The kernel takes a moment to end the processes of a PID namespace."""
    give_up_at = time.monotonic() + 60
    while True:
        try:
            return cgroup.rmdir()
        except OSError as error:
            if error.errno != errno.EBUSY or time.monotonic() > give_up_at:
                raise
        time.sleep(0.1)


def in_rig(cgroup, folder, command):
    """A command line that runs `command` in a new rig. Every process there ends with it, or with us."""
    script = _ENTER_RIG.format(
        folder=shlex.quote(str(folder)),
        sysctls=" ".join(KUBELETS_SYSCTLS),
        bridge=BRIDGE,
        address=ADDRESS,
        services=SERVICE_RANGE,
    )
    flags = ("--net", "--pid", "--ipc", "--fork", "--mount-proc", "--kill-child")
    return ["setpriv", "--pdeathsig=KILL", *_isolated(cgroup, flags, script, command)]


def in_node(cgroup, command):
    """A command line, for use inside the rig, that gives `command` a node's own cgroups and folders."""
    return _isolated(cgroup, (), _ENTER_NODE, command)


def check_allowed(cgroup, folder):
    """Raises Refused if the machine forbids a step. Any other failure is a fault of the rig."""
    command = in_rig(cgroup, folder, ["sh", "-ec", _PROBE])
    done = subprocess.run(command, env=os.environ | {"LC_ALL": "C"}, capture_output=True, text=True)
    if done.returncode:
        raise (Refused if _REFUSAL.search(done.stderr) else RuntimeError)(done.stderr.strip())


def _isolated(cgroup, flags, script, command):
    """The shell stays, as `command`'s parent: the first process of a PID namespace must reap orphans."""
    joins, mounts = [], ["umount -R /sys", "mount -t sysfs -o ro sysfs /sys"]
    mounts.append("mount -t tmpfs cgroups /sys/fs/cgroup")
    for controllers, (mount_point, parent) in own_cgroups().items():
        joins.append(f"echo $$ > {shlex.quote(str(parent / cgroup / 'cgroup.procs'))}")
        named = "none," if controllers.startswith("name=") else ""
        kind = f"cgroup -o {named}{controllers}" if controllers else "cgroup2"
        mounts.append(f"mkdir {mount_point} && mount -t {kind} cgroup {mount_point} || exit")
    return [
        *("sh", "-ec", "\n".join([*joins, 'exec "$@"']), "sh"),
        *("unshare", "--mount", "--propagation=private", "--uts", "--cgroup", *flags),
        *("sh", "-ec", "\n".join([*mounts, script, '"$@"', "exit"]), "sh", *command),
    ]
