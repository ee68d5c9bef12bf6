"""ResNet-50's distinct convolutions, as a quantized network runs them."""

import statistics
from dataclasses import dataclass
from typing import Any

import clquant as clq
import numpy as np
from numpy.typing import NDArray

X_ZERO_POINT, OUTPUT_ZERO_POINT = 3, 100


@dataclass(frozen=True)
class Layer:
    size: int
    channels: int
    filters: int
    taps: int
    stride: int

    def __str__(self) -> str:
        filter_shape = f"{self.taps}x{self.taps}/{self.stride}"
        return f"{self.size}^2 x {self.channels} -> {self.filters}, {filter_shape}"

    def operands(self, batch: int) -> tuple[NDArray[Any], ...]:
        """x, w, the bias, and a scale for each filter that spreads the results over uint8."""
        random = np.random.default_rng(self.size + self.filters)
        x = random.integers(0, 256, (batch, self.size, self.size, self.channels), np.uint8)
        w = random.integers(-127, 128, (self.filters, self.taps, self.taps, self.channels), np.int8)
        scales = random.uniform(0.002, 0.004, self.filters) / np.sqrt(w[0].size)
        return x, w, random.integers(-9999, 9999, self.filters, np.int32), scales.astype(np.float32)

    def options(self, bias: Any, scales: Any) -> dict[str, Any]:
        stage = clq.Requantize(
            scales, zero_point=OUTPUT_ZERO_POINT, dtype=np.uint8, rounding="half_even"
        )
        geometry = {"stride": self.stride, "padding": self.taps // 2}
        return {**geometry, "x_zero_point": X_ZERO_POINT, "bias": bias, "output": stage}


def layers() -> list[Layer]:
    found = [Layer(224, 3, 64, 7, 2)]
    size, channels = 56, 64
    for width, stride in ((64, 1), (128, 2), (256, 2), (512, 2)):
        smaller = size // stride
        found += [
            Layer(size, channels, width, 1, 1),
            Layer(size, width, width, 3, stride),
            Layer(smaller, width, 4 * width, 1, 1),
            Layer(size, channels, 4 * width, 1, stride),
            Layer(smaller, 4 * width, width, 1, 1),
            Layer(smaller, width, width, 3, 1),
        ]
        size, channels = smaller, 4 * width
    return list(dict.fromkeys(found))


def report(results: dict[Layer, list[float]], peer: str) -> None:
    """Each result is the peer's seconds and then clquant's."""
    print(f"{'':32}{peer + ', us':>22}{'clquant, us':>14}{'ratio':>8}")
    for layer, (theirs, ours) in results.items():
        print(f"{layer!s:32}{theirs * 1e6:22.0f}{ours * 1e6:14.0f}{theirs / ours:8.2f}")
    mean = statistics.geometric_mean(theirs / ours for theirs, ours in results.values())
    print(f"geometric mean {mean:.2f}")
