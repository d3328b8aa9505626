"""The back end in a real Triton server, through Triton's own client.

ONNX Runtime gives the expected outputs. tests/embedding/triton sets the variables.
"""

import json
import os
import queue
import shutil
import subprocess
import urllib.request
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest
from server import ROOT, connect, serve, tensors
from tritonclient.grpc import InferRequestedOutput
from tritonclient.utils import InferenceServerException

BUILD = Path(os.environ["MIGX_BUILD_FOLDER"])
LIBRARY = BUILD / "libtriton_migx.so"
WORDS = 50
# Triton then waits until it has a whole batch, so tests know what ran together.
WHOLE_BATCHES = "dynamic_batching { max_queue_delay_microseconds: 200000000 }"

GRAPHS = {
    "encoder": """(int64[batch, sequence] ids, float[batch] scale)
        => (float[batch, sequence, 8] hidden, float[batch] score) {
        words = Gather(table, ids)
        keys = Transpose<perm = [0, 2, 1]>(words)
        scores = MatMul(words, keys)
        shares = Softmax(scores)
        hidden = MatMul(shares, words)
        axes = Constant<value_ints = [1, 2]>()
        total = ReduceSum<keepdims = 0>(hidden, axes)
        score = Mul(total, scale)
    }""",
    "mixer": """(float[tokens, 2] x) => (float[tokens, 2] y) {
        y = Softmax<axis = 0>(x)
    }""",
    "finder": """(float[batch] x, float least) => (int64[1, count] found, float top) {
        is_large = Greater(x, least)
        found = NonZero(is_large)
        top = ReduceMax<keepdims = 0>(x)
    }""",
    "adder": """(int64[1, new] ids, float[1, old, 8] past)
        => (float[1, 8] total, float[1, all, 8] present) {
        words = Gather(table, ids)
        present = Concat<axis = 1>(past, words)
        axes = Constant<value_ints = [1]>()
        total = ReduceSum<keepdims = 0>(present, axes)
    }""",
}
TABLE = np.random.default_rng(0).normal(size=(WORDS, 8)).astype(np.float32)


def migx_aot(*arguments):
    # The tests' copy of the command, which finds NVRTC for the double.
    command = [BUILD / "migx-aot-under-test", *arguments]
    environment = {**os.environ, "MIGX_TEST_DEVICE": "cpu"}
    subprocess.run(command, check=True, env=environment)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """A folder with NAME.onnx and NAME.migx for each graph."""
    folder = tmp_path_factory.mktemp("built")
    for name, graph in GRAPHS.items():
        text = f'<ir_version: 9, opset_import: ["" : 18]> {name} {graph}'
        model = onnx.parser.parse_model(text)
        if "table" in graph:
            model.graph.initializer.append(onnx.numpy_helper.from_array(TABLE, "table"))
        onnx.save(model, folder / f"{name}.onnx")
        flags = ["--state", "past=present"] if "past" in graph else []
        output = folder / f"{name}.migx"
        migx_aot("build", folder / f"{name}.onnx", "-o", output, "--no-cache", *flags)
    return folder


@pytest.fixture(scope="module")
def reference(built):
    return onnxruntime.InferenceSession(built / "encoder.onnx")


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with serve(tmp_path_factory.mktemp("server"), LIBRARY) as server:
        yield server


def load(server, name, bundle, configuration=None):
    """Puts a bundle in the repository, and returns its completed configuration."""
    folder = server.repository / name
    (folder / "1").mkdir(parents=True)
    for suffix in ["", ".sig"]:
        if Path(f"{bundle}{suffix}").exists():
            shutil.copy(f"{bundle}{suffix}", folder / f"1/model.migx{suffix}")
    if configuration is not None:
        (folder / "config.pbtxt").write_text(f'backend: "migx"\n{configuration}')
    server.client.load_model(name)
    return server.client.get_model_config(name).config


def parameter(name, value):
    return f'parameters {{ key: "{name}" value: {{ string_value: "{value}" }} }}\n'


def dims(items):
    return {item.name: list(item.dims) for item in items}


def sentences(seed, rows, length):
    random = np.random.default_rng(seed)
    scale = random.uniform(1, 2, rows).astype(np.float32)
    return {"ids": random.integers(0, WORDS, (rows, length)), "scale": scale}


def for_batches(inputs):
    return tensors({**inputs, "scale": inputs["scale"][:, None]})


def check(result, reference, inputs):
    assert not isinstance(result, Exception), result
    hidden, score = reference.run(None, inputs)
    for name, expected in [("hidden", hidden), ("score", score[:, None])]:
        found = result.as_numpy(name)
        np.testing.assert_allclose(found, expected, rtol=1e-4, atol=1e-4, strict=True)


def send_together(server, name, requests):
    """For each request, its result or its error."""
    answers = [queue.Queue() for _ in requests]
    for inputs, answer in zip(requests, answers, strict=True):
        server.client.async_infer(
            name,
            for_batches(inputs),
            lambda result, error, answer=answer: answer.put(error or result),
        )
    return [answer.get(timeout=120) for answer in answers]


def statistics(server, name):
    return server.client.get_inference_statistics(name).model_stats[0]


def test_a_folder_with_a_bundle_is_a_model(server, built, reference):
    configuration = load(server, "encoder.migx", built / "encoder.migx")
    assert configuration.max_batch_size == 64
    assert configuration.HasField("dynamic_batching")
    assert dims(configuration.input) == {"ids": [-1], "scale": [1]}
    assert dims(configuration.output) == {"hidden": [-1, 8], "score": [1]}
    inputs = sentences(0, 3, 5)
    result = server.client.infer("encoder.migx", for_batches(inputs))
    check(result, reference, inputs)
    outputs = [InferRequestedOutput("score")]
    alone = server.client.infer("encoder.migx", for_batches(inputs), outputs=outputs)
    assert alone.as_numpy("hidden") is None
    assert np.array_equal(alone.as_numpy("score"), result.as_numpy("score"))


def test_32_clients_with_mixed_shapes(server, built, reference):
    settings = """instance_group { count: 3 }
        dynamic_batching { max_queue_delay_microseconds: 5000 }"""
    load(server, "busy", built / "encoder.migx", settings)
    assert server.log.read_text().count("busy: loaded") == 1

    def be_client(number):
        with connect(server.grpc_port) as client:
            for turn in range(20):
                seed = number * 20 + turn
                inputs = sentences(seed, 1 + seed % 3, [1, 4, 9, 17][seed // 3 % 4])
                if seed % 13 != 0:
                    check(client.infer("busy", for_batches(inputs)), reference, inputs)
                    continue
                inputs["ids"][-1, -1] = WORDS
                with pytest.raises(InferenceServerException, match="out of range"):
                    client.infer("busy", for_batches(inputs))

    with ThreadPoolExecutor(32) as pool:
        list(pool.map(be_client, range(32)))
    counts = statistics(server, "busy").inference_stats
    assert (counts.success.count, counts.fail.count) == (590, 50)


def test_requests_of_one_shape_share_a_run(server, built, reference):
    load(
        server, "joined", built / "encoder.migx", f"max_batch_size: 48 {WHOLE_BATCHES}"
    )
    requests = [sentences(seed, 1 + seed // 16, 1 + seed % 4) for seed in range(32)]
    results = send_together(server, "joined", requests)
    for inputs, result in zip(requests, results, strict=True):
        check(result, reference, inputs)
    counts = statistics(server, "joined")
    assert (counts.execution_count, counts.inference_count) == (4, 48)


def test_a_bad_request_fails_alone(server, built, reference):
    bundle = built / "short.migx"
    ranges = ["--dim", "batch=1..8", "--dim", "sequence=1..6"]
    migx_aot("build", built / "encoder.onnx", "-o", bundle, "--no-cache", *ranges)
    assert load(server, "short", bundle, WHOLE_BATCHES).max_batch_size == 8
    requests = [sentences(seed, 1, 7 if seed == 5 else 3) for seed in range(8)]
    requests[2]["ids"][0, 1] = WORDS
    reasons = {2: "out of range", 5: '"sequence" is 7'}
    for position, result in enumerate(send_together(server, "short", requests)):
        if position in reasons:
            assert reasons[position] in result.message()
            assert "INVALID_ARGUMENT" in result.status()
        else:
            check(result, reference, requests[position])


def test_only_a_batch_is_batched(server, built):
    configuration = load(server, "mixer.migx", built / "mixer.migx")
    assert configuration.max_batch_size == 0
    assert dims(configuration.input) == {"x": [-1, 2]}
    result = server.client.infer("mixer.migx", tensors({"x": np.ones((4, 2), "f")}))
    assert result.as_numpy("y").tolist() == [[0.25, 0.25]] * 4
    for name, settings in [
        ("forbidden", parameter("batching", "false")),
        ("spelled", 'input { name: "ids" data_type: TYPE_INT64 dims: [-1, -1] }'),
    ]:
        assert load(server, name, built / "encoder.migx", settings).max_batch_size == 0


def test_scalars_and_sizes_that_depend_on_data(server, built):
    load(server, "finder.migx", built / "finder.migx")
    for least, found in [(1.5, [0, 2]), (9, [])]:
        inputs = {"x": np.array([3, 1, 2], "f"), "least": np.array([least], "f")}
        result = server.client.infer("finder.migx", tensors(inputs))
        assert result.as_numpy("found").tolist() == [found]
        assert result.as_numpy("top").tolist() == [3]


def test_a_parameter_chooses_the_entry(server, built, tmp_path):
    models = [built / "finder.onnx", built / "mixer.onnx"]
    migx_aot("build", *models, "-o", tmp_path / "both.migx", "--no-cache")
    load(server, "second", tmp_path / "both.migx", parameter("entry", "mixer"))
    result = server.client.infer("second", tensors({"x": np.ones((4, 2), "f")}))
    assert result.as_numpy("y").tolist() == [[0.25, 0.25]] * 4


def test_a_configuration_may_reshape_and_hide(server, built, reference):
    settings = """max_batch_size: 4
        input { name: "scale" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }
        output { name: "score" data_type: TYPE_FP32 dims: [1] reshape { shape: [] } }
        model_warmup { name: "zeros" batch_size: 2
            inputs { key: "ids" value { data_type: TYPE_INT64 dims: 3 zero_data: true } }
            inputs { key: "scale" value { data_type: TYPE_FP32 dims: 1 zero_data: true } }
        }"""
    load(server, "written", built / "encoder.migx", settings + parameter("threads", 1))
    inputs = sentences(1, 2, 3)
    result = server.client.infer("written", for_batches(inputs))
    assert result.as_numpy("hidden") is None
    expected = reference.run(["score"], inputs)[0][:, None]
    np.testing.assert_allclose(result.as_numpy("score"), expected, 1e-4, strict=True)


@pytest.mark.parametrize(
    ("name", "model", "settings", "phrase"),
    [
        ("name", "mixer", 'input { name: "z" dims: 1 }', 'lists "z"'),
        ("type", "mixer", 'input { name: "x" data_type: TYPE_INT8 }', "TYPE_FP32"),
        ("shape", "mixer", 'output { name: "y" dims: [-1, 3] }', "float32.tokens, 2"),
        ("rows", "finder", "max_batch_size: 4", "first axis of every"),
        ("state", "adder", "dynamic_batching {}", "needs sequence_batching"),
        ("typo", "mixer", parameter("thread", 1), 'no option "thread"'),
        ("entry", "mixer", parameter("entry", "other"), '"other"'),
        ("device", "mixer", parameter("device", "hip:0"), "hip:0"),
        ("keys", "mixer", parameter("trust", "key.pub"), "only the server sets"),
        ("file", "absent", "", "cannot read"),
    ],
)
def test_a_wrong_model_is_refused(server, built, name, model, settings, phrase):
    with pytest.raises(InferenceServerException, match=phrase):
        load(server, name, built / f"{model}.migx", settings)


def test_each_sequence_has_its_own_state(server, built):
    load(server, "adder", built / "adder.migx", "instance_group { count: 2 }")

    def converse(number):
        sequence = number + 1 if number % 2 else f"talk {number}"
        with connect(server.grpc_port) as client:

            def add(ids, **place):
                inputs = tensors({"ids": np.array([ids], np.int64)})
                result = client.infer("adder", inputs, sequence_id=sequence, **place)
                return result.as_numpy("total")[0]

            def expect(total, ids):
                np.testing.assert_allclose(total, TABLE[ids].sum(0), atol=1e-5)

            expect(add([number, 1], sequence_start=True), [number, 1])
            with pytest.raises(InferenceServerException, match="out of range"):
                add([WORDS])
            expect(add([2]), [number, 1, 2])
            expect(add([3], sequence_start=True), [3])
            expect(add([number], sequence_end=True), [3, number])
            with pytest.raises(InferenceServerException, match="START"):
                add([0])

    with ThreadPoolExecutor(16) as pool:
        list(pool.map(converse, range(16)))


def test_the_sample_answers_over_http(tmp_path):
    sample = ROOT / "samples/triton"
    bundle, key = tmp_path / "digits.migx", tmp_path / "release"
    migx_aot("build", ROOT / "samples/digits/model.onnx", "-o", bundle, "--no-cache")
    subprocess.run(["ssh-keygen", "-qN", "", "-t", "ed25519", "-f", key], check=True)
    settings = (sample / "config.pbtxt").read_text().replace('backend: "migx"', "")
    flags = [f"--backend-config=migx,trust={key}.pub"]
    with serve(tmp_path, LIBRARY, flags) as server:
        with pytest.raises(InferenceServerException, match="not trusted"):
            load(server, "unsigned", bundle, settings)
        migx_aot("sign", bundle, "--key", key)
        load(server, "digits", bundle, settings)
        url = f"http://127.0.0.1:{server.http_port}/v2/models/digits/infer"
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        answer = json.load(direct.open(url, (sample / "request.json").read_bytes()))
    assert [output["data"] for output in answer["outputs"]] == [[3]]


@pytest.mark.parametrize("is_on_gpu", [False, True])
def test_the_cuda_double(tmp_path, built, reference, is_on_gpu):
    bundle, calls = tmp_path / "gpu.migx", tmp_path / "calls"
    target = ["--target", "cuda:sm_80", "--no-cache"]
    migx_aot("build", built / "encoder.onnx", "-o", bundle, *target)
    variables = {
        "MIGX_CUDA_DRIVER": str(BUILD / "deps/libmigx_double.so"),
        "MIGX_DOUBLE_CHIP": "sm_80",
        "MIGX_DOUBLE_LOG": str(calls),
        "TMPDIR": str(BUILD),
    }
    if is_on_gpu:
        variables["LD_PRELOAD"] = str(tmp_path / "gpu_memory.so")
        source = Path(__file__).with_name("gpu_memory.c")
        flags = ["-shared", "-fPIC", "-Wall", "-Werror", "-o", variables["LD_PRELOAD"]]
        subprocess.run(["cc", "-std=gnu11", source, *flags], check=True)

    def copies_for(name, requests):
        before = len(calls.read_text())
        results = send_together(server, name, requests)
        for inputs, result in zip(requests, results, strict=True):
            check(result, reference, inputs)
        counts = Counter(calls.read_text()[before:].split())
        return [counts[f"cuMemcpy{way}Async_v2"] for way in ["HtoD", "DtoD", "DtoH"]]

    settings = ["--backend-config=migx,finish=never"]
    with serve(tmp_path, LIBRARY, settings, variables) as server:
        load(server, "gpu", bundle, f"max_batch_size: 4 {WHOLE_BATCHES}")
        load(
            server, "cpu", built / "encoder.migx", f"max_batch_size: 4 {WHOLE_BATCHES}"
        )
        alone = copies_for("gpu", [sentences(0, 4, 5)])
        together = [sentences(seed, 1, 5) for seed in range(4)]
        joined = copies_for("gpu", together)
        copies_for("cpu", [sentences(0, 4, 5)])
        copies_for("cpu", together)
    assert "driver double:" not in server.log.read_text()
    # Two inputs and two outputs cross the bus. With tensors on the GPU, that is the work
    # of gpu_memory.c for each request, and the back end copies only to join and to split.
    assert alone == [2, 0, 2]
    assert joined == ([8, 16, 8] if is_on_gpu else [2, 0, 2])
