"""Build models for AMD chips, time that, and read the code objects. No GPU is needed.

Each FOLDER holds model.onnx. A build fails the check if it takes too long, if a kernel for
a product, a convolution or attention spills registers, or if a tiled float16 kernel has no
matrix instruction. Needs llvm-readelf and llvm-objdump.
"""

import argparse
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

CHIPS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201"]
PRECISIONS = {"float32": [], "float16": ["--fp16"]}
TILED = {"matmul", "convolution", "attention", "decode_attention"}
TEMPLATES = TILED | {"few_rows", "quantized_rows", "attention_row", "depthwise"}
MOST_SECONDS = 90


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def kernel_problems(code: Path, instruction: str | None, llvm_suffix: str) -> list[str]:
    notes = output_of(f"llvm-readelf{llvm_suffix}", "--notes", code)
    figures = re.findall(
        r"\.(\w+_spill_count|private_segment_fixed_size): +(\d+)", notes
    )
    if not figures:
        return ["no metadata"]
    problems = [f"{name} is {value}" for name, value in figures if int(value) > 0]
    if instruction and instruction not in output_of(
        f"llvm-objdump{llvm_suffix}", "-d", code
    ):
        problems.append(f"no {instruction}")
    return problems


def check(
    model: Path, chip: str, precision: str, arguments: argparse.Namespace
) -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        bundle, extracted = Path(scratch, "model.migx"), Path(scratch, "code")
        flags = [
            "--target",
            f"hip:{chip}",
            "--no-cache",
            "--jobs",
            "2",
            *PRECISIONS[precision],
        ]
        start = time.perf_counter()
        output_of(
            arguments.command,
            "build",
            model / "model.onnx",
            "-o",
            bundle,
            "--json",
            *flags,
        )
        seconds = time.perf_counter() - start
        output_of(arguments.command, "inspect", bundle, "--extract", extracted)

        problems = [f"over {MOST_SECONDS} s"] if seconds > MOST_SECONDS else []
        codes, tiled = sorted(extracted.rglob("*.hsaco")), 0
        for code in codes:
            kind = code.stem.partition("-")[2].rpartition("_")[0]
            tiled += kind in TILED
            instruction = None
            if kind in TILED and precision == "float16":
                instruction = "v_mfma" if chip.startswith("gfx9") else "v_wmma"
            if kind in TEMPLATES:
                found = kernel_problems(code, instruction, arguments.llvm_suffix)
                problems += [f"{code.name}: {problem}" for problem in found]
        if tiled == 0:
            problems.append("no tiled kernel")
    print(
        f"{model.name:12} {chip:8} {precision} {seconds:5.1f} s {len(codes):4} kernels",
        "; ".join(problems) or "ok",
        flush=True,
    )
    return not problems


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", metavar="FOLDER", nargs="+", type=Path)
    parser.add_argument("--command", default="migx-aot")
    parser.add_argument("--chip", action="append", help="repeatable; default: all six")
    parser.add_argument("--precision", action="append", choices=PRECISIONS)
    parser.add_argument(
        "--llvm-suffix", default="-22", help="of the LLVM programs' names"
    )
    arguments = parser.parse_args()
    results = [
        check(model, chip, precision, arguments)
        for model in arguments.folders
        for chip in arguments.chip or CHIPS
        for precision in arguments.precision or PRECISIONS
    ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
