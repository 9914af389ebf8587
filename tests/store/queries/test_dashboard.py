import pytest

from dispatcher.model.changes import Changes
from dispatcher.model.decisions import Decision, DecisionKind
from dispatcher.store.queries import dashboard
from dispatcher.store.queries.audit import AuditFilter
from dispatcher.store.queries.dashboard import JobSearch, job_names, newest_decisions, newest_jobs
from dispatcher.store.queries.jobs import JobFilter
from tests.support.stored import spec_of, submission


def pages(database, query, *arguments, limit):
    found, before = database.read(query, *arguments, None, limit)
    yield found
    while before:
        found, before = database.read(query, *arguments, before, limit)
        yield found


@pytest.fixture(autouse=True)
def short_searches(monkeypatch):
    monkeypatch.setattr(dashboard, "ROWS_SEARCHED", 4)


def test_a_search_of_jobs_goes_only_so_far_on_each_page_and_misses_none(database, commit):
    commit(submission(spec_of("Rare_", copies=3), spec_of("rarer", copies=7), spec_of("rare_", queue="b")))
    found = pages(database, newest_jobs, JobSearch(JobFilter(), name="rare_"), limit=2)
    assert [[job.id for job in page] for page in found] == [["j-11"], [], ["j-3", "j-2"], ["j-1"]]
    assert database.read(job_names, ["j-1", "j-11", "j-99"], {"b"}) == {"j-11": "rare_"}


def test_a_search_of_decisions_goes_only_so_far_on_each_page_and_misses_none(database, commit):
    kinds = [DecisionKind.HOLD] * 3 + [DecisionKind.END] * 9 + [DecisionKind.HOLD]
    commit(Changes(decisions=[Decision(n // 2, kind, message=str(n)) for n, kind in enumerate(kinds)]))

    def messages(chosen, kind):
        found = pages(database, newest_decisions, chosen, kind, limit=2)
        return [[int(decision.message) for _, decision in page] for page in found]

    assert messages(AuditFilter(), "hold") == [[12], [], [2, 1], [0]]
    assert messages(AuditFilter(since=1, until=3), "") == [[5, 4], [3, 2]]
