"""Tickets, which a sign-in link and a session's cookie hold in place of a token.

A token can run commands, and a browser sends its cookies to every port of a host. So a browser gets only
a ticket, which opens the dashboard and nothing else. A ticket is signed with its token's digest. It
therefore needs no storage, stays valid across restarts and takeovers, and ends when the token is revoked.
"""

from __future__ import annotations

import base64
import hmac
import re

from dispatcher.api.addresses import TOKEN_FILE
from dispatcher.api.errors import Unauthenticated
from dispatcher.server import Server
from dispatcher.store.queries.tokens import Token

LINK_SECONDS = 86_400
SESSION_SECONDS = 30 * 86_400  # counted from the last page that was shown

# A ticket shows this many of the digest's 64 digits. The rest stay secret, as the digest is the signing key.
_FINGERPRINT = 12
_TICKET = re.compile(rf"([0-9a-f]{{{_FINGERPRINT}}})\.([0-9]{{1,12}})\.[\w-]{{24}}", re.ASCII)
_INVALID = "the link or the session has expired, or its token was revoked; sign in with a token"


def make_ticket(token: Token, until: float) -> str:
    payload = f"{token.digest[:_FINGERPRINT]}.{int(until)}"
    signature = hmac.digest(token.digest.encode(), f"dashboard {payload}".encode(), "sha256")[:18]
    return f"{payload}.{base64.urlsafe_b64encode(signature).decode()}"


async def token_of_ticket(server: Server, text: str) -> Token:
    if not (match := _TICKET.fullmatch(text)) or int(match[2]) < server.leader.clock.now():
        raise Unauthenticated(_INVALID)
    token = await server.tokens.by_fingerprint(match[1])
    if token is None or not hmac.compare_digest(text, make_ticket(token, int(match[2]))):
        raise Unauthenticated(_INVALID)
    return token


async def sign_in_link(server: Server, address: str) -> str:
    """Returns a link that signs in with the home folder's token, without containing that token."""
    token = await server.tokens.authenticate((server.config.home / TOKEN_FILE).read_text("utf-8-sig").strip())
    scheme = "https" if server.config.tls_cert else "http"
    return f"{scheme}://{address}/sign-in?pass={make_ticket(token, server.leader.clock.now() + LINK_SECONDS)}"
