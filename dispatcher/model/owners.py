"""Owners: the stable identities that jobs belong to.

An owner is a kind and a name, such as `token:ada`, so two of different kinds are never equal.
"""

from __future__ import annotations

import hashlib

_TOKEN = "token:"
NAMESPACE = "namespace:"


def token_owner(name: str) -> str:
    """It depends only on the name, so a reissued token takes over the jobs of the earlier one."""
    return _TOKEN + name


def person_owner(issuer: str, subject: str) -> str:
    """A provider never gives a subject to anyone else, whereas a name or an address may change hands.

    It is a digest, because a subject may be long and hold any character.
    """
    digest = hashlib.sha256(f"{issuer.rstrip('/')} {subject}".encode(errors="backslashreplace"))
    return f"person:{digest.hexdigest()[:24]}"


def namespace_owner(name: str) -> str:
    """The owner of what is adopted in the namespaces of that name, in every cluster."""
    return NAMESPACE + name


def short_name(owner: str) -> str:
    """A token's name, or the whole of any other owner. It is unique, since a token's name has no colon."""
    return owner.removeprefix(_TOKEN)
