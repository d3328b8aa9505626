"""Continue a text, and print it as it comes. The cache never leaves the device.

It takes a decoder as Hugging Face or ONNX Runtime GenAI exports it: `input_ids`, and
perhaps `attention_mask` and `position_ids`, in; `logits` out.

    pip install 'tokenizers<1'
    migx-aot build model.onnx --state auto
    python generate.py model.migx tokenizer.json "The capital of France is"
"""

import argparse
import sys
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import islice, takewhile

import migx
import numpy as np
from tokenizers import Tokenizer


@dataclass
class Sampler:
    temperature: float
    top_k: int
    top_p: float
    random: np.random.Generator

    def __call__(self, logits: np.ndarray) -> int:
        if self.temperature == 0:
            return int(logits.argmax())
        logits = logits.astype(np.float32)
        count = min(self.top_k, len(logits))
        tokens = np.argpartition(-logits, count - 1)[:count]
        tokens = tokens[np.argsort(-logits[tokens])]
        weights = np.exp((logits[tokens] - logits[tokens[0]]) / self.temperature)
        # The fewest of the likeliest tokens that hold `top_p` of the weight.
        kept = np.searchsorted(weights.cumsum(), self.top_p * weights.sum()) + 1
        tokens, weights = tokens[:kept], weights[:kept]
        return int(self.random.choice(tokens, p=weights / weights.sum()))


def generate(
    session: migx.Session, prompt: list[int], choose: Callable[[np.ndarray], int]
) -> Iterator[int]:
    names = {port.name for port in session.get_inputs()}
    state = session.new_state()
    tokens = prompt
    while True:
        total = state.length + len(tokens)
        step = {
            "input_ids": [tokens],
            "attention_mask": np.ones((1, total), np.int64),
            "position_ids": [range(state.length, total)],
        }
        feed = {name: value for name, value in step.items() if name in names}
        (logits,) = session.run(["logits"], feed, state=state)
        tokens = [choose(logits[0, -1])]
        yield tokens[0]


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    add = parser.add_argument
    add("bundle")
    add("tokenizer", help="the model's tokenizer.json")
    add("prompt")
    add("--tokens", type=int, default=32, help="the most to add")
    add("--stop", help="a token that ends the text, such as '<|im_end|>'")
    add("--temperature", type=float, default=0, help="0 takes the likeliest token")
    add("--top-k", type=int, default=50, help="sample among this many tokens")
    add("--top-p", type=float, default=1, help="and among those that hold this share")
    add("--seed", type=int)
    options = parser.parse_args()
    if options.temperature < 0 or options.top_k < 1 or not 0 < options.top_p <= 1:
        parser.error("expected --temperature >= 0, --top-k >= 1 and 0 < --top-p <= 1")
    return options


def main() -> None:
    options = parse_options()
    tokenizer = Tokenizer.from_file(options.tokenizer)
    prompt = tokenizer.encode(options.prompt).ids
    if not prompt:
        sys.exit("the prompt has no tokens")
    stop = tokenizer.token_to_id(options.stop) if options.stop else None
    if options.stop and stop is None:
        sys.exit(f"the tokenizer has no token {options.stop!r}")
    random = np.random.default_rng(options.seed)
    sampler = Sampler(options.temperature, options.top_k, options.top_p, random)
    session = migx.Session(options.bundle, allow_compiler_process=True)

    start = time.perf_counter()
    tokens, printed = list(prompt), 0
    added = islice(generate(session, prompt, sampler), options.tokens)
    for token in takewhile(lambda token: token != stop, added):
        tokens.append(token)
        # A character may take several tokens, and shows as U+FFFD until it is whole.
        text = tokenizer.decode(tokens).rstrip("\ufffd")
        print(text[printed:], end="", flush=True)
        printed = len(text)
    print(tokenizer.decode(tokens)[printed:])
    rate = (len(tokens) - len(prompt)) / (time.perf_counter() - start)
    print(f"{rate:.1f} tokens per second on {session.device}", file=sys.stderr)


if __name__ == "__main__":
    main()
