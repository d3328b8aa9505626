"""Opening, listing, running and failing."""

import json
import os
import pickle
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import migx
import numpy as np
import pytest


def feeds(rows):
    x, y = np.random.default_rng(rows).normal(size=(2, rows, 3)).astype(np.float32)
    return {"x": x, "y": y}


def check(session, rows):
    feed = feeds(rows)
    total, best = session.run(None, feed)
    np.testing.assert_array_equal(total, feed["x"].clip(0) + feed["y"], strict=True)
    np.testing.assert_array_equal(best, feed["x"].argmax(axis=1), strict=True)


def test_a_bundle_opens_from_a_path_or_from_bytes(bundle):
    for source in bundle, str(bundle), bundle.read_bytes():
        session = migx.Session(source, verify_weights=True)
        for rows in 0, 1, 1000:
            check(session, rows)
    assert session.device == "cpu"
    assert session.target_reasons[0].startswith(session.target)
    migx.Session(bundle, expect_digest=session.digest)


def test_the_import_path_may_hold_path_objects(bundle, monkeypatch):
    monkeypatch.setattr(sys, "path", [*sys.path, bundle.parent])
    check(migx.Session(bundle), 2)


def test_inputs_and_outputs_are_listed_as_in_onnx_runtime(bundle):
    session = migx.Session(bundle)
    x = session.get_inputs()[0]
    assert (x.name, x.type, x.shape) == ("x", "tensor(float)", ["rows", 3])
    assert (x.dtype, x.ranges) == ("float32", [(0, 100000), (3, 3)])
    best, total = session.run(["best", "sum"], feeds(2))
    assert (best.shape, total.shape) == ((2,), (2, 3))
    assert len(session.run([], feeds(2))) == 2


def test_sizes_and_faults_that_depend_on_data(build):
    graph = """
        model (float[n] x, int64 at) => (int64[1, found] where, float value) {
            where = NonZero(x)
            value = Gather(x, at)
        }
    """
    session = migx.Session(build(graph))
    assert session.get_outputs()[0].shape == [1, None]
    with pytest.raises(migx.Error, match="out of range") as caught:
        session.run(None, {"x": [1, 2], "at": 2})
    assert caught.value.kind == "fault"
    with pytest.raises(ValueError, match="int64 cannot hold"):
        session.run(None, {"x": [1, 2], "at": 0.5})
    where, value = session.run(None, {"x": [0, 5, 0, 7], "at": np.int64(3)})
    assert (where.tolist(), value.shape, value) == ([[1, 3]], (), 7)


@pytest.mark.parametrize(
    ("names", "change", "message"),
    [
        (None, {"z": np.zeros(1)}, 'no input "z"'),
        (None, {"x": np.zeros((2, 3))}, "float64, expected float32"),
        (None, {"x": np.zeros((2, 3), np.complex64)}, "complex64"),
        (None, {"x": np.zeros((2, 3), object)}, "object"),
        (None, {"x": "text"}, "which no model takes"),
        (None, {"x": None}, "which no model takes"),
        (None, {"x": [[1], [2, 3]]}, "not an array"),
        (None, {"x": np.zeros((4, 3), np.float32)}, 'disagree about dimension "rows"'),
        (["total"], {}, "no output 'total'"),
        ("sum", {}, "a list of output names"),
    ],
)
def test_wrong_arguments_are_value_errors(bundle, names, change, message):
    with pytest.raises(migx.ArgumentError, match=message):
        migx.Session(bundle).run(names, feeds(2) | change)


def test_failures_to_open_have_kinds(bundle):
    for source, options, kind in [
        (bundle.with_name("absent"), {}, "io"),
        (bundle.with_suffix(".onnx"), {}, "invalid_bundle"),
        (bundle, {"expect_digest": "0" * 64}, "digest"),
        (bundle, {"device": "cuda:1"}, "no_device"),
        (bundle, {"device": "tpu"}, "argument"),
        (bundle, {"finish": "soon"}, "argument"),
        (bundle, {"compiler_timeout": -1}, "argument"),
    ]:
        with pytest.raises(migx.Error) as caught:
            migx.Session(source, **options)
        assert isinstance(caught.value, OSError) == (kind == "io")
        assert pickle.loads(pickle.dumps(caught.value)).kind == kind


def test_prepare_compiles_and_warnings_arrive(bundle):
    session = migx.Session(
        bundle, allow_compiler_process=True, record_shapes=True, cache_dir=bundle / "x"
    )
    with pytest.warns(migx.PerformanceWarning, match="cannot be kept") as heard:
        session.prepare([{"rows": 5}])
    assert heard[0].filename == __file__
    check(session, 5)
    assert session.counters()["compiled"] > 0 == session.counters()["generic_launches"]
    shapes = json.loads(session.recorded_shapes())["shapes"]
    assert shapes == [{"runs": 1, "dimensions": {"rows": 5}}]


def test_threads_share_a_session(bundle):
    session = migx.Session(bundle)
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda rows: check(session, rows % 16 * 500), range(200)))


def test_a_run_releases_the_gil(bundle):
    session, feed = migx.Session(bundle, threads=1), feeds(100000)
    session.run_on_device(None, feed)
    go, seen = threading.Event(), []
    other = threading.Thread(target=lambda: go.wait() and seen.append(True))
    interval = sys.getswitchinterval()
    # From here on, the other thread runs only if this one lets go.
    sys.setswitchinterval(1000)
    try:
        other.start()
        go.set()
        assert any(session.run_on_device(None, feed) and seen for _ in range(10000))
    finally:
        sys.setswitchinterval(interval)
        other.join()


@pytest.mark.skipif(not hasattr(os, "fork"), reason="there is no fork")
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_a_forked_child_can_use_and_drop_the_session(bundle):
    session = migx.Session(bundle, threads=4)
    check(session, 100000)
    if (child := os.fork()) == 0:
        status = 1
        try:
            check(session, 100000)
            del session
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0


def test_a_seed_fixes_a_series_of_draws(build):
    bundle = build("noise () => (float[8] y) { y = RandomNormal<shape = [8]>() }")

    def series(**options):
        session = migx.Session(bundle, **options)
        return [session.run(None, {})[0].tolist() for _ in range(2)]

    first, second = series(seed=7)
    assert first != second and series(seed=7, threads=1) == [first, second]
    assert series(seed=8)[0] != first and series() != series()
    with pytest.raises(migx.ArgumentError, match="found -1 for seed"):
        series(seed=-1)
