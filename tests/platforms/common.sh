# What the scripts in this folder share. They run from anywhere, on Debian or Ubuntu for x86-64.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
TOOLS=$PWD/.tools
TARGET_DIR=${CARGO_TARGET_DIR:-$PWD/target}
# Apart, since RUSTC_BOOTSTRAP would make cargo rebuild what the host's build shares.
CROSS_DIR=$TARGET_DIR/cross

# The crates that an application links.
LOADER_CRATES=(-p migx-format -p migx-libraries -p migx-finish -p migx-loader)

as_root() {
    if [ "$(id -u)" = 0 ]; then "$@"; else sudo "$@"; fi
}

# Installs those of the Debian packages that are missing.
need_packages() {
    dpkg -s "$@" > /dev/null 2>&1 && return
    as_root apt-get update -qq
    as_root env DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# Downloads all-MiniLM-L6-v2 once, and sets MINILM to its folder.
need_minilm() {
    MINILM=$TOOLS/minilm
    [ -f "$MINILM/vocab.txt" ] && [ -f "$MINILM/onnx/model.onnx" ] && return
    "$TOOLS/venv/bin/hf" download --quiet Xenova/all-MiniLM-L6-v2 onnx/model.onnx vocab.txt \
        --local-dir "$MINILM"
}

# Writes ONNX's own test cases once, and sets NODE_TESTS to their folder.
need_node_tests() {
    NODE_TESTS=$TOOLS/node-tests
    [ -d "$NODE_TESTS" ] && return
    "$TOOLS/venv/bin/python" tests/conformance/dump_node_tests.py "$NODE_TESTS.partial"
    mv "$NODE_TESTS.partial" "$NODE_TESTS"
}

# `copy_as_repository FOLDER` makes what a clone would be, had every change been committed.
copy_as_repository() {
    mkdir "$1"
    git ls-files -z --cached --others --exclude-standard | tar -c --null --ignore-failed-read -T - | tar -x -C "$1"
    git -C "$1" init -q
    git -C "$1" add -A
    git -C "$1" -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false commit -q -m Test
}

# Sets RUST_SOURCE to the standard library's source, from rustup or else from conda-forge.
find_rust_source() {
    local version prefix
    version=$(rustc --version | cut -d ' ' -f 2)
    for prefix in "$(rustc --print sysroot)" "$TOOLS/rust-src-$version"; do
        RUST_SOURCE=$prefix/lib/rustlib/src/rust/library
        [ -d "$RUST_SOURCE" ] && return
    done
    if ! PATH=$TOOLS/bin:$PATH micromamba create -q -y -p "$prefix" --no-deps \
        -c conda-forge "rust-src=$version"; then
        echo "no standard library for $TRIPLE; run: rustup target add $TRIPLE" >&2
        exit 1
    fi
}

has_standard_library() {
    compgen -G "$(rustc --print target-libdir --target "$TRIPLE")/libstd-*.rlib" > /dev/null
}

# `cross_cargo test ...` is cargo for $TRIPLE. It builds the standard library if rustup has not
# installed it.
cross_cargo() {
    local command=$1
    shift
    if has_standard_library; then
        cargo "$command" --locked --target "$TRIPLE" --target-dir "$CROSS_DIR" "$@"
    else
        find_rust_source
        RUSTC_BOOTSTRAP=1 __CARGO_TESTS_ONLY_SRC_ROOT=$RUST_SOURCE \
            cargo "$command" --locked --target "$TRIPLE" --target-dir "$CROSS_DIR" -Zbuild-std "$@"
    fi
}

# `suite_through WRAPPER FILTER...` runs end-to-end tests with a wrapper as the command.
suite_through() {
    export HOST_COMMAND=$TARGET_DIR/debug/migx-aot-under-test
    MIGX_TEST_COMMAND=$PWD/tests/platforms/$1 cargo test --locked --workspace --test suite -- "${@:2}"
}
