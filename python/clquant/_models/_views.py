"""The steps that give views of a tensor, as far as both formats have them alike."""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

from clquant._models._graph import Tensor
from clquant._models._steps import Step, along


def view(x: Tensor, function: Callable[[Any], Any]) -> Step:
    """A function that serves NumPy's arrays and the device's alike."""
    return Step([x], function, fold=function)


def reshaped(x: Tensor, sizes: Sequence[int]) -> Step:
    """One of the sizes may be -1."""
    shape, rest = list(sizes), -math.prod(sizes)
    if shape.count(-1) == 1 and rest > 0 and math.prod(x.shape) % rest == 0:
        shape[shape.index(-1)] = math.prod(x.shape) // rest
    if math.prod(x.shape) != math.prod(shape) or min(shape, default=0) < 0:
        raise ValueError(f"it makes shape {tuple(shape)} of {x.shape}")
    return view(x, lambda values: values.reshape(len(values), *shape))


def split(x: Tensor, axis: int, sizes: Sequence[int]) -> Step:
    """`axis` is the device's."""
    if sum(sizes) != x.shape[axis - 1] or min(sizes) < 0:
        raise ValueError(f"it splits {x.shape[axis - 1]} into {sizes}")
    cuts = [slice(*ends) for ends in itertools.pairwise([0, *itertools.accumulate(sizes)])]
    return view(x, lambda values: [values[along(axis, cut)] for cut in cuts])
