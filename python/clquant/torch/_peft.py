"""Makes PEFT treat a quantized model as it would the float one.

PEFT takes our layers for the `nn.Linear`s that they are. That misleads it where the float module
was a `Conv1D` or an embedding, and where it is to train a module whole.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator
from typing import Any

from torch import nn

from clquant.torch._closing import dequantized, has_codes
from clquant.torch._embedding import QuantizedEmbedding
from clquant.torch._imports import when_imported
from clquant.torch._module import QuantizedLinear
from clquant.torch._trainable import TrainableLinear

Wrapper = Callable[..., Any]  # it takes PEFT's own method first


def _note_transposed(adapter: Any) -> None:
    """DoRA's norms and a merge into a trainable layer depend on which axis is the outputs."""
    base = adapter._modules.get("base_layer")
    is_transposed = isinstance(base, QuantizedLinear | TrainableLinear) and base._transposed
    if is_transposed and hasattr(adapter, "fan_in_fan_out"):
        adapter.fan_in_fan_out = True


def _update_layer(method: Any, adapter: Any, *args: Any, **kwargs: Any) -> Any:
    _note_transposed(adapter)
    return method(adapter, *args, **kwargs)


@contextlib.contextmanager
def _tables_hidden(model: nn.Module) -> Iterator[None]:
    """An adapter on a table would do nothing, as that is never called. And PEFT would miss a head
    that is also a table, since it knows a module by its first name."""

    def alone(module: nn.Module, memo: Any = None, prefix: str = "", *_: Any, **__: Any) -> Any:
        yield prefix, module

    with contextlib.ExitStack() as undo:
        for each in list(model.modules()):
            if isinstance(each, QuantizedEmbedding) and isinstance(each.table, QuantizedLinear):
                vars(each)["named_modules"] = functools.partial(alone, each)
                undo.callback(vars(each).pop, "named_modules")
        yield


def _inject_adapter(method: Any, tuner: Any, model: Any, *args: Any, **kwargs: Any) -> Any:
    with _tables_hidden(model):
        result = method(tuner, model, *args, **kwargs)
    for each in model.modules():
        _note_transposed(each)
    return result


def _update_saved(method: Any, wrapper: Any, name: str, *args: Any, **kwargs: Any) -> Any:
    """Codes cannot learn, so the copy that PEFT trains and saves gets their floats."""
    result = method(wrapper, name, *args, **kwargs)
    saved = wrapper.modules_to_save
    for each in saved[name].modules():
        vars(each).pop("named_modules", None)  # if it was copied while its table was hidden
    if has_codes(saved[name]):
        saved[name] = dequantized(saved[name]).requires_grad_(name in wrapper.active_adapters)
    return result


def _wrap(module: str, kind: str, method: str, wrapper: Wrapper) -> None:
    def extend(imported: Any) -> None:
        own = getattr(getattr(imported, kind, None), method, None)
        if own is not None:
            wrapped = functools.wraps(own)(lambda *args, **kwargs: wrapper(own, *args, **kwargs))
            setattr(getattr(imported, kind), method, wrapped)

    when_imported(module, extend)


def join() -> None:
    _wrap("peft.tuners.lora.layer", "LoraLayer", "update_layer", _update_layer)
    _wrap("peft.tuners.tuners_utils", "BaseTuner", "inject_adapter", _inject_adapter)
    _wrap("peft.utils.other", "ModulesToSaveWrapper", "update", _update_saved)
