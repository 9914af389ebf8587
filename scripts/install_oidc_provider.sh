#!/bin/sh
# Installs Node.js from conda-forge, and node-oidc-provider from npm, into .tools/ for the tests of sign-on.
set -eu

cd "$(dirname "$0")/.."
folder=$PWD/.tools/oidc-provider
wanted='oidc-provider@9.16.1'
[ "$(cat "$folder/.ready" 2> /dev/null)" = "$wanted" ] && exit

micromamba create --quiet --yes --prefix "$folder" --channel conda-forge 'nodejs=22'
PATH=$folder/bin:$PATH npm install --silent --ignore-scripts --prefix "$folder" "$wanted"
echo "$wanted" > "$folder/.ready"
