"""The module that stands in for a linear one."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn, cast

import torch
from torch import nn

import clquant as clq
from clquant.torch import _bias, _gpus, _gradients, _inputs, _loading, _operators, _running, _stored
from clquant.torch._floats import matrix_of, to_numpy, weight_of
from clquant.torch._gpu_layer import GpuLayer, RowCodes
from clquant.torch._layer_rows import decoded
from clquant.torch._stand_ins import StateTensor, Weight, refuse_write
from clquant.torch._state import LayerState
from clquant.torch._stored import RECIPE, Form

_HOST = torch.device("cpu")
_REBUILT = ("_noted", "_graph_weights", "_layout", "_takes_codes", "_reads_input", "_exact_bias")


def take_over(successor: Any, module: nn.Module, name: str) -> None:
    """Starts the module that is to stand in for a linear one."""
    nn.Module.__init__(successor)  # nn.Linear would make a float weight
    # A parent may read what else the module says of itself, such as Conv1D's `nf`.
    for key, value in vars(module).items():
        if isinstance(value, int | float | str) and key[0] != "_" and not hasattr(successor, key):
            setattr(successor, key, value)
    successor._name, successor.training = name, module.training
    successor._transposed = getattr(module, "_transposed", not isinstance(module, nn.Linear))


class QuantizedLinear(nn.Linear):
    """The module that `quantize_model` puts in a linear module's place.

    It saves, loads, copies and moves as other modules do. Its `state_dict` has the tensors of a
    layer's file and a `recipe`. They are buffers, which `.half()` leaves alone, except for `bias`,
    which is a parameter that needs no gradient. A write to any of them takes effect. On an NVIDIA
    GPU it runs on torch's current stream, and does not wait. Gradients pass to its input.

    Parameters
    ----------
    module : torch.nn.Linear or transformers' Conv1D
        The float module, which is not changed.
    name : str
        What messages call it.
    options : dict
        Keywords of `clq.Linear`.

    Attributes
    ----------
    in_features, out_features : int
        The sizes of an input row and an output row.
    bias : torch.nn.Parameter or None
        In the model's float type. The layer adds it as float32.

    Raises
    ------
    TypeError, ValueError
        If `clq.Linear` refuses the weight or the options.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import QuantizedLinear
    >>> module = QuantizedLinear(torch.nn.Linear(8, 3), "head", {"weights": "int4"})
    >>> list(module.state_dict())
    ['codes', 'scales', 'bias', 'recipe']
    >>> module.layer.weights, module.weight.shape
    ('int4', torch.Size([3, 8]))
    """

    __module__ = "clquant.torch"  # the name that saved models hold
    _version = _loading.MODULE_VERSION
    _is_hf_initialized = True  # or transformers would draw a weight, as for any nn.Linear
    bias: nn.Parameter | None  # type: ignore[assignment]
    _name: str
    _transposed: bool
    _like_weight: torch.Tensor
    # On the meta device it has a description and no state.
    _description: dict[str, Any]
    _state: LayerState | None = None
    _stand_ins: dict[str, torch.Tensor | None]
    _packed_bias: bytes | None = None
    _exact_bias: torch.Tensor | None = None  # if `bias` shows it rounded
    # What a graph knows it by: the packed weights on a GPU, and elsewhere a byte.
    _graph_weights: torch.Tensor
    _layout: str
    _takes_codes = _reads_input = False
    _noted: _stored.Layer | None = None
    _wrapper: tuple[_stored.Layer, Any] | None = None

    def __init__(self, module: nn.Module, name: str, options: dict[str, Any]) -> None:
        bias: Any = module.bias
        floats = _gpus.operand_of(matrix_of(module)), None if bias is None else to_numpy(bias)
        self._stand_in_for(module, name, clq.Linear(*floats, **options))

    @classmethod
    def _of(cls, module: nn.Module, name: str, layer: _stored.Layer) -> QuantizedLinear:
        """With a layer that is made already. Only the shapes and types of `module` matter."""
        made = cls.__new__(cls)
        made._stand_in_for(module, name, layer)
        return made

    def _stand_in_for(self, module: nn.Module, name: str, layer: _stored.Layer) -> None:
        take_over(self, module, name)
        weight, bias = weight_of(module), cast(torch.Tensor | None, module.bias)
        self._stored_shape = weight.shape
        self.out_features, self.in_features = layer.out_features, layer.in_features
        # As a buffer, it follows the model's .to() and .half().
        self.register_buffer("_like_weight", weight.new_zeros(()), persistent=False)
        self.register_parameter(
            "bias", None if bias is None else _bias.frozen(bias.detach().clone())
        )
        self._stand_ins = {}
        self._hold(layer)

    @property
    def _label(self) -> str:
        return f"the state of {self._name or 'the layer'}"

    def _hold(self, layer: _stored.Layer) -> LayerState:
        """Makes the buffers and the bias show `layer`."""
        if (layer.out_features, layer.in_features) != (self.out_features, self.in_features):
            raise ValueError(
                f"{self._label} must be for {self.in_features} inputs and {self.out_features} "
                f"outputs, not {layer.in_features} and {layer.out_features}"
            )
        if self._like_weight.is_meta:
            self._like_weight = torch.zeros_like(self._like_weight, device=_HOST)
        if self._state is None:
            return self._show(LayerState(layer, self._like_weight.device, self, self._label))
        self._state.replace(layer, self._like_weight.device)
        return self._show(self._state)

    def _show(self, state: LayerState) -> LayerState:
        stand_ins: dict[str, torch.Tensor | None] = {
            name: StateTensor.lent_by(state, name, form)
            for name, form in _stored.forms_of(state.layer).items()
            if name != "bias"
        }
        for name in self._stand_ins:
            self._buffers.pop(name, None)
        self._buffers.update(stand_ins)
        self._state, self._stand_ins = state, stand_ins
        self._show_bias(state.layer)
        self._note(state.layer)
        return state

    def _show_bias(self, layer: _stored.Layer) -> None:
        if layer.bias is None:
            self.bias = None
        else:
            exact = torch.from_numpy(layer.bias.copy())
            if self.bias is None or self.bias.is_meta or self.bias.shape != exact.shape:
                self.bias = _bias.frozen(exact.to(self._like_weight))
            elif not torch.equal(self.bias.detach().to(exact), exact):
                self.bias.data.copy_(exact)

    def _note(self, layer: _stored.Layer) -> None:
        """Keeps what calls and graphs need of a new layer, in the same tensors where it can."""
        self._noted, self._description = layer, _stored.description_of(layer)
        self._layout = _operators.layout_of(self._description)
        self._takes_codes = isinstance(layer, GpuLayer) and layer._recipe.takes_row_codes
        self._reads_input = _gradients.reads_input(layer._recipe)
        self._packed_bias = _bias.bytes_of(self.bias)
        with torch.inference_mode(False):
            byte = torch.zeros(1, dtype=torch.uint8, device=_HOST)
            self._graph_weights = layer.block if isinstance(layer, GpuLayer) else byte
            self._exact_bias = _bias.exact_of(layer, self.bias, self._exact_bias)
        _operators.note_owner(self._graph_weights, self)

    def _has_values(self) -> bool:
        buffers = [self._buffers.get(name) for name in self._stand_ins]
        return not any(each is not None and each.is_meta for each in buffers)

    def _shown_state(self) -> LayerState | None:
        """The state, unless a buffer has been assigned."""
        buffers = self._buffers
        for name, each in self._stand_ins.items():
            if buffers.get(name) is not each:
                return None
        return self._state

    def _settled(self) -> LayerState:
        """The state, with all that was written or assigned to the buffers and the bias."""
        state, bias = self._shown_state(), self.bias
        if state is None:
            return self._take_buffers()
        if _bias.bytes_of(bias) != self._packed_bias and (bias is None or not bias.is_meta):
            tensors = state.tensors()
            if bias is None or "bias" not in tensors or bias.shape != tensors["bias"].shape:
                return self._take_buffers()
            tensors["bias"].copy_(_bias.widened(bias.detach(), self._exact_bias))
            state.settle()
            self._note(state.layer)
        elif state.settle() or state.layer is not self._noted:
            self._show_bias(state.layer)
            self._note(state.layer)
        return state

    def _take_buffers(self) -> LayerState:
        if not self._has_values():
            raise RuntimeError(
                f"{self._name or 'the layer'} has had no values since it was on the meta device. "
                "Load a state into it"
            )
        tensors = {k: each for k in self._stand_ins if (each := self._buffers.get(k)) is not None}
        if RECIPE not in tensors:
            raise ValueError(f"{self._label} lacks {RECIPE}")
        state = StateTensor.common_state(tensors.values())
        is_own = state is not None and state.owner() is self
        if state and is_own and state is not self._state:  # they were put back
            self._state, self._stand_ins = state, dict(tensors)
            self._note(state.layer)
            self._packed_bias = None if state.layer.bias is None else b""  # not known
            return self._settled()
        description = _stored.description_in(tensors, self._label)
        description["tensors"] = [name for name in description["tensors"] if name != "bias"]
        if self.bias is not None:
            description["tensors"].append("bias")
            tensors["bias"] = _bias.widened(self.bias, self._exact_bias)
        layer = _stored.layer_from(description, tensors, self._label, self._last_layer())
        # The old buffers keep the old state, since torch.func.functional_call puts them back.
        self._state = None
        return self._hold(layer)

    def _last_layer(self) -> _stored.Layer | None:
        return self._state.layer if self._state else None

    @property
    def layer(self) -> clq.Linear:
        """The `clq.Linear` that it runs now. A change of state makes a new one.

        Assign another of the same shape, or a function that wraps this one until the state changes.
        On a GPU it is a copy, which takes memory there for as long as you keep it.
        """
        layer = self._settled().layer
        if self._wrapper and self._wrapper[0] is layer:
            return cast(clq.Linear, self._wrapper[1])
        return layer.lasting_copy() if isinstance(layer, GpuLayer) else cast(clq.Linear, layer)

    @layer.setter
    def layer(self, layer: Any) -> None:
        if isinstance(layer, _stored.Layer):
            self._wrapper = None
            self._hold(layer)
        else:
            self._wrapper = self._settled().layer, layer

    @property
    def weight(self) -> torch.Tensor:  # type: ignore[override]
        """The quantized weight as floats, in the layout of the module that this replaced.

        Its shape and type cost nothing. Reading its values warns, and writing to them raises.
        """
        form = Form(self._like_weight.dtype, self._stored_shape)
        if self._like_weight.is_meta:
            return self._like_weight.expand(form.shape)
        weight = Weight.of(form, self._like_weight.device, self._dequantized)
        weight._layer_name = self._name
        return weight

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "weight":
            refuse_write(self._name)
        super().__setattr__(name, value)

    def _matrix(self) -> torch.Tensor:
        """The `[out, in]` float32 weight that the codes stand for, as x itself meets it."""
        layer = self._settled().layer
        return _inputs.pulled_back(decoded(layer, torch.float32), layer._recipe)

    def _dequantized(self) -> torch.Tensor:
        matrix = self._matrix()
        return (matrix.T if self._transposed else matrix).to(self._like_weight).contiguous()

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Run the layer on each row of `input`.

        Parameters
        ----------
        input : torch.Tensor
            Floats of any type, `[..., in_features]`, on any device. It may be nested.

        Returns
        -------
        torch.Tensor
            `[..., out_features]`, with the type and device of `input`, under autocast too.

        Raises
        ------
        TypeError
            If `input` does not hold floats.
        ValueError
            If its rows have another length, or invalid values were written to the state.
        RuntimeError
            If the module is being exported to ONNX, has no values since it was on the meta device,
            or might overflow and is being captured by a CUDA graph.

        Examples
        --------
        >>> import torch
        >>> from clquant.torch import quantize_model
        >>> quantize_model(torch.nn.Linear(8, 3))(torch.ones(5, 8, dtype=torch.float16)).dtype
        torch.float16
        """
        if not torch.compiler.is_compiling() and _running.is_unobserved(input, bias := self.bias):
            return self._compute(input, bias)
        return _running.by_rows(input, self._observed, self._name)

    def _compute(
        self, x: torch.Tensor, bias: torch.Tensor | None, codes: RowCodes | None = None
    ) -> torch.Tensor:
        """`bias` is its own. A GPU reads it in each call, as a look for writes would wait."""
        if torch.compiler.is_dynamo_compiling():  # it also takes up the callees of what it skips
            return _running.undisturbed(self.forward)(x)
        state, layer = self._shown_state(), self._noted
        if (
            type(layer) is not GpuLayer
            or state is None
            or state.layer is not layer
            or state.has_writes()
            or self._wrapper
        ):
            layer, bias = self._settled().layer, self.bias
            if self._wrapper and self._wrapper[0] is layer:
                return _running.through_host(self._wrapper[1], x, self.in_features, self._name)
            self._wrapper = None
            if not isinstance(layer, GpuLayer):
                _gpus.warn_if_left_behind(self._like_weight.device, x.device)
                return _running.through_host(layer, x, self.in_features, self._name)
        floats = None if bias is None else _bias.widened(bias, self._exact_bias)
        return layer.run(x, floats, self._name, codes)

    def _compute_with(
        self, x: torch.Tensor, bias: torch.Tensor | None, codes: RowCodes | None
    ) -> torch.Tensor:
        """For a graph, which may have been given another bias."""
        own = self.bias
        if bias is own or (bias is not None and own is not None and bias.is_set_to(own)):
            return self._compute(x, own, codes)
        floats = None if bias is None else _bias.widened(bias, self._exact_bias)
        return _running.with_bias(self._settled().layer, x, floats, self._name)

    def _layer_for(self, matrix: torch.Tensor | None = None) -> _stored.Layer:
        """That of the last call. To settle the state would wait for a GPU."""
        return self._noted or self._settled().layer

    def _observed(self, x: torch.Tensor) -> torch.Tensor:
        shape = [self.out_features, self.in_features]
        if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
            return self._in_graph(x, shape)
        if x.is_meta:
            return _operators.empty_result(x, shape, self._name)
        bias = self.bias
        target = _running.Target(
            self._name, lambda rows: self._compute(rows, bias), self._layer_for
        )
        return _running.observed(x, None, bias, target)

    def _in_graph(self, x: torch.Tensor, shape: list[int]) -> torch.Tensor:
        _stored.check_input(x, self.in_features, self._name)
        tensors = [self._buffers[name] for name in sorted(self._stand_ins)]
        hollow = [isinstance(each, StateTensor) for each in tensors]
        # To torch 2.11's Dynamo, is_exporting() is always true.
        is_exporting = torch.compiler._is_exporting_flag
        if all(hollow) and not is_exporting:
            traits = self._takes_codes, self._reads_input
            return _operators.linear(x, self._graph_weights, self.bias, shape, *traits)
        if any(hollow) and torch.compiler.is_dynamo_compiling():  # which cannot pass them on
            if is_exporting:
                raise RuntimeError("export a quantized model with strict=False")
            return _running.undisturbed(self.forward)(x)
        given = tensors, self.bias, self._exact_bias
        return _operators.stored_linear(x, *given, shape, self._layout)

    def __prepare_scriptable__(self) -> NoReturn:
        _running.refuse_graph(self._name)

    def extra_repr(self) -> str:
        return repr(self._last_layer() or self._description[RECIPE])

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> QuantizedLinear:
        """`.to()` and its like move the layer, and cast all but its state."""
        state = self._settled() if self._has_values() else None
        bias_type = None if self.bias is None else self.bias.dtype
        buffers = {name: self._buffers[name] for name in self._stand_ins}
        self._buffers.update(dict.fromkeys(buffers))
        try:
            super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        finally:
            self._buffers.update(buffers)
        if state and self._like_weight.is_meta:
            for name, form in _stored.forms_of(state.layer).items():
                if name in buffers:
                    self._buffers[name] = torch.empty(form.shape, dtype=form.dtype, device="meta")
            self._state = self._noted = self._wrapper = self._packed_bias = self._exact_bias = None
            self._stand_ins, self._graph_weights = dict.fromkeys(buffers), self._like_weight
        elif state and self._like_weight.device != state.device:
            self._hold(state.layer)
        elif state and self.bias is not None and self.bias.dtype != bias_type:
            self._show_bias(state.layer)
            self._note(state.layer)
        return self

    def _save_to_state_dict(self, destination: Any, prefix: str, keep_vars: bool) -> None:
        if self._has_values():
            state = self._settled()
            if not keep_vars:
                destination.update({prefix + k: each for k, each in state.tensors().items()})
                return
        super()._save_to_state_dict(destination, prefix, keep_vars)

    def _load_from_state_dict(
        self,
        state_dict: dict[str, Any],
        prefix: str,
        local_metadata: dict[str, Any],
        strict: bool,
        missing_keys: list[str],
        unexpected_keys: list[str],
        error_msgs: list[str],
    ) -> None:
        """A layer loads whole or not at all, and copies the values whatever `assign` says."""
        lists = missing_keys, unexpected_keys, error_msgs
        for hook in self._load_state_dict_pre_hooks.values():
            hook(state_dict, prefix, local_metadata, strict, *lists)
        given = {k.removeprefix(prefix): v for k, v in state_dict.items() if k.startswith(prefix)}
        names = [*self._description["tensors"], RECIPE]
        known = {*names, "weight"}  # the files of save_pretrained have a note in its place
        unexpected_keys += [
            prefix + key
            for key in given
            if key not in known and key.partition(".")[0] not in self._modules
        ]
        if known.isdisjoint(given):
            keys = [prefix + name for name in names]
            _loading.note_absent(keys, local_metadata.get("version"), missing_keys)
            return
        if given.keys() == {"bias"} and _loading.is_for_peft(prefix):
            missing_keys += [prefix + name for name in names if name != "bias"]
            given = self.state_dict() | {"bias": given["bias"].float()}
        _loading.note_present(missing_keys)
        label = f"the state of {prefix.removesuffix('.') or 'the layer'}"
        try:
            if self._like_weight.is_meta and isinstance(codes := given.get("codes"), torch.Tensor):
                self._like_weight = torch.zeros_like(self._like_weight, device=codes.device)
            with _gpus.using(self._like_weight.device):
                layer = _loading.checked_layer(self._description, given, label, self._last_layer())
            self._hold(layer)
        except ValueError as error:
            error_msgs.append(str(error))

    def __getstate__(self) -> dict[str, Any]:
        layer = self._settled().layer if self._has_values() else None
        contents: dict[str, Any] = super().__getstate__()  # type: ignore[no-untyped-call]
        if layer is None:
            return contents
        buffers = {k: each for k, each in self._buffers.items() if k not in self._stand_ins}
        kept = {k: each for k, each in contents.items() if k not in _REBUILT}
        return kept | {"layer": layer, "_buffers": buffers, "_state": None, "_stand_ins": {}}

    def __setstate__(self, contents: dict[str, Any]) -> None:
        super().__setstate__({"_stand_ins": {}, **contents})  # type: ignore[no-untyped-call]
        if "bias" in self._buffers:  # as release 0.1.0 had it
            bias = self._buffers.pop("bias")
            self._non_persistent_buffers_set.discard("bias")
            self.register_parameter("bias", None if bias is None else _bias.frozen(bias))
        if "layer" in contents:
            self._hold(vars(self).pop("layer"))
