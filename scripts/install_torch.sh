#!/usr/bin/env bash
# Installs PyTorch into a virtual environment of its own in .tools/, for the tests that run a real torchrun.
set -euo pipefail
cd "$(dirname "$0")/.."

folder=.tools/torch
if [ ! -x "$folder/bin/torchrun" ]; then
  "${PYTHON:-python3}" -m venv "$folder"
  "$folder/bin/python" -m pip install --quiet torch==2.13.0
fi
