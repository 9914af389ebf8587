import signal
import threading
from datetime import UTC, datetime
from pathlib import Path

import pytest
from grpc import _channel as grpc_channel

from dispatcher.client import (
    Client,
    Conflict,
    Fleet,
    Forbidden,
    Invalid,
    JobSpec,
    JobState,
    NotFound,
    PodSet,
    QueueSpec,
    Resources,
    Scope,
    Timeout,
    Unauthenticated,
    calls,
)
from tests.support.live import PATIENCE

TOO_BIG = 99  # CPUs: such a job waits until it is cancelled


def waiting_spec(name, cpu=TOO_BIG * 1000, **options):
    return JobSpec(name, (PodSet("main", requests=Resources({"cpu": cpu}), command=("true",)),), **options)


def test_specs_mappings_and_files_go_in_one_submission(service, client):
    file = service.write("job.yaml", service.job("from-file", TOO_BIG))
    jobs = client.submit(
        waiting_spec("from-spec"), [service.job("from-mapping", TOO_BIG), file], queue="team", priority=7
    )
    assert [job.name for job in jobs] == ["from-spec", "from-mapping", "from-file"]
    assert {(job.queue, job.priority, job.state, job.reason) for job in jobs} == {
        ("team", 7, JobState.PENDING, "NeverFits")
    }
    assert any("from-file" in warning for warning in jobs.warnings)
    assert client.get(jobs[0]).spec.working_directory == str(Path.cwd())


def test_a_job_is_submitted_from_a_deleted_folder(client, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    [job] = client.submit(waiting_spec("homeless"))
    assert client.get(job).spec.working_directory == ""


def test_a_key_repeats_a_submission_and_no_key_does_not(client):
    first = client.submit(waiting_spec("keyed"), key="k")
    assert client.submit(waiting_spec("keyed"), key="k") == first
    with pytest.raises(Invalid, match="key: is empty"):
        client.submit(waiting_spec("keyed"), key="")
    with pytest.raises(Conflict):
        client.submit(waiting_spec("other"), key="k")
    assert client.submit(waiting_spec("twice"))[0].id != client.submit(waiting_spec("twice"))[0].id


@pytest.mark.parametrize(
    ("job", "field"),
    [
        ({"name": "x", "podSets": [{"name": "a", "count": 0}]}, "jobs[1].podSets[0].count"),
        (waiting_spec("x", queue="nowhere"), "jobs[1].queue"),
        (waiting_spec("x", priority=2**40), "jobs[1].priority"),
        (waiting_spec("x", time_limit=float("inf")), "jobs[1].timeLimit"),
        (waiting_spec("x", labels={"a": "\udcff"}), "jobs[1].labels.a"),
    ],
)
def test_a_bad_job_is_named_and_nothing_is_stored(client, job, field):
    with pytest.raises(Invalid) as raised:
        client.submit(waiting_spec("good"), job)
    assert raised.value.field == field
    assert client.jobs() == []


def test_too_many_jobs_are_refused_before_they_are_sent(client):
    with pytest.raises(Invalid, match="in parts"):
        client.submit(waiting_spec("a", copies=60_000), waiting_spec("b", copies=60_000))


def test_watch_yields_each_change_until_the_end(service, client):
    [job] = client.submit(service.job("watched"))
    states = []
    for seen in client.watch(job, timeout=PATIENCE):
        states.append(seen.state)
        if seen.state == "Running":
            service.finish("watched")
    assert [state for state in states if state not in ("Starting", "Stopping")] == ["Running", "Succeeded"]
    assert client.get("watched").attempts[0].pods[0].exit_code == 0


@pytest.mark.parametrize("timeout", [0, 0.2])
def test_a_timeout_says_how_the_jobs_stand(client, timeout):
    stuck, done = client.submit(waiting_spec("stuck"), waiting_spec("done"))
    client.cancel(done)
    with pytest.raises(Timeout, match="1 of 2") as raised:
        client.wait(stuck, done, timeout=timeout)
    assert [job.state for job in raised.value.jobs] == ["Pending", "Cancelled"]
    assert client.wait(done, timeout=timeout)[0].state == "Cancelled"


def test_a_change_raises_or_reports_each_refusal(client):
    client.submit(waiting_spec("a"), waiting_spec("b"))
    with pytest.raises(NotFound):
        client.hold("missing", "a")
    assert client.get("a").reason == "Held"
    changed = client.set_priority("b", "missing", priority=-3, check=False)
    assert [(job.name, job.priority) for job in changed] == [("b", -3)]
    assert {target: type(refusal) for target, refusal in changed.refusals.items()} == {"missing": NotFound}


def test_an_empty_list_is_no_jobs_but_no_argument_is_a_mistake(client):
    assert client.cancel([]) == client.wait([]) == []
    with pytest.raises(Invalid):
        client.cancel()
    with pytest.raises(Invalid):
        client.cancel("a", labels={"b": "c"})


def test_lists_are_complete_unless_limited(client, monkeypatch):
    monkeypatch.setattr(calls.base, "_PAGE_SIZE", 2)
    began = datetime.now(UTC)
    jobs = client.submit(waiting_spec("paged", copies=5))
    assert client.jobs() == jobs
    assert client.jobs(limit=3) == jobs[:3]
    client.cancel(jobs)
    assert len(client.jobs(state="cancelled", labels={"sweep": "paged"})) == 5
    assert [d.job for d in client.audit(since=began) if d.kind == "cancel"] == [job.id for job in jobs]
    assert len(client.audit(limit=3)) == 3


def test_ten_thousand_distinct_jobs_are_submitted_listed_watched_and_cancelled(client):
    jobs = client.submit(waiting_spec(f"many-{n}", labels={"many": "yes"}) for n in range(10_000))
    ids = [job.id for job in jobs]
    assert [job.id for job in client.jobs()] == ids
    watch = client.watch(jobs, timeout=PATIENCE)
    assert next(watch).state == "Pending"
    assert len(client.cancel(labels={"many": "yes"})) == 10_000
    assert {job.id for job in watch if job.state == "Cancelled"} == set(ids)


def test_a_fleet_is_applied_from_values(client):
    assert client.apply(Fleet(queues=(QueueSpec("extra", weight=2),))).queues == ["extra"]
    assert {queue.spec.name: queue.spec.weight for queue in client.queues()}["extra"] == 2
    client.delete_queue("extra")
    with pytest.raises(NotFound):
        client.delete_queue("extra")


def test_a_tokens_limits_are_typed_errors(service, client):
    with Client(service.address, client.create_token("ann", Scope(queues=("team",)))) as ann:
        assert ann.submit(waiting_spec("hers"), queue="team")[0].user == "ann"
        with pytest.raises(Forbidden):
            ann.cordon("east")
        client.revoke_token("ann")
        with pytest.raises(Unauthenticated):
            ann.jobs()


def test_ctrl_c_while_a_stream_opens_leaves_the_client_usable(service, monkeypatch):
    def interrupted(state, start=grpc_channel._run_channel_spin_thread):
        monkeypatch.undo()
        signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        start(state)

    service.client.submit(service.job("waits", cpu=TOO_BIG))
    client = Client(service.address, service.admin_token, ca="", insecure=False)
    monkeypatch.setattr("grpc._channel._run_channel_spin_thread", interrupted)
    with pytest.raises(KeyboardInterrupt):
        next(client.watch("waits"))
    closing = threading.Thread(target=client.close, daemon=True)
    closing.start()
    closing.join(PATIENCE)
    assert not closing.is_alive()
