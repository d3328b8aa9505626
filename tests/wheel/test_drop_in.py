"""`migx.onnxruntime`, mostly by running the same code against ONNX Runtime itself."""

import queue
import subprocess
import sys

import migx
import migx.onnxruntime as ours
import migx_aot
import numpy as np
import onnxruntime as theirs
import pytest
from migx.onnxruntime.capi import onnxruntime_pybind11_state as errors

X = np.array([[1, -2, 3], [-4, 6, 5]], np.float32)
FEED = {"x": X, "y": X[:1]}
SUM = np.maximum(X, 0) + X

both = pytest.mark.parametrize("runtime", [ours, theirs], ids=["ours", "theirs"])


@both
def test_a_session_describes_and_runs_its_model(runtime, model):
    for source in [model, str(model), model.read_bytes()]:
        session = runtime.InferenceSession(source, providers=["CPUExecutionProvider"])
        total, best = session.run(None, FEED)
        assert (total == SUM).all() and best.tolist() == [2]
    assert session.run(["best"], {"x": X.tolist(), "y": X}, None)[0].tolist() == [2, 1]
    ports = session.get_inputs() + session.get_outputs()
    assert [(port.name, port.type, port.shape) for port in ports] == [
        ("x", "tensor(float)", ["rows", 3]),
        ("y", "tensor(float)", [None, 3]),
        ("sum", "tensor(float)", ["rows", 3]),
        ("best", "tensor(int64)", [None]),
    ]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.graph_name, meta.domain) == (
        "exporter",
        "pair",
        "com.example",
    )
    assert (meta.description, meta.graph_description, meta.version) == (
        "Two things",
        "",
        3,
    )
    assert meta.custom_metadata_map == {"labels": "a b"}
    assert session.get_providers() == ["CPUExecutionProvider"]
    assert "CPUExecutionProvider" in runtime.get_available_providers()


@both
@pytest.mark.filterwarnings("ignore:.*absent")
def test_options_that_only_tune_are_accepted(runtime, model):
    options = runtime.SessionOptions()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.execution_mode = runtime.ExecutionMode.ORT_PARALLEL
    options.execution_order = runtime.ExecutionOrder.PRIORITY_BASED
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_cpu_mem_arena = options.enable_mem_pattern = False
    options.log_severity_level = 4
    options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    options.add_free_dimension_override_by_name("rows", 2)
    options.add_free_dimension_override_by_name("absent", 2)
    providers = [
        ("CPUExecutionProvider", {"arena_extend_strategy": "kSameAsRequested"})
    ]
    session = runtime.InferenceSession(model, sess_options=options, providers=providers)
    assert session.get_inputs()[0].shape == [2, 3]
    assert options.get_session_config_entry("session.intra_op.allow_spinning") == "0"
    run_options = runtime.RunOptions()
    run_options.add_run_config_entry("disable_synchronize_execution_providers", "0")
    assert (session.run(["sum"], FEED, run_options=run_options)[0] == SUM).all()
    with pytest.raises(AttributeError):
        options.intra_op_threads = 1


def test_the_enumerations_are_the_same():
    for name in ["GraphOptimizationLevel", "ExecutionMode", "ExecutionOrder"]:
        expected = {
            key: int(value) for key, value in getattr(theirs, name).__members__.items()
        }
        assert getattr(ours, name).__members__ == expected


def test_settings_that_would_change_a_result_are_errors(model):
    options = ours.SessionOptions()
    value = ours.OrtValue.ortvalue_from_numpy(X)
    int8 = [("TensorrtExecutionProvider", {"trt_int8_enable": True})]
    for attempt in [
        lambda: options.add_initializer("w", value),
        lambda: options.add_external_initializers(["w"], [value]),
        lambda: options.register_custom_ops_library("operators.so"),
        lambda: options.add_session_config_entry("session.set_denormal_as_zero", "1"),
        lambda: ours.RunOptions().add_active_adapter(None),
        lambda: ours.InferenceSession(model, providers=int8),
    ]:
        with pytest.raises(errors.InvalidArgument, match="cannot honour"):
            attempt()


@both
def test_failures_have_the_same_classes(runtime, model, save, tmp_path):
    classes = runtime.capi.onnxruntime_pybind11_state
    with pytest.raises(classes.NoSuchFile):
        runtime.InferenceSession(tmp_path / "missing.onnx")
    with pytest.raises(classes.InvalidProtobuf):
        runtime.InferenceSession(b"<html>")
    with pytest.raises(classes.InvalidGraph, match="Mystery"):
        runtime.InferenceSession(
            save("g (float[1] x) => (float[1] y) { y = Mystery(x) }")
        )
    session = runtime.InferenceSession(model)
    with pytest.raises(ValueError, match="y"):
        session.run(None, {"x": X})
    with pytest.raises(classes.InvalidArgument):
        session.run(None, FEED | {"x": X.astype(np.float64)})
    options = runtime.RunOptions()
    options.terminate = True
    with pytest.raises(classes.Fail, match="terminate"):
        session.run(None, FEED, options)


def test_an_absent_provider_is_passed_over_aloud(model):
    absent = ["CoreMLExecutionProvider", ("CUDAExecutionProvider", {"device_id": 99})]
    with pytest.warns(migx.PerformanceWarning) as warnings:
        session = ours.InferenceSession(model, providers=absent)
    assert len(warnings) == 2 and "cuda:99" in str(warnings[1].message)
    assert session.get_providers() == ["CPUExecutionProvider"]
    options = ours.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    with pytest.raises(errors.Fail, match="cuda:99"):
        ours.InferenceSession(model, options, absent[1:])


def test_a_bundle_needs_no_compiler(model, tmp_path, monkeypatch):
    options = ours.SessionOptions()
    options.optimized_model_filepath = str(tmp_path / "saved.migx")
    ours.InferenceSession(model, options)
    migx_aot.build(model, tmp_path / "model.migx")
    monkeypatch.setitem(sys.modules, "migx_aot", None)
    for source in [tmp_path / "saved.migx", (tmp_path / "model.migx").read_bytes()]:
        assert (ours.InferenceSession(source).run(["sum"], FEED)[0] == SUM).all()
    with pytest.raises(migx.Error, match="needs the package migx-aot"):
        ours.InferenceSession(model)


def test_a_file_that_is_named_as_a_model_is_never_a_bundle(model, tmp_path):
    options = ours.SessionOptions()
    options.optimized_model_filepath = saved = str(tmp_path / "saved.onnx")
    for source in [model, model, saved]:
        ours.InferenceSession(source, options)
        assert (theirs.InferenceSession(saved).run(["sum"], FEED)[0] == SUM).all()
    migx_aot.build(model, tmp_path / "model.migx")
    (tmp_path / "model.migx").replace(saved)
    with pytest.raises(errors.InvalidProtobuf, match="bundle"):
        ours.InferenceSession(saved)


@both
def test_run_async_calls_back(runtime, model):
    options = runtime.SessionOptions()
    options.intra_op_num_threads = 2
    session, calls = runtime.InferenceSession(model, options), queue.Queue()
    session.run_async(["sum"], FEED, lambda *arguments: calls.put(arguments), "mine")
    (total,), data, error = calls.get(timeout=60)
    assert (total == SUM).all() and (data, error) == ("mine", "")
    wrong = FEED | {"x": X.T.copy()}
    session.run_async(["sum"], wrong, lambda *arguments: calls.put(arguments), None)
    outputs, _, error = calls.get(timeout=60)
    assert outputs == [] and "x" in error


@both
def test_ort_values(runtime, model):
    array = X.copy()
    value = runtime.OrtValue.ortvalue_from_numpy(array)
    assert (value.shape(), value.data_type(), value.element_type()) == (
        [2, 3],
        "tensor(float)",
        1,
    )
    assert (value.device_name(), value.data_ptr()) == ("cpu", array.ctypes.data)
    assert (
        value.is_tensor() and value.has_value() and value.tensor_size_in_bytes() == 24
    )
    value.update_inplace(-X)
    assert (array == -X).all() and (np.from_dlpack(value) == -X).all()
    assert (runtime.OrtValue.from_dlpack(X).numpy() == X).all()
    blank = runtime.OrtValue.ortvalue_from_shape_and_type([4], 7)
    assert (blank.numpy().dtype, blank.shape()) == (np.int64, [4])
    session = runtime.InferenceSession(model)
    (best,) = session.run_with_ort_values(["best"], {"x": value, "y": value})
    assert best.numpy().tolist() == [1, 0]
    assert session.run(["best"], {"x": X, "y": value})[0].tolist() == [1, 0]


@both
def test_io_binding(runtime, model):
    session, x = runtime.InferenceSession(model), X.copy()
    binding = session.io_binding()
    binding.bind_input("x", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    binding.bind_cpu_input("y", X)
    binding.bind_output("best")
    binding.bind_output("sum", "cpu")
    session.run_with_iobinding(binding)
    best, total = binding.copy_outputs_to_cpu()
    assert best.tolist() == [2, 1] and (total == SUM).all()

    # One output in the caller's memory, then both, then one over its own input.
    binding.clear_binding_outputs()
    total, best = np.zeros_like(X), np.zeros(2, np.int64)
    binding.bind_output("sum", "cpu", 0, np.float32, total.shape, total.ctypes.data)
    session.run_with_iobinding(binding)
    assert (total == SUM).all() and len(binding.get_outputs()) == 1
    binding.bind_ortvalue_output("best", runtime.OrtValue.ortvalue_from_numpy(best))
    x *= 2
    session.run_with_iobinding(binding)
    assert (total == 2 * SUM).all() and best.tolist() == [2, 1]
    assert (binding.get_outputs()[0].numpy() == total).all()
    binding.bind_output("sum", "cpu", 0, np.float32, x.shape, x.ctypes.data)
    session.run_with_iobinding(binding)
    assert (x == 2 * SUM).all()

    binding.bind_output("sum", "cpu", 0, np.float32, (3, 2), total.ctypes.data)
    with pytest.raises(Exception, match="(?i)shape|dimension"):
        session.run_with_iobinding(binding)


def test_the_module_can_take_the_name_onnxruntime(model):
    script = """if True:
        import sys, migx.onnxruntime
        sys.modules["onnxruntime"] = migx.onnxruntime
        from onnxruntime import InferenceSession
        from onnxruntime.capi import _pybind_state
        from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
        assert InvalidArgument is migx.ArgumentError
        InferenceSession(sys.argv[1], providers=_pybind_state.get_available_providers())
    """
    subprocess.run([sys.executable, "-c", script, model], check=True)
