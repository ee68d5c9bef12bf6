"""Runs every linear layer of GPT-2 in int8 on an OpenCL device. Needs the `examples` extra."""

import argparse
import math
import time
from pydoc_data.topics import topics

import clquant as clq
import numpy as np
import torch
from clquant.torch import QuantizedLinear, quantize_model
from torch import nn
from tqdm import tqdm
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

MODEL = "openai-community/gpt2"
WINDOW = 1024
LENGTHS = (1, 2, 3, 17, 64, 127, 333, 1000, WINDOW)


def pretrained(count: int) -> tuple[nn.Module, torch.Tensor]:
    text = "\n".join(topics[name] for name in sorted(topics))
    tokens = AutoTokenizer.from_pretrained(MODEL)(text, verbose=False).input_ids
    return GPT2LMHeadModel.from_pretrained(MODEL).eval(), torch.tensor(tokens[:count])


def seeded(count: int) -> tuple[nn.Module, torch.Tensor]:
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config()).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # they start as zeros, which would check nothing
            parameter.normal_(std=0.02)
    return model, torch.randint(model.config.vocab_size, (count,))


def evaluate(model: nn.Module, tokens: torch.Tensor, title: str) -> tuple[float, float]:
    """Perplexity over windows that do not overlap, and tokens a second through the model."""
    loss = seconds = 0.0
    predicted = 0
    for window in tqdm(tokens.split(WINDOW), title, leave=False, disable=None):
        began = time.perf_counter()
        logits = model(window[None], use_cache=False).logits[0]
        seconds += time.perf_counter() - began
        loss += nn.functional.cross_entropy(logits[:-1], window[1:], reduction="sum").item()
        predicted += len(window) - 1
    return math.exp(loss / predicted), len(tokens) / seconds


class Comparison:
    """A forward hook that compares a layer's output with clq.reference, bit for bit."""

    def __init__(self, name: str, original: nn.Module) -> None:
        weight = original.weight if isinstance(original, nn.Linear) else original.weight.T
        bias = None if original.bias is None else original.bias.detach()
        self.reference = clq.reference.Linear(weight.detach(), bias)
        self.name = name
        self.values = 0

    def __call__(self, _: nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        expected = self.reference(inputs[0]).view(np.uint32)
        if not np.array_equal(output.numpy().view(np.uint32), expected):
            raise SystemExit(f"{self.name} differs from clq.reference")
        self.values += expected.size


def check(
    model: nn.Module, quantized: nn.Module, sequences: list[torch.Tensor]
) -> list[Comparison]:
    comparisons = []
    for name, module in quantized.named_modules():
        if isinstance(module, QuantizedLinear):
            comparisons.append(Comparison(name, model.get_submodule(name)))
            module.register_forward_hook(comparisons[-1])
    for sequence in tqdm(sequences, "checking", leave=False, disable=None):
        quantized(sequence[None], use_cache=False)
    return comparisons


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument(
        "--seeded",
        action="store_true",
        help="random weights and tokens, for a machine with no network",
    )
    options = parser.parse_args()
    if options.tokens < 2:
        parser.error("--tokens must be 2 or more")
    model, tokens = (seeded if options.seeded else pretrained)(options.tokens)

    context = clq.current_context()
    quantized = quantize_model(model)
    print(f"device:     {context.device.name}\nvariant:    {quantized.lm_head.layer.variant}")
    programs_at_start = context.program_count
    for each in (model, quantized):
        each(tokens[None, :WINDOW], use_cache=False)  # warm up

    float_perplexity, float_speed = evaluate(model, tokens, "float32")
    perplexity, speed = evaluate(quantized, tokens, "int8")
    print(f"tokens/s:   {speed:.0f} in W8A8, {float_speed:.0f} in float32 (torch on the CPU)")
    if not options.seeded:
        print(
            f"perplexity: {perplexity:.2f} in W8A8, {float_perplexity:.2f} in float32, "
            f"on {len(tokens)} tokens"
        )

    lengths = [length for length in LENGTHS if length <= len(tokens)]
    comparisons = check(model, quantized, [*tokens.split(WINDOW), *(tokens[:n] for n in lengths)])
    values = sum(comparison.values for comparison in comparisons)
    print(
        f"exact:      {values} outputs of {len(comparisons)} layers equal clq.reference bit for bit"
    )
    compiled = context.program_count - programs_at_start
    print(f"programs:   {compiled} compiled for running lengths {lengths[0]} to {lengths[-1]}")


if __name__ == "__main__":
    main()
