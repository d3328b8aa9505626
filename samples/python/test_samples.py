"""Runs the samples, with the command that MIGX_AOT names."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx.reference import ReferenceEvaluator
from tokenizers import Tokenizer, models, pre_tokenizers

HERE = Path(__file__).parent
WORDS, WIDTH = 50, 16

# One attention layer without a causal mask: the last token's logits need none.
DECODER = f"""
    <ir_version: 10, opset_import: ["": 18]>
    decoder (
        int64[batch, new] input_ids,
        int64[batch, new] position_ids,
        float[batch, past, {WIDTH}] past_key_values_0
    ) => (float[batch, new, {WORDS}] logits, float[batch, total, {WIDTH}] present_0) {{
        word = Gather(words, input_ids)
        place = Gather(places, position_ids)
        hidden = Add(word, place)
        present_0 = Concat<axis = 1>(past_key_values_0, hidden)
        query = MatMul(hidden, to_query)
        keys = Transpose<perm = [0, 2, 1]>(present_0)
        scores = MatMul(query, keys)
        weights = Softmax(scores)
        mixed = MatMul(weights, present_0)
        logits = MatMul(mixed, to_logits)
    }}
"""

# The same function, laid out as ONNX Runtime GenAI does: the head size is only named.
GENAI_DECODER = f"""
    <ir_version: 10, opset_import: ["": 18, "com.microsoft": 1]>
    decoder (
        int64[batch, new] input_ids,
        int64[batch, total] attention_mask,
        int64[batch, new] position_ids,
        float[batch, 1, past, kv_cache_dim] past_key_values_key,
        float[batch, 1, past, kv_cache_dim] past_key_values_value
    ) => (
        float[batch, new, {WORDS}] logits,
        float[batch, 1, total, kv_cache_dim] present_key,
        float[batch, 1, total, kv_cache_dim] present_value
    ) <int64[1] axes = {{1}}, int64 one = {{1}}> {{
        word = Gather(words, input_ids)
        place = Gather(places, position_ids)
        hidden = Add(word, place)
        query = MatMul(hidden, to_query)
        seen = ReduceSum<keepdims = 0>(attention_mask, axes)
        last = Sub(seen, one)
        lasts = Cast<to = 6>(last)
        mask_shape = Shape(attention_mask)
        length = Gather(mask_shape, one)
        total = Cast<to = 6>(length)
        mixed, present_key, present_value = com.microsoft.GroupQueryAttention<
            num_heads = 1, kv_num_heads = 1, scale = 1.0
        >(query, hidden, hidden, past_key_values_key, past_key_values_value, lasts, total)
        logits = MatMul(mixed, to_logits)
    }}
"""


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def build(model: Path, bundle: Path, *flags: str) -> Path:
    run(
        os.environ.get("MIGX_AOT", "migx-aot"),
        "build",
        model,
        "-o",
        bundle,
        "--no-cache",
        *flags,
    )
    return bundle


def test_digits(tmp_path: Path) -> None:
    bundle = build(HERE / "../digits/model.onnx", tmp_path / "digits.migx")
    said = run(sys.executable, HERE / "digits.py", bundle, HERE / "../digits/image.npy")
    assert said.endswith("the digits are 3 1 4 1 5\n")


def save_decoder(text: str, folder: Path) -> onnx.ModelProto:
    model, random = onnx.parser.parse_model(text), np.random.default_rng(0)
    for name, shape in [
        ("words", (WORDS, WIDTH)),
        ("places", (64, WIDTH)),
        ("to_query", (WIDTH, WIDTH)),
        ("to_logits", (WIDTH, WORDS)),
    ]:
        weight = random.normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, folder / "model.onnx")
    return model


@pytest.mark.parametrize("decoder", [DECODER, GENAI_DECODER], ids=["plain", "genai"])
def test_generating_with_a_cache_agrees_with_starting_over(
    decoder: str, tmp_path: Path
) -> None:
    reference = ReferenceEvaluator(save_decoder(DECODER, tmp_path))
    tokens = [7, 3, 41]
    for _ in range(32):
        feed = {
            "input_ids": np.array([tokens]),
            "position_ids": np.arange(len(tokens))[None],
            "past_key_values_0": np.zeros((1, 0, WIDTH), np.float32),
        }
        logits, _ = reference.run(None, feed)
        tokens.append(int(logits[0, -1].argmax()))
    assert len(set(tokens)) > 8

    save_decoder(decoder, tmp_path)
    tokenizer = Tokenizer(models.WordLevel({str(n): n for n in range(WORDS)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    bundle = build(tmp_path / "model.onnx", tmp_path / "model.migx", "--state", "auto")
    arguments = bundle, tmp_path / "tokenizer.json", "7 3 41"
    said = run(sys.executable, HERE / "generate.py", *arguments)
    assert [int(word) for word in said.split()] == tokens

    def generate(flags: str) -> list[int]:
        said = run(sys.executable, HERE / "generate.py", *arguments, *flags.split())
        return [int(word) for word in said.split()]

    sampled = generate("--temperature 20 --seed 1")
    assert sampled != tokens and sampled == generate("--temperature 20 --seed 1")
    assert generate("--temperature 20 --top-k 1") == tokens
    assert generate("--temperature 20 --top-p 0.001") == tokens
    assert generate(f"--stop {tokens[6]}") == tokens[: tokens.index(tokens[6], 3)]
