"""Owners: the stable identities that jobs belong to.

An owner is a kind and a name, such as `token:ada`, so two of different kinds are never equal.
"""

from __future__ import annotations

_TOKEN = "token:"


def token_owner(name: str) -> str:
    """It depends only on the name, so a reissued token takes over the jobs of the earlier one."""
    return _TOKEN + name


def short_name(owner: str) -> str:
    """A token's name, or the whole of any other owner. It is unique, since a token's name has no colon."""
    return owner.removeprefix(_TOKEN)
