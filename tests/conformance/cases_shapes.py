"""Ranks, lengths and sizes that only a run decides. These run at fixed shapes too."""

import numpy as np
from runtime_cases import Arrays, case, f32, floats, i64

ONE, LAST, ROWS = i64([1]), i64([-1]), i64([-1, 3])
YES = np.array(True)


def branches(then: str, otherwise: str) -> str:
    """The attributes of an If. Each branch gives the result of its last node."""

    def graph(nodes: str) -> str:
        result = nodes.splitlines()[-1].split("=")[0]
        return f"branch () => ({result}) {{ {nodes} }}"

    return f"<then_branch = {graph(then)}, else_branch = {graph(otherwise)}>"


def squeeze_if_one(source: str, result: str) -> str:
    """PyTorch's squeeze(-1). It reads the constants `last` and `one`."""
    squeezing = branches(
        f"{result}_dropped = Squeeze({source}, last)",
        f"{result}_kept = Identity({source})",
    )
    return f"""{result}_width = Shape<start=-1>({source})
    {result}_is_one = Equal({result}_width, one)
    {result} = If{squeezing}({result}_is_one)"""


def masks(*lists: list[int]) -> list[Arrays]:
    return [{"x": floats(len(keep), 3), "keep": i64(keep)} for keep in lists]


case(
    "shapes_squeezed_matches",
    """found = NonZero(keep)
    picks = Squeeze(found)
    picked = Gather(x, picks)
    Y0 = Reshape(picked, rows)
    unrelated = Neg(x)
    shape = Shape(picked)
    zeros = ConstantOfShape(shape)
    sums = Add(zeros, picked)
    total = ReduceSum<keepdims=0>(sums)
    Y1 = Add(unrelated, total)""",
    masks([1, 0, 1, 1], [0, 1, 0], [0, 0]),
    rows=ROWS,
)
case(
    "shapes_two_squeezed_dimensions",
    """squeezed = Squeeze(x)
    product = MatMul(squeezed, w)
    Y0 = Reshape(product, rows)
    shape = Shape(squeezed)
    Y1 = Size(shape)""",
    [{"x": floats(*sizes, 1, 4)} for sizes in [(2, 5), (1, 3), (4, 1), (1, 1)]],
    w=floats(4, 3),
    rows=ROWS,
)
case(
    "shapes_conditional_squeezes",
    f"""{squeeze_if_one("x", "a")}
    {squeeze_if_one("a", "b")}
    c = Relu(b)
    Y0 = Reshape(c, last)""",
    [{"x": floats(*sizes)} for sizes in [(2, 3, 4), (3, 2, 1), (4, 1, 1)]],
    last=LAST,
    one=ONE,
)
SQUEEZES = branches(squeeze_if_one("x", "a"), "b = Abs(x)")
FLATTENS = branches("c = Reshape(x, last)", "d = Neg(x)")
case(
    "shapes_rank_from_data",
    f"""inner = If{SQUEEZES}(first)
    outer = If{FLATTENS}(second)
    flat = Reshape(inner, last)
    total = ReduceSum<keepdims=0>(outer)
    Y0 = Add(flat, total)""",
    [
        {"x": floats(2, width), "first": np.array(first), "second": np.array(second)}
        for width, first, second in [
            (1, True, True),
            (3, True, False),
            (1, False, True),
        ]
    ],
    last=LAST,
    one=ONE,
)
case(
    "shapes_growing_ranks",
    """total, joined, Y0 = Loop<body = body (int64 i, bool go, sum, list)
            => (bool again, more, longer, float[?] row) {
        again = Identity(go)
        row = Gather(x, i)
        more = Add(sum, row)
        longer = Mul(list, sum)
    }>(count, yes, nothing, two)
    Y1 = Reshape(total, last)
    Y2 = Reshape(joined, last)""",
    [
        {"x": floats(5, width), "count": i64(count)}
        for width, count in [(3, 5), (2, 1), (4, 2)]
    ],
    **{"nothing": f32(0.5), "two": f32(2), "yes": YES, "last": LAST},
)
case(
    "shapes_growing_rank_or_no_iteration",
    """total = Loop<body = body (int64 i, bool go, sum) => (bool again, more) {
        more = Add(sum, x)
        size = ReduceSum<keepdims=0>(more)
        again = Less(size, limit)
    }>(count, yes, start)
    Y0 = Reshape(total, last)""",
    [{"x": f32([1, 2, 3]), "count": i64(count)} for count in (0, 1, 3, 50)],
    **{"start": f32(0.5), "limit": f32(40), "yes": YES, "last": LAST},
)
case(
    "shapes_nested_loops",
    """Y0, Y1 = Loop<body = outer (int64 i, bool c, float[?, 3] a)
            => (bool d, float[?, 3] b, float[?] sums) {
        d = Identity(c)
        b, sums = Loop<body = inner (int64 j, bool e, float[?, 3] f)
                => (bool g, float[?, 3] h, float sum) {
            g = Identity(e)
            h = Concat<axis=0>(f, x)
            sum = ReduceSum<keepdims=0>(h)
        }>(count, yes, a)
    }>(count, yes, x)""",
    [{"x": floats(rows, 3), "count": i64(count)} for rows, count in [(2, 3), (1, 1)]],
    yes=YES,
)
case(
    "shapes_lists_cut_from_data",
    """next = Add(at, one)
    after = Add(next, one)
    first = Slice(table, at, next)
    second = Slice(table, next, after)
    both = Slice(table, at, after)
    Y0 = Slice(x, first, second)
    shape = Concat<axis=0>(first, last)
    Y1 = Reshape(x, shape)
    Y2 = ConstantOfShape(both)
    Y3 = Tile(x, both)
    Y4 = Pad(x, both, , one)
    Y5, Y6 = TopK(x, first)""",
    [
        {"x": floats(6, 3), "table": i64(table), "at": i64([at])}
        for table, at in [([1, 2, 5], 1), ([3, 4, 0, 0], 0), ([9, 9, 1, 3, 7], -3)]
    ],
    one=ONE,
    last=LAST,
)
case(
    "shapes_computed_minus_one",
    """a = Shape(first)
    b = Shape(second)
    difference = Sub(a, b)
    shape = Concat<axis=0>(difference, three)
    Y0 = Reshape(x, shape)
    other = Sub(b, a)
    magnitude = Abs(other)
    two_doubtful = Concat<axis=0>(difference, magnitude, three)
    Y1 = Reshape(x, two_doubtful)""",
    [
        {"x": floats(rows, 3), "first": floats(first), "second": floats(second)}
        for rows, first, second in [(4, 2, 3), (1, 6, 5), (7, 1, 2)]
    ],
    three=i64([3]),
)
# An empty tensor may be of any length.
LENGTHS = [
    3,
    132_301,
    7_654_321,
    2**24 + 1,
    2**24 + 3,
    2**25 + 2,
    2**31 + 129,
    10**11 + 7,
]
case(
    "shapes_through_floats",
    """n = Shape<end=1>(x)
    longer = Mul(n, up)
    real = Cast<to=1>(longer)
    ratio = Div(real, down)
    whole = Ceil(ratio)
    Y0 = Cast<to=7>(whole)
    Y1 = Cast<to=7>(ratio)
    negative = Sub(half, real)
    third = Div(negative, three)
    Y2 = Cast<to=7>(third)
    length = Cast<to=1>(n)
    Y3 = Cast<to=7>(length)
    seventh = Div(length, seven)
    windows = Floor(seventh)
    padded = Mul(windows, seven)
    Y4 = Cast<to=7>(padded)
    precise = Cast<to=11>(longer)
    Y5 = Cast<to=7>(precise)
    scaled = Mul(length, odd)
    Y6 = Cast<to=7>(scaled)
    excess = Sub(n, Y4)
    Y7 = Mul(excess, up)""",
    [{"x": np.zeros((length, 0), np.float32)} for length in LENGTHS],
    **{"up": i64(160), "down": f32(441), "half": f32(0.5), "three": f32(3)},
    **{"seven": f32(7), "odd": f32(0.3628)},
)
for opset in (18, 19):
    case(
        f"shapes_overhanging_pools_{opset}",
        """Y0 = AveragePool<kernel_shape=[3, 2], strides=[3, 2]>(x)
        Y1 = AveragePool<kernel_shape=[3, 2], strides=[3, 2], count_include_pad=1>(x)
        Y2, Y3 = MaxPool<kernel_shape=[4, 2], strides=[4, 2], pads=[1, 0, 0, 0]>(x)
        Y4 = LpPool<kernel_shape=[3, 3], strides=[3, 3], auto_pad="VALID">(x)
        Y5 = MaxPool<kernel_shape=[4, 1], strides=[2, 1]>(x)""",
        [{"x": floats(1, 2, *sizes)} for sizes in [(2, 9), (7, 1), (1, 4)]],
        opset,
    )
case(
    "shapes_repeated_rows",
    """length = Shape(repeats)
    ones = ConstantOfShape<value = int64[1] {1}>(length)
    counts = SplitToSequence(repeats, ones)
    rows = SplitToSequence(x, ones)
    none = SequenceEmpty()
    all = Loop<body = body (int64 i, bool go, earlier) => (bool again, more) {
        again = Identity(go)
        count = SequenceAt(counts, i)
        row = SequenceAt(rows, i)
        shape = Concat<axis=0>(count, one)
        copies = Expand(row, shape)
        more = SequenceInsert(earlier, copies)
    }>(length, yes, none)
    Y0 = ConcatFromSequence<axis=0>(all)""",
    [
        {"x": floats(len(repeats), 3), "repeats": i64(repeats)}
        for repeats in ([1, 0, 2], [3])
    ],
    one=ONE,
    yes=YES,
)
case(
    "shapes_squeezed_batch",
    """squeezed = Squeeze(x)
    Y0 = Gemm(squeezed, w)""",
    [{"x": floats(batch, 4, 1, 1)} for batch in (2, 1)],
    w=floats(4, 3),
)
