"""Small models whose builds could grow much faster than they do: growth.py BINARY [CASE...].

Each is built at a size and at a larger one. It holds if the processor time grows no more than
twice as fast as the file, or stays under 5 seconds.
"""

import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

import numpy as np
import onnx
import onnx.parser

Text = tuple[str, dict[str, np.ndarray]]


def append(steps: int) -> Text:
    """An unrolled generation loop: each step appends a row made from the last one."""
    step = "a{0} = Slice(v{0}, last, end) b{0} = Tanh(a{0}) v{1} = Concat<axis=0>(v{0}, b{0})"
    nodes = " ".join(step.format(i, i + 1) for i in range(steps))
    constants = {"last": np.array([-1]), "end": np.array([2**63 - 1])}
    return f"(float[n,16] v0) => (float[?,16] v{steps}) {{ {nodes} }}", constants


def pad(rank: int) -> Text:
    """Pad, then Flatten, with every axis dynamic."""
    axes = ",".join(f"d{i}" for i in range(rank))
    return f"(float[{axes}] x) => (float[?,?] y) {{ t = Pad(x, p) y = Flatten(t) }}", {
        "p": np.ones(2 * rank, int)
    }


def loops(depth: int) -> Text:
    """Nested Loops whose carried value grows."""

    def level(d: int, x: str) -> str:
        if d == 0:
            return f"o0 = Concat<axis=0>({x}, x)"
        head = f"(int64 i{d}, bool c{d}, float[?,16] p{d}) => (bool d{d}, float[?,16] o{d - 1})"
        return f"o{d} = Loop<body = b {head} {{ d{d} = Identity(c{d}) {level(d - 1, f'p{d}')} }}>(m, , {x})"

    return f"(float[n,16] x) => (float[?,16] o{depth}) {{ {level(depth, 'x')} }}", {
        "m": np.array(2)
    }


def unnamed(count: int) -> Text:
    """A Sum of inputs whose dimensions have no names."""
    names = [f"x{i}" for i in range(count)]
    inputs = ", ".join(f"float[?,?] {name}" for name in names)
    return f"({inputs}) => (float[?,?] y) {{ y = Sum({', '.join(names)}) }}", {}


def unrolled(steps: int) -> Text:
    """An unrolled recurrence. Its steps differ only in an index, so one kernel could serve them all."""
    step = "g{0} = Gather<axis=1>(x, i{0}) a{0} = Add(g{0}, h{0}) h{1} = Tanh(a{0})"
    nodes = " ".join(step.format(i, i + 1) for i in range(steps))
    states = ", ".join(f"h{i + 1}" for i in range(steps))
    head = f"(float[n,{steps},16] x, float[n,1,16] h0) => (float[?,?,?] y)"
    return f"{head} {{ {nodes} y = Concat<axis=1>({states}) }}", {
        f"i{i}": np.array([i]) for i in range(steps)
    }


CASES: dict[str, tuple[Callable[[int], Text], int, int]] = {
    "append": (append, 30, 300),
    "pad": (pad, 8, 24),
    "loops": (loops, 4, 22),
    "unnamed": (unnamed, 100, 1000),
}
"""`unrolled` grows evenly, so it is judged by its count of kernels."""


def limit() -> None:
    resource.setrlimit(resource.RLIMIT_AS, (4 << 30, 4 << 30))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


def build(
    binary: str, text: Text
) -> tuple[float, int, subprocess.CompletedProcess[str]]:
    """Processor seconds, the model's bytes, and the outcome."""
    model = onnx.parser.parse_model(
        '<ir_version: 10, opset_import: ["": 21]> g ' + text[0]
    )
    model.graph.initializer.extend(
        onnx.numpy_helper.from_array(a, name) for name, a in text[1].items()
    )
    with (
        tempfile.NamedTemporaryFile(suffix=".onnx") as file,
        tempfile.TemporaryDirectory() as out,
    ):
        Path(file.name).write_bytes(model.SerializeToString())
        before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
        command = [
            binary,
            "build",
            file.name,
            "-o",
            out,
            "--no-cache",
            "--json",
            "--target",
            "cpu:x86-64-v3",
        ]
        done = subprocess.run(command, capture_output=True, text=True, preexec_fn=limit)
    return (
        sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before,
        model.ByteSize(),
        done,
    )


def holds(binary: str, name: str) -> bool:
    if name == "unrolled":
        kernels = int(
            build(binary, unrolled(40))[2]
            .stdout.split('"compiled":')[1]
            .split(",")[0]
            .strip("} \n")
        )
        print(f"unrolled: {kernels} kernels for 40 steps")
        return kernels <= 10
    make, *sizes = CASES[name]
    (first, few, _), (second, many, done) = (
        build(binary, make(size)) for size in sizes
    )
    print(
        f"{name}: {few} bytes, {first:.1f} s; {many} bytes, {second:.1f} s, status {done.returncode}"
    )
    return done.returncode == 0 and second <= max(5, 2 * first * many / few)


if __name__ == "__main__":
    failed = [
        name
        for name in sys.argv[2:] or [*CASES, "unrolled"]
        if not holds(sys.argv[1], name)
    ]
    print(f"too costly: {', '.join(failed)}" if failed else "all hold")
    sys.exit(bool(failed))
