import re
from pathlib import Path

import aiohttp
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from dispatcher.api.specs import spec_to_proto
from dispatcher.formats.jobs import job_from_mapping
from dispatcher.model.flavors import Flavor
from dispatcher.model.fleet import ClusterSpec, FlavorQuota, Fleet, QueueSpec
from dispatcher.model.measurements import PodSample
from dispatcher.model.notifications import Channel
from dispatcher.model.pools import Pool
from dispatcher.model.resources import NOTHING, Resources
from dispatcher.model.states import Outcome
from dispatcher.server import Server, ServerConfig
from dispatcher.web.app import serve_web
from tests.support import grafana
from tests.support.bad_nodes import quarantine_a_node
from tests.support.postgres import only_on
from tests.support.service import Service, job, until

ROOT = Path(__file__).parents[2]


class Scrape:
    def __init__(self, status, text):
        self.status, self.text = status, text
        families = list(text_string_to_metric_families(text)) if status == 200 else []
        self.samples = [sample for family in families for sample in family.samples]

    def __call__(self, name, **labels):
        [value] = [s.value for s in self.samples if (s.name, s.labels) == (f"dispatcher_{name}", labels)]
        return value

    def values_of(self, label):
        return {sample.labels[label] for sample in self.samples if label in sample.labels}


async def scrape(address, token=None):
    headers = {"Authorization": f"Bearer {token}"} if token else {}
    async with aiohttp.request("GET", f"http://{address}/metrics", headers=headers) as response:
        return Scrape(response.status, await response.text())


@pytest.fixture
async def service(tmp_path):
    service = Service(tmp_path / "home")
    await service.start()
    async with serve_web(service.server, "127.0.0.1:0") as service.web:
        await service.server.apply(Fleet(queues=(QueueSpec("vision"), QueueSpec("speech"))))
        yield service
    await service.stop()


async def test_they_follow_a_preemption_and_name_no_job_or_user(service):
    agent = await service.attach(cpus=2)
    odd = {"name": "odd", "podSets": [{"requests": {"made-up": 1}, "command": ["true"]}]}
    [low, _] = await service.admin.submit(job("low", 2, queue="vision"), spec_to_proto(job_from_mapping(odd)))
    await agent.told("run")
    await service.admin.submit(job("high", 1, queue="vision", priority=1))
    await agent.report((await agent.told("stop")).attempt, gone=True)
    high = await agent.told("run")

    metrics = await scrape(service.web, service.admin.token)
    share = [
        metrics(f"queue_{name}", queue="vision", resource="cpu")
        for name in ("demand", "deserved", "allocated")
    ]
    assert share == [3, 2, 1]
    room = [
        metrics(f"cluster_{name}", cluster="east", resource="cpu")
        for name in ("capacity", "available", "preemptable")
    ]
    assert room == [2, 1, 1]
    assert metrics("queue_waiting_jobs", queue="vision") == metrics("queue_running_jobs", queue="vision") == 1
    assert (
        metrics("admissions_total", queue="vision")
        == metrics("wait_seconds_bucket", queue="vision", le="60.0")
        == 2
    )
    assert metrics("evictions_total", queue="vision", reason="Preempted") == 1
    assert metrics("endings_total", queue="vision", state="Succeeded") == 0
    assert (metrics("healthy"), metrics("standby"), metrics("cluster_connected", cluster="east")) == (1, 0, 1)
    assert metrics("cycle_seconds_sum") > 0 and metrics("commit_seconds_sum") > 0
    assert metrics.values_of("resource") == {"cpu", "pods"}
    assert low.id not in metrics.text and "admin" not in metrics.text

    await agent.report(high.attempt, gone=True, outcome=Outcome.SUCCEEDED)
    await service.admin.reaches("high", "SUCCEEDED")

    async def endings():
        metrics = await scrape(service.web, service.admin.token)
        return metrics("endings_total", queue="vision", state="Succeeded")

    assert await until(endings) == 1  # A call can read a commit before the leader has counted it.


async def test_each_flavor_has_series_beside_the_totals(service):
    await service.server.apply(Fleet(flavors=(Flavor("fast", clusters=("east",)),)))
    await service.attach("east", cpus=2)
    await service.attach("west", cpus=1)
    await service.admin.submit(job("fast", 2, queue="vision", flavors=("fast",), copies=2))
    await service.admin.submit(job("plain", 1, queue="vision", clusters=("west",)))
    await service.admin.reaches("plain", "STARTING")
    metrics, labels = await scrape(service.web, service.admin.token), {"queue": "vision", "resource": "cpu"}
    names = ("demand", "deserved", "allocated")
    assert [metrics(f"queue_flavor_{name}", flavor="fast", **labels) for name in names] == [4, 2, 2]
    assert [metrics(f"queue_{name}", **labels) for name in names] == [5, 3, 3]
    other = await service.token("ada", queues=["speech"])
    assert (await scrape(service.web, other.token)).values_of("flavor") == set()


async def test_series_stay_within_the_token_and_go_with_their_queue(service):
    assert (await scrape(service.web)).status == 401
    assert (await scrape(service.web, (await service.token("agent", cluster="east")).token)).status == 403
    ada = await service.token("ada", queues=["vision"])
    assert (await scrape(service.web, ada.token)).values_of("queue") == {"vision"}
    await service.admin.DeleteQueue(name="speech")
    assert (await scrape(service.web, service.admin.token)).values_of("queue") == {"default", "vision"}


@only_on("postgresql")
async def test_a_standby_answers_with_its_health_alone(url, tmp_path):
    config = ServerConfig(tmp_path, "127.0.0.1:0", url)
    async with Server(config), Server(config) as standby, serve_web(standby, "127.0.0.1:0") as address:
        metrics = await scrape(address)
    assert {s.name: s.value for s in metrics.samples} == {
        "dispatcher_healthy": 0,
        "dispatcher_standby": 1,
        "dispatcher_wrong_key": 0,
    }


async def test_the_alerts_the_dashboard_and_the_docs_name_the_metrics_that_exist(service):
    queue = QueueSpec("vision", flavors={"fast": FlavorQuota()})
    await service.server.apply(Fleet(queues=(queue,), flavors=(Flavor("fast", clusters=("east",)),)))
    await service.server.apply(Fleet(channels=(Channel("team", "$(URL)"),)))
    cloud = ClusterSpec("cloud", pools=(Pool("spare", 1, Resources({"cpu": 1000})),))
    await service.server.apply(Fleet(clusters=(cloud,)))
    await service.attach()
    await quarantine_a_node(service)
    sample = PodSample("attempt", 0, 60, cpu=1)
    service.server.monitor.latest.put(sample, "vision", NOTHING, service.server.leader.clock.now())
    samples = (await scrape(service.web, service.admin.token)).samples
    names = {sample.name for sample in samples}
    for query in grafana.queries():
        grouped = {label for labels in re.findall(r"by \((.*?)\)", query) for label in labels.split(", ")}
        labels = grouped.union(re.findall(r'(\w+)=~?"', query)) - {"job"}  # Prometheus adds `job`.
        for name in re.findall(r"dispatcher_\w+", query):
            assert any(each.name == name and labels <= each.labels.keys() for each in samples), query
    [group] = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"]
    in_alerts = {name for rule in group["rules"] for name in re.findall(r"dispatcher_\w+", rule["expr"])}
    assert in_alerts and in_alerts <= names
    documented = set(re.findall(r"`(dispatcher_\w+)`", (ROOT / "docs/reference/metrics.md").read_text()))
    assert documented == {re.sub("_(bucket|sum|count)$", "", name) for name in names}
