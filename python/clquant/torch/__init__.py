"""Runs a torch model's linear layers on clquant, for inference. Needs the `torch` extra."""

from clquant._base import _extras

_extras.require("torch", "torch", "clquant.torch")

from clquant.torch._errors import LayerError, LayerErrors, layer_errors  # noqa: E402
from clquant.torch._module import QuantizedLinear  # noqa: E402
from clquant.torch._quantize import quantize_model  # noqa: E402

__all__ = ["LayerError", "LayerErrors", "QuantizedLinear", "layer_errors", "quantize_model"]
