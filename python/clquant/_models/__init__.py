"""The one `Model` that `clquant.tflite` and `clquant.onnx` load. Each gives it a `Dialect`."""
