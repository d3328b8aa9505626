"""EPContext models, which hold bundles and load with no compiler."""

import gc
import multiprocessing
import os
import shutil
from concurrent.futures import ProcessPoolExecutor

import onnx
import onnxruntime as ort
import pytest
from sessions import NAME, expect_same, numbers, settings, start
from test_partitions import AROUND_INVERSE
from test_runs import LAYER

FEED = {"x": numbers(3, 8)}


def compile_to(path, source, embed, fall_back=False):
    options = settings(fall_back=fall_back)
    compiler = ort.ModelCompiler(options, source, embed_compiled_data_into_model=embed)
    compiler.compile_to_file(str(path))
    return onnx.load(path)


def load_and_compare(compiled, source, feed):
    ort.register_execution_provider_library(NAME, os.environ["MIGX_PROVIDER"])
    with pytest.raises(Exception, match="/no/such/compiler"):
        start(LAYER)
    expect_same(start(compiled, settings(fall_back=source != LAYER)), source, feed)
    gc.collect()
    ort.unregister_execution_provider_library(NAME)


@pytest.fixture
def load_without_compiler(monkeypatch, tmp_path):
    """In a new process, since this one keeps the compilers that it has found."""

    def load(*arguments):
        for name in "MIGX_CC", "MIGX_NVRTC", "MIGX_HIPRTC", "MIGX_HIP_CLANG":
            monkeypatch.setenv(name, "/no/such/compiler")
        monkeypatch.setenv("MIGX_CACHE_DIR", str(tmp_path / "empty"))
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            pool.submit(load_and_compare, *arguments).result()

    return load


@pytest.mark.gpu
@pytest.mark.parametrize("embed", [True, False])
def test_the_round_trip(embed, tmp_path, load_without_compiler):
    (tmp_path / "made").mkdir()
    written = compile_to(tmp_path / "made/model.onnx", LAYER, embed)
    assert [node.op_type for node in written.graph.node] == ["EPContext"]
    assert not written.graph.initializer
    assert len(list(tmp_path.glob("made/*.migx"))) == (0 if embed else 1)
    shutil.move(tmp_path / "made", tmp_path / "moved")
    load_without_compiler(tmp_path / "moved/model.onnx", LAYER, FEED)


def test_the_round_trip_in_memory(load_without_compiler):
    compiled = ort.ModelCompiler(settings(), LAYER).compile_to_bytes()
    load_without_compiler(compiled, LAYER, FEED)


def test_the_round_trip_around_an_unknown_operator(tmp_path, load_without_compiler):
    path = tmp_path / "model.onnx"
    written = compile_to(path, AROUND_INVERSE, embed=False, fall_back=True)
    operators = sorted(node.op_type for node in written.graph.node)
    assert operators == ["EPContext", "EPContext", "Inverse"]
    load_without_compiler(path, AROUND_INVERSE, {"x": numbers(2, 3, 3)})


def test_a_model_from_memory_needs_the_path_of_its_bundle(tmp_path):
    path = tmp_path / "model.onnx"
    compile_to(path, LAYER, embed=False)
    with pytest.raises(Exception, match="ep.context_file_path"):
        start(path.read_bytes())
    options = settings()
    options.add_session_config_entry("ep.context_file_path", str(path))
    expect_same(start(path.read_bytes(), options), LAYER, FEED)


def test_a_bundle_that_is_cut_short_or_missing_is_an_error(tmp_path):
    path = tmp_path / "model.onnx"
    compile_to(path, LAYER, embed=False)
    (bundle,) = tmp_path.glob("*.migx")
    bundle.write_bytes(bundle.read_bytes()[:200])
    with pytest.raises(Exception, match="EPContext node.*truncated"):
        start(path)
    bundle.unlink()
    with pytest.raises(Exception, match=bundle.name):
        start(path)


def test_a_bundle_must_be_beneath_the_model(tmp_path):
    written = compile_to(tmp_path / "model.onnx", LAYER, embed=False)
    attributes = written.graph.node[0].attribute
    (name,) = [one for one in attributes if one.name == "ep_cache_context"]
    name.s = b"../" + name.s
    (tmp_path / "inner").mkdir()
    onnx.save(written, tmp_path / "inner/model.onnx")
    with pytest.raises(Exception, match="beneath the model's folder"):
        start(tmp_path / "inner/model.onnx")
