"""A layer whose weights are one torch tensor on a GPU, and whose calls go on torch's stream."""

from __future__ import annotations

import copyreg
import functools
import json
import math
import weakref
from typing import Any, NamedTuple

import torch

import clquant as clq
from clquant import _core
from clquant._layers.linear import _weights
from clquant._layers.linear._block import BlockLayout
from clquant._layers.linear._weights import DeviceWeight
from clquant.torch import _gpus, _stored
from clquant.torch._floats import name_of

_MOST_PLANS = 512  # for one form of layer
_MISALIGNED = 63  # plans are made for addresses without these bits
_address_of = torch.Tensor.data_ptr


class RowCodes(NamedTuple):
    """What `quantize_rows` makes of an input."""

    codes: torch.Tensor
    scales: torch.Tensor


class _Plan(NamedTuple):
    handle: _core.LaunchableHandle
    workspace_size: int
    result_shape: tuple[int, ...]
    waits: bool


@functools.lru_cache(maxsize=256)
def _plans_of(form: str, context: clq.Context) -> dict[tuple[Any, ...], _Plan]:
    return {}


def aligned(tensor: torch.Tensor) -> torch.Tensor:
    if tensor.data_ptr() & _MISALIGNED or tensor.is_neg() or not tensor.is_contiguous():
        return tensor.clone(memory_format=torch.contiguous_format)
    return tensor


class GpuLayer(clq.Linear):
    """Its successor may take over its `block`, so users are only given copies of it."""

    def __init__(self, weight: DeviceWeight, device: torch.device, former: object) -> None:
        self._recipe, self._op = weight.recipe, weight.recipe.op
        self._layout = BlockLayout(weight)
        self._form = json.dumps([_stored.description_of(self), weight.options])
        self._plans = _plans_of(self._form, weight.context)
        self._copy: weakref.ref[clq.Linear] | None = None
        self.device = device
        if isinstance(former, GpuLayer) and (former.device, former._form) == (device, self._form):
            self.block: torch.Tensor = former.block  # which CUDA graphs may have captured
        else:
            with torch.inference_mode(False):
                self.block = torch.empty(self._layout.size, dtype=torch.uint8, device=device)
        self._layout.write(weight, _gpus.imported(self.block))

    def _placed(self) -> DeviceWeight:
        """Dropping an imported array waits, so none is kept for a collector to find."""
        return self._layout.weight_in(_gpus.imported(self.block))

    @property
    def _weight(self) -> DeviceWeight:  # type: ignore[override]
        return self._placed()

    def lasting_copy(self) -> clq.Linear:
        copy = self._copy() if self._copy else None
        if copy is None:
            copy = clq.Linear.__new__(clq.Linear)
            copy._recipe = self._recipe
            copy._hold(self._layout.weight_in(_gpus.imported(self.block.clone())))
            self._copy = weakref.ref(copy)
        return copy

    def on_host(self) -> clq.Linear:
        """As an unpickled layer, it takes no device's memory until it is used."""
        layer = clq.Linear.__new__(clq.Linear)
        layer._recipe = self._recipe
        layer._receive(self._on_host())
        return layer

    def __reduce__(self) -> tuple[Any, ...]:
        rebuild: Any = vars(copyreg)["_reconstructor"]
        return rebuild, (clq.Linear, object, None), self.__getstate__()

    def _plan(self, x: torch.Tensor, has_bias: bool, of_codes: bool) -> _Plan:
        rows, dtype = math.prod(x.shape[:-1]), name_of(x.dtype)
        launchable = self._layout.launchable(rows, dtype, has_bias, of_codes)
        shape = (*x.shape[:-1], self.out_features)
        if len(self._plans) >= _MOST_PLANS:
            self._plans.clear()
        plan = _Plan(launchable._handle, launchable.workspace_size, shape, launchable.waits)
        self._plans[x.shape, x.dtype, has_bias, of_codes] = plan
        return plan

    def run(
        self, x: torch.Tensor, bias: torch.Tensor | None, name: str, codes: RowCodes | None = None
    ) -> torch.Tensor:
        """With this float32 bias in the place of its own. Every microsecond here shows in a
        model's time, so only a call that finds no plan checks x."""
        device = self.device
        if x.device != device:
            return self.run(x.to(device), bias, name).to(x.device)
        of_codes = codes is not None and self._recipe.takes_row_codes
        plan = self._plans.get((x.shape, x.dtype, bias is not None, of_codes))
        if plan is None:
            _stored.check_input(x, self.in_features, name)
            if x.element_size() == 1:
                return self.run(x.float(), bias, name).to(x.dtype)
            if 0 in (*x.shape[:-1], self.out_features):
                return x.new_empty((*x.shape[:-1], self.out_features))
            plan = self._plan(x, bias is not None, of_codes)
        handle, workspace_size, shape, waits = plan
        if waits and _gpus.is_capturing(device):
            raise RuntimeError(
                f"a CUDA graph cannot capture {name or 'this layer'}: its sums of "
                f"{self.in_features} products might overflow int32, so each call waits to see. "
                'Give it a group_size or inputs="float", or run it outside the graph'
            )
        block = self.block
        # torch's allocator lends memory again only to later work on the same stream.
        workspace = block.new_empty(workspace_size) if workspace_size else block
        result = x.new_empty(shape)
        tensors = [workspace, block, result, *(codes if codes and of_codes else [aligned(x)])]
        if bias is not None:
            tensors.append(self._checked_bias(bias, name))
        _core.launch(handle, _gpus.current_stream(device.index), *map(_address_of, tensors))
        return result

    def _checked_bias(self, bias: torch.Tensor, name: str) -> torch.Tensor:
        if bias.shape != self._recipe.shape[:1]:
            raise ValueError(
                f"the bias of {name or 'the layer'} must have shape [{self.out_features}], not "
                f"{list(bias.shape)}"
            )
        return aligned(bias if bias.device == self.device else bias.to(self.device))


def _weight_in(layer: clq.Linear, context: clq.Context) -> DeviceWeight:
    weight = layer._weight
    if not isinstance(weight, DeviceWeight):
        return _weights.placed(layer._recipe, layer._on_host(), None, context)
    if context._shares_arrays_with(weight.context):
        return weight
    forced = weight.arguments["variant"]
    variant = forced if forced in _core.variants(context._handle, layer._op) else None
    return _weights.placed(layer._recipe, layer._on_host(), variant, context)


def placed(layer: _stored.Layer, device: torch.device, former: object = None) -> _stored.Layer:
    """The layer as a module on `device` holds it, in the memory of the `former` one if it can."""
    context = _gpus.context_of(device)
    if context is None or not isinstance(layer, clq.Linear):
        return layer.on_host() if isinstance(layer, GpuLayer) else layer
    if layer is former and isinstance(layer, GpuLayer) and layer.device == device:
        return layer
    return GpuLayer(_weight_in(layer, context), device, former)
