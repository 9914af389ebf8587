"""The dispatcher stops, and jobs and their watchers carry on."""

import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.live import PATIENCE, cluster, wait_for


@pytest.mark.parametrize(("number", "code"), [(signal.SIGTERM, 0), (signal.SIGKILL, -signal.SIGKILL)])
def test_jobs_outlive_the_dispatcher(fresh, number, code):
    fresh.serve()
    fresh.agent(cluster("east", cpu=2))
    fresh.client.submit(fresh.job("long"), fresh.job("brief"))
    fresh.wait_until_running("long")
    fresh.wait_until_running("brief")
    watch = fresh.client.watch("long", timeout=PATIENCE)
    assert next(watch).state == "Running"
    [acknowledged] = fresh.client.submit(fresh.job("waiting", script="true"))

    assert fresh.dispatcher.stop(number) == code
    fresh.finish("brief")
    wait_for(lambda: not fresh.live_pods("brief"))
    with ThreadPoolExecutor(1) as pool:
        rest_of_watch = pool.submit(list, watch)
        fresh.serve()
        fresh.wait_until("brief", "Succeeded")
        fresh.wait_until(acknowledged.id, "Succeeded")
        assert fresh.live_pods("long") == fresh.starts("long")
        fresh.finish("long")
        assert [job.state for job in rest_of_watch.result() if job.state != "Stopping"] == ["Succeeded"]
    assert len(fresh.starts("long")) == len(fresh.starts("brief")) == 1
