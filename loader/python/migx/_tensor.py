"""Outputs that stay where the model wrote them."""

import math
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from . import _native
from ._elements import PACKED_BITS, numpy_type, unpack

_DLPACK_HOST = (1, 0)


class _HostBytes:
    """Shows a tensor's bytes to NumPy, and keeps them alive as the array's base."""

    def __init__(self, owner: _native.Tensor, address: int, length: int) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "typestr": "|u1",
            "shape": (length,),
            "data": (address, False),
        }


def to_numpy(tensor: _native.Tensor) -> NDArray[Any]:
    element, shape, device, address = tensor.describe()
    dtype, count = numpy_type(element), math.prod(shape)
    bits = PACKED_BITS.get(element, 8 * dtype.itemsize)
    if device == "cpu":
        data = np.asarray(_HostBytes(tensor, address, (count * bits + 7) // 8))
    else:
        data = np.frombuffer(tensor.download(), np.uint8)
    if bits < 8:
        data = unpack(data, bits, count)
    return data.view(dtype).reshape(shape)


class Tensor:
    """An output of `Session.run_on_device`.

    It can be an input of a later run, and `torch.from_dlpack` and its like share its
    memory. That memory is reused once every reference is gone, so work on a stream of
    your own must be complete, or be on the stream of the next run, by then.
    """

    def __init__(self, native: _native.Tensor) -> None:
        self._native = native

    @property
    def dtype(self) -> str:
        """NumPy's name for the element type."""
        return self._native.describe()[0]

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(self._native.describe()[1])

    @property
    def device(self) -> str:
        return self._native.describe()[2]

    def numpy(self) -> NDArray[Any]:
        """Shares the memory of a host tensor, and copies any other."""
        return to_numpy(self._native)

    def __array__(
        self, dtype: DTypeLike | None = None, copy: bool | None = None
    ) -> NDArray[Any]:
        if copy is False and (self.device != "cpu" or self.dtype in PACKED_BITS):
            raise ValueError(f"{self!r} cannot become an array without a copy")
        array = self.numpy()
        return array.astype(array.dtype if dtype is None else dtype, copy=bool(copy))

    def __dlpack_device__(self) -> tuple[int, int]:
        return self._native.dlpack_device()

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: tuple[int, int] | None = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        # The run has finished, so no stream has anything to wait for.
        versioned = max_version is not None and max_version[0] >= 1
        moves = dl_device not in (None, self.__dlpack_device__())
        if moves and dl_device != _DLPACK_HOST:
            raise BufferError(f"{self!r} can be copied to the host, and nowhere else")
        if moves and copy is False:
            raise BufferError(f"{self!r} cannot reach the host without a copy")
        if moves or copy:
            return self._native.capsule_of_copy(versioned, moves)
        return self._native.capsule(versioned)

    def __repr__(self) -> str:
        return f"Tensor({self.dtype}{list(self.shape)} on {self.device})"
