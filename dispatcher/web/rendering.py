"""Renders the templates, and defines the filters with which they format values."""

from __future__ import annotations

import re
from collections.abc import Mapping
from datetime import datetime
from functools import partial
from typing import Any
from urllib.parse import quote

from aiohttp import hdrs, web
from jinja2 import Environment, PackageLoader, StrictUndefined
from markupsafe import Markup, escape

from dispatcher.formats.parsing.times import time_text
from dispatcher.model.resources import CPU, GPU, MEMORY, Amounts, format_amount
from dispatcher.model.text import printable
from dispatcher.model.wording import amounts_text, counted, duration_text, share_text
from dispatcher.web.display.advice import for_page

_RESOURCE_NAMES = {CPU: "CPU", MEMORY: "Memory", GPU: "GPU"}


def render(request: web.Request, template: str, status: int = 200, /, **values: object) -> web.Response:
    text = _TEMPLATES.get_template(template).render(
        path=request.path, query=request.query, link=partial(_link, request), **values
    )
    return web.Response(status=status, text=text, content_type="text/html")


def redirect(destination: str) -> web.Response:
    return web.Response(status=303, headers={hdrs.LOCATION: destination})


def _link(request: web.Request, **changes: object) -> str:
    """The address of this page with some query parameters changed. Empty ones are left out."""
    query = {name: str(value) for name, value in {**request.query, **changes}.items() if value}
    return str(request.rel_url.with_query(query))


def _as_text(value: Any) -> Any:
    """Escapes invisible and direction-changing characters. Jinja's autoescaping handles only markup."""
    return printable(value) if isinstance(value, str) and not isinstance(value, Markup) else value


def _prose(message: str) -> Markup:
    """Formats one of the dispatcher's messages as a sentence, with its commands shown as code."""
    parts = re.split(r"`([^`]+)`", printable(message[:1].upper() + message[1:]))
    text = Markup().join(Markup("<code>%s</code>") % p if n % 2 else p for n, p in enumerate(parts))
    return text if message.endswith(".") else text + "."


def _with_links(message: str, names: Mapping[str, str]) -> Markup:
    """Turns each job id in the message that is among `names` into a link to that job."""

    def link(word: re.Match[str]) -> str:
        if word[0] not in names:
            return word[0]
        return Markup('<a href="/jobs/{0}" title="{0}">{1}</a>').format(word[0], printable(names[word[0]]))

    return Markup(re.sub(r"\w+-\w+", link, escape(_as_text(message))))


def _short_amount(amount: float, resource: str) -> str:
    """Formats an amount to about three significant figures, for dense tables."""
    number, unit = re.findall(r"([0-9.]+)(.*)", format_amount(resource, round(amount)))[0]
    return (f"{float(number):,.0f}" if float(number) >= 100 else f"{float(number):.3g}") + str(unit)


def _share(deserved: Amounts, allocated: Amounts, resource: str = "", *, person: bool = False) -> str:
    """Compares allocated with deserved in words, for one resource if that is given."""
    if resource:
        deserved, allocated = ({resource: amounts.get(resource, 0)} for amounts in (deserved, allocated))
    return share_text(deserved=deserved, allocated=allocated, person=person)


def _percent(part: float, whole: float) -> float:
    return round(100 * min(part / whole, 1), 1) if whole else 0


_TEMPLATES = Environment(
    loader=PackageLoader(__package__),
    autoescape=True,
    auto_reload=False,
    finalize=_as_text,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_TEMPLATES.filters.update(
    advice=for_page,
    amount=_short_amount,
    amounts=amounts_text,
    counted=counted,
    duration=lambda seconds: duration_text(round(seconds)),
    figure="{:,}".format,
    percent=_percent,
    prose=_prose,
    resource=lambda name: _RESOURCE_NAMES.get(name, name),
    segment=partial(quote, safe=""),
    share=_share,
    time=time_text,
    with_links=_with_links,
    zone=lambda time: datetime.fromtimestamp(time).astimezone().tzname(),
)
