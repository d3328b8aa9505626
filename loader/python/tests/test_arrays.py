"""NumPy arrays and DLPack tensors, in and out."""

import contextlib
import gc
import sys
from types import SimpleNamespace

import migx
import ml_dtypes
import numpy as np
import pytest

X = np.arange(-6, 6, dtype=np.float32).reshape(4, 3)


class Foreign:
    """Another library's tensor, which speaks only DLPack."""

    def __init__(self, array):
        self.array = array

    def __dlpack_device__(self):
        return self.array.__dlpack_device__()

    def __dlpack__(self, **options):
        return self.array.__dlpack__(**options)


class OldForeign(Foreign):
    """One from before DLPack had versions."""

    def __dlpack__(self, stream=None):
        return self.array.__dlpack__()


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


def strided(array):
    return np.repeat(array, 2, axis=1)[:, ::2]


def misaligned(array):
    return np.frombuffer(b"\0" + array.tobytes(), array.dtype, offset=1).reshape(4, 3)


def swapped(array):
    return array.astype(">f4")


@pytest.fixture
def session(bundle):
    return migx.Session(bundle)


@pytest.mark.parametrize(
    "value",
    [
        *(form(X) for form in (read_only, strided, misaligned, swapped)),
        np.asfortranarray(X),
        X[::-1].copy()[::-1],
        X.tolist(),
        *(Foreign(array) for array in (X, read_only(X), strided(X))),
        OldForeign(X),
    ],
)
def test_inputs_in_any_form_read_the_same(session, value):
    (total,) = session.run(["sum"], {"x": value, "y": value})
    np.testing.assert_array_equal(total, X.clip(0) + X)


@pytest.mark.parametrize("wrap", [np.asarray, Foreign, OldForeign])
def test_outputs_go_into_the_callers_arrays(session, wrap):
    total, best = np.full(13, 99, np.float32), np.zeros(4, np.int64)
    references = sys.getrefcount(total)
    shapes = session.run_into({"best": best, "sum": wrap(total)}, {"x": X, "y": X})
    assert shapes == {"sum": (4, 3), "best": (4,)}
    assert total.tolist() == [*(X.clip(0) + X).flat, 99]
    assert sys.getrefcount(total) == references


@pytest.mark.parametrize(
    ("total", "message"),
    [
        (read_only(X), "read-only"),
        (Foreign(read_only(X)), "read-only"),
        (strided(X), "strided"),
        (Foreign(strided(X)), "strided"),
        (swapped(X), "byte-swapped"),
        (X[:3].copy(), "36 bytes"),
        (X.astype(np.int32), "int32, expected float32"),
        (X, "overlaps"),
        (X.tolist(), "expected an array"),
    ],
)
def test_unfit_output_arrays_are_refused(session, total, message):
    with pytest.raises(migx.ArgumentError, match=message):
        session.run_into(
            {"sum": total, "best": np.zeros(4, np.int64)}, {"x": X, "y": X}
        )


def test_tensors_share_their_memory_and_outlive_everything(bundle):
    session = migx.Session(bundle)
    (tensor,) = session.run_on_device(["sum"], {"x": X, "y": X})
    assert (tensor.dtype, tensor.shape, tensor.device) == ("float32", (4, 3), "cpu")
    views = [tensor.numpy(), np.asarray(tensor), np.from_dlpack(tensor)]
    views.append(np.from_dlpack(OldForeign(tensor)))
    assert len({view.ctypes.data for view in views}) == 1
    assert not np.shares_memory(np.array(tensor), views[0])
    for fed in tensor, Foreign(tensor):
        (again,) = session.run(["sum"], {"x": X, "y": fed})
        np.testing.assert_array_equal(again, 2 * X.clip(0) + X)
    del tensor, fed
    while views:
        # These would take over the memory if it had been let go.
        session.run(None, {"x": -X, "y": X})
        gc.collect()
        np.testing.assert_array_equal(views.pop(), X.clip(0) + X)


def test_dlpack_copies_on_request(session):
    (tensor,) = session.run_on_device(["sum"], {"x": X, "y": X})
    copy = np.from_dlpack(tensor, device="cpu", copy=True)
    assert not np.shares_memory(copy, tensor.numpy())
    assert np.shares_memory(np.from_dlpack(tensor, device="cpu"), tensor.numpy())
    with pytest.raises(BufferError, match="nowhere else"):
        tensor.__dlpack__(dl_device=(2, 0))
    del tensor
    session.run(None, {"x": -X, "y": X})
    np.testing.assert_array_equal(copy, X.clip(0) + X)
    (empty,) = session.run_on_device(["sum"], {"x": X[:0], "y": X[:0]})
    assert np.from_dlpack(empty, copy=True).shape == (0, 3)


def test_a_pytorch_tensor_is_exported_with_its_gpu_current(session, monkeypatch):
    current = ["cuda:0"]

    class OnSecondGpu(Foreign):
        is_cuda, device = True, "cuda:1"

        def __dlpack__(self, **options):
            if current[-1] != self.device:
                raise BufferError("its GPU is not current")
            return super().__dlpack__(**options)

    @contextlib.contextmanager
    def device(name):
        current.append(name)
        yield
        current.pop()

    torch = SimpleNamespace(Tensor=OnSecondGpu, cuda=SimpleNamespace(device=device))
    monkeypatch.setitem(sys.modules, "torch", torch)
    (total,) = session.run(["sum"], {"x": OnSecondGpu(X), "y": X})
    np.testing.assert_array_equal(total, X.clip(0) + X)
    assert current == ["cuda:0"]


@pytest.mark.parametrize(
    ("name", "number", "dtype"),
    [
        ("bool", 9, np.bool_),
        ("float16", 10, np.float16),
        ("bfloat16", 16, ml_dtypes.bfloat16),
        ("float8e4m3fn", 17, ml_dtypes.float8_e4m3fn),
        ("int4", 22, ml_dtypes.int4),
    ],
)
def test_narrow_types_go_in_and_out(build, name, number, dtype):
    graph = f"""
        model ({name}[5] narrow, float[5] wide) => (float[5] widened, {name}[5] narrowed) {{
            widened = Cast<to = 1>(narrow)
            narrowed = Cast<to = {number}>(wide)
        }}
    """
    session = migx.Session(build(graph))
    assert session.get_inputs()[0].type == f"tensor({name})"
    narrow = np.array([-3, 0, 1, 7, -8]).astype(dtype)
    wide = narrow.astype(np.float32)
    widened, narrowed = session.run(None, {"narrow": narrow, "wide": wide})
    np.testing.assert_array_equal(widened, wide, strict=True)
    assert narrowed.dtype == dtype
    np.testing.assert_array_equal(narrowed.astype(np.float32), wide)
