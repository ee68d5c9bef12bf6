"""Runs a torch model's linear layers on clquant. Needs the `torch` extra.

Importing it also lets transformers' `save_pretrained` and `from_pretrained` handle such models. It
does not import transformers, which may be imported before it, after it or never.
"""

from clquant._base import _extras

_extras.require("torch", "torch", "clquant.torch")

from clquant.torch import _peft, _sharing, _transformers  # noqa: E402
from clquant.torch._attention import QuantizedAttention  # noqa: E402
from clquant.torch._cache import quantized_cache  # noqa: E402
from clquant.torch._convolution import QuantizedConv  # noqa: E402
from clquant.torch._effects import LayerEffect, LayerEffects, layer_effects  # noqa: E402
from clquant.torch._embedding import QuantizedEmbedding  # noqa: E402
from clquant.torch._errors import LayerError, LayerErrors, layer_errors  # noqa: E402
from clquant.torch._experts import QuantizedExperts  # noqa: E402
from clquant.torch._freezing import freeze  # noqa: E402
from clquant.torch._load import load  # noqa: E402
from clquant.torch._module import QuantizedLinear  # noqa: E402
from clquant.torch._overflows import LayerOverflow, LayerOverflows, layer_overflows  # noqa: E402
from clquant.torch._quantize import quantize_model  # noqa: E402
from clquant.torch._save import save  # noqa: E402
from clquant.torch._summary import ModuleSummary, Summary, summary  # noqa: E402
from clquant.torch._trainable import TrainableLinear  # noqa: E402

_peft.join()
_sharing.join()
_transformers.join()

__all__ = [
    "LayerEffect",
    "LayerEffects",
    "LayerError",
    "LayerErrors",
    "LayerOverflow",
    "LayerOverflows",
    "ModuleSummary",
    "QuantizedAttention",
    "QuantizedConv",
    "QuantizedEmbedding",
    "QuantizedExperts",
    "QuantizedLinear",
    "Summary",
    "TrainableLinear",
    "freeze",
    "layer_effects",
    "layer_errors",
    "layer_overflows",
    "load",
    "quantize_model",
    "quantized_cache",
    "save",
    "summary",
]
