from dataclasses import replace

import grpc
import pytest

from dispatcher.model.errors import Conflict, Invalid, NotFound, Refusal
from dispatcher.server import (
    Server,
    ServerConfig,
    create_token_offline,
    list_tokens_offline,
    revoke_token_offline,
)
from tests.support.certificates import make_certificate
from tests.support.service import Api, Service, job, refused


async def start_and_stop(config):
    async with Server(config):
        pass


async def test_the_first_start_makes_a_private_admin_token_which_later_starts_keep(service):
    home, first = service.config.home, service.admin.token
    assert [path.stat().st_mode & 0o777 for path in (home, home / "token")] == [0o700, 0o600]
    await service.restart()
    assert service.admin.token == first
    assert [token.name for token in (await service.admin.ListTokens()).tokens] == ["admin"]


async def test_a_token_of_another_database_is_set_aside_and_not_trusted(service, tmp_path):
    first = service.admin
    await service.restart(database=f"sqlite:///{tmp_path}/other.db")
    assert (service.config.home / "token.previous").read_text().strip() == first.token
    await service.admin.ListTokens()
    with refused("UNAUTHENTICATED"):
        await first.ListTokens()
    await service.restart(database=None)
    assert [token.name for token in (await first.ListTokens()).tokens] == ["admin", "admin-2"]


async def test_a_start_that_dies_between_the_token_s_file_and_its_row_locks_nobody_out(service):
    await service.stop()
    service.sql("DELETE FROM tokens")
    with service.failing("INSERT ON tokens"), pytest.raises(Refusal, match="the disk is full"):
        await service.start()
    await service.start()
    assert [token.name for token in (await service.admin.ListTokens()).tokens] == ["admin"]


async def test_a_second_dispatcher_is_refused_and_disturbs_nothing(service, tmp_path):
    with pytest.raises(Conflict, match="another dispatcher"):
        await start_and_stop(service.config)
    same_port = replace(service.config, listen=service.server.address, database=f"sqlite:///{tmp_path}/b.db")
    with pytest.raises(Conflict, match="--listen"):
        await start_and_stop(same_port)
    assert (service.config.home / "token").read_text().strip() == service.admin.token
    await service.token("still-writes", admin=True)


async def test_stopping_tells_streams_to_come_back(service):
    agent = await service.attach()
    await service.admin.submit(job())
    watch = service.admin.WatchJobs(selection={"jobs": ["job"]})
    await watch.read()
    await service.stop_server()
    for read in (agent.read_to_the_end, watch.read):
        with refused("UNAVAILABLE", "shutting down"):
            await read()


def test_any_address_but_loopback_needs_tls_or_consent(tmp_path):
    config = ServerConfig(tmp_path, "")
    for address in ("0.0.0.0:0", "[::]:0", "example.invalid:0"):
        with pytest.raises(Invalid, match="--insecure"):
            config.check_address("--listen", address)
        replace(config, insecure=True).check_address("--listen", address)
        replace(config, tls_cert=tmp_path / "cert").check_address("--listen", address)


async def test_a_bad_configuration_is_refused_before_anything_is_made(tmp_path):
    (certificate, key), (_, other_key) = make_certificate(tmp_path), make_certificate(tmp_path, "other")
    config = ServerConfig(tmp_path / "home", "127.0.0.1:0")
    for changes, text in [
        ({"listen": "7450"}, "HOST:PORT"),
        ({"tls_cert": certificate}, "give both"),
        ({"tls_cert": certificate, "tls_key": other_key}, "cannot use"),
        ({"tls_cert": tmp_path / "absent", "tls_key": key}, "No such file"),
        ({"tls_cert": certificate, "tls_key": key, "insecure": True}, "contradicts"),
        ({"home": certificate}, "cannot start"),
    ]:
        with pytest.raises(Refusal, match=text):
            await start_and_stop(replace(config, **changes))
    assert not config.home.exists()


async def test_with_tls_there_is_no_plain_text(tmp_path):
    certificate, key = make_certificate(tmp_path)
    service = Service(tmp_path / "home")
    await service.start(tls_cert=certificate, tls_key=key)
    with refused("UNAVAILABLE"):
        await service.admin.ListQueues()
    credentials = grpc.ssl_channel_credentials(certificate.read_bytes())
    options = [("grpc.enable_http_proxy", 0)]
    async with grpc.aio.secure_channel(service.server.address, credentials, options) as service.channel:
        assert [queue.spec.name for queue in (await service.admin.ListQueues()).queues] == ["default"]
    await service.stop()


async def test_tokens_are_managed_in_the_database_with_or_without_a_dispatcher(service):
    url = f"sqlite:///{service.database}"
    ada = Api(service, create_token_offline(url, "ada", queues=["default"]))
    await ada.ListJobs()
    await service.token("still-leads", admin=True)
    with pytest.raises(Conflict, match="leave out --database"):
        revoke_token_offline(url, "ada")
    await service.stop()
    revoke_token_offline(url, "ada")
    with pytest.raises(NotFound):
        revoke_token_offline(url, "ada")
    assert [token.name for token in list_tokens_offline(url)] == ["admin", "still-leads"]
    await service.start()
    with refused("UNAUTHENTICATED"):
        await ada.ListJobs()


async def test_a_flavor_has_the_room_of_its_nodes_on_usable_clusters(service):
    await service.admin.ApplyFleet(fleet={"flavors": [{"name": "near", "clusters": ["east", "west"]}]})
    east = await service.attach("east", cpus=3)
    for cluster in ("west", "far"):
        await service.attach(cluster, records=cluster)
    await service.admin.CordonCluster(name="west")
    await service.admin.submit(job(clusters=("east",)))
    await east.told("run")
    [near] = (await service.admin.ListFlavors()).flavors
    assert (near.nodes, near.clusters) == (2, ["east", "west"])
    assert (near.capacity["cpu"], near.available["cpu"]) == (3000, 2000)
