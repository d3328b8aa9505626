"""Make the sample model, which reads digits from 7x5 bitmaps, and its test data.

Run it with numpy and onnx installed. The files appear beside this script.
"""

from pathlib import Path

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from onnx.reference import ReferenceEvaluator

FONT = """
.###. ..#.. .###. ####. ...#. ##### ..##. ##### .###. .###.
#...# .##.. #...# ....# ..##. #.... .#... ....# #...# #...#
#..## ..#.. ....# ....# .#.#. ####. #.... ...#. #...# #...#
#.#.# ..#.. ...#. .###. #..#. ....# ####. ..#.. .###. .####
##..# ..#.. ..#.. ....# ##### ....# #...# .#... #...# ....#
#...# ..#.. .#... ....# ...#. #...# #...# .#... #...# ...#.
.###. .###. ##### ####. ...#. .###. .###. .#... .###. .##..
"""
FILTERS = 8
FEATURES = FILTERS * 5 * 3

Floats = NDArray[np.float32]


def draw(digits: NDArray[np.int64], random: np.random.Generator) -> Floats:
    """Noisy bitmaps of the digits, of shape [len(digits), 1, 7, 5]."""
    rows = [
        [list(glyph) for glyph in line.split()] for line in FONT.strip().split("\n")
    ]
    glyphs = (np.array(rows) == "#").transpose(1, 0, 2)
    clean = glyphs[digits, np.newaxis]
    return np.asarray(clean + random.normal(0, 0.2, clean.shape), np.float32)


def make_model(filters: Floats, weights: Floats, bias: Floats) -> onnx.ModelProto:
    node, value = helper.make_node, helper.make_tensor_value_info
    nodes = [
        node("Conv", ["image", "filters"], ["strokes"], "convolve"),
        node("Relu", ["strokes"], ["active"], "activate"),
        node("Flatten", ["active"], ["features"], "flatten"),
        node("Gemm", ["features", "weights", "bias"], ["scores"], "classify"),
        node("Softmax", ["scores"], ["probabilities"], "normalize"),
        node("ArgMax", ["scores"], ["digit"], "choose", axis=1, keepdims=0),
    ]
    constants = {"filters": filters, "weights": weights, "bias": bias}
    graph = helper.make_graph(
        nodes,
        "digits",
        [value("image", TensorProto.FLOAT, ["batch", 1, 7, 5])],
        [
            value("digit", TensorProto.INT64, ["batch"]),
            value("probabilities", TensorProto.FLOAT, ["batch", 10]),
        ],
        [numpy_helper.from_array(array, name) for name, array in constants.items()],
    )
    opsets = [helper.make_opsetid("", 18)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=8)


def train(random: np.random.Generator) -> onnx.ModelProto:
    """Fits the last layer, by gradient descent, over random filters."""
    filters = np.asarray(random.normal(0, 0.4, (FILTERS, 1, 3, 3)), np.float32)
    digits = np.arange(2000) % 10
    images = draw(digits, random)
    windows = np.lib.stride_tricks.sliding_window_view(images, (3, 3), axis=(2, 3))
    strokes = np.einsum("ncyxij,fcij->nfyx", windows, filters)
    features = np.maximum(strokes, 0).reshape(-1, FEATURES)
    weights, bias = np.zeros((FEATURES, 10), np.float32), np.zeros(10, np.float32)
    for _ in range(500):
        scores = np.exp(features @ weights + bias)
        error = scores / scores.sum(axis=1, keepdims=True) - np.eye(10)[digits]
        weights -= 0.2 * features.T @ error / len(digits)
        bias -= 0.2 * error.mean(axis=0)
    return make_model(filters, weights, bias)


def main() -> None:
    random = np.random.default_rng(0)
    model = train(random)
    onnx.checker.check_model(model, full_check=True)
    folder = Path(__file__).parent
    onnx.save(model, folder / "model.onnx")

    image = draw(np.array([3, 1, 4, 1, 5]), random)
    np.save(folder / "image.npy", image)
    data = folder / "test_data_set_0"
    data.mkdir(exist_ok=True)
    onnx.save_tensor(numpy_helper.from_array(image, "image"), data / "input_0.pb")
    outputs = ReferenceEvaluator(model).run(None, {"image": image})
    for position, (array, port) in enumerate(
        zip(outputs, model.graph.output, strict=True)
    ):
        tensor = numpy_helper.from_array(np.asarray(array), port.name)
        onnx.save_tensor(tensor, data / f"output_{position}.pb")


if __name__ == "__main__":
    main()
