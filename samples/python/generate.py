"""Continue a text greedily, with a key/value cache that never leaves the device.

It takes a decoder as Hugging Face or ONNX Runtime GenAI exports it: `input_ids`,
`attention_mask`, perhaps `position_ids`, and `past_key_values.*` in; `logits` and
`present.*` out.

    pip install 'tokenizers<1'
    migx-aot build model.onnx -o model.migx
    python generate.py model.migx tokenizer.json "The capital of France is"
"""

import argparse
import sys
import time
from collections.abc import Iterator
from itertools import islice
from typing import Any

import migx
import numpy as np
from tokenizers import Tokenizer

PAST, PRESENT = "past_key_values", "present"


def empty_cache(past: migx.TensorInfo, present: migx.TensorInfo) -> np.ndarray:
    """A batch of one, with nothing along the axis that grows.

    An export may leave the head size open in `past`; `present` then tells it.
    """
    axes = zip(past.shape[1:], present.shape[1:], strict=True)
    rest = [next((size for size in axis if isinstance(size, int)), 0) for axis in axes]
    return np.zeros([1, *rest], past.dtype)


def generate(session: migx.Session, prompt: list[int]) -> Iterator[int]:
    ports = {port.name: port for port in session.get_inputs()}
    pasts = [name for name in ports if name.startswith(PAST)]
    outputs = {port.name: port for port in session.get_outputs()}
    presents = {name: outputs[name.replace(PAST, PRESENT)] for name in pasts}
    wanted = ["logits", *(port.name for port in presents.values())]
    cache: list[Any] = [empty_cache(ports[name], presents[name]) for name in pasts]
    tokens, seen = prompt, 0
    while True:
        total = seen + len(tokens)
        step = {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": [range(seen, total)],
        }
        feed = {name: value for name, value in step.items() if name in ports}
        feed.update(zip(pasts, cache, strict=True))
        logits, *cache = session.run_on_device(wanted, feed)
        tokens, seen = [int(logits.numpy()[0, -1].argmax())], total
        yield tokens[0]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("bundle")
    parser.add_argument("tokenizer", help="the model's tokenizer.json")
    parser.add_argument("prompt")
    parser.add_argument("--tokens", type=int, default=32, help="how many to add")
    options = parser.parse_args()

    tokenizer = Tokenizer.from_file(options.tokenizer)
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt:
        parser.error("the prompt has no tokens")
    session = migx.Session(options.bundle, allow_compiler_process=True)
    start = time.perf_counter()
    added = list(islice(generate(session, prompt), options.tokens))
    rate = len(added) / (time.perf_counter() - start)
    print(tokenizer.decode(prompt + added))
    print(f"{rate:.1f} tokens per second on {session.device}", file=sys.stderr)


if __name__ == "__main__":
    main()
