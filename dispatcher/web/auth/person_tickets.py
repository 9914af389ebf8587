"""The credential in the pass of a person who signed on.

It holds their name and groups, encrypted with the server's key. It holds none of the provider's tokens, which
could run commands. So it cannot be renewed, and the person signs on again after a working day.
"""

from __future__ import annotations

import base64
import json
import zlib
from dataclasses import astuple, replace
from typing import Any

from cryptography.fernet import Fernet, InvalidToken

from dispatcher.api.errors import Forbidden, Unauthenticated
from dispatcher.model.sign_on import Person
from dispatcher.server import Server

SESSION_SECONDS = 8 * 3600
_PREFIX = "person."
_MAX_LENGTH = 3_900  # A browser drops a cookie of more than 4,096 bytes.


def seal(server: Server, purpose: str, value: object) -> str:
    """Encrypts a JSON value as text for a cookie."""
    return _cipher(server, purpose).encrypt(zlib.compress(json.dumps(value).encode())).decode().rstrip("=")


def unseal(server: Server, purpose: str, text: str) -> Any:
    """Returns None unless this dispatcher sealed the text, for this purpose and under the same provider."""
    try:
        return json.loads(zlib.decompress(_cipher(server, purpose).decrypt(text + "=" * (-len(text) % 4))))
    except (InvalidToken, ValueError):
        return None


def _cipher(server: Server, purpose: str) -> Fernet:
    known = server.config.sign_on and server.config.sign_on.registration
    key = server.key.derive(f"sign-on {purpose} {known and (known.issuer, known.client_id)}")
    return Fernet(base64.urlsafe_b64encode(key))


def make_person_ticket(server: Server, person: Person) -> str:
    """If their groups are too many for a cookie, it keeps those that the fleet now lists."""
    catalog = server.leader.catalog
    listed = set(catalog.settings.admin_groups).union(*(queue.groups for queue in catalog.queues.values()))
    until = server.leader.clock.now() + SESSION_SECONDS
    for groups in (person.groups, tuple(group for group in person.groups if group in listed)):
        ticket = _PREFIX + seal(server, "ticket", astuple(replace(person, groups=groups, expires_at=until)))
        if len(ticket) <= _MAX_LENGTH:
            return ticket
    raise Forbidden(f"{person.name} is in more of the fleet's groups than a cookie can hold; use a token")


def is_person_ticket(text: str) -> bool:
    return text.startswith(_PREFIX)


def read_person_ticket(server: Server, text: str) -> Person:
    if fields := unseal(server, "ticket", text.removeprefix(_PREFIX)):
        name, owner, groups, expires_at = fields
        if expires_at > server.leader.clock.now():
            return Person(name=name, owner=owner, groups=tuple(groups), expires_at=expires_at)
    raise Unauthenticated("the session has expired; sign in again")
