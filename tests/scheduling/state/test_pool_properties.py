"""Seeded events on fleets with pools. `SEEDS=0:500 pytest` on this file runs more."""

import random
from dataclasses import replace

import numpy as np
import pytest

from dispatcher.model.flavors import Flavor
from dispatcher.model.nodes import Effect, Node, NodeFilter, Taint, Toleration
from dispatcher.model.resources import Resources
from dispatcher.scheduling.explain.diagnosis import diagnose
from dispatcher.scheduling.explain.job_names import Naming
from dispatcher.scheduling.placement.flavor_filter import FlavorFilter
from dispatcher.scheduling.placement.node_table import NodeTable
from tests.scheduling.cycle import test_shortcuts
from tests.scheduling.test_properties import World
from tests.support.pools import PoolBench, pool
from tests.support.scenarios import cluster, pods
from tests.support.seeds import seeds
from tests.support.work import calls_of

SEEDS = seeds(range(2))


class WorldWithPools(World):
    """Nodes come when asked for, or late, or unasked, and go at any time. Cluster c starts empty."""

    def __init__(self, seed):
        super().__init__(seed)
        self.nodes["c"] = []
        for name in "bc":
            self.set_pools(name)
        self.connect("c")

    def set_pools(self, name):
        rng = self.rng
        pools = [
            pool("big", max=rng.randint(1, 4), cpu=8, gpu=4, labels={"pool": "big", "rack": "p"}),
            pool("cpu", max=rng.randint(0, 2), cpu=12, provisionTimeout=rng.choice([400, 5000])),
        ]
        self.apply(clusters=[{"name": name, "cost": rng.choice([0.5, 1, 3]), "pools": pools}])

    def add_node(self, name, spec, **fields):
        self.nodes[name].append(replace(spec.node(f"{spec.name}-{next(self.numbers)}"), **fields))
        self.connect(name)

    def autoscale(self):
        name, roll = self.rng.choice("bc"), self.rng.random()
        specs = {each.name: each for each in self.rows.clusters[name].spec.pools}
        added = [node for node in self.nodes[name] if "pool" in node.labels]
        if roll < 0.5:
            for request in self.rows.node_requests.get(name, ()):
                used = Resources({"cpu": self.rng.choice([0, 0, 1500])})
                for _ in range(self.rng.randint(0, request.nodes)):
                    self.add_node(name, specs[request.pool], used=used)
        elif roll < 0.55:
            self.add_node(name, specs["big"], usable=False)
        elif roll < 0.8 and added:
            self.nodes[name].remove(self.rng.choice(added))
            self.connect(name)
        elif roll > 0.95:
            self.set_pools(name)

    def schedule(self):
        before = self.promised()
        super().schedule()
        for key, nodes in self.promised().items():
            assert nodes <= max(key[2], before.get(key, 0)), "a cycle asked a pool for more than its max"
        waiting = {job.id for job in self.rows.jobs.values() if job.reason == "Provisioning"}
        futures = {(a.cluster, p.node) for a in self.attempts("Claiming") if a.job in waiting for p in a.pods}
        asked = sum(request.nodes for requests in self.rows.node_requests.values() for request in requests)
        assert asked == sum("/" in node for _, node in futures), "what agents were sent is out of date"

    def promised(self):
        clusters = self.live.engine.state.clusters.values()
        pools = [(c.name, p) for c in clusters if c.pools for p in c.pools.by_name.values()]
        return {(name, p.spec.name, p.spec.max): len(p.ready) + len(p.requested) for name, p in pools}

    def step(self):
        super().step()
        self.autoscale()
        self.schedule()
        engine = self.live.engine
        for waiting in [job for job in engine.state.jobs.values() if job.state == "Pending"][-2:]:
            assert diagnose(engine, waiting, self.now, Naming(lambda _: True)).message

    def come_to_rest(self):
        """Every node that is asked for now comes, so no job may be left waiting for one."""
        for name in self.nodes:
            self.connect(name)
        for _ in range(200):
            self.schedule()
            for attempt in self.attempts("Starting", "Running", "Stopping", "Abandoned"):
                self.obey(attempt)
            asked = [
                (name, r) for name, requests in self.rows.node_requests.items() for r in requests if r.nodes
            ]
            if not asked:
                return
            name, request = asked[0]
            self.add_node(
                name, next(p for p in self.rows.clusters[name].spec.pools if p.name == request.pool)
            )
            self.now += 1
        pytest.fail("requests for nodes did not come to an end")


@pytest.mark.parametrize("seed", SEEDS)
def test_the_rules_hold_after_every_event_and_a_rebuilt_engine_decides_the_same(seed):
    world = WorldWithPools(seed)
    for _ in range(35):
        world.step()
    world.come_to_rest()
    assert any(decision.kind == "admit" for decision in world.rows.decisions)


@pytest.fixture
def with_pools(monkeypatch):
    """Gives the fleets of the tests of shortcuts a pool, of whose nodes one comes before most cycles."""
    plain = test_shortcuts.random_fleet

    def fleet(rng):
        clusters, queues = plain(rng)
        resources = {"cpu": 32, "memory": "128Gi", "nvidia.com/gpu": 8}
        labels = {"pool": "gpu", "type": "big", "rack": "p"}
        clusters[0]["pools"] = [pool(max=12, resources=resources, labels=labels)]
        return clusters, queues

    def deliver(bench):
        if bench.asked("a") and len(bench.rows.jobs) % 3:
            bench.engine.update_nodes("a", [bench.new_node(cluster="a")], (), bench.now)

    monkeypatch.setattr(test_shortcuts, "random_fleet", fleet)
    monkeypatch.setattr(test_shortcuts, "Bench", PoolBench)
    play = test_shortcuts.play

    def play_with_deliveries(seed, before_cycle=lambda bench: None, **options):
        return play(seed, lambda bench: (deliver(bench), before_cycle(bench)), **options)

    monkeypatch.setattr(test_shortcuts, "play", play_with_deliveries)


@pytest.mark.parametrize("seed", SEEDS[: max(1, len(SEEDS) // 3)])
def test_the_prefilter_skips_no_job_that_could_get_nodes(seed, with_pools):
    test_shortcuts.test_after_a_cycle_in_a_backlog_a_turn_for_every_group_starts_nothing_and_changes_no_reason(
        seed
    )


@pytest.mark.parametrize("seed", SEEDS[: max(1, len(SEEDS) // 3)])
def test_a_dry_run_asks_for_no_node(seed, with_pools):
    test_shortcuts.test_a_dry_run_leaves_no_trace_even_with_events_that_no_cycle_has_seen(seed, hurried=False)


@pytest.mark.parametrize("seed", SEEDS)
def test_a_table_whose_nodes_changed_one_by_one_equals_a_new_one(seed):
    rng, flavors = random.Random(seed), [Flavor("a-long-name", {"rack": "0"}, tolerations=(Toleration("t"),))]
    filters = [
        NodeFilter(),
        NodeFilter(selector=(("rack", "1"),), tolerations=(Toleration("t"),)),
        FlavorFilter(flavors=frozenset({"a-long-name"}), tolerated=frozenset({"a-long-name"})),
    ]

    def node(name):
        labels = {"host": name, "rack": str(rng.randrange(9)), **rng.choice([{}, {"zone": "z"}])}
        taints = rng.choice([(), (), (Taint("t"),), (Taint("soft", effect=Effect.PREFER_NO_SCHEDULE),)])
        return Node(name, Resources({"cpu": rng.randint(1, 9), "pods": 9}), labels=labels, taints=taints)

    def described(table):
        masks = [mask for each in filters for mask in table.masks(each)]
        arrays = [
            table.allocatable,
            table.room,
            table.label_groups(),
            table.domains("rack"),
            table.domains("zone"),
        ]
        return table.nodes, table.position, table.flavors, [np.asarray(a).tolist() for a in (*masks, *arrays)]

    table = NodeTable(map(node, "ab"), "c", flavors)
    for _ in range(60):
        name = f"n{rng.randrange(15)}"
        new = None if name in table.position and rng.random() < 0.5 else node(name)
        table = table.spliced(table.splice_for(name, new), new)
        assert described(table) == described(NodeTable(table.nodes, "c", flavors))


def work_for_ten_nodes(size, has_pool):
    """Half of the cluster's nodes are there and busy, and jobs wait for the other half."""
    bench = PoolBench([cluster("cloud", pools=[pool(max=size)])])
    nodes = [bench.new_node() for _ in range(size)]
    random.Random(0).shuffle(nodes)
    if not has_pool:
        bench.apply(clusters=[cluster("cloud")])
    bench.add({"name": "j", "podSets": [pods(gpu=8)], "copies": size + 5})

    def join(*batches):
        for batch in batches:
            bench.engine.update_nodes("cloud", batch, (), 0)
            bench.engine.schedule(0)
            bench.engine.take_changes()

    half = size // 2
    join(nodes[:half], [nodes[half]])
    calls = calls_of(lambda: join(*([node] for node in nodes[half + 1 : half + 11])))
    bench.engine.validate()
    assert bench.queue("default").running == half + 11
    return calls


@pytest.mark.parametrize("has_pool", [True, False])
def test_the_work_for_a_node_that_joins_does_not_grow_with_the_cluster(has_pool):
    assert work_for_ten_nodes(400, has_pool) < 1.1 * work_for_ten_nodes(40, has_pool)
