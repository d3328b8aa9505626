"""Runs the bundles that `migx-aot build` makes.

>>> session = migx.Session("model.migx")
>>> outputs = session.run(None, {"x": numpy.zeros((1, 3), numpy.float32)})
"""

from ._errors import ArgumentError, Error, FileError, PerformanceWarning
from ._metadata import Metadata
from ._native import __version__
from ._session import Session, TensorInfo
from ._state import State
from ._tensor import Tensor

__all__ = [
    "ArgumentError",
    "Error",
    "FileError",
    "Metadata",
    "PerformanceWarning",
    "Session",
    "State",
    "Tensor",
    "TensorInfo",
    "__version__",
]
