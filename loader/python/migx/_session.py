"""A bundle made ready on one device."""

import os
import sys
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from . import _native
from ._errors import ArgumentError, FileError, PerformanceWarning
from ._loan import Description, Loan
from ._metadata import Metadata
from ._state import State
from ._tensor import Tensor, to_numpy
from ._values import Value, grouped

Path: TypeAlias = str | os.PathLike[str]


@dataclass(frozen=True)
class TensorInfo:
    """An input or an output. `name`, `type` and `shape` are as in ONNX Runtime."""

    name: str
    type: str
    """Such as "tensor(float)" or "seq(map(int64,tensor(float)))"."""
    shape: list[int | str | None]
    """A size, a dimension's name or a formula, or None if it depends on data."""
    dtype: str
    """NumPy's name for the element type; "object" for strings."""
    ranges: list[tuple[int, int | None]]
    """The least and the greatest size of each axis; None if there is no bound."""


def _info(value: Value) -> TensorInfo:
    axes = value.axes
    shape: list[int | str | None] = [
        least if label is None and least == most else label
        for label, least, most in axes
    ]
    ranges = [(least, most if most < sys.maxsize else None) for _, least, most in axes]
    return TensorInfo(value.name, value.onnx_type, shape, value.dtype, ranges)


def site_packages() -> list[str]:
    """The folders whose wheels are searched for GPU libraries and compilers."""
    return [path for path in map(str, sys.path) if path.endswith("-packages")]


def _trusted_keys(
    trust: Path | Sequence[Path] | None, signature: str | None
) -> str | None:
    if trust is None:
        if signature is not None:
            raise ArgumentError("a signature proves nothing without keys to `trust`")
        return None
    texts = []
    for path in [trust] if isinstance(trust, str | os.PathLike) else trust:
        try:
            with open(path, encoding="utf-8-sig", errors="replace") as file:
                texts.append(file.read())
        except OSError as error:
            raise FileError(f"cannot read a trusted key: {error}", "io") from error
    return "\n".join(texts)


def _native_state(state: State | None) -> _native.State | None:
    if state is not None and not isinstance(state, State):
        found = type(state).__name__
        raise ArgumentError(f"found a {found} for the state; new_state() makes one")
    return None if state is None else state._native


class Session:
    """A bundle's weights and kernels on one device.

    Runs release the GIL, and those of several threads proceed side by side. Inputs are
    NumPy arrays, DLPack tensors (PyTorch, CuPy, JAX) or lists. One that is contiguous
    and on the session's device is read in place. As in ONNX Runtime, strings are arrays
    of `str`, sequences are lists, maps are dicts, and an empty optional is None.

    A bundle holds machine code, so it needs the trust that an extension module does.
    """

    def __init__(
        self,
        bundle: Path | bytes,
        *,
        entry: str | None = None,
        device: str | None = None,
        threads: int | None = None,
        finish: Literal["lazy", "eager", "never"] = "lazy",
        allow_compiler_process: bool = False,
        compiler_timeout: float | None = None,
        cache_dir: Path | None = None,
        most_kernels: int | None = None,
        most_shapes: int | None = None,
        record_shapes: bool = False,
        graphs: bool | None = None,
        seed: int | None = None,
        library_folders: Sequence[Path] = (),
        verify_weights: bool = False,
        expect_digest: str | None = None,
        trust: Path | Sequence[Path] | None = None,
        signature: str | None = None,
    ) -> None:
        """Opens a file, or copies a bundle's bytes.

        Args:
            entry: Which of the bundle's models to run. The default is the first.
            device: "cpu", "cuda[:N]" or "hip[:N]". The default is the best one.
            threads: CPU threads, counting the caller's.
            finish: When kernels are compiled for the shapes that are met.
            allow_compiler_process: Lets finishing start `cc`, which a CPU needs.
            compiler_timeout: The seconds after which a compilation counts as hung.
            cache_dir: Keeps finished kernels for later processes.
            most_kernels: How many finished kernels are kept.
            most_shapes: How many shapes are remembered for each concurrent run.
            record_shapes: Logs shapes for `recorded_shapes`.
            graphs: Replays runs as GPU graphs; by default on CUDA but not on HIP.
            seed: Fixes the random numbers of the runs; by default they differ.
            library_folders: Searched first for GPU libraries.
            verify_weights: Checks the weights against their hash.
            expect_digest: Refuses any other bundle, and checks the weights.
            trust: Files of OpenSSH public keys. Refuses a bundle that none has signed.
            signature: For `trust`, the text of the bundle's `.sig` file. By default
                that is read from beside the bundle.
        """
        if seed is not None and not 0 <= seed < 2**64:
            raise ArgumentError(f"found {seed} for seed, expected 0 to 2**64 - 1")
        settings = {
            "entry": entry,
            "device": device,
            "threads": threads,
            "finish": finish,
            "allow_compiler_process": allow_compiler_process,
            "compiler_timeout": compiler_timeout,
            "cache_dir": cache_dir,
            "most_kernels": most_kernels,
            "most_shapes": most_shapes,
            "record_shapes": record_shapes,
            "graphs": graphs,
            "seed": seed,
            "library_folders": library_folders,
            "site_packages": site_packages(),
            "verify_weights": verify_weights,
            "expect_digest": expect_digest,
            "trust": _trusted_keys(trust, signature),
            "signature": signature,
        }
        self._native = _native.Session(bundle, dict(settings))
        self._warn(level=3)
        self._inputs = {value.name: value for value in grouped(self._native.inputs())}
        self._optionals = [value for value in self._inputs.values() if value.presence]
        self._output_values = grouped(self._native.outputs())
        self._outputs = [value.name for value in self._output_values]

    def get_inputs(self) -> list[TensorInfo]:
        return [_info(value) for value in self._inputs.values()]

    def get_outputs(self) -> list[TensorInfo]:
        return [_info(value) for value in self._output_values]

    def new_state(self) -> State:
        """An empty state, for one conversation or stream."""
        return State(self._native.new_state())

    def run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        state: State | None = None,
        stream: int | None = None,
    ) -> list[Any]:
        """Runs the model, and returns the named outputs, or all; tensors are NumPy arrays.

        A bundle that was built with `--state` needs a `state`, which the run advances.

        `stream` is a GPU stream's handle, such as `torch.cuda.Stream.cuda_stream`. The
        run follows the work that is queued on it, and is complete when this returns.
        """
        return self._run(output_names, input_feed, False, stream, state)

    def run_on_device(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        *,
        state: State | None = None,
        stream: int | None = None,
    ) -> list[Any]:
        """As `run`, but leaves each tensor of numbers on the device, as a `Tensor`."""
        # Consumers of the outputs use the default stream, and their memory is reused.
        if stream is None and self.device != "cpu":
            stream = 0
        return self._run(output_names, input_feed, True, stream, state)

    def run_into(
        self,
        outputs: Mapping[str, Any],
        input_feed: Mapping[str, Any],
        *,
        state: State | None = None,
        stream: int | None = None,
    ) -> dict[str, tuple[int, ...]]:
        """As `run`, but writes every output to the caller's array of that name.

        An array may be longer than its output, which then fills its first elements.
        Returns the shape of each output.
        """
        self._positions(list(outputs))
        for value in self._output_values:
            if not value.is_plain:
                message = f"no array can take the {value.onnx_type} {value.name!r}"
                raise ArgumentError(f"{message}; use run()")
        if missing := [name for name in self._outputs if name not in outputs]:
            raise ArgumentError(f"there is no array for the outputs {missing}")
        loan = Loan(stream)
        inputs = self._lend(loan, input_feed)
        arrays = [(name, loan.output(name, outputs[name])) for name in self._outputs]
        shapes = self._native.run_into(
            inputs, arrays, self._stream(loan, stream), _native_state(state)
        )
        self._warn(level=3)
        return dict(zip(self._outputs, map(tuple, shapes), strict=True))

    def prepare(self, shapes: Iterable[Mapping[str, int]]) -> None:
        """Finishes the kernels now, as in `prepare([{"batch": 1, "sequence": 128}])`."""
        self._native.prepare([list(shape.items()) for shape in shapes])
        self._warn(level=3)

    @property
    def entry(self) -> str:
        return self._native.entry()

    @property
    def entries(self) -> list[str]:
        """The names of the bundle's models. One that was built alone is "main"."""
        return self._native.entries()

    @property
    def device(self) -> str:
        return self._native.device()

    @property
    def target(self) -> str:
        """The chosen one of the bundle's targets, such as "cuda:sm_90"."""
        return self._native.target()

    @property
    def target_reasons(self) -> list[str]:
        """Why the target was chosen, then why each of the others was not."""
        return self._native.target_reasons()

    @property
    def digest(self) -> str:
        return self._native.digest()

    @property
    def metadata(self) -> Metadata:
        """The model's properties, producer, version and description."""
        return Metadata(**self._native.metadata())

    def counters(self) -> dict[str, int]:
        """Totals of runs, launches, generic launches, compilations and cache hits."""
        return self._native.counters()

    def recorded_shapes(self) -> str:
        """The JSON that `migx-aot build --shapes-from` reads."""
        return self._native.recorded_shapes()

    def __repr__(self) -> str:
        return f"Session({self.target} on {self.device})"

    def _run(
        self,
        output_names: Sequence[str] | None,
        input_feed: Mapping[str, Any],
        on_device: bool,
        stream: int | None,
        state: State | None,
    ) -> list[Any]:
        values = self._output_values
        if output_names:
            values = [values[position] for position in self._positions(output_names)]
        wanted = sorted({place for value in values for place in value.places})
        loan = Loan(stream)
        inputs = self._lend(loan, input_feed)
        outputs = self._native.run(
            inputs, wanted, on_device, self._stream(loan, stream), _native_state(state)
        )
        self._warn(level=4)
        tensors = dict(zip(wanted, outputs, strict=True))
        wrap = Tensor if on_device else to_numpy
        return [
            wrap(tensors[value.places[0]])
            if value.is_plain
            else value.from_arrays([to_numpy(tensors[place]) for place in value.places])
            for value in values
        ]

    def _lend(
        self, loan: Loan, input_feed: Mapping[str, Any]
    ) -> list[tuple[str, Description]]:
        lent: dict[str, Description] = {}
        for name, given in input_feed.items():
            value = self._inputs.get(name)
            if value is None:
                # The loader says what is wrong with this name.
                lent[name] = loan.input(name, given, None)
            elif value.is_plain:
                lent[name] = loan.input(name, given, value.dtype)
            elif given is not None or not value.presence:
                for port, tensor in zip(
                    value.ports, value.to_arrays(given), strict=True
                ):
                    lent[port.name] = loan.input(port.name, tensor, port.element)
        for value in self._optionals:
            if value.name not in lent:
                stand_ins = value.empty_arrays(self._named_sizes(lent))
                for port, tensor in zip(value.ports, stand_ins, strict=True):
                    lent[port.name] = loan.input(port.name, tensor, port.element)
        return list(lent.items())

    def _named_sizes(self, lent: Mapping[str, Description]) -> dict[str | None, int]:
        ports = [port for value in self._inputs.values() for port in value.ports]
        return {
            label: size
            for port in ports
            if port.name in lent
            for (label, _, _), size in zip(port.axes, lent[port.name][1], strict=False)
            if label is not None
        }

    def _stream(self, loan: Loan, asked: int | None) -> int | None:
        # A CPU session should refuse a GPU tensor for its device, not for its stream.
        return asked if loan.stream == 0 and self.device == "cpu" else loan.stream

    def _positions(self, names: Sequence[str]) -> list[int]:
        if isinstance(names, str):
            raise ArgumentError(f"found {names!r}, expected a list of output names")
        for name in names:
            if name not in self._outputs:
                message = f"there is no output {name!r}; the model has {self._outputs}"
                raise ArgumentError(message)
        return [self._outputs.index(name) for name in names]

    def _warn(self, level: int) -> None:
        for message in self._native.take_warnings():
            warnings.warn(message, PerformanceWarning, stacklevel=level)
