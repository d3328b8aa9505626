"""These tests need both wheels, which `run` builds and installs."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnx
import pytest


@pytest.fixture(autouse=True, scope="session")
def cache(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cache")
    os.environ["MIGX_CACHE_DIR"] = str(folder)
    return folder


@pytest.fixture(scope="session")
def save(tmp_path_factory):
    def save(graph, header=""):
        path = tmp_path_factory.mktemp("model") / "model.onnx"
        header = f'<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1]{header}>'
        onnx.save(onnx.parser.parse_model(header + graph), path)
        return path

    return save


@pytest.fixture(scope="session")
def model(save):
    graph = """
        pair (float[rows, 3] x, float[?, 3] y) => (float[rows, 3] sum, int64[?] best) {
            positive = Relu(x)
            sum = Add(positive, x)
            best = ArgMax<axis = 1, keepdims = 0>(y)
        }
    """
    header = """, producer_name: "exporter", domain: "com.example", model_version: 3,
        doc_string: "Two things", metadata_props: ["labels": "a b"]"""
    return save(graph, header)
