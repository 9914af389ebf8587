"""Jobs' pages: logs, lists, filters and buttons."""

import re

import pytest
from playwright.sync_api import expect

from dispatcher.client import Scope
from dispatcher.store.queries.tokens import Token, digest_of
from dispatcher.web.auth.tickets import make_ticket
from tests.support.browser import hurry, sign_in, sign_in_with
from tests.support.live import GATED, PATIENCE, LiveService, cluster, wait_for

TRACEBACK = "Traceback (most recent call last):\nValueError: loss is NaN\n"
TOO_BIG = 999


@pytest.fixture(scope="module")
def service(browser, tmp_path_factory):
    with LiveService(tmp_path_factory.mktemp("jobs")) as service:
        service.up({"clusters": [cluster("east", cpu=40)]})
        yield service


@pytest.fixture(autouse=True)
def signed_in(page, service):
    sign_in(page, service)
    yield
    service.clear()


def printing(service, name, text):
    """Runs a job that prints the text and fails."""
    job = service.job(name, script=f"cat {service.write(f'{name}.txt', text)}; exit 1")
    service.client.wait(service.client.submit(job), timeout=PATIENCE)


def test_a_log_shows_its_newest_output_as_a_terminal_would(page, service):
    bar = "".join(f"\r\x1b[32m{n:5}/9000\x1b[0m|{'█' * 30}|" for n in range(9001))
    printing(service, "bar", f"1\xa0000 rows\n\x1b]0;title\a\x1b[?25l{bar}\n\x1b[1;31m{TRACEBACK}")
    page.goto("/jobs/bar")
    log = page.locator(".log")
    expect(log).to_contain_text("ValueError")
    assert log.text_content() == f"1\xa0000 rows\n 9000/9000|{'█' * 30}|\n{TRACEBACK.strip()}"
    expect(log.get_by_text("9000/9000")).to_have_css("color", "rgb(95, 211, 148)")
    expect(log.get_by_text("ValueError")).to_have_css("font-weight", "700")

    printing(service, "wide", "".join(f"{n} {'x' * 2000}\n" for n in range(300)) + f"1\xa0000\n{TRACEBACK}")
    page.goto("/jobs/wide")
    expect(log).to_contain_text("ValueError")
    assert log.text_content().endswith(f"x\n1\xa0000\n{TRACEBACK.strip()}")
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 8
    expect(page.locator("#logs")).to_contain_text("The download has the rest")


def test_a_live_log_stays_while_it_is_read_and_follows_again_at_its_end(page, service):
    script = (
        f'seq 1 1500; {GATED}; seq 1501 3000; until [ -e "$0/gates/more" ]; do sleep 0.05; done; echo last'
    )
    service.client.submit(service.job("live", script=script))
    service.wait_until_running("live")
    page.goto("/jobs/live")
    log = page.locator(".log")
    expect(log).to_contain_text("1500")
    log.evaluate("log => log.scrollTop = 300")
    before = log.text_content()

    service.finish("live")
    hurry(page)
    newer = page.get_by_role("button", name="Show newer output")
    expect(newer).to_be_visible()
    assert (log.text_content(), log.evaluate("log => log.scrollTop")) == (before, 300)

    newer.click()
    service.finish("more")
    hurry(page)
    expect(log).to_contain_text(re.compile(r"3000\s+last$"))
    assert log.evaluate("log => log.scrollHeight - log.scrollTop - log.clientHeight") < 8
    expect(newer).to_be_hidden()


def test_all_ranks_are_shown_together_and_downloaded_whole(page, service):
    job = service.job("gang", count=18, script=f'seq 1 400; echo "rank $RANK is done"; {GATED}')
    service.client.submit(job)
    service.wait_until_running("gang", pods=18)
    page.goto("/jobs/gang")
    page.get_by_role("link", name="All pods").click()
    expect(page.locator(".log")).to_have_text([re.compile(f"rank {n} is done") for n in range(16)])
    page.get_by_role("link", name="Next").click()
    expect(page.locator(".log")).to_have_text([re.compile(f"rank {n} is done") for n in (16, 17)])

    with page.expect_download() as download:
        page.get_by_role("link", name="Download").click()
    assert download.value.suggested_filename == "gang.log"
    whole = [f"[main-{n}] {line}" for n in range(18) for line in (*range(1, 401), f"rank {n} is done")]
    assert download.value.path().read_text().splitlines() == whole


def test_copies_with_a_long_name_are_told_apart_and_counted(page, service):
    name = "resnet-with-a-learning-rate-sweep-" * 4 + "on-imagenet"
    jobs = service.client.submit(service.job(name, cpu=TOO_BIG, copies=60))
    service.client.cancel(jobs[-3:])
    for path, links in (("/audit?kind=cancel", "#decisions .name a"), ("/jobs?name=resnet", "#jobs th a")):
        page.goto(path)
        link = page.locator(links).first
        expect(link).to_have_text(f"{name}-59")
        assert link.evaluate(
            "a => a.scrollWidth <= a.clientWidth && a.offsetWidth <= a.parentNode.clientWidth"
        )
    counts = ["All 60", "Pending 57", "Running 0", "Succeeded 0", "Failed 0", "Cancelled 3"]
    states = page.get_by_role("navigation", name="State").get_by_role("link")
    expect(states).to_have_text(counts)
    states.last.click()
    expect(page.locator("#jobs tbody tr")).to_have_count(3)
    expect(states).to_have_text(counts)


def test_a_job_that_evicted_many_shows_its_admission_first(page, service):
    service.client.submit(service.job("small", copies=33, script="sleep 600", grace=0))
    wait_for(lambda: service.client.clusters()[0].jobs == 33)
    service.client.submit(service.job("huge", cpu=40, priority=9))
    service.wait_until_running("huge")
    page.goto("/jobs/huge")
    admission = page.locator("#admission")
    expect(admission.get_by_role("region", name="Candidates")).to_contain_text(re.compile(r"east\s+Chosen"))
    expect(page.locator("#admission + #timeline .pill").first).to_have_text("admit")
    admission.get_by_text("28 more victims").click()
    service.finish("huge")
    hurry(page)
    expect(page).to_have_title(re.compile("Succeeded"))
    expect(admission.get_by_role("link", name="small-")).to_have_count(33)  # still unfolded


def test_filters_are_kept_and_errors_advise_for_the_page(page, service):
    service.client.submit(service.job("kept", cpu=TOO_BIG, copies=2), service.job("other", cpu=TOO_BIG))
    page.goto("/jobs")
    page.get_by_label("Name or id").fill("kept")
    page.get_by_role("link", name="Pending").click()
    expect(page.locator("#jobs tbody th")).to_have_text(["kept-1", "kept-0"])
    expect(page.get_by_label("Name or id")).to_have_value("kept")

    page.get_by_label("Queue").fill("nowhere")
    page.keyboard.press("Enter")
    expect(page.get_by_role("status")).to_have_text("No queue is named 'nowhere'. See the queues.")
    assert "state=pending" in page.url

    page.goto("/jobs/kept")
    page.get_by_role("link", name="See its jobs").click()
    expect(page.locator("#copies tbody tr")).to_have_count(2)
    page.get_by_role("button", name="Sign out").click()
    sign_in_with(page, service.client.create_token("bob", Scope(queues=("default",))), "/jobs")
    for path, advice in (("/jobs/none", "Search the jobs"), ("/jobs?queue=x", "its own are: default")):
        page.goto(path)
        expect(page.locator("main")).to_contain_text(advice)
        expect(page.locator("main")).not_to_contain_text(re.compile("dispatcher |--"))


def test_an_answer_that_arrives_after_signing_out_does_not_sign_in_again(page, service):
    # A refresh of this page would extend the session before the answer that the test holds back.
    page.locator("#status").click()
    expect(page.locator("#status")).to_have_text("Paused")
    # This session is near its end, so each answer extends it.
    token = Token("admin", Scope(admin=True), 0, digest_of(service.admin_token))
    [cookie] = page.context.cookies()
    page.context.add_cookies(
        [{**cookie, "value": make_ticket(token, page.evaluate("Date.now()") / 1000 + 999)}]
    )
    late = page.request.get("/jobs")
    assert "set-cookie" in late.headers

    other, held = page.context.new_page(), []
    other.goto("/jobs")
    other.route("**/jobs", lambda route: held.append(route), times=1)
    hurry(other)
    wait_for(lambda: other.title() and held, "a refresh")  # Playwright runs handlers only during its calls.
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")
    with other.expect_response("**/jobs"):
        held[0].fulfill(response=late)
    assert page.context.cookies()
    page.goto("/jobs")
    expect(page.get_by_role("heading", level=1)).to_have_text("Sign in")


def test_a_submitter_changes_their_job_from_its_page(page, service):
    token = service.client.create_token("ada", Scope(queues=("default",)))
    service.run(
        "submit", service.write("mine.json", service.job("mine", cpu=TOO_BIG)), DISPATCHER_TOKEN=token
    )
    page.get_by_role("button", name="Sign out").click()
    sign_in_with(page, token, "/jobs/mine")
    buttons = page.locator("#actions").get_by_role("button")
    expect(buttons).to_have_text(["Hold", "Cancel"])
    buttons.first.click()
    expect(page.locator("#why")).to_contain_text("held by ada")
    page.get_by_role("button", name="Release").click()
    expect(page.locator("#why")).to_contain_text("NeverFits")

    buttons.last.click()
    page.get_by_role("button", name="Keep it").click()
    buttons.last.click()
    with page.expect_response(page.url):
        hurry(page)  # The question stays open through a refresh.
    page.get_by_role("button", name="Cancel the job").click()
    expect(page).to_have_title(re.compile("Cancelled"))
    done = [(each.kind, each.actor) for each in service.client.audit(job="mine") if each.actor == "ada"]
    assert done[:3] == [("hold", "ada"), ("release", "ada"), ("cancel", "ada")]

    first = page.url
    page.get_by_role("button", name="Rerun").click()
    expect(page).to_have_title(re.compile("mine · Pending"))
    assert page.url.endswith(service.client.get("mine").id) and page.url != first
    page.goto(first)
    expect(page.locator("#timeline")).to_contain_text(re.compile(r"it is replaced by mine\s+by ada"))
    expect(buttons).to_have_count(0)
