"""The operators of the com.microsoft domain."""

import ml_dtypes
import numpy as np
from runtime_cases import Arrays, case, f32, floats, i8, i32, i64, integers, u8, uniform

TOKENS = [{"x": floats(2, 5, 32)}, {"x": floats(1, 1, 32)}]
ANGLES = uniform(0, 6, 40, 8)
CACHES = {"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)}

case(
    "activations",
    """Y0 = ms.Gelu(x)
    Y1 = ms.BiasGelu(x, b)
    Y2 = ms.FastGelu(x, b)
    Y3 = ms.QuickGelu<alpha=1.5>(x)
    Y4 = ms.FusedMatMul<transB=1, alpha=0.5>(x, x)
    Y5 = ms.FusedMatMul<transBatchA=1, transBatchB=1, transA=1>(x, x)
    Y6 = ms.FusedGemm<activation="LeakyRelu", activation_alpha=0.2, transB=1>(w, w)
    Y7 = ms.FusedConv<activation="Clip", activation_params=[0.0, 6.0],
        kernel_shape=[3, 3], group=1>(image, filters)""",
    [{**one, "w": floats(3, 4), "image": floats(1, 2, 5, 5)} for one in TOKENS],
    b=floats(32),
    filters=floats(3, 2, 3, 3),
)
case(
    "normalizations",
    """Y0, , , Y1 = ms.SkipLayerNormalization<epsilon=0.01>(x, x, g, b, b)
    Y2, , , Y3 = ms.SkipSimplifiedLayerNormalization(x, Y0, g, b)
    Y4 = SimplifiedLayerNormalization<epsilon=0.01, stash_type=1>(x, g)
    Y5, Y6, Y7 = ms.EmbedLayerNormalization(ids, mask, table, table, table, g, b, mask)""",
    [
        {"x": floats(2, 3, 32), "ids": i32([[4, 8, 0], [1, 1, 9]])}
        | {"mask": i32([[1, 1, 1], [1, 1, 0]])}
    ],
    14,  # The opset.
    **{"g": floats(32), "b": floats(32), "table": floats(10, 32)},
)


def step(batch: int, steps: int, past: int) -> Arrays:
    lengths = integers(1, past + steps + 1, batch, kind="int32")
    return {
        "x": floats(batch, steps, 32),
        "past": floats(2, batch, 2, past, 16),
        "lengths": lengths,
        "mask": i32(np.arange(past + steps) < lengths[:, None]),
        "bias": floats(1, 2, steps, past + steps),
    }


case(
    "attention",
    """Y0, Y1 = ms.Attention<num_heads=2, unidirectional=1>(x, w, b, mask, past)
    Y2 = ms.Attention<num_heads=2, qkv_hidden_sizes=[24, 24, 48]>(x, w, b, lengths)
    past_key = Gather(past, zero)
    past_value = Gather(past, one)
    Y3, Y4, Y5 = ms.MultiHeadAttention<num_heads=2, scale=0.1>(
        x, Y0, x, b, mask, bias, past_key, past_value)
    Y6 = ms.MultiHeadAttention<num_heads=4, unidirectional=1>(x, Y0, x)
    Y7 = ms.MultiHeadAttention<num_heads=2>(x, Y4, Y5, b)
    codes, scale, offset = DynamicQuantizeLinear(x)
    Y8 = ms.QAttention<num_heads=2>(codes, q, b, scale, unit, lengths, offset)""",
    [step(2, 5, 0), step(3, 1, 6), step(1, 3, 2)],
    **{"w": floats(32, 96) / 6, "b": floats(96), "q": i8(32, 96), "unit": f32(0.004)},
    **{"zero": i64(0), "one": i64(1)},
)
case(
    "causal_attention_of_other_lengths",
    """Y0 = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(q, k, k)
    Y1, Y2, Y3 = ms.MultiHeadAttention<num_heads=2, unidirectional=1>(
        q, k, k, , , , past, past)""",
    [
        {"q": floats(2, queries, 8), "k": floats(2, keys, 8)}
        | {"past": floats(2, 2, past, 4)}
        for queries, keys, past in [(1, 5, 2), (3, 3, 1), (4, 2, 3), (1, 1, 6)]
    ],
)
case(
    "masks_of_lengths",
    """Y0 = ms.Attention<num_heads=2>(x, w, b, mask)
    Y1 = ms.MultiHeadAttention<num_heads=2>(x, x, x, , packed)""",
    [
        {"x": floats(len(packed) // 3, 5, 32), "mask": i32(mask), "packed": i32(packed)}
        for mask, packed in [
            ([3, 4], [3, 4, 0, 5, 10, 0, 5, 10]),
            ([3, 5, 1, 2], [5, 2, 0, 5, 10, 0, 5, 10]),
            ([2, 0, 5, 0, 5], [4, 0, 5, 0, 5]),
        ]
    ],
    w=floats(32, 96) / 6,
    b=floats(96),
)
case(
    "rotary",
    """Y0 = ms.RotaryEmbedding(x, start, cos, sin)
    Y1 = ms.RotaryEmbedding<interleaved=1, num_heads=1, rotary_embedding_dim=16>(x, at, cos, sin)
    Y2 = ms.RotaryEmbedding<num_heads=2, rotary_embedding_dim=6>(x, at, cos, sin)""",
    [{**one, "at": integers(0, 40, *one["x"].shape[:2])} for one in TOKENS],
    start=i64([7]),
    **CACHES,
)


def grouped_step(steps: int, capacity: int, lengths: list[int]) -> Arrays:
    batch = len(lengths)
    return {
        "q": floats(batch, steps, 64),
        "k": floats(batch, steps, 32),
        "v": floats(batch, steps, 32),
        "pk": floats(batch, 2, capacity, 16),
        "pv": floats(batch, 2, capacity, 16),
        "at": integers(0, 30, batch, steps),
        "last": i32(lengths) - 1,
        "total": i32(max(lengths)),
    }


case(
    "grouped_attention",
    """Y0, Y1, Y2 = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
        q, k, v, pk, pv, last, total, cos, sin)
    qkv = Concat<axis=2>(q, k, v)
    Y3, Y4, Y5 = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, local_window_size=3,
        softcap=2.0, scale=0.3>(qkv, , , pk, pv, last, total)
    Y6, Y7, Y8 = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2>(
        q, k, v, pk, pv, last, total, , , , , sinks)
    Y9, Y10, Y11 = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1,
        rotary_interleaved=1>(q, k, v, pk, pv, last, total, cos, sin, at)""",
    [
        grouped_step(6, 0, [6, 6]),
        grouped_step(1, 7, [8, 5]),
        grouped_step(3, 4, [7]),
        grouped_step(1, 20, [9, 2]),
    ],
    sinks=floats(4),
    **CACHES,
)
case(
    "packed_weights",
    """Y0 = ms.MatMulNBits<K=32, N=7, block_size=16, bits=4>(x, b4, s)
    Y1 = ms.MatMulNBits<K=32, N=7, block_size=16, bits=4>(x, b4, s, z4, , bias)
    Y2 = ms.MatMulNBits<K=32, N=7, block_size=16, bits=8>(x, b8, s, z8)
    Y3 = ms.MatMulNBits<K=7, N=7, block_size=32, bits=4>(Y0, short, bias)
    w = DequantizeLinear<axis=0, block_size=16>(signed, s_by_block)
    Y4 = MatMul(x, w)
    Y5 = ms.GatherBlockQuantized<block_size=16>(table, ids, s, z4)
    Y6 = ms.MatMulNBits<K=32, N=7, block_size=16, bits=2>(x, b2, s)
    Y7 = ms.MatMulNBits<K=32, N=7, block_size=16, bits=4>(x, b4, s, s)""",
    [{**one, "ids": integers(-7, 7, 2, 3)} for one in TOKENS],
    **{"b4": u8(7, 2, 8), "b8": u8(7, 2, 16), "z4": u8(7, 1), "z8": u8(7, 2)},
    **{"s": floats(7, 2), "bias": floats(7), "short": u8(7, 1, 16), "table": u8(7, 16)},
    signed=integers(-8, 8, 32, 7).astype(ml_dtypes.int4),
    s_by_block=floats(2, 7),
    b2=u8(7, 2, 4),
)
case(
    "integer_products",
    """Y0 = ms.DynamicQuantizeMatMul(x, w, scales, zeros, bias)
    Y1 = ms.MatMulIntegerToFloat(codes, w, unit, scales, zero, zeros, bias)
    Y2 = ms.QGemm<transA=1, alpha=0.5>(codes, unit, zero, w, scales, zeros, sums)
    Y3 = ms.MatMulIntegerToFloat(codes, w, scales, unit, zero, zeros)""",
    [{**one, "codes": u8(32, 32)} for one in TOKENS],
    **{"w": i8(32, 9), "scales": uniform(0.01, 0.1, 9), "zeros": i8(9)},
    **{"bias": floats(9), "unit": f32(0.02), "zero": u8(), "sums": i32(range(9))},
)
# The scales are such that no result is near a tie, where either rounding would be right.
case(
    "linear_codes",
    """Y0 = ms.QLinearAdd(x, a, za, x, a, zb, b, zb)
    Y1 = ms.QLinearMul(x, a, za, x, a, zb, b, zb)
    Y2 = ms.QLinearSigmoid(x, a, za, small, zb)
    Y3 = ms.QLinearLeakyRelu<alpha=0.3>(x, a, za, b, zb)
    Y4 = ms.QLinearGlobalAveragePool<channels_last=1>(x, a, za, b, zb)
    Y5 = ms.QLinearAveragePool<kernel_shape=[2, 2]>(x, a, za, b, zb)
    Y6 = ms.QLinearConcat<axis=1>(b, zb, x, a, za, Y0, b, zb)""",
    [{"x": u8(1, 2, 3, 4)}],
    **{"a": f32(0.0317), "b": f32(0.0711), "small": f32(0.0073)},
    **{"za": np.array(120, np.uint8), "zb": np.array(100, np.uint8)},
)
