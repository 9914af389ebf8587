"""Large trees give the results of a plain calculation, and cost no work for each queue."""

import math
import random
import sys
from collections import Counter
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from dispatcher.model.errors import Invalid
from dispatcher.model.fleet import QueueSpec, ShareBy, Usage
from dispatcher.model.resources import Resources
from dispatcher.scheduling.quota import fair_share
from dispatcher.scheduling.quota.queue_order import QueueOrder, queue_rank
from dispatcher.scheduling.quota.queue_tree import QueueTree

DAY = 86_400


def random_specs(rng, count, fanout, unit):
    def some(chance):
        return {"gpu": rng.randint(1, 9), "memory": rng.randint(1, 9) * unit} if rng.random() < chance else {}

    weights = rng.choice([[1], [1, 2, 0.3], [n / 7 for n in range(1, 99)], [1, 1e9]])
    guaranteed = rng.choice([0, 0.1, 0.9])
    return [
        QueueSpec(
            f"q{number}",
            parent=f"q{number // fanout - 1}" if number >= fanout else "",
            weight=rng.choice(weights),
            guarantee=Resources(some(guaranteed)),
            capability=some(0.05),
            max_running=2 if rng.random() < 0.03 else None,
        )
        for number in range(count)
    ]


def plain_deserved(parent, amounts, found):
    children = parent.children
    for key in {key for child in children for key in child.demand}:
        demands, amount = [child.demand.get(key, 0) for child in children], amounts.get(key, 0)
        weights, guarantees = zip(*((child.weight, child.guarantee[key]) for child in children), strict=True)
        whole, remainders = fair_share.split(amount, weights, guarantees, demands)
        parts = fair_share.round_up(amount, whole, remainders, [child.allocated[key] for child in children])
        for child, part in zip(children, parts, strict=True):
            if key in child.demand:
                found.setdefault(child, {})[key] = part
    for child in children:
        plain_deserved(child, found.setdefault(child, {}), found)
    return found


def check_shares(tree):
    tree.refresh_shares()
    expected, table = plain_deserved(tree.root, tree.capacity, {}), tree.columns
    assert {queue: queue.deserved for queue in tree} == expected
    for queue, deserved in expected.items():
        held, row = queue.allocated["gpu"], queue.number
        headroom = deserved["gpu"] - held if "gpu" in deserved else 0
        assert table.headroom["gpu"][row] == headroom
        assert table.surplus["gpu"][row] == (held and queue.surplus("gpu"))
        guarantee = queue.guarantee["gpu"]
        assert table.guarantee_left["gpu"][row] == (guarantee and min(guarantee - held, headroom))


def plain_first(tree, leaves, now):
    return min(leaves, key=lambda leaf: [queue_rank(tree, queue, now) for queue in leaf.lineage[::-1]])


def owned_by(queue, owner):
    return SimpleNamespace(queue=queue, owner=owner, user=owner)


@pytest.mark.parametrize("unit", [2**30 + 1, 2**52 + 1])
@pytest.mark.parametrize(("count", "fanout"), [(6, 3), (90, 90), (110, 10), (60, 2)])
def test_shares_and_order_are_those_of_a_plain_calculation(count, fanout, unit):
    rng = random.Random(f"{count} {unit}")
    specs = [*random_specs(rng, count, fanout, unit), QueueSpec("people", share_by=ShareBy.USER)]
    tree, running, waiting = QueueTree(specs, {}, DAY), [], []
    names = [leaf.name for leaf in tree.root.leaves()] + ["people"] * (count // 3)
    for step in range(12):
        now = step * rng.choice([1, 1, 4 * DAY])
        if step % 5 == 0:
            tree.set_capacity(
                {"gpu": rng.randint(1, 4 * count), "memory": rng.randint(1, 3 * count) * unit}, {}
            )
        if step == 7:
            tree.put(random_specs(rng, count, fanout, unit))
        for _ in range(rng.choice([1, 5, 2 * count]) if step else 2 * count):
            job = owned_by(rng.choice(names), f"p{rng.randrange(count)}")
            amounts = {"gpu": rng.choice([1, 1, 8]), "memory": rng.randint(1, 3) * unit, "@jobs": 1}
            tree.count_job(job, 1)
            tree.ask(tree.leaf_of(job), amounts, 1)
            waiting.append((job, amounts))
        for _ in range(min(len(running), rng.choice([1, 40]))):
            job, amounts = running.pop(rng.randrange(len(running)))
            tree.ask(tree.leaf_of(job), amounts, -1)
            tree.charge(tree.leaf_of(job), amounts, -1, counts_in_shares=True)
            tree.count_job(job, -1)
        check_shares(tree)
        lines = {}
        for entry in waiting:
            lines.setdefault(tree.leaf_of(entry[0]), []).append(entry)
        order = QueueOrder(tree, now, lines)
        for _ in range(min(len(lines), 30)):
            leaf = order.first()
            assert leaf is plain_first(tree, lines, now)
            if starts := rng.random() < 0.8:
                running.append(entry := lines[leaf].pop())
                waiting.remove(entry)
                tree.charge(leaf, entry[1], 1, counts_in_shares=True)
            if not starts or not lines[leaf]:
                order.drop(leaf)
                del lines[leaf]
        check_shares(tree)
        tree.refresh_usage(now)
        tree.forget_idle(now)


def test_usage_as_an_array_is_the_same_to_the_last_bit():
    rng = random.Random(0)
    usage = {f"q{n}": Usage(rng.random() * 1e4, rng.random() * 1e6, rng.random()) for n in range(2000)}
    tree = QueueTree([QueueSpec(name, weight=rng.randint(1, 99) / 7) for name in usage], usage, DAY)
    rows = np.array([queue.number for queue in tree])
    assert tree.usages(rows, 9e5).tolist() == [tree.usage(queue, 9e5) for queue in tree]


def lines_run(work):
    """Counts the lines of Python that `work` runs."""
    events = Counter()

    def trace(frame, event, argument):
        events[event] += 1
        return trace

    before = sys.gettrace()
    sys.settrace(trace)
    try:
        work()
    finally:
        sys.settrace(before)
    return events["line"]


def work_of_cycles(shape, count):
    """In each cycle a small job comes, which moves every queue's share, and the first queue starts a job."""
    rng = random.Random(0)
    fanout = {"flat": count, "nested": math.isqrt(count), "deep": 3, "people": 1}[shape]
    specs = [
        QueueSpec(
            f"q{n}",
            parent=f"q{n // fanout - 1}" if n >= fanout else "",
            weight=rng.randint(1, 1000) / 10,
            guarantee=Resources({"cpu": rng.choice([0, 0, 500])}),
        )
        for n in range(0 if shape == "people" else count)
    ]
    tree = QueueTree([*specs, QueueSpec("people", share_by=ShareBy.USER)], {}, DAY)
    tree.set_capacity({"cpu": 2000 * count}, {})
    leaves = [leaf for leaf in tree.root.leaves() if not leaf.by_user] or [
        tree.leaf_of(owned_by("people", f"p{n}")) for n in range(count)
    ]
    for leaf in leaves:
        tree.ask(leaf, {"cpu": rng.randint(1, 20) * 1000}, 1)
        tree.charge(leaf, {"cpu": rng.randint(0, 3) * 500}, 1, counts_in_shares=True)
    tree.refresh_shares()
    tree.refresh_usage(0)

    def cycles():
        for now in range(1, 6):
            tree.ask(tree.leaf_of(owned_by("people", f"new{now}")), {"cpu": 900}, 1)
            order = QueueOrder(tree, now, leaves)
            tree.charge(order.first(), {"cpu": 1000}, 1, counts_in_shares=True)
            order.drop(order.first())
            assert tree.columns.most_in_lineage(tree.columns.headroom["cpu"]).any()
            tree.refresh_usage(now)

    return lines_run(cycles)


@pytest.mark.parametrize("shape", ["flat", "nested", "deep", "people"])
def test_ten_times_the_queues_take_about_as_many_steps(shape):
    assert work_of_cycles(shape, 4000) < 2 * work_of_cycles(shape, 400)


def test_the_tree_may_have_32_levels_and_people_below_them():
    chain = [QueueSpec(f"q{n}", parent=f"q{n - 1}" if n else "") for n in range(33)]
    tree = QueueTree([], {}, DAY)
    with pytest.raises(Invalid, match="more than 32 levels"):
        tree.put(chain)
    tree.put([*chain[:31], replace(chain[31], share_by=ShareBy.USER)])
    tree.set_capacity({"gpu": 5}, {})
    leaves = [tree.leaf_of(owned_by("q31", owner)) for owner in ("ada", "bo")]
    for leaf in leaves:
        tree.ask(leaf, {"gpu": 4}, 1)
    tree.refresh_shares()
    assert [leaf.deserved for leaf in leaves] == [{"gpu": 3}, {"gpu": 2}]
