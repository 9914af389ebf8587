"""Random ids for jobs and attempts, in lower case and without letters that look like digits."""

from __future__ import annotations

import secrets

_LETTER_OF_BYTE = b"0123456789abcdefghjkmnpqrstvwxyz" * 8


def new_job_id() -> str:
    return f"j-{_letters(12)}"


def new_attempt_id() -> str:
    return f"a-{_letters(16)}"


def _letters(count: int) -> str:
    return secrets.token_bytes(count).translate(_LETTER_OF_BYTE).decode()
