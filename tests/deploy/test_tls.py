"""TLS between real processes, and what each common mistake is told."""

import http.client
import ssl
import sys
from datetime import UTC, datetime

import pytest

from dispatcher.api.errors import Unavailable
from dispatcher.client import Client
from tests.support.authority import Authority
from tests.support.live import LiveService, cluster, wait_for

# Not a loopback address by the dispatcher's rule, but nothing else could be bound if the rule failed.
NOT_LOOPBACK = "127.0.0.01:0"


@pytest.fixture
def service(tmp_path):
    with LiveService(tmp_path) as service:
        yield service


@pytest.fixture
def authority(tmp_path):
    return Authority(tmp_path)


def serve_tls(service, authority, **issued):
    certificate, key = authority.issue(**issued)
    service.environment["DISPATCHER_CA"] = str(authority.certificate)
    service.serve("--tls-cert", certificate, "--tls-key", key)


def health(connection):
    try:
        connection.request("GET", "/healthz")
        return connection.getresponse().status
    finally:
        connection.close()


def assert_both_are_told(service, ca, *phrases):
    """The client and the agent, neither of which may get through."""
    command = (sys.executable, "-m", "agent", "--cluster", "east", "--local")
    agent = service.spawn(command, {"DISPATCHER_CA": str(ca)})
    client = Client(service.address, service.admin_token, ca=ca, insecure=False, retry_for=0)
    with client, pytest.raises(Unavailable) as refusal:
        client.queues()
    wait_for(lambda: "not connected" in agent.log)
    for message in (str(refusal.value), agent.log):
        assert all(phrase in message for phrase in phrases), message
        assert "SSL" not in message


def test_commands_agents_and_the_web_port_work_over_tls(service, authority):
    serve_tls(service, authority)
    service.agent(cluster("east"))
    job = service.write("job.yaml", service.job("secure", script="true"))
    assert service.json("submit", job, "--wait")[0]["state"] == "Succeeded"

    trusting = ssl.create_default_context(cafile=authority.certificate)
    assert health(http.client.HTTPSConnection(service.web, context=trusting)) == 200
    with pytest.raises(ConnectionError):
        health(http.client.HTTPConnection(service.web))
    assert "Traceback" not in service.dispatcher.log


def test_another_authority_is_named_as_the_cause(service, authority):
    serve_tls(service, authority)
    other = Authority(service.folder, "other").certificate
    assert_both_are_told(service, other, "certificate is not trusted", "DISPATCHER_CA")
    assert "certificate is not trusted" in service.run("queues", code=3, DISPATCHER_CA=str(other)).stderr


def test_a_certificate_for_another_name(service, authority):
    serve_tls(service, authority, host="elsewhere.example")
    assert_both_are_told(service, authority.certificate, "certificate is not for 127.0.0.1")


def test_an_expired_certificate(service, authority):
    serve_tls(service, authority, not_after=datetime(2020, 1, 1, tzinfo=UTC))
    assert_both_are_told(service, authority.certificate, "expired")


def test_plaintext_to_a_tls_port(service, authority):
    serve_tls(service, authority)
    assert_both_are_told(service, "", "if it uses TLS", "DISPATCHER_CA")


def test_tls_to_a_plaintext_port(service, authority):
    service.serve()
    assert_both_are_told(service, authority.certificate, "does not speak TLS")


@pytest.mark.parametrize("flag", ["--listen", "--web"])
def test_only_loopback_is_served_without_tls(service, flag):
    addresses = {"--listen": "127.0.0.1:0", "--web": "127.0.0.1:0", flag: NOT_LOOPBACK}
    message = service.run("serve", *(f"{name}={value}" for name, value in addresses.items()), code=2).stderr
    assert all(phrase in message for phrase in (flag, "not a loopback address", "--tls-cert", "--insecure"))
