"""Builds small bundles with the command that MIGX_AOT names."""

import os
import subprocess

import onnx
import pytest


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    def build(graph, *flags):
        folder = tmp_path_factory.mktemp("model")
        model, bundle = folder / "model.onnx", folder / "model.migx"
        header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
        onnx.save(onnx.parser.parse_model(header + graph), model)
        command = [os.environ.get("MIGX_AOT", "migx-aot"), "build", model, "-o", bundle]
        subprocess.run([*command, "--no-cache", *flags], check=True)
        return bundle

    return build


@pytest.fixture(scope="session")
def bundle(build):
    graph = """
        model (float[rows, 3] x, float[rows, 3] y) => (float[rows, 3] sum, int64[rows] best) {
            positive = Relu(x)
            sum = Add(positive, y)
            best = ArgMax<axis = 1, keepdims = 0>(x)
        }
    """
    return build(graph, "--dim", "rows=0..100000")
