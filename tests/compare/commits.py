"""Shows what two commits build differently: commits.py OLD NEW [MODEL.onnx...]

OLD and NEW are commits, which are built under target/compare, or paths of the command itself.
Each model is built by both, for every target, in float32 and with --fp16. Without models, the
sample and the cases that ONNX Runtime gives the outputs of are taken.

A line names each build that differs. The sources and code objects of both stay in
target/compare/old and new, for diff and a disassembler. The exit status is 1 if any differ.
"""

import argparse
import itertools
import json
import os
import shlex
import shutil
import subprocess
import sys
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
WORK = ROOT / "target/compare"
CPU_LEVELS = ["v2", "v3", "v3+vnni", "v4", "v4+vnni", "v4+bf16", "v4+amx"]
AMD_CHIPS = ["gfx90a", "gfx942", "gfx950", "gfx1100", "gfx1151", "gfx1201"]
TARGETS = [
    *(f"cpu:x86-64-{level}" for level in CPU_LEVELS),
    "cpu:aarch64",
    *(f"cuda:sm_{number}" for number in (80, 89, 90, 120)),
    *(f"hip:{chip}" for chip in AMD_CHIPS),
]


@dataclass
class Built:
    """What a build made, without the names of its kernels, which follow from their sources."""

    sections: dict[str, str]
    launches: list[tuple[str, int]]
    sources: Counter[bytes]
    code: Counter[bytes]


def run(*command: str | Path, cwd: Path = ROOT) -> str:
    return subprocess.run(
        command, cwd=cwd, check=True, stdout=subprocess.PIPE, text=True
    ).stdout


def command_of(version: str) -> Path:
    if Path(version).is_file():
        return Path(version).resolve()
    commit = run("git", "rev-parse", f"{version}^{{commit}}").strip()
    binary = WORK / commit
    if not binary.exists():
        tree = WORK / "tree"
        shutil.rmtree(tree, ignore_errors=True)
        tree.mkdir(parents=True)
        run("git", "archive", "-o", WORK / "tree.tar", commit)
        # Fresh times, or cargo would take an older commit's files as already built.
        run("tar", "-xmf", WORK / "tree.tar", cwd=tree)
        flags = [
            "-q",
            "--locked",
            "-p",
            "migx-aot",
            "--target-dir",
            str(WORK / "cargo"),
        ]
        run("cargo", "build", *flags, cwd=tree)
        shutil.copy(WORK / "cargo/debug/migx-aot", binary)
    return binary


def test_models() -> list[Path]:
    cases = WORK / "cases"
    shutil.rmtree(cases, ignore_errors=True)
    run(sys.executable, "tests/conformance/dump_runtime_cases.py", cases)
    return [ROOT / "samples/digits/model.onnx", *sorted(cases.glob("*/model.onnx"))]


def build(binary: Path, model: Path, flags: list[str], folder: Path) -> Built:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir(parents=True)
    bundle = folder / "model.migx"
    cache = ["--cache-dir", str(WORK / "cache")]
    run(binary, "build", model.resolve(), "--json", "-o", bundle, *cache, *flags)
    report = json.loads(run(binary, "inspect", bundle, "--json"))
    run(binary, "inspect", bundle, "--extract", folder)
    bundle.unlink()
    (program,) = report["programs"]

    def contents(*suffixes: str) -> Counter[bytes]:
        found: Counter[bytes] = Counter()
        for kernel in program["kernels"]:
            name = kernel["name"]
            for file in folder.glob(f"*/*{name}.*"):
                if file.suffix in suffixes:
                    found[file.read_bytes().replace(name.encode(), b"")] += 1
        return found

    return Built(
        {section["kind"]: section["sha256"] for section in report["sections"]},
        [(launch["label"], len(launch["kernels"])) for launch in program["launches"]],
        contents(".c", ".cu", ".hip"),
        contents(".bin", ".cubin", ".hsaco"),
    )


def differences(old: Built, new: Built) -> list[str]:
    found = []
    if old.launches != new.launches:
        found.append(f"the launches ({len(old.launches)}, then {len(new.launches)})")
    for what, before, after in [
        ("sources", old.sources, new.sources),
        ("code objects", old.code, new.code),
    ]:
        if before != after:
            found.append(f"{(after - before).total()} of {after.total()} {what}")
    # The record of a build names the compiler, and so always differs.
    for kind in ("weights", "entries"):
        if old.sections[kind] != new.sections[kind]:
            found.append(f"the {kind}")
    return found


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("old")
    parser.add_argument("new")
    parser.add_argument("models", nargs="*", type=Path)
    parser.add_argument("--target", action="append", help="only these targets")
    parser.add_argument("--build", action="append", help="only these sets of flags")
    arguments = parser.parse_args()

    for library in ROOT.glob(
        ".tools/venv/lib/*/site-packages/nvidia/*/lib/libnvrtc.so*"
    ):
        os.environ.setdefault("MIGX_NVRTC", str(library))
    binaries = {"old": command_of(arguments.old), "new": command_of(arguments.new)}
    builds = list(
        itertools.product(
            arguments.models or test_models(),
            arguments.target or TARGETS,
            arguments.build or ["", "--fp16"],
        )
    )
    differing = 0
    for model, target, flags in builds:
        name = f"{model.resolve().parent.name}-{model.stem}{flags.replace(' ', '')}"
        all_flags = ["--target", target, *shlex.split(flags)]
        old, new = (
            build(
                binary, model, all_flags, WORK / side / name / target.replace(":", "-")
            )
            for side, binary in binaries.items()
        )
        if found := differences(old, new):
            print(f"{name} for {target}: {', '.join(found)}", flush=True)
            differing += 1
    print(f"{differing} of {len(builds)} builds differ")
    sys.exit(differing > 0)


if __name__ == "__main__":
    main()
