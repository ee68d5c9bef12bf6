"""Checks the layers of gpt2_recipes.py against a float64 simulation, and against clq.reference."""

import clquant as clq
import numpy as np
import torch
from torch import nn

ROWS_TO_HOLD = 512


def simulated_inputs(layer: clq.Linear, x: np.ndarray) -> np.ndarray:
    """The numbers that the layer multiplies by. Only float32 quotients give the same codes."""
    x = x.astype(np.float32)
    if layer.smoothing is not None:
        x = x / layer.smoothing
    if layer.inputs == "float":
        return x.astype(np.float64)
    if layer.input_scale is None:
        scale = np.abs(x).max(axis=1, keepdims=True) / np.float32(127)
    else:
        scale = np.float32(layer.input_scale)
    return np.clip(np.rint(x / scale), -128, 127).astype(np.float64) * scale


def simulate(layer: clq.Linear, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The layer's output in float64 from its own codes, and how far float32 may stray from that.

    A term that goes through n roundings of relative size u is off by n * u / (1 - n * u) at most.
    Integer sums are exact, which leaves a conversion, two scales, the bias and an addition for
    each group. Float inputs add a step for each product, and may be truncated in place of rounded.
    """
    group_of = np.arange(layer.in_features) // (layer.group_size or layer.in_features)
    steps = layer.codes.astype(np.float64) - layer.zero_points[:, group_of]
    weight, inputs = steps * layer.scales[:, group_of], simulated_inputs(layer, x)
    bias = 0.0 if layer.bias is None else layer.bias
    exact = inputs @ weight.T + bias

    roundings = 4 + layer.scales.shape[1]
    if layer.inputs == "float":
        roundings = 2 * (roundings + layer.in_features)
    growth = roundings * 2.0**-24 / (1 - roundings * 2.0**-24)
    bound = growth * (np.abs(inputs) @ np.abs(weight).T + np.abs(bias))
    if x.dtype == np.float16:  # the result is rounded once more
        bound += 2.0**-11 * (np.abs(exact) + bound) + 2.0**-25
    return exact, bound


class LayerCheck:
    """A forward hook that keeps evenly spaced rows of each call, to check them later."""

    def __init__(self, name: str, original: nn.Module, layer: clq.Linear, rows: int) -> None:
        self.name, self.original, self.layer, self.rows = name, original, layer, rows
        self.held: list[tuple[np.ndarray, np.ndarray]] = []
        self.values = 0
        self.share_of_bound = 0.0

    def __call__(self, _: nn.Module, inputs: tuple[torch.Tensor], output: torch.Tensor) -> None:
        x, y = inputs[0][0].numpy(), output[0].numpy()
        kept = np.linspace(0, len(x) - 1, min(self.rows, len(x))).astype(int)
        self.held.append((x[kept], y[kept]))

    def settle(self, least_rows: int = 1) -> None:
        if sum(len(x) for x, _ in self.held) < least_rows:
            return
        x, y = map(np.concatenate, zip(*self.held, strict=True))
        self.held.clear()
        exact, bound = simulate(self.layer, x)
        share = float((np.abs(y - exact) / bound).max())
        if not share <= 1:
            raise SystemExit(f"{self.name} is {share:.3g} times its bound from the simulation")

        reference = self.reference()
        same_codes = np.array_equal(reference.codes, self.layer.codes)
        if not same_codes or (reference.inputs == "int8" and reference(x).tobytes() != y.tobytes()):
            raise SystemExit(f"{self.name} differs from clq.reference")
        self.share_of_bound = max(self.share_of_bound, share)
        self.values += y.size

    def reference(self) -> clq.reference.Linear:
        module = self.original
        weight = module.weight if isinstance(module, nn.Linear) else module.weight.T
        bias = None if module.bias is None else module.bias.detach()
        names = ("weights", "inputs", "group_size", "symmetric", "input_scale", "smoothing")
        options = {name: getattr(self.layer, name) for name in names}
        return clq.reference.Linear(weight.detach(), bias, **options)
