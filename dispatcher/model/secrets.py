"""Secrets: values that belong to one owner, and reach that owner's pods as variables."""

from __future__ import annotations

import re
from dataclasses import dataclass

from dispatcher.model.errors import Invalid
from dispatcher.model.states import Reason

MAX_SECRET_BYTES = 64 * 2**10
MAX_SECRETS_OF_OWNER = 1_000
MAX_SECRETS_IN_JOB = 100
MAX_SECRET_BYTES_IN_JOB = 512 * 2**10  # They share one Kubernetes Secret, which holds 1 MiB.

SECRET_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]{0,127}")
# On Kubernetes, an attempt's secrets are in a Secret whose name starts with this.
KUBERNETES_SECRET_PREFIX = "multicluster-dispatcher-secrets-"


@dataclass(frozen=True, slots=True)
class SecretSummary:
    """All that anyone is ever shown of a secret."""

    name: str
    set_at: float


@dataclass(frozen=True, slots=True)
class Withheld:
    """Why an assignment lacks its job's secrets. Its agent then starts no pod that would need them."""

    reason: Reason  # Invalid if a secret was deleted, and TemporaryRefusal if the server's key is wrong.
    message: str


def check_secret_name(field: str, name: str) -> None:
    # The error does not quote the name, in case the caller gave the value by mistake.
    if not SECRET_NAME.fullmatch(name):
        raise Invalid(
            field,
            "a secret is named as its variable, with up to 128 letters, digits and '_', and no digit first; "
            "give the name alone, without its value",
        )
    if name.startswith("DISPATCHER_"):
        raise Invalid(
            field, "the dispatcher sets the variables that start with DISPATCHER_; choose another name"
        )


def check_secret_value(value: str) -> None:
    if not value:
        raise Invalid("value", "is empty")
    if re.search(r"[\0\ud800-\udfff]", value):
        raise Invalid("value", "is not text that a variable can hold; encode it first, as with base64")
    if len(value.encode()) > MAX_SECRET_BYTES:
        raise Invalid("value", f"is longer than the limit of {MAX_SECRET_BYTES:,} bytes")
