"""Which nodes the provider takes, and that what it makes of them is right."""

import json
import os
import subprocess
from pathlib import Path

import numpy as np
import onnxruntime as ort
import pytest
from sessions import NAME, RELEASE, expect_same, model, numbers, settings, start

# Inverse is an operator of ONNX Runtime's that the compiler does not have.
AROUND_INVERSE = model(
    """
    model (float[n, 3, 3] x) => (float[n, 3, 3] y) {
        product = MatMul(x, w)
        shifted = Add(product, eye)
        inverse = com.microsoft.Inverse(shifted)
        bent = Tanh(inverse)
        again = MatMul(bent, w)
        y = Add(again, shifted)
    }
    """,
    w=numbers(3, 3) / 8,
    eye=4 * np.eye(3, dtype=np.float32),
)


def division(source, feed, tmp_path, **options):
    """Checks a run, and gives how many partitions ran and what the CPU was left."""
    chosen = settings(fall_back=True, **options)
    chosen.enable_profiling = True
    chosen.profile_file_prefix = str(tmp_path / "profile")
    session = start(source, chosen)
    expect_same(session, source, feed)
    events = json.loads(Path(session.end_profiling()).read_text())
    ran = [event["args"] for event in events if event["name"].endswith("kernel_time")]
    ran = [node for node in ran if not node["op_name"].startswith("Memcpy")]
    left = sorted(node["op_name"] for node in ran if node["provider"] != NAME)
    return len(ran) - len(left), left


@pytest.mark.gpu
def test_an_unknown_operator_in_the_middle_is_left(tmp_path):
    # `shifted` also skips it, so one partition for both ends would be a cycle.
    feed = {"x": numbers(5, 3, 3)}
    assert division(AROUND_INVERSE, feed, tmp_path) == (2, ["Inverse"])


def test_without_the_fall_back_an_unknown_operator_is_an_error():
    with pytest.raises(Exception, match="fallback to CPU EP has been explicitly"):
        start(AROUND_INVERSE)


def test_the_log_says_what_is_left_and_why(capfd):
    options = settings(fall_back=True)
    options.log_severity_level = 1
    start(AROUND_INVERSE, options)
    log = capfd.readouterr().err
    assert "compiles 5 of 6 nodes; partitions: 2" in log
    assert 'leaves Inverse at ["inverse"]: unsupported' in log


def test_a_custom_operator_is_left(tmp_path):
    library = tmp_path / "libcustom.so"
    code = Path(__file__).with_name("custom_operator.cpp")
    include = os.environ["ONNXRUNTIME_INCLUDE"]
    command = ["c++", "-std=c++17", "-shared", "-fPIC", "-I", include, code]
    subprocess.run([*command, "-o", library], check=True)
    source = model("""
        model (float[n] x) => (float[n] y) <float[n] reversed> {
            positive = Relu(x)
            reversed = test.Reverse(positive)
            y = Sub(reversed, positive)
        }
    """)
    options = settings(fall_back=True)
    options.register_custom_ops_library(str(library))
    x = numbers(9)
    (y,) = start(source, options).run(None, {"x": x})
    np.testing.assert_array_equal(y, x.clip(0)[::-1] - x.clip(0))


def test_a_node_that_the_importer_refuses_is_left(tmp_path):
    # Which axes go is only known at run time.
    source = model("""
        model (float[2, 3, 4] x, int64[1] axes) => (float[a, b] y, float[2, 3, 4] z) {
            z = Relu(x)
            y = ReduceSum<keepdims = 0>(z, axes)
        }
    """)
    feed = {"x": numbers(2, 3, 4), "axes": np.array([1])}
    assert division(source, feed, tmp_path) == (1, ["ReduceSum"])


def test_a_sequence_stays_within_a_partition_or_outside(tmp_path):
    inside = model("""
        model (float[2] x) => (float[4] y) {
            list = SequenceConstruct(x, x)
            y = ConcatFromSequence<axis = 0>(list)
        }
    """)
    assert division(inside, {"x": numbers(2)}, tmp_path) == (1, [])
    leaving = model("""
        model (float[2] x) => (seq(float[2]) list) {
            positive = Relu(x)
            list = SequenceConstruct(x, positive)
        }
    """)
    assert division(leaving, {"x": numbers(2)}, tmp_path) == (1, ["SequenceConstruct"])


def test_strings_are_left(tmp_path):
    source = model("""
        model (string[n] words) => (float[n] y) {
            x = Cast<to = 1>(words)
            y = Neg(x)
        }
    """)
    feed = {"words": np.array(["1.5", "-2"], object)}
    assert division(source, feed, tmp_path) == (1, ["Cast"])


def test_an_input_of_unknown_rank_is_left(tmp_path):
    source = model("""
        model (float[] x, float[3] w) => (float[] y, float[3] z) {
            y = Relu(x)
            z = Neg(w)
        }
    """)
    feed = {"x": numbers(2, 2), "w": numbers(3)}
    assert division(source, feed, tmp_path) == (1, ["Relu"])


def test_a_scalar_input(tmp_path):
    source = model("model (float[3] x, float by) => (float[3] y) { y = Mul(x, by) }")
    feed = {"x": numbers(3), "by": np.array(2, np.float32)}
    # 1.23 does not tell a scalar from a tensor of unknown rank.
    expected = (1, []) if RELEASE >= 24 else (0, ["Mul"])
    assert division(source, feed, tmp_path) == expected


def test_an_initializer_that_is_an_input_can_be_replaced():
    source = model(
        "model (float[3] x, float[3] w) => (float[3] y) { y = Mul(x, w) }",
        w=numbers(3, seed=1),
    )
    session = start(source)
    expect_same(session, source, {"x": numbers(3)})
    expect_same(session, source, {"x": numbers(3), "w": numbers(3, seed=2)})


def test_branches_and_loops_are_taken_whole():
    source = model(
        """
        model (float[n] x, bool[1] flag, int64[1] count) => (float[n] y) {
            positive = Relu(x)
            chosen = If(flag) <
                then_branch = yes () => (float[n] a) { a = Mul(positive, w) },
                else_branch = no () => (float[n] b) <float[1] k = {3}> { b = Add(x, k) }
            >
            y = Loop(count, "", chosen) <
                body = step (int64 i, bool go, float[n] sum) => (bool on, float[n] next) {
                    on = Identity(go)
                    next = Add(sum, positive)
                }
            >
        }
        """,
        w=numbers(1),
    )
    session = start(source)
    for flag, count in (True, 3), (False, 0):
        feed = {"x": numbers(5), "flag": np.array([flag]), "count": np.array([count])}
        expect_same(session, source, feed)


def test_a_value_that_only_a_branch_reads(tmp_path):
    source = model("""
        model (float[3] x, bool[1] flag) => (float[3] y) {
            y = If(flag) <
                then_branch = yes () => (float[3] a) { a = Relu(x) },
                else_branch = no () => (float[3] b) { b = Neg(x) }
            >
        }
    """)
    feed = {"x": numbers(3), "flag": np.array([False])}
    expected = (1, []) if RELEASE >= 32 else (0, ["If", "Neg"])
    assert division(source, feed, tmp_path) == expected


def test_a_body_that_reads_nothing_from_around_it(tmp_path):
    source = model("""
        model (float[3] x, int64[1] count) => (float[3] y) {
            start = Relu(x)
            y = Loop(count, "", start) <
                body = step (int64 i, bool[1] go, float[3] sum) => (bool[1] on, float[3] next) {
                    on = Identity(go)
                    next = Add(sum, sum)
                }
            >
        }
    """)
    _, left = division(source, {"x": numbers(3), "count": np.array([2])}, tmp_path)
    # 1.23 offers such a body as if it were the model.
    assert left == [] if RELEASE >= 24 else "Loop" in left


def test_a_branch_with_an_unknown_operator_is_left_whole(tmp_path):
    source = model("""
        model (float[2, 2] x, bool[1] flag) => (float[2, 2] y) {
            grown = Exp(x)
            y = If(flag) <
                then_branch = yes () => (float[2, 2] a) { a = com.microsoft.Inverse(grown) },
                else_branch = no () => (float[2, 2] b) { b = Neg(grown) }
            >
        }
    """)
    feed = {"x": numbers(2, 2), "flag": np.array([True])}
    assert division(source, feed, tmp_path) == (1, ["If", "Inverse"])


@pytest.mark.parametrize("level", ["ORT_DISABLE_ALL", "ORT_ENABLE_ALL"])
def test_every_kind_of_attribute_arrives(level):
    source = model(
        """
        model (float[4, 1, 3] x) => (float[4, 1, 1, 2] y, int32[4, 1, 3] filled) {
            leaky = LeakyRelu<alpha = 0.3>(x)
            turned = Transpose<perm = [2, 1, 0]>(leaky)
            padded = Pad<mode = "edge">(turned, pads)
            back = Transpose<perm = [2, 1, 0]>(padded)
            y = RNN<hidden_size = 2, activations = ["LeakyRelu"], activation_alpha = [0.7]>(back, w, r)
            shape = Shape(x)
            filled = ConstantOfShape<value = int32[1] {7}>(shape)
        }
        """,
        pads=np.array([1, 0, 0, 0, 0, 0]),
        w=numbers(1, 2, 4),
        r=numbers(1, 2, 2),
    )
    options = settings()
    options.graph_optimization_level = getattr(ort.GraphOptimizationLevel, level)
    expect_same(start(source, options), source, {"x": numbers(4, 1, 3)})


@pytest.mark.parametrize("seed", range(6))
def test_seeded_graphs_with_unknown_operators_anywhere(seed, tmp_path):
    random = np.random.default_rng(seed)
    names, lines, unknown = ["x"], [], 0
    for number in range(12):
        first, second = names[-1 - random.integers(min(3, len(names)))], names[-1]
        name = f"v{number}"
        if random.random() < 0.3:
            unknown += 1
            lines.append(
                f"s{number} = Tanh({first}) t{number} = Add(s{number}, e{number})"
            )
            lines.append(f"{name} = com.microsoft.Inverse(t{number})")
        else:
            lines.append(f"{name} = {random.choice(['Add', 'Sub'])}({first}, {second})")
        names.append(name)
    outputs = ", ".join(f"float[2, 2] {name}" for name in names[1:])
    graph = f"model (float[2, 2] x) => ({outputs}) {{ {' '.join(lines)} }}"
    eyes = {f"e{n}": (3 + n) * np.eye(2, dtype=np.float32) for n in range(12)}
    used = {name: eye for name, eye in eyes.items() if f"{name})" in graph}
    count, left = division(model(graph, **used), {"x": numbers(2, 2)}, tmp_path)
    assert left == ["Inverse"] * unknown
    assert 1 <= count <= unknown + 1
