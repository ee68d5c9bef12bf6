"""What the scripts on .tflite models share: varied inputs, and LiteRT as the peer."""

import itertools
import math
import random
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from clquant.tflite import Tensor


def _noise(source: random.Random, shape: Sequence[int]) -> np.ndarray:
    """From -1 to 1. Only exact steps follow, so that every machine makes the same inputs."""
    bits = np.frombuffer(source.randbytes(2 * math.prod(shape)), "<i2")
    return bits.reshape(shape) / 32768


def _smooth(source: random.Random, shape: Sequence[int]) -> np.ndarray:
    """Straight lines between a few random points along each long axis."""
    values = _noise(source, [min(size, 4) for size in shape])
    for axis, size in enumerate(shape):
        if size > 4:
            place = np.arange(size) * 3 / size
            left = place.astype(int)
            weight = (place - left).reshape(-1, *[1] * (len(shape) - axis - 1))
            values = values.take(left, axis) * (1 - weight) + values.take(left + 1, axis) * weight
    return values


def varied_inputs(tensor: Tensor, count: int) -> np.ndarray:
    """Noise, smooth fields, both together and sparse spikes, at several amplitudes; joined."""
    source = random.Random(tensor.index)
    shape = tensor.shape or (1,)
    kinds = [
        lambda: _noise(source, shape),
        lambda: _smooth(source, shape),
        lambda: _smooth(source, shape) + _noise(source, shape) / 8,
        lambda: _noise(source, shape) * (_noise(source, shape) > 0.8),
    ]
    recipes = itertools.cycle(itertools.product([1, 0.25, 2, 0.05, 0.5], kinds))
    values = np.concatenate([size * make() for size, make in itertools.islice(recipes, count)])
    if tensor.dtype.kind == "f":
        return (values * 16).astype(tensor.dtype)
    limits = np.iinfo(tensor.dtype)
    middle = (limits.min + limits.max + 1) // 2
    # A second pass through the recipes is centred on the code for zero, and so on by turns.
    centres = np.where(np.arange(len(values)) // shape[0] // 20 % 2, tensor.zero_point, middle)
    amplitude = 32768 if limits.bits == 16 else 128
    codes = np.rint(values * amplitude) + centres.reshape(-1, *[1] * (len(shape) - 1))
    return np.clip(codes, limits.min, limits.max).astype(tensor.dtype)


class LiteRT:
    """The reference kernels, or for "xnnpack" the default delegate. `shapes` resize its inputs."""

    def __init__(
        self,
        path: Path,
        match: str,
        threads: int = 1,
        keep_all: bool = False,
        shapes: Sequence[Sequence[int]] = (),
    ) -> None:
        from ai_edge_litert.interpreter import Interpreter, OpResolverType

        resolver = OpResolverType.BUILTIN_REF if match == "reference" else OpResolverType.AUTO

        def started() -> Interpreter:
            interpreter = Interpreter(
                str(path),
                num_threads=threads,
                experimental_op_resolver_type=resolver,
                experimental_preserve_all_tensors=keep_all,
            )
            for detail, shape in zip(interpreter.get_input_details(), shapes, strict=False):
                interpreter.resize_tensor_input(detail["index"], shape)
            interpreter.allocate_tensors()
            return interpreter

        self._started, self.interpreter = started, started()
        self._inputs = self.interpreter.get_input_details()
        operators = self.interpreter._get_ops_details()
        self._has_resources = any(each["op_name"] == "VAR_HANDLE" for each in operators)

    def run(self, inputs: Sequence[np.ndarray], indexes: Sequence[int]) -> list[np.ndarray]:
        """These tensors for a batch, joined as clquant joins them. Each input has a fresh state."""
        rows = []
        parts = [
            x.reshape(-1, *detail["shape"]) for x, detail in zip(inputs, self._inputs, strict=True)
        ]
        for one_each in zip(*parts, strict=True):
            if self._has_resources:  # which no call resets
                self.interpreter = self._started()
            self.interpreter.reset_all_variables()
            for detail, x in zip(self._inputs, one_each, strict=True):
                self.interpreter.set_tensor(detail["index"], x)
            self.interpreter.invoke()
            rows.append([np.atleast_1d(self.interpreter.get_tensor(index)) for index in indexes])
        return [np.concatenate(column) for column in zip(*rows, strict=True)]
