"""What keeps a module in float. Each function that finds an obstacle gives it as a reason."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable
from typing import Any

import torch
from torch import nn

from clquant.torch._floats import evaluating, linear_kinds, matrix_of
from clquant.torch._opened import Opened

_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_state_dict_hooks", "_state_dict_pre_hooks")
_PROBES = (1.0, -2.0, 64.0, -256.0)  # whose products are exact in any float type


def _check_not_codes(module: nn.Module, name: str) -> None:
    """Other libraries load codes into a plain `nn.Linear`, and decode them elsewhere."""
    held = {**vars(module), **module._parameters, **module._buffers}
    scales = [key for key, each in held.items() if "scale" in key and torch.is_tensor(each)]
    with evaluating(module):
        weight = getattr(module, "weight", None)
    if weight is None:
        what = "it has no weight"
    elif not weight.is_floating_point() or (weight.element_size() == 1 and scales):
        what = f"its weight holds {weight.dtype} codes"
    else:
        return
    raise ValueError(
        f"quantize_model: {name or 'the model'} is quantized already: {what}"
        f"{f', with {scales[0]} beside it' if scales else ''}. Open its checkpoint with "
        "clquant.torch.load, load the model dequantized, skip the layer, or give its codes and "
        "scales to clq.Linear.from_quantized"
    )


def checked_classes(as_linear: Any) -> tuple[type, ...]:
    listed = as_linear if isinstance(as_linear, Iterable) else [as_linear]
    classes = tuple(listed)
    if not all(isinstance(each, type) and issubclass(each, linear_kinds()) for each in classes):
        raise TypeError(
            f"quantize_model: as_linear must list subclasses of nn.Linear, not {as_linear!r:.80}"
        )
    return classes


def _check_is_linear(module: nn.Module, name: str) -> None:
    """Each row picks one column of the weight, so only the last steps round. TF32 may be one."""
    matrix = matrix_of(module)
    if not matrix.numel():
        return
    x = matrix.new_zeros((1, len(_PROBES), matrix.shape[1]))
    columns = torch.linspace(0, matrix.shape[1] - 1, len(_PROBES)).long()
    factors = x.new_tensor(_PROBES)
    x[0, range(len(_PROBES)), columns] = factors
    with evaluating(module):
        found, bias = module(x), module.bias
        products = (matrix[:, columns] * factors).T[None]
        terms: Any = 0 if bias is None else bias
        slack = 2 * max(torch.finfo(matrix.dtype).eps, 2**-10) * (products.abs() + abs(terms))
        is_alike = torch.is_tensor(found) and found.shape == products.shape
        if not is_alike or ((found - (products + terms)).abs() > slack).any():
            raise ValueError(
                f"quantize_model: {name or 'the model'}, a {type(module).__name__}, does not "
                "compute x @ weight.T + bias. Take its class out of as_linear, or skip it"
            )


def has_hooks(module: nn.Module) -> bool:
    return any(getattr(module, table) for table in _HOOKS)


def has_assigned_forward(module: nn.Module) -> bool:
    return bool(module.forward != type(module).forward.__get__(module))


def _common_obstacle(module: nn.Module, name: str, has_weight: bool) -> str | None:
    if type(module).__call__ is not nn.Module.__call__:
        return "it has a forward of its own"
    if has_hooks(module):
        return "it has hooks"
    if any(nn.parameter.is_lazy(each) or each.is_meta for each in module.parameters()):
        return "its weight is not loaded"
    if has_weight:
        _check_not_codes(module, name)
    if has_assigned_forward(module):
        return "it has a forward of its own"
    return None


def to_replacing(module: nn.Module, name: str, as_linear: tuple[type, ...]) -> str | None:
    kind = type(module)
    has_own_forward = all(kind.forward is not each.forward for each in linear_kinds())
    if has_own_forward and not isinstance(module, as_linear):
        return f"it has a forward of its own; if that is linear, pass as_linear=[{kind.__name__}]"
    if obstacle := _common_obstacle(module, name, True):
        return obstacle
    held = {**module._parameters, **module._buffers, **module._modules}
    usual = ("weight", "bias", "parametrizations")
    if more := [key for key, each in held.items() if each is not None and key not in usual]:
        return f"it also holds {', '.join(more)}"
    if has_own_forward:
        _check_is_linear(module, name)
    return None


def to_opening(module: nn.Module, name: str, opener: type[Opened]) -> str | None:
    """It keeps its class and all that it holds, so less stands in its way."""
    if obstacle := _common_obstacle(module, name, "weight" in opener._tensors):
        return obstacle
    if more := [
        key for key in getattr(module, "parametrizations", ()) if key not in opener._tensors
    ]:
        return f"its {more[0]} is parametrized"
    if any(each.element_size() == 1 for each in module.parameters(recurse=False)):
        return "it may hold another library's codes"
    return opener._obstacle(module)


def saved_by_peft(model: nn.Module) -> dict[nn.Module, str]:
    """PEFT's files hold only floats. It adds the embedding and the head if they are resized."""
    reasons: dict[nn.Module, str] = {}
    for parent in model.modules():
        if "peft_config" in vars(parent) and hasattr(parent, "get_output_embeddings"):
            own: Any = parent
            ends = [own.get_output_embeddings()]
            with contextlib.suppress(NotImplementedError):
                ends.append(own.get_input_embeddings())
            for end in (each for each in ends if each is not None):
                reasons |= dict.fromkeys(end.modules(), "PEFT may save it with the adapter")
        for name in getattr(parent, "adapter_layer_names", ()):
            if name in parent._modules:
                parts = parent.get_submodule(name).modules()
                reasons |= dict.fromkeys(parts, "it is part of an adapter")
    return reasons
