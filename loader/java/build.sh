#!/bin/sh
# Builds the jar without Maven: with a JDK, a C compiler and cargo.
set -eu

if [ $# -ne 1 ]; then
    echo "usage: $0 FILE.jar" >&2
    exit 2
fi
here=$(cd "$(dirname "$0")" && pwd)
jdk=${JAVA_HOME:+$JAVA_HOME/bin/}
work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT

sources=$here/src/main/java
"${jdk}javac" --release 17 -encoding UTF-8 -d "$work/classes" -h "$work/headers" \
    "$sources/module-info.java" "$sources"/migx/*.java
"$here/build-native.sh" "$work/classes" "$work/headers"
mkdir "$work/classes/META-INF"
cp "$here/../../LICENSE" "$work/classes/META-INF"
"${jdk}jar" --create --file "$1" -C "$work/classes" .
