"""The mixed work of every benchmark: 200 pod shapes, gangs of 1 to 64, 100 queues and unequal nodes."""

from __future__ import annotations

import random
from collections.abc import Iterator
from itertools import count, product

from dispatcher.model.fleet import QueueSpec
from dispatcher.model.nodes import Node
from dispatcher.model.resources import CPU, GPU, MEMORY, PODS, Resources
from dispatcher.model.specs import JobSpec, PodSet

GIB = 2**30
QUEUES = 100
GANG_SIZES = {1: 60, 2: 15, 4: 10, 8: 8, 16: 4, 32: 2, 64: 1}  # How many jobs in a hundred have each size.

_NODE_SIZES = {  # CPUs, GiB and GPUs; and how many of ten nodes
    (32, 128, 0): 3,
    (64, 256, 0): 2,
    (96, 768, 0): 1,
    (48, 384, 4): 2,
    (128, 1024, 8): 2,
}
_CPUS = (250, 500, 1000, 1500, 2000, 3000, 4000, 6000, 8000, 12_000)
_GIB_FOR_EACH_CPU = (1, 2, 3, 4, 6)
_GPUS = (0, 0, 1, 2)  # Zero is listed twice, and its two shapes differ in memory.

SHAPES = [
    Resources({CPU: cpu, MEMORY: cpu * ratio * GIB // 1000 + variant * 2**26, GPU: gpus})
    for cpu, ratio, (variant, gpus) in product(_CPUS, _GIB_FOR_EACH_CPU, enumerate(_GPUS))
]


def nodes(number: int, seed: int = 0) -> list[Node]:
    """Returns nodes of five sizes, with varying amounts in use by other owners."""
    rng = random.Random(seed)
    sizes = rng.choices(list(_NODE_SIZES), list(_NODE_SIZES.values()), k=number)
    return [
        Node(
            f"node-{index}",
            allocatable=Resources({CPU: cpus * 1000, MEMORY: gib * GIB, GPU: gpus, PODS: 110}),
            used=Resources({CPU: rng.randrange(0, 2000, 100), MEMORY: rng.randrange(4) * GIB}),
            labels={"rack": f"rack-{index // 40}"},
        )
        for index, (cpus, gib, gpus) in enumerate(sizes)
    ]


def queues(number: int = QUEUES) -> list[QueueSpec]:
    return [QueueSpec(queue_name(index), weight=1 + index % 4) for index in range(number)]


def queue_name(index: int) -> str:
    return f"team-{index}"


def jobs(seed: int = 0, queues: int = QUEUES) -> Iterator[JobSpec]:
    """Yields jobs for ever. Shape, size and queue are independent, which gives 140,000 combinations."""
    rng = random.Random(seed)
    sizes = [size for size, times in GANG_SIZES.items() for _ in range(times)]
    for index in count():
        pods = PodSet("main", rng.choice(sizes), requests=rng.choice(SHAPES), command=("true",))
        yield JobSpec(f"job-{index}", (pods,), queue=queue_name(rng.randrange(queues)))
