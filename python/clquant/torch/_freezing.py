"""Turns a model's trainable layers into those that are deployed."""

from __future__ import annotations

from torch import nn

from clquant.torch import _gpus, _replacing
from clquant.torch._batches import check_model
from clquant.torch._trainable import TrainableLinear


def freeze(model: nn.Module, *, inplace: bool = False) -> nn.Module:
    """Put a `QuantizedLinear` with the same bits in the place of each `TrainableLinear`.

    Parameters
    ----------
    model : torch.nn.Module
        What `quantize_model` returned with `trainable=True`.
    inplace : bool, default False
        Whether to change `model` and not a copy. If the call raises, no module has been replaced.

    Returns
    -------
    torch.nn.Module
        The model without those layers' float weights, as `quantize_model` would make it of them.

    Raises
    ------
    TypeError
        If `model` is not a module.
    ValueError
        If it has no trainable layer, or a weight is not finite.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import freeze, quantize_model
    >>> model = torch.nn.Sequential(torch.nn.Linear(8, 3))
    >>> trainable, x = quantize_model(model, weights="int3", trainable=True), torch.randn(5, 8)
    >>> frozen = freeze(trainable)
    >>> type(frozen[0]).__name__, torch.equal(frozen(x), trainable(x))
    ('QuantizedLinear', True)
    """
    check_model(model, "freeze: model")
    layers = [each for each in model.modules() if isinstance(each, TrainableLinear)]
    if not layers:
        raise ValueError(
            "freeze: the model has no trainable layer. It is frozen already, or did not come from "
            "quantize_model with trainable=True"
        )
    replacements: _replacing.Replacements = {each: each.freeze() for each in layers}
    for device in {each.weight.device for each in layers}:
        _gpus.free_idle_memory(device)
    if inplace and model not in replacements:
        return _replacing.in_place(model, replacements)
    return _replacing.in_a_copy(model, replacements)
