"""Runs .tflite models on the device, with the same bits as LiteRT. See docs/guides/tflite.md."""

from clquant.tflite._compare import Comparison
from clquant.tflite._graph import Tensor
from clquant.tflite._model import Model, load

__all__ = ["Comparison", "Model", "Tensor", "load"]
