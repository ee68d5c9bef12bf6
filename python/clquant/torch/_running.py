"""How a tensor runs through a layer, unseen by torch's dispatcher."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NoReturn

import torch
from torch.fx import Proxy

import clquant as clq
from clquant.torch import _gradients, _stored
from clquant.torch._floats import to_numpy, to_torch
from clquant.torch._gpu_layer import GpuLayer

Function = Callable[[torch.Tensor], torch.Tensor]


@dataclass
class Target:
    """All that a call needs of its module. `jit.trace` checks that its repr does not change."""

    name: str
    compute: Function = field(repr=False)
    layer: Callable[[], _stored.Layer] = field(repr=False)  # that which `compute` last ran


def undisturbed(function: Function) -> Function:
    """torch.compile leaves it and its callees alone."""
    disable: Callable[[Function], Function] = torch.compiler.disable
    return disable(function)


def refuse_graph(name: str) -> NoReturn:
    raise RuntimeError(
        f"{name or 'this layer'} runs on clquant, outside torch, so it cannot be part of an "
        "ONNX, scripted or symbolically traced graph. Use torch.export, or save the model with "
        "state_dict() or torch.save"
    )


def through_host(layer: Any, x: torch.Tensor, size: int, name: str) -> torch.Tensor:
    _stored.check_input(x, size, name)
    return to_torch(layer(to_numpy(x))).to(x.device, x.dtype)


def with_bias(
    layer: _stored.Layer, x: torch.Tensor, bias: torch.Tensor | None, name: str
) -> torch.Tensor:
    """Runs the layer with this float32 bias in the place of its own."""
    if isinstance(layer, GpuLayer):
        return layer.run(x, bias, name)
    if not isinstance(layer, clq.Linear):
        refuse_graph(name)

    def run(rows: Any) -> Any:
        call = layer._describe(rows)
        call.arguments["float_bias"] = None if bias is None else to_numpy(bias)
        return call.run()

    return through_host(run, x, layer.in_features, name)


class _StraightThrough(torch.autograd.Function):
    """`weight` is the `[out, in]` floats that a trainable layer was made of."""

    @staticmethod
    def forward(
        context: Any,
        x: torch.Tensor,
        weight: torch.Tensor | None,
        bias: torch.Tensor | None,
        target: Target,
    ) -> torch.Tensor:
        result = target.compute(x)
        context.layer = layer = target.layer()
        context.devices = [None if each is None else each.device for each in (x, weight, bias)]
        keeps_input = context.needs_input_grad[1] or _gradients.reads_input(layer._recipe)
        context.save_for_backward(x if keeps_input else None, bias if layer.activation else None)
        return result

    @staticmethod
    def backward(context: Any, gradient: torch.Tensor) -> tuple[torch.Tensor | None, ...]:
        _gradients.check_first_order()
        x, bias = context.saved_tensors
        found = _gradients.gradients(context.layer, gradient, x, bias, context.needs_input_grad[:3])
        pairs = zip(found, context.devices, strict=True)
        return *(None if each is None else each.to(device) for each, device in pairs), None

    @staticmethod
    def symbolic(graph: Any, *arguments: Any) -> NoReturn:
        """Without this the ONNX exporter takes the example's outputs for constants."""
        refuse_graph(arguments[-1].name)


def is_unobserved(x: torch.Tensor, bias: torch.Tensor | None) -> bool:
    """Whether no part of torch needs to hear of the call: not autograd, a tracer or a subclass."""
    return type(x) is torch.Tensor and not (
        (torch.is_grad_enabled() and (x.requires_grad or (bias is not None and bias.requires_grad)))
        or x.is_nested
        or x.is_meta
        or torch._C._len_torch_dispatch_stack()
        or torch._C._is_tracing()
        or torch._C._are_functorch_transforms_active()
    )


def observed(
    x: torch.Tensor, weight: torch.Tensor | None, bias: torch.Tensor | None, target: Target
) -> torch.Tensor:
    apply: Callable[..., torch.Tensor] = _StraightThrough.apply
    return apply(x, weight, bias, target)


def by_rows(x: Any, run: Function, name: str) -> torch.Tensor:
    """Gives `run` one strided tensor. Rows are independent, so nested sequences make one call."""
    if isinstance(x, Proxy):
        refuse_graph(name)
    if not x.is_nested:
        return run(x)
    if x.layout == torch.jagged:
        # With the same offsets, the result can be added to x.
        return torch.nested.nested_tensor_from_jagged(
            by_rows(x.values(), run, name), x.offsets(), x.lengths(), x._ragged_idx
        )
    sequences = [each.reshape(-1, each.shape[-1]) for each in x.unbind()]
    rows = torch.split(by_rows(torch.cat(sequences), run, name), [len(each) for each in sequences])
    shapes = [(*each.shape[:-1], rows[0].shape[-1]) for each in x.unbind()]
    return torch.nested.as_nested_tensor(list(map(torch.reshape, rows, shapes)))
