"""Lends the caller's arrays to one run."""

import sys
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._elements import PACKED_BITS, element_name, numpy_type, pack
from ._errors import ArgumentError
from ._tensor import Tensor

# The element type, the shape, the device and the address.
Description: TypeAlias = tuple[str, Sequence[int], str, int]

_DLPACK_CUDA = 2
_DLPACK_ROCM = 10


@dataclass(frozen=True)
class Borrowed:
    """Dense memory that its owner knows by its address alone, and keeps alive."""

    description: Description


class Loan:
    """Describes arrays by address, and keeps what it described alive."""

    def __init__(self, stream: int | None) -> None:
        # A GPU tensor moves the run to the default stream, unless one was given.
        self.stream = stream
        self._owners: list[object] = []

    def input(self, name: str, value: Any, element: str | None) -> Description:
        """`element` is the type that a list or a number is converted to."""
        if isinstance(value, Tensor | Borrowed):
            return self._own_tensor(value)
        if isinstance(value, np.ndarray | np.generic):
            return self._array(np.asarray(value))
        if not hasattr(value, "__dlpack__"):
            return self._array(convert(name, value, element))
        description, is_dense, _ = self._dlpack(value)
        if not is_dense and hasattr(value, "contiguous"):
            description, is_dense, _ = self._dlpack(value.contiguous())
        if is_dense:
            return description
        if description[2] == "cpu":
            return self._array(np.from_dlpack(value))
        raise ArgumentError(f"input {name!r} is strided; pass a contiguous copy")

    def output(self, name: str, value: Any) -> Description:
        if isinstance(value, Tensor | Borrowed):
            return self._own_tensor(value)
        if isinstance(value, np.ndarray):
            is_dense = value.flags.c_contiguous and value.dtype.isnative
            is_dense = is_dense and element_name(value.dtype) not in PACKED_BITS
            is_writable = value.flags.writeable
            description = self._array(value)
        elif hasattr(value, "__dlpack__"):
            description, is_dense, is_writable = self._dlpack(value)
        else:
            found = type(value).__name__
            raise ArgumentError(
                f"found a {found} for output {name!r}, expected an array"
            )
        if not is_writable:
            raise ArgumentError(f"the array for output {name!r} is read-only")
        if not is_dense:
            raise ArgumentError(
                f"the array for output {name!r} is strided, byte-swapped or unpacked; "
                "pass a C-contiguous one, or use run()"
            )
        return description

    def _own_tensor(self, tensor: Tensor | Borrowed) -> Description:
        description = (
            tensor.description
            if isinstance(tensor, Borrowed)
            else tensor._native.describe()
        )
        self._owners.append(tensor)
        if description[2] != "cpu":
            self.stream = self.stream or 0
        return description

    def _array(self, array: NDArray[Any]) -> Description:
        if not (array.flags.c_contiguous and array.dtype.isnative):
            array = array.astype(array.dtype.newbyteorder("="), order="C")
        element, shape = element_name(array.dtype), array.shape
        if element in PACKED_BITS:
            array = pack(array, PACKED_BITS[element])
        self._owners.append(array)
        return element, shape, "cpu", array.__array_interface__["data"][0]

    def _dlpack(self, value: Any) -> tuple[Description, bool, bool]:
        # Given the run's stream, the tensor's library orders its pending work before it.
        arguments = {}
        kind = value.__dlpack_device__()[0]
        if kind in (_DLPACK_CUDA, _DLPACK_ROCM):
            self.stream = self.stream or 0
            default = 1 if kind == _DLPACK_CUDA else 0
            arguments["stream"] = self.stream or default
        with _own_gpu_current(value):
            try:
                capsule = value.__dlpack__(max_version=(1, 1), **arguments)
            except TypeError:
                capsule = value.__dlpack__(**arguments)
        self._owners.append(capsule)
        return _native.describe_capsule(capsule)


def _own_gpu_current(value: object) -> AbstractContextManager[object]:
    """PyTorch exports a tensor only while that tensor's GPU is the current one."""
    torch = sys.modules.get("torch")
    if torch is None or not isinstance(value, torch.Tensor) or not value.is_cuda:
        return nullcontext()
    guard: AbstractContextManager[object] = torch.cuda.device(value.device)
    return guard


def convert(name: str, value: object, element: str | None) -> NDArray[Any]:
    """Converts a list or a number, but never drops a fraction or a high bit."""
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ArgumentError(f"input {name!r} is not an array: {error}") from None
    if element is None or array.dtype.kind not in "biuf":
        return array
    with np.errstate(invalid="ignore"):
        converted = array.astype(numpy_type(element))
    if "float" not in element and not np.array_equal(converted, array):
        raise ArgumentError(f"input {name!r} has values that {element} cannot hold")
    return converted
