from dataclasses import replace

from dispatcher.model.logs import Tail
from dispatcher.model.states import AttemptState, JobState
from dispatcher.store.queries.log_tails import add_tails, read_tails
from dispatcher.store.queries.retention import prune
from tests.support.stored import FULL_ATTEMPT, spec_of, submission


def test_any_bytes_are_kept_until_their_job_is_pruned(database, commit):
    batch = submission(spec_of("train"))
    [job] = batch.changes.jobs.values()
    job.state, job.finished_at = JobState.FAILED, 1
    attempt = replace(FULL_ATTEMPT, job=job.id, state=AttemptState.ENDED)
    batch.changes.attempts[attempt.id] = attempt
    commit(batch)
    tail = Tail("worker-0", bytes(range(256)), (2**62, 2**62 + 1), cut=True)

    with database.transaction() as connection:
        add_tails(connection, attempt.cluster, {attempt.id: [tail], "unknown": [tail]})
    assert database.read(read_tails, attempt.id) == [tail]

    with database.transaction() as connection:
        assert prune(connection, 2, 10) == 1
    assert database.read(read_tails, attempt.id) == []
