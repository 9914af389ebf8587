"""Tickets: the credential in the pass of someone who signed in with a token.

A token can run commands, and a browser sends its cookies to every port of a host. So a browser gets only
a ticket, which opens the dashboard and nothing else. A ticket is signed with its token's digest. It
therefore needs no storage, stays valid across restarts and takeovers, and ends with the token.
Whoever can read the database can make one, so a ticket alone never lets its holder act.
"""

from __future__ import annotations

import base64
import hmac
import re

from dispatcher.api.errors import Unauthenticated
from dispatcher.server import Server
from dispatcher.store.queries.tokens import Token

EXPIRED = "the link or the session has expired, or its token was revoked; sign in with a token"

# A ticket shows this many of the digest's 64 digits. The rest stay secret, as the digest is the signing key.
_FINGERPRINT = 12
_TICKET = re.compile(rf"([0-9a-f]{{{_FINGERPRINT}}})\.([0-9]{{1,12}})\.[\w-]{{24}}", re.ASCII)


def make_ticket(token: Token, until: float) -> str:
    payload = f"{token.digest[:_FINGERPRINT]}.{int(until)}"
    signature = hmac.digest(token.digest.encode(), f"dashboard {payload}".encode(), "sha256")[:18]
    return f"{payload}.{base64.urlsafe_b64encode(signature).decode()}"


async def read_ticket(server: Server, text: str, renewed_until: float = 0) -> tuple[Token, float]:
    """Returns a valid ticket's token, and the time at which the ticket expires."""
    match = _TICKET.fullmatch(text)
    if not match or (until := max(int(match[2]), renewed_until)) < server.leader.clock.now():
        raise Unauthenticated(EXPIRED)
    token = await server.tokens.by_fingerprint(match[1])
    if token is None or not hmac.compare_digest(text, make_ticket(token, int(match[2]))):
        raise Unauthenticated(EXPIRED)
    return token, until
