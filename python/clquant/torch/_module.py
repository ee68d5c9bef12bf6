"""The module that stands in for a linear one."""

from __future__ import annotations

import sys
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

import numpy as np
import torch
from numpy.typing import NDArray
from torch import nn
from torch.utils._pytree import tree_map_only

import clquant as clq
from clquant._base import _dtypes


def linear_kinds() -> tuple[type[nn.Module], ...]:
    """A model can only hold a Conv1D if transformers has been imported."""
    utilities = sys.modules.get("transformers.pytorch_utils")
    return (nn.Linear, utilities.Conv1D) if utilities else (nn.Linear,)


def matrix_of(module: nn.Module) -> torch.Tensor:
    """A linear module's weight as `[out, in]`."""
    weight: Any = module.weight
    return torch.Tensor.detach(weight if isinstance(module, nn.Linear) else weight.T)


def to_numpy(tensor: torch.Tensor) -> NDArray[Any]:
    tensor = tensor.detach().cpu()
    if tensor.dtype == torch.bfloat16:
        return tensor.view(torch.int16).numpy().view(_dtypes.named("bfloat16"))
    return (tensor.float() if tensor.element_size() == 1 else tensor).numpy(force=True)


def smoothed(x: torch.Tensor, factors: Any) -> torch.Tensor:
    """What a layer with these factors, or None, quantizes."""
    if factors is None:
        return x
    return x.cpu().float() / torch.tensor(np.asarray(factors), dtype=torch.float32)


def _to_torch(array: NDArray[Any]) -> torch.Tensor:
    if array.dtype.name == "bfloat16":
        return torch.from_numpy(array.view(np.int16)).view(torch.bfloat16)
    return torch.from_numpy(array)


class _Inference(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, x: torch.Tensor, layer: clq.Linear) -> torch.Tensor:
        return _to_torch(layer(to_numpy(x))).to(x.device, x.dtype)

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

    __module__ = "clquant.torch"  # the name that saved models hold
    bias: torch.Tensor | None
    _like_weight: torch.Tensor

    def __init__(self, module: nn.Module, name: str, options: dict[str, Any]) -> None:
        super().__init__()
        weight: Any = module.weight
        bias: Any = module.bias
        self._name = name
        self._stored_shape = weight.shape
        self._transposed = not isinstance(module, nn.Linear)
        matrix = to_numpy(matrix_of(module))
        self.out_features, self.in_features = matrix.shape
        self.layer = clq.Linear(matrix, None if bias is None else to_numpy(bias), **options)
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

    def _matrix(self) -> torch.Tensor:
        """The `[out, in]` float32 weight that the codes stand for, with any smoothing undone."""
        layer = self.layer
        groups: dict[str, Any] = {
            "axis": 1,
            "group_size": layer.group_size or max(self.in_features, 1),
        }
        matrix = clq.dequantize(layer.codes, layer.scales, layer.zero_points, **groups)
        return smoothed(torch.from_numpy(matrix), layer.smoothing)

    def _dequantized(self) -> torch.Tensor:
        warnings.warn(
            f"the values of {self._name}.weight were read, so whatever is computed from them runs "
            f"in float, not on clquant. skip=[{self._name!r}] keeps the original weight",
            stacklevel=2,
        )
        matrix = self._matrix()
        return (matrix.T if self._transposed else matrix).to(self._like_weight)

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        if not input.is_floating_point():
            raise TypeError(f"{self._name}: the input must be a float tensor, not {input.dtype}")
        apply: Callable[..., torch.Tensor] = _Inference.apply
        return apply(input, self.layer)

    def extra_repr(self) -> str:
        return repr(self.layer)
