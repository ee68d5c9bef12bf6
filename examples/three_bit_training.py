"""Wins back what 3-bit weights cost a language model, by training. Needs the `examples` extra.

The quantized model learns the float model's predictions and never sees a label, so it gains nothing
from getting to know the text. It is measured on other text, once it is frozen.
"""

import argparse
import importlib
import inspect
import math
import time
from pydoc_data.topics import topics

import torch
from clquant.torch import freeze, quantize_model
from tabulate import tabulate
from torch import nn
from torch.nn import functional
from tqdm import trange
from transformers import AutoModelForCausalLM, AutoTokenizer

RECIPE = {"weights": "uint3", "group_size": 64, "symmetric": False, "inputs": "float"}
MODULES = "argparse asyncio decimal difflib doctest heapq inspect logging pickle statistics typing"
WINDOW = 128


def docstrings() -> list[str]:
    modules = [importlib.import_module(name) for name in MODULES.split()]
    members = [each for module in modules for each in (module, *vars(module).values())]
    return sorted({text for each in members if len(text := inspect.getdoc(each) or "") > 200})


def windows_of(texts: list[str], model: str) -> torch.Tensor:
    text = " ".join(" ".join(texts).split())
    tokens = AutoTokenizer.from_pretrained(model)(text, verbose=False).input_ids
    return torch.tensor(tokens[: len(tokens) // WINDOW * WINDOW]).reshape(-1, WINDOW)


@torch.no_grad()
def loss_of(model: nn.Module, windows: torch.Tensor) -> float:
    losses = [
        model(each, labels=each, use_cache=False).loss * len(each) for each in windows.split(4)
    ]
    return float(sum(losses)) / len(windows)


def train(student: nn.Module, teacher: nn.Module, batches: torch.Tensor, rate: float) -> None:
    """Both stay in eval mode, since the teacher's predictions are those without dropout."""
    weights = [each for each in student.parameters() if each.requires_grad]
    optimizer = torch.optim.Adam(weights, rate, fused=True)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, len(batches))
    for step in trange(len(batches), desc="training", leave=False, disable=None):
        with torch.no_grad():
            wanted = teacher(batches[step], use_cache=False).logits.softmax(-1)
        logits = student(batches[step], use_cache=False).logits
        functional.cross_entropy(logits.flatten(0, 1), wanted.flatten(0, 1)).backward()
        optimizer.step()
        optimizer.zero_grad()
        schedule.step()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="distilbert/distilgpt2")
    parser.add_argument("--steps", type=int, default=40)
    parser.add_argument("--batch", type=int, default=2, help=f"windows of {WINDOW} tokens a step")
    parser.add_argument("--rate", type=float, default=3e-4, help="Adam's first learning rate")
    parser.add_argument("--tokens", type=int, default=4096, help="how many to measure on")
    options = parser.parse_args()
    if min(options.steps, options.batch) < 1 or options.tokens < WINDOW:
        parser.error(f"--steps and --batch must be 1 or more, and --tokens {WINDOW} or more")
    torch.manual_seed(0)
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = AutoModelForCausalLM.from_pretrained(options.model, dtype=torch.float32).to(device)
    lessons = windows_of(docstrings(), options.model).to(device)
    manual = windows_of([topics[name] for name in sorted(topics)], options.model).to(device)
    tests = manual[torch.randperm(len(manual))[: options.tokens // WINDOW]]

    student = quantize_model(model, skip=["lm_head"], trainable=True, **RECIPE)
    student.get_input_embeddings().requires_grad_(False)
    student.get_output_embeddings().requires_grad_(False)
    losses = {"float32": loss_of(model, tests), "3 bits, rounded": loss_of(freeze(student), tests)}
    order = torch.randperm(options.steps * options.batch + len(lessons)) % len(lessons)
    batches = lessons[order[: options.steps * options.batch]].unflatten(0, (options.steps, -1))
    began = time.perf_counter()
    train(student, model, batches, options.rate)
    seconds = time.perf_counter() - began
    frozen = freeze(student)
    if not torch.equal(frozen(tests[:1]).logits, student(tests[:1]).logits):
        raise SystemExit("the frozen model's logits are not those of the trained one")
    losses["3 bits, trained"] = loss_of(frozen, tests)

    rows = [(name, loss, math.exp(loss)) for name, loss in losses.items()]
    print(tabulate(rows, ("weights", "loss", "perplexity"), floatfmt=("", ".3f", ".1f")))
    exact, rounded, trained = losses.values()
    print(
        f"\nTraining on {batches.numel():,} tokens took {seconds:.0f} s, and won back "
        f"{(rounded - trained) / (rounded - exact):.0%} of the loss that rounding added."
    )


if __name__ == "__main__":
    main()
