"""Runs quantized ONNX models on the device, with ONNX Runtime's bits. See docs/guides/onnx.md."""

from clquant._models._compare import Comparison
from clquant._models._graph import FloatNode, Tensor
from clquant._models._model import Model
from clquant.onnx._load import load

__all__ = ["Comparison", "FloatNode", "Model", "Tensor", "load"]
