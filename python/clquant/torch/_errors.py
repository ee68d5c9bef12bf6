"""How far each quantized layer is from its float module, as a table and as plots."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn

import clquant as clq
from clquant._base import _layer_plots, _plots
from clquant._base._tables import Column, Table, percent
from clquant.torch import _gpus, _inputs
from clquant.torch._batches import check_batches, check_model, shown, watch
from clquant.torch._floats import matrix_of, near, to_numpy
from clquant.torch._module import QuantizedLinear
from clquant.torch._pairs import frozen, paired

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL = "layer_errors"
_ROWS_AT_ONCE = 256  # bounds the float64 copies of a language model's logits


@dataclass(frozen=True, eq=False)
class LayerError:
    """One layer's figures, from `layer_errors`.

    A signal-to-quantization-noise ratio (SQNR) is in dB, and is infinite if there is no error.

    Attributes
    ----------
    name : str
        The module's name.
    sqnr : float
        The output's SQNR.
    weight_sqnr : float
        The weight's SQNR, with any smoothing and rotation undone.
    clipped : float
        The share of input values that lay beyond a static scale's codes.
    worst_channels : tuple of int
        The three outputs with the lowest SQNR, lowest first.
    channel_sqnr : numpy.ndarray
        Each output's SQNR, `[out]`.
    input_range : numpy.ndarray
        `[2, in]`, as `Calibrator.range`.
    smoothed_range : numpy.ndarray or None
        The same after smoothing, if the layer smooths.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import layer_errors, quantize_model
    >>> module = torch.nn.Linear(4, 2)
    >>> static = quantize_model(module, input_scale=0.1)
    >>> [error] = layer_errors(module, static, [torch.tensor([[1.0, -2.0, 3.0, 50.0]])]).values()
    >>> error.clipped, error.input_range.tolist()
    (0.25, [[0.0, -2.0, 0.0, 0.0], [1.0, 0.0, 3.0, 50.0]])
    """

    name: str
    sqnr: float
    weight_sqnr: float
    clipped: float
    worst_channels: tuple[int, ...]
    channel_sqnr: NDArray[np.float64] = field(repr=False)
    input_range: NDArray[np.float32] = field(repr=False)
    smoothed_range: NDArray[np.float32] | None = field(repr=False)

    @property
    def input_amax(self) -> float:
        """The greatest magnitude of any input."""
        return float(np.abs(self.input_range).max(initial=0))

    @property
    def worst_channel_sqnr(self) -> float:
        """The lowest SQNR of any output."""
        return float(self.channel_sqnr.min(initial=np.inf))


class LayerErrors(Table[LayerError]):
    """A dict from names to `LayerError`s that prints as a table, in a notebook too.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import layer_errors, quantize_model
    >>> pair = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16))
    >>> mixed = quantize_model(pair, per_layer={"1": {"weights": "int2"}})
    >>> errors = layer_errors(pair, mixed, [torch.eye(16)])
    >>> list(errors.worst(1))
    ['1']
    >>> errors.sorted("sqnr", descending=True).head(1).to_dataframe().index.tolist()
    ['0']
    >>> axes = errors.plot()
    >>> axes = errors.plot_ranges(layer="0")
    """

    _columns = (
        Column("sqnr", "SQNR, dB", "{:.1f}".format),
        Column("weight_sqnr", "of weights", "{:.1f}".format),
        Column("clipped", "clipped", percent),
        Column("input_amax", "peak input", "{:.3g}".format),
        Column("worst_channel_sqnr", "worst SQNR", "{:.1f}".format),
        Column("worst_channels", "worst outputs", lambda each: ", ".join(map(str, each))),
    )

    def worst(self, count: int = 5) -> LayerErrors:
        """Pick the layers with the lowest SQNR. `layer_effects` ranks them by their harm.

        Parameters
        ----------
        count : int, default 5
            The most layers to give.

        Returns
        -------
        LayerErrors
            Those layers, lowest first.

        Raises
        ------
        TypeError
            If `count` is not an integer.
        """
        order = np.argsort(np.nan_to_num([each.sqnr for each in self.values()], nan=-np.inf))
        names = list(self)
        return self._with_rows(names[index] for index in order[:count])

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each layer's SQNR, with that of its worst channel and its clipped share.

        Of more than 40 layers, it names only the five worst.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.

        Returns
        -------
        matplotlib.axes.Axes
            The axes, with a bar or a point for each layer.

        Raises
        ------
        ImportError
            If the `plots` extra is not installed.
        """
        layers = self.values()
        return _layer_plots.errors(
            ax,
            list(self),
            [each.sqnr for each in layers],
            [each.worst_channel_sqnr for each in layers],
            [f"({percent(each.clipped)} clipped)" if each.clipped else "" for each in layers],
        )

    def plot_ranges(self, ax: Axes | None = None, *, layer: str | None = None) -> Axes:
        """Draw the inputs' ranges, before and after smoothing.

        Parameters
        ----------
        ax : matplotlib.axes.Axes, optional
            Where to draw. The default is a new figure.
        layer : str, optional
            The name of one layer to draw by channel. The default is a summary of every layer.

        Returns
        -------
        matplotlib.axes.Axes
            The axes, with a line for each layer or the one layer's channels.

        Raises
        ------
        ImportError
            If the `plots` extra is not installed.
        ValueError
            If there is no such layer.
        """
        if layer is not None and layer not in self:
            raise ValueError(f"plot_ranges: layer must be a name like {[*self][:3]}, not {layer!r}")
        layers = list(self.values()) if layer is None else [self[layer]]
        ranges = {"input": [each.input_range for each in layers]}
        if any(each.smoothed_range is not None for each in layers):
            ranges["smoothed"] = [
                each.input_range if each.smoothed_range is None else each.smoothed_range
                for each in layers
            ]
        if layer is None:
            return _layer_plots.amax(ax, list(self), ranges)
        ax = _plots.channel_ranges(ax, {label: only for label, (only,) in ranges.items()})
        ax.set_title(layer, loc="right", fontsize="medium", parse_math=False)
        return ax


def _energies(exact: torch.Tensor, observed: torch.Tensor) -> NDArray[np.float64]:
    """Each column's signal and noise."""
    total = near(exact[:0]).new_zeros((2, exact.shape[1]), dtype=torch.float64)
    for start in range(0, len(exact), _ROWS_AT_ONCE):
        signal, rows = (
            each[start : start + _ROWS_AT_ONCE].to(total.device).double()
            for each in (exact, observed)
        )
        total += torch.stack([signal.square().sum(0), (rows - signal).square().sum(0)])
    return to_numpy(total)


def _decibels(energies: NDArray[np.float64]) -> NDArray[np.float64]:
    signal, noise = energies
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.where(noise == 0, np.inf, 10 * np.log10(signal / noise))


class _Tally:
    def __init__(self, original: nn.Module, quantized: QuantizedLinear) -> None:
        self.original, self.quantized = original, quantized
        self.inputs = clq.Calibrator(axis=-1)
        self.energies = np.zeros((2, quantized.out_features))
        self.clipped = 0

    def add(self, x: torch.Tensor, exact: torch.Tensor) -> None:
        layer = self.quantized._settled().layer
        self.inputs.update(_gpus.operand_of(x))
        self.energies += _energies(exact, self.quantized.forward(x))
        if layer.input_scale is not None:
            prepared = _inputs.prepared(x, layer._recipe)
            self.clipped += int(_inputs.clipped(prepared, layer._recipe).count_nonzero())

    def result(self, name: str) -> LayerError:
        channels, bounds = _decibels(self.energies), self.inputs.range
        smoothing = self.quantized._settled().layer.smoothing
        weights = _energies(matrix_of(self.original), self.quantized._matrix())
        return LayerError(
            name,
            sqnr=float(_decibels(self.energies.sum(1))),
            weight_sqnr=float(_decibels(weights.sum(1))),
            clipped=self.clipped / (self.inputs.count * self.quantized.in_features),
            worst_channels=tuple(np.argsort(channels, kind="stable")[:3].tolist()),
            channel_sqnr=channels,
            input_range=bounds,
            smoothed_range=None if smoothing is None else bounds / smoothing,
        )


def layer_errors(
    model: nn.Module, quantized: nn.Module, batches: Iterable[Any], *, progress: bool = True
) -> LayerErrors:
    """Compare each layer of `quantized` with its module in the float `model`, over `batches`.

    Both get the float model's input, so a layer answers for its own error alone. A layer that no
    batch reaches is left out.

    Parameters
    ----------
    model : torch.nn.Module
        The float model that was given to `quantize_model`.
    quantized : torch.nn.Module
        What that returned.
    batches : iterable
        Inputs for `model`, in the forms that `quantize_model` takes for calibration.
    progress : bool, default True
        Whether to show a progress bar.

    Returns
    -------
    LayerErrors
        Each layer's figures, by name.

    Raises
    ------
    TypeError
        If a model is not a module, or `batches` is a single batch.
    ValueError
        If `batches` is empty, `quantized` has no quantized layer, or `model` lacks a float one.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import layer_errors, quantize_model
    >>> _ = torch.manual_seed(0)
    >>> model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.Linear(32, 8))
    >>> quantized = quantize_model(model, per_layer={"1": {"weights": "int4"}})
    >>> errors = layer_errors(model, quantized, [torch.randn(50, 64)])
    >>> errors["0"].sqnr > errors["1"].sqnr + 10
    True
    """
    check_model(model, f"{_LABEL}: model")
    check_model(quantized, f"{_LABEL}: quantized")
    check_batches(batches, f"{_LABEL}: batches")
    with paired(model, quantized, _LABEL) as (opened, pairs):
        tallies = {k: _Tally(each.original, frozen(each.quantized)) for k, each in pairs.items()}
        watch(
            opened,
            {name: tally.original for name, tally in tallies.items()},
            shown(batches, "measuring", progress),
            lambda name, x, exact: tallies[name].add(x, exact),
            _LABEL,
            "batches",
        )
    return LayerErrors(
        (name, tally.result(name)) for name, tally in tallies.items() if tally.inputs.count
    )
