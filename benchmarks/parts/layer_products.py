"""Linear's weight-only and grouped recipes against torch's float16, both as CUDA graphs."""

import copy
import functools
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from clquant.torch import quantize_model

from parts import races
from parts.gpu_products import replayed
from parts.races import Race, Shape

LAYERS = [(4096, 1024), *races.LLAMA]
ROWS = (1, 16, 64, 256, 1024, 2048, 4096)
SAMPLED_LAYER, SAMPLED_ROWS = (4096, 14336), (1, 64, 2048)
MOST_SETS = 24


@dataclass(frozen=True)
class Recipe:
    bits: int
    inputs: str
    group_size: int | None = 128
    symmetric: bool = True
    smoothed: bool = False
    dtype: torch.dtype = torch.float16

    def __str__(self) -> str:
        words = [
            f"W{self.bits}A{8 if self.inputs == 'int8' else 8 * self.dtype.itemsize}",
            f"g{self.group_size}" if self.group_size else "",
            "" if self.symmetric else "asymmetric",
            "smoothed" if self.smoothed else "",
            "bfloat16" if self.dtype == torch.bfloat16 else "",
        ]
        return " ".join(filter(None, words))


# The first are timed on every shape, and the others on a sample.
USUAL = [Recipe(4, "float"), Recipe(4, "int8"), Recipe(8, "float", None)]
OTHERS = [
    Recipe(4, "float", symmetric=False, dtype=torch.bfloat16),
    Recipe(8, "float", None, dtype=torch.bfloat16),
    Recipe(8, "float", symmetric=False),
    Recipe(4, "int8", None),
    Recipe(8, "int8"),
    Recipe(8, "int8", symmetric=False),
    *(Recipe(4, inputs, size) for inputs in ("float", "int8") for size in (64, 32)),
    Recipe(4, "float", smoothed=True),
    Recipe(4, "float", dtype=torch.float32),
]


def exact_weight(recipe: Recipe, depth: int, columns: int) -> torch.Tensor:
    """Every group has both extreme codes, so quantizing changes nothing."""
    high = 2 ** (recipe.bits - 1) - 1
    low = -high if recipe.symmetric else -high - 1
    codes = torch.randint(low, high + 1, (columns, depth), device="cuda")
    codes[:, ::32], codes[:, 1::32] = low, high
    return codes.half() / (32 * (high + 1))


def quantized(recipe: Recipe, weight: torch.Tensor) -> torch.nn.Module:
    layer = torch.nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight = torch.nn.Parameter(weight.to(recipe.dtype))
    return quantize_model(
        torch.nn.Sequential(layer),
        weights=f"int{recipe.bits}",
        inputs=recipe.inputs,
        group_size=recipe.group_size,
        symmetric=recipe.symmetric,
        smoothing=np.full(weight.shape[1], 2, np.float32) if recipe.smoothed else None,
    )


def layer_races(recipe: Recipe, depth: int, columns: int, counts: list[int]) -> Iterator[Race]:
    weight = exact_weight(recipe, depth, columns)
    layer = quantized(recipe, weight)
    sets = min(races.sets_for(weight.numel() * recipe.bits // 8), MOST_SETS)
    layers = [copy.deepcopy(layer) for _ in range(sets)]
    weights = [weight.clone() for _ in range(races.sets_for(weight.nbytes))]
    for rows in counts:
        x = torch.randn(rows, depth, device="cuda", dtype=recipe.dtype)
        name = f"{recipe}: {races.name_of((rows, depth, columns))}"
        some = np.arange(rows)[races.sampled(rows)].tolist()
        exact = x[some].float() @ weight.float().T
        races.check_close(name, layer(x)[some].float().cpu(), exact.cpu(), 0.02)
        theirs = [functools.partial(torch.nn.functional.linear, x.half(), each) for each in weights]
        ours = replayed("clquant", [functools.partial(each, x) for each in layers])
        yield Race(name, ours, [replayed("torch float16", theirs)])


def gpu_recipes(shapes: list[Shape]) -> Iterator[Race]:
    usual = others = [(rows, depth, columns) for rows, depth, columns in shapes]
    if shapes == races.SHAPES:
        usual = [(rows, *layer) for layer in LAYERS for rows in ROWS]
        others = [(rows, *SAMPLED_LAYER) for rows in SAMPLED_ROWS]
    for recipe in USUAL + OTHERS:
        own = usual if recipe in USUAL else others
        for layer in dict.fromkeys(shape[1:] for shape in own):
            yield from layer_races(recipe, *layer, [each[0] for each in own if each[1:] == layer])
