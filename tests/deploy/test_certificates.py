"""TLS with the certificates that the product makes, and that clients come to trust by a fingerprint."""

import json
import stat

import pytest
from click.testing import CliRunner

from dispatcher.api.errors import Unavailable
from dispatcher.cli.root import root
from dispatcher.client import AsyncClient
from dispatcher.server import Server, ServerConfig
from tests.support.live import closed_address


@pytest.fixture
def certificate(tmp_path, monkeypatch):
    monkeypatch.setenv("DISPATCHER_HOME", str(tmp_path / "home"))
    for name in ("DISPATCHER_CA", "DISPATCHER_INSECURE"):
        monkeypatch.delenv(name, raising=False)

    def run(*arguments, code=0):
        result = CliRunner().invoke(root, ["certificate", *arguments, "-o", "json"], catch_exceptions=False)
        assert result.exit_code == code, result.output
        return result.stderr if code else json.loads(result.stdout)

    return run


async def clusters(server):
    token = (server.config.home / "token").read_text()
    async with AsyncClient(server.address, token, retry_for=0) as client:
        return await client.clusters()


async def test_a_client_trusts_the_right_fingerprint_alone_and_goes_on_trusting_a_renewal(
    certificate, tmp_path
):
    tls = {"tls_cert": tmp_path / "home/tls/server.crt", "tls_key": tmp_path / "home/tls/server.key"}
    made = certificate("create", "M1.example.org", "10.0.0.5")
    assert made["hosts"] == ["m1.example.org", "10.0.0.5", "localhost", "127.0.0.1", "::1"]
    assert {stat.S_IMODE(key.stat().st_mode) for key in tmp_path.glob("home/tls/*.key")} == {0o600}
    other = certificate("create", "m1", "--folder", str(tmp_path / "other"))
    async with Server(ServerConfig(tmp_path / "server", "127.0.0.1:0", **tls)) as server:
        assert "was not trusted" in certificate("trust", server.address, other["fingerprint"], code=1)
        with pytest.raises(Unavailable):
            await clusters(server)
        certificate("trust", server.address, f"SHA256:{made['fingerprint'].upper()}")
        assert await clusters(server) == []
    assert certificate("create", "m1")["fingerprint"] == made["fingerprint"]
    async with Server(ServerConfig(tmp_path / "server", server.address, **tls)) as server:
        assert await clusters(server) == []


async def test_an_address_that_the_certificate_does_not_list_is_not_trusted(certificate, tmp_path):
    made = certificate("create", "m1")
    tls = {"tls_cert": tmp_path / "home/tls/server.crt", "tls_key": tmp_path / "home/tls/server.key"}
    async with Server(ServerConfig(tmp_path / "server", "127.0.0.2:0", **tls)) as server:
        assert "create` with 127.0.0.2" in certificate("trust", server.address, made["fingerprint"], code=1)
    assert not (tmp_path / "home/trusted").exists()


def test_bad_input_is_named_and_an_authority_is_never_replaced(certificate, tmp_path):
    assert "'m1:7450' is no host's name" in certificate("create", "m1:7450", code=2)
    assert "is not HOST:PORT" in certificate("trust", "m1", "0" * 64, code=2)
    with closed_address() as address:
        assert "64 digits" in certificate("trust", address, "abc", code=2)
        assert "no dispatcher answers" in certificate("trust", address, "0" * 64, code=3)
    certificate("create", "m1")
    authority = (tmp_path / "home/tls/ca.crt").read_text()
    (tmp_path / "home/tls/ca.key").unlink()
    assert "restore them, or delete" in certificate("create", "m1", code=1)
    assert (tmp_path / "home/tls/ca.crt").read_text() == authority
