"""GPT-2's perplexity under the usual recipes, on an OpenCL device. Needs the `examples` extra."""

import argparse
import difflib
import heapq
import inspect
import math
import statistics
import time
from collections.abc import Sequence
from pydoc_data.topics import topics

import clquant as clq
import torch
from clquant.torch import QuantizedLinear, quantize_model
from gpt2_checks import ROWS_TO_HOLD, LayerCheck
from tabulate import tabulate
from torch import nn
from tqdm import tqdm
from transformers import AutoTokenizer, GPT2Config, GPT2LMHeadModel

MODEL = "openai-community/gpt2"
WINDOW = 1024
CALIBRATION_TOKENS = 2048
LENGTHS = (1, 2, 3, 17, 64, 127, 333, 1000)

FLOAT_HEAD = {"skip": ["lm_head"]}
FOUR_BITS = {"weights": "uint4", "group_size": 128, "symmetric": False, **FLOAT_HEAD}
RECIPES = {
    "W8A8": FLOAT_HEAD,
    "W8A8 SmoothQuant": {"smoothing_alpha": 0.5, **FLOAT_HEAD},
    "W8A8 static": {"input_scale": "minmax", **FLOAT_HEAD},
    "W8A8 static SmoothQuant": {"input_scale": "minmax", "smoothing_alpha": 0.8, **FLOAT_HEAD},
    "W8A8 with head": {},
    "W8A8 with head SmoothQuant": {"smoothing_alpha": 0.5},
    "W4A8": FOUR_BITS,
    "W4A16": {"inputs": "float", **FOUR_BITS},
}


def pretrained(count: int) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    """Measures on the language reference, and calibrates on some of the library's docstrings."""
    manual = [topics[name] for name in sorted(topics)]
    essays = [heapq.__about__, *map(inspect.getdoc, (difflib.SequenceMatcher, statistics))]
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    tokens, others = (
        torch.tensor(tokenizer("\n".join(texts), verbose=False).input_ids)
        for texts in (manual, essays)
    )
    model = GPT2LMHeadModel.from_pretrained(MODEL).eval()
    return model, tokens[:count], others[: min(count, CALIBRATION_TOKENS)]


def seeded(count: int) -> tuple[nn.Module, torch.Tensor, torch.Tensor]:
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config()).eval()
    for name, parameter in model.named_parameters():
        if name.endswith("bias"):  # they start as zeros, which would check nothing
            parameter.normal_(std=0.02)
    tokens, others = torch.randint(model.config.vocab_size, (2, count))
    return model, tokens, others[:CALIBRATION_TOKENS]


def evaluate(
    model: nn.Module, tokens: torch.Tensor, title: str, checks: Sequence[LayerCheck] = ()
) -> tuple[float, float]:
    """Perplexity over windows that do not overlap, and tokens a second through the model."""
    loss = seconds = 0.0
    predicted = 0
    model(tokens[None, :64], use_cache=False)  # warm up
    for window in tqdm(tokens.split(WINDOW), title, leave=False, disable=None):
        began = time.perf_counter()
        logits = model(window[None], use_cache=False).logits[0]
        seconds += time.perf_counter() - began
        loss += nn.functional.cross_entropy(logits[:-1], window[1:], reduction="sum").item()
        predicted += len(window) - 1
        for check in checks:
            check.settle(ROWS_TO_HOLD)
    return math.exp(loss / predicted), len(tokens) / seconds


def attach_checks(model: nn.Module, quantized: nn.Module, rows: int) -> list[LayerCheck]:
    checks = []
    for name, module in quantized.named_modules():
        if isinstance(module, QuantizedLinear):
            checks.append(LayerCheck(name, model.get_submodule(name), module.layer, rows))
            module.register_forward_hook(checks[-1])
            if module.layer.inputs == "float":  # A16, in a model that is otherwise float32
                module.register_forward_pre_hook(lambda _, inputs: inputs[0].half())
                module.register_forward_hook(lambda _, inputs, output: output.float())
    return checks


def measure(
    model: nn.Module, title: str, tokens: torch.Tensor, others: torch.Tensor, rows: int
) -> dict[str, float]:
    options = RECIPES[title]
    calibrates = "smoothing_alpha" in options or "input_scale" in options
    batches = [window[None] for window in others.split(WINDOW)] if calibrates else None
    quantized = quantize_model(model, calibration=batches, progress=True, **options)
    checks = attach_checks(model, quantized, rows)

    programs_at_start = clq.current_context().program_count
    perplexity, speed = evaluate(quantized, tokens, title, checks)
    for length in tqdm(LENGTHS, "other lengths", leave=False, disable=None):
        if length < len(tokens):
            quantized(tokens[None, :length], use_cache=False)
    for check in tqdm(checks, "checking", leave=False, disable=None):
        check.settle()
    return {
        "perplexity": perplexity,
        "tokens/s": round(speed),
        "layers": len(checks),
        "new programs": clq.current_context().program_count - programs_at_start,
        "checked": sum(check.values for check in checks),
        "error/bound": max(check.share_of_bound for check in checks),
    }


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=8192)
    parser.add_argument("--recipes", nargs="+", choices=RECIPES, default=RECIPES, metavar="NAME")
    parser.add_argument(
        "--checked-rows",
        type=int,
        default=32,
        help=f"how many rows of each call of a layer to check; {WINDOW} checks them all",
    )
    parser.add_argument(
        "--seeded",
        action="store_true",
        help="random weights and tokens, for a machine with no network",
    )
    options = parser.parse_args()
    if options.tokens < 2 or options.checked_rows < 1:
        parser.error("--tokens must be 2 or more, and --checked-rows 1 or more")
    model, tokens, others = (seeded if options.seeded else pretrained)(options.tokens)
    print(f"device: {clq.current_context().device.name}")
    print(f"tokens: {len(tokens)}, after calibrating on {len(others)} others\n", flush=True)

    baseline, speed = evaluate(model, tokens, "float32")
    table = [{"recipe": "float32", "perplexity": baseline, "change": "", "tokens/s": round(speed)}]
    for title in options.recipes:
        row = measure(model, title, tokens, others, options.checked_rows)
        table.append({"recipe": title, "change": f"{row['perplexity'] / baseline - 1:+.1%}", **row})
    if options.seeded:  # it means nothing
        table = [{**row, "perplexity": None, "change": None} for row in table]
    print(tabulate(table, "keys", floatfmt=".2f", stralign="right", colalign=["left"]))
    print(
        "\nEvery checked output is within its bound of a float64 simulation of the same codes.\n"
        "With int8 inputs, it also equals clq.reference bit for bit."
    )


if __name__ == "__main__":
    main()
