#!/bin/sh
# Installs SeaweedFS, the S3-compatible server that the tests of the file store run, in .tools/seaweedfs.
set -eu

prefix="$(cd "$(dirname "$0")/.." && pwd)/.tools/seaweedfs"

if [ -x "$prefix/bin/weed" ]; then
    echo "SeaweedFS is already in $prefix/bin."
    exit 0
fi

if ! command -v micromamba >/dev/null; then
    echo "This script needs micromamba on PATH. Install it, or put SeaweedFS's weed on PATH yourself." >&2
    exit 1
fi

rm -rf "$prefix"  # what an interrupted installation left
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge seaweedfs
echo "Installed SeaweedFS in $prefix/bin."
