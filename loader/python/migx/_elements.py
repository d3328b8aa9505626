"""Element types as NumPy holds them."""

import functools
import importlib
from typing import Any

import numpy as np
from numpy.typing import NDArray

# Bundles pack these types, and NumPy gives each element a byte.
PACKED_BITS = {
    "int2": 2,
    "uint2": 2,
    "int4": 4,
    "uint4": 4,
    "float4_e2m1fn": 4,
    "float6_e2m3fn": 6,
    "float6_e3m2fn": 6,
}

_ONNX_NAMES = {
    "float32": "float",
    "float64": "double",
    "float8_e8m0fnu": "float8e8m0",
    "float4_e2m1fn": "float4e2m1",
    "float6_e2m3fn": "float6e2m3",
    "float6_e3m2fn": "float6e3m2",
}


def onnx_type(element: str) -> str:
    return f"tensor({_ONNX_NAMES.get(element, element.replace('_', ''))})"


@functools.cache
def element_name(dtype: np.dtype[Any]) -> str:
    """NumPy takes microseconds to spell a name, which a small model would notice."""
    return dtype.name


@functools.cache
def numpy_type(element: str) -> np.dtype[Any]:
    if hasattr(np, element) or element == "bool":
        return np.dtype(element)
    try:
        scalar: type[np.generic] = getattr(
            importlib.import_module("ml_dtypes"), element
        )
    except (ImportError, AttributeError) as error:
        message = f"NumPy needs a recent ml_dtypes for {element}: pip install ml_dtypes"
        raise ImportError(message) from error
    return np.dtype(scalar)


def pack(array: NDArray[Any], bits: int) -> NDArray[np.uint8]:
    column = array.reshape(-1, 1).view(np.uint8)
    unpacked = np.unpackbits(column, axis=1, count=bits, bitorder="little")
    return np.packbits(unpacked, bitorder="little")


def unpack(packed: NDArray[np.uint8], bits: int, count: int) -> NDArray[np.uint8]:
    unpacked = np.unpackbits(packed, count=count * bits, bitorder="little")
    return np.packbits(unpacked.reshape(count, bits), axis=1, bitorder="little")
