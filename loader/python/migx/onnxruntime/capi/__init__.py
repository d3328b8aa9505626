"""The inner modules of ONNX Runtime that packages import from.

Their imports are absolute, so that the classes stay the same ones when this package is
loaded again under the name `onnxruntime`.
"""

from . import _pybind_state, onnxruntime_pybind11_state

__all__ = ["_pybind_state", "onnxruntime_pybind11_state"]
