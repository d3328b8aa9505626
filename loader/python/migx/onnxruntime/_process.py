"""Settings of the whole process."""

# The release of ONNX Runtime whose interface this follows, since packages test for it.
__version__ = "1.23.0"

seed: int | None = None


def get_version_string() -> str:
    return __version__


def set_seed(value: int, /) -> None:
    """Fixes the random numbers of the sessions that are made from now on."""
    global seed
    seed = value % 2**64


def set_default_logger_severity(level: int, /) -> None:
    """Nothing is logged. Warnings are Python's."""


def set_default_logger_verbosity(level: int, /) -> None:
    """Nothing is logged. Warnings are Python's."""


def disable_telemetry_events() -> None:
    """There is no telemetry."""


def enable_telemetry_events() -> None:
    """There is no telemetry."""


def preload_dlls(
    cuda: bool = True, cudnn: bool = True, msvc: bool = True, directory: object = None
) -> None:
    """A bundle needs no library but the driver."""
