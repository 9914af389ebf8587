"""The order in which pages list things."""

from __future__ import annotations

import re
from collections.abc import Iterable

from dispatcher.model.resources import CPU, GPU, MEMORY, PODS, Amounts

_FIRST = (GPU, CPU, MEMORY)


def natural_order(name: str) -> str:
    """Puts `team-9` before `team-10`."""
    return re.sub(r"[0-9]+", lambda digits: digits[0].zfill(20), name)


def shown_resources(amounts: Iterable[Amounts]) -> list[str]:
    """The resources with a non-zero amount, common ones first. `pods` rarely runs out, so is left out."""
    names = {name for each in amounts for name, amount in each.items() if amount} - {PODS}
    return [name for name in _FIRST if name in names] + sorted(names.difference(_FIRST))
