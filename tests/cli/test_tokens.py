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
