from dataclasses import replace

from dispatcher.model.measurements import UseTotal
from dispatcher.store.queries.use_totals import read_totals, save_totals
from tests.support.stored import FULL_ATTEMPT, TIME, spec_of, submission


def test_a_total_replaces_its_row_and_the_newer_of_row_and_memory_is_read(database, commit):
    batch = submission(spec_of("train"))
    [job] = batch.changes.jobs
    attempt = batch.changes.attempts[FULL_ATTEMPT.id] = replace(FULL_ATTEMPT, job=job)
    commit(batch)
    first = UseTotal(attempt.id, "", TIME + 1 / 3, TIME + 1, {"cpu": 0.5}, {"cpu": 1.0}, 2**40)
    second, third = (replace(first, ended=TIME + n, used={"cpu": n}) for n in (2, 3))
    for total in (first, second):
        with database.transaction() as connection:
            save_totals(connection, [total, replace(total, attempt="pruned")])
    for unsaved, expected in ((first, second), (third, third)):
        assert database.read(read_totals, [attempt.id, "pruned"], {attempt.id: [unsaved]}) == {
            attempt.id: [expected]
        }
