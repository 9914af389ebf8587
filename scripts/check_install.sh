#!/usr/bin/env bash
# Installs the product as users do, from a wheel and from a git URL, and runs a job outside the checkout.
# The wheel is tried on the oldest Python that we support, and the git URL on the newest one that is here.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
uv="$root/.venv/bin/uv"
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
cd "$work"

newest=$root/.venv/bin/python
for version in 3.12 3.13 3.14; do
  for python in "$(command -v "python$version" || true)" "${PYENV_ROOT:-$HOME/.pyenv}/versions/$version".*/bin/python; do
    if "$python" -c '' 2> /dev/null; then newest=$python; fi
  done
done

try() (
  name=$1 python=$2 source=$3
  "$uv" venv --quiet --python "$python" "$name"
  "$uv" pip install --quiet --python "$name/bin/python" "$source"
  export PATH=$work/$name/bin:$PATH DISPATCHER_HOME=$work/$name/home
  coproc up { exec dispatcher up --listen 127.0.0.1:0 --web 127.0.0.1:0 -o json; }
  # shellcheck disable=SC2064 # the shell forgets up_PID when it exits
  trap "kill $up_PID; wait $up_PID" EXIT
  read -r ready <&"${up[0]}"
  DISPATCHER_ADDRESS=$(python -c 'import json, sys; print(json.loads(sys.argv[1])["address"])' "$ready")
  export DISPATCHER_ADDRESS
  echo '{name: hello, podSets: [{name: main, command: [echo, hello]}]}' | dispatcher submit - --wait
  dispatcher simulate "$root/examples/scenario.yaml" --until 1h --report "$name.html" > /dev/null
  dispatcher-agent --version
  echo "It installs from a $name on $(python --version)."
)

"$uv" build --quiet --out-dir dist "$root"  # the wheel is built from the source archive
try wheel "$root/.venv/bin/python" dist/*.whl
try git-url "$newest" "git+file://$root"
