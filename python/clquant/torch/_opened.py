"""What the modules share that stand in for convolutions, attention, experts and embeddings.

Such a module is *opened*: it is the float module, of a subclass of its class, with each weight as a
linear child. Whatever calibrates, replaces, trains or saves linear modules then serves it too.
"""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, TypeVar

import torch
from torch import nn
from torch.nn.utils.parametrize import is_parametrized, type_before_parametrizations

from clquant.torch._floats import evaluating
from clquant.torch._module import QuantizedLinear
from clquant.torch._rows import all_rows
from clquant.torch._stand_ins import Weight, read_only, refuse_write
from clquant.torch._stored import Form

Self = TypeVar("Self", bound="Opened")
Part = Callable[[nn.Module, str], Any]
"""It gives a layer's "weight" or "bias" as floats, or None."""
_BOUND_TO_THE_ORIGINAL = ("forward", "_compiled_call_impl")


def tensor_of(module: nn.Module, name: str) -> Any:
    """A parameter itself, or what a parametrization makes of it in eval mode."""
    with evaluating(module):
        tensor: Any = getattr(module, name, None)
    if is_parametrized(module, name):
        sources = module.get_submodule(f"parametrizations.{name}").parameters()
        return nn.Parameter(tensor, any(each.requires_grad for each in sources))
    return tensor


def linear_of(weight: torch.Tensor, bias: torch.Tensor | None = None) -> nn.Linear:
    """With these very tensors, so that what was tied can still be seen to be."""
    linear = nn.Linear(1, 1, device="meta")
    linear.out_features, linear.in_features = weight.shape
    for name, each in (("weight", weight), ("bias", bias)):
        if each is not None and not isinstance(each, nn.Parameter):
            each = nn.Parameter(each, each.requires_grad)
        linear.register_parameter(name, each)
    return linear


def parts_of(layers: Iterable[nn.Module], part: Part) -> tuple[list[torch.Tensor], ...]:
    """Their weights, and their biases if they have any."""
    both = [(part(layer, "weight"), part(layer, "bias")) for layer in layers]
    return [weight for weight, _ in both], [bias for _, bias in both if bias is not None]


def _form_of(layer: nn.Module, key: str) -> torch.Tensor | None:
    tensor = getattr(layer, key)
    return None if tensor is None else torch.empty(tensor.shape, device="meta")


def _share_attributes(made: nn.Module, module: nn.Module, left_out: Sequence[str]) -> None:
    for key, each in vars(module).items():
        if key not in (*_BOUND_TO_THE_ORIGINAL, *left_out):
            vars(made)[key] = copy.copy(each) if isinstance(each, dict | set) else each


@functools.cache
def _class_for(mixin: Any, original: Any) -> type[Any]:
    """A subclass's own `forward` comes first, and its `super().forward` is the mixin's."""
    stock = next((each for each in mixin._stock if issubclass(original, each)), original)
    bases = (mixin, original) if stock is original else (original, _class_for(mixin, stock))
    members = {"__module__": mixin.__module__, "_made_of": (mixin, original)}
    return type(f"Quantized{original.__name__}", bases, members)


class Opened(nn.Module):
    _kind: ClassVar[str]
    """As `kinds` names it."""
    _stock: ClassVar[tuple[type[nn.Module], ...]] = ()
    """The classes whose `forward` it has in the place of theirs."""
    _tensors: ClassVar[tuple[str, ...]]
    """The float module's, which its children take over."""
    _made_of: ClassVar[tuple[type[Opened], type[nn.Module]]]
    _name: str

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        raise TypeError(f'quantize_model makes such modules, with kinds=["{self._kind}"]')

    @classmethod
    def _takes(cls, module: nn.Module) -> bool:
        return isinstance(module, cls._stock)

    @classmethod
    def _obstacle(cls, module: Any) -> str | None:
        return None

    @classmethod
    def _blank(cls: Any, original: Any) -> Any:
        """Saved models name this method."""
        return object.__new__(_class_for(cls, original))

    @classmethod
    def _of(cls: type[Self], module: nn.Module, name: str, wanted: Sequence[str] = ()) -> Self:
        """It shares all else with `module`. `wanted` are any children that a checkpoint names."""
        made: Self = cls._blank(type_before_parametrizations(module))
        _share_attributes(made, module, cls._tensors)
        for key in cls._tensors:
            made._parameters.pop(key, None)
            made._buffers.pop(key, None)
        made._modules.pop("parametrizations", None)
        made._load_state_dict_pre_hooks.clear()  # as weight_norm's, for keys that are gone
        made._name = name
        # transformers would draw the weights that it has given up. But while it loads a model it
        # must still fill any other tensor, such as the scale of Gemma's embedding.
        if all(each is None for each in (made._parameters | made._buffers).values()):
            vars(made)["_is_hf_initialized"] = True
        with torch.inference_mode(False), torch.enable_grad():  # parts keep `requires_grad`
            made._open(module, wanted)
        for key, child in made._modules.items():
            if child is not None and key not in module._modules:
                child.train(module.training)
        return made

    def _open(self, module: Any, wanted: Sequence[str]) -> None:
        raise NotImplementedError

    def _joined(self, part: Part) -> dict[str, torch.Tensor | None]:
        """The inverse of `_open`: the float module's tensors, from those of its children."""
        raise NotImplementedError

    def _closed(self, tensors: Mapping[str, torch.Tensor | None]) -> nn.Module:
        """A module of the float class that has these tensors, and shares all else."""
        module: nn.Module = object.__new__(self._made_of[1])
        _share_attributes(module, self, ["_name"])
        layers = set(self._layers())
        for key, child in self._modules.items():
            if child is not None and not layers.isdisjoint(child.modules()):
                del module._modules[key]
        for key, each in tensors.items():
            module.register_parameter(key, None if each is None else nn.Parameter(each))
        return module

    def _load_from_state_dict(self, state: dict[str, Any], prefix: str, *others: Any) -> None:
        """It also takes the float module's keys, which `save_pretrained` gives a trainable one."""
        if any(prefix + key in state for key in self._tensors):
            # What the state lacks, as one shard may, stays on the meta device and is left out.
            forms = self._joined(_form_of).items()
            floats = self._closed({key: state.pop(prefix + key, each) for key, each in forms})
            children = [f"{key}." for key in self._modules]
            twin = self._made_of[0]._of(floats, self._name, children)
            for key in twin._modules.keys() - floats._modules.keys():
                own = twin.get_submodule(key).state_dict(prefix=f"{prefix}{key}.")
                state |= {name: each for name, each in own.items() if not each.is_meta}
        super()._load_from_state_dict(state, prefix, *others)

    def _layers(self) -> list[nn.Module]:
        """The children that hold its weights."""
        raise NotImplementedError

    def _only_reads(self) -> bool:
        """Whether it reads its layers' rows, and never calls them."""
        return False

    def __setattr__(self, name: str, value: Any) -> None:
        if name in self._tensors:
            refuse_write(self._name)
        super().__setattr__(name, value)

    def __reduce_ex__(self, protocol: Any) -> Any:
        mixin, original = self._made_of
        return mixin._blank, (original,), self.__getstate__()  # type: ignore[no-untyped-call]

    def _joined_weight(
        self,
        layers: Sequence[Any],
        join: Callable[[list[torch.Tensor]], torch.Tensor],
        shape: Iterable[int],
        kind: type[Weight] = Weight,
    ) -> torch.Tensor:
        """The float module's weight, as `QuantizedLinear.weight` shows one."""
        like = next((e._like_weight for e in layers if isinstance(e, QuantizedLinear)), None)
        if like is not None and like.is_meta:
            return like.expand(tuple(shape))
        if torch.compiler.is_compiling():  # which drops all this if only the type is read
            return join([all_rows(each) for each in layers])
        if like is None:
            return read_only(join([all_rows(each) for each in layers]), self._name)
        form = Form(like.dtype, tuple(shape))
        weight = kind.of(form, like.device, lambda: join([all_rows(each) for each in layers]))
        weight._layer_name = self._name
        return weight

    def _joined_bias(self, layers: Sequence[Any]) -> torch.Tensor | None:
        if len(layers) == 1 or layers[0].bias is None:
            bias: torch.Tensor | None = layers[0].bias
            return bias
        joined = torch.cat([each.bias for each in layers])
        return joined if torch.compiler.is_compiling() else read_only(joined, self._name)
