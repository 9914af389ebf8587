"""Fits a line with PyTorch's DistributedDataParallel, on GPUs if there are any. Start it with `torchrun`."""

import os
import socket

import torch
from torch import distributed
from torch.nn.parallel import DistributedDataParallel

on_gpu = torch.cuda.is_available()
device = torch.device(f"cuda:{os.environ['LOCAL_RANK']}" if on_gpu else "cpu")
distributed.init_process_group("nccl" if on_gpu else "gloo")
rank, processes = distributed.get_rank(), distributed.get_world_size()

# Each process sees one point of the line y = 3x + 1, so none could find the line alone.
x = torch.tensor([[2 * rank / max(1, processes - 1) - 1]], device=device)
line = torch.nn.Linear(1, 1).to(device)
model = DistributedDataParallel(line)
optimizer = torch.optim.SGD(model.parameters(), lr=0.3)
for _ in range(50):
    optimizer.zero_grad()
    torch.nn.functional.mse_loss(model(x), 3 * x + 1).backward()  # This all-reduces the gradients.
    optimizer.step()

found = f"y = {line.weight.item():.2f}x + {line.bias.item():.2f}"
print(f"process {rank} of {processes}, on {socket.gethostname()}, found {found}\n", end="")
distributed.destroy_process_group()
