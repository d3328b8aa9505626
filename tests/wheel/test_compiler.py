"""The package `migx_aot` and its command."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import migx
import migx_aot
import numpy as np
import pytest


def command(*words, **variables):
    words = ["migx-aot", *map(str, words)]
    return subprocess.run(
        words, env=os.environ | variables, capture_output=True, text=True
    )


def inspect(bundle):
    return json.loads(command("inspect", bundle, "--json").stdout)


def test_the_function_and_the_command_make_the_same_bytes(model, tmp_path):
    report = migx_aot.build(
        model, tmp_path / "a.migx", "--no-cache", dim={"rows": "1..9"}
    )
    assert (report["cache"], report["finished_kernels"]) == ("off", None)
    command(
        "build", model, "-o", tmp_path / "b.migx", "--dim", "rows=1..9"
    ).check_returncode()
    assert (tmp_path / "a.migx").read_bytes() == (tmp_path / "b.migx").read_bytes()
    assert migx.Session(tmp_path / "a.migx").digest == report["digest"]


def test_the_pinned_tools_come_before_the_machines(model, tmp_path):
    targets = "--target=cpu:x86-64,cpu:aarch64,cuda:sm_90,hip:gfx942"
    bundles = [tmp_path / "bare.migx", tmp_path / "equipped.migx"]
    equipped = {"PATH": os.environ["PATH"] + ":/usr/bin", "CC": "gcc"}
    for bundle, variables in zip(bundles, [{}, equipped], strict=True):
        built = command(
            "build", model, "-o", bundle, targets, "--no-cache", **variables
        )
        assert built.returncode == 0, built.stderr
    assert bundles[0].read_bytes() == bundles[1].read_bytes()
    tools = inspect(bundles[0])["tools"]
    assert tools["cuda:sm_90"] == "NVRTC 13.0.88"
    for target in ["cpu:x86-64", "cpu:aarch64", "hip:gfx942"]:
        assert "clang version 22.1.8" in tools[target]


def test_a_variable_still_chooses_the_compiler():
    doctor = command("doctor", "--json", "--target=cpu", MIGX_CC="/missing/cc")
    assert "/missing/cc" in json.loads(doctor.stdout)["compilers"][0]["error"]


def test_the_loader_finishes_kernels_with_the_packaged_clang(model, tmp_path):
    migx_aot.build(model, tmp_path / "model.migx")
    session = migx.Session(
        tmp_path / "model.migx", finish="eager", allow_compiler_process=True
    )
    x = np.ones((2, 3), np.float32)
    assert (session.run(["sum"], {"x": x, "y": x})[0] == 2).all()
    assert session.counters()["compiled"] > 0


def test_keywords_become_flags(model, tmp_path):
    bundle = tmp_path / os.fsdecode(b"caf\xe9 = -.migx")
    targets = ["cpu:x86-64-v2", "cpu:aarch64"]
    migx_aot.build(
        model, bundle, target=targets, shape={"x": (2, 3)}, fp16=True, bf16=False
    )
    options = inspect(bundle)["options"]
    assert (options["target"], options["precision"]) == (",".join(targets), "fp16")
    assert inspect(bundle)["inputs"][0]["shape"] == [2, 3]


def test_failures_are_exceptions_and_warnings_are_warnings(model, save, tmp_path):
    bundle = tmp_path / "model.migx"
    with pytest.raises(migx_aot.Error, match="Mystery"):
        migx_aot.build(
            save("g (float[1] x) => (float[1] y) { y = Mystery(x) }"), bundle
        )
    with pytest.raises(migx_aot.Error, match="cannot read -missing"):
        migx_aot.build("-missing.onnx", bundle)
    with pytest.raises(migx_aot.Error, match="(?s)--fp61.*--fp16"):
        migx_aot.build(model, bundle, fp61=True)
    with pytest.raises(migx_aot.Error, match="--help"):
        migx_aot.build(model, bundle, help=True)
    with pytest.raises(ValueError, match="null character"):
        migx_aot.build(f"{model}\0", bundle)
    assert not bundle.exists()
    with pytest.warns(migx_aot.BuildWarning, match="columns"):
        migx_aot.build(model, bundle, dim={"columns": 2}, allow_unknown_names=True)


def test_the_command_has_its_exit_statuses():
    assert command("--version").stdout.startswith("migx-aot 0.")
    assert command("build", "missing.onnx").returncode == 1
    assert command("build", "--no-such-flag").returncode == 2


@pytest.mark.parametrize("caller", ["command", "function"])
def test_an_interrupt_ends_a_build(model, tmp_path, caller):
    started, compiler = tmp_path / "started", tmp_path / "cc"
    compiler.write_text(f"#!/bin/sh\n: > {started}\nexec /bin/sleep 600\n")
    compiler.chmod(0o755)
    script = "import migx_aot, sys; migx_aot.build(sys.argv[1])"
    words = (
        ["migx-aot", "build"] if caller == "command" else [sys.executable, "-c", script]
    )
    build = subprocess.Popen(
        [*words, model],
        env=os.environ | {"MIGX_CC": str(compiler)},
        stderr=subprocess.DEVNULL,
        # A shell's background jobs start with the signal ignored.
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    while not started.exists():
        assert build.poll() is None
        time.sleep(0.01)
    build.send_signal(signal.SIGINT)
    assert build.wait(20) == -signal.SIGINT


def test_the_provider_is_the_one_library_and_needs_no_python():
    library = Path(migx_aot.provider_path())
    assert list(Path(migx_aot.__file__).parent.rglob("*.so")) == [library]
    symbols = subprocess.check_output(
        ["/usr/bin/nm", "-D", "--undefined-only", library]
    )
    assert b"Py" not in symbols
    assert ctypes.CDLL(str(library)).migx_aot_main
