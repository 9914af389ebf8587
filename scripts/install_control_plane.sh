#!/bin/sh
# Installs what the Kubernetes tests and demo run (etcd, the control plane, kubectl and helm) in .tools/kubernetes.
set -eu

prefix="$(cd "$(dirname "$0")/.." && pwd)/.tools/kubernetes"

missing=
for program in etcd kube-apiserver kube-scheduler kube-controller-manager kubectl helm; do
    [ -x "$prefix/bin/$program" ] || missing=yes
done
if [ -z "$missing" ]; then
    echo "The control plane's programs are already in $prefix/bin."
    exit 0
fi

if ! command -v micromamba >/dev/null; then
    echo "This script needs micromamba on PATH. Install it, or put etcd, kube-apiserver, kube-scheduler," >&2
    echo "kube-controller-manager, kubectl and helm on PATH yourself." >&2
    exit 1
fi

rm -rf "$prefix"  # what an interrupted installation left
micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    'etcd>=3.4' 'kubernetes-server=1.34' 'kubernetes-client=1.34' 'kubernetes-helm>=3.14'
echo "Installed the control plane's programs in $prefix/bin."
