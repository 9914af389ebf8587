"""What the environment means. Nothing here opens a connection."""

import os

import pytest

from dispatcher.api.connection import find_endpoints
from dispatcher.api.errors import Unauthenticated
from dispatcher.model.errors import Invalid

REMOTE = "dispatcher.invalid:7450"


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.startswith("DISPATCHER_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("DISPATCHER_HOME", str(tmp_path))
    return tmp_path


@pytest.mark.parametrize(
    ("value", "addresses"),
    [("", ["127.0.0.1:7450"]), ("a:1,b:2", ["a:1", "b:2"]), (" a:1, [::1]:2 ,", ["a:1", "[::1]:2"])],
)
def test_the_address_is_a_list(monkeypatch, value, addresses):
    monkeypatch.setenv("DISPATCHER_ADDRESS", value)
    assert [endpoint.address for endpoint in find_endpoints()] == addresses


@pytest.mark.parametrize("address", ["host", "http://host:1", "host:65536", "::1:7450", "unix:/socket", ":1"])
def test_a_bad_address_names_the_variable(address):
    with pytest.raises(Invalid, match=r"DISPATCHER_ADDRESS: .* is not HOST:PORT"):
        find_endpoints(address)


@pytest.mark.parametrize("address", ["127.0.0.1:1", "127.9.9.9:1", "[::1]:1", "LocalHost:1"])
def test_loopback_is_plaintext_and_falls_back_on_the_homes_token(home, address):
    [endpoint] = find_endpoints(address)
    assert (endpoint.tls, endpoint.metadata()) == (False, ())
    (home / "token").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    assert endpoint.metadata() == (("authorization", "Bearer secret"),)


@pytest.mark.parametrize("address", [REMOTE, "192.0.2.1:1", "localhost.invalid:1", "127.0.0.1.invalid:1"])
def test_other_addresses_use_tls_and_never_get_the_homes_token(home, address):
    (home / "token").write_text("secret")
    [endpoint] = find_endpoints(address)
    assert (endpoint.tls, endpoint.metadata()) == (True, ())
    assert find_endpoints(address, insecure=True)[0].metadata() == ()


def test_a_given_token_comes_before_the_homes_and_is_never_shown(home, monkeypatch):
    (home / "token").write_text("other")
    monkeypatch.setenv("DISPATCHER_TOKEN", "secret\n")
    [endpoint] = find_endpoints()
    assert endpoint.metadata() == (("authorization", "Bearer secret"),)
    assert "secret" not in repr(endpoint)


def test_a_token_cannot_add_to_the_header():
    with pytest.raises(Unauthenticated, match="DISPATCHER_TOKEN"):
        find_endpoints(token="a\r\nb: c")[0].metadata()


@pytest.mark.parametrize(
    ("value", "tls"), [("1", False), ("TRUE", False), ("0", True), ("false", True), ("", True)]
)
def test_insecure_is_a_switch(monkeypatch, value, tls):
    monkeypatch.setenv("DISPATCHER_INSECURE", value)
    assert find_endpoints(REMOTE)[0].tls is tls


def test_an_unclear_switch_is_refused(monkeypatch):
    monkeypatch.setenv("DISPATCHER_INSECURE", "maybe")
    with pytest.raises(Invalid, match="DISPATCHER_INSECURE"):
        find_endpoints(REMOTE)


def test_a_ca_means_tls_everywhere(home):
    (home / "ca.pem").write_text("-----BEGIN CERTIFICATE-----")
    endpoints = find_endpoints([REMOTE, "127.0.0.1:1"], ca=home / "ca.pem", insecure=True)
    assert [endpoint.tls for endpoint in endpoints] == [True, True]


@pytest.mark.parametrize(("name", "problem"), [("missing", "cannot read"), ("text", "no certificate")])
def test_a_bad_ca_is_refused(home, name, problem):
    (home / "text").write_text("hello")
    with pytest.raises(Invalid, match=f"DISPATCHER_CA: .*{problem}"):
        find_endpoints(ca=home / name)
