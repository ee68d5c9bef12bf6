"""What a model is made of: each module's recipe, the share quantized and the bits per weight."""

from __future__ import annotations

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import nn

import clquant as clq
from clquant._base._tables import Column, Table, percent
from clquant._formats._parts import Parts
from clquant._layers.linear._recipe import Recipe
from clquant.torch import _stored
from clquant.torch._batches import check_model
from clquant.torch._embedding import QuantizedEmbedding
from clquant.torch._floats import name_of
from clquant.torch._module import QuantizedLinear
from clquant.torch._opened import Opened
from clquant.torch._pairs import frozen
from clquant.torch._trainable import TrainableLinear


@dataclass(frozen=True)
class ModuleSummary:
    """One module's line in `summary`. Its bias is not among its weights.

    Attributes
    ----------
    name, kind : str
        The module's name, and that of its class.
    recipe : str
        Its formats, or its float type.
    weights : int
        The number of its weights.
    quantized : float
        The share of them that is quantized.
    bits : float
        The bits for each, with the scales and zero points, if all were packed with no gaps.
    tied_to : str or None
        An earlier module that holds the same weights. The totals count them once.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import quantize_model, summary
    >>> model = torch.nn.Sequential(torch.nn.Linear(128, 8))
    >>> summary(quantize_model(model, weights="int3", group_size=64))["0"].bits
    3.5
    """

    name: str
    kind: str
    recipe: str
    weights: int
    quantized: float
    bits: float
    tied_to: str | None


class Summary(Table[ModuleSummary]):
    """A dict from names to `ModuleSummary`s that prints as a table, in a notebook too.

    Attributes
    ----------
    parameters : int
        All of the model's, with biases and norms. Tied ones count once.
    quantized : float
        The share of them that is quantized.
    bits : float
        The mean bits for each of them, as `ModuleSummary` counts those.
    nbytes : int
        The size that they have in a `state_dict`, where a code takes 4 bits or 8.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import quantize_model, summary
    >>> table = summary(quantize_model(torch.nn.Linear(99, 8)))
    >>> table.parameters, table.quantized
    (800, 0.99)
    >>> table.sorted("bits").head(1).to_dataframe()["weights"].tolist()
    [792]
    """

    _key_title = "module"
    _columns = (
        Column("kind", "class"),
        Column("recipe", "recipe"),
        Column("weights", "weights", "{:,}".format),
        Column("quantized", "quantized", percent),
        Column("bits", "bits", "{:.2f}".format),
        Column("tied_to", "tied to"),
    )
    parameters: int
    quantized: float
    bits: float
    nbytes: int

    def _caption(self) -> str:
        share = math.floor(1000 * self.quantized) / 10  # so that 100% means all
        return (
            f"{share}% of the model's {self.parameters:,} parameters are quantized. They take "
            f"{self.bits:.2f} bits each on average, and {self.nbytes:,} bytes as they are stored."
        )


class _Weight(NamedTuple):
    owner: object
    """What tied weights have in common."""
    size: int
    bits: int
    nbytes: int
    recipe: str
    is_quantized: bool


def _packed_bits(recipe: Recipe) -> int:
    format = recipe.weights
    blocks = clq.Spec(format._scales_shape(recipe.shape), "uint8")
    parts = Parts(
        clq.Spec(recipe.shape, "uint8"),
        blocks,
        blocks if format.offset == "zero_point" else None,
        blocks if format.offset == "float" else None,
        clq.Spec((), "float32") if format._two_level else None,
    )
    return 8 * clq.Encoded._of(format, parts).nbytes


def _of_floats(tensor: torch.Tensor) -> _Weight:
    size = tensor.numel() * tensor.element_size()
    name = name_of(tensor.dtype)
    return _Weight(tensor, tensor.numel(), 8 * size, size, name, False)


def _of_layer(module: QuantizedLinear | TrainableLinear, is_table: bool) -> _Weight:
    is_trainable = isinstance(module, TrainableLinear)
    layer = frozen(module)._settled().layer
    recipe, forms = layer._recipe, _stored.forms_of(layer)
    text = recipe._weights_phrase() if is_table else recipe.summary().partition(", ")[2]
    nbytes = sum(math.prod(e.shape) * e.dtype.itemsize for k, e in forms.items() if k != "bias")
    weight = _Weight(module, math.prod(recipe.shape), _packed_bits(recipe), nbytes, text, True)
    if is_trainable:
        floats = module.weight
        return weight._replace(owner=floats, nbytes=floats.nbytes, recipe=f"{text}, trainable")
    return weight


def _weights_in(module: nn.Module, is_table: bool = False) -> Iterator[_Weight]:
    """Its own, and those of the layers that it was opened into."""
    if isinstance(module, QuantizedLinear | TrainableLinear):
        yield _of_layer(module, is_table)
        return
    for each in module.parameters(recurse=False):
        if not nn.parameter.is_lazy(each) and each.ndim > 1:
            yield _of_floats(each)
    if isinstance(module, Opened):
        for layer in module._layers():
            yield from _weights_in(layer, isinstance(module, QuantizedEmbedding))


def _modules(module: nn.Module, name: str, held: set[nn.Module]) -> Iterator[tuple[str, nn.Module]]:
    """Under every name, but for the layers that an opened module answers for."""
    yield name, module
    held = set(module._layers()) if isinstance(module, Opened) else held
    for key, child in module._modules.items():
        if child is not None and child not in held:
            yield from _modules(child, f"{name}.{key}".lstrip("."), held)


def summary(model: nn.Module) -> Summary:
    """List each module that has weights, with its recipe, and give the whole model's totals.

    Parameters
    ----------
    model : torch.nn.Module
        Any model, quantized or not. A trainable layer is listed as it would be frozen.

    Returns
    -------
    Summary
        A line for each module with a quantized layer or a parameter of two or more axes.

    Raises
    ------
    TypeError
        If `model` is not a module.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import quantize_model, summary
    >>> model = torch.nn.Sequential(torch.nn.Embedding(100, 64), torch.nn.Linear(64, 8))
    >>> [each.recipe for each in summary(quantize_model(model)).values()]
    ['float32', 'int8 weights per output, dynamic int8 inputs']
    """
    check_model(model, "summary: model")
    table, counted, first_names = Summary(), dict[int, _Weight](), dict[int, str]()
    for name, module in _modules(model, "", set()):
        weights = list(_weights_in(module))
        if not (size := sum(each.size for each in weights)):
            continue
        counted |= {id(each.owner): each for each in weights}
        first = first_names.setdefault(id(weights[0].owner), name)
        table[name] = ModuleSummary(
            name,
            type(module).__name__,
            "; ".join(dict.fromkeys(each.recipe for each in weights)),
            size,
            sum(each.size for each in weights if each.is_quantized) / size,
            sum(each.bits for each in weights) / size,
            None if first == name else first,
        )
    loaded = [each for each in model.parameters() if not nn.parameter.is_lazy(each)]
    every = ({id(each): _of_floats(each) for each in loaded} | counted).values()
    table.parameters = sum(each.size for each in every)
    table.quantized = sum(e.size for e in every if e.is_quantized) / max(table.parameters, 1)
    table.bits = sum(each.bits for each in every) / max(table.parameters, 1)
    table.nbytes = sum(each.nbytes for each in every)
    return table
