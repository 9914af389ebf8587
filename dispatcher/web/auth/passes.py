"""Passes, which a session's cookie and a sign-in link hold.

A pass starts with a credential, which says who its holder is and until when. That is all that a pass which
reads needs. A pass that acts also has a signature made with the server's key, which the database does not
hold. Nothing here looks inside the credential, so it may come from any way of signing in.
"""

from __future__ import annotations

import base64
import hmac
from typing import NamedTuple

from dispatcher.server.auth.keys import ServerKey

_SEPARATOR = "~"


class Pass(NamedTuple):
    text: str
    credential: str  # Whoever issued it must still check it.
    acts: bool


class Passes:
    def __init__(self, key: ServerKey) -> None:
        self._key = key.derive("dashboard passes")

    def issue(self, credential: str, *, acts: bool) -> str:
        return f"{credential}{_SEPARATOR}{self._sign('act', credential)}" if acts else credential

    def read(self, text: str) -> Pass:
        """A pass with another key's signature still reads, as on a standby that was not given the key."""
        credential, _, signature = text.partition(_SEPARATOR)
        return Pass(text, credential, acts=_same(signature, self._sign("act", credential)))

    def form_token(self, held: Pass) -> str:
        """What a form must send back. Another site can make a browser post, but cannot read this."""
        return self._sign("form", held.text)

    def is_form_token(self, held: Pass, text: str) -> bool:
        return _same(text, self.form_token(held))

    def renewal(self, held: Pass, until: float) -> str:
        """Extends this one pass, and is worth nothing without it."""
        return f"{int(until)}.{self._sign('renew', f'{int(until)} {held.text}')}"

    def renewed_until(self, held: Pass, renewal: str) -> int:
        until = renewal.partition(".")[0]
        is_time = until.isascii() and until.isdigit() and len(until) <= 12
        return int(until) if is_time and _same(renewal, self.renewal(held, int(until))) else 0

    def _sign(self, purpose: str, text: str) -> str:
        signature = hmac.digest(self._key, f"{purpose} {text}".encode(errors="replace"), "sha256")
        return base64.urlsafe_b64encode(signature[:24]).decode()


def _same(given: str, expected: str) -> bool:
    return given.isascii() and hmac.compare_digest(given, expected)
