"""SmolLM2-135M's perplexity at 4 bits, by each method. Needs the `examples` extra."""

import argparse
import difflib
import heapq
import inspect
import math
import pickletools
import statistics
import time
from pydoc_data.topics import topics

import clquant as clq
import torch
from clquant.torch import quantize_model
from tabulate import tabulate
from torch import nn
from tqdm import tqdm
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-135M"
WINDOW = 512

W4A16 = {"weights": "uint4", "group_size": 64, "symmetric": False, "inputs": "float"}
W4A4 = {**W4A16, "inputs": "int4"}
RECIPES = {
    "W4A16": W4A16,
    "W4A16 GPTQ": {**W4A16, "method": "gptq"},
    "W4A16 AWQ": {**W4A16, "method": "awq"},
    "W4A4": W4A4,
    "W4A4 rotated": {**W4A4, "rotation": "hadamard"},
    "W4A4 rotated GPTQ": {**W4A4, "rotation": "hadamard", "method": "gptq"},
}


def load_model() -> nn.Module:
    return AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)


def windows_of(texts: list[str], count: int) -> list[torch.Tensor]:
    tokens = AutoTokenizer.from_pretrained(MODEL)("\n".join(texts), verbose=False).input_ids
    if count > len(tokens):
        raise SystemExit(f"The text has only {len(tokens)} tokens, not {count}")
    return list(torch.tensor([tokens[:count]]).split(WINDOW, dim=1))


def texts(options: argparse.Namespace) -> tuple[list[torch.Tensor], list[torch.Tensor]]:
    """The language reference to measure on, and some of the library's essays to calibrate on."""
    documented = (difflib.SequenceMatcher, statistics, difflib.Differ, *pickletools.opcodes)
    essays = [getattr(each, "doc", None) or inspect.getdoc(each) for each in documented]
    return (
        windows_of([topics[name] for name in sorted(topics)], options.tokens),
        windows_of([heapq.__about__, *essays], options.calibration_tokens),
    )


@torch.no_grad()
def perplexity(model: nn.Module, windows: list[torch.Tensor]) -> float:
    loss = 0.0
    for window in tqdm(windows, "measuring", leave=False, disable=None):
        tokens = window.to(model.device)
        logits = model(tokens, use_cache=False).logits[0, :-1]
        loss += nn.functional.cross_entropy(logits, tokens[0, 1:], reduction="sum").item()
    return math.exp(loss / sum(window.numel() - 1 for window in windows))


def parser_for(description: str) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--calibration-tokens", type=int, default=4096)
    return parser


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES, metavar="NAME")
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    options = parser.parse_args()
    if min(options.tokens, options.calibration_tokens) < 2:
        parser.error("--tokens and --calibration-tokens must be 2 or more")
    model, (windows, others) = load_model().to(options.device), texts(options)
    batches = [each.to(options.device) for each in others]
    print(f"device: {clq.current_context().device.name}")
    print(f"tokens: {options.tokens}, after calibrating on {options.calibration_tokens} others\n")

    table = [{"recipe": "float32", "perplexity": perplexity(model, windows)}]
    for title in tqdm(options.recipes, "recipes", leave=False, disable=None):
        recipe, began = RECIPES[title], time.perf_counter()
        calibration = batches if "method" in recipe else None
        quantized = quantize_model(model, skip=["lm_head"], calibration=calibration, **recipe)
        seconds = round(time.perf_counter() - began)
        row = {"perplexity": perplexity(quantized, windows), "seconds to quantize": seconds}
        table.append({"recipe": title, **row})
    print(tabulate(table, "keys", floatfmt=".2f"))


if __name__ == "__main__":
    main()
