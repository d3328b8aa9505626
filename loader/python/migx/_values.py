"""A model's inputs and outputs, and the tensors that stand for each of them in a bundle."""

import itertools
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from ._elements import element_name, numpy_type, onnx_type
from ._errors import ArgumentError
from ._loan import convert
from ._strings import as_objects, padded, unpadded

# A name or a formula, if there is one, and the least and the greatest size.
Axis: TypeAlias = tuple[str | None, int, int]

_MOST_ITEM_AXES = 8


class Port(NamedTuple):
    """One tensor of a bundle."""

    name: str
    element: str
    axes: list[Axis]
    part: str
    """Empty for the elements; else ".shapes", ".keys" or ".present"."""
    is_text: bool
    labels: list[int] | list[str] | None


class Value:
    """One input or output of the model. Its tensors are at `places` in the bundle."""

    def __init__(self, ports: list[Port], start: int) -> None:
        self.ports = ports
        self.places = list(range(start, start + len(ports)))
        self.elements = elements = ports[0]
        parts = {port.part: port for port in ports}
        self.shapes = parts.get(".shapes")
        self.keys = parts.get(".keys")
        self.presence = parts.get(".present")
        self.name = elements.name
        self.dtype = "object" if elements.is_text else elements.element
        self.is_plain = len(ports) == 1 and not (elements.is_text or elements.labels)
        # ONNX Runtime's maps list their keys in order.
        labels: Sequence[Any] = elements.labels or []
        self._columns = sorted(range(len(labels)), key=labels.__getitem__)
        self._labels = sorted(labels)

    @property
    def axes(self) -> list[Axis]:
        if self.shapes or self.keys or self._labels:
            return []
        return self.elements.axes[:-1] if self.elements.is_text else self.elements.axes

    @property
    def onnx_type(self) -> str:
        name = onnx_type("string" if self.elements.is_text else self.elements.element)
        if self._labels:
            key = "string" if isinstance(self._labels[0], str) else "int64"
            name = f"seq(map({key},{name}))"
        elif self.keys:
            name = f"map({'string' if self.keys.is_text else 'int64'},{name})"
        elif self.shapes:
            name = f"seq({name})"
        return f"optional({name})" if self.presence else name

    def from_arrays(self, arrays: list[NDArray[Any]]) -> Any:
        """What `run` returns, given an array for each port."""
        if self.presence and not arrays[-1]:
            return None
        elements = unpadded(arrays[0]) if self.elements.is_text else arrays[0]
        if self._labels:
            rows = elements.take(self._columns, axis=1).tolist()
            return list(map(dict, map(zip, itertools.repeat(self._labels), rows)))
        if self.keys:
            keys = unpadded(arrays[1]) if self.keys.is_text else arrays[1]
            return dict(sorted(zip(keys.tolist(), elements.tolist(), strict=True)))
        if self.shapes:
            shapes = [[size for size in row if size >= 0] for row in arrays[1].tolist()]
            ends = itertools.accumulate(map(math.prod, shapes), initial=0)
            pieces = zip(itertools.pairwise(ends), shapes, strict=True)
            return [
                elements[start:end].reshape(shape) for (start, end), shape in pieces
            ]
        return elements

    def to_arrays(self, given: Any) -> list[Any]:
        """Something that `Loan.input` takes, for each port."""
        if self.shapes:
            parts = self._sequence(given)
        elif self.keys:
            parts = self._map(given, self.keys)
        else:
            parts = [given]
        if self.presence:
            parts.append(np.True_)
        pairs = zip(self.ports, parts, strict=True)
        return [
            padded(self.name, part, len(port.axes) - 1) if port.is_text else part
            for port, part in pairs
        ]

    def empty_arrays(self, sizes: Mapping[str | None, int]) -> list[NDArray[Any]]:
        """Zeros, which stand for an empty optional. They share `sizes` with other inputs."""
        return [
            np.zeros(
                [sizes.get(label, least) for label, least, _ in port.axes],
                numpy_type(port.element),
            )
            for port in self.ports
        ]

    def _sequence(self, given: Any) -> list[Any]:
        if not isinstance(given, list | tuple):
            raise self._mismatch(given, "a list of arrays")
        items = [self._item(item) for item in given]
        shapes = np.full((len(items), _MOST_ITEM_AXES), -1, np.int64)
        for row, item in zip(shapes, items, strict=True):
            row[: item.ndim] = item.shape
        none = np.empty(0, object if self.elements.is_text else numpy_type(self.dtype))
        return [np.concatenate([none, *(item.ravel() for item in items)]), shapes]

    def _item(self, given: Any) -> NDArray[Any]:
        item: NDArray[Any]
        if self.elements.is_text:
            item = as_objects(self.name, given)
        elif isinstance(given, np.generic) or hasattr(given, "__array__"):
            item = np.asarray(given)
        else:
            item = convert(self.name, given, self.dtype)
        if element_name(item.dtype) != self.dtype:
            message = f"a tensor of input {self.name!r} has type {item.dtype}"
            raise ArgumentError(f"{message}, expected {self.dtype}")
        if item.ndim > _MOST_ITEM_AXES:
            message = f"a tensor of input {self.name!r} has {item.ndim} axes"
            raise ArgumentError(f"{message}; the limit is {_MOST_ITEM_AXES}")
        return item

    def _map(self, given: Any, keys: Port) -> list[Any]:
        if not isinstance(given, Mapping):
            raise self._mismatch(given, "a dict")
        kinds = (str, bytes) if keys.is_text else (int, np.integer)
        for key in given:
            if not isinstance(key, kinds):
                raise self._mismatch(key, f"keys of type {kinds[0].__name__}")
        return [list(given.values()), list(given)]

    def _mismatch(self, given: object, expected: str) -> ArgumentError:
        found = type(given).__name__
        return ArgumentError(
            f"found a {found} for input {self.name!r}, expected {expected}"
        )


def grouped(tensors: Iterable[Iterable[Any]]) -> list[Value]:
    """The values that a bundle's inputs, or its outputs, make up."""
    ports = [Port(*tensor) for tensor in tensors]
    starts = [place for place, port in enumerate(ports) if not port.part]
    bounds = itertools.pairwise([*starts, len(ports)])
    return [Value(ports[start:end], start) for start, end in bounds]
