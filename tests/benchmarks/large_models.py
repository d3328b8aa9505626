"""Builds and runs a model of over 4 GB, and graphs of up to 50,000 nodes.

Usage: large_models.py BINARY [weights|nodes]. It needs 9 GB in the temporary folder.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import onnx
from onnx import helper, numpy_helper

RANDOM = np.random.default_rng(0)


def save(
    folder: Path, nodes: list[onnx.NodeProto], weights: list[onnx.TensorProto], n: int
) -> None:
    x = helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, ["batch", n])
    y = helper.make_empty_tensor_value_info(nodes[-1].output[0])
    graph = helper.make_graph(nodes, "large", [x], [y], weights)
    opsets = [helper.make_opsetid("", 18)]
    onnx.save(helper.make_model(graph, opset_imports=opsets), folder / "model.onnx")


def build_and_check(folder: Path, x: np.ndarray, expected: np.ndarray) -> str:
    """Says what the build cost, the C compiler's share included."""
    binary, bundle = sys.argv[1], folder / "model.migx"
    process = subprocess.Popen(
        [binary, "build", folder / "model.onnx", "-o", bundle, "--no-cache"]
    )
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    np.save(folder / "x.npy", x)
    data = ["--input", f"x={folder / 'x.npy'}", "--output-dir", str(folder)]
    subprocess.run([binary, "run", bundle, "--finish", "never", *data], check=True)
    found = numpy_helper.to_array(onnx.load_tensor(next(folder.rglob("output_0.pb"))))
    np.testing.assert_allclose(found, expected, atol=1e-3 * np.abs(expected).max())
    seconds, peak = usage.ru_utime + usage.ru_stime, usage.ru_maxrss * 1024 / 1e9
    return f"{seconds:.1f} s of processor time, {peak:.2f} GB at the peak"


def many_weights(folder: Path) -> None:
    width, layers = 8192, 17
    x = y = RANDOM.standard_normal((2, width), np.float32)
    base = RANDOM.standard_normal((width, width), np.float32) / np.float32(width**0.5)
    nodes, weights, last = [], [], "x"
    with (folder / "weights").open("wb") as file:
        for layer in range(layers):
            matrix = np.roll(base, layer, axis=0)
            weight = onnx.TensorProto(
                name=f"w{layer}", data_type=onnx.TensorProto.FLOAT, dims=matrix.shape
            )
            weight.data_location = onnx.TensorProto.EXTERNAL
            weight.external_data.add(key="location", value="weights")
            weight.external_data.add(key="offset", value=str(file.tell()))
            matrix.tofile(file)
            weights.append(weight)
            nodes.append(helper.make_node("MatMul", [last, weight.name], [f"y{layer}"]))
            y, last = y @ matrix, f"y{layer}"
        size = file.tell() / 1e9
    del base, matrix
    save(folder, nodes, weights, width)
    print(f"{size:.2f} GB of weights: {build_and_check(folder, x, y)}")


def many_nodes(folder: Path, count: int, has_products: bool) -> None:
    width = 16
    x = y = RANDOM.standard_normal((3, width), np.float32)
    nodes, weights, last = [], [], "x"
    for layer in range(count // 4):
        shape = (width, width) if has_products else (width,)
        weight = RANDOM.standard_normal(shape, np.float32) / 16
        weights.append(numpy_helper.from_array(weight, f"w{layer}"))
        a, b, c, d = (f"{letter}{layer}" for letter in "abcd")
        first = "MatMul" if has_products else "Mul"
        nodes += [
            helper.make_node(first, [last, f"w{layer}"], [a]),
            helper.make_node("Add", [a, last], [b]),
            helper.make_node("Sigmoid", [b], [c]),
            helper.make_node("Sub", [c, "x"], [d]),
        ]
        scaled = y @ weight if has_products else y * weight
        y, last = 1 / (1 + np.exp(-scaled - y)) - x, d
    save(folder, nodes, weights, width)
    kind = "with" if has_products else "without"
    print(f"{count} nodes {kind} products: {build_and_check(folder, x, y)}", flush=True)


if __name__ == "__main__":
    if "nodes" not in sys.argv[2:]:
        with tempfile.TemporaryDirectory() as scratch:
            many_weights(Path(scratch))
    if "weights" not in sys.argv[2:]:
        for products in (True, False):
            for nodes_in_all in (5_000, 50_000):
                with tempfile.TemporaryDirectory() as scratch:
                    many_nodes(Path(scratch), nodes_in_all, products)
