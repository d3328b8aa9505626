"""Compares a Piper voice with ONNX Runtime, with its noise at zero, and lets it speak.

It downloads the voice from Hugging Face, and writes FOLDER/speech.wav.
"""

import json
import shutil
import subprocess
import wave
from pathlib import Path
from typing import Any

import cases
import numpy as np
from compare_cpu import Inputs
from huggingface_hub import hf_hub_download

VOICE = "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
# "The quick brown fox jumps over the lazy dog, and then it runs into the forest."
PHONEMES = (
    "ðə kwˈɪk bɹˈaʊn fˈɑːks dʒˈʌmps ˌoʊvɚ ðə lˈeɪzi dˈɑːɡ, "  # noqa: RUF001
    "ænd ðˈɛn ɪt ɹˈʌnz ˌɪntʊ ðə fˈɔːɹɪst."  # noqa: RUF001
)


def inputs(config: dict[str, Any], noise: float) -> Inputs:
    """`noise` multiplies the voice's own noise scales."""
    symbols = "_".join(f"^{PHONEMES}$")
    ids = [number for symbol in symbols for number in config["phoneme_id_map"][symbol]]
    usual = config["inference"]
    scales = [noise * usual["noise_scale"], 1, noise * usual["noise_w"]]
    return {
        "input": np.array([ids], np.int64),
        "input_lengths": np.array([len(ids)], np.int64),
        "scales": np.array(scales, np.float32),
    }


def speak(binary: str, folder: Path, config: dict[str, Any]) -> None:
    command = [binary, "run", f"{folder}/model.onnx", "--output-dir", str(folder)]
    for name, array in inputs(config, noise=1).items():
        np.save(folder / f"{name}.npy", array)
        command += ["--input", f"{name}={folder}/{name}.npy"]
    subprocess.run(command, check=True)
    samples = np.load(folder / "0/output_0.npy").ravel()
    with wave.open(str(folder / "speech.wav"), "wb") as sound:
        sound.setnchannels(1)
        sound.setsampwidth(2)
        sound.setframerate(config["audio"]["sample_rate"])
        sound.writeframes((samples * 32767).astype("<i2").tobytes())


def main() -> None:
    parser = cases.options(__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--voice", default=VOICE, help="a path in rhasspy/piper-voices")
    args = parser.parse_args()
    args.folder.mkdir(parents=True, exist_ok=True)
    model, config_file = (
        hf_hub_download("rhasspy/piper-voices", args.voice + ending)
        for ending in ("", ".json")
    )
    shutil.copyfile(model, args.folder / "model.onnx")
    config = json.loads(Path(config_file).read_bytes())
    cases.save_data(args.folder, inputs(config, noise=0))
    cases.report(Path(args.voice).stem, args.folder, args)
    speak(args.binary, args.folder, config)


if __name__ == "__main__":
    main()
