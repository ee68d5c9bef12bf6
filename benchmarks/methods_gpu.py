"""Times GPTQ and AWQ on blocks of Llama-8B's shape on a CUDA device, and measures their memory.

Weights and tokens are random. The error is that of the model's output on other tokens, as a share
of what rounding to nearest gives. Random inputs are nearly uncorrelated, so it only shows that a
method did no harm.
"""

import argparse
import time

import torch
from clquant.torch import quantize_model
from transformers import LlamaConfig, LlamaModel

W4A16 = {"weights": "int4", "group_size": 128, "inputs": "float"}
SHAPE = {"hidden_size": 4096, "intermediate_size": 14336, "num_key_value_heads": 8}
VOCABULARY, LENGTH = 32000, 2048


def make_model(blocks: int) -> LlamaModel:
    torch.manual_seed(0)
    config = LlamaConfig(num_hidden_layers=blocks, vocab_size=VOCABULARY, **SHAPE)
    with torch.device("cuda"):
        return LlamaModel(config).bfloat16().eval()


@torch.no_grad()
def measure(method: str, blocks: int, sequences: int, rotation: str | None) -> None:
    model = make_model(blocks)
    other, *batches = torch.randint(VOCABULARY, (sequences + 1, 1, LENGTH), device="cuda")
    torch.cuda.synchronize()
    torch.cuda.reset_peak_memory_stats()
    began = time.perf_counter()
    quantized = quantize_model(
        model, method=method, rotation=rotation, calibration=batches, **W4A16
    )
    torch.cuda.synchronize()
    seconds = time.perf_counter() - began
    working = (torch.cuda.max_memory_allocated() - torch.cuda.memory_allocated()) / 2**30
    exact = model(other).last_hidden_state.float()
    error, of_nearest = (
        (each(other).last_hidden_state - exact).norm()
        for each in (quantized, quantize_model(model, **W4A16))
    )
    print(f"{method:8}{blocks:7}{seconds:9.1f}{working:13.2f}{error / of_nearest:8.2f}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--methods", nargs="+", choices=["gptq", "awq"], default=["gptq", "awq"])
    parser.add_argument("--blocks", nargs="+", type=int, default=[1, 2, 4])
    parser.add_argument("--sequences", type=int, default=128)
    parser.add_argument("--rotation")
    options = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, {options.sequences} sequences of {LENGTH} tokens")
    print(f"{'':8}{'blocks':>7}{'seconds':>9}{'working GiB':>13}{'error':>8}", flush=True)
    for method in options.methods:
        for blocks in options.blocks:
            measure(method, blocks, options.sequences, options.rotation)


if __name__ == "__main__":
    main()
