"""Every pod sends rank 0 a number, and gets back the sum."""

import os
import socket
import time

RANK, WORLD_SIZE = int(os.environ["RANK"]), int(os.environ["WORLD_SIZE"])
MASTER = os.environ["MASTER_ADDR"], int(os.environ["MASTER_PORT"])


def gather(number: int) -> int:
    with socket.create_server(MASTER) as server:
        peers = [server.accept()[0] for _ in range(WORLD_SIZE - 1)]
    total = number + sum(int(peer.recv(64)) for peer in peers)
    for peer in peers:
        with peer:
            peer.sendall(b"%d" % total)
    return total


def contribute(number: int) -> int:
    while True:
        try:
            with socket.create_connection(MASTER) as master:
                master.sendall(b"%d" % number)
                return int(master.recv(64))
        except ConnectionRefusedError:  # Rank 0 is not listening yet.
            time.sleep(0.05)


total = (contribute if RANK else gather)(RANK + 1)
print(f"rank {RANK} of {WORLD_SIZE}, with GPUs {os.environ['CUDA_VISIBLE_DEVICES']}: the sum is {total}")
