"""Mixtures of experts, in the forms that ONNX Runtime GenAI exports."""

import numpy as np
from runtime_cases import Arrays, case, floats, i32, integers, u8, uniform

EXPERTS, WIDTH, INNER = 5, 64, 96
SWIGLU = 'activation_type="swiglu", swiglu_fusion=1, k=2, normalize_routing_weights=1'
LIMITED = f"{SWIGLU}, activation_alpha=1.702, activation_beta=1.0, swiglu_limit=1.5"


def tokens(batch: int, length: int) -> Arrays:
    scores = floats(batch * length, EXPERTS)
    # A tie.
    scores[1:2] = 0
    return {"x": floats(batch, length, WIDTH), "scores": scores}


def scales(*shape: int) -> np.ndarray:
    return uniform(-0.05, 0.05, EXPERTS, *shape)


SETS = [tokens(3, 11), tokens(1, 1), tokens(1, 2)]
BIASES = {"b1": floats(EXPERTS, 2 * INNER), "b2": floats(EXPERTS, WIDTH)}

case(
    "experts",
    f"""Y0 = ms.MoE<{LIMITED}>(x, scores, fused, b1, w2, b2)
    Y1 = ms.MoE<activation_type="gelu", k=3>(x, scores, w1, , w2)
    Y2 = ms.MoE<activation_type="silu", k=5>(x, scores, w1, , w2, b2)
    Y3 = ms.MoE(x, scores, w1, , w2)""",
    SETS,
    fused=floats(EXPERTS, 2 * INNER, WIDTH) / 8,
    w1=floats(EXPERTS, INNER, WIDTH) / 8,
    w2=floats(EXPERTS, WIDTH, INNER) / 8,
    **BIASES,
)
case(
    "experts_in_blocks",
    f"""Y0 = ms.QMoE<{LIMITED}, block_size=32>(x, scores, w1, s1, b1, w2, s2, b2)
    Y1 = ms.QMoE<{SWIGLU}, block_size=32>(x, scores, w1, s1, , w2, s2, , , , , z1, z2)
    shares = Sigmoid(scores)
    Y2 = ms.QMoE<{SWIGLU}, block_size=32>(x, scores, w1, s1, , w2, s2, , , , , , , , shares)""",
    SETS,
    **{"w1": u8(EXPERTS, 2 * INNER, WIDTH // 2), "w2": u8(EXPERTS, WIDTH, INNER // 2)},
    **{"s1": scales(2 * INNER, 2), "s2": scales(WIDTH, 3)},
    **{"z1": u8(EXPERTS, 2 * INNER, 1), "z2": u8(EXPERTS, WIDTH, 2)},
    **BIASES,
)
case(
    "experts_by_column",
    f"""Y0 = ms.QMoE<{SWIGLU}, expert_weight_bits=8>(x, scores, w1, s1, b1, w2, s2, b2)
    Y1 = ms.QMoE<{SWIGLU}>(x, scores, half1, s1, , half2, s2, , , , , z1, z2)""",
    SETS,
    **{"w1": u8(EXPERTS, 48, WIDTH), "w2": u8(EXPERTS, WIDTH, 24)},
    **{"half1": u8(EXPERTS, 48, WIDTH // 2), "half2": u8(EXPERTS, WIDTH, 12)},
    **{"s1": scales(48), "s2": scales(WIDTH)},
    **{"z1": u8(EXPERTS, 24), "z2": u8(EXPERTS, WIDTH // 2)},
    **{"b1": floats(EXPERTS, 48), "b2": BIASES["b2"]},
)
case(
    "causal_convolution",
    """Y0, Y1 = ms.CausalConvWithState<ndim=1, activation="silu">(x, w, b, past)
    Y2, Y3 = ms.CausalConvWithState<state_window=0>(x, w)""",
    [{"x": floats(2, 6, steps), "past": floats(2, 6, 2)} for steps in (7, 1)],
    w=floats(6, 1, 3),
    b=floats(6),
)


def step(length: int, past: int) -> Arrays:
    return {
        "ids": integers(0, 50, 1, length),
        "keys": floats(1, 2, past, 16),
        "values": floats(1, 2, past, 16),
        "last": i32([past + length - 1]),
        "total": i32(past + length),
    }


ANGLES = np.outer(np.arange(32), 1e3 ** -np.linspace(0, 1, 8)).astype(np.float32)
case(
    "experts_in_a_decoder",
    f"""x = Gather(embeddings, ids)
    normal = SimplifiedLayerNormalization<axis=-1>(x, gain)
    heads = MatMul(normal, to_heads)
    attended, Y1, Y2 = ms.GroupQueryAttention<num_heads=4, kv_num_heads=2, do_rotary=1>(
        heads, , , keys, values, last, total, cos, sin)
    merged = MatMul(attended, from_heads)
    sum = Add(x, merged)
    rows = SimplifiedLayerNormalization<axis=-1>(sum, gain)
    routed = MatMul(rows, router)
    scores = Flatten<axis=2>(routed)
    mixed = ms.QMoE<{SWIGLU}, block_size=32>(rows, scores, w1, s1, , w2, s2)
    hidden = Add(sum, mixed)
    Y0 = MatMul(hidden, to_logits)""",
    [step(9, 0), step(1, 9)],
    **{"embeddings": floats(50, WIDTH), "to_logits": floats(WIDTH, 50)},
    **{"to_heads": floats(WIDTH, 128) / 8, "from_heads": floats(WIDTH, WIDTH) / 8},
    **{"cos": np.cos(ANGLES), "sin": np.sin(ANGLES)},
    **{"gain": floats(WIDTH), "router": floats(WIDTH, EXPERTS) / 8},
    **{"w1": u8(EXPERTS, 2 * INNER, WIDTH // 2), "w2": u8(EXPERTS, WIDTH, INNER // 2)},
    **{"s1": scales(2 * INNER, 2), "s2": scales(WIDTH, 3)},
)
