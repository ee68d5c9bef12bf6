"""The module that keeps a float weight for training, and runs the quantized layer made of it."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import nn

import clquant as clq
from clquant.torch import _gpu_layer, _gpus, _operators, _running, _stored
from clquant.torch._batches import blamed_on
from clquant.torch._floats import evaluating, to_numpy
from clquant.torch._module import QuantizedLinear, take_over

_CALIBRATED = ("input_scale", "smoothing")  # options that are buffers, so that they are saved


def _parameter(module: nn.Module, name: str) -> nn.Parameter | None:
    """The module's own, unless a parametrization computes it."""
    with evaluating(module):
        tensor = getattr(module, name)
    return tensor if isinstance(tensor, nn.Parameter | None) else nn.Parameter(tensor.clone())


class TrainableLinear(nn.Linear):
    """The module that `quantize_model(..., trainable=True)` puts in a linear module's place.

    Each call quantizes the float weight as it is then, and runs the kernel of a `QuantizedLinear`.
    The backward pass treats all rounding as the identity. See docs/guides/training.md.

    Parameters
    ----------
    module : torch.nn.Linear or transformers' Conv1D
        The float module, whose parameters it shares.
    name : str
        What messages call it.
    options : dict
        Keywords of `clq.Linear`.

    Attributes
    ----------
    in_features, out_features : int
        The sizes of an input row and an output row.
    weight, bias : torch.nn.Parameter
        The floats, in the layout of `module`. The bias may be None.
    input_scale, smoothing : torch.Tensor or None
        Those options, as float32 buffers that `.half()` leaves alone.

    Raises
    ------
    TypeError, ValueError
        If `clq.Linear` refuses the weight or the options.

    Examples
    --------
    >>> import torch
    >>> from clquant.torch import TrainableLinear
    >>> module = TrainableLinear(torch.nn.Linear(8, 3), "head", {"weights": "int3"})
    >>> x = torch.randn(5, 8)
    >>> module(x).square().sum().backward()
    >>> torch.optim.SGD(module.parameters(), lr=0.01).step()
    >>> torch.equal(module.freeze()(x), module(x))
    True
    """

    __module__ = "clquant.torch"  # the name that saved models hold
    _is_hf_initialized = True
    _name: str
    _transposed: bool

    def __init__(self, module: nn.Module, name: str, options: dict[str, Any]) -> None:
        take_over(self, module, name)
        for each in ("weight", "bias"):
            self.register_parameter(each, _parameter(module, each))
        bias = None if self.bias is None else to_numpy(self.bias)
        recipe = clq.Linear(_gpus.operand_of(self._floats()), bias, **options)._recipe
        self.out_features, self.in_features = recipe.shape
        self._summary = recipe.summary()
        self._options = {k: each for k, each in options.items() if k not in _CALIBRATED}
        for key in _CALIBRATED:
            value = getattr(recipe, key)
            held = None if value is None else torch.tensor(value, device=self.weight.device)
            self.register_buffer(key, held)
        self._join_graphs()

    def _join_graphs(self) -> None:
        with torch.inference_mode(False):
            self._graph_key = torch.zeros(1, dtype=torch.uint8, device="cpu")
        _operators.note_owner(self._graph_key, self)

    def _floats(self) -> torch.Tensor:
        """The weight as `[out, in]`."""
        return self.weight.T if self._transposed else self.weight

    def _quantized(self, matrix: torch.Tensor, bias: torch.Tensor | None) -> clq.Linear:
        """Nothing is kept between calls, as fused optimizers and `.data` hide their writes."""
        if _gpus.is_capturing(matrix.device):
            self._refuse("captured by a CUDA graph")
        buffers = {key: each for key in _CALIBRATED if (each := self._buffers[key]) is not None}
        calibrated: dict[str, Any] = {key: to_numpy(each) for key, each in buffers.items()}
        floats = None if bias is None else to_numpy(bias)
        with blamed_on(self._name, "TrainableLinear"):
            return clq.Linear(_gpus.operand_of(matrix), floats, **self._options, **calibrated)

    def _layer_for(self, matrix: torch.Tensor | None) -> _stored.Layer:
        """It has no bias, since a call brings one."""
        assert matrix is not None
        return _gpu_layer.placed(self._quantized(matrix, None), matrix.device)

    def freeze(self) -> QuantizedLinear:
        """Make the `QuantizedLinear` that gives the bits that this module gives now.

        Returns
        -------
        QuantizedLinear
            A new module, with no float weight. This one stays as it is.

        Raises
        ------
        ValueError
            If the weight is not finite.
        """
        return QuantizedLinear._of(self, self._name, self._quantized(self._floats(), self.bias))

    def forward(self, input: torch.Tensor) -> torch.Tensor:
        """Quantize the weight, and run the layer on each row of `input`.

        Parameters
        ----------
        input : torch.Tensor
            Floats of any type, `[..., in_features]`. It may be nested.

        Returns
        -------
        torch.Tensor
            `[..., out_features]`, with the type and device of `input`, under autocast too.

        Raises
        ------
        TypeError
            If `input` does not hold floats.
        ValueError
            If its rows have another length, or the weight is not finite.
        RuntimeError
            If the module is being exported or captured by a CUDA graph. Freeze it for those.

        Examples
        --------
        >>> import torch
        >>> from clquant.torch import quantize_model
        >>> quantize_model(torch.nn.Linear(8, 3), trainable=True)(torch.ones(5, 8)).requires_grad
        True
        """
        return _running.by_rows(input, self._run, self._name)

    def _refuse(self, what: str) -> NoReturn:
        raise RuntimeError(
            f"{self._name or 'this layer'} is trainable, and quantizes its weight in each call, so "
            f"it cannot be {what}. Call clquant.torch.freeze on the model first"
        )

    def _run(self, x: torch.Tensor) -> torch.Tensor:
        _stored.check_input(x, self.in_features, self._name)
        matrix, bias = self._floats(), self.bias
        if torch.compiler._is_exporting_flag:
            self._refuse("exported")
        if torch.compiler.is_compiling() or torch._C._len_torch_dispatch_stack():
            return _operators.trainable_linear(x, self._graph_key, bias, matrix)
        if x.is_meta:
            return _operators.empty_result(x, matrix.shape, self._name)
        return self._run_eagerly(x, matrix, bias)

    def _run_eagerly(
        self, x: torch.Tensor, matrix: torch.Tensor, bias: torch.Tensor | None
    ) -> torch.Tensor:
        if torch.compiler.is_dynamo_compiling():  # it also takes up the callees of what it skips
            return _running.undisturbed(self._run)(x)
        layer, floats = self._layer_for(matrix), None if bias is None else bias.detach().float()
        target = _running.Target(
            self._name, lambda x: _running.with_bias(layer, x, floats, self._name), lambda: layer
        )
        return _running.observed(x, matrix, bias, target)

    def __prepare_scriptable__(self) -> NoReturn:
        _running.refuse_graph(self._name)

    def extra_repr(self) -> str:
        return self._summary

    def _apply(self, fn: Callable[..., Any], recurse: bool = True) -> TrainableLinear:
        """`.to()` and its like move the calibrated values, but do not cast them."""
        before = {key: self._buffers[key] for key in _CALIBRATED}
        super()._apply(fn, recurse)  # type: ignore[no-untyped-call]
        for key, old in before.items():
            new = self._buffers[key]
            if old is not None and new is not None and new.dtype != old.dtype:
                self._buffers[key] = old.to(new.device)
        return self

    def __setstate__(self, contents: dict[str, Any]) -> None:
        super().__setstate__(contents)  # type: ignore[no-untyped-call]
        self._join_graphs()


LAYERS = (QuantizedLinear, TrainableLinear)
