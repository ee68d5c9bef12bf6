"""Tensors that hold no memory, and fetch their values when they are used.

Overriding `__torch_function__` also keeps torch's Transformer layers off their fused path, which
would compute with `.weight` and never call the module.
"""

from __future__ import annotations

import functools
import warnings
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

import numpy as np
import torch
from torch.utils._pytree import tree_map, tree_map_only

from clquant.torch._state import LayerState
from clquant.torch._stored import Form

Self = TypeVar("Self", bound="_Indirect")

# What a tensor knows without its values.
_QUESTIONS = {
    *("dtype", "element_size", "itemsize", "nbytes", "is_floating_point", "is_complex"),
    *("shape", "size", "dim", "ndim", "ndimension", "numel", "nelement", "__len__"),
    *("layout", "stride", "storage_offset", "is_contiguous", "is_nested", "is_sparse"),
    *("is_quantized", "is_mkldnn", "is_conj", "is_neg", "is_inference", "_is_view", "_base"),
    *("device", "get_device", "is_cuda", "is_cpu", "is_meta", "is_mps", "is_xpu"),
    *("requires_grad", "requires_grad_", "grad", "grad_fn", "is_leaf"),
}


class _Indirect(torch.Tensor):
    """Every function runs on the `_values()` of such tensors."""

    def _values(self) -> torch.Tensor:
        raise NotImplementedError

    def _assign(self, values: torch.Tensor) -> None:
        raise NotImplementedError

    def _check(self, values: torch.Tensor, version: int, result: Any) -> Any:
        """The function's result, given what it read and the version that that had before."""
        return result

    @classmethod
    def _run(cls, func: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        read = []

        def fetched(tensor: _Indirect) -> torch.Tensor:
            with torch.inference_mode(False):  # whose tensors have no version
                values = tensor._values()
            read.append((tensor, values, values._version))
            return values

        args, kwargs = tree_map_only(_Indirect, fetched, (args, kwargs or {}))
        result = func(*args, **kwargs)
        for tensor, values, version in read:
            result = tensor._check(values, version, result)
        return result

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        name = getattr(func, "__name__", "")
        attribute = getattr(getattr(func, "__self__", None), "__name__", None)
        is_ours = getattr(func, "namespace", None) == "clquant"  # which reads the packed values
        if name in _QUESTIONS or attribute in _QUESTIONS or is_ours:
            with torch._C.DisableTorchFunctionSubclass():
                return func(*args, **(kwargs or {}))
        if (attribute, name) == ("data", "__set__"):
            return args[0]._assign(args[1])
        if attribute == "data":  # which would hide later writes from the version
            func = torch.Tensor.detach
        return cls._run(func, args, kwargs)

    def __deepcopy__(self, memo: dict[int, Any]) -> torch.Tensor:
        return self.detach().clone()


class _Hollow(_Indirect):
    _fetch: Callable[[], torch.Tensor]
    _device: torch.device

    @classmethod
    def of(
        cls: type[Self], form: Form, device: torch.device, fetch: Callable[[], torch.Tensor]
    ) -> Self:
        # To torch's core it is a meta tensor that names another device. `other.data = tensor`
        # asks neither hook, and would take a plain one's null pointer and crash. It refuses this.
        tensor = cls._make_wrapper_subclass(
            cls, form.shape, dtype=form.dtype, device=torch.device("meta"), dispatch_device=True
        )
        vars(tensor).update(_fetch=fetch, _device=device)
        return tensor

    def _values(self) -> torch.Tensor:
        return self._fetch()

    @classmethod
    def __torch_dispatch__(  # type: ignore[override]
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        """For callers that pass `__torch_function__` by, as `torch.tensor` does."""
        if func is torch.ops.prim.device.default:
            return args[0]._device
        args, kwargs = tree_map_only(_Hollow, _Hollow._values, (args, kwargs or {}))
        return func(*args, **kwargs)


def _is_view(tensor: torch.Tensor, base: torch.Tensor) -> bool:
    return tensor.layout == torch.strided and tensor.untyped_storage() is base.untyped_storage()


def _viewed(
    tensor: torch.Tensor, dtype: torch.dtype, shape: Any, strides: Any, offset: Any
) -> torch.Tensor:
    """Any view of the tensor's memory, with the same version counter."""
    count = tensor.untyped_storage().nbytes() // tensor.element_size()
    return tensor.as_strided((count,), (1,), 0).view(dtype).as_strided(shape, strides, offset)


class StateTensor(_Hollow):
    """One of a module's buffers, or a view of one. Writes to it take effect.

    Its values are lent on the host. On another device a function gets a copy of them, which is
    written back if it changes.
    """

    _state: LayerState | None = None  # None for a view
    _view: Callable[[torch.Tensor], torch.Tensor] | None = None

    @classmethod
    def lent_by(cls, state: LayerState, name: str, form: Form) -> StateTensor:
        tensor = cls.of(form, state.device, functools.partial(state.tensor, name))
        tensor._state = state
        return tensor

    @staticmethod
    def common_state(tensors: Iterable[object]) -> LayerState | None:
        """The state that all of them show, if there is one."""
        states = {each._state if isinstance(each, StateTensor) else None for each in tensors}
        return states.pop() if len(states) == 1 else None

    def _values(self) -> torch.Tensor:
        whole = self._fetch().to(self._device)
        return self._view(whole) if self._view else whole

    def _check(self, values: torch.Tensor, version: int, result: Any) -> Any:
        if values.is_cpu:
            return result
        if values._version != version:
            lent = self._fetch()
            lent.copy_(_viewed(values, lent.dtype, lent.shape, lent.stride(), 0))

        def lasting(each: torch.Tensor) -> torch.Tensor:
            if each is values:
                return self
            if type(each) is not torch.Tensor or not _is_view(each, values):
                return each
            view = self.of(Form(each.dtype, each.shape), self._device, self._fetch)
            geometry = each.dtype, each.shape, each.stride(), each.storage_offset()
            view._view = lambda whole: _viewed(whole, *geometry)
            return view

        return tree_map_only(torch.Tensor, lasting, result)

    def __reduce_ex__(self, protocol: Any) -> Any:
        """From the host, so that a loaded program's GPU holds only the packed weights."""
        lent: Any = self._view(self._fetch()) if self._view else self._fetch()
        return lent.__reduce_ex__(protocol)

    def _assign(self, values: torch.Tensor) -> None:
        if (values.dtype, values.shape) != (self.dtype, self.shape):
            raise RuntimeError(
                f"a quantized layer's {self.dtype} tensor of shape {list(self.shape)} cannot "
                f"become {values.dtype} of shape {list(values.shape)}"
            )
        self.copy_(values.detach())


def refuse_write(name: str) -> NoReturn:
    raise RuntimeError(
        f"the weight of {name or 'this layer'} is quantized, and cannot be changed. Change the "
        "float model, or merge its adapter, before quantize_model, or keep the layer in float "
        f"with skip=[{name!r}]. weight.clone() gives a copy that can be changed"
    )


class _WeightView(_Indirect):
    """Dequantized values. Nothing would come of a write, so it raises, through any further view."""

    _layer_name: str
    _is_hf_initialized = True  # or transformers would write to it while it loads a model

    def _values(self) -> torch.Tensor:
        with torch._C.DisableTorchFunctionSubclass():
            return self.as_subclass(torch.Tensor)

    def _assign(self, values: torch.Tensor) -> None:
        refuse_write(self._layer_name)

    def _check(self, values: torch.Tensor, version: int, result: Any) -> Any:
        if values._version != version:
            refuse_write(self._layer_name)

        def guarded(each: Any) -> Any:
            if isinstance(each, np.ndarray) and each.base is not None:
                each.flags.writeable = False
            elif type(each) is torch.Tensor and _is_view(each, values):
                each = each.as_subclass(_WeightView)
                each._layer_name = self._layer_name
            return each

        return tree_map(guarded, result)


def read_only(copy: torch.Tensor, layer_name: str) -> torch.Tensor:
    """For a copy of a layer's values that code may take for the values themselves."""
    guarded = copy.as_subclass(_WeightView)
    guarded._layer_name = layer_name
    return guarded


class Weight(_Hollow, _WeightView):
    """A module's `.weight`. Its shape and type cost nothing, and any other use dequantizes it."""

    def _check(self, values: torch.Tensor, version: int, result: Any) -> Any:
        result, name = super()._check(values, version, result), self._layer_name
        warnings.warn(
            f"the values of {f'{name}.weight'.lstrip('.')} were read, so whatever is computed from "
            f"them runs in float, not on clquant. skip=[{name!r}] keeps the original weight",
            stacklevel=5,
        )
        return result

    @classmethod
    def __torch_function__(
        cls, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = super().__torch_function__(func, types, args, kwargs)
        with torch._C.DisableTorchFunctionSubclass():
            if args and isinstance(args[0], Weight) and args[0].requires_grad:
                refuse_write(args[0]._layer_name)
        return result
