import json
import random

from sqlalchemy import func, select, text

from dispatcher.model.decisions import Candidate, Decision, DecisionKind, Verdict
from dispatcher.model.states import JobState
from dispatcher.store.queries.audit import AuditFilter, list_decisions
from dispatcher.store.queries.retention import prune
from dispatcher.store.schema import tables
from tests.support.stored import spec_of, submission

VIEW = """SELECT decision_id, cluster, verdict, CAST(available AS text), CAST(preemptable AS text)
    FROM candidates ORDER BY decision_id, cluster"""


def admit(commit, seq, *admissions):
    """Commits a finished job for each tuple of candidates. Job N finished at N."""
    batch = submission(spec_of("job", copies=len(admissions)), first_seq=seq)
    for job, candidates in zip(batch.changes.jobs.values(), admissions, strict=True):
        job.state, job.finished_at = JobState.SUCCEEDED, job.seq
        batch.changes.decisions.append(
            Decision(job.seq, DecisionKind.ADMIT, job=job.id, candidates=candidates)
        )
    commit(batch)


def test_a_cluster_that_has_not_changed_is_stored_once(database, commit):
    for seq in (1, 2, 3):
        east = Candidate("east", Verdict.CHOSEN, {"cpu": seq}, {})
        admit(commit, seq, (east, Candidate("west", Verdict.NO_ROOM, {"cpu": 7}, {})))
    uses = database.read(lambda c: c.execute(select(tables.rooms.c.cluster, tables.rooms.c.uses)).all())
    assert sorted(uses) == [("east", 1)] * 3 + [("west", 3)]


def test_each_admission_keeps_its_own_candidates_through_sharing_and_pruning(database, commit):
    chance, amounts = random.Random(1), [{}, {"cpu": 1}, {"cpu": 2}, {"cpu": 1, "gpu": 1}]
    made = [
        tuple(Candidate(name, chance.choice(list(Verdict)), *chance.choices(amounts, k=2)) for name in "abc")
        for _ in range(60)
    ]
    for first in range(0, 60, 5):
        admit(commit, first + 1, *made[first : first + 5])
    for gone in (0, 17, 59, 60):
        with database.transaction() as connection:
            prune(connection, gone + 0.5, 100)
        kept = list(enumerate(made, 1))[gone:]
        assert [(n, d.candidates) for n, d in database.read(list_decisions, AuditFilter(), None, 99)] == kept
        shown = database.read(lambda c: c.execute(text(VIEW)).all())
        assert [(n, Candidate(c, v, *map(json.loads, texts))) for n, c, v, *texts in shown] == [
            (n, candidate) for n, candidates in kept for candidate in candidates
        ]
        uses = database.read(lambda c: c.scalar(select(func.sum(tables.rooms.c.uses))))
        assert uses == (3 * len(kept) or None)
