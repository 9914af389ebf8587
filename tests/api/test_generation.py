import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def generate(*flags):
    command = [sys.executable, ROOT / "scripts/generate_api.py", *flags]
    return subprocess.run(command, capture_output=True, text=True, check=False)


def test_the_generated_code_is_fresh():
    done = generate("--check")
    assert done.returncode == 0, done.stderr


def test_the_check_finds_a_changed_proto_and_a_leftover_file(tmp_path):
    for folder in ("proto", "dispatcher/api/v1"):
        shutil.copytree(ROOT / folder, tmp_path / folder)
    with (tmp_path / "proto/dispatcher/api/v1/tokens.proto").open("a") as proto:
        proto.write("message Added {}\n")
    leftover = tmp_path / "dispatcher/api/v1/old_pb2.py"
    leftover.touch()
    done = generate("--check", "--root", tmp_path)
    assert done.returncode == 1
    assert "old_pb2.py, tokens_pb2.py" in done.stderr
    assert leftover.exists()
