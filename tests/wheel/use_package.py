"""Uses a package as its own documentation does, and pickles the results.

python use_package.py onnxruntime|migx.onnxruntime PACKAGE FILE
"""

import importlib
import importlib.util
import pickle
import sys
from pathlib import Path
from typing import Any

REPOSITORY = Path(__file__).parents[2]


def picture(name: str) -> str:
    """One of scikit-image's samples. The package itself is not imported."""
    package = importlib.util.find_spec("skimage")
    assert package and package.origin
    return str(Path(package.origin).parent / "data" / name)


def magika() -> Any:
    from magika import Magika

    names = ["README.md", "Cargo.toml", "tests/run", "samples/c/digits.c"]
    paths = [*(REPOSITORY / name for name in names), __file__, picture("page.png")]
    results = Magika().identify_paths(paths)
    return [(str(result.output.label), result.score) for result in results]


def rapidocr() -> Any:
    from rapidocr_onnxruntime import RapidOCR

    lines, _ = RapidOCR()(picture("page.png"))
    return [(text, float(score), box) for box, text, score in lines]


def nudenet() -> Any:
    from nudenet import NudeDetector

    # It finds the face in this portrait.
    detections = NudeDetector().detect(picture("astronaut.png"))
    return [(found["class"], found["score"], found["box"]) for found in detections]


def piper() -> Any:
    from huggingface_hub import hf_hub_download
    from piper import PiperVoice, SynthesisConfig

    name = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    files = [
        hf_hub_download("rhasspy/piper-voices", name + end) for end in ["", ".json"]
    ]
    # No two engines draw the same noise.
    config = SynthesisConfig(noise_scale=0, noise_w_scale=0)
    sentences = PiperVoice.load(*files).synthesize(
        "Hello there. How is the weather?", config
    )
    return [(str(it.phonemes), it.audio_float_array) for it in sentences]


if __name__ == "__main__":
    runtime, package, file = sys.argv[1:]
    sys.modules["onnxruntime"] = importlib.import_module(runtime)
    Path(file).write_bytes(pickle.dumps(globals()[package]()))
