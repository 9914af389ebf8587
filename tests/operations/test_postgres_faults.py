"""Dispatchers on PostgreSQL, as real processes."""

import signal
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from dispatcher.client import Client, Unavailable
from tests.support.live import PATIENCE, cluster, health, wait_for
from tests.support.postgres import execute

OK, STANDBY = (200, "ok"), (503, "standby")


def freeze_inside_a_commit(leader, url, start_commit):
    sessions = "SELECT 1 FROM pg_stat_activity WHERE application_name = 'dispatcher' AND"
    with psycopg.connect(url) as blocker:
        blocker.execute("LOCK TABLE jobs IN SHARE MODE")
        started = start_commit()
        wait_for(lambda: execute(url, f"{sessions} wait_event_type = 'Lock'"))
        leader.freeze()
    with pytest.raises(psycopg.errors.LockNotAvailable):
        execute(url, "SELECT * FROM lease FOR UPDATE NOWAIT")
    return started


def test_a_standby_takes_over_from_a_frozen_leader_which_then_changes_nothing(service, postgres):
    url = service.environment["DISPATCHER_DATABASE"] = postgres.new_schema()
    first, second = service.serve(), service.standby()
    assert (health(first), health(second), second.ready["standby"]) == (OK, STANDBY, True)
    service.agent(cluster("east"))
    client = service.client
    client.submit(service.job("long"))
    service.wait_until_running("long")
    watch = client.watch("long", timeout=PATIENCE)
    next(watch)

    with ThreadPoolExecutor(2) as pool:
        watched = pool.submit(list, watch)
        caught = freeze_inside_a_commit(first, url, lambda: pool.submit(client.submit, service.job("caught")))
        assert [job["name"] for job in service.json("jobs")][:1] == ["long"]  # it waits for the takeover
        assert health(second) == OK
        service.finish("long", "caught")
        assert client.wait(caught.result())[0].state == watched.result()[-1].state == "Succeeded"

    # The lease's other columns change meanwhile, as the new leader notes that it is alive.
    decided = "SELECT epoch, (SELECT count(*) FROM decisions), (SELECT count(*) FROM jobs) FROM lease"
    before = execute(url, decided)
    first.send_signal(signal.SIGCONT)
    wait_for(lambda: health(first) == STANDBY)
    only_first = Client(service.address, service.admin_token, retry_for=0)
    with only_first, pytest.raises(Unavailable, match="standing by"):
        only_first.jobs()
    assert execute(url, decided) == before

    second.kill()
    assert client.wait(client.submit(service.job("last", script="true")))[0].state == "Succeeded"
    assert [job.name for job in client.jobs(include_finished=True)] == ["long", "caught", "last"]
    assert len(service.starts("long")) == len(service.starts("caught")) == 1
    assert first.stop() == 0


def test_jobs_outlive_a_crash_of_postgresql_and_no_secret_gets_out(service, postgres):
    service.environment.update(DISPATCHER_DATABASE=postgres.new_schema(), PGPASSWORD=postgres.password)
    up = service.up({"clusters": [cluster("east", cpu=1)]})
    waiting = service.job("waiting", script='env > "$0/environment"')
    waiting["podSets"][0]["env"] = {"API_KEY": "hunter2"}
    service.client.submit(service.job("running"), waiting)
    service.wait_until_running("running")

    postgres.stop()
    try:
        wait_for(lambda: "Connection refused" in up.log)
        assert health(up) == (503, "unavailable")
        service.finish("running")
        wait_for(lambda: not service.live_pods("running"))
    finally:
        postgres.start()
    assert [job.state for job in service.client.wait("running", "waiting")] == ["Succeeded"] * 2
    assert len(service.starts("running")) == 1

    environment, shown = (service.folder / "environment").read_text(), up.log + str(service.client.audit())
    assert "hunter2" in environment and "hunter2" not in shown
    for secret in (postgres.password, "dsp_"):
        assert secret not in environment + shown + up.output
