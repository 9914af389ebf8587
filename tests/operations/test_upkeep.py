"""Migration, retention, and backups with the commands of docs/how-to/back-up-and-restore.md."""

import os
import re
import shutil

import pytest

from tests.support.live import cluster, health, wait_for
from tests.support.manual import read
from tests.support.missing import give_up

PAGE = read("docs/how-to/back-up-and-restore.md")


def documented(heading):
    return re.findall(r"```sh\n(.*?)```", PAGE.partition(f"## {heading}\n")[2], re.DOTALL)[:2]


@pytest.mark.parametrize(("heading", "forgetful"), [("SQLite", True), ("PostgreSQL", False)])
def test_an_older_backup_is_restored_and_no_job_runs_twice(service, request, heading, forgetful):
    """A forgetful admin starts the dispatcher before `recover`."""
    back_up, restore = documented(heading)
    if heading != "SQLite":
        postgres = request.getfixturevalue("postgres")
        service.environment["DISPATCHER_DATABASE"] = postgres.new_database()
        back_up, restore = (
            f"PATH={postgres.programs}{os.pathsep}$PATH\n{text}" for text in (back_up, restore)
        )
    elif not shutil.which("sqlite3"):
        give_up("sqlite3 not found; install it, as with `apt-get install sqlite3`")
    service.serve()
    service.agent(cluster("east", cpu=2))
    client, names = service.client, ("long", "ended", "ran", "runs", "waits")
    client.submit(service.job("long"), service.job("ended", retries=1), *map(service.job, names[2:]))
    service.wait_until_running("ended")
    service.shell(back_up)
    service.finish("ended", "ran")
    service.wait_until_running("runs")
    service.wait_until_forgotten(left=2)  # Otherwise the agent could still tell how `ended` ended.
    service.dispatcher.stop()

    *copy, recover = restore.splitlines()
    service.shell("\n".join(copy))
    if forgetful:
        dispatcher = service.serve()
        wait_for(lambda: health(dispatcher) == (200, "awaiting recovery"))
        shown = service.run("clusters")
        assert "refused" in shown.stdout and "dispatcher recover" in shown.stderr
        assert client.get("ran").reason == "AwaitingRecovery"
        assert service.json("recover") == {"held": 3, "unconfirmed": 2}
    else:
        assert "held 3 waiting jobs" in service.shell(recover)
        dispatcher = service.serve()

    service.wait_until("ended", "Pending", "Held")
    service.finish("long", "runs", "waits")
    wait_for(lambda: any("has ended (succeeded)" in each.message for each in client.audit(job="runs")))
    client.release("waits")
    assert [job.state for job in client.wait("long", "waits")] == ["Succeeded"] * 2
    assert {job.name: job.reason for job in client.jobs()} == dict.fromkeys(("ended", "ran", "runs"), "Held")
    assert [len(service.starts(name)) for name in names] == [1] * 5
    assert health(dispatcher) == (200, "ok")


def test_up_on_a_new_database_stays_up_to_be_recovered(service):
    fleet = {"clusters": [cluster("east")]}
    service.up(fleet)
    service.client.wait(service.client.submit(service.job("first", script="true")))
    service.dispatcher.stop()
    service.client.close()
    service.client = None
    up = service.up(fleet, "--database", f"sqlite:///{service.folder}/new.db")
    assert "dispatcher recover" in up.log
    service.client.recover()
    service.wait_until_connected("east")


def test_migrate_retention_and_recover_find_the_home_s_database(service):
    url = f"sqlite:///{service.home}/dispatcher.db"
    assert service.json("migrate", "--database", "")["database"] == str(service.home / "dispatcher.db")
    service.serve("--retention", "1s")
    assert "up to date" in service.run("migrate", "--database", url).stdout
    service.client.submit(service.job("kept"), service.job("pruned"), key="both")
    service.client.cancel("pruned")
    wait_for(lambda: len(service.client.jobs(include_finished=True)) == 1)
    again = service.client.submit(service.job("kept"), service.job("pruned"), key="both")
    assert [job.name for job in again] == ["kept"] and "pruned" in again.warnings[0]
    service.dispatcher.stop()
    assert service.json("recover") == {"held": 1, "unconfirmed": 0}
