"""PyTorch's GPU tensors. MIGX_TEST_DEVICE names the GPU's target, such as cuda:sm_90."""

import os

import migx
import numpy as np
import pytest

TARGET = os.environ.get("MIGX_TEST_DEVICE", "")
if not TARGET.startswith(("cuda:", "hip:")):
    pytest.skip("MIGX_TEST_DEVICE names no GPU", allow_module_level=True)
torch = pytest.importorskip("torch")


@pytest.fixture(scope="module")
def session(build):
    graph = """
        model (float[n, 1024] x, float[n, 1024] y) => (float[n, 1024] sum) {
            positive = Relu(x)
            sum = Add(positive, y)
        }
    """
    return migx.Session(build(graph, "--target", TARGET))


def copies(work):
    """The names of the memory copies that the GPU made."""
    activities = [torch.profiler.ProfilerActivity.CUDA]
    with torch.profiler.profile(activities=activities) as profile:
        work()
        torch.cuda.synchronize()
    return [event.name for event in profile.events() if "memcpy" in event.name.lower()]


def test_tensors_go_in_and_out_with_no_copy(session):
    x, y, into = torch.randn(3, 512, 1024, device="cuda")
    feed, results = {"x": x, "y": y}, [into]

    def work():
        for _ in range(3):
            results.append(torch.from_dlpack(session.run_on_device(None, feed)[0]))
            session.run_into({"sum": into}, feed)

    assert copies(lambda: session.run(None, feed)), "the profiler sees no copies at all"
    assert copies(work) == []
    assert all(torch.equal(result, x.relu() + y) for result in results)


def test_outputs_feed_the_next_run(session):
    state = ones = torch.ones(4, 1024, device="cuda")
    for _ in range(9):
        (state,) = session.run_on_device(None, {"x": state, "y": ones})
    assert state.device == session.device
    assert (state.numpy() == 10).all()


@pytest.mark.parametrize("passes_stream", [False, True])
def test_a_run_follows_pending_work_on_another_stream(session, passes_stream):
    x = torch.zeros(4, 1024, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(stream := torch.cuda.Stream()):
        torch.cuda._sleep(100_000_000)
        x += 2
        handle = stream.cuda_stream if passes_stream else None
        (total,) = session.run(None, {"x": x, "y": x}, stream=handle)
    assert (total == 4).all()


def test_strided_and_misaligned_tensors_are_handled(session):
    x = torch.randn(1024, 4, device="cuda").T
    y = torch.randn(4 * 1024 + 1, device="cuda")[1:].view(4, 1024)
    (total,) = session.run_on_device(None, {"x": x, "y": y})
    assert torch.equal(torch.from_dlpack(total), x.relu() + y)
    with pytest.raises(migx.ArgumentError, match="strided"):
        session.run_into({"sum": x}, {"x": y, "y": y})


def test_outputs_are_copied_on_request(session):
    x = torch.ones(4, 1024, device="cuda")
    (total,) = session.run_on_device(None, {"x": x, "y": x})
    copy = torch.from_dlpack(total.__dlpack__(copy=True))
    assert copy.is_cuda and copy.data_ptr() != torch.from_dlpack(total).data_ptr()
    assert torch.equal(copy, x + x)
    assert (np.from_dlpack(total, device="cpu") == 2).all()
    with pytest.raises(BufferError, match="without a copy"):
        np.from_dlpack(total, device="cpu", copy=False)


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="it needs two GPUs")
def test_tensors_need_not_be_on_the_current_gpu(session):
    x = torch.ones(4, 1024, device="cuda:0")
    with torch.cuda.device(1):
        assert (session.run(None, {"x": x, "y": x})[0] == 2).all()
        assert torch.cuda.current_device() == 1
