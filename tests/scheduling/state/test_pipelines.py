"""Dependencies and throttles in the engine. The seeded trials take `SEEDS`."""

from collections import Counter

import pytest

from dispatcher.formats.jobs import job_from_mapping
from dispatcher.model.changes import Changes
from dispatcher.model.dependency_graph import local_targets
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Job
from dispatcher.model.states import TAKES_NO_TURN, Outcome
from dispatcher.scheduling.state import set_aside
from dispatcher.server.jobs.linking import Targets, link
from dispatcher.store.queries.targets import Target
from tests.scheduling.test_properties import World, random_job
from tests.support.engine import Bench
from tests.support.scenarios import Played, cluster, job, nodes, pods
from tests.support.seeds import seeds

FOUR_CPUS = [cluster("c", nodes(cpu=4))]


def small(name, **fields):
    return job(name, pods(cpu=1), **fields)


def linked(entries, numbers, now, stored=()):
    """The jobs of one submission, whose ids are their names, and the records of their links."""
    specs = list(map(job_from_mapping, entries))
    jobs = [
        Job(name, next(numbers), name, "ada", spec.queue, spec.priority, spec.terms(), now, now, owner="ada")
        for spec in specs
        for name in spec.job_names()
    ]
    targets = Targets(local_targets(specs), {t.name: t.id for t in stored}, {t.id: t for t in stored})
    return jobs, link(specs, jobs, targets)


def submit(bench, *entries):
    jobs, links = linked(entries, iter(range(10**6)), bench.now)
    bench.engine.submit(jobs, bench.now, links)
    bench.step()


def test_a_sweep_is_judged_once_all_of_its_copies_have_ended():
    played = Played(
        FOUR_CPUS,
        [
            small("a", sweep="both", runtime=10, fail=True),
            small("b", sweep="both", runtime=50, submit=20),
            small("on-success", after=["both"]),
            small("on-failure", after=[{"job": "both", "when": "failed"}]),
            small("not-on-cancel", after=[{"job": "on-success", "when": "failed"}]),
            small("late", after=[{"job": "a", "when": "ended"}, "b"], submit=70),
        ],
    )
    assert (played.start("on-failure"), played.start("late")) == (70, 70)
    assert {played.jobs[name].reason for name in ("on-success", "not-on-cancel")} == {"DependencyFailed"}


def test_copies_that_arrive_one_by_one_are_throttled_and_awaited():
    sweep = small("s", copies=3, every=10, runtime=100, maxRunning=1, after=["first"])
    played = Played(FOUR_CPUS, [small("last", after=["s"]), sweep, small("first", runtime=15)])
    assert [played.start(name) for name in ("s-0", "s-1", "s-2", "last")] == [15, 115, 215, 315]


def test_blocked_jobs_add_no_demand():
    entries = [small("s", copies=9, maxRunning=1), job("big", pods(cpu=4), after=["s"])]
    assert Played(FOUR_CPUS, entries, until=5).queue("default").demand["cpu"] == 1000


@pytest.mark.parametrize(
    ("entries", "problem"),
    [
        ([small("a", after=["nobody"])], "has no job 'nobody'"),
        ([small("a", after=["a"])], "names the job itself"),
        ([small("a", copies=2, after=["a-1"])], "names the job itself"),
        (
            [small("a", after=["c"]), small("b", after=["a"]), small("c", after=["b"])],
            "'a' after 'c' after 'b'",
        ),
        ([small("a"), small("a"), small("b", after=["a"])], "2 of these jobs are named 'a'"),
    ],
)
def test_names_that_mean_no_one_earlier_job_are_refused(entries, problem):
    with pytest.raises(Invalid, match=problem):
        Played(FOUR_CPUS, entries)


def test_a_held_copy_gives_its_place_to_the_one_of_highest_priority():
    bench = Bench([cluster("c", nodes(cpu=1))])
    submit(bench, small("other"), small("s", copies=3, maxRunning=1))
    bench.engine.set_priority("s-2", 1, "ada", 0)
    bench.engine.hold("s-0", "ada", 0)
    bench.step()
    bench.engine.release("s-0", "ada", 0)
    bench.step()
    assert [bench.state(f"s-{n}")[1] for n in range(3)] == ["Throttled", "Throttled", "NoRoom"]


def test_a_cascade_yields_and_survives_a_restart_halfway():
    bench = Bench(FOUR_CPUS)
    submit(bench, *(job(f"j{n}", pods(cpu=9), after=[f"j{n - 1}"] * (n > 0)) for n in range(350)))
    bench.engine.cancel("j0", "ada", 0)
    assert not bench.engine.schedule(0, lambda: True)
    bench.rows.commit(bench.engine.take_changes())
    assert len(bench.engine.state.jobs) == 249
    bench.restart()
    bench.step()
    assert Counter(each.reason for each in bench.rows.jobs.values())["DependencyFailed"] == 349


def test_a_job_that_ends_while_it_is_set_aside_still_opens_its_gates():
    bench = Bench(FOUR_CPUS)
    submit(bench, small("s", copies=1), small("next", after=["s"]))
    bench.report("s-0", outcome=Outcome.SUCCEEDED)
    stored, changes = bench.rows.load(), Changes()
    set_aside.started(stored, stored.attempts[0], "KeyError", changes, 0)
    bench.rows.commit(changes)
    assert stored.links == bench.rows.load().links
    bench.restart()
    bench.connect("c")
    assert bench.state("next")[0] == "Starting"


class WorldWithPipelines(World):
    """Its jobs wait for earlier ones, and its sweeps are throttled. It judges them by the rows alone."""

    def __init__(self, seed):
        self.entries = {}
        super().__init__(seed)

    def submit(self):
        rng, entry = self.rng, random_job(self.rng, f"j{next(self.numbers)}", self.flavors())
        if rng.random() < 0.4:
            entry |= {"copies": rng.randint(1, 4), "maxRunning": rng.randint(1, 2)}
        earlier = rng.sample(list(self.entries)[-6:], min(len(self.entries), rng.choice([0, 1, 1, 2])))
        entry["after"] = [
            {"job": n, "when": rng.choice(["succeeded", "ended", "ended", "failed"])} for n in earlier
        ]
        stored = [Target(self.target_of(name), name, "", self.outcome_of(name)) for name in earlier]
        jobs, links = linked([entry], self.numbers, self.now, stored)
        self.entries[entry["name"]] = entry, [each.id for each in jobs]
        self.tell(lambda engine: engine.submit([each.snapshot() for each in jobs], self.now, links))

    def jobs_of(self, name):
        return [self.rows.jobs[each] for each in self.entries[name][1]]

    def target_of(self, name):
        return self.jobs_of(name)[0].links.sweep or name

    def outcome_of(self, name):
        states = {each.state for each in self.jobs_of(name)}
        worst_first = sorted(states, key=lambda state: (state != "Failed", state != "Cancelled"))
        return worst_first[0] if all(state.final for state in states) else None

    def schedule(self):
        super().schedule()
        assert (self.rebuilt.rows.sweeps, self.rebuilt.rows.conditions) == (
            self.rows.sweeps,
            self.rows.conditions,
        )
        for name, (entry, _) in self.entries.items():
            outcomes = [(self.outcome_of(each["job"]), each["when"]) for each in entry["after"]]
            broken = any(state and when not in ("ended", state.lower()) for state, when in outcomes)
            is_open = not broken and all(state for state, _ in outcomes)
            jobs = self.jobs_of(name)
            live = [each for each in jobs if not each.state.final]
            reasons = {each.reason for each in live}
            assert is_open or not any(each.attempts for each in jobs)
            assert "WaitingForJobs" not in reasons if is_open else reasons <= {"WaitingForJobs", "Held"}
            assert not live if broken else "DependencyFailed" not in {each.reason for each in jobs}
            placed = sum(each.reason not in TAKES_NO_TURN for each in live)
            assert (
                placed == entry["maxRunning"]
                if "Throttled" in reasons
                else placed <= entry.get("maxRunning", 9)
            )

    def step(self):
        super().step()
        self.attempt_ends()
        self.user_acts()
        self.schedule()


@pytest.mark.parametrize("seed", seeds(range(2)))
def test_gates_and_throttles_hold_after_every_event(seed):
    world = WorldWithPipelines(seed)
    for _ in range(35):
        world.step()
    world.come_to_rest()
    assert world.rows.conditions
