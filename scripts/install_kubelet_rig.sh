#!/bin/sh
# Installs what a real kubelet needs (containerd, runc, the CNI plugins, CoreDNS, and busybox for an image) in
# .tools/node. The kubelet itself comes with the control plane.
set -eu

root="$(cd "$(dirname "$0")/.." && pwd)"
prefix=$root/.tools/node

if [ ! -x "$prefix/bin/coredns" ]; then
    rm -rf "$prefix"  # what an interrupted installation left
    micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge 'coredns>=1.8.4'
fi
"$root/scripts/unpack_debian.sh" "$prefix" containerd runc containernetworking-plugins busybox-static
"$root/scripts/install_debian.sh" iproute2 libseccomp2
