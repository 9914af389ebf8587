"""The pages of the fleet, its clusters and its queues, and the simulator's report."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import hurry, sign_in
from tests.support.live import LiveService, cluster, wait_for

LABELS = {f"example.com/label-{n:02}": f"value-{n}" for n in range(12)}
TAINT = {"key": "dedicated", "value": "vision", "effect": "NoSchedule"}


@pytest.fixture(scope="module")
def service(browser, tmp_path_factory):
    node = {"name": "big", "resources": {"cpu": 2, "nvidia.com/gpu": 1}, "labels": LABELS, "taints": [TAINT]}
    with LiveService(tmp_path_factory.mktemp("fleet")) as service:
        service.up({"clusters": [cluster("east", cpu=4), {"name": "gpus", "nodes": [node]}]})
        service.client.submit(service.job("train", clusters=["east"]))
        service.wait_until_running("train")
        yield service


@pytest.fixture(autouse=True)
def signed_in(page, service):
    sign_in(page, service)
    yield
    for name in ("east", "gpus"):
        service.client.uncordon(name)


def test_draining_and_drained_are_told_from_cordoned(page, service):
    east, gpus = (page.locator(f"#cluster-{name} .pill") for name in ("east", "gpus"))
    service.client.drain("east")
    service.client.drain("gpus", deadline=3600)
    hurry(page)
    expect(east).to_have_text("Draining")
    expect(gpus).to_have_text("Drained")
    assert re.search(
        r"east +connected,draining +1.*gpus +connected,drained ", service.run("clusters").stdout, re.S
    )

    service.client.drain("east", deadline=7200)
    service.client.drain("east", node="node-0")
    page.goto("/clusters/east")
    expect(page.locator("#cordon")).to_contain_text(re.compile(r"still has 1 job.*in (2h|1h59m) is requeued"))
    expect(page.locator("#nodes .pill")).to_have_text("Draining")
    assert "connected,draining (until 20" in service.run("clusters").stdout

    service.client.uncordon("east", node="node-0")
    service.client.uncordon("east")
    service.client.cordon("east")
    hurry(page)
    expect(page.locator("#heading .pill")).to_have_text("Cordoned")


def test_totals_say_what_they_leave_out(page, service):
    expect(page.locator("#left-out")).to_have_count(0)
    service.client.cordon("east")
    hurry(page)
    expect(page.locator("#totals + #left-out")).to_contain_text("leave out east (cordoned, with 1 job).")
    page.goto("/queues")
    expect(page.locator("#left-out")).to_contain_text("east (cordoned, with 1 job)")


def test_a_cluster_s_page_outlasts_its_agent_and_shows_both_states(page, service):
    agent = service.agent(cluster("west"))
    page.goto("/clusters/west")
    page.get_by_role("link", name="CPU").click()
    agent.stop()
    wait_for(lambda: not service.client.clusters()[-1].connected)
    hurry(page)
    expect(page.locator("#heading .pill")).to_have_text("Disconnected")
    service.client.cordon("west")
    page.reload()
    expect(page.locator("#heading .pill")).to_have_text(["Disconnected", "Cordoned"])
    assert "disconnected,cordoned" in service.run("clusters").stdout


def test_the_queues_page_keeps_its_resource(page, service):
    page.goto("/queues")
    chosen = page.get_by_role("navigation", name="Resource").locator("[aria-current]")
    expect(chosen).to_have_text("CPU")
    job = service.job("gpu")
    job["podSets"][0]["requests"]["nvidia.com/gpu"] = 1
    service.client.submit(job)
    hurry(page)
    expect(page.locator("#queue-default [data-label=waiting]")).to_have_text("1")
    expect(chosen).to_have_text("CPU")


def test_every_label_and_a_taint_s_value_can_be_read(page):
    page.goto("/clusters/gpus")
    page.get_by_text(re.compile(r"\d more labels")).click()
    for text in ("dedicated=vision:NoSchedule", *map("=".join, LABELS.items())):
        expect(page.get_by_text(text, exact=True)).to_be_visible()


def test_the_simulator_s_report_agrees_with_its_summary(page, service):
    def job(name, cpu, **options):
        pods = {"name": "main", "requests": {"cpu": cpu, "memory": "1Gi"}}
        return {"name": name, "podSets": [pods], "runtime": 60, **options}

    nodes = [{"name": "node", "resources": {"cpu": 2, "memory": "4Gi"}}]
    scenario = {
        "clusters": [{"name": "east", "nodes": nodes}],
        "events": [{"at": 10, "cluster": "east", "action": "disconnect"}],
        "jobs": [job("first", 2), job("second", 2, submit=20)],
        "until": 3600,
    }
    report = service.folder / "report.html"
    summary = service.run("simulate", service.write("scenario.json", scenario), "--report", report).stdout
    assert re.search(r"\(all\).* 1\.7% +0\.4%", summary)
    shown = page.context.new_page()
    shown.set_content(report.read_text())
    expect(shown.locator("dl")).to_contain_text(re.compile(r"Use of cpu\s*1\.7%\s*Use of memory\s*0\.4%"))
    expect(shown.locator("#waiting tbody tr")).to_have_text("".join(summary.splitlines()[-1].split()))
    chart = shown.locator("figure", has_text="cpu, 1.7% of 2")
    filled = "area => Array.from({length: 440}, (_, x) => area.isPointInFill(new DOMPoint(x + 0.5, 99)))"
    assert sum(chart.locator(".area").evaluate(filled)) == pytest.approx(440 / 60, abs=1)
    expect(shown.locator("figure", has_text="memory, 0.4% of 4 GiB")).to_be_visible()
