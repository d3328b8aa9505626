"""Cases whose positions and time steps a narrow type would spoil: long_positions.py OUT.

One is a small Hugging Face Llama near position 4,096, and one a diffusion model's embedding of
its time step. tests/conformance/check.py judges them. This prints how far PyTorch's own narrow
types are from float32, which is what --fp16 and --bf16 may cost.
"""

import copy
import sys
from pathlib import Path

import onnx
import torch
import transformers
from diffusers.models.embeddings import TimestepEmbedding, Timesteps


class Llama(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # Weights this large keep attention far from uniform, so that wrong angles show.
        config = transformers.LlamaConfig(
            hidden_size=128,
            intermediate_size=256,
            num_hidden_layers=2,
            num_attention_heads=2,
            vocab_size=500,
            initializer_range=0.15,
            use_cache=False,
        )
        self.model = transformers.LlamaModel(config)

    def forward(self, tokens: torch.Tensor, positions: torch.Tensor) -> torch.Tensor:
        return self.model(input_ids=tokens, position_ids=positions).last_hidden_state


class TimeStep(torch.nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.waves = Timesteps(320, flip_sin_to_cos=True, downscale_freq_shift=0)
        self.layers = TimestepEmbedding(320, 512)

    def forward(self, steps: torch.Tensor) -> torch.Tensor:
        return self.layers(self.waves(steps).to(self.layers.linear_1.weight.dtype))


def narrowed(module: torch.nn.Module, dtype: torch.dtype) -> torch.nn.Module:
    """Narrows the weights and not the buffers, which hold the rotary frequencies."""
    module = copy.deepcopy(module)
    for parameter in module.parameters():
        parameter.data = parameter.data.to(dtype)
    return module


def write(folder: Path, module: torch.nn.Module, *inputs: torch.Tensor) -> None:
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    model = folder / "model.onnx"
    torch.onnx.export(
        module.eval(),
        inputs,
        model,
        opset_version=18,
        verbose=False,
        external_data=False,
    )
    expected = module(*inputs)
    tensors = {f"input_{position}": tensor for position, tensor in enumerate(inputs)}
    for name, tensor in {**tensors, "output_0": expected}.items():
        array = onnx.numpy_helper.from_array(tensor.numpy())
        onnx.save_tensor(array, data / f"{name}.pb")
    for dtype in (torch.float16, torch.bfloat16):
        error = (narrowed(module, dtype)(*inputs) - expected).norm() / expected.norm()
        print(f"{folder.name}: PyTorch's {dtype} is off by {error:.2e}")


def main() -> None:
    if len(sys.argv) != 2:
        sys.exit("usage: python long_positions.py OUT")
    out = Path(sys.argv[1])
    torch.manual_seed(0)
    with torch.no_grad():
        llama = Llama()
        tokens = torch.randint(500, (1, 256))
        write(out / "llama", llama, tokens, torch.arange(3840, 4096)[None])
        write(out / "time-step", TimeStep(), torch.linspace(0.3, 999.3, 64))


if __name__ == "__main__":
    main()
