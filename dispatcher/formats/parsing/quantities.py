"""Kubernetes quantities, read exactly and rounded up to the model's integers."""

from __future__ import annotations

import math
import re
from fractions import Fraction
from functools import lru_cache

from dispatcher.formats.parsing.scalars import described
from dispatcher.model.checks import quoted
from dispatcher.model.errors import Invalid
from dispatcher.model.resources import CPU, GPU, MAX_AMOUNT, MEMORY, counts_bytes, format_amount

_NUMBER = r"[+-]?(?:[0-9]{1,40}(?:\.[0-9]{0,40})?|\.[0-9]{1,40})"
_QUANTITY = re.compile(rf"({_NUMBER}(?:[eE][+-]?[0-9]{{1,3}})?)([KMGTPE]i|[numkMGTPE])?")
_MISSPELT_UNIT = re.compile(rf"({_NUMBER}) *([kmgtp])(i?)b?", re.IGNORECASE | re.ASCII)
_SCALES: dict[str | None, Fraction] = {
    None: Fraction(1),
    **{letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", start=1)},
    **{letter: Fraction(1000**power) for power, letter in enumerate("kMGTPE", start=1)},
    **{f"{letter}i": Fraction(1024**power) for power, letter in enumerate("KMGTPE", start=1)},
}
LIKELY_MEANT = {"cpus": CPU, "cores": CPU, "mem": MEMORY, "ram": MEMORY, "gpu": GPU, "gpus": GPU}


def parse_quantity(resource: str, value: object) -> int:
    """Parses a quantity into millicores for `cpu`, and into whole units for any other resource."""
    amount = parse_limit(resource, value)
    if amount > MAX_AMOUNT:
        most = format_amount(resource, MAX_AMOUNT)
        raise Invalid("", f"{quoted(str(value))} is too large; the limit is {most}")
    return amount


def parse_limit(resource: str, value: object) -> int:
    """Parses a quantity of any size, as a capability may have."""
    if isinstance(value, bool) or not isinstance(value, str | int | float):
        raise Invalid("", f"must be a quantity such as {_examples(resource)}, not {described(value)}")
    return _amount(resource, str(value))


def parse_number(value: object) -> float:
    """Parses a quantity that counts no resource, such as a weight of `750m`."""
    parse_quantity(CPU, value)  # This refuses what is negative, too large or no quantity.
    return float(_exact("", str(value)))


def warning_about(resource: str, value: object) -> str | None:
    """Why a valid request is probably not what its writer meant."""
    return _warning(resource, str(value))


@lru_cache(maxsize=4096)
def _amount(resource: str, text: str) -> int:
    exact = _exact(resource, text)
    if exact < 0:
        raise Invalid("", f"{quoted(text)} is negative; ask for 0 or more")
    return math.ceil(exact)


@lru_cache(maxsize=4096)
def _warning(resource: str, text: str) -> str | None:
    exact = _exact(resource, text)
    if meant := LIKELY_MEANT.get(resource.lower()):
        return f"only nodes that list {quoted(resource)} can run this; did you mean {meant!r}?"
    if counts_bytes(resource) and exact and text.endswith("m"):
        return f"{text} means thousandths of a byte; did you mean {text[:-1]}Mi?"
    if resource == MEMORY and 0 < exact <= 1024 and text[-1].isdigit():
        return f"{text} means bytes; did you mean {text}Mi or {text}Gi?"
    if resource != CPU and not counts_bytes(resource) and exact.denominator != 1:
        return f"{text} is rounded up to {math.ceil(exact)}, since only whole units are given out"
    return None


def _exact(resource: str, text: str) -> Fraction:
    if match := _QUANTITY.fullmatch(text.strip()):
        return Fraction(match[1]) * _SCALES[match[2]] * (1000 if resource == CPU else 1)
    cure = f"write one such as {_examples(resource)}"
    if resource != CPU and (match := _MISSPELT_UNIT.fullmatch(text.strip())):
        binary = f"{match[1]}{match[2].upper()}i"
        decimal = binary[:-1].replace("K", "k")
        cure = f"write {binary}" if match[3] else f"write {decimal} (powers of 1000) or {binary} (of 1024)"
    raise Invalid("", f"{quoted(text)} is not a quantity; {cure}")


def _examples(resource: str) -> str:
    if resource == CPU:
        return "2, 0.5 or 500m"
    return "512Mi, 32Gi or 1G" if counts_bytes(resource) else "1 or 8"
