"""Times a small decoder of Mixtral's shape, with more experts and with more choices.

Its operators are those that ONNX Runtime GenAI exports, and its weights are random.
Each model is also compared with ONNX Runtime.
"""

import tempfile
from pathlib import Path

import cases
import numpy as np
import onnx
import onnx.parser
from compare_cpu import Inputs

LAYERS, WIDTH, INNER, VOCABULARY = 2, 256, 896, 1000
HEADS, KEY_HEADS, HEAD_WIDTH = 8, 2, 32
BLOCK, PAST = 32, 64
RANDOM = np.random.default_rng(0)

LAYER = """
    normal# = SimplifiedLayerNormalization<axis=-1>(x#, gain)
    heads# = MatMul(normal#, to_heads#)
    attended#, present_key#, present_value# = com.microsoft.GroupQueryAttention
        <num_heads={heads}, kv_num_heads={key_heads}, do_rotary=1>
        (heads#, , , past_key#, past_value#, last, total, cos, sin)
    merged# = MatMul(attended#, from_heads#)
    sum# = Add(x#, merged#)
    rows# = SimplifiedLayerNormalization<axis=-1>(sum#, gain)
    routed# = MatMul(rows#, router#)
    scores# = Flatten<axis=2>(routed#)
    mixed# = com.microsoft.{operator}, k={choices}, normalize_routing_weights=1,
        activation_type="swiglu", swiglu_fusion=1>(rows#, scores#, {experts})
    x{next} = Add(sum#, mixed#)
"""


def matrix(*shape: int, terms: int) -> np.ndarray:
    return RANDOM.standard_normal(shape, np.float32) / np.float32(terms**0.5)


def expert_weights(experts: int, is_quantized: bool) -> Inputs:
    weights = {}
    for name, columns, depth in ("up", 2 * INNER, WIDTH), ("down", WIDTH, INNER):
        if is_quantized:
            weights[name] = RANDOM.integers(
                0, 256, (experts, columns, depth // 2), np.uint8
            )
            scales = matrix(experts, columns, depth // BLOCK, terms=20 * depth)
            weights[f"{name}_scales"] = scales
        else:
            weights[name] = matrix(experts, columns, depth, terms=depth)
    return weights


def decoder(experts: int, choices: int, is_quantized: bool) -> onnx.ModelProto:
    angles = np.outer(np.arange(1024), 1e6 ** -np.linspace(0, 1, HEAD_WIDTH // 2))
    weights = {
        "embeddings": matrix(VOCABULARY, WIDTH, terms=1),
        "to_logits": matrix(WIDTH, VOCABULARY, terms=WIDTH),
        "gain": np.ones(WIDTH, np.float32),
        "cos": np.cos(angles).astype(np.float32),
        "sin": np.sin(angles).astype(np.float32),
    }
    operator, operands = "MoE<activation_alpha=1.0", "up#, , down#"
    if is_quantized:
        operator = f"QMoE<block_size={BLOCK}"
        operands = "up#, up_scales#, , down#, down_scales#"
    inputs = ["int64[1, tokens] ids", "int32[1] last", "int32 total"]
    outputs = [f"float[1, tokens, {VOCABULARY}] logits"]
    nodes = "x0 = Gather(embeddings, ids)"
    for layer in range(LAYERS):
        own = expert_weights(experts, is_quantized) | {
            "to_heads": matrix(
                WIDTH, (HEADS + 2 * KEY_HEADS) * HEAD_WIDTH, terms=WIDTH
            ),
            "from_heads": matrix(WIDTH, WIDTH, terms=WIDTH),
            "router": matrix(WIDTH, experts, terms=WIDTH),
        }
        weights |= {f"{name}{layer}": array for name, array in own.items()}
        nodes += LAYER.format(
            heads=HEADS,
            key_heads=KEY_HEADS,
            operator=operator,
            choices=choices,
            experts=operands,
            next=layer + 1,
        ).replace("#", str(layer))
        for cache in f"key{layer}", f"value{layer}":
            inputs.append(f"float[1, {KEY_HEADS}, past, {HEAD_WIDTH}] past_{cache}")
            outputs.append(f"float[1, {KEY_HEADS}, all, {HEAD_WIDTH}] present_{cache}")
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]>'
        f"decoder ({', '.join(inputs)}) => ({', '.join(outputs)})"
        f"{{ {nodes} logits = MatMul(x{LAYERS}, to_logits) }}"
    )
    for name, array in weights.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(array, name))
    return model


def step(tokens: int) -> Inputs:
    """One token follows others; several are a prompt."""
    past = PAST if tokens == 1 else 0
    caches = [f"past_{kind}{at}" for at in range(LAYERS) for kind in ("key", "value")]
    inputs: Inputs = {
        "ids": RANDOM.integers(0, VOCABULARY, (1, tokens)),
        "last": np.array([past + tokens - 1], np.int32),
        "total": np.array(past + tokens, np.int32),
    }
    for name in caches:
        inputs[name] = matrix(1, KEY_HEADS, past, HEAD_WIDTH, terms=1)
    return inputs


def main() -> None:
    parser = cases.options(__doc__)
    parser.add_argument("--tokens", type=int, default=1)
    parser.add_argument("--int4", action="store_true", help="QMoE in place of MoE")
    parser.add_argument(
        "mixtures",
        nargs="*",
        default=["2/8", "2/32", "2/128", "4/32", "8/32"],
        metavar="CHOICES/EXPERTS",
    )
    parser.set_defaults(iterations=200)
    args = parser.parse_args()
    for mixture in args.mixtures:
        choices, experts = map(int, mixture.split("/"))
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            onnx.save(decoder(experts, choices, args.int4), folder / "model.onnx")
            cases.save_data(folder, step(args.tokens))
            cases.report(f"{choices} of {experts} experts", folder, args)


if __name__ == "__main__":
    main()
