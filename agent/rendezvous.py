"""The variables by which a gang's pods find each other, as PyTorch and torchrun read them."""

from __future__ import annotations

from dispatcher.model.flavors import lead_resource
from dispatcher.model.resources import Resources


def rendezvous_variables(
    rank: int, world_size: int, address: str, port: int, requests: Resources
) -> dict[str, str]:
    """A pod is one rank and sees only its own GPUs. To torchrun it is a node, with a process for each GPU."""
    lead = lead_resource(requests)
    return {
        "RANK": str(rank),
        "LOCAL_RANK": "0",
        "WORLD_SIZE": str(world_size),
        "MASTER_ADDR": address,
        "MASTER_PORT": str(port),
        "PET_NODE_RANK": str(rank),
        "PET_NNODES": str(world_size),
        "PET_NPROC_PER_NODE": str(requests[lead] if lead.endswith("/gpu") else 1),
        "PET_MASTER_ADDR": address,
        "PET_MASTER_PORT": str(port),
    }
