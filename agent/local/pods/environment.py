"""What a local pod is given: its variables, and its command with `$(VAR)` expanded."""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence

from agent.rendezvous import rendezvous_variables
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Pod
from dispatcher.model.machines import Peers
from dispatcher.model.reports import Assignment
from dispatcher.model.specs import PodSet

POD_ID = "DISPATCHER_POD_ID"

_MAX_COMMAND_LENGTH = 8 * 2**20  # more than any system runs
_REFERENCE = re.compile(r"\$\$|\$\(([^)]*)\)")
_LOOPBACK = "127.0.0.1"


def pod_id(attempt: str, serial: int) -> str:
    return f"{attempt}.{serial}"


def inheritable(environment: Mapping[str, str]) -> dict[str, str]:
    """Returns the agent's variables without its own settings, or any variable that contains its token."""
    token = environment.get("DISPATCHER_TOKEN", "").strip()
    return {
        name: value
        for name, value in environment.items()
        if not name.startswith("DISPATCHER_") and name != "GRPC_VERBOSITY" and not (token and token in value)
    }


def pod_variables(
    assignment: Assignment, pod: Pod, pods: PodSet, world_size: int, port: int, gpus: Sequence[str]
) -> dict[str, str]:
    """A job may override the rendezvous variables, but not a pod's identity or its GPUs."""
    peers = assignment.peers or Peers(world_size, _LOOPBACK, port)
    return {
        **rendezvous_variables(
            pod.rank, peers.world_size, peers.address or _LOOPBACK, peers.port or port, pods.requests
        ),
        **pods.env,
        **assignment.secrets,
        "DISPATCHER_JOB_ID": assignment.job,
        "DISPATCHER_ATTEMPT": str(assignment.number),
        "DISPATCHER_COPY": str(assignment.copy),
        "DISPATCHER_SET": pod.set,
        "DISPATCHER_POD": str(pod.index),
        "DISPATCHER_NODE": pod.node,
        POD_ID: pod_id(assignment.attempt, pod.serial),
        "CUDA_VISIBLE_DEVICES": ",".join(gpus),
        "CUDA_DEVICE_ORDER": "PCI_BUS_ID",  # This numbers the GPUs as nvidia-smi does.
    }


def expand(command: Sequence[str], variables: Mapping[str, str]) -> list[str]:
    """Expands as Kubernetes does: `$$` is `$`, unknown references stay, and values are not expanded."""
    length = 0

    def substitute(match: re.Match[str]) -> str:
        nonlocal length
        value = "$" if match[1] is None else variables.get(match[1], match[0])
        length += len(value)
        if length > _MAX_COMMAND_LENGTH:
            raise Invalid("command", "is too long to run once its variables are expanded")
        return value

    def expand_word(word: str) -> str:
        # Only the text up to the last `)` is searched. Otherwise each unclosed `$(` would be scanned to the
        # end, in quadratic time.
        head, bracket, tail = word.rpartition(")")
        return _REFERENCE.sub(substitute, head + bracket) + tail.replace("$$", "$")

    return [expand_word(word) for word in command]
