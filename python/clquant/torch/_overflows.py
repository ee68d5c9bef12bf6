"""How wide each layer's integer sums get, and how often they overflow its accumulator."""

from __future__ import annotations

import bisect
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import nn

import clquant as clq
from clquant._base._tables import Column, Table, percent
from clquant._layers.linear._overflows import IntegerSums
from clquant.torch import _gpus
from clquant.torch._batches import check_batches, check_model, shown, watch
from clquant.torch._floats import to_torch
from clquant.torch._pairs import frozen, layers_of

_LABEL = "layer_overflows"
_LEAST_BITS = 8  # of an Accumulator


@dataclass(frozen=True)
class LayerOverflow:
    """One layer's figures, from `layer_overflows`. A layer has a sum for each output and group.

    The fields from `needed_bits` on are None if no batch reached the layer.

    Attributes
    ----------
    name : str
        The module's name.
    bits : int or None
        The width of its accumulator. Without one, its sums are exact.
    safe_bits : int
        The fewest bits in which no input at all can overflow.
    needed_bits : int or None
        The fewest, from 8 on, in which the inputs that it got do not.
    overflows : int or None
        How many steps overflowed its accumulator, as `clq.count_overflows` counts them.
    overflowed : float or None
        The share of its sums that had such a step.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import layer_overflows, quantize_model
    >>> module = torch.nn.Linear(4, 1)
    >>> _ = torch.nn.init.ones_(module.weight)
    >>> narrow = quantize_model(module, accumulator=clq.Accumulator(15, "saturate"))
    >>> layer_overflows(narrow, [torch.tensor([[1.0, 1, 0, 0], [1, 0, 0, 0]])])[""]
    LayerOverflow(name='', bits=15, safe_bits=17, needed_bits=16, overflows=1, overflowed=0.5)
    """

    name: str
    bits: int | None
    safe_bits: int
    needed_bits: int | None = None
    overflows: int | None = None
    overflowed: float | None = None


class LayerOverflows(Table[LayerOverflow]):
    """A dict from names to `LayerOverflow`s that prints as a table, in a notebook too.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import layer_overflows, quantize_model
    >>> pair = torch.nn.Sequential(torch.nn.Linear(16, 512), torch.nn.Linear(512, 4))
    >>> widths = layer_overflows(quantize_model(pair))
    >>> widths.sorted("safe_bits", descending=True).head(1).to_dataframe().index.tolist()
    ['1']
    """

    _columns = (
        Column("bits", "accumulator"),
        Column("safe_bits", "safe bits"),
        Column("needed_bits", "needed bits"),
        Column("overflows", "overflows", "{:,}".format),
        Column("overflowed", "sums affected", percent),
    )
    _left_out = 0

    def _caption(self) -> str:
        note = f"Layers left out, as they sum floats or take int16: {self._left_out}"
        return note if self._left_out else ""


class _Tally:
    def __init__(self, name: str, layer: Any) -> None:
        self.layer, self.accumulator = layer, layer.accumulator
        safe_bits = int(self._sums().safe_bits().max(initial=1))
        self.row = LayerOverflow(name, self.accumulator and self.accumulator.bits, safe_bits)
        self.needed_bits, self.sums, self.steps, self.affected = _LEAST_BITS, 0, 0, 0

    def _sums(self) -> IntegerSums:
        """Made anew each time, so that only one layer's codes are ever unpacked."""
        return IntegerSums(self.layer._placed(), _LABEL)

    def add(self, x: torch.Tensor) -> None:
        sums, own = self._sums(), self.accumulator
        is_near = _gpus.context_of(x.device) is self.layer.context
        codes = sums.input_codes(_gpus.operand_of(x if is_near else x.cpu()))

        def counts(accumulator: clq.Accumulator) -> Iterator[torch.Tensor]:
            for each in sums.counts(codes, accumulator):
                yield _gpus.exported(each) if is_near else to_torch(each.numpy())

        def holds(bits: int) -> bool:
            register = replace(own or clq.Accumulator(), bits=bits, block_bits=None)
            return not any(each.any() for each in counts(register))

        least, safe = self.needed_bits, self.row.safe_bits
        if least < safe and not (self.sums and holds(least)):
            self.needed_bits += bisect.bisect_left(range(least, safe), True, key=holds)
        self.sums += len(x) * self.layer.out_features * self.layer._recipe.blocks[1]
        if own and (own.bits < self.needed_bits or own.block_bits):
            for each in counts(own):
                self.steps += int(each.sum())
                self.affected += int(each.count_nonzero())

    def result(self) -> LayerOverflow:
        if not self.sums:
            return self.row
        share = self.affected / self.sums
        return replace(
            self.row, needed_bits=self.needed_bits, overflows=self.steps, overflowed=share
        )


def layer_overflows(
    model: nn.Module, batches: Iterable[Any] | None = None, *, progress: bool = True
) -> LayerOverflows:
    """Find the width that each layer's sums need, and count the overflows of its accumulator.

    Each layer gets its input in `model` itself, and so also what earlier overflows have done to it.

    Parameters
    ----------
    model : torch.nn.Module
        A quantized model, with or without `accumulator`. Layers that sum floats or take int16
        are left out.
    batches : iterable, optional
        Its inputs, in the forms that `quantize_model` takes for calibration. Without them, only the
        safe widths are found.
    progress : bool, default True
        Whether to show a progress bar.

    Returns
    -------
    LayerOverflows
        Each layer's figures, by name.

    Raises
    ------
    TypeError
        If `model` is not a module, or `batches` is a single batch.
    ValueError
        If `batches` is empty, or no layer sums integers.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import layer_overflows, quantize_model
    >>> model = torch.nn.Sequential(torch.nn.Linear(64, 8))
    >>> narrow = quantize_model(model, accumulator=clq.Accumulator(16, "wrap"))
    >>> first = layer_overflows(narrow, [torch.randn(50, 64)])["0"]
    >>> first.overflows > 0, first.bits < first.needed_bits <= first.safe_bits
    (True, True)
    """
    check_model(model, f"{_LABEL}: model")
    if batches is not None:
        check_batches(batches, f"{_LABEL}: batches")
    layers = {name: frozen(each)._settled().layer for name, each in layers_of(model).items()}
    tallies = {
        name: _Tally(name, each)
        for name, each in layers.items()
        if each._recipe.multiplies_codes and not each._recipe.has_wide_inputs
    }
    if not tallies:
        raise ValueError(
            f"{_LABEL}: no layer of the model sums integers of 8 bits or fewer. Quantize it with "
            'integer weights, and inputs such as "int8" or "int4"'
        )
    if batches is not None:
        watch(
            model,
            {name: model.get_submodule(name) for name in tallies},
            shown(batches, "counting", progress),
            lambda name, x, _: tallies[name].add(x),
            _LABEL,
            "batches",
        )
    table = LayerOverflows((name, tally.result()) for name, tally in tallies.items())
    table._left_out = len(layers) - len(tallies)
    return table
