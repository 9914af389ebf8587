"""A stand-in for nvidia-smi with three GPUs, whose failures are worded as the real one's are.

A test writes `gpu-N`, the cells after that GPU's UUID. With `lost` there, any query of it fails.
"""

import os

IDLE, BUSY = "0, 3, 0, 31", "87, 2048, [N/A], 66"

_SCRIPT = """#!/bin/sh
cd "${0%/*}"
gpus="0 1 2"
[ "$3" = -i ] && gpus=$(echo "$4" | tr , ' ')
for gpu in $gpus; do
  [ -e gpu-$gpu ] || { echo "No devices were found"; exit 6; }
  if [ "$(cat gpu-$gpu)" = lost ]; then
    echo "Unable to determine the device handle for GPU 0000:0$gpu:00.0: GPU is lost.  Reboot"
    exit 15
  fi
done
for gpu in $gpus; do
  case "$1" in
    --query-gpu=index,uuid) echo "$gpu, GPU-$gpu$gpu" ;;
    --query-gpu=index,name) echo "$gpu, NVIDIA L4" ;;
    --query-gpu=index,uuid,utilization.gpu,memory.used,*) echo "$gpu, GPU-$gpu$gpu, $(cat gpu-$gpu)" ;;
    --query-compute-apps=*) ;;
    *) exit 2 ;;
  esac
done
"""


class NvidiaSmi:
    def __init__(self, folder):
        self.program = folder / "nvidia-smi"
        self.path = f"{folder}{os.pathsep}{os.environ['PATH']}"
        folder.mkdir()
        self.program.write_text(_SCRIPT)
        self.program.chmod(0o755)
        for gpu in range(3):
            self.set(gpu, IDLE)

    def set(self, gpu, cells):
        draft = self.program.with_name("draft")
        draft.write_text(cells)
        draft.replace(self.program.with_name(f"gpu-{gpu}"))
