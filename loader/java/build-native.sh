#!/bin/sh
# Links libmigx and migx_jni.c into one library, and puts it among the compiled classes.
# HEADERS is where `javac -h` wrote. MIGX_ARCHIVE may name a libmigx.a that is already built.
set -eu

if [ $# -ne 2 ]; then
    echo "usage: $0 CLASSES HEADERS" >&2
    exit 2
fi
classes=$1
headers=$2
here=$(cd "$(dirname "$0")" && pwd)

if [ -z "${MIGX_ARCHIVE:-}" ]; then
    "$here/../c/install.sh" "$headers/libmigx" > /dev/null
    MIGX_ARCHIVE=$headers/libmigx/lib/libmigx.a
fi

property() {
    "${JAVA_HOME:+$JAVA_HOME/bin/}java" -XshowSettings:properties -version 2>&1 |
        sed -n "s/^ *$1 = //p"
}
jdk=$(property java.home)
folder=$classes/migx/$(property os.name)-$(property os.arch)

# A compilation that was abandoned may outlive the class loader, so the code has to stay.
mkdir -p "$folder"
${CC:-cc} -shared -fPIC -O2 -s -fvisibility=hidden -Wall -Wextra -Wno-unused-parameter ${CFLAGS:-} \
    -I "$jdk/include" -I "$jdk/include/linux" -I "$headers" -I "$here/../c/include" \
    "$here/src/main/c/migx_jni.c" "$MIGX_ARCHIVE" -static-libgcc -lpthread -ldl -lm \
    -Wl,--gc-sections,--exclude-libs,ALL,-z,defs,-z,nodelete -o "$folder/libmigx_jni.so"
