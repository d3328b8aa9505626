#!/usr/bin/env bash
# Compiles the loader to dist/migx.wasm. Threads need a standard library with atomics, which rustup
# does not ship, so that is compiled too, from `rustup component add rust-src`.
set -euo pipefail
cd "$(dirname "$0")"
built=${CARGO_TARGET_DIR:-../../target}/web

flags=(-Ctarget-feature=+atomics,+bulk-memory,+mutable-globals,+simd128)
for flag in --shared-memory --import-memory --max-memory=4294967296 \
    --export={__stack_pointer,__wasm_init_tls,__tls_size}; do
    flags+=("-Clink-arg=$flag")
done

RUSTC_BOOTSTRAP=1 RUSTFLAGS=${flags[*]} cargo build --quiet --locked --profile web -p migx-web \
    --target wasm32-unknown-unknown --target-dir "$built" -Zbuild-std=std,panic_abort
install -d dist
install -m 644 "$built/wasm32-unknown-unknown/web/migx_web.wasm" dist/migx.wasm
