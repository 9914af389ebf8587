"""Creating, authenticating and revoking tokens."""

from __future__ import annotations

import secrets
from collections.abc import Callable, Iterable
from dataclasses import replace

from dispatcher.api.errors import Unauthenticated
from dispatcher.api.views import Scope
from dispatcher.model import limits
from dispatcher.model.checks import check_duration, check_name, check_range
from dispatcher.model.decisions import SYSTEM
from dispatcher.model.errors import Invalid
from dispatcher.server.leader.leader import Leader
from dispatcher.server.runtime.shielding import run_shielded
from dispatcher.store.queries.tokens import Token, add_token, digest_of, find_token, list_tokens, remove_token

REVOKED = "the token is unknown or revoked; set DISPATCHER_TOKEN to one from `dispatcher token create`"
EXPIRED = "the token has expired; set DISPATCHER_TOKEN to a new one from `dispatcher token create`"


def new_token(name: str, scope: Scope, now: float, expires: float | None = None) -> tuple[Token, str]:
    """Returns a token, which is not yet stored, and its secret."""
    check_name("name", name)
    if name == SYSTEM:
        raise Invalid("name", f"the audit uses {SYSTEM!r} for the dispatcher itself; choose another name")
    check_duration("expires", expires, zero=False)
    if scope.read_only and scope.cluster:
        raise Invalid("scope.readOnly", "cannot go with a cluster, since an agent must report; give only one")
    if scope.read_only and not scope.queues:
        scope = replace(scope, admin=True)
    if [scope.admin, bool(scope.queues), bool(scope.cluster)].count(True) != 1:
        raise Invalid("scope", "give exactly one of admin, queues and cluster")
    check_range("scope.queues", len(scope.queues), 0, limits.MAX_ENTRIES)
    for index, queue in enumerate(scope.queues):
        check_name(f"scope.queues[{index}]", queue)
    if scope.cluster:
        check_name("scope.cluster", scope.cluster)
    secret = f"dsp_{secrets.token_urlsafe(32)}"
    expires_at = None if expires is None else now + expires
    return Token(name, scope, created_at=now, expires_at=expires_at, digest=digest_of(secret)), secret


class Tokens:
    """Caches the tokens that have been used. That is safe because only the leader revokes tokens."""

    def __init__(self, leader: Leader) -> None:
        self.on_revoke: list[Callable[[Token], None]] = []
        self._leader = leader
        self._cache: dict[str, Token] = {}  # by digest
        self._temporary: dict[str, Token] = {}
        # Digests of revoked tokens. A lookup that began before the revocation may still find the token.
        self._revoked: set[str] = set()
        leader.on_reset.append(lambda refusal: self._drop_cache())

    def _drop_cache(self) -> None:
        """Another leader may have revoked a token, and so may a commit that seemed to fail.

        The cache is replaced and not cleared, so that a lookup which is under way fills only the old one.
        """
        self._cache = {}

    async def authenticate(self, secret: str) -> Token:
        digest, cache = digest_of(secret), self._cache
        token = cache.get(digest) or self._temporary.get(digest)
        if token is None:
            token = await self._leader.storage.read(find_token, digest)
            if token is None:
                raise Unauthenticated(REVOKED)
            cache[digest] = token
        self.check_valid(token)
        return token

    async def by_fingerprint(self, fingerprint: str) -> Token | None:
        """Finds the valid token whose digest starts with this text. It does not authenticate anyone."""
        cache = self._cache
        token = _starting_with(fingerprint, cache.values())
        if token := token or _starting_with(fingerprint, await self._leader.storage.read(list_tokens)):
            cache[token.digest] = token
        if token is None or token.digest in self._revoked or token.has_expired(self._leader.clock.now()):
            return None
        return token

    def check_valid(self, token: Token) -> None:
        if token.digest in self._revoked:
            raise Unauthenticated(REVOKED)
        if token.has_expired(self._leader.clock.now()):
            raise Unauthenticated(EXPIRED)

    async def create(self, name: str, scope: Scope, expires: float | None, actor: str) -> tuple[Token, str]:
        token, secret = new_token(name, scope, self._leader.clock.now(), expires)
        await self._leader.write(lambda connection: add_token(connection, token, actor))
        return token, secret

    def create_temporary(self, cluster: str) -> str:
        token, secret = new_token("local-agent", Scope(cluster=cluster), self._leader.clock.now())
        self._temporary[token.digest] = token
        return secret

    def end_temporary(self, cluster: str) -> None:
        """Ends a deleted cluster's tokens, so that an agent which was starting cannot register it again."""
        self._temporary = {key: t for key, t in self._temporary.items() if t.scope.cluster != cluster}

    async def revoke(self, name: str, actor: str) -> None:
        # Shielded, because otherwise a hang-up could leave a committed revocation without effect.
        await run_shielded(self._revoke(name, actor))

    async def _revoke(self, name: str, actor: str) -> None:
        now = self._leader.clock.now()
        token = await self._leader.write(
            lambda connection: remove_token(connection, name, actor=actor, now=now)
        )
        self._revoked.add(token.digest)
        for listener in self.on_revoke:
            listener(token)


def _starting_with(fingerprint: str, tokens: Iterable[Token]) -> Token | None:
    return next((token for token in tokens if token.digest.startswith(fingerprint)), None)
