"""Requests a second through Triton, with and without batching, beside the bare loader.

MODEL takes int64 inputs of the shape [batch, sequence], as MiniLM does. Each request
has one row. Run tests/embedding/triton once before, which installs the server.
"""

import argparse
import json
import queue
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

sys.path.append(str(Path(__file__).resolve().parents[2] / "loader/triton/tests"))
from server import Server, serve, tensors

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("model", type=Path, metavar="MODEL")
parser.add_argument("--binary", default="migx-aot")
parser.add_argument("--library", type=Path, default="target/release/libtriton_migx.so")
parser.add_argument("--sequence", type=int, nargs="+", default=[16, 128])
parser.add_argument("--clients", type=int, default=32)
parser.add_argument("--seconds", type=float, default=3)
parser.add_argument("--rounds", type=int, default=3)
options = parser.parse_args()

CONFIGURATIONS = {
    "unbatched": "max_batch_size: 1",
    "batched": f"max_batch_size: {options.clients}",
}


def command(*arguments: object) -> Any:
    words = [options.binary, *map(str, arguments), "--json"]
    return json.loads(subprocess.run(words, stdout=subprocess.PIPE, check=True).stdout)


def sentences(names: list[str], rows: int, sequence: int) -> dict[str, np.ndarray]:
    return {name: np.ones((rows, sequence), np.int64) for name in names}


def loader_rate(bundle: Path, inputs: dict[str, np.ndarray], rows: int) -> float:
    flags = []
    for position, (name, array) in enumerate(inputs.items()):
        file = bundle.with_name(f"{position}.npy")
        np.save(file, array)
        flags += ["--input", f"{name}={file}"]
    count = max(3, 100 // rows)
    report = command("perf", bundle, "--finish", "never", "-n", count, *flags)
    return float(1000 * rows / report["median_ms"])


def triton_rate(server: Server, model: str, inputs: list[Any]) -> float:
    """Each client sends its next request when it has its answer."""
    errors: queue.Queue[Exception | None] = queue.Queue()

    def send() -> None:
        server.client.async_infer(
            model, inputs, lambda result, error: errors.put(error)
        )

    start = time.perf_counter()
    sent, answered = options.clients, 0
    for _ in range(sent):
        send()
    while answered < sent:
        if error := errors.get():
            raise error
        answered += 1
        if time.perf_counter() - start < options.seconds:
            send()
            sent += 1
    return answered / (time.perf_counter() - start)


def measure(server: Server, bundle: Path, sequence: int) -> dict[str, float]:
    names = [port.name for port in server.client.get_model_metadata("batched").inputs]
    rates = {}
    for rows in [1, options.clients]:
        inputs = sentences(names, rows, sequence)
        rates[f"loader, batch {rows}"] = loader_rate(bundle, inputs, rows)
    for model in CONFIGURATIONS:
        request = tensors(sentences(names, 1, sequence))
        rates[f"Triton, {model}"] = triton_rate(server, model, request)
    return rates


with tempfile.TemporaryDirectory() as temporary:
    folder = Path(temporary)
    bundle = folder / "model.migx"
    command("build", options.model, "-o", bundle)
    with serve(
        folder, options.library, ["--backend-config=migx,finish=never"]
    ) as server:
        for model, text in CONFIGURATIONS.items():
            home = server.repository / model
            (home / "1").mkdir(parents=True)
            (home / "1/model.migx").hardlink_to(bundle)
            (home / "config.pbtxt").write_text(f'backend: "migx"\n{text}')
            server.client.load_model(model)
        for sequence in options.sequence:
            rounds = [measure(server, bundle, sequence) for _ in range(options.rounds)]
            best = (f"{way} {max(it[way] for it in rounds):.0f}" for way in rounds[0])
            print(f"{sequence} tokens, requests a second:", "; ".join(best))
