"""Work that grows with a call or with the fleet is done in steps, and the decisions are the same."""

from dataclasses import replace
from itertools import count

from dispatcher.model.changes import Stored
from dispatcher.model.fleet import Fleet, QueueSpec
from dispatcher.model.jobs import Job
from dispatcher.model.nodes import Node
from dispatcher.model.resources import CPU, MAX_AMOUNT, MEMORY, PODS, Resources
from dispatcher.model.specs import JobSpec, PodSet, Shape
from dispatcher.model.states import JobState, Reason
from dispatcher.scheduling import Engine
from dispatcher.scheduling.feasibility.fit_counts import FitCounts

NODE = Node("node", Resources({CPU: 64_000, MEMORY: 2**40, PODS: 1_000}))


def new_engine():
    numbers = count()
    engine = Engine(Stored(), 0, lambda: f"attempt-{next(numbers)}")
    engine.apply(Fleet(queues=(QueueSpec("a"), QueueSpec("b"))), "admin", 0)
    return engine


def jobs(number, shapes, cpu=10):
    terms = [
        JobSpec("job", (PodSet("main", requests=Resources({CPU: cpu, MEMORY: 1 + each})),)).terms()
        for each in range(shapes)
    ]
    return [
        Job(str(seq), seq, "job", "ada", "ab"[seq % 2], 0, terms[seq % shapes], 0, 0) for seq in range(number)
    ]


def pause_always():
    return True


def test_a_large_submission_is_grouped_in_steps_and_its_jobs_can_be_changed_meanwhile():
    engine = new_engine()
    engine.connect("c", [NODE], 0)
    engine.submit(jobs(1_200, shapes=3, cpu=40_000), 0)
    assert not engine.schedule(0, pause_always)
    assert sum(group.size for group in engine.state.pending) == 100

    engine.cancel("500", "ada", 0)
    engine.hold("501", "ada", 0)
    engine.set_priority("1100", 5, "ada", 0)
    engine.set_priority("1101", 5, "ada", 0)
    assert engine.why("900") == (None, "it has not had its first turn yet")
    while not engine.schedule(0, pause_always):
        pass

    assert set(engine.state.allocation_of) in ({"1100"}, {"1101"})
    assert engine.why("501")[0] is Reason.HELD
    assert sum(group.size for group in engine.state.pending) == 1_197
    engine.validate()


def test_many_claims_start_in_steps():
    engine, submitted = new_engine(), jobs(500, shapes=1)
    engine.connect("c", [NODE], 0)
    engine.submit(submitted, 0)
    started = [0]
    for step in count():
        finished = engine.schedule(0, lambda: not engine.state.pending.lines)
        started.append(sum(job.state is not JobState.PENDING for job in submitted))
        assert started[-1] - started[-2] <= 400
        if finished:
            break
        assert step < 10
    assert started[-1] == 500
    engine.validate()


def test_the_nodes_of_a_new_cluster_are_counted_in_steps(monkeypatch):
    engine = new_engine()
    engine.submit(jobs(300, shapes=300, cpu=100_000), 0)
    engine.connect("c", [NODE], 0)
    engine.schedule(0)
    counted, count_by_node = [], FitCounts._count_by_node

    def counting(self, index, nodes, *rest):
        counted[-1] += len(nodes)
        return count_by_node(self, index, nodes, *rest)

    monkeypatch.setattr(FitCounts, "_count_by_node", counting)
    nodes = [replace(NODE, name=f"node-{index:04}") for index in range(1_000)]
    engine.connect("d", nodes, 0)
    for step in range(8):
        counted.append(0)
        engine.schedule(0, pause_always)
        if step == 1:  # The fleet changes again while the count is under way.
            engine.connect("e", [replace(NODE, allocatable=NODE.allocatable + {CPU: 40_000})], 0)
    counted.append(0)
    assert 0 < max(counted) < 500
    engine.schedule(0)
    assert [allocation.cluster.name for allocation in engine.state.allocations.values()] == ["e"]
    engine.validate()


def test_counts_are_exact_for_the_largest_amounts():
    engine, third = new_engine(), MAX_AMOUNT // 3
    shape = Shape(Resources({MEMORY: third, PODS: 1}))
    for name, memory in (("short", 3 * third - 1), ("enough", 3 * third)):
        engine.connect(name, [Node("node", Resources({MEMORY: memory, PODS: 10}))], 0)
    engine.schedule(0)
    row = engine.state.fit_counts.row(shape)
    engine.connect("later", [Node("node", Resources({MEMORY: 3 * third - 1, PODS: 10}))], 0)
    engine.schedule(0)
    assert engine.state.fit_counts.now()[row].tolist() == [3, 2, 2]
