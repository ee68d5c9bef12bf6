"""How much of a quantized model's error at its output is each layer's doing.

A layer's error is its result less that of its float module on the same input. One backward pass
through the quantized model gives the slope of the output's distance along every layer's error. The
distance is about quadratic in the errors, so half of each slope is a part of it, and the parts add
up to about the whole.
"""

from __future__ import annotations

import contextlib
import functools
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, replace
from statistics import fmean
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import nn
from torch.utils._pytree import tree_leaves

from clquant._base import _layer_plots
from clquant._base._tables import Column, Table
from clquant._runtime._arguments import whole_number
from clquant.torch._batches import call, check_batches, check_model, check_some, shown
from clquant.torch._floats import evaluating
from clquant.torch._opened import Opened
from clquant.torch._pairs import Pair, paired

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_LABEL = "layer_effects"
Distance = Callable[[Any, Any], torch.Tensor]


@dataclass(frozen=True)
class LayerEffect:
    """One layer's figures, from `layer_effects`.

    Attributes
    ----------
    name : str
        The module's name.
    effect : float
        An estimate of its part of the distance between the two models' outputs. It is negative if
        the layer's error offsets the others', and NaN if the model runs it without gradients.
    share : float
        That part, as a share of all the layers' parts.
    gain : float or None
        By how much the distance falls with this layer alone in float, if that was measured.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import layer_effects, quantize_model
    >>> module = torch.nn.Linear(16, 4)
    >>> effects = layer_effects(module, quantize_model(module), [torch.randn(50, 16)])
    >>> effects[""].share, effects[""].gain == effects.distance
    (1.0, True)
    """

    name: str
    effect: float
    share: float
    gain: float | None = None


class LayerEffects(Table[LayerEffect]):
    """A dict from names to `LayerEffect`s that prints as a table, in a notebook too.

    Attributes
    ----------
    distance : float
        Between the two models' outputs, as a mean over the batches.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import layer_effects, quantize_model
    >>> pair = torch.nn.Sequential(torch.nn.Linear(16, 16), torch.nn.Linear(16, 16))
    >>> mixed = quantize_model(pair, per_layer={"1": {"weights": "int2"}})
    >>> effects = layer_effects(pair, mixed, [torch.eye(16)])
    >>> list(effects.worst(1))
    ['1']
    >>> effects.sorted("gain").head(1).to_dataframe().index.tolist()
    ['0']
    >>> axes = effects.plot()
    """

    _columns = (
        Column("share", "share", "{:.1%}".format),
        Column("effect", "effect", "{:.3g}".format),
        Column("gain", "gain in float", "{:.3g}".format),
    )
    distance = math.nan
    _measure = "distance"

    def _caption(self) -> str:
        return f"The output's {self._measure} from the float model's is {self.distance:.3g}."

    def worst(self, count: int = 5) -> LayerEffects:
        """Pick the layers with the greatest effect.

        Parameters
        ----------
        count : int, default 5
            The most layers to give.

        Returns
        -------
        LayerEffects
            Those layers, greatest first.

        Raises
        ------
        TypeError
            If `count` is not an integer.
        """
        return self.sorted("effect", descending=True).head(count)

    def plot(self, ax: Axes | None = None) -> Axes:
        """Draw each layer's share. Of more than 40 layers, it names the five worst.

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
        shares = [100 * each.share for each in self.values()]
        return _layer_plots.shares(ax, list(self), shares, f"% of the output's {self._measure}")


def _has_logits(output: Any) -> bool:
    """As those of transformers' classifiers and language models, whose last axis is the classes."""
    logits = getattr(output, "logits", None)
    return isinstance(logits, torch.Tensor) and logits.ndim in (2, 3) and logits.shape[-1] > 1


def _divergence(output: Any, exact: Any) -> Any:
    ours, theirs = (each.logits.float().log_softmax(-1) for each in (output, exact))
    return (theirs.exp() * (theirs - ours).where(theirs > -math.inf, 0)).sum(-1).mean()


def _squared_error(output: Any, exact: Any) -> Any:
    for ours, theirs in zip(tree_leaves(output), tree_leaves(exact), strict=True):
        if isinstance(ours, torch.Tensor) and ours.is_floating_point() and ours.ndim:
            return (ours.float() - theirs.float()).square().sum() / theirs.float().square().sum()
    raise TypeError(
        f"{_LABEL}: the model's output, a {type(output).__name__}, holds no float tensor that "
        "could be compared. Pass a function of two such outputs as distance="
    )


class _Part(NamedTuple):
    original: nn.Module
    quantized: nn.Module


def _parts(model: nn.Module, quantized: nn.Module, pairs: Mapping[str, Pair]) -> dict[str, _Part]:
    """An embedding or a depthwise convolution never calls its layer, and so answers for it."""
    layers = {each.quantized for each in pairs.values()}
    return {
        name: _Part(model.get_submodule(name), each)
        for name, each in quantized.named_modules(remove_duplicate=False)
        if name in pairs
        or (isinstance(each, Opened) and each._only_reads() and layers.intersection(each._layers()))
    }


class _Comparison:
    def __init__(self, model: nn.Module, quantized: nn.Module, distance: Distance | None) -> None:
        self.model, self.quantized, self.distance = model, quantized, distance
        self.measure = "distance"

    def exact(self, batch: Any) -> Any:
        exact = call(self.model, batch)
        if self.distance is None and not _has_logits(exact):
            self.distance, self.measure = _squared_error, "relative squared error"
        elif self.distance is None:
            self.distance, self.measure = _divergence, "KL divergence"
        return exact

    def _from(self, exact: Any, batch: Any) -> torch.Tensor:
        assert self.distance is not None
        found = self.distance(call(self.quantized, batch), exact)
        if not isinstance(found, torch.Tensor) or found.numel() != 1:
            raise TypeError(f"{_LABEL}: distance must return a tensor of one number")
        if not found.isfinite():
            raise ValueError(
                f"{_LABEL}: the output's {self.measure} from the float model's is {found.item()}. "
                "layer_errors shows which layers' results are not finite"
            )
        return found

    def slopes(self, parts: Mapping[str, _Part], batch: Any) -> tuple[float, dict[str, float]]:
        """The distance, and its slope along the error of each layer that the batch reaches."""
        exact = self.exact(batch)
        dials: dict[str, torch.Tensor] = {}
        slopes: dict[str, float] = {}

        def hook(name: str, _: nn.Module, args: Any, kwargs: Any, output: torch.Tensor) -> Any:
            if not torch.is_grad_enabled():
                slopes[name] = math.nan
                return None
            with torch.no_grad():
                error = output - parts[name].original(*args, **kwargs)
            if name not in dials:
                dials[name] = torch.zeros((), device=output.device, requires_grad=True)
            # In float32, as the dial's gradient is a long sum.
            return output + (dials[name] * error.float()).to(output.dtype)

        with contextlib.ExitStack() as undo, torch.enable_grad():
            for name, part in parts.items():
                own = functools.partial(hook, name)
                undo.enter_context(part.quantized.register_forward_hook(own, with_kwargs=True))
            distance = self._from(exact, batch)
        if not distance.requires_grad:
            raise ValueError(
                f"{_LABEL}: no gradient leads from the output's {self.measure} to a quantized "
                "layer. Pass a model whose output has one, such as logits in the place of labels"
            )
        found = torch.autograd.grad(distance, list(dials.values()), materialize_grads=True)
        return distance.item(), dict(zip(dials, map(float, found), strict=True)) | slopes

    def without(self, part: _Part, exact: Any, batch: Any) -> float:
        """The distance with this layer in float."""

        def hook(_: nn.Module, args: Any, kwargs: Any, output: torch.Tensor) -> Any:
            return part.original(*args, **kwargs).to(output.dtype)

        with part.quantized.register_forward_hook(hook, with_kwargs=True):
            return self._from(exact, batch).item()


@contextlib.contextmanager
def _comparable(model: nn.Module, quantized: nn.Module) -> Iterator[None]:
    """Autograd keeps nothing for the parameters, and neither model drops its padding."""
    with contextlib.ExitStack() as undo, torch.inference_mode(False):
        for each in quantized.parameters():
            if each.requires_grad:
                undo.callback(each.requires_grad_)
                each.requires_grad_(False)
        attention = torch.backends.mha
        undo.callback(attention.set_fastpath_enabled, attention.get_fastpath_enabled())
        attention.set_fastpath_enabled(False)
        with evaluating(model), evaluating(quantized):
            yield


def _estimated(
    comparison: _Comparison, parts: Mapping[str, _Part], batches: Iterable[Any]
) -> LayerEffects:
    distances, slopes = zip(*(comparison.slopes(parts, batch) for batch in batches), strict=True)
    reached = [name for name in parts if any(name in each for each in slopes)]
    effects = {name: fmean(each.get(name, 0) for each in slopes) / 2 for name in reached}
    whole = sum(each for each in effects.values() if not math.isnan(each)) or math.inf
    table = LayerEffects((k, LayerEffect(k, each, each / whole)) for k, each in effects.items())
    table.distance, table._measure = fmean(distances), comparison.measure
    return table


def _measured(
    comparison: _Comparison, parts: Mapping[str, _Part], batches: Iterable[Any]
) -> dict[str, float]:
    found: dict[str, list[float]] = {name: [] for name in parts}
    for batch in batches:
        exact = comparison.exact(batch)
        for name, part in parts.items():
            found[name].append(comparison.without(part, exact, batch))
    return {name: fmean(distances) for name, distances in found.items()}


def layer_effects(
    model: nn.Module,
    quantized: nn.Module,
    batches: Iterable[Any],
    *,
    distance: Distance | None = None,
    verify: int = 5,
    progress: bool = True,
) -> LayerEffects:
    """Rank the layers of `quantized` by how far each moves its output from that of `model`.

    One backward pass for each batch estimates the effects of all the layers. A layer that no batch
    reaches is left out.

    Parameters
    ----------
    model : torch.nn.Module
        The float model that was given to `quantize_model`.
    quantized : torch.nn.Module
        What that returned.
    batches : iterable
        Inputs for both, in the forms that `quantize_model` takes for calibration. Each needs the
        memory of a training step's activations.
    distance : callable, optional
        From the outputs of `quantized` and `model` to a tensor of one number that has a gradient.
        The default is the KL divergence if they have `logits`, as transformers' do, and else the
        relative squared error of their first float tensor.
    verify : int, default 5
        For this many of the worst layers, it also measures the gain from leaving each in float.
        Each takes a forward pass.
    progress : bool, default True
        Whether to show progress bars.

    Returns
    -------
    LayerEffects
        Each layer's figures, by name, in the model's order.

    Raises
    ------
    TypeError
        If a model is not a module, `batches` is a single batch, or the outputs cannot be compared.
    ValueError
        If `batches` is empty, `quantized` has no quantized layer, or `model` lacks a float one.
        Also if the distance is not finite or has no gradient.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import layer_effects, quantize_model
    >>> model = torch.nn.Sequential(torch.nn.Linear(64, 32), torch.nn.Linear(32, 8))
    >>> quantized = quantize_model(model, per_layer={"0": {"weights": "int4"}})
    >>> layer_effects(model, quantized, [torch.randn(50, 64)])["0"].share > 0.9
    True
    """
    check_model(model, f"{_LABEL}: model")
    check_model(quantized, f"{_LABEL}: quantized")
    check_batches(batches, f"{_LABEL}: batches")
    if whole_number(verify, f"{_LABEL}: verify") < 0:
        raise ValueError(f"{_LABEL}: verify must be 0 or more, not {verify}")
    if distance is not None and not callable(distance):
        raise TypeError(f"{_LABEL}: distance must be a function of two outputs, not {distance!r}")
    batches = list(batches)  # both passes must see the same ones
    check_some(len(batches), _LABEL, "batches")
    with paired(model, quantized, _LABEL) as (model, pairs), _comparable(model, quantized):
        comparison, parts = _Comparison(model, quantized, distance), _parts(model, quantized, pairs)
        table = _estimated(comparison, parts, shown(batches, "estimating", progress))
        if worst := {name: parts[name] for name in table.worst(verify)}:
            measured = _measured(comparison, worst, shown(batches, "verifying", progress))
            for name, rest in measured.items():
                table[name] = replace(table[name], gain=table.distance - rest)
    return table
