"""All of the Python API of release 0.1.0. It only gains the lines of later releases."""

import inspect
from operator import attrgetter
from pathlib import Path

import migx
import onnx
import pytest

BUNDLE = Path(__file__).parents[1] / "bundles/version-1/dynamic/model.migx"

CALLS = """
Error(message, kind='argument')
TensorInfo(name, type, shape, dtype, ranges)
Session.__init__(self, bundle, *, device=None, threads=None, finish='lazy',
    allow_compiler_process=False, compiler_timeout=None, cache_dir=None,
    most_kernels=None, most_shapes=None, record_shapes=False, graphs=None,
    library_folders=(), verify_weights=False, expect_digest=None)
Session.get_inputs(self)
Session.get_outputs(self)
Session.run(self, output_names, input_feed, *, stream=None)
Session.run_on_device(self, output_names, input_feed, *, stream=None)
Session.run_into(self, outputs, input_feed, *, stream=None)
Session.prepare(self, shapes)
Session.counters(self)
Session.recorded_shapes(self)
Tensor.numpy(self)
Tensor.__array__(self, dtype=None, copy=None)
Tensor.__dlpack_device__(self)
Tensor.__dlpack__(self, *, stream=None, max_version=None, dl_device=None, copy=None)
"""


def parameters(signature):
    namespace = {}
    exec(f"def function({signature}: pass", namespace)
    return inspect.signature(namespace["function"]).parameters


@pytest.mark.parametrize("call", CALLS.replace("\n    ", " ").strip().splitlines())
def test_every_call_means_what_it_did(call):
    name, signature = call.split("(", 1)
    present = inspect.signature(attrgetter(name)(migx)).parameters
    released = parameters(signature)
    for position, old in enumerate(released.values()):
        new = present[old.name]
        assert (new.kind, new.default) == (old.kind, old.default)
        assert old.kind == old.KEYWORD_ONLY or list(present)[position] == old.name
    added = [present[name] for name in present.keys() - released.keys()]
    assert all(parameter.default is not parameter.empty for parameter in added)


def test_exceptions_are_caught_as_they_were():
    for exception, bases in [
        (migx.Error, [Exception]),
        (migx.ArgumentError, [migx.Error, ValueError]),
        (migx.FileError, [migx.Error, OSError]),
        (migx.PerformanceWarning, [RuntimeWarning]),
    ]:
        assert all(issubclass(exception, base) for base in bases)
    with pytest.raises(migx.FileError) as caught:
        migx.Session(BUNDLE.with_name("absent"))
    assert caught.value.kind == "io"


def test_attributes_keep_their_types():
    session = migx.Session(BUNDLE, device="cpu", finish="never")
    info = session.get_inputs()[0]
    feed = {}
    for position, port in enumerate(session.get_inputs()):
        file = BUNDLE.with_name("test_data_set_0") / f"input_{position}.pb"
        feed[port.name] = onnx.numpy_helper.to_array(onnx.load_tensor(file))
    tensor = session.run_on_device(None, feed)[0]
    for owner, types in [
        (migx, {"__version__": str}),
        (
            session,
            {"device": str, "target": str, "target_reasons": list, "digest": str},
        ),
        (info, {"name": str, "type": str, "shape": list, "dtype": str, "ranges": list}),
        (tensor, {"dtype": str, "shape": tuple, "device": str}),
    ]:
        assert {name: type(getattr(owner, name)) for name in types} == types
    counters = "runs launches generic_launches compiled cache_hits finished_kernels"
    assert session.counters().keys() >= set(counters.split())
