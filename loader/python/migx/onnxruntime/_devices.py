"""Execution providers, each of which stands for a device of this machine."""

import functools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

from .. import _native
from .._errors import ArgumentError, Error
from .._session import site_packages
from ._options import refuse

Providers: TypeAlias = Sequence[str | tuple[str, Mapping[str, Any]]]

CPU = "CPUExecutionProvider"
_DEVICE_KINDS = {
    "CUDAExecutionProvider": "cuda",
    "TensorrtExecutionProvider": "cuda",
    "MIGraphXExecutionProvider": "hip",
    "ROCMExecutionProvider": "hip",
    CPU: "cpu",
}
# Options that choose a precision, and the flag of a build that does the same.
_PRECISIONS = {
    "trt_fp16_enable": "fp16",
    "migraphx_fp16_enable": "fp16",
    "trt_bf16_enable": "bf16",
    "migraphx_bf16_enable": "bf16",
    "use_tf32": "tf32",
}
_REFUSED = ("trt_int8_enable", "migraphx_int8_enable", "migraphx_fp8_enable")


@functools.cache
def _gpus() -> dict[str, str]:
    """The target of each. This starts the drivers, so a CPU session never asks."""
    return dict(_native.gpu_targets(site_packages()))


def get_all_providers() -> list[str]:
    return list(_DEVICE_KINDS)


def get_available_providers() -> list[str]:
    """Those whose device this machine has, best first."""
    kinds = {"cpu", *(device.partition(":")[0] for device in _gpus())}
    return [name for name, kind in _DEVICE_KINDS.items() if kind in kinds]


def get_device() -> str:
    return "GPU" if _gpus() else "CPU"


def device_named(device_type: str, device_id: int) -> str:
    """The loader's name for a device. ONNX Runtime calls AMD's GPUs "cuda" too."""
    kind = device_type.lower()
    if kind == "cpu":
        return kind
    if kind not in ("cuda", "gpu", "hip", "rocm"):
        raise ArgumentError(
            f"found the device type {device_type!r}, expected cpu or cuda"
        )
    is_amd = kind in ("hip", "rocm") or ("cuda:0" not in _gpus() and "hip:0" in _gpus())
    return f"{'hip' if is_amd else 'cuda'}:{device_id}"


@dataclass(frozen=True)
class Provider:
    name: str
    options: dict[str, str]

    def device(self) -> str:
        kind = _DEVICE_KINDS.get(self.name)
        if kind == "cpu":
            return kind
        device = f"{kind}:{self.options.get('device_id', 0)}"
        if kind is None or device not in _gpus():
            reason = (
                f"there is no device {device}" if kind else "migx has no such provider"
            )
            raise Error(reason, "no_device")
        return device

    def target(self) -> str:
        return _native.cpu_target() if self.name == CPU else _gpus()[self.device()]

    def precision(self) -> dict[str, bool]:
        """The option of `migx_aot.build`, if one is asked for."""
        flags = [flag for option, flag in _PRECISIONS.items() if self.is_on(option)]
        return dict.fromkeys(flags[:1], True)

    def stream(self) -> int | None:
        handle = self.options.get("user_compute_stream")
        return int(handle, 0) if handle and self.name != CPU else None

    def is_on(self, option: str) -> bool:
        return self.options.get(option, "").lower() in ("1", "true")


def providers_to_try(
    providers: Providers | None,
    options: Sequence[Mapping[str, Any]] | None,
    falls_back_to_cpu: bool,
) -> list[Provider]:
    if isinstance(providers, str):
        raise ArgumentError(f"found {providers!r}, expected a list of providers")
    providers = providers or [CPU]
    if options and len(options) != len(providers):
        raise ArgumentError("`providers` and `provider_options` differ in length")
    chosen = []
    for item, beside in zip(providers, options or [{}] * len(providers), strict=True):
        name, own = (item, beside) if isinstance(item, str) else item
        provider = Provider(name, {key: str(value) for key, value in own.items()})
        for option in filter(provider.is_on, _REFUSED):
            refuse(option, "quantise the model first")
        chosen.append(provider)
    if falls_back_to_cpu and all(provider.name != CPU for provider in chosen):
        chosen.append(Provider(CPU, {}))
    return chosen
