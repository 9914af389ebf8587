"""The server's key. It is kept outside the database, so reading the database reveals nothing it protects."""

from __future__ import annotations

import codecs
import secrets
from dataclasses import dataclass, field
from pathlib import Path

from cryptography.hazmat.primitives.hashes import SHA256
from cryptography.hazmat.primitives.kdf.hkdf import HKDF

from dispatcher.api.private_files import create_file
from dispatcher.model.errors import Invalid

_MIN_BYTES = 32
_MAX_BYTES = 4096


@dataclass(frozen=True, slots=True)
class ServerKey:
    material: bytes = field(default_factory=lambda: secrets.token_urlsafe(32).encode(), repr=False)

    def derive(self, purpose: str) -> bytes:
        """Returns 32 bytes for one purpose. They say nothing about the key of any other purpose."""
        return HKDF(SHA256(), length=32, salt=None, info=purpose.encode()).derive(self.material)

    @property
    def id(self) -> str:
        """Tells keys apart, and is safe to store and to show."""
        return self.derive("id")[:8].hex()


def read_key(path: Path) -> ServerKey | None:
    """Returns None if there is no such file. What an editor adds around the key does not change it."""
    try:
        with path.open("rb") as file:
            material = file.read(_MAX_BYTES + 1)
    except FileNotFoundError:
        return None
    stripped = material.removeprefix(codecs.BOM_UTF8).strip()
    if len(stripped) < _MIN_BYTES or len(material) > _MAX_BYTES:
        raise Invalid(
            "--key-file",
            f"{path} is not a key, which has {_MIN_BYTES} to {_MAX_BYTES} characters; put the right file "
            "back, or make one with `openssl rand -base64 32`",
        )
    return ServerKey(stripped)


def keep_key(path: Path, key: ServerKey) -> ServerKey:
    """Writes the key unless the file exists, and returns the key that the file then holds."""
    if not path.exists():
        create_file(path, key.material + b"\n")  # A standby with the same home may be quicker.
    return read_key(path) or key
