"""Delivers one message through Apprise. These functions block, so they are called on a thread.

Apprise is imported only here and only when needed, since loading its services takes about a second.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import TYPE_CHECKING, Any
from urllib.parse import quote, unquote

from dispatcher.model.notifications import MASK, SECRET_REFERENCE, Event
from dispatcher.server.notifications import messages

if TYPE_CHECKING:
    from apprise import NotifyBase

NOT_A_SERVICE = "its URL is not one that Apprise knows, or lacks a part; see Apprise's list of services"

_TYPES = {"Succeeded": "success", "Failed": "failure", "Cancelled": "info"}
_BEFORE_HOST = re.compile(r"\w+://[^/?]*@")
_PART = re.compile(r"[^/:@?&=]+")
_CREDENTIAL_PARAMETER = re.compile(
    r"([?&][^=&]*(?:auth|token|key|secret|sig|pass)[^=&]*=)([^&]+)", re.IGNORECASE
)
_LONGEST_FAILURE = 300

# Apprise's warnings may quote a URL. They are returned by `deliver` instead, without their secrets.
logging.getLogger("apprise").propagate = False


def is_usable(url: str, secrets: Mapping[str, str]) -> bool:
    """Whether Apprise understands the URL. Nothing is sent."""
    return _service(_filled_in(url, secrets)) is not None


def masked(url: str, secrets: Mapping[str, str]) -> str:
    """The URL with `MASK` for each credential that it spells out. Empty if it has none that can be told.

    A credential is a part that Apprise keeps private, or a parameter that is named like one.
    """
    service: Any = _service(
        _filled_in(url, {name: secrets.get(name, name) for name in SECRET_REFERENCE.findall(url)})
    )
    private = _parts(service.url()) - _parts(service.url(privacy=True)) if service else set()

    def mask(part: str, is_credential: bool) -> str:
        return MASK if is_credential and not SECRET_REFERENCE.search(part) else part

    shown = _PART.sub(lambda part: mask(part[0], unquote(part[0]) in private), url)
    shown = _CREDENTIAL_PARAMETER.sub(lambda found: found[1] + mask(found[2], True), shown)
    return "" if shown == url else shown


def _parts(url: str) -> set[str]:
    return set(_PART.findall(unquote(url))) | set(map(unquote, _PART.findall(url)))


def deliver(url: str, secrets: Mapping[str, str], event: Event) -> str:
    """Returns why the message was not delivered, or nothing if it was."""
    try:
        failure = _send(_filled_in(url, secrets), event)
    except Exception as error:  # Its text may quote the URL.
        failure = f"Apprise raised {type(error).__name__}"
    parts = {part for value in secrets.values() for part in (value, *re.split(r"[\s/:@?&=]", value))}
    for part in sorted((part for part in parts if len(part) > 3), key=len, reverse=True):
        failure = re.sub(f"{re.escape(part)}|{re.escape(quote(part, safe=''))}", "***", failure)
    return failure[:_LONGEST_FAILURE]


def _send(url: str, event: Event) -> str:
    import apprise
    from apprise.plugins.custom_json import NotifyJSON

    if (service := _service(url)) is None:
        return NOT_A_SERVICE
    title, body = messages.message_for(event, as_text := _escaping_for(service))
    if isinstance(service, NotifyJSON) and as_text is messages.as_plain_text:
        service.payload_extras.setdefault("event", asdict(event))
    kind = _TYPES.get(event.state, "warning")
    with apprise.Apprise(service).notify(body, title, kind, body_format="text") as result:
        if result:
            return ""
        return " ".join(entry.message for entry in result.logs()) or "the service did not accept it"


def _escaping_for(service: NotifyBase) -> Callable[[str], str]:
    from apprise.plugins.custom_json import NotifyJSON
    from apprise.plugins.email import NotifyEmail

    if isinstance(service, NotifyEmail):
        return messages.as_mail_text
    # A webhook whose `message` is renamed, as to `text`, is probably that of a chat service.
    if isinstance(service, NotifyJSON) and "message" not in service.payload_extras:
        return messages.as_plain_text
    return messages.as_chat_text


def _service(url: str) -> NotifyBase | None:
    import apprise

    # With a timeout of its own Apprise would send on a shared pool of threads, which dead channels could
    # fill. Each socket still has one.
    asset = apprise.AppriseAsset(
        app_id="dispatcher", app_desc="dispatcher", async_mode=False, service_timeout=0
    )
    service = apprise.Apprise.instantiate(url, asset)
    if service is None and (plain := re.fullmatch(r"http(s?://[^?]*)(?:\?(.*))?", url)):
        # Any other web address is a webhook. Apprise passes on only the parameters that start with `-`.
        query = "&".join(f"-{each}" for each in (plain[2] or "").split("&") if each)
        service = apprise.Apprise.instantiate(f"json{plain[1]}{query and '?'}{query}", asset)
    return service


def _filled_in(url: str, secrets: Mapping[str, str]) -> str:
    """A user, a password or a parameter is percent-encoded. Any other secret is a part of the URL."""
    host_at = before.end() if (before := _BEFORE_HOST.match(url)) else 0

    def value(reference: re.Match[str]) -> str:
        encoded = reference.start() < host_at or "?" in url[: reference.start()]
        return quote(secrets[reference[1]], safe="") if encoded else secrets[reference[1]].strip()

    return SECRET_REFERENCE.sub(value, url)
