"""Addresses that do not answer, and answers that are lost."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import grpc
import pytest

from dispatcher.api.connection import find_endpoints
from dispatcher.api.errors import refusal_to_status
from dispatcher.client import AsyncClient, Client, Unavailable
from tests.support.live import closed_address


@contextmanager
def losing_answers(service):
    """An address that passes submissions on to the dispatcher, and then says that it is unavailable."""
    [endpoint] = find_endpoints(service.address, service.admin_token)
    passed_on = []

    def submit(request, context):
        with endpoint.channel() as channel:
            send = channel.unary_unary("/dispatcher.api.v1.JobService/SubmitJobs")
            passed_on.append(send(request, metadata=endpoint.metadata()))
        context.abort_with_status(refusal_to_status(Unavailable("it is shutting down")))

    methods = {"SubmitJobs": grpc.unary_unary_rpc_method_handler(submit)}
    with ThreadPoolExecutor(1) as pool:
        server = grpc.server(
            pool, [grpc.method_handlers_generic_handler("dispatcher.api.v1.JobService", methods)]
        )
        port = server.add_insecure_port("127.0.0.1:0")
        server.start()
        yield f"127.0.0.1:{port}", passed_on
        server.stop(None).wait()


def test_a_submission_whose_answer_is_lost_is_stored_once(service):
    with (
        losing_answers(service) as (address, passed_on),
        Client([address, service.address], service.admin_token) as client,
    ):
        jobs = client.submit(service.job("once", cpu=99))
    assert len(passed_on) == 1
    assert service.client.jobs() == jobs


def test_a_dispatcher_that_answers_but_cannot_serve_is_quoted(service):
    with (
        losing_answers(service) as (address, _),
        Client(address, service.admin_token, retry_for=0) as client,
        pytest.raises(Unavailable, match="cannot take calls now: it is shutting down"),
    ):
        client.submit(service.job("refused", cpu=99))


async def test_each_address_is_tried_even_with_no_time_for_retries(service):
    with closed_address() as closed:
        addresses = f"{closed},{service.address}"
        with Client(addresses, service.admin_token, retry_for=0) as client:
            assert client.jobs() == []
        async with AsyncClient(addresses, service.admin_token, retry_for=0) as client:
            assert await client.jobs() == []


def test_no_dispatcher_names_every_address_and_is_no_timeout():
    with (
        closed_address() as first,
        closed_address() as second,
        Client([first, second], "", retry_for=0.3) as client,
    ):
        with pytest.raises(Unavailable, match=f"{first}.*{second}.*dispatcher up"):
            client.jobs()
        with pytest.raises(Unavailable):
            client.wait("job", timeout=0)


def test_loopback_calls_do_not_go_to_a_proxy(service):
    with closed_address() as closed:
        proxies = dict.fromkeys(("http_proxy", "https_proxy", "grpc_proxy"), f"http://{closed}")
        assert service.json("jobs", **proxies, no_proxy="", no_grpc_proxy="") == []
