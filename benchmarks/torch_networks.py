"""A convolutional .tflite model's layers as a torch module, with random weights, to be timed.

It is what a user of torch would write: images are [N, C, H, W], padding is part of a convolution,
activations work in place, and the file's changes of layout and of type are left out.
"""

import functools
from collections.abc import Callable

import torch
from clquant import tflite
from clquant._models._graph import Node
from torch import nn

Layer = Callable[..., torch.Tensor]

FORMS = ("norms", "biases", "bare")
LEFT_OUT = ("PAD", "PADV2", "TRANSPOSE", "RESHAPE", "SQUEEZE", "QUANTIZE", "DEQUANTIZE")
FUSED_ACTIVATIONS = {1: nn.ReLU, 2: nn.Hardtanh, 3: nn.ReLU6}
WITHOUT_OPTIONS: dict[str, Layer] = {
    "ADD": torch.add,
    "MUL": torch.mul,
    "LOGISTIC": torch.sigmoid,
    "HARD_SWISH": nn.Hardswish(inplace=True),
    "RELU": nn.ReLU(inplace=True),
    "RELU6": nn.ReLU6(inplace=True),
    "MEAN": nn.AdaptiveAvgPool2d(1),
    "SOFTMAX": functools.partial(torch.softmax, dim=1),
}


def _geometry(node: Node, x: torch.Tensor, taps: tuple[int, ...]) -> dict[str, tuple[int, ...]]:
    """The least padding that gives the file's shape."""
    stride = node.options["StrideH"], node.options["StrideW"]
    sides = zip(node.output.shape[1:3], stride, taps, x.shape[2:], strict=True)
    lacking = [max((outputs - 1) * step + tap - size, 0) for outputs, step, tap, size in sides]
    padding = tuple((each + 1) // 2 for each in lacking)
    return {"kernel_size": taps, "stride": stride, "padding": padding}


def _layers(node: Node, x: torch.Tensor, form: str) -> list[Layer]:
    channels = node.output.shape[-1]
    if node.name in ("CONV_2D", "DEPTHWISE_CONV_2D"):
        groups = 1 if node.name == "CONV_2D" else x.shape[1]
        geometry = _geometry(node, x, node.input(1).shape[1:3])
        conv = nn.Conv2d(x.shape[1], channels, **geometry, groups=groups, bias=form == "biases")
        return [conv, nn.BatchNorm2d(channels).eval()] if form == "norms" else [conv]
    if node.name in ("AVERAGE_POOL_2D", "MAX_POOL_2D"):
        taps = node.options["FilterHeight"], node.options["FilterWidth"]
        pool = nn.MaxPool2d if node.name == "MAX_POOL_2D" else nn.AvgPool2d
        return [pool(**_geometry(node, x, taps))]
    if node.name == "FULLY_CONNECTED":
        return [nn.Flatten(), nn.Linear(x[0].numel(), channels)]
    if node.name not in (*LEFT_OUT, *WITHOUT_OPTIONS):
        raise SystemExit(f"the peer has no layer for {node.name}")
    return [] if node.name in LEFT_OUT else [WITHOUT_OPTIONS[node.name]]


class Network(nn.Module):
    """`form` is what follows each convolution: a batch norm, a bias, or nothing."""

    @torch.no_grad()
    def __init__(self, model: tflite.Model, form: str) -> None:
        super().__init__()
        nodes = model._runner.programs.graph.nodes
        [source], [result] = model.inputs, model.outputs
        _, *image = source.shape
        is_planar = any(each.name == "TRANSPOSE" and each.input() is source for each in nodes)
        self.image_shape = image if is_planar else [image[2], *image[:2]]
        self.source, self.result = source.index, result.index
        self.weights = nn.ModuleList()
        self.steps: list[tuple[list[int], list[Layer], int]] = []
        values = {self.source: torch.zeros(1, *self.image_shape)}
        for node in nodes:
            reads = [each.index for each in node.operands if each and each.index in values]
            layers = _layers(node, values[reads[0]], form)
            if activation := node.options["FusedActivationFunction"]:
                layers.append(FUSED_ACTIVATIONS[activation](inplace=True))
            self.weights.extend(each for each in layers if isinstance(each, nn.Module))
            self.steps.append((reads, layers, node.output.index))
            self._step(values, *self.steps[-1])
        self.last_reader = {at: write for reads, _, write in self.steps for at in reads}

    @staticmethod
    def _step(
        values: dict[int, torch.Tensor], reads: list[int], layers: list[Layer], write: int
    ) -> None:
        operands = [values[at] for at in reads]
        for layer in layers:
            operands = [layer(*operands)]
        values[write] = operands[0]

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        values = {self.source: images}
        for reads, layers, write in self.steps:
            self._step(values, reads, layers, write)
            for at in {each for each in reads if self.last_reader[each] == write}:
                del values[at]  # so that its memory is used again while it is in the cache
        return values[self.result]
