"""Amounts of resources: integers, in millicores for `cpu` and whole units for all else."""

from __future__ import annotations

from collections.abc import ItemsView, Iterable, Iterator, Mapping
from typing import Annotated

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
GPU = "nvidia.com/gpu"
SHARED_GPU = "nvidia.com/gpu.shared"  # A share of a GPU's time.
# Devices of these DRA classes count as the resources under which device plugins offer the same GPUs.
GPU_CLASSES = {"gpu.nvidia.com": GPU, "gpu.amd.com": "amd.com/gpu"}
DEVICE_CLASS = "deviceclass.resource.kubernetes.io/"  # Kubernetes names any class's resource with this.

# Any container may ask for these, with no limit and no claim. So a queue's defaults for them reach templates.
CONTAINER_RESOURCES = (CPU, MEMORY, "ephemeral-storage")

MAX_AMOUNT = 2**50  # Small enough that the sum over a cluster's nodes fits in 64 bits.

# The annotation tells these from other mappings to integers, since files write them as `500m` or `4Gi`.
Amounts = Annotated[Mapping[str, int], "amounts of resources"]
# Upper limits. A resource that is absent is unlimited, so a zero must be kept. `Resources` would drop it.
Capability = Annotated[Mapping[str, int], "upper limits on resources"]


class Resources(Mapping[str, int]):
    """Immutable and hashable amounts. An absent resource is zero, so zeros are not kept."""

    __slots__ = ("_amounts", "_hash")

    def __init__(self, amounts: Amounts | None = None) -> None:
        self._amounts = {name: amount for name, amount in sorted((amounts or {}).items()) if amount}
        self._hash = hash(tuple(self._amounts.items()))

    @staticmethod
    def total(parts: Iterable[tuple[Amounts, int]]) -> Resources:
        """The sum of each part's amounts times its count."""
        total: dict[str, int] = {}
        for amounts, count in parts:
            for name, amount in amounts.items():
                total[name] = total.get(name, 0) + amount * count
        return Resources(total)

    def __getitem__(self, name: str) -> int:
        return self._amounts.get(name, 0)

    def __contains__(self, name: object) -> bool:
        return name in self._amounts

    def __iter__(self) -> Iterator[str]:
        return iter(self._amounts)

    def __len__(self) -> int:
        return len(self._amounts)

    def items(self) -> ItemsView[str, int]:
        return self._amounts.items()  # The view that `Mapping` provides is several times slower.

    def get(self, name: str, default: int = 0, /) -> int:  # type: ignore[override]
        return self._amounts.get(name, default)

    def __hash__(self) -> int:
        return self._hash

    def __reduce__(self) -> tuple[type[Resources], tuple[Amounts]]:
        return Resources, (self._amounts,)  # The hash of a string differs from process to process.

    def __eq__(self, other: object) -> bool:
        return self._amounts == (other._amounts if isinstance(other, Resources) else other)

    def __repr__(self) -> str:
        return f"Resources({self._amounts})"

    def __add__(self, other: Amounts) -> Resources:
        return Resources.total([(self, 1), (other, 1)])

    def __mul__(self, count: int) -> Resources:
        return Resources.total([(self, count)])

    def less(self, other: Amounts) -> Resources:
        """What is left after `other`, never below zero."""
        return Resources({name: max(0, amount - other.get(name, 0)) for name, amount in self.items()})

    def fits_in(self, offer: Amounts) -> bool:
        return all(amount <= offer.get(name, 0) for name, amount in self.items())


NOTHING = Resources()


def finite_limits(capability: Capability) -> dict[str, int]:
    """Leaves out each limit above `MAX_AMOUNT`, such as `1E`, which is how people write "no limit"."""
    return {resource: most for resource, most in capability.items() if most <= MAX_AMOUNT}


def device_resource(device_class: str) -> str:
    return GPU_CLASSES.get(device_class) or DEVICE_CLASS + device_class


def counts_bytes(resource: str) -> bool:
    return resource in (MEMORY, "ephemeral-storage") or resource.startswith("hugepages-")


def format_amount(resource: str, amount: int) -> str:
    """An amount as people write it: `1.5` CPUs, `32Gi` of memory. Bytes are rounded to two places."""
    if resource == CPU:
        return f"{amount // 1000}.{amount % 1000:03d}".rstrip("0").rstrip(".")
    if counts_bytes(resource):
        for power, suffix in zip(range(50, 0, -10), ("Pi", "Ti", "Gi", "Mi", "Ki"), strict=True):
            if amount >= 2**power:
                return f"{amount / 2**power:.2f}".rstrip("0").rstrip(".") + suffix
    return str(amount)


def format_amounts(amounts: Amounts) -> str:
    return ", ".join(f"{name} {format_amount(name, amount)}" for name, amount in amounts.items())
