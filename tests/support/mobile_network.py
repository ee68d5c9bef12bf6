"""Networks like MobileNetV3, with random weights whose scales keep the codes spread out."""

import math
from typing import NamedTuple

import numpy as np

from tests.support.tflite_builder import ACTIVATIONS, PADDINGS, Op, Tensor, build, constant


class Block(NamedTuple):
    taps: int
    expanded: int
    channels: int
    stride: int
    excites: bool
    activation: str


class _Network:
    def __init__(self, random):
        self.random, self.ops = random, []

    def codes(self, shape):
        return Tensor(
            shape, np.int8, self.random.uniform(0.04, 0.06), self.random.integers(-20, 20)
        )

    def add(self, name, inputs, output, table=None, **options):
        self.ops.append(Op(name, inputs, [output], table, **options))
        return output

    def conv(self, x, channels=None, taps=1, stride=1, activation=None):
        """Without `channels` it is depthwise."""
        _, height, width, depth = x.shape
        shape = (channels, taps, taps, depth) if channels else (1, taps, taps, depth)
        y = self.codes((1, -(-height // stride), -(-width // stride), channels or depth))
        spread = (38 if activation else 55) * math.sqrt(math.prod(shape) / y.shape[3])
        scales = np.float32(self.random.uniform(0.7, 1.3, y.shape[3]) / spread)
        codes = self.random.integers(-127, 128, shape, np.int8)
        weights = constant(codes, scales, axis=0 if channels else 3)
        bias = self.random.integers(-500, 500, len(scales), np.int32)
        operands = [x, weights, constant(bias, scales * np.float32(x.scale))]
        options = {"strideH": stride, "strideW": stride, "padding": PADDINGS["same"]}
        options["fusedActivationFunction"] = ACTIVATIONS.get(activation, 0)
        if channels:
            self.add("CONV_2D", operands, y, "Conv2DOptions", **options)
        else:
            options["depthMultiplier"] = 1
            self.add("DEPTHWISE_CONV_2D", operands, y, "DepthwiseConv2DOptions", **options)
        if activation == "hard_swish":
            return self.add("HARD_SWISH", [y], self.codes(y.shape))
        return y

    def mean(self, x):
        axes, y = constant(np.int32([1, 2])), self.codes((1, 1, 1, x.shape[3]))
        return self.add("MEAN", [x, axes], y, "ReducerOptions", keepDims=True)

    def excited(self, x):
        squeezed = self.conv(self.mean(x), max(x.shape[3] // 32 * 8, 8), activation="relu")
        logits = self.conv(squeezed, x.shape[3])
        gates = self.add("LOGISTIC", [logits], Tensor(logits.shape, np.int8, 1 / 256, -128))
        return self.add("MUL", [x, gates], self.codes(x.shape), "MulOptions")

    def block(self, x, block):
        y = self.conv(x, block.expanded, activation=block.activation)
        y = self.conv(y, None, block.taps, block.stride, block.activation)
        y = self.conv(self.excited(y) if block.excites else y, block.channels)
        if y.shape == x.shape:
            return self.add("ADD", [x, y], self.codes(x.shape), "AddOptions")
        return y


def mobile_network(size, blocks, head):
    """From `[1, size, size, 3]` through the blocks, and 1 x 1 layers of `head` channels each."""
    network = _Network(np.random.default_rng(0))
    x = network.conv(network.codes((1, size, size, 3)), 16, 3, 2, "hard_swish")
    for block in blocks:
        x = network.block(x, block)
    x = network.mean(network.conv(x, head[0], activation="hard_swish"))
    for channels in head[1:]:
        x = network.conv(x, channels)
    return build(*network.ops)
