"""Hosts that each have their own network, name, processes and system folders, and share one switch.

Nothing of theirs is in the machine's own network or mounts, and all that they write is in one folder.
"""

import os
import re
import shlex
import shutil
import signal
import subprocess
import sys
import sysconfig
from pathlib import Path

import psutil

from tests.support.live import wait_for
from tests.support.manual import ROOT

TORCH = ROOT / ".tools/torch"
ADDRESSES = {"m1": "10.77.0.1", "m2": "10.77.0.2", "laptop": "10.77.0.9"}
COMMAND_SECONDS = 240

_OWN_FOLDERS = ("etc", "opt", "home", "var/lib", "var/log")
_COPIED_FROM_ETC = ("passwd", "group", "nsswitch.conf", "login.defs", "ld.so.cache", "alternatives")
_UNTIL_STDIN_ENDS = "echo ready; read -r _"  # so that no host outlives the test's process
_REFUSAL = re.compile("not permitted|permission denied|not supported|unknown device type", re.IGNORECASE)
_NVIDIA_SMI = """#!/bin/sh
case "$1" in
  --query-gpu=index,uuid) printf '0, GPU-a\\n1, GPU-b\\n' ;;
  --query-gpu=index,name) printf '0, Stand-in\\n1, Stand-in\\n' ;;
esac
"""


class Refused(Exception):
    """The machine does not allow a part of the rig."""


def _start(flags, script):
    process = subprocess.Popen(
        ["unshare", *flags, "sh", "-ec", f"{script}\n{_UNTIL_STDIN_ENDS}"],
        env={**os.environ, "LC_ALL": "C"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    if (first := process.stdout.readline()) != "ready\n":
        problem = first + process.communicate()[0]
        raise (Refused if _REFUSAL.search(problem) else RuntimeError)(problem.strip())
    return process


class Switch:
    def __init__(self):
        probe = "ip link add one type veth peer name other; ip link delete one"
        self._process = _start(["--net"], f"{probe}; ip link add switch type bridge; ip link set switch up")

    def ip(self, *commands):
        for command in commands:
            subprocess.run(
                ["nsenter", f"--target={self._process.pid}", "--net", "ip", *command.split()], check=True
            )

    def close(self):
        self._process.communicate()


class Host:
    """It has this package and PyTorch in /opt, and stand-ins for systemd and two GPUs."""

    def __init__(self, name, folder, switch):
        self.name, self.disk, self._switch = name, folder / name, switch
        self._boots = 0
        self._install()
        self.boot()

    def boot(self):
        self._boots += 1
        self._port = f"{self.name}-{self._boots}"
        mounts = [f"mount --bind {shlex.quote(str(self.disk / each))} /{each}" for each in _OWN_FOLDERS]
        # Without cgroups, nothing can make one that would outlast the host.
        empty = [f"mount -t tmpfs empty {each}" for each in ("/run", "/sys/fs/cgroup")]
        flags = ("--net", "--uts", "--ipc", "--mount", "--pid", "--fork", "--mount-proc", "--kill-child")
        name = f"echo {self.name} > /proc/sys/kernel/hostname"
        self._process = _start(flags, "\n".join([name, *empty, *mounts, *_open_programs()]))
        [self._init] = psutil.Process(self._process.pid).children()
        self._switch.ip(
            f"link add {self._port} type veth peer name eth0 netns {self._init.pid}",
            f"link set {self._port} master switch up",
        )
        self._environment = {
            "PATH": f"/opt/dispatcher/bin:/opt/stand-ins:{os.defpath}:/usr/sbin:/sbin",
            "HOME": "/home/reader",
            "PYTHONDONTWRITEBYTECODE": "1",
        }
        self.type(
            f"ip link set lo up; ip address add {ADDRESSES[self.name]}/24 dev eth0; ip link set eth0 up\n"
            "systemctl boot"
        )

    def power_off(self):
        """Every process dies at once, and no peer is told."""
        if self._process.poll() is None:
            self.set_cable("down")
            self._init.send_signal(signal.SIGKILL)
            self._process.communicate()

    def set_cable(self, state):
        self._switch.ip(f"link set {self._port} {state}")

    def type(self, commands):
        """Runs commands in a shell that keeps its variables, and returns their output."""
        script = f"cd\n{commands}\nenv -0 > ~/.variables"
        done = subprocess.run(
            [
                shutil.which("nsenter"),
                f"--target={self._init.pid}",
                "--all",
                "bash",
                "-eo",
                "pipefail",
                "-c",
                script,
            ],
            env=self._environment,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            timeout=COMMAND_SECONDS,
            check=False,
        )
        assert done.returncode == 0, f"{self.name}: {commands}\n{done.stdout}"
        saved = (self.disk / "home/reader/.variables").read_text()
        self._environment = dict(each.split("=", 1) for each in saved.split("\0") if each)
        return done.stdout

    def journal(self):
        return "".join(file.read_text() for file in sorted(self.disk.glob("var/log/*.service")))

    def wait_for_journal(self, text):
        wait_for(lambda: text in self.journal(), f"{self.name} to log {text!r}")

    def _install(self):
        for folder in (*_OWN_FOLDERS, "etc/systemd/system", "opt/dispatcher", "opt/stand-ins", "home/reader"):
            (self.disk / folder).mkdir(parents=True, exist_ok=True)
        present = [f"/etc/{name}" for name in _COPIED_FROM_ETC if Path("/etc", name).exists()]
        subprocess.run(["cp", "-a", *present, self.disk / "etc"], check=True)
        # As on Debian and Ubuntu, a host's own name stands for loopback.
        hosts = {**ADDRESSES, "localhost": "127.0.0.1", self.name: "127.0.1.1"}
        (self.disk / "etc/hosts").write_text(
            "".join(f"{address} {name}\n" for name, address in hosts.items())
        )
        (self.disk / "opt/dispatcher/bin").symlink_to(sysconfig.get_path("scripts"))
        (self.disk / "opt/torch").symlink_to(TORCH.resolve())
        for folder in ("deploy", "examples/lab"):
            shutil.copytree(ROOT / folder, self.disk / "home/reader" / folder)
        systemctl = f'#!/bin/sh\nexec {sys.executable} {Path(__file__).with_name("systemctl.py")} "$@"\n'
        for name, script in (("systemctl", systemctl), ("nvidia-smi", _NVIDIA_SMI)):
            (self.disk / "opt/stand-ins" / name).write_text(script)
            (self.disk / "opt/stand-ins" / name).chmod(0o755)


def _open_programs():
    """Returns the mounts that let a host's users run Python and this package from a closed folder."""
    needed = sorted({Path(each).resolve() for each in (ROOT, sys.prefix, sys.base_prefix, TORCH)})
    closed = {path: [each for each in path.parents if not each.stat().st_mode & 0o001] for path in needed}
    hidden = [(f"/run/kept/{n}", shlex.quote(str(path))) for n, path in enumerate(needed) if closed[path]]
    outermost = {shlex.quote(str(folders[-1])) for folders in closed.values() if folders}
    return [
        *(f"mkdir -p {kept}; mount --bind {path} {kept}" for kept, path in hidden),
        *(f"mount -t tmpfs -o mode=755 open {folder}" for folder in sorted(outermost)),
        *(f"mkdir -p {path}; mount --bind -o ro {kept} {path}" for kept, path in hidden),
    ]
