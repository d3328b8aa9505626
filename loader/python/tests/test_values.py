"""Strings, sequences, maps and optionals, beside ONNX Runtime."""

import os
import subprocess

import migx
import numpy as np
import onnxruntime
import pytest

MODEL = """
    model (string[n, 1] text, float[n, 3] x, seq(float[]) items, seq(string[]) texts,
           map(string, float) counts, optional(float[n, 3]) bias)
        => (string[n, 1] doubled, seq(map(string, float)) named,
            seq(map(int64, float)) numbered, seq(float[]) longer, seq(string[]) same,
            float[1, 2] vector, float[n, 3] biased, optional(float[n, 3]) kept) {
        doubled = StringConcat(text, text)
        named = ai.onnx.ml.ZipMap<classlabels_strings = ["b", "é", "a"]>(x)
        numbered = ai.onnx.ml.ZipMap<classlabels_int64s = [5, -1, 2]>(x)
        longer = SequenceInsert(items, x)
        same = Identity(texts)
        vector = ai.onnx.ml.DictVectorizer<string_vocabulary = ["b", "a"]>(counts)
        is_given = OptionalHasElement(bias)
        biased = If(is_given) <
            then_branch = yes () => (float[n, 3] sum) {
                value = OptionalGetElement(bias)
                sum = Add(x, value)
            },
            else_branch = no () => (float[n, 3] copy) { copy = Identity(x) }>
        kept = Identity(bias)
    }
"""
X = np.arange(6, dtype=np.float32).reshape(2, 3)
FEED = {
    "text": [["naïve"], [""]],
    "x": X,
    "items": [X[0], np.zeros((2, 0, 1), np.float32), X.T, np.array(7, np.float32)],
    "texts": [np.array([["a", "bc"]], object), np.array(["日本語"], object)],
    "counts": {"a": 2.5, "other": 1.0},
}


@pytest.fixture(scope="module")
def path(build):
    return build(MODEL)


@pytest.fixture(scope="module")
def session(path):
    return migx.Session(path)


@pytest.fixture(scope="module")
def peer(path):
    return onnxruntime.InferenceSession(path.with_suffix(".onnx"))


def spelled_out(value):
    """Shows types and the order of keys, which `==` passes over."""
    if isinstance(value, list):
        return [spelled_out(item) for item in value]
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, repr(value.tolist())
    return repr(value)


def test_inputs_and_outputs_are_described_alike(session, peer):
    def described(one):
        infos = one.get_inputs() + one.get_outputs()
        return [(info.name, info.type, len(info.shape)) for info in infos]

    assert described(session) == described(peer)


@pytest.mark.parametrize(
    "changes",
    [
        {},
        {"bias": None},
        {"bias": X * 2},
        {"items": [], "texts": []},
        {"text": np.array([["x" * 100], ["y"]])},
        {"text": np.array([[float("nan")], [3]], object)},
        {"text": np.array([["a", "b"]], object).T},
        {"text": np.empty((0, 1), object), "x": X[:0]},
    ],
)
def test_results_are_those_of_onnx_runtime(session, peer, changes):
    for names in (None, ["kept", "longer", "doubled"]):
        found, expected = (one.run(names, FEED | changes) for one in (session, peer))
        assert spelled_out(found) == spelled_out(expected)


def test_bytes_are_taken_as_utf8(session):
    feed = FEED | {"text": np.array([["é".encode()], [b"z"]])}
    assert session.run(["doubled"], feed)[0].tolist() == [["éé"], ["zz"]]


def test_only_numbers_stay_on_the_device(session):
    biased, doubled = session.run_on_device(["biased", "doubled"], FEED)
    assert isinstance(biased, migx.Tensor)
    assert doubled.tolist() == [["naïvenaïve"], [""]]
    with pytest.raises(migx.ArgumentError, match=r"tensor\(string\) 'doubled'"):
        session.run_into({}, FEED)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"text": np.zeros((2, 1))}, "float64, expected strings"),
        ({"text": None}, "expected strings"),
        ({"text": [["a"], ["b", "c"]]}, "differ in length"),
        ({"text": [["a\0"], ["b"]]}, "NUL"),
        ({"text": [["\ud800"], ["b"]]}, "Unicode"),
        ({"text": [["a" * 2**20]] + [[""]] * 2**10}, "padded to the longest"),
        ({"text": ["a", "b"]}, "'text' has 1 axes, expected 2"),
        ({"items": X}, "a list of arrays"),
        ({"items": [X.astype(np.float64)]}, "float64, expected float32"),
        ({"items": [np.zeros([1] * 9, np.float32)]}, "the limit is 8"),
        ({"counts": [1.0]}, "a dict"),
        ({"counts": {1: 1.0}}, "keys of type str"),
        ({"bias": X[:1]}, "disagree"),
    ],
)
def test_wrong_values_are_refused(session, changes, message):
    with pytest.raises(migx.ArgumentError, match=message):
        session.run(None, FEED | changes)


def test_maps_of_strings_and_strings_that_are_no_numbers(build):
    graph = """
        model (map(int64, string) x)
            => (map(int64, string) same, float[1, n] numbers, string[1, 2] chosen) {
            same = Identity(x)
            numbers = ai.onnx.ml.CastMap(x)
            chosen = ai.onnx.ml.DictVectorizer<int64_vocabulary = [2, 9]>(x)
        }
    """
    session = migx.Session(build(graph))
    same, numbers, chosen = session.run(None, {"x": {2: "1.25", 1: "-7"}})
    assert same == {1: "-7", 2: "1.25"}
    assert (numbers.tolist(), chosen.tolist()) == ([[-7, 1.25]], [["1.25", ""]])
    assert session.run(["chosen"], {"x": {}})[0].tolist() == [["", ""]]
    with pytest.raises(migx.Error, match="not a number"):
        session.run(None, {"x": {1: "seven"}})


def test_an_item_must_have_the_declared_shape_to_be_used(build):
    graph = """
        model (seq(float[n, 3]) x, int64 i) => (float[n, 3] y) { y = SequenceAt(x, i) }
    """
    session = migx.Session(build(graph))
    assert np.array_equal(session.run(None, {"x": [X.T, X], "i": 1})[0], X)
    with pytest.raises(migx.Error, match=r"declared shape \[\?, 3\]"):
        session.run(None, {"x": [X.T, X], "i": 0})


@pytest.mark.parametrize("dtype", ["<U4", ">U4", "S4"])
def test_the_command_reads_and_writes_numpy_strings(build, tmp_path, dtype):
    path = build(
        "model (string[n, 2] x) => (string[n, 2] y) { y = StringConcat(x, x) }"
    )
    x = np.array([["a", ""], ["four", "é" if "U" in dtype else "e"]], dtype, order="F")
    np.save(tmp_path / "x.npy", x)
    command = [os.environ.get("MIGX_AOT", "migx-aot"), "run", path, "--finish", "never"]
    subprocess.run(
        [*command, "--input", "x=x.npy", "-o", "."], cwd=tmp_path, check=True
    )
    found = np.load(tmp_path / "0/output_0.npy")
    assert np.array_equal(found, np.char.add(x, x).astype(str))
