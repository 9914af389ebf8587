import random
from collections import Counter

import pytest

from dispatcher.formats.fleet import read_fleet
from dispatcher.formats.jobs import job_from_mapping
from dispatcher.model.errors import Invalid
from dispatcher.model.jobs import Job
from dispatcher.scheduling.explain import dry_run
from dispatcher.scheduling.explain.snapshot import Snapshot
from tests.support.explain import EVERYONE, Desk, finish, never, random_desk, random_fleet, random_job
from tests.support.scenarios import as_bytes
from tests.support.seeds import seeds

SEEDS = seeds(range(12))


def new_jobs(desk, entries):
    specs = [desk.engine.check_spec(job_from_mapping(entry)) for entry in entries]
    return [
        Job(spec.name, seq, spec.name, "ada", spec.queue, spec.priority, spec.terms(), desk.now, desk.now)
        for seq, spec in enumerate(specs, 10**6)
    ]


def in_place(desk, entries, *, hurried=False):
    jobs = new_jobs(desk, entries)
    with desk.engine.dry_run(desk.now, [job.id for job in jobs] if hurried else ()) as engine:
        return finish(dry_run.submitted(engine, jobs, desk.now, EVERYONE, never))


def on_a_copy(desk, entries):
    engine = Snapshot(desk.engine.state, desk.now).engine(audited=True)
    return finish(dry_run.submitted(engine, new_jobs(desk, entries), desk.now, EVERYONE, never))


def outcome(desk, name):
    reason = desk.state(name)[1]
    if name not in desk.engine.state.allocation_of:
        return reason, None, {}, ()
    attempt = desk.attempt(name)
    nodes = Counter(pod.node for pod in attempt.pods)
    return reason, attempt.cluster, nodes, desk.decisions("admit", name)[-1].victims


def history(desk):
    return [(d.time, d.kind, d.job, d.cluster, d.reason, d.nodes, d.victims) for d in desk.rows.decisions]


def test_on_a_settled_fleet_a_hurried_dry_run_nearly_always_says_the_same():
    """It can differ where the new job's demand changes the order, or lets another job start."""
    agreed = Counter()
    for seed in SEEDS:
        chance = random.Random(seed)
        desk = Desk(*random_fleet(chance))
        for turn in range(10):
            desk.now += 40
            desk.let_all_go(within=desk.now)
            desk.step()
            entries = [random_job(chance, f"j{turn}")]
            [quick], [exact] = in_place(desk, entries, hurried=True), in_place(desk, entries)
            agreed[exact.reason if quick == exact else "differed"] += 1
            desk.submit(*entries)
    assert agreed["differed"] <= agreed.total() / 50
    assert all(agreed[reason] for reason in (None, "NoRoom", "RoomReserved", "WaitingForVictims"))


def test_a_dry_run_matches_the_submission_that_follows_and_changes_no_later_decision():
    seen = Counter()
    for seed in SEEDS:
        chance = random.Random(seed)
        fleet = random_fleet(chance)
        desk, undisturbed = Desk(*fleet), Desk(*fleet)
        for turn in range(7):
            entries = [random_job(chance, f"j{turn}-{n}") for n in range(chance.randint(1, 3))]
            for each in (desk, undisturbed):
                each.now += 40
                each.let_all_go(within=each.now)
                each.step()
            in_place(desk, [random_job(chance, "never-submitted")])
            desk.engine.validate()
            said = in_place(desk, entries)
            assert said == on_a_copy(desk, entries), seed
            for each in (desk, undisturbed):
                each.submit(*entries)
            for preview in said:
                told = preview.reason, preview.cluster, preview.nodes, preview.victims
                assert told == outcome(desk, preview.name), (seed, preview)
                seen.update([preview.reason, *(victim.rule for victim in preview.victims)])
                if preview.reason:
                    desk.diagnosis(preview.name)
        assert history(desk) == history(undisturbed), seed
    outcomes = (
        None,
        "NoRoom",
        "RoomReserved",
        "QueueAtCapability",
        "WaitingForVictims",
        "priority",
        "fair-share",
    )
    assert all(seen[each] >= 3 for each in outcomes), seen


def fleet_of(*queues):
    return read_fleet(as_bytes({"queues": list(queues)}), "fleet")


def deserved(desk):
    return {queue.spec.name: queue.deserved for queue in desk.engine.queues(desk.now)}


def test_a_dry_run_of_a_fleet_file_gives_what_each_queue_then_deserves():
    changed = 0
    for seed in range(25):
        desk, chance = random_desk(seed, jobs=8), random.Random(seed)
        fleet = fleet_of(
            {"name": "lab", "weight": chance.randint(1, 4), "capability": {"cpu": chance.choice([6, 99])}},
            {"name": "ads", "parent": chance.choice(["new", "lab"]), "guarantee": {"cpu": 4}},
            {"name": "new", "capability": {"cpu": chance.choice([4, 99])}},
        )
        before = deserved(desk)
        said = finish(dry_run.applied(desk.engine.state, fleet, lambda: True))
        assert deserved(desk) == before
        assert {change.queue: change.before for change in said} == {**before, "new": None}
        desk.engine.apply(fleet, "admin", desk.now)
        desk.step()
        assert {change.queue: change.after for change in said} == deserved(desk), seed
        changed += any(change.before not in (None, change.after) for change in said)
    assert changed > 15


def test_a_dry_run_of_a_fleet_file_refuses_what_applying_it_would():
    desk = random_desk(0)
    with pytest.raises(Invalid, match="'vision' has live jobs"):
        finish(dry_run.applied(desk.engine.state, fleet_of({"name": "new", "parent": "vision"}), never))
