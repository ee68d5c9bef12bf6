"""AWQ in AutoAWQ's GEMM layout. Its factors are folded into the modules before each layer."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from clquant.checkpoints._bits import unpacked
from clquant.checkpoints._contents import Keywords
from clquant.checkpoints._scheme import ForeignScheme, LayerTensors, parts
from clquant.checkpoints._settings import Settings

_NIBBLE_OF_COLUMN = (0, 4, 1, 5, 2, 6, 3, 7)


def _by_output(words: NDArray[np.int32]) -> NDArray[np.uint8]:
    """From `[rows, outputs / 8]` to `[outputs, rows]`."""
    nibbles = unpacked(words.T[..., None], 4, 8)
    codes = np.stack([nibbles[..., each] for each in _NIBBLE_OF_COLUMN], axis=1)
    return codes.reshape(8 * words.shape[1], len(words))


class Awq(ForeignScheme):
    signs = ("qweight", "qzeros")
    others = ("scales",)

    def __init__(self, settings: Settings) -> None:
        super().__init__(settings)
        is_older = "w_bit" in settings.values
        settings.choice("w_bit" if is_older else "bits", (4,))
        for key in ("version", "format"):
            settings.choice(key, ("gemm",), "gemm")
        self._group_size = settings.group_size("q_group_size" if is_older else "group_size")

    def check_names(self, names: Sequence[str]) -> None:
        if factors := [name for name in names if name.endswith(".scales")]:
            raise ValueError(
                f"{factors[0]} has no qweight beside it. Either that is missing, or these are "
                "factors for an activation function, which clquant does not apply"
            )

    def weight(self, tensors: LayerTensors) -> Keywords:
        words = tensors.read("qweight", ("int32",), [None, None])
        groups, across = parts(len(words), self._group_size), words.shape[1]
        return {
            "scales": tensors.floats("scales", [groups, 8 * across]).T,
            "zero_points": _by_output(tensors.read("qzeros", ("int32",), [groups, across])),
            "codes": _by_output(words),
            "weights": "uint4",
            "group_size": self._group_size,
        }
