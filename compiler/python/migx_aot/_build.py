"""`migx-aot build` as a function."""

import os
import threading
import warnings
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, TypeAlias

from ._library import call_for_json

Path: TypeAlias = str | os.PathLike[str]


class Error(Exception):
    """A build failed. The message is the one that the command prints."""


class BuildWarning(RuntimeWarning):
    """Something that did not stop a build, such as a cache that cannot be written."""


def build(
    model: Path | Sequence[Path],
    output: Path | None = None,
    *flags: Path,
    **options: object,
) -> dict[str, Any]:
    """Compiles a model into a bundle, as `migx-aot build` does and through its cache.

    Args:
        model: An ONNX file, a folder of them, or a list that becomes a bundle's entries.
        output: The bundle. The default is beside the model, ending in .migx.
        flags: Words of the command line, such as "--fp16".
        options: Any flag, by its name. `fp16=True` is `--fp16`,
            `target=["cpu", "cuda:sm_90"]` repeats `--target`, `dim={"batch": 8}` is
            `--dim batch=8`, and `shape={"x": (1, 3)}` is `--shape x=1,3`.

    Returns:
        What `--json` prints, and under "finished_kernels" the cache's folder for the
        `cache_dir` of a session.
    """
    models = [model] if isinstance(model, str | bytes | os.PathLike) else model
    words = [*map(os.fsdecode, flags)]
    for name, value in {"output": output, **options}.items():
        words += _words("--" + name.replace("_", "-"), value)
    answer = _build_interruptibly([*words, "--", *map(os.fsdecode, models)])
    for message in answer["warnings"]:
        warnings.warn(message, BuildWarning, stacklevel=2)
    if "error" in answer:
        raise Error(answer["error"])
    report: dict[str, Any] = answer["report"]
    return report


def _words(flag: str, value: object) -> Iterator[str]:
    if value is True:
        yield flag
    elif isinstance(value, Mapping):
        yield from (f"{flag}={key}={_text(item)}" for key, item in value.items())
    elif isinstance(value, list | tuple):
        yield from (f"{flag}={_text(item)}" for item in value)
    elif value is not None and value is not False:
        yield f"{flag}={_text(value)}"


def _text(value: object) -> str:
    if isinstance(value, list | tuple):
        return ",".join(map(str, value))
    return os.fsdecode(value) if isinstance(value, os.PathLike) else str(value)


def _build_interruptibly(words: list[str]) -> Any:
    """Ctrl-C ends the wait. The build then goes on, until it or the process ends."""
    answer: Future[Any] = Future()

    def work() -> None:
        try:
            answer.set_result(call_for_json("migx_aot_build", words))
        except Exception as error:
            answer.set_exception(error)

    threading.Thread(target=work, name="migx-aot", daemon=True).start()
    return answer.result()
