"""Compiles ONNX models into bundles, which the `migx` package runs.

>>> migx_aot.build("model.onnx", "model.migx", dim={"batch": "1..64"})
"""

from ._build import BuildWarning, Error, build
from ._library import provider_path

__all__ = ["BuildWarning", "Error", "build", "provider_path"]
