"""Finds the layers of SmolLM2-135M that static scales hurt. Needs the `examples` extra."""

import time
from pydoc_data.topics import topics

import torch
from clquant.torch import layer_effects, layer_errors, quantize_model
from torch import nn
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M"
WINDOW, WINDOWS = 256, 2


def batches_of(*names: str) -> list[torch.Tensor]:
    """From Python's language reference."""
    text = " ".join(" ".join(topics[name] for name in names).split())
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
    return list(torch.tensor(tokens[: WINDOW * WINDOWS]).reshape(WINDOWS, 1, WINDOW))


@torch.no_grad()
def perplexity(model: nn.Module, batches: list[torch.Tensor]) -> float:
    return torch.stack([model(each, labels=each).loss for each in batches]).mean().exp().item()


def main() -> None:
    model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32, use_cache=False)
    batches = batches_of("execmodel", "objects")
    recipe = {"input_scale": "minmax", "calibration": batches_of("types")}
    quantized = quantize_model(model, skip=["lm_head"], **recipe)
    began = time.process_time()
    print(f"perplexity in float32: {perplexity(model, batches):.1f}")
    forward = time.process_time() - began
    print(f"with static W8A8: {perplexity(quantized, batches):.1f}\n")

    layer_effects(model, quantized, [batches[0][:, :8]], verify=0)  # compiles its kernel
    for verify in (0, 5):
        began = time.process_time()
        effects = layer_effects(model, quantized, batches, verify=verify)
        passes = (time.process_time() - began) / forward
        print(f"verify={verify} takes the processor time of {passes:.0f} forward passes")
    print(f"\n{(worst := effects.worst())}\n")
    by_sqnr = list(layer_errors(model, quantized, batches).sorted("sqnr"))
    print(f"their places by SQNR: {[by_sqnr.index(name) + 1 for name in worst]}")

    repaired = quantize_model(model, skip=["lm_head", *worst], **recipe)
    print(f"perplexity with these in float: {perplexity(repaired, batches):.1f}")


if __name__ == "__main__":
    main()
