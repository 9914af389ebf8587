import re
from datetime import datetime

import pytest


def test_a_token_is_created_used_listed_and_revoked(run):
    created = run.json("token", "create", "ann", "--queue", "vision", "--queue", "speech")
    secret = created["token"]
    assert created == {"name": "ann", "token": secret}
    assert run.json("jobs", DISPATCHER_TOKEN=secret) == []
    run("token", "list", code=1, DISPATCHER_TOKEN=secret)
    listed = run("token", "list").stdout
    assert "ann" in listed
    assert secret not in listed
    run("token", "revoke", "ann")
    run("jobs", code=1, DISPATCHER_TOKEN=secret)


def test_stdout_is_the_secret_alone(run):
    secret = run("token", "create", "second", "--admin").stdout.strip()
    assert "second" in [token["name"] for token in run.json("token", "list", DISPATCHER_TOKEN=secret)]


@pytest.mark.parametrize("flags", [(), ("--admin", "--queue", "q"), ("--queue", "q", "--cluster", "c")])
def test_a_token_has_exactly_one_scope(run, flags):
    assert "exactly one" in run("token", "create", "bad", *flags, code=2).stderr


def test_tokens_are_managed_in_a_database_with_no_dispatcher(run, tmp_path):
    database = ("--database", f"sqlite:///{tmp_path}/offline.db")
    assert run.json("token", "create", "edge", "--cluster", "far", *database)["token"]
    [token] = run.json("token", "list", *database)
    assert (token["name"], token["admin"], token["cluster"]) == ("edge", False, "far")
    run("token", "revoke", "edge", *database)
    assert run.json("token", "list", *database) == []


@pytest.mark.parametrize(
    "words",
    [
        "many --queue vision speech",
        "many --queue=vision speech --queue vision",
        "--queue vision,speech many",
        "--queue vision many --queue speech",
    ],
)
def test_several_queues_are_given_in_any_of_the_usual_ways(run, words):
    assert not run("token", "create", *words.split(), "-o", "json").stderr
    [token] = [token for token in run.json("token", "list") if token["name"] == "many"]
    assert sorted(token["queues"]) == ["speech", "vision"]
    run("token", "revoke", "many")


def test_a_name_among_the_queues_is_not_guessed(run):
    run("token", "create", "--queue", "vision", "speech", "who", code=2)


def test_an_unknown_queue_is_warned_of(run):
    assert "no queue is named 'nope'" in run("token", "create", "early", "--queue", "nope").stderr


def test_a_job_outside_the_tokens_queues_is_told_to_name_one(service, run):
    secret = run.json("token", "create", "bea", "--queue", "vision,speech")["token"]
    file = service.write("job.yaml", service.job("unqueued"))
    assert (
        "--queue to name one of its own: vision"
        in run("submit", file, code=1, DISPATCHER_TOKEN=secret).stderr
    )


def test_a_mistyped_database_does_not_pass_silently(run, tmp_path):
    database = ("--database", f"sqlite:///{tmp_path}/typo.db")
    for command in (("list",), ("revoke", "first")):
        assert "check --database" in run("token", *command, *database, code=1).stderr
    assert list(tmp_path.iterdir()) == []
    assert "a new one" in run("token", "create", "first", "--admin", *database).stderr
    assert "a new one" not in run("token", "create", "second", "--admin", *database).stderr


def test_revoking_the_last_admin_token_says_how_to_get_another(run, tmp_path):
    database = ("--database", f"sqlite:///{tmp_path}/admins.db")
    for name in ("first", "last"):
        run("token", "create", name, "--admin", *database)
    assert not run("token", "revoke", "first", *database).stderr
    assert "token create NAME --admin --database" in run("token", "revoke", "last", *database).stderr


@pytest.mark.parametrize("offline", [False, True])
def test_a_token_may_expire_and_be_read_only(run, tmp_path, offline):
    database = ("--database", f"sqlite:///{tmp_path}/offline.db") * offline
    secret = run.json("token", "create", "scraper", "--read-only", "--expires", "30d", *database)["token"]
    [token] = [token for token in run.json("token", "list", *database) if token["name"] == "scraper"]
    lasts = datetime.fromisoformat(token["expiresAt"]) - datetime.fromisoformat(token["createdAt"])
    assert (token["admin"], token["readOnly"], round(lasts.total_seconds())) == (True, True, 30 * 86_400)
    assert re.search(r"scraper +admin \(read-only\) .*\d\n", run("token", "list", *database).stdout)
    if not offline:
        assert "read-only token" in run("whoami", DISPATCHER_TOKEN=secret).stdout
        assert "read-only" in run("cordon", "east", code=1, DISPATCHER_TOKEN=secret).stderr
    run("token", "revoke", "scraper", *database)
    for flags in (("--admin", "--expires", "0"), ("--cluster", "east", "--read-only")):
        run("token", "create", "odd", *flags, *database, code=2)


def test_without_single_sign_on_there_is_no_login(run):
    assert "has no single sign-on" in run("login", code=1).stderr
    assert run.json("logout") == {"loggedOut": False}
    assert run.json("whoami")["owner"] == "token:admin"
    ports = ("--listen", "127.0.0.1:0", "--web", "127.0.0.1:0")
    assert "needs both" in run("serve", *ports, "--oidc-client-id", "dispatcher", code=2).stderr
