#!/usr/bin/env bash
# Usage: build_image.sh NAME ARCHIVE
# Builds deploy/Dockerfile with buildah, and saves the image as `docker save` would. It needs root, on Debian.
# The base is a minimal Debian with Python, made here so that no image registry is needed. To build on another,
# name it: BASE=docker.io/library/python:3.11-slim.
set -euo pipefail
root=$(cd "$(dirname "$0")/.." && pwd)
name=$1 archive=$2

"$root/scripts/install_debian.sh" buildah debootstrap

work=$(mktemp -d)
trap 'rm -rf --one-file-system "$work"' EXIT
# Each command's mounts end with it.
isolated() { unshare --mount "$@"; }
build() { isolated buildah --root "$work/store" --runroot "$work/run" --storage-driver vfs "$@"; }

if [ -z "${BASE:-}" ]; then
  base=$root/.tools/debian.tar
  if [ ! -e "$base" ]; then
    echo "Making a base image, once."
    isolated debootstrap --variant=minbase --include=python3-venv,python-is-python3,ca-certificates \
      bookworm "$work/debian" > /dev/null
    rm "$work"/debian/var/cache/apt/archives/*.deb
    # pip trusts what this machine trusts, which matters behind a proxy.
    cp /etc/ssl/certs/ca-certificates.crt "$work/debian/etc/ssl/certs/"
    printf '[global]\ncert = /etc/ssl/certs/ca-certificates.crt\n' > "$work/debian/etc/pip.conf"
    mkdir -p "$root/.tools"
    tar --create --file "$base.part" --directory "$work/debian" --exclude './dev/*' .
    mv "$base.part" "$base"
  fi
  BASE=localhost/debian-python
  container=$(build from scratch)
  build add --quiet "$container" "$base" /
  build config --env PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin "$container"
  build commit --quiet --rm "$container" "$BASE" > /dev/null
fi

build build --isolation chroot --build-arg "BASE=$BASE" --file "$root/deploy/Dockerfile" --tag "$name" "$root"
rm -f "$archive"
build push --quiet "$name" "docker-archive:$archive:$name"
