"""Small random fleets and workloads. `SEEDS=0:500 pytest tests/scheduling/promises` tries more of them."""

import math
import random
from dataclasses import dataclass, field

GPU, CPU, MEMORY = "nvidia.com/gpu", "cpu", "memory"
CORE, GIB = 1000, 2**30
HOUR, DAY = 3600, 86_400
USERS = ["ada", "bob", "eve"]
# For each model, a node's GPUs, cores and GiB of memory.
MODELS = {"big": (8, 64, 512), "small": (4, 24, 256), "plain": (0, 32, 128)}


def amounts(gpus, cores, gib):
    return {name: n for name, n in ((GPU, gpus), (CPU, cores * CORE), (MEMORY, gib * GIB)) if n}


@dataclass(frozen=True, eq=False)
class Node:
    name: str
    cluster: str
    model: str
    resources: dict
    tainted: bool = False  # No job tolerates the taint.


@dataclass(frozen=True, eq=False)
class Queue:
    name: str
    parent: str = ""
    weight: int = 1
    guarantee: dict = field(default_factory=dict)  # by resource and flavor, which is "" for the total
    capability: dict = field(default_factory=dict)  # by resource
    min_runtime: int = 0
    by_user: bool = False


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    queue: str
    pod: dict  # what each pod asks for
    count: int = 1
    minimum: int = 1
    model: str = ""  # It runs only on nodes of this model.
    user: str = "ada"
    priority: int = 0
    preemptible: bool = True
    grace: int = 0
    submit: int = 0
    runtime: float = math.inf
    repeats: bool = False  # When it succeeds, a copy is submitted.

    @property
    def lead(self):
        return GPU if GPU in self.pod else CPU


@dataclass(frozen=True, eq=False)
class Scenario:
    nodes: list
    queues: list
    jobs: list
    flavored: bool  # Each model of GPU is a flavor.

    @property
    def flavors(self):
        return sorted({self.flavor(node) for node in self.nodes} - {""})

    def flavor(self, node):
        return node.model if self.flavored and GPU in node.resources else ""


def random_nodes(rng):
    models = ["big", "small", *rng.choices(list(MODELS), k=rng.randint(1, 3))]
    clusters = rng.choice(["a", "ab"])
    return [
        Node(f"{model}{number}", rng.choice(clusters), model, amounts(*MODELS[model]))
        for number, model in enumerate(models)
    ]


def random_queues(rng, flavored):
    def guarantee():
        choices = [{}, {}, {(GPU, ""): rng.choice([2, 4, 6])}, {(GPU, ""): 4, (CPU, ""): 32 * CORE}]
        choices += [{(CPU, ""): 16 * CORE}] if rng.random() < 0.3 else []
        choices += [{(GPU, rng.choice(["big", "small"])): rng.choice([2, 4])}] if flavored else []
        return rng.choice(choices)

    def leaf(name, parent=""):
        return Queue(
            name,
            parent,
            weight=rng.choice([1, 1, 2, 3]),
            guarantee=guarantee(),
            min_runtime=rng.choice([0] * 7 + [300]),
            by_user=rng.random() < 0.2,
        )

    capability = rng.choice([{}, {}, {}, {GPU: rng.choice([8, 12])}])
    lab = Queue("lab", weight=rng.randint(1, 2), guarantee=guarantee(), capability=capability)
    return [lab, leaf("x", "lab"), leaf("y", "lab"), leaf("z"), leaf("w")]


def random_pod(rng):
    """Most GPU pods keep within their part of any node, which is 6 cores and 64 GiB for each GPU."""
    if gpus := rng.choice([0, 1, 1, 1, 2, 2, 4, 8]):
        return amounts(gpus, gpus * rng.choice([2, 4, 6, 6, 8, 12]), gpus * rng.choice([16, 32, 64, 64, 96]))
    return amounts(0, rng.choice([4, 8, 24]), rng.choice([8, 64]))


def random_job(rng, name, *, elastic, graces):
    minimum = rng.choice([1, 1, 1, 2, 3])
    return Job(
        name,
        queue=rng.choice("xyzw"),
        pod=random_pod(rng),
        count=minimum + (rng.choice([0, 0, 2]) if elastic else 0),
        minimum=minimum,
        model=rng.choice(["", "", "", "big", "small"]),
        user=rng.choice(USERS),
        priority=rng.choice([0, 0, 0, 5]),
        preemptible=rng.random() < 0.92,
        grace=rng.choice([0, 30, 120]) if graces else 0,
        submit=rng.choice([0, 0, 100, 200, rng.randrange(0, 3000, 10), rng.randrange(0, 30_000, 10)]),
        runtime=rng.choice([math.inf, math.inf, rng.randrange(100, 30_000, 10)]),
    )


def random_scenario(seed):
    rng = random.Random(seed)
    flavored, elastic, graces = (rng.random() < 0.4 for _ in range(3))
    nodes, queues = random_nodes(rng), random_queues(rng, flavored)
    jobs = [random_job(rng, f"j{n}", elastic=elastic, graces=graces) for n in range(rng.randint(12, 24))]
    return Scenario(nodes, queues, jobs, flavored)
