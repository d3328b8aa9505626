"""Runs sections of docs/exporting.md as they are written. Usage: page.py HEADING...

The bundle's first output must then be what the framework's own model gives.
"""

import re
import runpy
import subprocess
import sys
import tempfile
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnx

PAGE = Path(__file__).resolve().parents[2] / "docs/exporting.md"


def blocks(section: str, language: str) -> str:
    return "".join(re.findall(f"```{language}\n(.*?)```", section, re.DOTALL))


def check(section: str) -> None:
    Path("export.py").write_text(blocks(section, "python"))
    names = runpy.run_path("export.py")
    subprocess.run(["sh", "-exc", blocks(section, "sh")], check=True)

    model, x = names["model"], names["x"]
    expected = (
        model.predict(x) if hasattr(model, "predict") else model(x).detach().numpy()
    )
    found = onnx.numpy_helper.to_array(onnx.load_tensor("out/0/output_0.pb"))
    found = found.reshape(expected.shape)
    if expected.dtype.kind == "f":
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-5)
    else:
        np.testing.assert_array_equal(found, expected)


def main() -> None:
    parts = PAGE.read_text().split("\n## ")
    sections = dict(part.split("\n", 1) for part in parts)
    for heading in sys.argv[1:]:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            check(sections[heading])
        print(f"{heading}: the bundle agrees with the framework")


if __name__ == "__main__":
    main()
