"""Checks at submission that the secrets which jobs name exist."""

from __future__ import annotations

from collections.abc import Sequence

from dispatcher.model.errors import Invalid
from dispatcher.model.secrets import MAX_SECRET_BYTES_IN_JOB
from dispatcher.model.specs import JobSpec
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.secrets import secret_sizes


async def check_named_secrets(leader: Leader, owner: str, specs: Sequence[JobSpec]) -> None:
    first = {spec.secrets: index for index, spec in reversed(list(enumerate(specs))) if spec.secrets}
    sizes = await leader.storage.read(secret_sizes, owner) if first else {}
    for names, index in sorted(first.items(), key=lambda item: item[1]):
        for position, name in enumerate(names):
            if name not in sizes:
                raise Invalid(
                    f"jobs[{index}].secrets[{position}]",
                    f"you have no secret {name}; set it with `dispatcher secret set {name}`",
                )
        if sum(sizes[name] for name in names) > MAX_SECRET_BYTES_IN_JOB:
            raise Invalid(
                f"jobs[{index}].secrets",
                f"together take more than the limit of {MAX_SECRET_BYTES_IN_JOB:,} bytes; name fewer",
            )
