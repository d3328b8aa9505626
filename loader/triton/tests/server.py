"""A Triton server on this machine, for the tests and the benchmark."""

import contextlib
import os
import socket
import subprocess
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from tritonclient import grpc
from tritonclient.utils import InferenceServerException, np_to_triton_dtype

ROOT = Path(__file__).resolve().parents[3]
PROGRAM = ROOT / ".tools/triton/pytriton/tritonserver/bin/tritonserver"
START_SECONDS = 300


@dataclass
class Server:
    client: Any
    grpc_port: int
    http_port: int
    repository: Path
    log: Path


def connect(port: int) -> Any:
    direct = [("grpc.enable_http_proxy", 0), ("grpc.max_receive_message_length", -1)]
    return grpc.InferenceServerClient(f"127.0.0.1:{port}", channel_args=direct)


def tensors(arrays: Mapping[str, np.ndarray]) -> list[Any]:
    inputs = []
    for name, array in arrays.items():
        tensor = grpc.InferInput(name, array.shape, np_to_triton_dtype(array.dtype))
        inputs.append(tensor.set_data_from_numpy(array))
    return inputs


def free_ports() -> tuple[int, int]:
    with socket.socket() as first, socket.socket() as second:
        first.bind(("127.0.0.1", 0))
        second.bind(("127.0.0.1", 0))
        return first.getsockname()[1], second.getsockname()[1]


@contextlib.contextmanager
def serve(
    folder: Path,
    library: Path,
    flags: Sequence[str] = (),
    variables: Mapping[str, str] | None = None,
) -> Iterator[Server]:
    """Serves `folder/models`, and loads a model only when the client asks."""
    repository, log = folder / "models", folder / "server.log"
    repository.mkdir(exist_ok=True)
    (folder / "backends/migx").mkdir(parents=True)
    (folder / "backends/migx/libtriton_migx.so").symlink_to(library.resolve())
    grpc_port, http_port = free_ports()
    command = [
        str(PROGRAM),
        f"--model-repository={repository}",
        f"--backend-directory={folder / 'backends'}",
        "--model-control-mode=explicit",
        "--grpc-address=127.0.0.1",
        f"--grpc-port={grpc_port}",
        "--http-address=127.0.0.1",
        f"--http-port={http_port}",
        "--allow-metrics=false",
        *flags,
    ]
    environment = {"PATH": os.environ["PATH"], **(variables or {})}
    with log.open("w") as output:
        process = subprocess.Popen(
            command, env=environment, stdout=output, stderr=output
        )
    try:
        deadline = time.monotonic() + START_SECONDS
        while not is_live(grpc_port) or "Started HTTPService" not in log.read_text():
            if process.poll() is not None or time.monotonic() > deadline:
                raise RuntimeError(f"Triton has not started:\n{log.read_text()}")
            time.sleep(0.1)
        with connect(grpc_port) as client:
            yield Server(client, grpc_port, http_port, repository, log)
        process.terminate()
        if process.wait(START_SECONDS) != 0:
            raise RuntimeError(f"Triton has failed:\n{log.read_text()}")
    finally:
        process.kill()
        process.wait()


def is_live(port: int) -> bool:
    with connect(port) as client, contextlib.suppress(InferenceServerException):
        return bool(client.is_server_live())
    return False
