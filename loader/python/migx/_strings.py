"""Arrays of `str`, and the rows of padded UTF-8 that a bundle takes and gives for them."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._errors import ArgumentError

# Every string is padded to the longest, so one long one could ask for any amount of memory.
_MOST_PADDED_BYTES = 1 << 30
_LEAST_WIDTH = 16


def as_objects(name: str, given: object) -> NDArray[np.object_]:
    """A list may hold anything, as in ONNX Runtime, but an array must hold strings."""
    if isinstance(given, np.ndarray) and given.dtype.kind not in "OSUT":
        raise ArgumentError(f"input {name!r} has type {given.dtype}, expected strings")
    if given is None:
        raise ArgumentError(f"found None for input {name!r}, expected strings")
    objects = np.asarray(given, dtype=object)
    if not isinstance(given, np.ndarray) and any(
        isinstance(one, list | tuple | np.ndarray) for one in objects.flat
    ):
        raise ArgumentError(
            f"input {name!r} is not an array: its rows differ in length"
        )
    return objects


def padded(name: str, given: object, rank: int) -> NDArray[np.uint8]:
    """Adds an axis of bytes, along which zeros follow each string."""
    objects = as_objects(name, given)
    if objects.ndim != rank:
        raise ArgumentError(f"input {name!r} has {objects.ndim} axes, expected {rank}")
    try:
        strings = [
            one if isinstance(one, bytes) else str(one).encode()
            for one in objects.ravel().tolist()
        ]
    except UnicodeEncodeError as error:
        raise ArgumentError(f"input {name!r} is not valid Unicode: {error}") from None
    if b"\0" in b"".join(strings):
        raise ArgumentError(f"input {name!r} has a string with a NUL character in it")
    longest = max(map(len, strings), default=0)
    # Each width is a shape that needs a plan of its own, so few are used.
    width = max(_LEAST_WIDTH, 1 << (longest - 1).bit_length())
    if width * len(strings) > _MOST_PADDED_BYTES:
        raise ArgumentError(
            f"input {name!r} takes over {_MOST_PADDED_BYTES} bytes when its strings are "
            "padded to the longest"
        )
    return np.array(strings, f"S{width}").view(np.uint8).reshape(*objects.shape, width)


def unpadded(rows: NDArray[Any]) -> NDArray[np.object_]:
    *shape, width = rows.shape
    strings = (
        rows.view(f"S{width}").ravel().tolist() if width else [b""] * math.prod(shape)
    )
    decoded = [one.decode(errors="replace") for one in strings]
    return np.array(decoded, dtype=object).reshape(shape)
