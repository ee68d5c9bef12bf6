"""Under torch.compile, layers that share an input quantize it once, as q, k and v do.

Inductor merges no equal calls in a graph for inference, so a pass does. It turns each such
`clquant::linear` into `clquant::linear_of_codes`, which gives the same bits.
"""

from __future__ import annotations

import functools
import importlib
import math
import operator
from types import ModuleType
from typing import Any

import torch
from torch.fx import Node

from clquant._layers.linear._block import row_quantizer
from clquant._runtime._launching import Launchable
from clquant.torch import _gpus, _operators
from clquant.torch._floats import name_of
from clquant.torch._gpu_layer import RowCodes, aligned
from clquant.torch._imports import when_imported

_FEW_ROWS = 64  # with which one more call costs the host more than it saves the GPU


@functools.lru_cache(maxsize=512)
def _quantizer(device: torch.device, rows: int, size: int, dtype: torch.dtype) -> Launchable:
    context = _gpus.context_of(device)
    assert context is not None
    return row_quantizer(context, rows, size, name_of(dtype))


def _empty_codes(x: torch.Tensor) -> RowCodes:
    codes = x.new_empty(x.shape, dtype=torch.int8)
    return RowCodes(codes, x.new_empty(x.shape[:-1], dtype=torch.float32))


def _quantize_rows(x: torch.Tensor) -> RowCodes:
    x, result = aligned(x), _empty_codes(x)
    if result.scales.numel():
        launchable = _quantizer(x.device, result.scales.numel(), x.shape[-1], x.dtype)
        _gpus.launch(launchable, x, *result)
    return result


quantize_rows = _operators.define(
    "quantize_rows(Tensor x) -> (Tensor, Tensor)", _quantize_rows, lambda x: (*_empty_codes(x),)
)
linear_of_codes = _operators.define(
    "linear_of_codes(Tensor x, Tensor weights, Tensor? bias, int[] shape, Tensor codes, "
    "Tensor scales) -> Tensor",
    lambda x, weights, bias, _, *codes: _operators.run_owner(x, weights, bias, RowCodes(*codes)),
    lambda x, weights, bias, shape, *codes: _operators.empty_result(x, shape),
)


def _region(node: Node) -> tuple[Any, Any]:
    """Inductor's marks of what may not be moved together."""
    return node.meta.get("mutation_region_id"), node.meta.get("custom", {}).get("stream")


def _sharers(match: Any) -> list[Node]:
    """The calls that quantize the matched one's input as it does, if there are several."""
    from torch.fx.experimental.symbolic_shapes import statically_known_true

    [node] = match.nodes
    x = node.args[0].meta["val"]
    if (
        _gpus.context_of(x.device) is None
        or x.element_size() == 1
        or statically_known_true(math.prod(x.shape[:-1]) <= _FEW_ROWS)
    ):
        return []
    calls = [
        each
        for each in node.args[0].users
        if each.target is _operators.linear and each.args[4] and _region(each) == _region(node)
    ]
    return calls if len(calls) > 1 else []


def _share(match: Any, x: Node, *_: Any) -> None:
    calls, graph = _sharers(match), x.graph
    with graph.inserting_before(min(calls)), x.meta["val"].fake_mode:
        both = graph.call_function(quantize_rows, (x,))
        both.meta["val"] = quantize_rows(x.meta["val"])
        codes = [graph.call_function(operator.getitem, (both, at)) for at in range(2)]
    for node, value in zip(codes, both.meta["val"], strict=True):
        node.meta["val"] = value
    for node in (both, *codes):
        node.meta["mutation_region_id"] = calls[0].meta.get("mutation_region_id")
    for call in calls:
        with graph.inserting_before(call):
            shared = graph.call_function(linear_of_codes, (*call.args[:4], *codes))
        shared.meta.update(call.meta)
        shared.meta.pop("eager_input_vals", None)  # which are of other arguments
        call.replace_all_uses_with(shared)
        graph.erase_node(call)


def _add_pass(post_grad: ModuleType) -> None:
    matcher = importlib.import_module("torch._inductor.pattern_matcher")
    matcher.register_graph_pattern(
        matcher.CallFunctionVarArgs(_operators.linear),
        lambda match: bool(_sharers(match)),
        pass_dict=post_grad.pass_patterns[0],
    )(_share)


def join() -> None:
    when_imported("torch._inductor.fx_passes.post_grad", _add_pass)
