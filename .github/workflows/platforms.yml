# Tests on each platform, and the packages for it. docs/targets.md says what has run.
name: Platforms

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

defaults:
  run:
    shell: bash

env:
  ORT_DISABLE_TELEMETRY: 1
  RUSTUP_TOOLCHAIN: 1.95.0

jobs:
  everything-on-linux:
    runs-on: ubuntu-24.04
    container: rust:1.95-bookworm
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$PWD"
      - run: rustup component add clippy rustfmt rust-src
      - run: .ci/run

  native:
    strategy:
      fail-fast: false
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 120
    steps:
      - run: git config --global core.autocrlf false
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      # The GPUs' compilers and doubles are the other job's.
      - name: Test the loader, and the compiler on this CPU
        run: |
          cargo test --locked -p migx-format -p migx-loader -p migx-aot
          cargo test --locked -p migx-tests --test suite -- basics:: cpu:: networks:: onnx::
      - name: Build the command, the libraries and the wheels
        run: |
          cargo build --locked --release -p migx-aot -p migx-c -p migx-provider
          pip wheel --no-deps --wheel-dir wheels ./loader/python ./compiler
      - name: Run a model from the wheels
        run: |
          pip install wheels/*.whl
          migx-aot verify samples/digits/model.onnx --data samples/digits/test_data_set_0
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: |
            wheels/*.whl
            loader/c/include
            target/release/migx-aot
            target/release/migx-aot.exe
            target/release/libmigx*
            target/release/migx*.dll*
            target/release/migx.lib

  phones:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { runner: macos-15, target: aarch64-apple-ios }
          - { runner: ubuntu-24.04, target: aarch64-linux-android }
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v4
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --target ${{ matrix.target }}
      - run: |
          tools=$ANDROID_NDK_HOME/toolchains/llvm/prebuilt/linux-x86_64/bin
          export CARGO_TARGET_AARCH64_LINUX_ANDROID_LINKER=$tools/aarch64-linux-android24-clang
          cargo build --locked --release -p migx-c --target ${{ matrix.target }}
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.target }}
          path: target/${{ matrix.target }}/release/libmigx.*

  npm:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-node@v4
        with:
          node-version: 20
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal --component rust-src
      - run: npm ci && npm pack
        working-directory: loader/web
      - uses: actions/upload-artifact@v4
        with:
          name: npm
          path: loader/web/*.tgz
