"""Runs a torch model's linear layers on clquant, for inference. Needs the `torch` extra."""

from __future__ import annotations

import copy
import fnmatch
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils._pytree import tree_map_only

import clquant as clq
from clquant import _dtypes

__all__ = ["QuantizedLinear", "quantize_model"]


def _to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(_dtypes.named("bfloat16"))
    return (tensor.float() if tensor.element_size() == 1 else tensor).numpy(force=True)


def _to_torch(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class _Inference(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, layer: clq.Linear) -> torch.Tensor:
        return _to_torch(layer(_to_numpy(x))).to(x.device, x.dtype)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> NoReturn:
        raise RuntimeError(
            "clquant's layers are for inference and have no backward pass. "
            "Train the float model, then call quantize_model again"
        )


class _LazyWeight(torch.Tensor):
    """Answers questions about a weight's shape and type for nothing, and is dequantized for any
    other use. Overriding __torch_function__ also keeps torch's Transformer layers off their fused
    path, which would compute with `.weight` and never call the module."""

    _owner: QuantizedLinear
    _QUESTIONS = frozenset(
        [
            "dtype",
            "device",
            "shape",
            "ndim",
            "layout",
            "requires_grad",
            "is_cuda",
            "is_cpu",
            "is_meta",
            "is_nested",
            "is_sparse",
            "size",
            "dim",
            "numel",
            "element_size",
            "is_floating_point",
            "__len__",
        ]
    )

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(getattr(func, "__self__", None), "__name__", func.__name__)
        if name in cls._QUESTIONS:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        args, kwargs = tree_map_only(cls, lambda lazy: lazy._owner._dequantized(), (args, kwargs))
        return func(*args, **(kwargs or {}))


class QuantizedLinear(nn.Module):
    """What `quantize_model` puts in a linear module's place. `layer` is its `clq.Linear`."""

    bias: torch.Tensor | None
    _like_weight: torch.Tensor

    def __init__(self, module: nn.Module, name: str, options: dict[str, Any]) -> None:
        super().__init__()
        weight: Any = module.weight
        bias: Any = module.bias
        self._name = name
        self._stored_shape = weight.shape
        self._transposed = not isinstance(module, nn.Linear)
        matrix = _to_numpy(weight.T if self._transposed else weight)
        self.out_features, self.in_features = matrix.shape
        self.layer = clq.Linear(matrix, None if bias is None else _to_numpy(bias), **options)
        # As buffers, these follow the model's .to() and .half().
        self.register_buffer("_like_weight", weight.new_zeros(()), persistent=False)
        self.register_buffer(
            "bias", None if bias is None else bias.detach().clone(), persistent=False
        )
        self.train(module.training)

    @property
    def weight(self) -> torch.Tensor:
        """The quantized weight as floats, in the layout of the module that this replaced."""
        lazy = self._like_weight.expand(self._stored_shape).as_subclass(_LazyWeight)
        lazy._owner = self
        return lazy

    def _dequantized(self) -> torch.Tensor:
        warnings.warn(
            f"the values of {self._name}.weight were read, so whatever is computed from them runs "
            f"in float, not on clquant. skip=[{self._name!r}] keeps the original weight",
            stacklevel=2,
        )
        layer = self.layer
        matrix = clq.dequantize(layer.codes, layer.scales[:, 0], layer.zero_points[:, 0], axis=0)
        return torch.from_numpy(matrix.T if self._transposed else matrix).to(self._like_weight)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.is_floating_point():
            raise TypeError(f"{self._name}: the input must be a float tensor, not {input.dtype}")
        apply: Callable[..., torch.Tensor] = _Inference.apply
        return apply(input, self.layer)

    def extra_repr(self) -> str:
        return repr(self.layer)


def _linear_kinds() -> tuple[type[nn.Module], ...]:
    """A model can only hold a Conv1D if transformers has been imported."""
    utilities = sys.modules.get("transformers.pytorch_utils")
    return (nn.Linear, utilities.Conv1D) if utilities else (nn.Linear,)


def _obstacle(module: nn.Module, parent: nn.Module | None) -> str | None:
    if isinstance(parent, nn.MultiheadAttention):
        return "its parent computes with its weight and never calls it"
    if all(type(module).forward is not kind.forward for kind in _linear_kinds()):
        return "it has a forward of its own"
    if module._forward_hooks or module._forward_pre_hooks:
        return "it has hooks"
    if isinstance(module.weight, nn.UninitializedParameter) or module.weight.is_meta:
        return "its weight is not loaded"
    return None


def _is_named(name: str, pattern: str) -> bool:
    return fnmatch.fnmatchcase(name, pattern) or fnmatch.fnmatchcase(name, f"{pattern}.*")


def _chosen(model: nn.Module, skip: list[str]) -> dict[str, nn.Module]:
    """The modules to replace, under every name that they have."""
    modules = dict(model.named_modules(remove_duplicate=False))
    for pattern in skip:
        if not any(_is_named(name, pattern) for name in modules):
            raise ValueError(
                f"quantize_model: skip has {pattern!r}, which is not in named_modules()"
            )
    linear = {name: each for name, each in modules.items() if isinstance(each, _linear_kinds())}
    kept = {linear[name] for name in linear if any(_is_named(name, pattern) for pattern in skip)}
    obstacles = []
    for name, module in linear.items():
        obstacle = _obstacle(module, modules[name.rpartition(".")[0]] if name else None)
        if obstacle and module not in kept:
            kept.add(module)
            obstacles.append(f"{name or 'the model'} ({obstacle})")
    if obstacles:
        warnings.warn(f"quantize_model left these in float: {'; '.join(obstacles)}", stacklevel=3)
    return {name: module for name, module in linear.items() if module not in kept}


def quantize_model(
    model: nn.Module, *, inplace: bool = False, skip: Iterable[str] = (), **options: Any
) -> nn.Module:
    """A model whose `nn.Linear` and transformers' `Conv1D` modules run on `clq.Linear(**options)`.

    `model` is left as it is unless `inplace`. `skip` holds names or glob patterns of modules to
    keep in float, with all that is in them. A warning names any other that was kept, and why.
    """
    if not isinstance(model, nn.Module):
        raise TypeError(
            f"quantize_model: model must be a torch.nn.Module, not {type(model).__name__}"
        )
    chosen = _chosen(model, [skip] if isinstance(skip, str) else list(skip))
    replacements: dict[int, Any] = {}
    for name, module in chosen.items():
        if id(module) not in replacements:
            try:
                replacements[id(module)] = QuantizedLinear(module, name, options)
            except ValueError as error:
                raise ValueError(f"quantize_model: at {name or 'the model'}: {error}") from None
    if not inplace or id(model) in replacements:
        # As deepcopy's memo, they take the modules' places without the float weights being copied.
        return copy.deepcopy(model, replacements)
    for name, module in chosen.items():
        parent, _, attribute = name.rpartition(".")
        setattr(model.get_submodule(parent), attribute, replacements[id(module)])
    return model
