"""Runs through the provider: shapes, threads, faults, options and device memory."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnxruntime as ort
import pytest
from sessions import DEVICE, expect_same, model, numbers, settings, start

LAYER = model(
    """
    model (float[rows, 8] x) => (float[rows, 4] y, int64[rows, 1] best) {
        product = MatMul(x, w)
        y = Relu(product)
        best = ArgMax<axis = 1>(product)
    }
    """,
    w=numbers(8, 4, seed=1),
)
FILTER = model("""
    model (float[n] x) => (int64[1, found] places) {
        positive = Relu(x)
        places = NonZero(positive)
    }
""")
on_a_gpu = pytest.mark.skipif(DEVICE == "cpu", reason="MIGX_TEST_DEVICE names no GPU")


@pytest.mark.gpu
def test_any_shape_runs():
    session = start(LAYER)
    for rows in 1, 33, 0, 1:
        expect_same(session, LAYER, {"x": numbers(rows, 8)})


@pytest.mark.gpu
def test_sizes_that_depend_on_data():
    session = start(FILTER)
    for x in numbers(20), -np.ones(3, np.float32):
        expect_same(session, FILTER, {"x": x})


@pytest.mark.gpu
def test_threads_share_a_session():
    session = start(LAYER, settings(finish="never"))

    def work(rows):
        for seed in range(5):
            expect_same(session, LAYER, {"x": numbers(rows, 8, seed=seed)})

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(1, 9)))


def test_a_fault_is_an_error_and_the_session_goes_on():
    source = model(
        "model (int64[n] at) => (float[n] y) { y = Gather(table, at) }",
        table=numbers(4),
    )
    session = start(source)
    with pytest.raises(Exception, match="out of range"):
        session.run(None, {"at": np.array([4])})
    expect_same(session, source, {"at": np.array([3, -1])})


def test_a_second_start_finds_the_bundle_in_the_cache(tmp_path):
    def bundles():
        files = [file for file in tmp_path.glob("bundle*/**/*") if file.is_file()]
        return [(file, file.stat().st_ino) for file in files]

    start(LAYER, settings(cache_dir=str(tmp_path)))
    first = bundles()
    assert len(first) == 1
    session = start(LAYER, settings(cache_dir=str(tmp_path)))
    expect_same(session, LAYER, {"x": numbers(2, 8)})
    assert bundles() == first


def test_other_weights_are_another_bundle():
    for seed in 1, 2:
        graph = "model (float[300] x) => (float[300] y) { y = Add(x, w) }"
        source = model(graph, w=numbers(300, seed=seed))
        expect_same(start(source), source, {"x": numbers(300)})


def test_flags_reach_the_build():
    session = start(LAYER, settings(flags="--dim rows=1..4", threads="1"))
    expect_same(session, LAYER, {"x": numbers(4, 8)})
    with pytest.raises(Exception, match="rows"):
        session.run(None, {"x": numbers(5, 8)})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"thread": "2"}, 'no option "thread".*threads'),
        ({"threads": "0"}, 'cannot use "0" for the option threads'),
        ({"finish": "soon"}, 'cannot use "soon" for the option finish'),
        ({"flags": "--fp17"}, "--fp17"),
        ({"flags": "--state auto"}, "cannot hold"),
        ({"device": "cuda:7"}, "cuda:7"),
    ],
)
def test_a_wrong_option_is_an_error(options, message):
    with pytest.raises(Exception, match=f"(?s){message}"):
        start(LAYER, settings(fall_back=True, **options))


def test_a_missing_compiler_is_an_error(monkeypatch):
    monkeypatch.setenv("MIGX_CC", "/no/such/compiler")
    with pytest.raises(Exception, match="/no/such/compiler"):
        start(LAYER, settings(fall_back=True, flags="--no-cache"))


@pytest.mark.gpu
@on_a_gpu
def test_tensors_stay_on_the_gpu():
    source = model("model (float[n] x) => (float[n] y) { y = Add(x, x) }")
    session = start(source)
    x = numbers(6)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    vendor = 0x10DE if DEVICE.startswith("cuda") else 0x1002
    place = ort.capi._pybind_state.OrtDevice
    gpu = place(place.cuda(), place.default_memory(), vendor, 0)
    for _ in range(3):
        binding.clear_binding_outputs()
        binding._iobinding.bind_output("y", gpu)
        session.run_with_iobinding(binding)
        (y,) = binding.get_outputs()
        assert y.device_name() != "cpu"
        binding.bind_ortvalue_input("x", y)
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], 8 * x)


@pytest.mark.gpu
@on_a_gpu
def test_host_tensors_with_a_gpu():
    for source, x in (LAYER, numbers(3, 8)), (FILTER, numbers(9)):
        session = start(source, settings(memory="cpu", device=DEVICE))
        expect_same(session, source, {"x": x})
