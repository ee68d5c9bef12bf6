"""8-bit conv2d on ResNet-50's layers against ONNX Runtime's QLinearConv, from NumPy to NumPy."""

import argparse
import functools
import os
from collections.abc import Callable
from typing import Any

import clquant as clq
import numpy as np
import onnxruntime
from numpy.typing import NDArray
from onnx import TensorProto, helper, numpy_helper
from resnet50 import OUTPUT_ZERO_POINT, X_ZERO_POINT, Layer, layers, report
from timing import Contender, limit_pocl_threads, median_seconds


def qlinear_conv(
    layer: Layer, operands: tuple[NDArray[Any], ...], threads: int, signed: bool
) -> Callable[[], NDArray[Any]]:
    """With the channels last, as it runs a whole network, so that it transposes nothing."""
    x, w, bias, scales = operands
    filters = np.moveaxis(w if signed else w.view(np.uint8) ^ 128, 3, 1)
    constants = {
        "x_scale": np.float32(1),
        "x_zero_point": np.uint8(X_ZERO_POINT),
        "w": filters,
        "w_scale": scales,
        "w_zero_point": np.array(0 if signed else 128, filters.dtype),
        "y_scale": np.float32(1),
        "y_zero_point": np.uint8(OUTPUT_ZERO_POINT),
        "bias": bias,
    }
    geometry = {"strides": [layer.stride] * 2, "pads": [layer.taps // 2] * 4, "channels_last": 1}
    graph = helper.make_graph(
        [
            helper.make_node(
                "QLinearConv", ["x", *constants], ["y"], domain="com.microsoft", **geometry
            )
        ],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.UINT8, x.shape)],
        [helper.make_tensor_value_info("y", TensorProto.UINT8, None)],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("com.microsoft", 1)]
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    session = onnxruntime.InferenceSession(model.SerializeToString(), settings)
    return lambda: session.run(None, {"x": x})[0]


def race(layer: Layer, batch: int, threads: int, blocks: int) -> list[float]:
    x, w, bias, scales = operands = layer.operands(batch)
    options = layer.options(bias, scales)
    ours = functools.partial(clq.conv2d, x, clq.pack(w), **options)
    expected = ours()
    np.testing.assert_array_equal(expected[-1:], clq.reference.conv2d(x[-1:], w, **options))
    theirs = qlinear_conv(layer, operands, threads, signed=True)
    if not np.array_equal(theirs(), expected):  # without VNNI, signed filters saturate
        theirs = qlinear_conv(layer, operands, threads, signed=False)
    np.testing.assert_array_equal(theirs(), expected)
    contenders = [
        Contender("ONNX Runtime", theirs),
        Contender("clquant", functools.partial(ours, out=expected)),
    ]
    return median_seconds(contenders, blocks, 0.05, pause=0.1)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--batch", type=int, default=8)
    parser.add_argument("--threads", type=int, default=os.cpu_count())
    parser.add_argument("--blocks", type=int, default=5, help="timed blocks for each contender")
    options = parser.parse_args()
    limit_pocl_threads(options.threads)
    clq.set_device("cpu")
    print(f"{clq.current_context().device.name}, {options.threads} threads, batch {options.batch}")
    results = {
        each: race(each, options.batch, options.threads, options.blocks) for each in layers()
    }
    report(results, f"ONNX Runtime {onnxruntime.__version__}")


if __name__ == "__main__":
    main()
