"""The user account that pods run as."""

from __future__ import annotations

import logging
import os
import pwd
import stat
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

from agent.local.pods.environment import inheritable
from agent.local.pods.launch import Identity
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid

log = logging.getLogger(__name__)

_HARMLESS_VARIABLES = ("PATH", "LD_LIBRARY_PATH", "LANG", "LANGUAGE", "TZ")


class NoAccount(Exception):
    """A job's owner has no account that pods may run as on this machine."""


class Accounts(Protocol):
    def of(self, owner: str) -> Account:
        """Returns the account of that owner's pods, or raises `NoAccount`. This may block."""


@dataclass(frozen=True, slots=True)
class Account:
    environment: Mapping[str, str]  # The variables that every pod starts with.
    identity: Identity | None = None  # None means the agent's own user.

    def of(self, owner: str) -> Account:
        """One account serves every owner."""
        return self


def own_account() -> Account:
    return Account(inheritable(os.environ))


def other_account(name: str, home: Path) -> Account:
    """Returns the named user's account, and makes `home`, the DISPATCHER_HOME, unreadable to that user."""
    try:
        user = pwd.getpwnam(name)
    except KeyError:
        raise Invalid("--run-as", f"there is no user {quoted(name)} on this machine; create it") from None
    if os.geteuid() != 0:
        raise Invalid("--run-as", "only root can run pods as another user; start the agent as root")
    if user.pw_uid in (0, home.stat().st_uid):
        raise Invalid("--run-as", f"{name} could read {home}; name a user who is not root, nor its owner")
    close_home(home)
    return account_of(user)


def close_home(home: Path) -> None:
    if home.stat().st_mode & (stat.S_IRWXG | stat.S_IRWXO):
        log.info("closing %s to all but its owner", home)
        home.chmod(stat.S_IRWXU)


def account_of(user: pwd.struct_passwd) -> Account:
    # Root's other variables may hold secrets, which running as another user is meant to protect.
    environment = {
        variable: value
        for variable, value in inheritable(os.environ).items()
        if variable in _HARMLESS_VARIABLES or variable.startswith("LC_")
    }
    return Account(
        {**environment, "HOME": user.pw_dir, "USER": user.pw_name, "LOGNAME": user.pw_name},
        Identity(uid=user.pw_uid, gid=user.pw_gid, groups=os.getgrouplist(user.pw_name, user.pw_gid)),
    )
