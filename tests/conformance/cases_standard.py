"""Standard operators, at dynamic shapes and old opsets."""

import numpy as np
from runtime_cases import Arrays, case, f32, floats, i8, i32, i64, integers, u8, uniform

IMAGES = [{"x": floats(1, 4, 9, 12)}, {"x": floats(2, 4, 14, 7)}]

case(
    "top_k",
    """Y0, Y1 = TopK(x, k)
    Y2, Y3 = TopK<largest=0, axis=0>(x, one)""",
    [
        {"x": integers(0, 900, rows, n).astype("float32"), "k": i64([k])}
        for rows, n, k in [(2, 50_000, 300), (3, 17, 17), (1, 1000, 5), (4, 5, 0)]
    ],
    one=i64([1]),
)
case(
    "unique",
    """Y0, Y1, Y2, Y3 = Unique<sorted=0>(x)
    Y4, Y5, Y6, Y7 = Unique<axis=0>(x)""",
    [{"x": integers(0, 6, n, 3)} for n in (700, 1, 40)],
)
case(
    "selection",
    """Y0 = NonZero(x)
    Y1 = CumSum<exclusive=1, reverse=1>(x, zero)
    Y2 = Compress<axis=0>(x, keep)""",
    [
        {"x": integers(0, high, n, 2), "keep": floats(n) > 0}
        for n, high in [(150_001, 2), (3, 1), (257, 3)]
    ],
    zero=i64(0),
)


def detections(count: int, limit: int, least: float) -> Arrays:
    corners = uniform(0, 100, 2, count, 2)
    boxes = np.concatenate([corners, corners + uniform(-20, 20, 2, count, 2)], axis=2)
    scores = uniform(0, 1, 2, 3, count)
    return {"b": boxes, "s": scores, "n": i64([limit]), "least": f32([least])}


case(
    "suppression",
    """Y0 = NonMaxSuppression(b, s, n, iou, least)
    Y1 = NonMaxSuppression<center_point_box=1>(b, s, n, iou)""",
    [detections(1500, 2**63 - 1, 0.3), detections(700, 50, 0), detections(9, 4, 2)],
    iou=f32([0.3]),
)
case(
    "scatter",
    """Y0 = ScatterND<reduction="add">(x, i, u)
    column = Expand(i, width)
    Y1 = ScatterElements<reduction="max">(x, column, u)
    Y2 = ScatterElements(x, column, u)""",
    [
        {"x": floats(500, 3), "i": indices, "u": floats(len(indices), 3)}
        for indices in (integers(-9, 9, 300, 1), np.arange(0, 500, 2)[:, None])
    ],
    width=i64([1, 3]),
)
case(
    "resize",
    """Y0 = Resize<mode="linear">(x, , scales)
    Y1 = Resize<mode="cubic", antialias=1>(x, , scales)
    Y2 = Resize<nearest_mode="floor", coordinate_transformation_mode="asymmetric">(x, , scales)
    Y3 = Resize<axes=[2, 3], keep_aspect_ratio_policy="not_larger">(x, , , box)
    Y4 = Resize<axes=[2, 3], mode="linear", coordinate_transformation_mode="align_corners">(x, , , box)
    Y5 = Resize(x, , double)""",
    IMAGES,
    scales=f32([1, 1, 0.5, 1.75]),
    box=i64([11, 16]),
    double=f32([1, 1, 2, 2]),
)
case(
    "upsample",
    """Y0 = Upsample<scales=[1.0, 1.0, 2.0, 1.5]>(x)
    Y1 = Upsample<mode="linear", scales=[1.0, 1.0, 2.0, 3.0]>(x)
    Y2 = Pad<mode="reflect", pads=[0, 0, 2, 1, 0, 0, 3, 0]>(x)
    Y3 = Slice<starts=[-5, 1], ends=[2147483647, -2], axes=[2, 3]>(x)
    Y4 = Clip<min=-0.5>(x)
    Y5 = LogSoftmax<axis=2>(x)
    Y6 = MaxRoiPool<pooled_shape=[2, 3], spatial_scale=0.5>(x, regions)""",
    IMAGES,
    7,  # The opset.
    regions=f32([[0, 1, 3, 11, 15], [0, -3, 0, 40, 2]]),
)
case(
    "windows",
    """Y0 = ConvTranspose<strides=[2, 3], pads=[1, 0, 0, 2], output_padding=[1, 0], group=2>(x, w)
    Y1 = ConvTranspose<strides=[2, 2], dilations=[2, 1]>(x, w)
    Y2 = Conv<auto_pad="SAME_LOWER", strides=[2, 3], group=2>(x, w)
    Y3 = AveragePool<kernel_shape=[3, 2], strides=[2, 2], pads=[1, 0, 1, 1], ceil_mode=1>(x)
    Y4, Y5 = MaxPool<kernel_shape=[3, 3], strides=[2, 2], ceil_mode=1>(x)
    Y6 = Slice(x, start, end, axes, steps)""",
    IMAGES,
    w=floats(4, 2, 3, 4),
    start=i64([-2, 20]),
    end=i64([-(2**63), 1]),
    axes=i64([2, 3]),
    steps=i64([-1, -3]),
)
case(
    "sizes_through_floats",
    """space = Shape<start=2>(x)
    real = Cast<to=1>(space)
    windows = Div(real, seven)
    whole = Ceil(windows)
    padded = Mul(whole, seven)
    sizes = Cast<to=7>(padded)
    Y = Resize<axes=[2, 3], mode="linear">(x, , , sizes)""",
    IMAGES,
    seven=f32(7),
)
case(
    "sampling",
    """Y0 = GridSample<mode="cubic", padding_mode="reflection">(x, grid)
    Y1 = GridSample<padding_mode="border", align_corners=1>(x, grid)
    Y2 = RoiAlign<output_height=3, output_width=2>(x, regions, images)
    Y3 = ms.GridSample<mode="bicubic", padding_mode="border">(x, grid)""",
    [{"x": floats(2, 3, 9, 12), "grid": uniform(-3, 3, 2, 5, 4, 2)}],
    regions=f32([[0, 1, 9, 8], [-4, 2, 20, 4], [3, 3, 3, 3]]),
    images=i64([1, 0, 1]),
)
case(
    "fourier",
    """Y0 = DFT(x, long)
    Y1 = DFT<inverse=1>(x)
    real = Slice(x, first, second, last)
    Y2 = STFT(real, hop, window)""",
    [{"x": floats(2, n, 2)} for n in (300, 128)],
    long=i64(2048),
    hop=i64(16),
    window=floats(64),
    first=i64([0]),
    second=i64([1]),
    last=i64([2]),
)
case(
    "einsum",
    """Y0 = Einsum<equation="bhid, bhjd -> bjhi">(x, x)
    Y1 = Einsum<equation="...ij,...kj,...kl">(x, x, x)
    Y2 = Einsum<equation="bcij,cc->jb">(x, w)""",
    IMAGES,
    w=floats(4, 4),
)

STEPS = [
    {"x": floats(5, 3, 4), "n": i32([5, 2, 4])},
    {"x": floats(1, 2, 4), "n": i32([1, 1])},
]
case(
    "recurrent",
    """Y0, Y1, Y2 = LSTM<hidden_size=6, direction="bidirectional">(x, w4, r4, b4, n, , , p)
    Y3, Y4 = GRU<hidden_size=6, direction="reverse", linear_before_reset=1>(x, w3, r3, b3, n)
    Y5, Y6 = GRU<hidden_size=6, clip=0.9, activations=["HardSigmoid", "LeakyRelu"],
        activation_alpha=[0.3, 0.1], activation_beta=[0.4]>(x, w3, r3, b3)""",
    STEPS,
    **{"w4": floats(2, 24, 4), "r4": floats(2, 24, 6), "b4": floats(2, 48)},
    **{"w3": floats(1, 18, 4), "r3": floats(1, 18, 6), "b3": floats(1, 36)},
    p=floats(2, 18),
)
case(
    "recurrent_without_steps",
    """Y0, Y1, Y2 = LSTM<hidden_size=6>(x, w4, r4, , n, h, h)
    Y3, Y4 = GRU<hidden_size=6, direction="reverse">(x, w3, r3, , n, h)
    Y5, Y6 = RNN<hidden_size=6>(x, w1, r1, , n, h)""",
    [{"x": floats(5, 3, 4), "n": i32([5, 0, 4]), "h": floats(1, 3, 6)}],
    **{f"w{gates}": floats(1, 6 * gates, 4) for gates in (1, 3, 4)},
    **{f"r{gates}": floats(1, 6 * gates, 6) for gates in (1, 3, 4)},
)
case(
    "loop_over_own_sequence",
    """empty = SequenceEmpty<dtype=1>()
    all = Loop<body = body (int64 i, bool c, seq(float[2]) old)
        => (bool again, seq(float[2]) new) {
        again = Identity(c)
        has_last = Greater(i, zero)
        item = If<then_branch = later () => (float[2] sum) {
            last = SequenceAt(old, back)
            sum = Add(last, x)
        }, else_branch = first () => (float[2] same) { same = Identity(x) }>(has_last)
        new = SequenceInsert(old, item)
    }>(limit, "", empty)
    Y = ConcatFromSequence<axis=0>(all)""",
    [{"x": floats(2), "limit": i64(3)}],
    zero=i64(0),
    back=i64(-1),
)
case(
    "scales_in_pieces",
    """cut = Shape(d)
    before = Slice(s, zero, cut)
    after = Slice(s, cut, two)
    scales = Concat<axis=0>(ones, before, after)
    Y = Resize(x, "", scales)""",
    [{"x": floats(1, 1, 2, 2), "s": f32([2, 3]), "d": floats(n)} for n in (1, 2)],
    **{"ones": f32([1, 1]), "zero": i64([0]), "two": i64([2])},
)
case(
    "loop_until",
    """Y0, Y1, Y2 = Loop<body = body (int64 i, bool c, float[] v, float[] all)
        => (bool again, float[] half, float[] more, float[] each) {
        half = Mul(v, rate)
        more = Concat<axis=0>(all, half)
        each = Slice(more, minus_two, minus_one)
        largest = ReduceMax<keepdims=0>(half)
        again = Greater(largest, rate)
    }>(limit, go, x, x)""",
    [
        {"x": uniform(1, high, n), "limit": i64(limit), "go": np.array(True)}
        for n, high, limit in [(3, 1e6, 100), (2, 1e6, 4)]
    ],
    rate=f32(0.5),
    minus_two=i64([-2]),
    minus_one=i64([-1]),
)
case(
    "sequences",
    """rows = SplitToSequence<axis=1, keepdims=0>(x)
    n = SequenceLength(rows)
    empty = SequenceEmpty()
    heads = Loop<body = body (int64 i, bool c, seq(float[]) s) => (bool d, seq(float[]) t) {
        d = Identity(c)
        row = SequenceAt(rows, i)
        end = Add(i, one)
        head = Slice(row, zero, end, one)
        t = SequenceInsert(s, head)
    }>(n, go, empty)
    Y0 = ConcatFromSequence<axis=1>(heads)
    fewer = SequenceErase(heads, first)
    Y1 = SequenceAt(fewer, first)
    pieces = SplitToSequence<axis=1>(x, lengths)
    Y2 = SequenceAt(pieces, last)
    negated = SequenceMap<body = each (float[] a) => (float[] b) { b = Neg(a) }>(pieces)
    Y3 = ConcatFromSequence<axis=1>(negated)
    Y4 = ConcatFromSequence<axis=-1, new_axis=1>(rows)""",
    [
        {"x": floats(2, 5, 4), "lengths": i64([1, 0, 4])},
        {"x": floats(2, 3, 4), "lengths": i64([2, 1])},
    ],
    **{"zero": i64([0]), "one": i64([1]), "first": i64(0), "last": i64(-1)},
    go=np.array(True),
)
case(
    "quantized",
    """Y0 = ConvInteger<pads=[1, 2, 0, 1], strides=[2, 1], group=2>(x, u, x_zero, u_zero)
    image = DequantizeLinear(x, x_scale, x_zero)
    filters = DequantizeLinear<axis=0>(w, w_scale, w_zero)
    Y1 = Conv<pads=[1, 1, 1, 1], group=2>(image, filters)
    weights = DequantizeLinear(m, w_scale, w_zero)
    Y2 = MatMul(image, weights)
    codes, scale, zero = DynamicQuantizeLinear(image)
    Y3 = MatMulInteger(codes, m, zero, w_zero)""",
    [{"x": u8(1, 4, 9, 8)}, {"x": u8(2, 4, 5, 8)}],
    **{"x_scale": f32(0.03), "x_zero": u8(), "u": u8(6, 2, 3, 3), "u_zero": u8()},
    **{"w": i8(6, 2, 3, 3), "w_scale": uniform(0.01, 0.1, 6), "w_zero": i8(6)},
    m=i8(8, 6),
)
case(
    "image_norms",
    """image = Conv<pads=[1, 1, 1, 1]>(x, w)
    grouped = Reshape(image, by_group)
    normal = InstanceNormalization(grouped, group_scale, group_bias)
    shape = Shape(image)
    Y0 = Reshape(normal, shape)
    Y1 = InstanceNormalization(image, scale, bias)
    Y2 = GroupNormalization<num_groups=3>(image, scale, bias)
    Y3 = GlobalAveragePool(image)
    Y4 = GlobalMaxPool(x)
    Y5 = ConvTranspose<strides=[2, 2], pads=[1, 1, 1, 1], group=2>(Y1, up)""",
    [
        {"x": floats(*shape) + 5}
        for shape in [(1, 4, 50, 37), (2, 4, 3, 5), (3, 4, 1, 2)]
    ],
    w=floats(12, 4, 3, 3),
    by_group=i64([0, 3, -1]),
    group_scale=floats(3),
    group_bias=floats(3),
    scale=floats(12),
    bias=floats(12),
    up=floats(12, 5, 4, 4),
)
