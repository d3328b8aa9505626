"""Runs the samples, with the command that MIGX_AOT names."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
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


def run(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def build(model: Path, bundle: Path) -> Path:
    run(
        os.environ.get("MIGX_AOT", "migx-aot"),
        "build",
        model,
        "-o",
        bundle,
        "--no-cache",
    )
    return bundle


def test_digits(tmp_path: Path) -> None:
    bundle = build(HERE / "../digits/model.onnx", tmp_path / "digits.migx")
    said = run(sys.executable, HERE / "digits.py", bundle, HERE / "../digits/image.npy")
    assert said.endswith("the digits are 3 1 4 1 5\n")


def test_generating_with_a_cache_agrees_with_starting_over(tmp_path: Path) -> None:
    model, random = onnx.parser.parse_model(DECODER), np.random.default_rng(0)
    for name, shape in [
        ("words", (WORDS, WIDTH)),
        ("places", (64, WIDTH)),
        ("to_query", (WIDTH, WIDTH)),
        ("to_logits", (WIDTH, WORDS)),
    ]:
        weight = random.normal(size=shape).astype(np.float32)
        model.graph.initializer.append(onnx.numpy_helper.from_array(weight, name))
    onnx.save(model, tmp_path / "model.onnx")
    tokenizer = Tokenizer(models.WordLevel({str(n): n for n in range(WORDS)}, "0"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(tmp_path / "tokenizer.json"))

    tokens = [7, 3, 41]
    for _ in range(32):
        feed = {
            "input_ids": np.array([tokens]),
            "position_ids": np.arange(len(tokens))[None],
            "past_key_values_0": np.zeros((1, 0, WIDTH), np.float32),
        }
        logits, _ = ReferenceEvaluator(model).run(None, feed)
        tokens.append(int(logits[0, -1].argmax()))
    assert len(set(tokens)) > 8

    bundle = build(tmp_path / "model.onnx", tmp_path / "model.migx")
    arguments = bundle, tmp_path / "tokenizer.json", "7 3 41"
    said = run(sys.executable, HERE / "generate.py", *arguments)
    assert [int(word) for word in said.split()] == tokens
