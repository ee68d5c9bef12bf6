"""How a tensor runs through a layer: by way of the host, unseen by torch's dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from numpy.typing import NDArray
from torch.fx import _symbolic_trace

from clquant.torch._floats import to_numpy, to_torch


@dataclass
class Target:
    """All that a call needs of its module. `jit.trace` checks that its repr does not change."""

    name: str
    in_features: int
    out_features: int
    layer: Callable[[], Callable[[NDArray[Any]], Any]] = field(repr=False)
    """Asked for at each call, so that a traced module follows its state."""


def refuse_graph(name: str) -> NoReturn:
    raise RuntimeError(
        f"{name or 'this layer'} runs on clquant, outside torch, so it cannot be part of an "
        "exported, scripted or symbolically traced graph. Export the float model, or save this one "
        "with state_dict() or torch.save"
    )


class _Inference(torch.autograd.Function):
    """It takes the bias so that a backward pass that would reach only that raises too."""

    @staticmethod
    def forward(
        context: Any, x: torch.Tensor, bias: torch.Tensor | None, target: Target
    ) -> torch.Tensor:
        return to_torch(target.layer()(to_numpy(x))).to(x.device, x.dtype)

    @staticmethod
    def backward(context: Any, *gradients: torch.Tensor) -> NoReturn:
        raise RuntimeError(
            "clquant's layers are for inference and have no backward pass. "
            "Train the float model, then call quantize_model again"
        )

    @staticmethod
    def symbolic(graph: Any, *arguments: Any) -> NoReturn:
        """Without this the ONNX exporter takes the example's outputs for constants."""
        refuse_graph(arguments[-1].name)


def _run_nested(x: Any, bias: torch.Tensor | None, target: Target) -> torch.Tensor:
    """Rows are independent, so all sequences make one call."""
    if x.layout == torch.jagged:
        # With the same offsets, the result can be added to x.
        values = run(x.values(), bias, target)
        return torch.nested.nested_tensor_from_jagged(
            values, x.offsets(), x.lengths(), x._ragged_idx
        )
    sequences = [each.reshape(-1, each.shape[-1]) for each in x.unbind()]
    rows = torch.split(run(torch.cat(sequences), bias, target), [len(each) for each in sequences])
    shapes = [(*each.shape[:-1], target.out_features) for each in x.unbind()]
    return torch.nested.as_nested_tensor(list(map(torch.reshape, rows, shapes)))


def run(x: torch.Tensor, bias: torch.Tensor | None, target: Target) -> torch.Tensor:
    if _symbolic_trace._is_fx_tracing_flag:  # make_fx would record the outputs as constants
        refuse_graph(target.name)
    if not x.is_floating_point():
        raise TypeError(f"{target.name}: the input must be a float tensor, not {x.dtype}")
    if x.is_nested:
        return _run_nested(x, bias, target)
    if x.is_meta:
        if x.shape[-1:] != (target.in_features,):
            raise ValueError(
                f"{target.name}: the input must have rows of {target.in_features}, but has shape "
                f"{list(x.shape)}"
            )
        return x.new_empty((*x.shape[:-1], target.out_features))
    apply: Callable[..., torch.Tensor] = _Inference.apply
    return apply(x, bias, target)
