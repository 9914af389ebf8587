from dataclasses import replace

import pytest
from sqlalchemy import func, select

from dispatcher.model.changes import Changes
from dispatcher.model.states import AttemptState, JobState
from dispatcher.store.queries.audit import AuditFilter, list_decisions
from dispatcher.store.queries.jobs import JobFilter, list_jobs
from dispatcher.store.queries.loading import load
from dispatcher.store.queries.retention import prune, pruned_until
from dispatcher.store.queries.submission_keys import SubmissionKey, find_key
from dispatcher.store.schema import tables
from tests.support.stored import FULL_ATTEMPT, FULL_DECISION, FULL_POD, spec_of, submission


@pytest.fixture
def jobs(commit):
    """Three copies and one other job, each with an attempt and a decision. Job N finished at 50 - N."""
    batch = submission(spec_of("other", grace=1), spec_of("sweep", copies=3))
    batch.keys += [
        SubmissionKey("ada", "other", "", range(1, 2)),
        SubmissionKey("ada", "sweep", "", range(2, 5)),
    ]
    for job in batch.changes.jobs.values():
        job.state, job.finished_at = JobState.SUCCEEDED, 50 - job.seq
        attempt = replace(FULL_ATTEMPT, id=f"a-{job.seq}", job=job.id, state=AttemptState.ENDED)
        batch.changes.attempts[attempt.id] = attempt
        batch.changes.former_pods.append((attempt.id, FULL_POD._replace(serial=1)))
        batch.changes.decisions.append(replace(FULL_DECISION, job=job.id))
    commit(batch)
    return batch.changes


def pruned(database, finished_before, most=100):
    with database.transaction() as connection:
        return prune(connection, finished_before, most)


def left(database):
    return [job for _, job in database.read(list_jobs, JobFilter(), 0, 100)]


def test_the_oldest_go_first_and_what_they_share_stays_for_the_rest(database, jobs):
    assert pruned(database, 49, most=2) == 2
    assert [(job.id, job.labels) for job in left(database)] == [("j-1", {}), ("j-2", {"sweep": "sweep"})]
    assert [d.job for _, d in database.read(list_decisions, AuditFilter(), None, 10)] == ["j-1", "j-2"]
    assert database.read(load).last_seq == 4, "the key would come to stand for a new job"
    assert (pruned(database, 49), pruned(database, 49)) == (1, 0)
    assert [bool(database.read(find_key, "ada", key)) for key in ("other", "sweep")] == [True, False]


def test_nothing_is_left_of_them(database, jobs):
    with database.transaction() as connection:
        tail = {"attempt_id": "a-1", "pod": "main-0", "data": b"x", "ends": [1], "cut": False}
        connection.execute(tables.log_tails.insert(), tail)
    assert database.read(pruned_until) is None
    assert (pruned(database, 100), database.read(pruned_until)) == (4, 49)
    filled = {
        table.name
        for table in tables.metadata.sorted_tables
        if database.read(lambda c, table=table: c.scalar(select(func.count()).select_from(table)))
    }
    assert filled == {"lease", "epochs"}


def test_a_live_job_stays_and_so_does_one_whose_pods_may_be_there(database, commit, jobs):
    commit(submission(spec_of("live"), first_seq=5))
    commit(Changes(attempts={"a-3": replace(jobs.attempts["a-3"], state=AttemptState.ABANDONED)}))
    assert pruned(database, 1e12) == 3
    assert [job.id for job in left(database)] == ["j-3", "j-5"]


def test_a_list_goes_on_after_a_row_that_has_been_pruned(database, commit, jobs):
    commit(Changes(decisions=[replace(FULL_DECISION, job="j-1")]))
    pruned(database, 49)
    assert [number for number, _ in database.read(list_decisions, AuditFilter(), 3, 10)] == [5]
