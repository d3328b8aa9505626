"""`OrtValue`, and copies between devices."""

import functools
import math
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import DTypeLike, NDArray

from .. import _native
from .._elements import PACKED_BITS, numpy_type, onnx_type
from .._errors import ArgumentError
from .._loan import Borrowed, Description, Loan
from .._session import site_packages
from .._tensor import Tensor
from ._devices import device_named

ElementType: TypeAlias = DTypeLike | int

# NumPy's names, in the order of ONNX's `TensorProto.DataType`, which counts from 1.
_ONNX_ELEMENTS = (
    *(
        "float32",
        "uint8",
        "int8",
        "uint16",
        "int16",
        "int32",
        "int64",
        "object",
        "bool",
    ),
    *("float16", "float64", "uint32", "uint64", "complex64", "complex128", "bfloat16"),
    *("float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz"),
    *("uint4", "int4", "float4_e2m1fn", "float8_e8m0fnu", "uint2", "int2"),
)


def element_named(element_type: ElementType) -> str:
    """NumPy's name for one of its types, or for ONNX's number of one."""
    if not isinstance(element_type, int):
        return np.dtype(element_type).name
    if not 1 <= element_type <= len(_ONNX_ELEMENTS):
        raise ArgumentError(f"ONNX has no element type {element_type}")
    return _ONNX_ELEMENTS[element_type - 1]


def checked_shape(shape: Sequence[int]) -> list[int]:
    if any(size < 0 for size in shape):
        raise ArgumentError(f"the shape {list(shape)} has a negative size")
    return [int(size) for size in shape]


def contents(feed: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: value._contents if isinstance(value, OrtValue) else value
        for name, value in feed.items()
    }


@functools.cache
def _memory(device: str) -> _native.DeviceMemory:
    return _native.DeviceMemory(device, site_packages())


class OrtValue:
    """A tensor on the host or on a GPU, or another value of a model."""

    def __init__(self, contents: Any) -> None:
        """Wraps whatever `migx.Session` takes or gives."""
        self._contents = contents

    @classmethod
    def ortvalue_from_numpy(
        cls,
        numpy_obj: NDArray[Any],
        /,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        """Shares a contiguous array's memory, or copies it to a GPU."""
        value = cls(np.require(numpy_obj, requirements="C"))
        return value._on(device_named(device_type, device_id))

    @classmethod
    def ortvalue_from_numpy_with_onnx_type(
        cls, data: NDArray[Any], /, onnx_element_type: int
    ) -> "OrtValue":
        """Takes the array's bits as elements of a type that NumPy lacks."""
        return cls.ortvalue_from_numpy(
            data.view(numpy_type(element_named(onnx_element_type)))
        )

    @classmethod
    def ortvalue_from_shape_and_type(
        cls,
        shape: Sequence[int],
        element_type: ElementType,
        device_type: str = "cpu",
        device_id: int = 0,
        vendor_id: int = -1,
    ) -> "OrtValue":
        memory = _memory(device_named(device_type, device_id))
        return cls(
            Tensor(memory.allocate(element_named(element_type), checked_shape(shape)))
        )

    @classmethod
    def from_dlpack(cls, data: object, /) -> "OrtValue":
        """Shares the memory of a contiguous tensor."""
        return cls(data)

    def numpy(self) -> NDArray[Any]:
        """Shares the memory of a host tensor, and copies any other."""
        if isinstance(self._contents, np.ndarray | Tensor):
            return np.asarray(self._contents)
        if self.device_name() == "cpu" and hasattr(self._contents, "__dlpack__"):
            return np.from_dlpack(self._contents)
        return self._copy_to("cpu").numpy()

    def update_inplace(self, data: "NDArray[Any] | OrtValue") -> None:
        """Overwrites the elements, and keeps their address."""
        source = data if isinstance(data, OrtValue) else OrtValue(data)
        if (source.data_type(), math.prod(source.shape())) != (
            self.data_type(),
            math.prod(self.shape()),
        ):
            raise ArgumentError(f"cannot overwrite {self!r} with {source!r}")
        loan = Loan(None)
        origin = loan.input("the source", source._contents, None)
        target = loan.output("the value", self._contents)
        if origin[2:] != target[2:]:
            _memory(target[2] if origin[2] == "cpu" else origin[2]).copy(origin, target)

    def shape(self) -> list[int]:
        return list(self._describe()[1])

    def data_type(self) -> str:
        """Such as "tensor(float)"."""
        element = self._describe()[0]
        return "tensor(string)" if element == "object" else onnx_type(element)

    def element_type(self) -> int:
        return _ONNX_ELEMENTS.index(self._describe()[0]) + 1

    def device_name(self) -> str:
        return "cpu" if self._device() == "cpu" else "cuda"

    def data_ptr(self) -> int:
        return self._describe()[3]

    def tensor_size_in_bytes(self) -> int:
        element, shape, _, _ = self._describe()
        bits = PACKED_BITS.get(element) or 8 * numpy_type(element).itemsize
        return (math.prod(shape) * bits + 7) // 8

    def has_value(self) -> bool:
        return self._contents is not None

    def is_tensor(self) -> bool:
        return isinstance(self._contents, Borrowed) or hasattr(
            self._contents, "__dlpack__"
        )

    def is_tensor_sequence(self) -> bool:
        items = self._contents
        return isinstance(items, list) and not any(isinstance(it, dict) for it in items)

    def is_sparse_tensor(self) -> bool:
        return False

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]:
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack__(self, **arguments: object) -> object:
        return self._contents.__dlpack__(**arguments)

    def __dlpack_device__(self) -> object:
        return self._contents.__dlpack_device__()

    def __repr__(self) -> str:
        if not self.is_tensor():
            return f"OrtValue({type(self._contents).__name__})"
        return f"OrtValue({self.data_type()}{self.shape()} on {self._device()})"

    def _describe(self) -> Description:
        if not self.is_tensor():
            raise ArgumentError(f"{self!r} is not a tensor")
        array = self._contents
        if isinstance(array, np.ndarray):
            element = "object" if array.dtype.kind in "SU" else array.dtype.name
            return element, array.shape, "cpu", array.ctypes.data
        return Loan(None).input("the value", self._contents, None)

    def _device(self) -> str:
        return self._describe()[2] if self.is_tensor() else "cpu"

    def _on(self, device: str) -> "OrtValue":
        return self if self._device() == device else self._copy_to(device)

    def _copy_to(self, device: str) -> "OrtValue":
        element, shape, _, _ = self._describe()
        copy = OrtValue(Tensor(_memory(device).allocate(element, shape)))
        copy.update_inplace(self)
        return copy
