"""Random ids for jobs and attempts, in lower case and without letters that look like digits."""

from __future__ import annotations

import secrets
from collections.abc import Iterator

_LETTER_OF_BYTE = b"0123456789abcdefghjkmnpqrstvwxyz" * 8


def new_job_ids(count: int) -> Iterator[str]:
    """They come from one request to the system, since each request releases the GIL."""
    letters = _letters(12 * count)
    return (f"j-{letters[start : start + 12]}" for start in range(0, len(letters), 12))


def new_attempt_id() -> str:
    return f"a-{_letters(16)}"


def _letters(count: int) -> str:
    return secrets.token_bytes(count).translate(_LETTER_OF_BYTE).decode()
