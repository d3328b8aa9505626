"""Packages that were written for ONNX Runtime, with only the module swapped."""

import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ziglang

SCRIPT = Path(__file__).with_name("use_package.py")
# ONNX Runtime's own samples of Piper are up to 3.6e-4 from those of the voice in float64.
TOLERANCES = {"magika": 1e-4, "rapidocr": 1e-4, "nudenet": 1e-4, "piper": 1e-3}


@pytest.fixture
def use(tmp_path):
    """Starts a process, and gives its results and how many kernels it compiled."""
    log, compiler = tmp_path / "log", tmp_path / "cc"
    zig = Path(ziglang.__file__).with_name("zig")
    compiler.write_text(f'#!/bin/sh\necho "$*" >> {log}\nexec {zig} clang "$@"\n')
    compiler.chmod(0o755)

    def use(runtime, package):
        log.write_text("")
        words = [sys.executable, SCRIPT, runtime, package, tmp_path / "results"]
        subprocess.run(words, env=os.environ | {"MIGX_CC": str(compiler)}, check=True)
        return pickle.loads((tmp_path / "results").read_bytes()), log.read_text().count(
            " -c "
        )

    return use


def assert_close(found, expected, tolerance):
    """Each result is a text, followed by numbers."""
    assert [result[0] for result in found] == [result[0] for result in expected]
    for (_, *numbers), (_, *expected_numbers) in zip(found, expected, strict=True):
        for actual, desired in zip(numbers, expected_numbers, strict=True):
            np.testing.assert_allclose(actual, desired, rtol=0, atol=tolerance)


@pytest.mark.parametrize("package", TOLERANCES)
def test_a_package_gives_the_same_results_and_compiles_once(use, package):
    expected, _ = use("onnxruntime", package)
    first, compiled = use("migx.onnxruntime", package)
    assert expected and compiled > 0
    assert_close(first, expected, TOLERANCES[package])
    second, compiled = use("migx.onnxruntime", package)
    assert compiled == 0
    assert_close(second, first, 0)
