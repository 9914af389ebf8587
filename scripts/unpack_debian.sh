#!/bin/sh
# Usage: unpack_debian.sh FOLDER PACKAGE...
# Unpacks Debian's packages in FOLDER, without their dependencies. Installing them would start their services.
set -eu

folder=$1
shift
mkdir -p "$folder"
cd "$folder"
for package; do
    [ -e ".$package.unpacked" ] && continue
    if ! apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"; then
        apt-get update -qq  # the lists of packages were missing or stale
        apt-get download -qq -o APT::Sandbox::User="$(id -un)" "$package"
    fi
    dpkg --extract "$package"_*.deb .
    rm "$package"_*.deb
    touch ".$package.unpacked"
done
