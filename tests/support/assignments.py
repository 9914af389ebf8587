"""Assignments as a dispatcher sends them, and waiting for what an agent makes of them."""

import asyncio
import time
from dataclasses import replace

import psutil

from dispatcher.model.jobs import Pod
from dispatcher.model.reports import Assignment
from dispatcher.model.resources import CPU, GPU, Resources
from dispatcher.model.specs import JobSpec, PodSet
from dispatcher.model.states import PodState

WAIT_FOR_GO = "until [ -e go ]; do sleep 0.02; done"


def assignment(attempt, command, directory="", *, pods=1, gpus=0, env=None, node="node", **options):
    """A gang of one set. A command that is a string is a shell script."""
    words = ("sh", "-c", command) if isinstance(command, str) else tuple(command)
    workers = PodSet("worker", pods, requests=Resources({CPU: 1000, GPU: gpus}), command=words, env=env or {})
    spec = JobSpec("train", (workers,), working_directory=str(directory), **options)
    booked = tuple(Pod(serial, "worker", serial, serial, node, 0) for serial in range(pods))
    return Assignment(attempt, True, f"job-{attempt}", "train", 1, 0, spec, booked)


def grown(old, serial, index):
    return replace(old, pods=(*old.pods, old.pods[0]._replace(serial=serial, index=index, rank=index)))


def shrunk(old, serial):
    pods = (pod._replace(state=PodState.RELEASING) if pod.serial == serial else pod for pod in old.pods)
    return replace(old, pods=tuple(pods))


async def until(condition, seconds=30):
    """Returns the condition's first true value."""
    give_up_at = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < give_up_at, "the condition never held"
        await asyncio.sleep(0.005)
    return value


async def line_in(path):
    """Waits until a pod has written a whole line to the file."""
    await until(lambda: path.exists() and path.read_text().endswith("\n"))
    return path.read_text().removesuffix("\n")


def is_alive(pid):
    try:
        return psutil.Process(int(pid)).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
