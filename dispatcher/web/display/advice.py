"""Rewords a refusal for a page. Refusals are written for the command line, and end with what to type."""

from __future__ import annotations

import re
from typing import NamedTuple
from urllib.parse import quote, urlencode

_FOR_COMMAND_LINE = re.compile(r"`dispatcher |`-l |(?<!\S)--[a-z]|DISPATCHER_TOKEN")


class Advice(NamedTuple):
    message: str
    link_text: str = ""
    address: str = ""


def for_page(message: str) -> Advice:
    fact, _, rest = message.partition("; ")
    if found := re.fullmatch(r"'(.+)' is a sweep", fact):
        return Advice(fact, "See its jobs", f"/sweeps/{quote(found[1], safe='')}")
    if found := re.match(r"several .*jobs are named '(.+)'", fact):
        return Advice(fact, "Choose one", f"/jobs?{urlencode({'name': found[1]})}")
    if fact.startswith("no job has"):
        return Advice(fact, "Search the jobs", "/jobs")
    if fact.startswith("no queue is named"):
        return Advice(fact, "See the queues", "/queues")
    if fact.startswith("no cluster is named"):
        return Advice(fact, "See the clusters", "/")
    if own := re.search(r"one of its own: (.*)", rest):
        return Advice(f"{fact}; its own are: {own[1]}")
    if "shows it connected" in rest:
        return Advice(f"{fact}; the log appears here when its agent is back")
    return Advice(
        "; ".join([fact, *(part for part in rest.split("; ") if part and not _FOR_COMMAND_LINE.search(part))])
    )
