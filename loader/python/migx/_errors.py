"""The package's exceptions and warnings."""


class Error(Exception):
    """A failure of the loader.

    `kind` is one of argument, io, invalid_bundle, version, digest, untrusted, no_device,
    fault, compiler, out_of_memory and device. Later releases may add more.
    """

    def __init__(self, message: str, kind: str = "argument") -> None:
        super().__init__(message)
        self.kind = kind


class ArgumentError(Error, ValueError):
    """An input, an output array or an option is wrong."""


class FileError(Error, OSError):
    """The bundle's file could not be read."""


class PerformanceWarning(RuntimeWarning):
    """Something costs speed but not correctness, such as a missing compiler."""
