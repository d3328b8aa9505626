"""Writes the models of the package's tests. Usage: write_models.py OUT MINILM.onnx

The two networks get a data set, whose outputs are ONNX Runtime's.
"""

import os
import sys
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import numpy as np
import onnx
import onnx.parser
import onnxruntime

RANDOM = np.random.default_rng(0)
HEAD = '<ir_version: 10, opset_import: ["" : 20]>'

SMALL = {
    "growing": """(float[steps] x, float[length] past) => (float sum, float[total] present) {
        present = Concat<axis = 0>(past, x)
        sum = ReduceSum<keepdims = 0>(present) }""",
    "greeting": """(string[count] name) => (string[count] greeting) <string hello = {"Hello, "}> {
        greeting = StringConcat(hello, name) }""",
    "noise": "() => (float[8] noise) { noise = RandomUniform<shape = [8]>() }",
    "outer": """(float[count] x) => (float total) <int64[1] one = {1}, int64[1] zero = {0}> {
        column = Unsqueeze(x, one)
        row = Unsqueeze(x, zero)
        square = MatMul(column, row)
        product = MatMul(square, square)
        total = ReduceSum<keepdims = 0>(product) }""",
}

# The expansion, channels, repeats and stride of each stage, from the MobileNetV2 paper.
STAGES = [(1, 16, 1, 1), (6, 24, 2, 2), (6, 32, 3, 2), (6, 64, 4, 2)]
STAGES += [(6, 96, 3, 1), (6, 160, 3, 2), (6, 320, 1, 1)]


class MobileNet:
    """MobileNetV2, with seeded weights that keep each layer's variance."""

    def __init__(self) -> None:
        self.nodes: list[str] = []
        self.weights: list[onnx.TensorProto] = []
        self.last, self.channels = "image", 3
        self.convolve(32, 3, 2)
        for expansion, channels, repeats, stride in STAGES:
            for repeat in range(repeats):
                start = self.last
                if expansion > 1:
                    self.convolve(self.channels * expansion, 1)
                self.convolve(self.channels, 3, 1 if repeat else stride, self.channels)
                self.convolve(channels, 1, is_linear=True)
                if repeat:
                    self.add("Add", start)
        self.convolve(1280, 1)
        self.add("GlobalAveragePool")
        self.add("Flatten")
        self.add("Gemm", self.weight((1280, 1000), 1280), self.weight((1000,), 100))

    def add(self, operator: str, *operands: str) -> None:
        name = f"value{len(self.nodes)}"
        self.nodes.append(f"{name} = {operator}({', '.join([self.last, *operands])})")
        self.last = name

    def weight(self, shape: tuple[int, ...], terms: float) -> str:
        name = f"weight{len(self.weights)}"
        array = RANDOM.normal(0, terms**-0.5, shape).astype(np.float32)
        self.weights.append(onnx.numpy_helper.from_array(array, name))
        return name

    def convolve(
        self,
        channels: int,
        size: int,
        stride: int = 1,
        groups: int = 1,
        is_linear: bool = False,
    ) -> None:
        depth = self.channels // groups
        terms = depth * size * size / (1 if is_linear else 2)
        window = f"strides = {[stride] * 2}, pads = {[size // 2] * 4}, group = {groups}"
        filters = self.weight((channels, depth, size, size), terms)
        self.add(f"Conv<{window}>", filters, self.weight((channels,), 100))
        if not is_linear:
            self.add("Clip", "zero", "six")
        self.channels = channels

    def model(self) -> onnx.ModelProto:
        model = onnx.parser.parse_model(
            f"{HEAD} mobilenet (float[batch, 3, 224, 224] image) => (float[batch, 1000] {self.last})"
            f"<float zero = {{0}}, float six = {{6}}> {{ {' '.join(self.nodes)} }}"
        )
        model.graph.initializer.extend(self.weights)
        return model


def write_network(
    folder: Path, model: onnx.ModelProto, feeds: dict[str, np.ndarray]
) -> None:
    data = folder / "test_data_set_0"
    data.mkdir(parents=True)
    onnx.save(model, folder / "model.onnx")
    session = onnxruntime.InferenceSession(folder / "model.onnx")
    outputs = {session.get_outputs()[0].name: session.run(None, feeds)[0]}
    for kind, arrays in (("input", feeds), ("output", outputs)):
        for position, (name, array) in enumerate(arrays.items()):
            tensor = onnx.numpy_helper.from_array(array, name)
            onnx.save_tensor(tensor, data / f"{kind}_{position}.pb")


def main() -> None:
    out, minilm = map(Path, sys.argv[1:])
    for name, text in SMALL.items():
        (out / name).mkdir()
        onnx.save(
            onnx.parser.parse_model(f"{HEAD} {name} {text}"), out / name / "model.onnx"
        )
    image = RANDOM.standard_normal((1, 3, 224, 224), np.float32)
    write_network(out / "mobilenet", MobileNet().model(), {"image": image})
    tokens = RANDOM.integers(1000, 30000, (1, 128))
    feeds = {
        "input_ids": tokens,
        "attention_mask": np.ones_like(tokens),
        "token_type_ids": np.zeros_like(tokens),
    }
    write_network(out / "minilm", onnx.load(minilm), feeds)


if __name__ == "__main__":
    main()
