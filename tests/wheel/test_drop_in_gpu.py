"""`migx.onnxruntime` on the doubles of both drivers."""

import os
import subprocess
import sys

import migx.onnxruntime as onnxruntime
import numpy as np
import pytest

X = np.array([[1, -2, 3], [-4, 6, 5]], np.float32)


@pytest.mark.parametrize(
    ("variable", "chip", "provider"),
    [
        ("MIGX_CUDA_DRIVER", "sm_89", "CUDAExecutionProvider"),
        ("MIGX_HIP_RUNTIME", "gfx942", "MIGraphXExecutionProvider"),
    ],
)
def test_values_stay_on_the_gpu(model, variable, chip, provider):
    """A process finds its drivers once, so each gets a process of its own."""
    variables = {
        variable: os.environ["MIGX_TEST_DOUBLE"],
        "MIGX_DOUBLE_CHIP": chip,
        # The double compiles kernels for the host.
        "PATH": "/usr/bin",
    }
    # There is no hiprtc here, and the background thread may say so at any run.
    warnings = ["-W", "error", "-W", "ignore:generic kernels stay in use"]
    words = [sys.executable, *warnings, __file__, model, provider]
    subprocess.run(words, env=os.environ | variables, check=True)


def use_gpu(model, provider):
    providers = onnxruntime.get_available_providers()
    assert onnxruntime.get_device() == "GPU" and providers[0] == provider
    session = onnxruntime.InferenceSession(model, providers=providers)
    assert session.get_providers() == [provider, "CPUExecutionProvider"]
    assert session.run(["best"], {"x": X, "y": X})[0].tolist() == [2, 1]

    x = onnxruntime.OrtValue.ortvalue_from_numpy(X, "cuda", 0)
    address = x.data_ptr()
    x.update_inplace(-X)
    assert (x.device_name(), x.data_ptr()) == ("cuda", address) and (
        x.numpy() == -X
    ).all()

    total = onnxruntime.OrtValue.ortvalue_from_shape_and_type(
        [2, 3], np.float32, "cuda", 0
    )
    binding = session.io_binding()
    binding.bind_input("x", x.device_name(), 0, np.float32, x.shape(), address)
    binding.bind_ortvalue_input("y", x)
    binding.bind_output("sum", "cuda", 0, np.float32, [2, 3], total.data_ptr())
    binding.bind_output("best", "cuda")
    session.run_with_iobinding(binding)
    assert [value.device_name() for value in binding.get_outputs()] == ["cuda", "cuda"]
    assert (total.numpy() == np.maximum(-X, 0) - X).all()
    assert binding.copy_outputs_to_cpu()[1].tolist() == [1, 0]

    binding.bind_output("best", "cpu")
    binding.bind_cpu_input("y", X)
    session.run_with_iobinding(binding)
    assert binding.get_outputs()[1].device_name() == "cpu"
    assert binding.copy_outputs_to_cpu()[1].tolist() == [2, 1]


if __name__ == "__main__":
    use_gpu(*sys.argv[1:])
