import pytest

from agent.rendezvous import rendezvous_variables
from dispatcher.model.resources import Resources


@pytest.mark.parametrize(
    ("requests", "processes"),
    [({"cpu": 8000}, "1"), ({"nvidia.com/gpu": 4, "rdma/hca": 1}, "4"), ({"aliyun.com/gpu-mem": 16}, "1")],
)
def test_torchrun_starts_a_process_for_each_gpu(requests, processes):
    variables = rendezvous_variables(3, 4, "rank-0", 29500, Resources(requests))
    assert (variables["PET_NPROC_PER_NODE"], variables["LOCAL_RANK"]) == (processes, "0")
