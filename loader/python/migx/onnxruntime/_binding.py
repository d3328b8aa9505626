"""`IOBinding`."""

import copy
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from .._errors import ArgumentError
from .._loan import Borrowed
from .._session import Session
from ._devices import device_named
from ._value import ElementType, OrtValue, checked_shape, contents, element_named

if TYPE_CHECKING:
    from ._session import InferenceSession


class IOBinding:
    """The inputs of a run, and where its outputs go."""

    def __init__(self, session: "InferenceSession") -> None:
        self._input_names = [port.name for port in session.get_inputs()]
        self._output_names = [port.name for port in session.get_outputs()]
        self._inputs: dict[str, OrtValue] = {}
        # The caller's memory, or a device on which each run takes new memory.
        self._places: dict[str, OrtValue | str] = {}
        self._results: dict[str, OrtValue] = {}

    def bind_cpu_input(self, name: str, arr_on_cpu: Any) -> None:
        self.bind_ortvalue_input(name, OrtValue(arr_on_cpu))

    def bind_input(
        self,
        name: str,
        device_type: str,
        device_id: int,
        element_type: ElementType,
        shape: Sequence[int],
        buffer_ptr: int,
    ) -> None:
        """The memory must last for as long as it is bound."""
        device = device_named(device_type, device_id)
        self.bind_ortvalue_input(
            name, _borrow(name, device, element_type, shape, buffer_ptr)
        )

    def bind_ortvalue_input(self, name: str, ortvalue: OrtValue) -> None:
        _check_name("input", name, self._input_names)
        self._inputs[name] = ortvalue

    def bind_output(
        self,
        name: str,
        device_type: str = "cpu",
        device_id: int = 0,
        element_type: ElementType | None = None,
        shape: Sequence[int] | None = None,
        buffer_ptr: int | None = None,
    ) -> None:
        """Without an address, each run takes new memory on the device."""
        device = device_named(device_type, device_id)
        if buffer_ptr is None:
            self._bind_output(name, device)
        elif element_type is None or shape is None:
            raise ArgumentError("an address needs `element_type` and `shape` beside it")
        else:
            self._bind_output(
                name, _borrow(name, device, element_type, shape, buffer_ptr)
            )

    def bind_ortvalue_output(self, name: str, ortvalue: OrtValue) -> None:
        self._bind_output(name, ortvalue)

    def get_outputs(self) -> list[OrtValue]:
        """In the order in which they were bound."""
        if missing := [name for name in self._places if name not in self._results]:
            raise ArgumentError(f"the outputs {missing} have no value before a run")
        return [self._results[name] for name in self._places]

    def copy_outputs_to_cpu(self) -> list[Any]:
        return [
            value.numpy().copy()
            if value.is_tensor()
            else copy.deepcopy(value._contents)
            for value in self.get_outputs()
        ]

    def clear_binding_inputs(self) -> None:
        self._inputs.clear()

    def clear_binding_outputs(self) -> None:
        self._places.clear()
        self._results.clear()

    def synchronize_inputs(self) -> None:
        """A run waits by itself for the work on its stream."""

    def synchronize_outputs(self) -> None:
        """A run is complete when it returns."""

    def _bind_output(self, name: str, place: OrtValue | str) -> None:
        _check_name("output", name, self._output_names)
        self._places[name] = place
        self._results.pop(name, None)
        if isinstance(place, OrtValue):
            self._results[name] = place

    def _run(self, session: Session, stream: int | None) -> None:
        if not self._places:
            raise ArgumentError("no output is bound")
        feed = contents(self._inputs)
        buffers = {
            name: place
            for name, place in self._places.items()
            if isinstance(place, OrtValue)
        }
        if self._can_write_directly(session, buffers):
            shapes = session.run_into(contents(buffers), feed, stream=stream)
            for name, buffer in buffers.items():
                _check_shape(name, shapes[name], buffer)
            return
        on_host = all(_device_of(place) == "cpu" for place in self._places.values())
        run = session.run if on_host else session.run_on_device
        outputs = run(list(self._places), feed, stream=stream)
        for (name, place), output in zip(self._places.items(), outputs, strict=True):
            value = OrtValue(output)
            if isinstance(place, str):
                self._results[name] = value._on(place)
            else:
                _check_shape(name, value.shape(), place)
                place.update_inplace(value)

    def _can_write_directly(
        self, session: Session, buffers: dict[str, OrtValue]
    ) -> bool:
        """The loader writes all outputs or none, and never over an input."""
        tensors = [value for value in self._inputs.values() if value.is_tensor()]
        read = {value.data_ptr() for value in tensors}
        return len(buffers) == len(self._output_names) and all(
            buffer._device() in ("cpu", session.device)
            and buffer.data_ptr() not in read
            for buffer in buffers.values()
        )


def _borrow(
    name: str,
    device: str,
    element_type: ElementType,
    shape: Sequence[int],
    address: int,
) -> OrtValue:
    if not address and 0 not in shape:
        raise ArgumentError(f"the address of {name!r} is null")
    return OrtValue(
        Borrowed((element_named(element_type), checked_shape(shape), device, address))
    )


def _device_of(place: OrtValue | str) -> str:
    return place if isinstance(place, str) else place._device()


def _check_name(kind: str, name: str, known: list[str]) -> None:
    if name not in known:
        raise ArgumentError(f"there is no {kind} {name!r}; the model has {known}")


def _check_shape(name: str, shape: Sequence[int], buffer: OrtValue) -> None:
    if list(shape) != buffer.shape():
        message = (
            f"output {name!r} has the shape {list(shape)}, and is bound to {buffer!r}"
        )
        raise ArgumentError(message)
