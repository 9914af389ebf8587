"""Checks that the secrets which jobs name exist, when the jobs are submitted or rerun."""

from __future__ import annotations

from collections.abc import Mapping, Sequence

from dispatcher.model.errors import Invalid
from dispatcher.model.secrets import MAX_SECRET_BYTES_IN_JOB
from dispatcher.model.specs import JobSpec
from dispatcher.server.leader.leader import Leader
from dispatcher.store.queries.secrets import secret_sizes


async def check_named_secrets(leader: Leader, owner: str, specs: Sequence[JobSpec]) -> None:
    if not any(spec.secrets for spec in specs):
        return
    sizes, checked = await leader.storage.read(secret_sizes, owner), set()
    for index, spec in enumerate(specs):
        if spec.secrets not in checked:
            checked.add(spec.secrets)
            try:
                check_secrets_exist(spec.secrets, sizes)
            except Invalid as fault:
                raise fault.within(f"jobs[{index}]") from None


def check_secrets_exist(names: Sequence[str], sizes: Mapping[str, int]) -> None:
    """`sizes` has all the secrets of the job's owner."""
    for position, name in enumerate(names):
        if name not in sizes:
            raise Invalid(
                f"secrets[{position}]",
                f"you have no secret {name}; set it with `dispatcher secret set {name}`",
            )
    if sum(sizes[name] for name in names) > MAX_SECRET_BYTES_IN_JOB:
        raise Invalid(
            "secrets", f"together take more than the limit of {MAX_SECRET_BYTES_IN_JOB:,} bytes; name fewer"
        )
