"""`--share-gpu`: offers a GPU as several shares, as Kubernetes' time-slicing does."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import replace

from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.nodes import SHARES_LABEL, Node
from dispatcher.model.resources import GPU, SHARED_GPU

_FLAG = "--share-gpu"
_MOST_SHARES = 256


def read_shares(arguments: Iterable[str]) -> dict[str, int]:
    """Returns the number of shares of each GPU, from words of the form INDEX:N."""
    shares = {}
    for argument in arguments:
        found = re.fullmatch(r"([\w./-]+):([0-9]{1,9})", argument.strip())
        if not found or not 2 <= int(found[2]) <= _MOST_SHARES:
            raise Invalid(
                _FLAG, f"{quoted(argument)} is not INDEX:N with N from 2 to {_MOST_SHARES}, as 0:4 is"
            )
        if found[1] in shares:
            raise Invalid(_FLAG, f"GPU {found[1]} is given twice; remove one")
        shares[found[1]] = int(found[2])
    return shares


def with_shares(
    nodes: Sequence[Node], node_of: Mapping[str, str], shares: Mapping[str, int]
) -> Iterator[Node]:
    """Yields the nodes, with shares in place of each shared GPU. `node_of` names each GPU's node."""
    if unknown := shares.keys() - node_of.keys():
        offered = ", ".join(list(node_of)[:16]) or "none"
        raise Invalid(_FLAG, f"this agent has no GPU {min(unknown)}; it has {offered}")
    for node in nodes:
        own = {index: number for index, number in shares.items() if node_of[index] == node.name}
        yield replace(
            node,
            allocatable=node.allocatable.less({GPU: len(own)}) + {SHARED_GPU: sum(own.values())},
            labels={**node.labels, **{SHARES_LABEL + index: str(number) for index, number in own.items()}},
        )
