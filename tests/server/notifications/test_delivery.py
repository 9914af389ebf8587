"""What each kind of service is sent, with names that would mean something there."""

import asyncio
import json
import re
import socket

import pytest

from dispatcher.model.notifications import Event
from dispatcher.server.notifications.delivery import deliver

NAME = "<b>x <!channel> <@1> @everyone `*a*` [b](c) =?utf-8?q?=0D=0ABcc:_eve?="


def event(name=NAME):
    return Event(0, "Failed", "j-1", name, "ada", "vision", "PodFailed", "died\r\nBcc: eve@example.com")


async def send(url, name=NAME, **secrets):
    return await asyncio.to_thread(deliver, url, secrets, event(name))


async def test_a_web_address_is_a_webhook_which_gets_the_name_as_it_is(inboxes):
    assert await send(f"http://{inboxes.http}/hook?key=1") == ""
    [post] = inboxes.posts["hook"]
    assert (post["title"], post["event"]["name"]) == (f"Job {NAME} failed", NAME)
    assert dict(inboxes.requests[0].query) == {"key": "1"}


@pytest.mark.parametrize("form", ["", "&format=html"])
async def test_a_name_adds_no_header_or_markup_to_a_mail(inboxes, form):
    assert await send(f"mailto://{inboxes.smtp}?from=bot@example.com&to=team@example.com{form}") == ""
    [(recipients, mail)] = inboxes.mails
    assert recipients == ["team@example.com"] and mail["Bcc"] is None
    assert mail["Subject"].replace("\u200b", "") == f"Job {NAME} failed"
    body = mail.get_body()
    assert body.get_content_type() == ("text/html" if form else "text/plain")
    assert ("&lt;b&gt;x" if form else "<b>x") in body.get_content()


@pytest.mark.parametrize(
    "url",
    [
        "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ",
        "slack://T1JJ3T3L2/A1BRTD4JD/TIiajkdnlazkcOXrIdevi7FQ?format=markdown",
        "discord://4174216298/JHMHI8qBe7bk2ZwO5U711o3dV_js",
        "discord://4174216298/JHMHI8qBe7bk2ZwO5U711o3dV_js?format=markdown",
        "mmost://{http}/3ccdd113474722377935511fc85d3dd4",
        "json://{http}/chat?:message=text",
    ],
)
async def test_a_name_mentions_nobody_in_a_chat(inboxes, monkeypatch, url):
    monkeypatch.setattr("apprise.plugins.slack.NotifySlack.webhook_url", f"http://{inboxes.http}/chat")
    monkeypatch.setattr("apprise.plugins.discord.NotifyDiscord.notify_url", f"http://{inboxes.http}/chat")
    for name in (NAME, "train_lr-0.1"):
        assert await send(url.format(http=inboxes.http), name) == ""
    [posts] = inboxes.posts.values()
    odd, plain = (json.dumps(post, ensure_ascii=False) for post in posts)
    assert "everyone" in odd and not re.search(r"<[b!@]|@\w|allow_mentions", odd)
    assert re.search(r"`\u2039b[^`]*\*a[^`]*`", odd)
    assert "Job train_lr-0.1 failed" in plain


async def test_a_failure_is_told_without_the_secret(inboxes):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        failure = await send("$(URL)", URL=f"json://127.0.0.1:{closed.getsockname()[1]}/hunter2")
    assert "Connection error" in failure and "127.0.0.1" not in failure and "hunter2" not in failure
