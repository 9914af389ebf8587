"""Generates dispatcher/api/v1 from proto/. With --check, only fails if what is there is stale."""

from __future__ import annotations

import argparse
import subprocess
import sys
import sysconfig
import tempfile
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
PACKAGE = Path("dispatcher/api/v1")


def generate(root: Path) -> dict[str, bytes]:
    """Returns the files that the package should contain, by name."""
    plugins = Path(sysconfig.get_path("scripts"))
    with tempfile.TemporaryDirectory() as folder:
        protoc = subprocess.run(
            [
                *(sys.executable, "-m", "grpc_tools.protoc", "--proto_path=proto"),
                *(f"--plugin={plugins}/protoc-gen-{name}" for name in ("mypy", "mypy_grpc")),
                *(f"--{name}_out={folder}" for name in ("python", "grpc_python")),
                *(f"--{name}_out=quiet:{folder}" for name in ("mypy", "mypy_grpc")),
                *sorted(str(path.relative_to(root)) for path in (root / "proto" / PACKAGE).glob("*.proto")),
            ],
            cwd=root,
            check=False,
        )
        if protoc.returncode:
            sys.exit(protoc.returncode)  # protoc has printed the error.
        header = b'"""Generated from proto/ by scripts/generate_api.py. Do not edit."""\n'
        return {"__init__.py": header, **read_files(Path(folder) / PACKAGE)}


def read_files(folder: Path) -> dict[str, bytes]:
    return {path.name: path.read_bytes() for path in folder.glob("*.py*")}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing")
    parser.add_argument("--root", type=Path, default=ROOT, help="the checkout (default: this one)")
    arguments = parser.parse_args()
    folder = arguments.root / PACKAGE
    wanted, present = generate(arguments.root), read_files(folder)
    stale = sorted(name for name in wanted.keys() | present.keys() if wanted.get(name) != present.get(name))
    if stale and arguments.check:
        sys.exit(f"Stale in {PACKAGE}: {', '.join(stale)}. Run scripts/generate_api.py.")
    for name in stale:
        if name in wanted:
            (folder / name).write_bytes(wanted[name])
        else:
            (folder / name).unlink()


if __name__ == "__main__":
    main()
