from playwright.sync_api import expect


def test_sign_on_in_chromium_and_hold_a_job(service, provider, browser):
    [job] = service.client.submit(service.job("too-large", cpu=99), queue="vision")
    ours = (f"http://{service.web}/", f"{provider.url}/")
    with browser.new_context(base_url=ours[0]) as context:
        context.route(
            lambda url: not url.startswith(ours), lambda route: route.abort()
        )  # the provider's fonts
        page = context.new_page()
        page.goto(f"/jobs/{job.id}")
        page.get_by_role("link", name="Use single sign-on").click()
        page.locator("[name=login]").fill("root")
        page.locator("[name=password]").fill("any")
        page.get_by_role("button", name="Sign-in").click()
        page.get_by_role("button", name="Continue").click()
        page.get_by_role("button", name="Hold").click()
        expect(page.get_by_role("button", name="Release")).to_be_visible()
    assert [each.actor for each in service.client.audit(job=job.id) if each.kind == "hold"] == [
        "root@example.org"
    ]
