"""Time migx-aot on an NVIDIA GPU, in float16 at fixed shapes, beside AOTInductor.

Exports the models into FOLDER with seeded weights, unless they are there. Each case is
built, checked against ONNX Runtime at its own shape, and timed on those inputs with
`migx-aot perf`. The peer's times are those that peer_gpu.py gave on an H100 80GB HBM3;
on any other card, pass that script's output with --peer.
"""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx

TESTS = Path(__file__).resolve().parent.parent
BUILD = ["--target", "cuda:sm_90", "--fp16", "--convert-io"]
RUN = ["--device", "cuda"]


@dataclass(frozen=True)
class Case:
    model: str
    size: str
    shape: str
    peer_ms: float | None = None
    fixed: bool = True

    def __str__(self) -> str:
        return f"{self.model}:{self.size}"


CASES = [
    Case("bert-base", "1x128", "batch=1,sequence=128,padded=0", 0.452),
    Case("bert-base", "32x128", "batch=32,sequence=128,padded=0", 1.870),
    Case("distilgpt2", "1x128", "batch=1,sequence=128,padded=0", 0.285),
    Case("distilgpt2", "16x384", "batch=16,sequence=384,padded=0", 2.419),
    Case("resnet50", "1", "batch=1", 0.416),
    Case("resnet50", "64", "batch=64", 2.714),
    Case("vit-base", "1", "batch=1"),
    Case("vit-base", "32", "batch=32"),
    # A decoder's cache grows with each token, so its build is dynamic.
    Case("smollm2", "1+127", "batch=1,sequence=1,past=127,padded=0", fixed=False),
]


def call(*words: object) -> str:
    done = subprocess.run(
        list(map(str, words)), capture_output=True, text=True, check=False
    )
    if done.returncode:
        sys.exit(f"{' '.join(map(str, words))} failed:\n{done.stdout}{done.stderr}")
    return done.stdout


class Benchmark:
    """One case, in a folder of its own."""

    def __init__(self, case: Case, args: argparse.Namespace):
        self.case, self.binary = case, args.binary
        self.root = args.folder / f"{case.model}-{case.size}"
        self.model = self.root / case.model / "model.onnx"
        self.data = self.model.with_name("test_data_set_0")
        self.tuning = self.root / "tuning.json"

    def export(self) -> None:
        if not (self.data / "output_0.pb").exists():
            script = TESTS / "benchmarks/export_models.py"
            shape = ["--random-weights", "--shape", self.case.shape]
            call(sys.executable, script, self.root, self.case.model, *shape)

    def shapes(self) -> list[str]:
        files = sorted(self.data.glob("input_*.pb")) if self.case.fixed else []
        tensors = [onnx.load_tensor(file) for file in files]
        return [f"--shape={t.name}={','.join(map(str, t.dims))}" for t in tensors]

    def build(self, tuned: bool) -> Path:
        """Checks a build, and returns its bundle: equal options give equal bytes."""
        flags = BUILD + ([f"--tuning={self.tuning}"] if tuned else [])
        check = [TESTS / "conformance/check.py", self.root, f"--binary={self.binary}"]
        check += [f"--build={' '.join(flags)}", f"--run={' '.join(RUN)}", "--l2=1e-2"]
        call(sys.executable, *check, *(["--fixed"] if self.case.fixed else []))
        bundle = self.root / ("tuned.migx" if tuned else "untuned.migx")
        call(self.binary, "build", self.model, "-o", bundle, *flags, *self.shapes())
        return bundle

    def tune(self, candidates: int) -> None:
        flags = [*BUILD, *RUN, *self.shapes(), "--data", self.data]
        flags += ["--candidates", candidates]
        call(self.binary, "tune", self.model, "-o", self.tuning, *flags)

    def perf_command(self, bundle: Path, runs: int) -> list[object]:
        return [
            self.binary,
            "perf",
            bundle,
            *RUN,
            "--data",
            self.data,
            "-n",
            runs,
            "--json",
        ]

    def time(self, bundle: Path) -> dict[str, Any]:
        report: dict[str, Any] = json.loads(call(*self.perf_command(bundle, 300)))
        return report

    def device_mib(self, bundle: Path) -> int:
        """The most that the card has in use during a run, the driver's share included."""
        query = [
            "nvidia-smi",
            "--query-gpu=memory.used",
            "--format=csv,noheader,nounits",
        ]
        command = list(map(str, self.perf_command(bundle, 1000)))
        most = 0
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as process:
            while process.poll() is None:
                most = max(most, int(call(*query).split()[0]))
                time.sleep(0.02)
        return most


def prepare(benchmark: Benchmark) -> Path:
    benchmark.export()
    return benchmark.build(tuned=False)


def report(
    benchmarks: list[Benchmark], bundles: list[Path], peer: dict[str, float]
) -> None:
    """Times one case at a time, and prints a table."""
    print("| Case | ms | Peer, ms | Ratio | Launches | Load and first run, ms |")
    print("|---|---|---|---|---|---|")
    ratios = []
    for benchmark, bundle in zip(benchmarks, bundles, strict=True):
        result = benchmark.time(bundle)
        bundle.with_suffix(".json").write_text(json.dumps(result))
        ms, start = result["median_ms"], result["load_ms"] + result["first_run_ms"]
        versus = " | "
        if peer_ms := peer.get(str(benchmark.case)):
            ratios.append(peer_ms / ms)
            versus = f"{peer_ms:.3f} | {ratios[-1]:.2f}"
        print(
            f"| {benchmark.case} | {ms:.3f} | {versus} | {result['launches']} | {start:.0f} |"
        )
    if ratios:
        print(
            f"\nGeometric mean of the ratios: {statistics.geometric_mean(ratios):.2f}\n"
        )
    sys.stdout.flush()


def peer_times(path: Path | None, card: str) -> dict[str, float]:
    """The best time of each case in the output of one or more runs of peer_gpu.py."""
    if path is None:
        is_same_card = "H100 80GB HBM3" in card
        return {
            str(case): case.peer_ms for case in CASES if case.peer_ms and is_same_card
        }
    found = re.findall(r"^(\S+): graph ([\d.]+) ms", path.read_text(), re.MULTILINE)
    return {
        case: min(float(ms) for name, ms in found if name == case) for case, _ in found
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("folder", type=Path, metavar="FOLDER")
    add("cases", nargs="*", help=", ".join(map(str, CASES)))
    add("--binary", default="target/release/migx-aot")
    add("--peer", type=Path, help="a file with the output of peer_gpu.py")
    add("--tune", type=int, metavar="N", help="also tune, with N candidates")
    add("--memory", action="store_true", help="also measure the device memory in use")
    add("--jobs", type=int, default=2, help="cases to export and check at once")
    args = parser.parse_intermixed_args()
    if unknown := set(args.cases) - set(map(str, CASES)):
        parser.error(f"unknown case: {', '.join(sorted(unknown))}")
    chosen = [case for case in CASES if str(case) in args.cases or not args.cases]
    benchmarks = [Benchmark(case, args) for case in chosen]
    card = call("nvidia-smi", "--query-gpu=name", "--format=csv,noheader").splitlines()[
        0
    ]
    peer = peer_times(args.peer, card)

    with ThreadPoolExecutor(args.jobs) as pool:
        bundles = list(pool.map(prepare, benchmarks))
        print(f"{card}, untuned\n")
        report(benchmarks, bundles, peer)
        for benchmark, bundle in zip(benchmarks, bundles, strict=True):
            if args.memory:
                used, size = benchmark.device_mib(bundle), bundle.stat().st_size >> 20
                print(
                    f"{benchmark.case}: {used} MiB in use, for a bundle of {size} MiB"
                )
        if args.tune:
            fixed = [benchmark for benchmark in benchmarks if benchmark.case.fixed]
            for benchmark in fixed:
                benchmark.tune(args.tune)
            bundles = list(pool.map(partial(Benchmark.build, tuned=True), fixed))
            print(f"{card}, tuned\n")
            report(fixed, bundles, peer)


if __name__ == "__main__":
    main()
