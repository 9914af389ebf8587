"""`--run-as-submitter`: finds the Unix account of each job's owner."""

from __future__ import annotations

import logging
import os
import pwd
import stat
from collections.abc import Mapping
from pathlib import Path

from agent.local.host.accounts import Account, NoAccount, account_of, close_home
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.owners import short_name, token_owner

log = logging.getLogger(__name__)


class SubmitterAccounts:
    """With a file, only the owners that it lists have accounts. Without one, a token's name is its account's.

    Only an admin can name a token. The name of any other kind of owner comes from outside, and so never
    stands for an account by itself.
    """

    def __init__(self, home: Path, file: Path | None) -> None:
        if os.geteuid() != 0:
            raise Invalid(
                "--run-as-submitter", "only root can run pods as other users; start the agent as root"
            )
        self._file = file
        if file:
            _read_mapping(file)
        self._home_owner = home.stat().st_uid
        close_home(home)
        log.info("running pods as %s", f"the accounts that {file} gives" if file else "their tokens' names")

    def of(self, owner: str) -> Account:
        name = self._name_of(owner)
        try:
            user = pwd.getpwnam(name)
        except (KeyError, ValueError):
            raise _no_account(owner, f"there is no user {quoted(name)}; ask an admin to create it") from None
        if user.pw_uid in (0, self._home_owner):
            raise _no_account(owner, f"{name} is root or owns the agent's records, so no pod may run as it")
        return account_of(user)

    def _name_of(self, owner: str) -> str:
        if not owner:
            raise NoAccount("pods here run as their submitters, but the dispatcher is too old to name them")
        if self._file is None:
            if owner != token_owner(short_name(owner)):
                raise _no_account(owner, "ask an admin to list them in the agent's --accounts file")
            return short_name(owner)
        try:
            mapping = _read_mapping(self._file)  # It is read each time, so that an edit needs no restart.
        except Invalid as error:
            log.error("%s", error)
            raise OSError("its agent cannot use its --accounts file, and the agent's log says why") from None
        if owner not in mapping:
            raise _no_account(owner, f"ask an admin to list them in {self._file}")
        return mapping[owner]


def _no_account(owner: str, why: str) -> NoAccount:
    return NoAccount(f"{short_name(owner)} has no Unix account on this machine: {why}")


def _read_mapping(file: Path) -> Mapping[str, str]:
    """Returns each owner's account. A key without a kind is a token's name."""
    # These are imported late because they are slow to load, and most agents do not need them.
    from dispatcher.formats.parsing.documents import FileError, read_bytes, read_documents
    from dispatcher.formats.parsing.scalars import is_null

    try:
        status = file.stat()
        if status.st_uid != 0 or status.st_mode & (stat.S_IWGRP | stat.S_IWOTH):
            raise Invalid("--accounts", f"others than root can change {file}; give it to root, with mode 644")
        documents = read_documents(read_bytes(str(file)), str(file))
    except (OSError, FileError) as error:
        raise Invalid("--accounts", str(error)) from None
    mapping = {}
    for document in documents:
        if not isinstance(document.value, dict):
            raise Invalid("--accounts", f"{file} must have a line `OWNER: ACCOUNT` for each person")
        for key, account in document.value.items():
            if not isinstance(account, str) or is_null(account) or not account:
                raise Invalid("--accounts", f"{file}: {key} needs an account's name")
            owner = key if ":" in key else token_owner(key)
            if owner in mapping:
                raise Invalid("--accounts", f"{file} lists {key} twice; remove one")
            mapping[str(owner)] = str(account)
    return mapping
