#!/bin/sh
# Builds libmigx, and installs it with its header and its pkg-config and CMake files.
# The installed tree can be moved. With --tiny, the library is for the CPU alone, has no optional
# feature, and is optimised for size.
set -eu

profile=release
features=
if [ "${1-}" = --tiny ]; then
    profile=tiny
    features=--no-default-features
    shift
fi
if [ $# -ne 1 ]; then
    echo "usage: $0 [--tiny] PREFIX" >&2
    exit 2
fi
prefix=$1
here=$(cd "$(dirname "$0")" && pwd)
manifest=$here/Cargo.toml

cargo build --profile $profile $features --locked --manifest-path "$manifest"
metadata=$(cargo metadata --format-version 1 --no-deps --manifest-path "$manifest")
built=$(printf '%s\n' "$metadata" | sed 's/.*"target_directory":"\([^"]*\)".*/\1/')/$profile
version=$(cargo pkgid --manifest-path "$manifest" | sed 's/.*[@#]//')

mkdir -p "$prefix/include" "$prefix/lib/pkgconfig" "$prefix/lib/cmake/migx"
install -m 644 "$here/include/migx.h" "$here/include/migx.hpp" "$prefix/include"
install -m 644 "$built/libmigx.a" "$prefix/lib"
install -m 755 "$built/libmigx.so" "$prefix/lib"
for file in pkgconfig/migx.pc cmake/migx/migx-config.cmake cmake/migx/migx-config-version.cmake; do
    sed "s/@VERSION@/$version/" "$here/package/$(basename "$file").in" > "$prefix/lib/$file"
done
echo "installed libmigx $version in $prefix"
