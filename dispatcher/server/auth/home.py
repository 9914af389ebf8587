"""The dispatcher's home folder, and the admin token that is kept there."""

from __future__ import annotations

import logging
from itertools import chain, count
from pathlib import Path

from sqlalchemy import URL, Connection

from dispatcher.api.addresses import TOKEN_FILE
from dispatcher.api.private_files import replace_file
from dispatcher.api.views import Scope
from dispatcher.model.decisions import SYSTEM
from dispatcher.server.auth.tokens import new_token
from dispatcher.store.connection.sqlite import sqlite_url
from dispatcher.store.queries.tokens import add_token, digest_of, find_token, list_tokens

log = logging.getLogger(__name__)

ADMIN = "admin"
_DATABASE_FILE = "dispatcher.db"


def default_database(home: Path) -> URL:
    return sqlite_url(home / _DATABASE_FILE)


def ensure_home_token(connection: Connection, home: Path, now: float) -> None:
    """Makes an admin token, unless the home has a token that this database knows.

    The file is written before the commit. After a crash between the two it holds an unknown token,
    just as if it belonged to another database, and the next start replaces it.
    """
    path = home / TOKEN_FILE
    if path.exists():
        known = find_token(connection, digest_of(path.read_text("utf-8-sig", errors="replace").strip()))
        if known and not known.has_expired(now):
            return
        previous = path.replace(path.with_suffix(".previous"))
        log.warning("this database does not know the token in %s; moved it to %s", path, previous)
    taken = {token.name for token in list_tokens(connection)}
    name = next(name for name in chain([ADMIN], (f"{ADMIN}-{n}" for n in count(2))) if name not in taken)
    token, secret = new_token(name, Scope(admin=True), now)
    replace_file(path, f"{secret}\n".encode())
    add_token(connection, token, SYSTEM)
    log.info("wrote the admin token %r to %s", name, path)
