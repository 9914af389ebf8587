"""Checks the names of a job's objects, so that a bad one is refused before the job has waited for room."""

from __future__ import annotations

import re

from dispatcher.formats.manifests.members import Member
from dispatcher.model.checks import check_long_name, quoted

_LABEL = r"[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_SUBDOMAIN = re.compile(rf"{_LABEL}(\.{_LABEL})*")
_LONGEST_LABEL = 63
_UNFIT_FOR_URL = re.compile(r"[/%?#\s]|^\.")
_PLACEHOLDER = re.compile(r"\$[{(]?\w|\{\{")


def check_names(head: Member, members: list[Member]) -> None:
    seen = set()
    for member in [*members, *([] if any(each is head for each in members) else [head])]:
        with member.blamed():
            check_name(member, created=member is not head or head.kind is not None)
            name = member.body.at("metadata.name")
            identity = member.api_version, member.kind_name, member.namespace, name.text()
            if name and identity in seen:
                raise name.invalid("is the name of another object of this kind in the job; rename one")
            seen.add(identity)


def check_name(member: Member, created: bool, suffix: str = "") -> None:
    metadata, name, kind = member.body["metadata"], member.name + suffix, member.kind
    field = metadata["name"] or metadata["generateName"]
    if not name:
        return
    check_long_name(field.name, name)
    if _PLACEHOLDER.search(name):
        raise field.invalid(
            f"{quoted(name)} holds a variable; fill it in before you submit, as envsubst does"
        )
    # The API server cuts a generateName, and adds five characters to it.
    whole = name if metadata["name"] else f"{name[: _LONGEST_LABEL - 5]}xxxxx"
    if kind and kind.host_name and not (re.fullmatch(_LABEL, whole) and len(whole) <= _LONGEST_LABEL):
        advice = f"up to {_LONGEST_LABEL} lower-case letters, digits and '-'"
    elif (kind and not _SUBDOMAIN.fullmatch(whole)) or (created and _UNFIT_FOR_URL.search(name)):
        advice = "lower-case letters, digits, '-' and '.'"
    else:
        return
    raise field.invalid(
        f"{quoted(name)} is not a valid name; use {advice}, and start and end with a letter or a digit"
    )
