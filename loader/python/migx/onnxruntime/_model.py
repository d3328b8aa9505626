"""From what `InferenceSession` is given to a session on one provider's device."""

import contextlib
import importlib
import os
import shutil
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TypeAlias

from .._errors import Error, FileError
from .._session import Session
from . import _process
from ._devices import Provider
from ._options import SessionOptions

Model: TypeAlias = str | os.PathLike[str] | bytes

_BUNDLE_START = b"\x89MIGX"


class ModelError(Error):
    """An ONNX model could not be compiled."""


def open_session(model: Model, options: SessionOptions, provider: Provider) -> Session:
    threads = options.intra_op_num_threads
    settings: dict[str, Any] = {
        "device": provider.device(),
        "threads": threads if threads > 0 else None,
        "seed": _process.seed,
    }
    if _is_bundle(model):
        return Session(model, **settings)
    # The session keeps its mapping once the file is gone. Windows keeps the file instead.
    with TemporaryDirectory(prefix="migx-", ignore_cleanup_errors=True) as folder:
        if isinstance(model, bytes):
            file = Path(folder, "model.onnx")
            file.write_bytes(model)
        else:
            file = Path(model)
        saved = Path(options.optimized_model_filepath)
        bundle = saved if saved.suffix == ".migx" else Path(folder, "model.migx")
        report = _build(
            file,
            bundle,
            target=provider.target(),
            dim=options._dimensions,
            allow_unknown_names=True,
            **provider.precision(),
        )
        if options.optimized_model_filepath and saved != bundle:
            # Callers expect an ONNX file. An unchanged one finds its bundle in the cache.
            with contextlib.suppress(shutil.SameFileError):
                shutil.copyfile(file, saved)
        return Session(bundle, cache_dir=report["finished_kernels"], **settings)


def _is_bundle(model: Model) -> bool:
    """A file that is named as a model never counts: nobody expects code in one."""
    if isinstance(model, bytes):
        return model.startswith(_BUNDLE_START)
    path = Path(model)
    try:
        with path.open("rb") as file:
            start = file.read(len(_BUNDLE_START))
    except OSError as error:
        raise FileError(f"cannot read {path}: {error.strerror}", "io") from None
    return start == _BUNDLE_START and path.suffix.lower() not in (".onnx", ".ort")


def _build(model: Path, bundle: Path, **options: object) -> Any:
    try:
        compiler = importlib.import_module("migx_aot")
    except ModuleNotFoundError as error:
        message = "this is no bundle, and an ONNX model needs the package migx-aot"
        raise ModelError(f"{message}: {error}", "compiler") from error
    try:
        return compiler.build(model, bundle, **options)
    except compiler.Error as error:
        raise ModelError(str(error), "compiler") from None
