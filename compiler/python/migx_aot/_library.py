"""The native library, which holds the command, the compiler and the provider."""

import importlib
import importlib.util
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any

# maturin writes this package, beside the library.
_native = importlib.import_module("._native", __package__)


def provider_path() -> str:
    """The library to register with ONNX Runtime as MigxExecutionProvider."""
    files = Path(_native.__path__[0]).iterdir()
    return str(next(file for file in files if file.suffix in (".so", ".dll", ".dylib")))


def call(function: str, words: Iterable[str]) -> Any:
    """Calls a function with a list of words, and without the GIL."""
    encoded = [os.fsencode(word) for word in words]
    if any(b"\0" in word for word in encoded):
        raise ValueError("a path or an option holds a null character")
    strings = [_native.ffi.new("char[]", word) for word in encoded]
    return getattr(_native.lib, function)(len(strings), strings)


def call_for_json(function: str, words: Iterable[str]) -> Any:
    answer = call(function, words)
    try:
        return json.loads(_native.ffi.string(answer))
    finally:
        _native.lib.migx_aot_free(answer)


def _folders_with(package: str) -> list[str]:
    """Where Python finds it, which need not be beside this package."""
    found = importlib.util.find_spec(package)
    places = found.submodule_search_locations if found else None
    return [os.path.dirname(os.path.abspath(place)) for place in places or ()]


call("migx_aot_pin_packages", _folders_with("ziglang") + _folders_with("nvidia"))
