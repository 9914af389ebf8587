"""The pages under TLS, on PostgreSQL through a takeover, and with a job on Kubernetes."""

from playwright.sync_api import expect

from tests.support.browser import hurry, sign_in_with, watched_page
from tests.support.certificates import make_certificate
from tests.support.kubernetes_fleet import KubernetesFleet, work
from tests.support.live import GATED, LiveService, cluster, health, wait_for


def start_talker(service):
    service.client.submit(service.job("train", script=f"echo hello; {GATED}"))
    service.wait_until_running("train")


def cancel(page):
    page.get_by_role("button", name="Cancel", exact=True).click()
    with page.expect_navigation():
        page.get_by_role("button", name="Cancel the job").click()


def test_under_tls_a_job_is_read_and_cancelled(browser, tmp_path):
    certificate, key = make_certificate(tmp_path)
    with LiveService(tmp_path) as service:
        service.environment["DISPATCHER_CA"] = str(certificate)
        service.up({"clusters": [cluster("east")]}, "--tls-cert", certificate, "--tls-key", key)
        start_talker(service)
        # The certificate is self-signed.
        with watched_page(browser, f"https://{service.web}", ignore_https_errors=True) as page:
            sign_in_with(page, service.admin_token, "/")
            assert [cookie["secure"] for cookie in page.context.cookies()] == [True]
            page.goto("/jobs/train")
            expect(page.locator(".log")).to_have_text("hello")
            cancel(page)
            service.wait_until("train", "Cancelled")


def test_on_postgresql_a_session_outlasts_a_takeover(browser, postgres, tmp_path):
    with LiveService(tmp_path) as service:
        service.environment["DISPATCHER_DATABASE"] = postgres.new_schema()
        first, second = service.serve(), service.standby()
        service.agent(cluster("east"))
        start_talker(service)
        with (
            watched_page(browser, f"http://{service.web}") as old,
            watched_page(browser, f"http://{second.ready['web']}") as page,
        ):
            sign_in_with(old, service.admin_token, "/jobs/train")
            expect(old.locator(".log")).to_have_text("hello")
            # Behind one address, a browser would send the same cookie to both.
            [cookie] = old.context.cookies()
            page.context.add_cookies([{**cookie, "name": f"dispatcher-{second.ready['web'].split(':')[1]}"}])
            page.goto("/jobs/train")
            expect(page.locator("main")).to_contain_text("standing by")

            first.kill()
            hurry(old)
            expect(old.get_by_role("alert")).to_contain_text("Lost the dispatcher")
            wait_for(lambda: health(second) == (200, "ok"))
            hurry(page)
            expect(page.locator(".log")).to_have_text("hello")
            expect(page.get_by_role("button", name="Sign out")).to_be_visible()
            cancel(page)
            service.wait_until("train", "Cancelled")
            page.goto("/jobs?name=TRAIN")
            expect(page.get_by_role("link", name="Cancelled 1")).to_be_visible()
            for path, text in (("/", "east"), ("/queues", "default"), ("/audit?job=train", "cancel")):
                page.goto(path)
                expect(page.locator("main")).to_contain_text(text)


def test_each_container_of_a_kubernetes_job_has_its_log(browser, first_plane, tmp_path):
    train = work("train", pods=2)
    template = train["spec"]["template"]
    [container] = template["spec"]["containers"]
    template["spec"]["containers"] = [{**container, "name": name} for name in ("trainer", "proxy")]
    said = {"stand-in/log.trainer": " 1%\r\x1b[32m99%\x1b[0m\n", "stand-in/log.proxy": "listening\n"}
    template["metadata"] = {"annotations": said}
    try:
        with KubernetesFleet(tmp_path) as fleet:
            fleet.start_with(east=first_plane)
            fleet.clusters["east"].add_nodes("node", cpu=8)
            pod = fleet.wait_until(fleet.submit(train).id, "Running").attempts[0].pods[0].name
            with watched_page(browser, f"http://{fleet.web}") as page:
                sign_in_with(page, fleet.admin_token, "/jobs/train")
                expect(page.locator(".pane h3")).to_have_text([f"{pod}/proxy", f"{pod}/trainer"])
                expect(page.locator(".log")).to_have_text(["listening", "99%"])
                with page.expect_download() as download:
                    page.get_by_role("link", name="Download").click()
                assert f"[{pod}/proxy] listening\n" in download.value.path().read_text()
                page.get_by_role("link", name="All pods").click()
                expect(page.locator(".log")).to_have_text(["listening", "99%"] * 2)

                cancel(page)
                fleet.wait_until("train", "Cancelled")
                wait_for(lambda: not fleet.clusters["east"].objects())
                page.reload()
                expect(page.locator(".log")).to_have_text(["listening", "99%"])
    finally:
        first_plane.reset()
