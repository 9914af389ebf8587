#!/usr/bin/env bash
# Runs the core of the test suite with each dependency at the lowest version that pyproject.toml allows.
set -euo pipefail
cd "$(dirname "$0")/.."
uv=.venv/bin/uv
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
python=$work/venv/bin/python

"$uv" venv --quiet --python .venv/bin/python "$work/venv"
"$uv" pip install --quiet --python "$python" --resolution lowest-direct --requirements pyproject.toml
# The floors are then pinned. That fails if one of them cannot be installed, and so would go untested.
"$python" - > "$work/floors.txt" <<'PYTHON'
import pathlib, tomllib
for dependency in tomllib.loads(pathlib.Path("pyproject.toml").read_text())["project"]["dependencies"]:
    print(dependency.replace(">=", "=="))
PYTHON
grep -E '^(aiosmtpd|hypothesis|pytest[a-z-]*|pyte|trustme)==' constraints.txt > "$work/tools.txt"
"$uv" pip install --quiet --python "$python" --editable . grpcio-tools urllib3 \
  --requirements "$work/floors.txt" --requirements "$work/tools.txt"

# Between them these use every dependency, against real servers.
"$python" -m pytest --quiet --numprocesses 2 --dist loadgroup \
  tests/model tests/formats tests/api tests/store tests/client \
  tests/scheduling/placement tests/scheduling/preemption/test_preemption.py tests/scheduling/quota \
  tests/server/auth/test_sign_on.py tests/server/jobs tests/server/services \
  tests/web/test_metrics.py tests/web/test_pages.py \
  tests/cli/test_root.py tests/cli/output tests/cli/commands/test_jobs.py tests/end_to_end/test_jobs.py \
  tests/files/test_uploads.py tests/server/notifications/test_delivery.py \
  tests/agent/kubernetes/api tests/agent/kubernetes/logs tests/deploy/test_certificates.py \
  --ignore tests/api/test_generation.py --ignore tests/formats/test_any_input.py
