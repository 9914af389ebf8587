"""Signing on to the dashboard, at a real provider."""

import re

import pytest

from dispatcher.client import Client


@pytest.fixture
def site(service):
    return f"http://{service.web}"


def come_back(visitor, site, name, path="/jobs?queue=vision"):
    """Follows the sign-in page's link, and returns the address that the provider sends the browser to."""
    link = re.search(r'href="(/sign-on[^"]*)"', visitor.get(site + path).text)[1]
    return visitor.sign_on(site + link, name)


def test_a_person_signs_on_sees_their_queue_and_acts_as_themselves(service, visitor, site):
    page = visitor.get(come_back(visitor, site, "ada"))
    assert (page.status_code, page.url) == (200, f"{site}/jobs?queue=vision")
    assert "ada@example.org" in page.text
    assert visitor.get(f"{site}/jobs?queue=default").status_code == 403
    service.client.submit(service.job("admins", cpu=99), queue="vision")
    assert "/cancel" not in visitor.get(f"{site}/jobs/admins").text
    ticket = visitor.cookies[f"dispatcher-{service.web.rpartition(':')[2]}"]
    with pytest.raises(Exception, match="unknown or revoked"):
        Client(token=ticket).whoami()
    assert visitor.get(f"{site}/sign-in", params={"pass": ticket}).status_code == 401
    visitor.post(f"{site}/sign-out")
    assert visitor.get(f"{site}/jobs").status_code == 401


def test_an_answer_counts_only_once_and_in_the_browser_that_asked(visitor, site):
    callback = come_back(visitor, site, "ada")
    cookies = visitor.cookies.copy()
    wrong = visitor.get(re.sub("state=[^&]*", "state=wrong", callback))
    assert wrong.status_code == 401 and "another sign-on" in wrong.text
    visitor.cookies.clear()
    assert "another browser" in visitor.get(callback).text
    for status in (200, 401):
        visitor.cookies = cookies.copy()
        assert visitor.get(callback).status_code == status


def test_someone_whom_no_queue_lists_is_told_so(visitor, site):
    page = visitor.get(come_back(visitor, site, "guest"))
    assert page.status_code == 403 and "may use no queue" in page.text
    assert visitor.get(site).status_code == 401


def test_a_session_and_tokens_outlast_the_provider(service, provider, visitor, site):
    assert visitor.get(come_back(visitor, site, "ada")).ok
    provider.set(down=True)
    assert visitor.get(site).ok
    provider.set(down=False)
    visitor.cookies.clear()
    callback = come_back(visitor, site, "ada")
    provider.set(down=True)
    page = visitor.get(callback)
    assert page.status_code == 503 and "does not answer" in page.text
    assert visitor.post(f"{site}/sign-in", {"token": service.admin_token}).ok
