"""Small valid models that are easy to refuse or to get wrong.

`python hard_cases.py OUT` writes OUT/NAME/{model.onnx,test_data_set_0}. NumPy gives the
expected outputs. Try each with dynamic and with fixed dimensions. Names that begin with
`fp16_` need `--fp16` and a tolerance of 5e-3 of the largest value.
"""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, TensorProto, ValueInfoProto, helper
from onnx.numpy_helper import from_array

Array = NDArray[Any]
Dims = Sequence[int | str | None]
FLOAT, INT64, BOOL = TensorProto.FLOAT, TensorProto.INT64, TensorProto.BOOL


@dataclass
class Case:
    """Nodes, inputs with their declared dimensions, constants, and the output `y`."""

    nodes: list[NodeProto]
    inputs: dict[str, tuple[Dims, Array]]
    constants: dict[str, Array]
    expected: Array


CASES: list[Callable[[], Case]] = []


def case(function: Callable[[], Case]) -> Callable[[], Case]:
    CASES.append(function)
    return function


def node(op: str, inputs: str, outputs: str, **attributes: Any) -> NodeProto:
    return helper.make_node(op, inputs.split(), outputs.split(), **attributes)


def value(name: str, kind: int = FLOAT, dims: Dims | None = None) -> ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, dims)


def branch(*nodes: NodeProto) -> GraphProto:
    result = nodes[-1].output[0]
    return helper.make_graph(nodes, result, [], [value(result)])


def body(
    nodes: list[NodeProto], before: ValueInfoProto, after: ValueInfoProto
) -> GraphProto:
    """A loop body with the counter `i` and one carried value."""
    return helper.make_graph(
        [node("Identity", "go", "again"), *nodes],
        "body",
        [value("i", INT64, []), value("go", BOOL, []), before],
        [value("again", BOOL, []), after],
    )


def squeeze_if_one(source: str, result: str) -> list[NodeProto]:
    """Drops the last axis if it is 1. It reads the constants `last` and `one`."""
    return [
        node("Shape", source, "width", start=-1),
        node("Equal", "width one", "narrow"),
        node(
            "If",
            "narrow",
            result,
            then_branch=branch(node("Squeeze", f"{source} last", "dropped")),
            else_branch=branch(node("Identity", source, "kept")),
        ),
    ]


def floats(*shape: int) -> Array:
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def ints(*values: int) -> Array:
    return np.array(values, np.int64)


@case
def untaken_branch_gets_another_rank() -> Case:
    """Two sample rates. With `--dim frames=2`, only the branch that is used fits."""
    x, w = floats(1, 4, 2), floats(3, 4)
    short = branch(*squeeze_if_one("x", "a"), node("Gemm", "a w", "low", transB=1))
    long = branch(
        node("ReduceSum", "x last", "b", keepdims=0),
        node("Gemm", "b w", "high", transB=1),
    )
    return Case(
        [
            node("Equal", "rate usual", "is_usual"),
            node("If", "is_usual", "y", then_branch=long, else_branch=short),
        ],
        {"x": ([1, 4, "frames"], x), "rate": ([], np.array(16000))},
        {"w": w, "last": ints(-1), "one": ints(1), "usual": np.array(16000)},
        x.sum(-1) @ w.T,
    )


@case
def loop_slices_bounds_from_offsets() -> Case:
    """An embedding bag: offsets[i:i+1] and offsets[i+1:i+2] bound a Slice."""
    x, offsets = floats(6, 3), ints(0, 2, 5, 6)
    step = [
        node("Unsqueeze", "i zero", "i0"),
        node("Add", "i0 one", "i1"),
        node("Add", "i1 one", "i2"),
        node("Slice", "offsets i0 i1", "start"),
        node("Slice", "offsets i1 i2", "end"),
        node("Slice", "x start end", "rows"),
        node("ReduceMax", "rows zero", "bag"),
        node("Concat", "bags bag", "more", axis=0),
    ]
    carried = value("bags", FLOAT, [None, 3]), value("more", FLOAT, [None, 3])
    return Case(
        [node("Loop", "count yes none", "y", body=body(step, *carried))],
        {"x": ([6, 3], x), "offsets": ([4], offsets)},
        {
            "zero": ints(0),
            "one": ints(1),
            "count": np.array(3),
            "yes": np.array(True),
            "none": floats(0, 3),
        },
        np.maximum.reduceat(x, offsets[:-1]),
    )


@case
def squeeze_of_first_element() -> Case:
    """Squeeze without axes of picks[0:1], whose length is never above 1."""
    x = floats(4, 3)
    return Case(
        [
            node("Slice", "picks zero one", "first"),
            node("Squeeze", "first", "pick"),
            node("Gather", "x pick", "y"),
        ],
        {"x": ([4, 3], x), "picks": (["n"], ints(2, 0, 1))},
        {"zero": ints(0), "one": ints(1)},
        x[2],
    )


@case
def squeeze_of_one_detection() -> Case:
    """One box survives. The output's rank does not depend on what Squeeze drops."""
    boxes = np.array([[[0, 0, 1, 1], [0, 0, 1, 1.1], [2, 2, 3, 3]]], np.float32)
    scores = np.array([[[0.9, 0.8, 0.1]]], np.float32)
    return Case(
        [
            node("NonMaxSuppression", "boxes scores most half half", "found"),
            node("Gather", "found two", "column", axis=1),
            node("Squeeze", "column", "picks"),
            node("Gather", "boxes picks", "kept", axis=1),
            node("Reshape", "kept rows", "y"),
        ],
        {"boxes": ([1, 3, 4], boxes), "scores": ([1, 1, 3], scores)},
        {
            "most": ints(10),
            "half": np.array([0.5], np.float32),
            "two": ints(2),
            "rows": ints(-1, 4),
        },
        boxes[0, :1],
    )


@case
def conditional_squeeze_keeps_its_axis() -> Case:
    """squeeze(-1) of a dynamic dimension that is not 1 does nothing."""
    x = floats(2, 3)
    return Case(
        [*squeeze_if_one("x", "same"), node("Relu", "same", "y")],
        {"x": ([2, "time"], x)},
        {"last": ints(-1), "one": ints(1)},
        np.maximum(x, 0),
    )


@case
def loop_sum_starts_as_a_scalar() -> Case:
    """total = 0, then total += x: the first iteration broadcasts it."""
    x = floats(5)
    step = body([node("Add", "total x", "more")], value("total"), value("more"))
    return Case(
        [node("Loop", "count yes zero", "y", body=step)],
        {"x": ([5], x), "count": ([], np.array(3))},
        {"yes": np.array(True), "zero": np.array(0, np.float32)},
        3 * x,
    )


@case
def fp16_folded_norm_underflows() -> Case:
    """Each weight fits float16, but not once it is divided by the deviation."""
    x, w = floats(1, 8, 4, 4) * 3e4, floats(4, 8, 1, 1) * 0.02
    variance = np.full(4, 1e9, np.float32)
    product = np.einsum("oc,nchw->nohw", w[:, :, 0, 0], x)
    return Case(
        [
            node("Conv", "x w", "c"),
            node("BatchNormalization", "c ones zeros zeros variance", "y"),
        ],
        {"x": ([1, 8, 4, 4], x)},
        {
            "w": w,
            "ones": np.ones(4, np.float32),
            "zeros": np.zeros(4, np.float32),
            "variance": variance,
        },
        product / np.sqrt(variance[0]),
    )


@case
def batched_product_of_bytes() -> Case:
    """Its short rows tempt gcc into masked loads on x86-64-v4."""
    random = np.random.default_rng(0)
    a, b = (random.integers(1, 3, s).astype(np.int8) for s in ((2, 6, 16), (2, 16, 8)))
    inputs = {"a": (a.shape, a), "b": (b.shape, b)}
    product = a.astype(np.int32) @ b.astype(np.int32)
    return Case([node("MatMulInteger", "a b", "y")], inputs, {}, product)


@case
def one_causal_query_sees_every_key() -> Case:
    """A decoder that joins its cache outside the operator, as ONNX Runtime runs it."""
    q, k, v = floats(1, 1, 8), floats(1, 5, 8), floats(1, 5, 8) ** 2
    weights = np.exp(q @ k[0].T / np.float32(8**0.5))
    options = {"domain": "com.microsoft", "num_heads": 1, "unidirectional": 1}
    return Case(
        [node("MultiHeadAttention", "q k v", "y", **options)],
        {"q": (q.shape, q), "k": ([1, "keys", 8], k), "v": ([1, "keys", 8], v)},
        {},
        weights / weights.sum() @ v,
    )


@case
def resampled_length() -> Case:
    """ceil(160 * n / 441) of three seconds of sound at 44.1 kHz."""
    x = floats(132301)
    return Case(
        [
            node("Shape", "x", "n"),
            node("Mul", "n up", "longer"),
            node("Cast", "longer", "real", to=FLOAT),
            node("Div", "real down", "ratio"),
            node("Ceil", "ratio", "whole"),
            node("Cast", "whole", "length", to=INT64),
            node("Slice", "x zero length", "y"),
        ],
        {"x": (["n"], x)},
        {"up": ints(160), "down": np.float32([441]), "zero": ints(0)},
        x[:48001],
    )


@case
def positions_wrap_in_int32() -> Case:
    """A hash of each position. Sizes do not wrap, but int32 does."""
    return Case(
        [
            node("Size", "x", "n"),
            node("Range", "zero n one", "positions"),
            node("Cast", "positions", "narrow", to=TensorProto.INT32),
            node("Mul", "narrow factor", "mixed"),
            node("Mod", "mixed buckets", "y"),
        ],
        {"x": (["n"], floats(3000))},
        {
            "zero": np.array(0),
            "one": np.array(1),
            "factor": np.array(1000003, np.int32),
            "buckets": np.array(97, np.int32),
        },
        np.arange(3000, dtype=np.int32) * np.int32(1000003) % 97,
    )


@case
def convolution_over_zero() -> Case:
    """One channel's divisor is 0. Folded into the weights, it would give NaN."""
    x, w = floats(1, 4, 3, 3), floats(2, 4, 1, 1)
    product = np.einsum("oc,nchw->nohw", w[:, :, 0, 0], x)
    return Case(
        [node("Conv", "x w", "c"), node("Div", "c d", "q"), node("Tanh", "q", "y")],
        {"x": (x.shape, x)},
        {"w": w, "d": np.float32([1, 0]).reshape(2, 1, 1)},
        np.stack([np.tanh(product[:, 0]), np.sign(product[:, 1])], 1),
    )


@case
def fp16_rotary_angles() -> Case:
    """Positions times frequencies, as a product whose inner size is 1."""
    positions = np.arange(4096, dtype=np.float32)[:, None]
    frequencies = (1e4 ** -(np.arange(32) / 32)).astype(np.float32)[None]
    return Case(
        [node("MatMul", "p f", "angles"), node("Cos", "angles", "y")],
        {"p": (["length", 1], positions)},
        {"f": frequencies},
        np.cos(positions * frequencies),
    )


def write(name: str, made: Case, out: Path) -> None:
    kind = helper.np_dtype_to_tensor_dtype
    graph = helper.make_graph(
        made.nodes,
        name,
        [value(key, kind(a.dtype), dims) for key, (dims, a) in made.inputs.items()],
        [value("y", kind(made.expected.dtype), [None] * made.expected.ndim)],
        [from_array(a, key) for key, a in made.constants.items()],
    )
    opsets = [helper.make_opsetid("", 18), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    onnx.checker.check_model(model)
    data = out / name / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(model, out / name / "model.onnx")
    for index, (key, (_, array)) in enumerate(made.inputs.items()):
        onnx.save_tensor(from_array(array, key), data / f"input_{index}.pb")
    onnx.save_tensor(from_array(made.expected, "y"), data / "output_0.pb")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: python hard_cases.py OUT")
    for function in CASES:
        write(function.__name__, function(), Path(sys.argv[1]))


if __name__ == "__main__":
    main()
