from dataclasses import replace

import pytest

from dispatcher.model.changes import Changes
from dispatcher.model.decisions import Decision, DecisionKind, Rule, Victim
from dispatcher.model.errors import Conflict, Invalid, NotFound
from dispatcher.model.jobs import Attempt, Pod
from dispatcher.model.states import AttemptState, JobState, PodState
from dispatcher.store.queries.assignments import jobs_to_run, live_attempt_ids, read_attempts
from dispatcher.store.queries.audit import AuditFilter, list_decisions
from dispatcher.store.queries.jobs import JobFilter, list_jobs, page_of_jobs, resolve, submitters
from dispatcher.store.queries.loading import load
from dispatcher.store.queries.retention import prune
from dispatcher.store.queries.submission_keys import SubmissionKey
from tests.support.postgres import only_on
from tests.support.stored import TIME, spec_of, submission


@pytest.fixture
def jobs(commit):
    batch = submission(
        spec_of("again"),
        spec_of("again"),
        spec_of("twin", queue="a"),
        spec_of("twin", queue="b", labels={"team": "x"}),
        spec_of("sweep", copies=3, labels={"team": "x"}),
        spec_of("sweep-0"),
    )
    for job_id in ("j-1", "j-2", "j-8"):
        batch.changes.jobs[job_id].state = JobState.SUCCEEDED
    commit(batch)
    return batch.changes.jobs


def test_a_name_means_the_live_job_else_the_newest(database, jobs):
    found = database.read(resolve, ["j-1", "again", "sweep-0", "twin", "nothing"], None)
    assert [found[target] for target in ("j-1", "again", "sweep-0")] == ["j-1", "j-2", "j-5"]
    assert isinstance(found["twin"], Conflict) and "j-4, j-3" in str(found["twin"])
    assert isinstance(found["nothing"], NotFound)


def test_too_many_names_are_refused(database):
    with pytest.raises(Invalid, match="ids or labels"):
        database.read(resolve, [f"name-{n}" for n in range(10_001)], None)


def test_jobs_of_other_queues_are_neither_found_nor_in_the_way(database, jobs):
    found = database.read(resolve, ["twin", "j-4"], {"a"})
    assert found["twin"] == "j-3"
    assert isinstance(found["j-4"], NotFound)


@pytest.mark.parametrize(
    ("chosen", "seqs"),
    [
        (JobFilter(), [1, 2, 3, 4, 5, 6, 7, 8]),
        (JobFilter(only_live=True), [3, 4, 5, 6, 7]),
        (JobFilter(states={JobState.SUCCEEDED, JobState.RUNNING}), [1, 2, 8]),
        (JobFilter(queues={"a", "b"}), [3, 4]),
        (JobFilter(queues=set()), []),
        (JobFilter(labels={"team": "x"}), [4, 5, 6, 7]),
        (JobFilter(labels={"team": "x", "sweep": "sweep"}), [5, 6, 7]),
        (JobFilter(labels={"sweep": "x"}), []),
        (JobFilter(user="bob"), []),
    ],
)
def test_filters_and_pages(database, jobs, chosen, seqs):
    listed = []
    while page := database.read(list_jobs, chosen, listed[-1] if listed else 0, 2):
        listed += [seq for seq, _ in page]
    assert listed == seqs


@pytest.mark.parametrize(
    ("chosen", "last", "seqs"),
    [
        (JobFilter(), 2, [4, 5]),
        (JobFilter(), 99, [1, 2, 3, 4, 5]),
        (JobFilter(user="bob"), 1, [4]),
        (JobFilter(since=20), 0, [2, 4, 5]),
        (JobFilter(since=20), 2, [4, 5]),
        (JobFilter(since=20, user="bob"), 9, [2, 4]),
        (JobFilter(since=99), 0, []),
    ],
)
def test_the_newest_jobs_even_if_the_clock_was_set_back(database, commit, chosen, last, seqs):
    batch = submission(spec_of("job", copies=5))
    for job, time in zip(batch.changes.jobs.values(), (10, 20, 15, 30, 40), strict=True):
        job.submitted_at, job.user = time, "ada" if job.seq % 2 else "bob"
    commit(batch)
    listed = []
    while page := database.read(page_of_jobs, chosen, listed[-1] if listed else None, last, 2):
        listed += [seq for seq, _ in page]
    assert listed == seqs


def test_a_cluster_reads_only_its_own_attempts(database, commit, jobs):
    pods = [Pod(0, "main", 0, 0, "n", TIME), Pod(1, "main", 1, 1, "n", TIME, PodState.GONE)]
    elsewhere = Attempt("elsewhere", "j-7", 2, "west", AttemptState.RUNNING, jobs["j-7"].terms, pods, TIME)
    here = replace(elsewhere, id="here", cluster="east")
    commit(Changes(attempts={"elsewhere": elsewhere, "here": here}))
    assert database.read(read_attempts, "east", ["elsewhere", "here", "unknown"]).attempts == [here]


def test_copies_to_run_share_one_spec(database, jobs):
    found = database.read(jobs_to_run, ["j-6", "j-7", "pruned"])
    assert [(job.name, job.seq - job.spec_id) for job in sorted(found.values())] == [
        ("sweep-1", 1),
        ("sweep-2", 2),
    ]
    assert found["j-6"].spec is found["j-7"].spec
    assert found["j-6"].spec.name == "sweep"


@pytest.mark.parametrize(
    ("chosen", "ids"),
    [
        (AuditFilter(), [1, 2, 3, 4]),
        (AuditFilter(job="victim"), [1, 2, 3]),
        (AuditFilter(job="claimant"), [2, 3]),
        (AuditFilter(queues={"b"}), [3]),
        (AuditFilter(concerning={"a"}), [1, 2, 3]),
        (AuditFilter(cluster="west"), [4]),
        (AuditFilter(since=20, until=30), [2, 3]),
    ],
)
def test_audit_filters_and_pages(database, commit, chosen, ids):
    victim = Victim("victim", "a", 0, "east", Rule.GUARANTEE, 1, True)
    commit(Changes(decisions=[Decision(10, DecisionKind.ADMIT, job="victim", queue="a")]))
    later = [
        Decision(20, DecisionKind.EVICT, job="victim", queue="a", claimant="claimant"),
        Decision(20, DecisionKind.ADMIT, job="claimant", queue="b", victims=(victim,)),
        Decision(30, DecisionKind.CORDON, cluster="west"),
    ]
    commit(Changes(decisions=later))
    listed = []
    while page := database.read(list_decisions, chosen, listed[-1] if listed else None, 1):
        listed += [decision_id for decision_id, _ in page]
    assert listed == ids


@pytest.mark.parametrize(
    ("query", "arguments"),
    [
        (load, ()),
        (resolve, (["again", "j-1"], None)),
        (resolve, (["again"], {"default"})),
        (list_jobs, (JobFilter(only_live=True), 0, 10)),
        (list_jobs, (JobFilter(states={JobState.RUNNING}), 0, 10)),
        (list_jobs, (JobFilter(only_live=True, queues={"a"}), 0, 10)),
        (list_jobs, (JobFilter(labels={"team": "x"}), 0, 10)),
        (list_jobs, (JobFilter(queues={"a", "b"}), 0, 10)),
        (list_jobs, (JobFilter(states={JobState.FAILED}, queues={"a", "b"}), 0, 10)),
        (list_jobs, (JobFilter(states={JobState.CANCELLED}), 0, 10)),
        (list_jobs, (JobFilter(states={JobState.FAILED}, labels={"n": "599"}), 0, 10)),
        (list_decisions, (AuditFilter(concerning={"a", "b"}), None, 10)),
        (list_jobs, (JobFilter(user="nobody"), 0, 10)),
        (list_jobs, (JobFilter(owner="token:nobody", queues={"default"}), 0, 10)),
        (list_jobs, (JobFilter(user="nobody", states={JobState.FAILED}), 0, 10)),
        (list_jobs, (JobFilter(user="ada", only_live=True), 0, 10)),
        (list_jobs, (JobFilter(user="ada", states={JobState.RUNNING}), 0, 10)),
        (page_of_jobs, (JobFilter(), None, 3, 10)),
        (page_of_jobs, (JobFilter(user="ada"), None, 3, 10)),
        (page_of_jobs, (JobFilter(queues={"default"}), None, 3, 10)),
        (page_of_jobs, (JobFilter(since=TIME + 697), None, 0, 10)),
        (page_of_jobs, (JobFilter(since=TIME + 697, user="ada"), None, 5, 10)),
        (submitters, (JobFilter(labels={"team": "x"}),)),
        (live_attempt_ids, ("east",)),
        (list_decisions, (AuditFilter(job="j-1"), None, 10)),
        (list_decisions, (AuditFilter(job="j-1", concerning={"default"}), None, 10)),
        (list_decisions, (AuditFilter(since=TIME), None, 10)),
        (list_decisions, (AuditFilter(cluster="west"), None, 10)),
        (list_decisions, (AuditFilter(), 595, 10)),
        (prune, (200, 1)),
    ],
)
@only_on("sqlite")
def test_cost_does_not_follow_history(database, commit, jobs, query, arguments):
    history = submission(*(spec_of("again", labels={"n": str(n)}) for n in range(600)), first_seq=100)
    for job in history.changes.jobs.values():
        job.state, job.submitted_at, job.finished_at = JobState.FAILED, TIME + job.seq, job.seq
        history.changes.decisions.append(
            Decision(job.seq, DecisionKind.END, job=job.id, queue="default", cluster="east")
        )
        attempt = Attempt(f"a{job.id}", job.id, 1, "east", AttemptState.ENDED, job.terms, [], TIME)
        history.changes.attempts[attempt.id] = attempt
        history.keys.append(SubmissionKey("ada", job.id, "", range(job.seq, job.seq + 1)))
    commit(history)
    steps = []

    def counted(connection):
        connection.connection.driver_connection.set_progress_handler(lambda: steps.append(1), 1)
        query(connection, *arguments)

    database.read(counted)
    assert 0 < len(steps) < 1500  # SQLite's instructions; a scan takes several for each row
