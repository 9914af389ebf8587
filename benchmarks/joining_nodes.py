"""The engine alone, with its audit: nodes that a pool adds one by one cost time in proportion."""

from __future__ import annotations

import random
import time
from collections.abc import Iterator

from benchmarks.engine_driver import EngineDriver
from benchmarks.figures import Figure, check
from dispatcher.model.fleet import ClusterSpec, Fleet
from dispatcher.model.pools import Pool
from dispatcher.model.resources import GPU, Resources
from dispatcher.model.specs import JobSpec, PodSet

_FEW, _MANY = 250, 1000
_MOST_GROWTH = 1.5  # of the time for each node


def seconds_to_join(nodes: int, pods_in_job: int) -> float:
    """Jobs wait for all the nodes, which come in no order of their names, each with a cycle of its own."""
    driver = EngineDriver(clusters=0, nodes_in_each=0, queues=())
    pool = Pool("gpu", nodes, Resources({"cpu": 96_000, GPU: 8}), {"pool": "gpu"}, provision_timeout=86_400)
    driver.engine.apply(Fleet(clusters=(ClusterSpec("cloud", pools=(pool,)),)), "admin", 0)
    driver.engine.connect("cloud", (), 0)
    spec = JobSpec("job", (PodSet("main", count=pods_in_job, requests=Resources({GPU: 8})),))
    jobs = driver.jobs([spec] * (nodes // pods_in_job))
    driver.cycle(submit=jobs)
    joining = [pool.node(f"node-{number}") for number in random.Random(0).sample(range(nodes), nodes)]
    began = time.process_time()
    for node in joining:
        driver.engine.update_nodes("cloud", [node], (), driver.now)
        driver.cycle()
    took = time.process_time() - began
    check(all(job.state == "Running" for job in jobs), "every job ran")
    return took


def measure() -> Iterator[Figure]:
    for what, pods in (("jobs of one node", 1), ("gangs of 50 nodes", 50)):
        few, many = (min(seconds_to_join(n, pods) for _ in range(2)) for n in (_FEW, _MANY))
        growth = (many / _MANY) / (few / _FEW)
        yield Figure(
            measure=f"{_MANY:,} nodes join one by one, for {what}",
            result=f"{many:.1f} s",
            against=f"{few:.1f} s for {_FEW}; {growth:.2f}x for each node",
            target=f"{_MOST_GROWTH}x for each node",
            met=growth <= _MOST_GROWTH,
        )
