"""Runs .tflite models on the device, with the same bits as LiteRT. See docs/guides/tflite.md."""

from clquant._models._compare import Comparison
from clquant._models._graph import Tensor
from clquant._models._model import Model
from clquant.tflite._load import load

__all__ = ["Comparison", "Model", "Tensor", "load"]
