"""Measure a CPU session's memory, and how it answers to the batch and the threads.

Each FOLDER holds model.onnx and test_data_set_0, whose inputs all have the batch as
their first axis. Memory is read from /proc, so this runs on Linux only.
"""

import argparse
import json
import re
import subprocess
import tempfile
import time
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper

PROCESSES = 10
BATCH = 10

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("folders", nargs="+", type=Path, metavar="FOLDER")
parser.add_argument("--binary", default="migx-aot")
parser.add_argument("--threads", type=int, default=2)
parser.add_argument("--iterations", type=int, default=5)
options = parser.parse_args()


def command(name: str, bundle: Path, data: Path, *flags: object) -> list[str]:
    words = [name, bundle, "--data", data, "--finish", "never", "--json", *flags]
    return [options.binary, *map(str, words)]


def perf(bundle: Path, data: Path, iterations: int) -> list[str]:
    return command("perf", bundle, data, "--threads", options.threads, "-n", iterations)


def median_ms(bundle: Path, data: Path) -> float:
    report = subprocess.check_output(perf(bundle, data, options.iterations))
    return float(json.loads(report)["median_ms"])


def megabytes(processes: list[subprocess.Popen[bytes]], field: str) -> float:
    total = 0
    for process in processes:
        text = Path(f"/proc/{process.pid}/smaps_rollup").read_text()
        total += int(re.findall(rf"^{field}: +(\d+)", text, re.MULTILINE)[0])
    return total * 1024 / 1e6


def memory(bundle: Path, data: Path, count: int) -> tuple[float, float]:
    """The private megabytes of running processes, and those of the files they map."""
    words = perf(bundle, data, 1_000_000)
    processes = [subprocess.Popen(words) for _ in range(count)]
    try:
        # The first run is over once no process touches a new page for a while.
        before = -1.0
        while (resident := megabytes(processes, "Rss")) - before > 0.5:
            before = resident
            time.sleep(1)
        return megabytes(processes, "Pss_Anon"), megabytes(processes, "Pss_File")
    finally:
        for process in processes:
            process.kill()
            process.wait()


def outputs(bundle: Path, data: Path, threads: int) -> list[bytes]:
    with tempfile.TemporaryDirectory() as folder:
        flags = ["--threads", threads, "--output-dir", folder]
        subprocess.check_output(command("run", bundle, data, *flags))
        return [path.read_bytes() for path in sorted(Path(folder).rglob("*.pb"))]


def measure(folder: Path, scratch: Path) -> None:
    bundle, one, many = scratch / "model.migx", folder / "test_data_set_0", scratch
    model = folder / "model.onnx"
    subprocess.run([options.binary, "build", model, "-o", bundle], check=True)
    for path in one.glob("input_*.pb"):
        tensor = onnx.load_tensor(path)
        repeated = np.concatenate([numpy_helper.to_array(tensor)] * BATCH)
        larger = numpy_helper.from_array(repeated, tensor.name)
        onnx.save_tensor(larger, many / path.name)

    ratio = median_ms(bundle, many) / median_ms(bundle, one)
    first, *others = (outputs(bundle, one, threads) for threads in (1, 2, 7))
    agree = all(other == first for other in others)
    (private, mapped), batched = memory(bundle, one, 1), memory(bundle, many, 1)[0]
    shared = memory(bundle, one, PROCESSES)[1]
    print(
        f"{folder.name}: {BATCH} times the batch takes {ratio:.1f} times as long; "
        f"1, 2 and 7 threads {'agree' if agree else 'DIFFER'}; "
        f"private memory {private:.0f} MB ({batched:.0f} MB at that batch); "
        f"mapped {mapped:.0f} MB by one process, {shared:.0f} MB by {PROCESSES}",
        flush=True,
    )


for case in options.folders:
    with tempfile.TemporaryDirectory() as place:
        measure(case, Path(place))
