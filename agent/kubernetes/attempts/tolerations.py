"""Adds tolerations to those of a pod."""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from dispatcher.formats.parsing.raw import Json
from dispatcher.model.nodes import Toleration


def with_tolerations(own: Sequence[Json], added: Iterable[Toleration]) -> list[Json]:
    """The pod's own are kept as written, since they may have other fields, such as tolerationSeconds."""
    return [*own, *(each for each in map(_toleration, added) if each not in own)]


def _toleration(toleration: Toleration) -> Json:
    fields = {"key": toleration.key, "value": toleration.value, "effect": toleration.effect}
    operator = "Exists" if toleration.value is None else "Equal"
    return {"operator": operator, **{key: value for key, value in fields.items() if value}}
