"""The dashboard of a real `dispatcher up`, in the system's Chromium."""

import re
import signal

import pytest
from playwright.sync_api import expect

from dispatcher.client import Scope
from tests.support.browser import hurry, sign_in
from tests.support.live import GATED, PATIENCE, LiveService, cluster

MARKUP = "</pre><img src=/injected><script>document.title=1</script>\"'&amp;"
ESCAPES, ESCAPES_SHOWN = "\x1b[2J\u202e", r"\x1b[2J\u202e"
LOGGED = MARKUP + r"\u202e"


@pytest.fixture(scope="module")
def service(browser, tmp_path_factory):
    """`urgent` has evicted `sweep` from east, and both write to their logs."""
    with LiveService(tmp_path_factory.mktemp("browser")) as service:
        service.up({"clusters": [cluster("east", cpu=2), {"name": "west"}]})
        script = f'echo "this is $1"; echo "$WORDS"; {GATED}'
        for name, priority in (("sweep", 0), ("urgent", 9)):
            job = service.job(name, cpu=2, script=script, priority=priority, grace=1, timeLimit="1h")
            job["podSets"][0]["env"] = {"WORDS": MARKUP + ESCAPES}
            service.client.submit({**job, "labels": {"note": MARKUP + ESCAPES}})
            service.wait_until_running(name)
        yield service


def press_link(page, name):
    """With the keyboard alone."""
    for _ in range(40):
        page.keyboard.press("Tab")
        if page.evaluate("document.activeElement.matches('a') && document.activeElement.innerText") == name:
            with page.expect_navigation():
                return page.keyboard.press("Enter")
    pytest.fail(f"Tab does not reach the link {name}")


def test_the_link_leads_from_the_fleet_to_a_job_s_page(page, service):
    sign_in(page, service)
    assert page.url == f"http://{service.web}/"
    assert page.evaluate("document.cookie") == ""
    east = page.locator("#cluster-east")
    expect(east.get_by_role("img")).to_have_accessible_name("1 node: 0 idle, 0 not usable")
    east.get_by_role("link", name="1 job").click()
    page.get_by_role("link", name="urgent").click()

    candidates = page.get_by_role("region", name="Candidates")
    expect(candidates).to_contain_text(re.compile(r"east\s+Chosen.*west\s+Disconnected", re.DOTALL))
    expect(page.get_by_role("region", name="Log of main-0")).to_contain_text("this is urgent")
    page.get_by_role("list", name="Victims").get_by_role("link", name="sweep").click()

    expect(page.locator("#why")).to_contain_text(re.compile(r"NoRoom.*Estimate\s+20\d\d-", re.DOTALL))
    expect(page.locator("#attempts")).to_contain_text("Preempted")
    expect(page.get_by_role("region", name="Log of main-0")).to_contain_text("this is sweep")


def test_the_keyboard_alone_signs_in_and_reaches_a_job(page, service):
    page.goto("/")
    expect(page.get_by_label("Token")).to_be_focused()
    page.keyboard.insert_text(service.client.create_token("ada", Scope(queues=("default",))))
    with page.expect_navigation():
        page.keyboard.press("Enter")
    press_link(page, "1 job")
    press_link(page, "urgent")
    expect(page.get_by_role("heading", level=1)).to_have_text("urgent")

    service.client.revoke_token("ada")
    hurry(page)
    expect(page.get_by_role("alert").last).to_contain_text("revoked")


def test_a_log_is_fetched_again_after_an_answer_that_is_not_one(page, service):
    sign_in(page, service)
    page.route(re.compile("/logs"), lambda route: route.fulfill(status=403, body="a proxy's page"), times=1)
    with page.expect_response(lambda response: response.status == 403):
        page.goto("/jobs/urgent")
    expect(page.get_by_role("region", name="Log of main-0")).to_contain_text("this is urgent")


def test_users_text_stays_text_and_no_page_is_wider_than_a_phone(page, service):
    sign_in(page, service)
    page.set_viewport_size({"width": 375, "height": 700})
    shown = MARKUP + ESCAPES_SHOWN
    [failed] = service.client.submit(
        {"name": "odd", "podSets": [{"name": "main", "command": ["<img src=x>"]}]}
    )
    service.client.wait([failed], timeout=PATIENCE)
    for path, place, text in [
        ("/", "main", "east"),
        ("/clusters/east", "#nodes", "node"),
        ("/queues", "main", "default"),
        ("/jobs", "#jobs", "<img src=x>"),
        ("/audit", "#decisions", "<img src=x>"),
        ("/jobs/odd", "#outcome", "<img src=x>"),
        ("/jobs/sweep", ".log", LOGGED),
        ("/jobs/urgent/logs", ".log", LOGGED),
        ("/jobs/urgent", "aside", f"note={shown}"),
    ]:
        page.goto(path)
        expect(page.locator(place)).to_contain_text(text)
        assert page.locator("main img, main script").count() == 0
        assert page.evaluate("document.documentElement.scrollWidth") == 375, path
    page.get_by_role("link", name="note=").click()
    expect(page.locator("#jobs tbody th")).to_have_text(["urgent", "sweep"])


def test_a_page_keeps_current_without_disturbing_its_reader(page, service):
    sign_in(page, service)
    service.client.submit(service.job("big", cpu=9, copies=30))
    page.goto("/jobs?name=big")
    page.get_by_label("Queue").fill("half-typ")
    link = page.get_by_role("link", name="big-1", exact=True)
    link.focus()
    page.mouse.wheel(0, 9999)
    expect(page.get_by_role("heading", name="Jobs")).not_to_be_in_viewport()

    service.client.submit(service.job("bigger", cpu=9))
    service.client.cancel(["big-1"])
    hurry(page)
    expect(page.locator("#jobs tbody th")).to_have_text(["bigger", *(f"big-{n}" for n in range(29, -1, -1))])
    expect(page.locator("tr", has=link)).to_contain_text("Cancelled")
    expect(link).to_be_focused()
    expect(link).to_be_in_viewport()
    expect(page.get_by_label("Queue")).to_have_value("half-typ")

    page.get_by_role("button", name="Sign out").click()
    page.goto("/jobs")
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_a_page_says_when_it_has_lost_the_dispatcher_and_recovers(page, service):
    sign_in(page, service)
    page.goto("/jobs/urgent")
    service.dispatcher.freeze()
    with page.expect_request(page.url):
        hurry(page)
    page.clock.fast_forward(15_000)
    expect(page.get_by_role("alert")).to_contain_text("Lost the dispatcher")

    service.dispatcher.send_signal(signal.SIGCONT)
    service.finish("urgent")
    service.wait_until("urgent", "Succeeded")
    page.clock.fast_forward(10_000)
    expect(page).to_have_title(re.compile("urgent · Succeeded"))
    expect(page.locator("#lost")).to_be_empty()
