"""Whole logins of the command line and the clients, against a real provider."""

import json
import re
import stat
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from dispatcher.client import AsyncClient, Client, Unauthenticated, Unavailable
from dispatcher.client.logins import LoginFile, RenewingLogin
from dispatcher.oidc.id_tokens import unverified_claims
from tests.support.live import DISPATCHER, GATED, PATIENCE, closed_address, wait_for

ADA = "ada@example.org"


def address_shown(process):
    return wait_for(lambda: re.search(r"  (http\S+)\n", process.log), "the address")[1]


@pytest.fixture
def log_in(service, visitor):
    def log_in(name):
        process = service.start("login", "--browser", "--port", 0)
        assert visitor.get(visitor.sign_on(address_shown(process), name)).ok
        assert process.wait(PATIENCE) == 0, process.log
        return process

    return log_in


def saved(service):
    return LoginFile([service.address]).read()


def shorten_tokens(service, provider, seconds):
    """Exchanges the saved ID token for a short one. `login` itself fails if it is slower than its token."""
    provider.set(lifetime=seconds)
    file, long = LoginFile([service.address]), saved(service)
    file.write(replace(long, renew_at=0.0))
    assert RenewingLogin(file).id_token() != long.id_token


def outlive(login):
    expires_at = unverified_claims(login.id_token)["exp"]
    wait_for(lambda: time.time() > expires_at + 0.2, "the ID token to expire")


def test_log_in_with_a_browser_run_a_job_and_log_out(service, visitor, tmp_path):
    assert "dispatcher login" in service.run("jobs", code=1).stderr
    opened = tmp_path / "opened"
    program = tmp_path / "browser"
    program.write_text(f'#!/bin/sh\necho "$1" > {opened}.new && mv {opened}.new {opened}\n')
    program.chmod(0o700)
    process = service.spawn((*DISPATCHER, "login", "--port", "0"), {"BROWSER": str(program)})
    wait_for(opened.exists, "the browser to be opened")
    assert "code_challenge_method=S256" in opened.read_text()
    callback = visitor.sign_on(opened.read_text().strip(), "ada")
    assert visitor.get(re.sub("state=[^&]*", "state=wrong", callback)).status_code == 400
    assert process.poll() is None and saved(service) is None
    assert visitor.get(callback).ok
    assert (process.wait(PATIENCE), process.output) == (0, f"Logged in as {ADA}.\n")
    [file] = (tmp_path / "logins").glob("*.json")
    assert stat.S_IMODE(file.stat().st_mode) == 0o600

    assert re.search(r"Groups: +vision\n", service.run("whoami").stdout)
    assert "hello" in service.run("run", "--name", "first", "--", "echo", "hello").stdout
    first = service.client.get("first")
    assert (first.user, first.queue) == (ADA, "vision")
    assert service.json("whoami", DISPATCHER_TOKEN=service.admin_token)["kind"] == "token"
    with closed_address() as elsewhere:
        assert LoginFile([elsewhere]).read() is None
        assert Client([elsewhere, service.address]).whoami().name == ADA

    copy = json.loads(file.read_text()) | {"renew_at": 0.0, "id_token": "ey.spent.token"}
    assert service.json("logout") == {"loggedOut": True}
    assert service.json("logout") == {"loggedOut": False}
    assert "dispatcher login" in service.run("whoami", code=1).stderr
    file.write_text(json.dumps(copy))
    assert "invalid_grant" in service.run("whoami", code=1).stderr  # The provider has revoked it.
    file.write_text("{")
    assert "damaged" in service.run("whoami", code=1).stderr
    assert service.json("logout") == {"loggedOut": True}


def test_a_machine_without_a_browser_gets_the_device_flow(service, visitor):
    process = service.start("login", "-o", "json")
    assert visitor.sign_on(address_shown(process), "root") is None
    assert process.wait(PATIENCE) == 0, process.log
    assert "confirm the code" in process.log and "Warning" not in process.log
    assert json.loads(process.output)["admin"] is True
    service.run("token", "list")


def test_a_sign_on_that_is_refused_saves_nothing(service, visitor, provider):
    process = service.start("login", "--port", 0)
    visitor.get(visitor.sign_on(address_shown(process), "ada", refuse=True))
    assert process.wait(PATIENCE) == 1 and "access_denied" in process.log
    provider.set(people={"eve": {"email": ADA, "email_verified": False}})
    process = service.start("login", "--port", 0)
    visitor.get(visitor.sign_on(address_shown(process), "eve"))
    assert process.wait(PATIENCE) == 1 and "has not verified" in process.log
    assert saved(service) is None


def test_renewal_brings_new_groups_and_ends_when_the_person_is_removed(service, provider, log_in):
    assert "may use no queue" in log_in("guest").log
    shorten_tokens(service, provider, 3)
    provider.set(people={"guest": {"email": "new@example.org", "groups": ["vision"]}})
    with Client() as client:
        first = client.whoami()
        wait_for(lambda: client.whoami().queues == ("vision",))
        assert (client.whoami().name, client.whoami().owner) == ("new@example.org", first.owner)
        provider.set(people={})
        outlive(saved(service))
        with pytest.raises(Unauthenticated, match=r"the login has ended.*dispatcher login"):
            client.jobs()


def test_many_clients_share_a_refresh_token_that_works_only_once(service, provider, log_in):
    log_in("ada")
    shorten_tokens(service, provider, 3)
    provider.set(lifetime=600)
    outlive(first := saved(service))

    def name(_):
        with Client() as client:
            return client.whoami().name

    with ThreadPoolExecutor(8) as threads:
        assert set(threads.map(name, range(8))) == {ADA}
    assert saved(service).refresh_token != first.refresh_token


def test_wait_logs_and_exec_outlast_expiries_and_an_outage_of_the_provider(service, provider, log_in):
    log_in("ada")
    shorten_tokens(service, provider, 4)
    with Client() as client:
        client.submit(service.job("long", script=f"echo before; {GATED}; echo after"))
    service.wait_until_running("long")
    gate = service.folder / "gates" / "shell"
    script = f"echo open; until [ -e {gate} ]; do sleep 0.05; done; echo still"
    waiting, logs = service.start("wait", "long"), service.start("logs", "-f", "long")
    shell = service.start("exec", "long", "--", "sh", "-c", script)
    wait_for(lambda: "before" in logs.output and "open" in shell.output)
    outlive(saved(service))
    outlive(saved(service))
    provider.set(down=True)
    outlive(saved(service))
    gate.touch()
    assert (shell.wait(PATIENCE), shell.output) == (0, "open\nstill\n")
    service.finish("long")
    service.client.wait("long")
    provider.set(down=False)
    assert (waiting.wait(PATIENCE), logs.wait(PATIENCE), logs.output) == (0, 0, "before\nafter\n")


async def test_the_asynchronous_client_renews_after_the_provider_changes_its_key(service, provider, log_in):
    log_in("ada")
    first = saved(service)
    provider.rotate_key()
    LoginFile([service.address]).write(replace(first, renew_at=0.0))
    async with AsyncClient() as client:
        assert (await client.whoami()).name == ADA
    assert saved(service).id_token != first.id_token
    with pytest.raises(Unauthenticated, match="signature"):
        Client(token=first.id_token).whoami()
    # A login that is not yet due is renewed too, once the dispatcher refuses its key.
    LoginFile([service.address]).write(replace(saved(service), id_token=first.id_token))
    async with AsyncClient() as client:
        assert (await client.whoami()).name == ADA


def test_a_provider_that_is_down_stops_neither_tokens_nor_a_login_that_is_still_good(
    service, provider, log_in
):
    log_in("ada")
    provider.set(down=True)
    LoginFile([service.address]).write(replace(saved(service), renew_at=0.0))
    assert service.json("whoami")["name"] == ADA
    service.run("run", "--", "true", DISPATCHER_TOKEN=service.admin_token)
    assert "does not answer" in service.run("login", code=3).stderr
    LoginFile([service.address]).write(replace(saved(service), id_token="ey.spent.token"))
    with pytest.raises(Unavailable, match="cannot be renewed"):
        Client(retry_for=0).whoami()
    assert "not revoked" in service.run("logout").stderr
    assert saved(service) is None
