"""Encrypts and decrypts secrets with the server's key, and makes sure that it is the right key."""

from __future__ import annotations

import asyncio
import json
import logging
import os
from collections.abc import Collection, Mapping
from contextlib import suppress

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from sqlalchemy import Connection

from dispatcher.api.errors import Unavailable
from dispatcher.model.errors import Conflict
from dispatcher.model.owners import short_name
from dispatcher.model.secrets import Withheld, check_secret_name, check_secret_value
from dispatcher.model.states import Reason
from dispatcher.model.wording import counted
from dispatcher.server.auth.access import Caller
from dispatcher.server.auth.keys import ServerKey, keep_key, read_key
from dispatcher.server.leader.leader import Leader
from dispatcher.server.runtime.config import ServerConfig
from dispatcher.store.connection.database import Database
from dispatcher.store.queries.secrets import Encrypted, put_secret, read_secrets, secrets_by_key

log = logging.getLogger(__name__)

_NONCE_BYTES = 12
_WATCH_SECONDS = 10
_WRONG_KEY = "the dispatcher lacks the key that its secrets were encrypted with; ask an admin to read its log"

Wanted = tuple[str, tuple[str, ...]]  # An owner, and the names of some of their secrets.


def open_key(config: ServerConfig, database: Database) -> ServerKey:
    """Returns the server's key, and makes one if there is none and no secret depends on an earlier one."""
    key, stored = read_key(config.key_path), database.read(secrets_by_key)
    if database.taken:  # Otherwise another dispatcher leads, which may well have that key.
        stored.pop(config.forget_key, None)
    if problem := _mismatch(config, key, stored):
        raise Conflict(problem)
    return key or keep_key(config.key_path, ServerKey())


def _mismatch(config: ServerConfig, key: ServerKey | None, stored: Mapping[str, int]) -> str:
    other = next((key_id for key_id in stored if key is None or key_id != key.id), None)
    if other is None:
        return ""
    found = "does not exist" if key is None else f"is another key, {key.id}"
    return (
        f"the database has {counted(stored[other], 'secret')} encrypted with the key {other}, but "
        f"{config.key_path} {found}. Copy the key there from the leader or a backup, or name its file with "
        f"--key-file, and start again. If it is lost for good, stop every dispatcher and start one with "
        f"--forget-key {other}, which deletes those secrets"
    )


class Vault:
    def __init__(self, leader: Leader, key: ServerKey) -> None:
        self.wrong_key = False
        self._leader = leader
        self._key = key
        self._key_id = key.id
        self._cipher = AESGCM(key.derive("secrets"))

    async def set(self, caller: Caller, name: str, value: str) -> None:
        check_secret_name("name", name)
        check_secret_value(value)
        nonce, now = os.urandom(_NONCE_BYTES), self._leader.clock.now()
        data = nonce + self._cipher.encrypt(nonce, value.encode(), _binding(caller.owner, name))

        def write(connection: Connection) -> None:
            # With two keys in use, no dispatcher could read all the secrets.
            if secrets_by_key(connection).keys() - {self._key_id}:
                raise Conflict(_WRONG_KEY)
            put_secret(
                connection, caller.owner, name, Encrypted(self._key_id, data), actor=caller.name, now=now
            )

        await self._leader.write(write)

    async def reveal(self, wanted: Collection[Wanted]) -> dict[Wanted, dict[str, str] | Withheld]:
        """For each group of secrets, all of their values by name, or else why there are none."""
        pairs = {(owner, name) for owner, names in wanted for name in names}
        stored = await self._leader.storage.read_for_agents(read_secrets, pairs) if pairs else {}
        values = {pair: self._decrypt(*pair, stored.get(pair)) for pair in pairs}

        def group(owner: str, names: tuple[str, ...]) -> dict[str, str] | Withheld:
            found = {}
            for name in names:
                if isinstance(value := values[owner, name], Withheld):
                    return value
                found[name] = value
            return found

        return {each: group(*each) for each in wanted}

    def _decrypt(self, owner: str, name: str, stored: Encrypted | None) -> str | Withheld:
        if stored and stored.key_id != self._key_id:
            return Withheld(Reason.TEMPORARY, _WRONG_KEY)
        if stored:
            with suppress(InvalidTag, ValueError):
                nonce, data = stored.data[:_NONCE_BYTES], stored.data[_NONCE_BYTES:]
                return self._cipher.decrypt(nonce, data, _binding(owner, name)).decode()
        fault = "is damaged in the database" if stored else "does not exist"
        return Withheld(
            Reason.INVALID,
            f"the secret {name} of {short_name(owner)} {fault}; set it with `dispatcher secret set {name}`",
        )

    async def watch_key(self, config: ServerConfig) -> None:
        """A standby that started before the first secret was set may turn out to have another key."""
        while True:
            await asyncio.sleep(_WATCH_SECONDS)
            with suppress(Unavailable):
                problem = _mismatch(config, self._key, await self._leader.storage.read(secrets_by_key))
                if problem and not self.wrong_key:
                    log.error("%s", problem)
                self.wrong_key = bool(problem)


def _binding(owner: str, name: str) -> bytes:
    """This is authenticated too, so a value that is copied to another owner or name does not decrypt."""
    return json.dumps([owner, name]).encode()
