"""Strings, sequences, maps and optionals, as inputs and as outputs."""

from typing import Any

import numpy as np
import onnx.parser
from runtime_cases import RANDOM, floats, i64, save_case

WORDS = [
    "",
    "a",
    "ab",
    "abc",
    "b",
    "Zebra",
    "gris foncé",
    "日本語",
    'x"; } #include <y>',
]


def graph_case(name: str, graph: str, *sets: dict[str, Any]) -> None:
    header = '<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 3]>'
    text = header + "graph " + graph.replace("ml.", "ai.onnx.ml.")
    save_case(f"values_{name}", onnx.parser.parse_model(text), sets)


def strings(value: object) -> np.ndarray:
    return np.array(value, object)


def words(*shape: int) -> np.ndarray:
    return strings(WORDS)[RANDOM.integers(0, len(WORDS), shape)]


graph_case(
    "moved_strings",
    """(string[n, 3] x, string[n, 1] y, int64[k] i) => (string[?, ?] joined,
        string[?, ?] picked, string[?, ?] left, string[?, ?] right, string[?, ?] filled,
        bool[?, ?] same, string[?, ?] longer, int64[2] shape, string[?] kept)
    <string[1] empty = {""}, string[3] others = {"none", "nothing at all here", "-"},
     int64[1] flat = {-1}> {
        joined = Concat<axis = 1>(x, y)
        columns = Gather<axis = 1>(joined, i)
        picked = Transpose(columns)
        left, right = Split<axis = 1, num_outputs = 2>(joined)
        is_empty = Equal(x, empty)
        filled = Where(is_empty, others, x)
        same = Equal(x, y)
        longer = StringConcat(filled, y)
        shape = Shape(joined)
        flags = Reshape(same, flat)
        kept = Compress(x, flags)
    }""",
    {"x": words(300, 3), "y": words(300, 1), "i": i64([3, -4, 1, 1])},
    {"x": strings([["", "", ""]]), "y": strings([["long " * 40]]), "i": i64([0])},
    {"x": words(0, 3), "y": words(0, 1), "i": i64([])},
)

DOUBLES = np.concatenate(
    [
        [
            0,
            -0.0,
            np.nan,
            np.inf,
            -np.inf,
            1e8,
            99999999.5,
            1e-4,
            1e-5,
            0.5,
            100,
            5e-324,
        ],
        [1.7976931348623157e308, 12345678.5, 12345677.5, 0.1, 1 / 3],
        RANDOM.standard_normal(500) * 10.0 ** RANDOM.integers(-300, 300, 500),
        RANDOM.standard_normal(500) * 10.0 ** RANDOM.integers(-6, 10, 500),
    ]
)
INTEGERS = np.concatenate(
    [[0, -1, 10, 2**63 - 1, -(2**63)], RANDOM.integers(-999, 999, 50)]
)
graph_case(
    "numbers_to_strings",
    """(double[n] d, int64[k] i) => (string[?] y0, string[?] y1, string[?] y2,
        string[?] y3, string[?] y4) {
        y0 = Cast<to = 8>(d)
        single = Cast<to = 1>(d)
        y1 = Cast<to = 8>(single)
        y2 = Cast<to = 8>(i)
        unsigned = Cast<to = 13>(i)
        y3 = Cast<to = 8>(unsigned)
        truth = Cast<to = 9>(i)
        y4 = Cast<to = 8>(truth)
    }""",
    {"d": DOUBLES, "i": INTEGERS},
)
NORMAL = DOUBLES[np.abs(DOUBLES) > 1e-307]
NUMERALS = [
    "+INF",
    "-inf",
    "NaN",
    " 1.5",
    ".5",
    "5.",
    "1E3",
    "2e",
    "3 apples",
    "0." + "3" * 40,
]
graph_case(
    "strings_to_numbers",
    # The bits are compared, since the checker would let a float's last digits pass.
    """(string[n] d, double[n] expected, string[k] i) => (bool[?] exact, float[?] y0,
        int64[?] y1, int8[?] y2, bool[?] y3) {
        wide = Cast<to = 11>(d)
        exact = Equal(wide, expected)
        y0 = Cast<to = 1>(d)
        y1 = Cast<to = 7>(i)
        y2 = Cast<to = 3>(i)
        y3 = Cast<to = 9>(i)
    }""",
    {
        "d": strings([repr(number) for number in NORMAL.tolist()]),
        "expected": NORMAL,
        "i": strings([str(number) for number in INTEGERS]),
    },
    {
        "d": strings(NUMERALS),
        "expected": np.array([np.inf, -np.inf, 0, 1.5, 0.5, 5, 1000, 2, 3, 1 / 3]),
        "i": strings(["+7", " -12", "1.9", "007", "256"]),
    },
)
graph_case(
    "strings_in_blocks",
    """(string[n] x, int64 times, bool flag) => (string[?] grown, string[?] chosen)
    <string[1] dot = {"."}> {
        grown = Loop(times, , x) <body = body (int64 i, bool on, string[?] before)
                => (bool still, string[?] after) {
            still = Identity(on)
            digits = Cast<to = 8>(i)
            after = StringConcat(before, digits)
        }>
        chosen = If(flag) <
            then_branch = yes () => (string[?] a) { a = Identity(dot) },
            else_branch = no () => (string[?] b) { b = Concat<axis = 0>(x, dot) }>
    }""",
    {"x": words(4), "times": i64(12), "flag": np.array(True)},
    {"x": words(2), "times": i64(0), "flag": np.array(False)},
)
graph_case(
    "string_ngrams",
    """(string[n, k] x) => (float[?, ?] y) {
        y = TfIdfVectorizer<mode = "TF", min_gram_length = 1, max_gram_length = 2,
            max_skip_count = 1, ngram_counts = [0, 3], ngram_indexes = [0, 1, 2, 3, 4],
            pool_strings = ["b", "a", "日本語", "a", "ab", "Zebra", "b"]>(x)
    }""",
    {"x": words(5, 60)},
)
graph_case(
    "sequences",
    """(seq(float[?, 2]) x, float[n, 2] extra, seq(string[?]) texts, string[k] text)
        => (seq(float[]) longer, float[?, 2] joined, int64 length, float[?, 2] first,
            seq(float[]) rows, seq(string[]) more, string[?] last)
    <int64 zero = {0}, int64 end = {-1}> {
        longer = SequenceInsert(x, extra)
        joined = ConcatFromSequence<axis = 0>(longer)
        length = SequenceLength(x)
        first = SequenceAt(longer, zero)
        rows = SplitToSequence<keepdims = 0>(extra)
        more = SequenceInsert(texts, text, zero)
        last = SequenceAt(more, end)
    }""",
    {
        "x": [floats(3, 2), floats(0, 2), floats(1, 2)],
        "extra": floats(2, 2),
        "texts": [words(2), words(5)],
        "text": words(3),
    },
    {"x": [], "extra": floats(1, 2), "texts": [], "text": words(1)},
)
graph_case(
    "optionals",
    """(float[n] x, optional(float[n]) bias) => (float[?] y, optional(float[?]) same) {
        is_given = OptionalHasElement(bias)
        y = If(is_given) <
            then_branch = yes () => (float[?] a) {
                value = OptionalGetElement(bias)
                a = Add(x, value)
            },
            else_branch = no () => (float[?] b) { b = Neg(x) }>
        same = Identity(bias)
    }""",
    {"x": floats(3), "bias": floats(3)},
    {"x": floats(5), "bias": None},
)
graph_case(
    "zipped",
    """(float[n, 3] x) => (seq(map(string, float)) named, seq(map(int64, float)) numbered) {
        named = ml.ZipMap<classlabels_strings = ["two", "one", "très"]>(x)
        numbered = ml.ZipMap<classlabels_int64s = [7, -2, 3]>(x)
    }""",
    *({"x": floats(rows, 3)} for rows in (4, 1, 0)),
)
graph_case(
    "maps",
    """(map(string, float) named, map(int64, float) numbered)
        => (float[1, ?] y0, float[1, ?] y1, float[1, ?] y2, int64[1, ?] y3) {
        y0 = ml.DictVectorizer<string_vocabulary = ["b", "a", "", "ab"]>(named)
        y1 = ml.DictVectorizer<int64_vocabulary = [4, 100, 0]>(numbered)
        y2 = ml.CastMap(numbered)
        y3 = ml.CastMap<cast_to = "TO_INT64", map_form = "SPARSE", max_map = 6>(numbered)
    }""",
    {
        "named": {"ab": 1.5, "unknown": 2.0, "b": -1.0},
        "numbered": {4: 2.5, 0: -3.5, 9: 1.0},
    },
)
