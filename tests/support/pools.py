"""An engine driven by hand whose clusters have pools, with the test as their autoscaler."""

from itertools import count

from dispatcher.formats.fleet import read_fleet
from tests.support.engine import Bench
from tests.support.scenarios import amounts, as_bytes


def pool(name="gpu", **fields):
    resources = {key: fields.pop(key) for key in ("cpu", "gpu") if key in fields} or {"cpu": 32, "gpu": 8}
    return {"name": name, "max": 4, "resources": amounts(resources), "labels": {"pool": name}, **fields}


class PoolBench(Bench):
    def __init__(self, *arguments, **options):
        self._node_numbers = count()
        super().__init__(*arguments, **options)

    @property
    def requests(self):
        return self.rows.node_requests

    def asked(self, cluster="cloud"):
        return {request.pool: request.nodes for request in self.requests.get(cluster, ()) if request.nodes}

    def apply(self, **entries):
        self.engine.apply(read_fleet(as_bytes(entries), "fleet"), "admin", self.now)
        self.step()

    def new_node(self, name="gpu", cluster="cloud"):
        [spec] = (each for each in self.rows.clusters[cluster].spec.pools if each.name == name)
        return spec.node(f"{name}-{next(self._node_numbers)}")

    def put(self, node, cluster="cloud"):
        self.nodes[cluster] = [*(each for each in self.nodes[cluster] if each.name != node.name), node]
        self.engine.update_nodes(cluster, [node], (), self.now)
        self.step()

    def join(self, nodes=1, name="gpu", cluster="cloud"):
        for _ in range(nodes):
            self.put(self.new_node(name, cluster), cluster)

    def deliver(self, cluster="cloud"):
        for name, nodes in self.asked(cluster).items():
            self.join(nodes, name, cluster)
