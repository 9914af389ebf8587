"""Stands in for systemd inside a host. It runs a unit's command with its user and its variables."""

import os
import pwd
import re
import shutil
import signal
import socket
import subprocess
import sys
import time
from collections import defaultdict
from pathlib import Path

import psutil

UNITS = Path("/etc/systemd/system")
ENABLED = UNITS / "multi-user.target.wants"


def read(unit):
    settings = defaultdict(list)
    for line in (UNITS / unit).read_text().replace("\\\n", " ").splitlines():
        if found := re.fullmatch(r"(\w+)=(.*)", line):
            settings[found[1]].append(found[2].replace("%H", socket.gethostname()))
    return settings


def start(unit):
    settings = read(unit)
    user = pwd.getpwnam(next(iter(settings["User"]), "root"))
    credentials, state = Path("/run/credentials", unit), Path("/var/lib", *settings["StateDirectory"])
    credentials.mkdir(parents=True, exist_ok=True)
    state.mkdir(int(*settings["StateDirectoryMode"], 8), exist_ok=True)
    copies = [
        shutil.copy(path, credentials / name)
        for name, path in (c.split(":") for c in settings["LoadCredential"])
    ]
    for path in (state, *copies):
        os.chown(path, user.pw_uid, user.pw_gid)
    lines = [f"PATH={os.environ['PATH']}", f"CREDENTIALS_DIRECTORY={credentials}", *settings["Environment"]]
    for file in settings["EnvironmentFile"]:
        if not file.startswith("-") or Path(file[1:]).exists():
            lines += Path(file.removeprefix("-")).read_text().splitlines()
    variables = dict(line.split("=", 1) for line in lines)
    command = []
    for word in settings["ExecStart"][0].split():
        if re.fullmatch(r"\$\w+", word):
            command += variables.get(word[1:], "").split()
        else:
            command.append(re.sub(r"\$\{(\w+)\}", lambda found: variables[found[1]], word))
    with Path("/var/log", unit).open("ab") as journal:
        process = subprocess.Popen(
            command,
            env=variables,
            cwd="/",
            user=user.pw_uid,
            group=user.pw_gid,
            extra_groups=[],
            stdin=subprocess.DEVNULL,
            stdout=journal,
            stderr=journal,
            start_new_session=True,
        )
    Path("/run", unit).write_text(str(process.pid))


def stop(unit):
    main = psutil.Process(int(Path("/run", unit).read_text()))
    for process in (
        [main] if read(unit)["KillMode"] == ["process"] else [main, *main.children(recursive=True)]
    ):
        process.send_signal(signal.SIGTERM)
    try:
        while main.status() != psutil.STATUS_ZOMBIE:
            time.sleep(0.05)
    except psutil.NoSuchProcess:
        pass


match sys.argv[1:]:
    case ["boot"]:
        for enabled in sorted(ENABLED.glob("*")):
            start(enabled.name)
    case ["enable", "--now", name]:
        ENABLED.mkdir(exist_ok=True)
        (ENABLED / f"{name}.service").touch()
        start(f"{name}.service")
    case ["restart", name]:
        stop(f"{name}.service")
        start(f"{name}.service")
    case other:
        sys.exit(f"the stand-in for systemctl does not know {other}")
