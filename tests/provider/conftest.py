"""Registers the library that MIGX_PROVIDER names, for the device of MIGX_TEST_DEVICE."""

import gc
import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime as ort
import pytest
from sessions import NAME


@pytest.fixture(scope="session", autouse=True)
def library(tmp_path_factory):
    os.environ["MIGX_CACHE_DIR"] = str(tmp_path_factory.mktemp("cache"))
    ort.register_execution_provider_library(NAME, os.environ["MIGX_PROVIDER"])
    yield
    # A double reports at exit whatever this has not freed.
    gc.collect()
    ort.unregister_execution_provider_library(NAME)


def pytest_configure(config):
    config.addinivalue_line("markers", "gpu: is run on the doubles of GPUs too")
