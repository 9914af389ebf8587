import inspect
from dataclasses import replace

import pytest
from sqlalchemy import event, func, select
from sqlalchemy.exc import IntegrityError

from dispatcher.model.changes import Changes, Stored
from dispatcher.model.pipelines import LinkRecords
from dispatcher.model.states import AttemptState, JobState
from dispatcher.store.batches import write_batch
from dispatcher.store.queries.audit import AuditFilter, list_decisions
from dispatcher.store.queries.jobs import job_details
from dispatcher.store.queries.loading import load
from dispatcher.store.schema import tables
from tests.support import stored
from tests.support.stored import FULL_ATTEMPT, FULL_JOB, FULL_SPEC, USAGE, full_batch, spec_of, submission


def count(database, table):
    return database.read(lambda connection: connection.scalar(select(func.count()).select_from(table)))


@pytest.mark.parametrize("name", [name for name in vars(stored) if name.startswith("FULL_")])
def test_the_examples_set_every_field_so_that_a_new_one_cannot_go_unstored(name):
    example = getattr(stored, name)
    for field in inspect.signature(type(example)).parameters.values():
        assert getattr(example, field.name) != field.default, field.name


def test_everything_comes_back_exactly(database, commit):
    commit(full_batch())
    loaded = database.read(load)
    assert loaded.stored == Stored(
        [FULL_JOB],
        [FULL_ATTEMPT],
        [stored.FULL_QUEUE],
        {"vision": USAGE},
        [stored.FULL_CLUSTER],
        {"east": [stored.FULL_NODE]},
        stored.FULL_SETTINGS,
        {("vision", "token:ada"): USAGE},
        {("east", "gpu-0"): stored.FULL_NODE_RECORD},
        {stored.SWEEP: stored.FULL_TALLY},
        links=LinkRecords([stored.FULL_SWEEP]),  # The job has started, so its conditions are not needed.
    )
    assert (loaded.last_seq, loaded.records_ids) == (1, {"east": "r1"})
    assert database.read(job_details, FULL_JOB.id)[1:] == (FULL_SPEC, [FULL_ATTEMPT])
    by_name = replace(stored.FULL_DECISION, candidates=stored.FULL_DECISION.candidates[::-1])
    assert database.read(list_decisions, AuditFilter(), None, 10) == [(1, by_name)]


def test_an_update_keeps_the_spec_and_the_bound_records(database, commit):
    commit(full_batch())
    job = replace(FULL_JOB, state=JobState.PENDING, priority=9, cluster=None, reason=None, avoid=())
    cluster = replace(stored.FULL_CLUSTER, cordoned=False, offers=None)
    commit(Changes(jobs={job.id: job}, clusters={"east": cluster}))
    loaded = database.read(load)
    assert (loaded.stored.jobs, loaded.stored.clusters, loaded.records_ids) == (
        [job],
        [cluster],
        {"east": "r1"},
    )
    assert database.read(job_details, job.id)[1] == FULL_SPEC


def test_a_users_usage_goes_when_it_is_deleted_or_its_queue_is(database, commit):
    keys = [(queue, owner) for queue in ("a", "b", "c") for owner in ("token:ada", "token:bo")]
    commit(Changes(user_usage=dict.fromkeys(keys, USAGE)))
    commit(Changes(user_usage={("a", "token:ada"): None, ("c", "token:bo"): USAGE}, queues={"c": None}))
    assert set(database.read(load).stored.user_usage) == set(keys[1:4])


def test_deletions_leave_no_row_and_spare_namesakes(database, commit):
    commit(full_batch())
    commit(
        Changes(
            attempts={FULL_ATTEMPT.id: replace(FULL_ATTEMPT, state=AttemptState.WITHDRAWN)},
            queues={"vision": None},
            clusters={"east": None},
            nodes={("east", "gpu-0"): None, ("west", "gpu-0"): stored.FULL_NODE},
            node_records={("east", "gpu-0"): None},
            sweep_tallies={stored.SWEEP: None},
        )
    )
    emptied = (tables.attempts, tables.queues, tables.queue_usage, tables.clusters)
    assert {count(database, table) for table in (*emptied, tables.node_records, tables.sweep_tallies)} == {0}
    assert database.read(load).stored.nodes == {"west": [stored.FULL_NODE]}


def test_a_start_reads_no_finished_job_but_an_attempt_that_outlives_one(database, commit):
    commit(full_batch())
    abandoned = replace(FULL_ATTEMPT, state=AttemptState.ABANDONED)
    ended = replace(FULL_ATTEMPT, id="a-ended", state=AttemptState.ENDED)
    commit(
        Changes(
            {FULL_JOB.id: replace(FULL_JOB, state=JobState.FAILED)}, {a.id: a for a in (abandoned, ended)}
        )
    )
    loaded = database.read(load)
    assert (loaded.stored.jobs, loaded.stored.attempts, loaded.last_seq) == ([], [abandoned], 1)


def test_copies_share_a_spec_and_like_jobs_share_their_terms(database, commit):
    commit(submission(spec_of("sweep", copies=50), spec_of("other")))
    commit(submission(spec_of("later", grace=30), first_seq=52))
    assert [count(database, table) for table in (tables.jobs, tables.specs, tables.terms)] == [52, 3, 1]
    assert len({id(job.terms) for job in database.read(load).stored.jobs}) == 1


def test_thousands_of_jobs_take_a_few_statements(database):
    statements = []
    with database.transaction() as connection:
        event.listen(connection, "before_cursor_execute", lambda *call: statements.append(call[-1]))
        write_batch(connection, submission(spec_of("sweep", copies=4000)))
    assert count(database, tables.jobs) == 4000
    assert len(statements) < 10
    assert not any(statements), "executemany was used"


def test_a_batch_that_fails_leaves_nothing(database, commit):
    batch = full_batch()
    batch.changes.jobs["j-stray"] = replace(FULL_JOB, id="j-stray", seq=2)  # it was never submitted
    with pytest.raises(IntegrityError):
        commit(batch)
    assert database.read(load).stored == Stored()
    assert count(database, tables.specs) == count(database, tables.decisions) == 0


def test_whatever_a_pod_says_can_be_stored(database, commit):
    batch, words = full_batch(), "\0 \U0001f4a5 %s \\"
    pods = [stored.FULL_POD._replace(message=words)]
    batch.changes.attempts[FULL_ATTEMPT.id] = replace(FULL_ATTEMPT, message=words, pods=pods)
    commit(batch)
    [attempt] = database.read(load).stored.attempts
    assert (attempt.pods, attempt.message) == (pods, words.replace("\0", "\N{REPLACEMENT CHARACTER}"))
