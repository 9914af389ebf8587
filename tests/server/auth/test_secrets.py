"""Secrets reach only their owner's pods, and the key that encrypts them is never lost silently."""

import logging
import re
from dataclasses import replace

import pytest

from dispatcher.api.specs import spec_from_proto, spec_to_proto
from dispatcher.model.errors import Conflict
from dispatcher.model.specs import JobSpec, PodSet
from dispatcher.model.states import Reason
from dispatcher.server import Server, ServerConfig
from dispatcher.server.auth import vault
from dispatcher.server.auth.keys import ServerKey, keep_key
from tests.support.postgres import only_on
from tests.support.service import Service, job, refused, until

VALUE = "hunter2-ünï\n$(HOME)"


async def names(api):
    return [secret.name for secret in (await api.ListSecrets()).secrets]


async def person(service, name, **secrets):
    api = await service.token(name, queues=["default"])
    for secret, value in secrets.items():
        await api.SetSecret(name=secret, value=value)
    return api


async def audit(service):
    return [each.message for each in (await service.admin.ListDecisions()).decisions if each.kind == "secret"]


async def test_each_job_gets_the_secrets_that_it_names_of_its_own_submitter(service, caplog):
    caplog.set_level(logging.DEBUG, "dispatcher")
    ada, bob = await person(service, "ada", KEY=VALUE, OTHER="x"), await person(service, "bob", KEY="bob's")
    agent = await service.attach(cpus=3, features=["secrets"])
    for api, secrets, given in (
        (ada, ("KEY",), {"KEY": VALUE}),
        (bob, ("KEY",), {"KEY": "bob's"}),
        (ada, (), {}),
    ):
        await api.submit(job(secrets=secrets))
        assignment = await agent.told("run")
        assert assignment.secrets == given
        assert "hunter2" not in repr(assignment)

    assert [await names(api) for api in (ada, bob, service.admin)] == [["KEY", "OTHER"], ["KEY"], []]
    assert (await audit(service))[0] == "set the secret KEY of ada"
    assert "secret" not in {each.kind for each in (await bob.ListDecisions()).decisions}
    assert "hunter2" not in caplog.text
    files = [path for path in service.config.home.rglob("*") if path.is_file()]
    assert files and not [path for path in files if b"hunter2" in path.read_bytes()]


async def test_a_job_waits_for_an_agent_that_knows_secrets(service):
    ada = await person(service, "ada", KEY=VALUE)
    await service.attach()
    [waiting] = await ada.submit(job(secrets=("KEY",)))
    assert (await ada.GetJob(job=waiting.id)).job.reason == "NeverFits"


async def test_a_secret_that_is_not_the_submitters_is_refused_also_in_a_dry_run(service):
    await person(service, "ada", KEY=VALUE)
    for call in (service.admin.SubmitJobs, service.admin.PreviewJobs):
        with refused("INVALID_ARGUMENT", "jobs[1].secrets[0]: you have no secret KEY"):
            await call(jobs=[job(), job(secrets=("KEY",))])
    with refused("NOT_FOUND"):
        await service.admin.DeleteSecret(name="KEY")


async def test_bad_names_and_values_are_refused_without_being_quoted(service):
    for name, value in (
        ("KEY=hunter2", "x"),
        ("DISPATCHER_TOKEN", "hunter2"),
        ("KEY", ""),
        ("KEY", "hunter2\0"),
        ("KEY", "hunter2" * 10_000),
    ):
        with refused("INVALID_ARGUMENT") as caught:
            await service.admin.SetSecret(name=name, value=value)
        assert "hunter2" not in caught.value.details()
    ada = await person(service, "ada", **(large := {f"S{n}": "x" * 60_000 for n in range(9)}))
    with refused("INVALID_ARGUMENT", "together take more than"):
        await ada.submit(job(secrets=tuple(large)))


async def test_a_rerun_by_an_admin_needs_and_gets_the_submitters_secret(service):
    ada = await person(service, "ada", KEY=VALUE)
    await service.admin.SetSecret(name="KEY", value="the admin's")
    await ada.submit(job(secrets=("KEY",)))
    await ada.CancelJobs(selection={"jobs": ["job"]})
    await ada.DeleteSecret(name="KEY")
    assert "no secret KEY" in str(await service.admin.RerunJobs(selection={"jobs": ["job"]}))
    await ada.SetSecret(name="KEY", value="ada's")
    await service.admin.RerunJobs(selection={"jobs": ["job"]})
    assert (await (await service.attach(features=["secrets"])).told("run")).secrets == {"KEY": "ada's"}


async def test_a_reissued_token_takes_over_its_names_secrets(service):
    await person(service, "ada", KEY=VALUE)
    await service.admin.RevokeToken(name="ada")
    assert await names(await person(service, "ada")) == ["KEY"]


async def test_a_value_that_was_copied_to_another_owner_or_name_does_not_decrypt(service):
    ada, bob = await person(service, "ada", KEY=VALUE, OTHER="x"), await person(service, "bob", KEY="y")
    adas = "SELECT encrypted FROM secrets WHERE owner = 'token:ada' AND name = 'KEY'"
    service.sql(f"UPDATE secrets SET encrypted = ({adas})")
    agent = await service.attach(features=["secrets"])
    for api, name in ((bob, "KEY"), (ada, "OTHER")):
        await api.submit(job(secrets=(name,)))
        assignment = await agent.told("run")
        assert assignment.secrets == {} and "is damaged" in assignment.withheld.message


async def test_a_lost_or_wrong_key_stops_the_start_until_it_is_back_or_given_up(service, tmp_path):
    await service.admin.SetSecret(name="KEY", value=VALUE)
    await service.admin.submit(job(secrets=("KEY",)))
    await service.stop()
    path = service.config.key_path
    moved = path.rename(tmp_path / "moved")
    with pytest.raises(Conflict, match=r"1 secret encrypted with .* does not exist"):
        await service.start()
    assert not path.exists()
    keep_key(path, ServerKey())
    with pytest.raises(Conflict, match="is another key") as caught:
        await service.start(forget_key="0123")

    await service.start(key_file=moved)
    assert (await (await service.attach(features=["secrets"])).told("run")).secrets == {"KEY": VALUE}

    await service.restart(key_file=None, forget_key=re.search(r"--forget-key (\w+)", str(caught.value))[1])
    assert await names(service.admin) == []
    assert (await audit(service))[-1] == "lost the secret KEY of admin"
    await service.admin.SetSecret(name="KEY", value="new")
    await service.restart()
    assert await names(service.admin) == ["KEY"]


@only_on("postgresql")
async def test_a_standby_with_another_key_is_found_out(url, tmp_path, monkeypatch, caplog):
    monkeypatch.setattr(vault, "_WATCH_SECONDS", 0.02)
    leader, standby = Service(tmp_path / "one"), Service(tmp_path / "two")
    await leader.start(database=url)
    standby.config.home.mkdir()
    (standby.config.home / "token").write_text(leader.admin.token)
    await standby.start(database=url)
    try:
        await leader.admin.SetSecret(name="KEY", value=VALUE)
        await leader.admin.submit(job(secrets=("KEY",)))
        await until(lambda: standby.server.vault.wrong_key)
        assert "is another key" in caplog.text
        late = ServerConfig(tmp_path / "three", "127.0.0.1:0", url, forget_key=leader.server.key.id)
        with pytest.raises(Conflict, match="does not exist"):
            await Server(late).__aenter__()
        async with Server(replace(late, key_file=leader.config.key_path)) as sharing:
            assert sharing.standing_by()

        await leader.stop()
        await until(standby.server.healthy)
        with refused("FAILED_PRECONDITION", "lacks the key"):
            await standby.admin.SetSecret(name="OTHER", value="x")
        assignment = await (await standby.attach(features=["secrets"])).told("run")
        assert assignment.withheld.reason is Reason.TEMPORARY
    finally:
        await standby.stop()
        await leader.stop()


async def test_only_the_submitter_and_admins_see_the_values_of_variables(service):
    ada, bob = await person(service, "ada"), await person(service, "bob")
    await ada.submit(
        spec_to_proto(JobSpec("job", (PodSet("main", command=("true",), env={"A": "private"}),)))
    )
    seen = [(await api.GetJob(job="job")).spec for api in (ada, service.admin, bob)]
    assert [spec_from_proto(spec).pod_sets[0].env["A"] for spec in seen] == [
        "private",
        "private",
        "(redacted)",
    ]
    assert "private" not in str(
        [await bob.ExplainJob(job="job"), await bob.ListDecisions(), await bob.ListJobs()]
    )
    with refused("INVALID_ARGUMENT", "podSets[0].env.A: holds (redacted)"):
        await bob.submit(seen[2])
    await ada.submit(seen[0])
