"""Writes small ONNX models, and runs them in ONNX Runtime."""

import platform

import numpy as np
import pytest
from clquant.onnx import load

from tests.support import assert_same

onnx = pytest.importorskip("onnx")


class Builder:
    """Values are names. Anything else that a node is given becomes an initializer."""

    def __init__(self, seed=0, codes=np.uint8, opset=21):
        self.rng, self.codes, self.opset = np.random.default_rng(seed), np.dtype(codes), opset
        self.nodes, self.initializers, self.declared, self.feeds = [], [], [], {}
        self.weight_types = [np.int8, np.uint8]
        self.bound = 0  # on the error of an output that is not exact

    def pick(self, *choices):
        return choices[self.rng.integers(len(choices))]

    def integers(self, low, high, count=None):
        """From `low` to `high`, both included."""
        return np.asarray(self.rng.integers(low, high + 1, count)).tolist()

    def values(self, shape, dtype=None):
        dtype = np.dtype(dtype or self.codes)
        if dtype.kind == "f":
            return (3 * self.rng.standard_normal(shape)).astype(dtype)
        limits = (0, 1) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        return self.rng.integers(*limits, shape, dtype, endpoint=True)

    def input(self, shape, dtype=None, *, name=None, declared=None):
        """With random values. `declared` is the file's shape, if that leaves sizes open."""
        return self.given(self.values(shape, dtype), name=name, declared=declared)

    def given(self, value, *, name=None, declared=None):
        name = name or f"x{len(self.feeds)}"
        self.feeds[name] = value = np.asarray(value)
        kind = onnx.helper.np_dtype_to_tensor_dtype(value.dtype)
        shape = {None: value.shape, "any": None}.get(declared, declared)
        self.declared.append(onnx.helper.make_tensor_value_info(name, kind, shape))
        return name

    def constant(self, value):
        if isinstance(value, str):
            return value
        self.initializers.append(
            onnx.numpy_helper.from_array(np.asarray(value), f"c{len(self.initializers)}")
        )
        return self.initializers[-1].name

    def __call__(self, operator, *inputs, outputs=None, domain=None, **attributes):
        name = f"{operator}{len(self.nodes)}"
        results = [f"{name}_{at}" for at in range(outputs or 1)]
        if domain is None:
            domain = "" if onnx.defs.has(operator) else "com.microsoft"
        given = {key: value for key, value in attributes.items() if value is not None}
        names = list(map(self.constant, inputs))
        self.nodes.append(
            onnx.helper.make_node(operator, names, results, f"/{name}", domain=domain, **given)
        )
        return results if outputs else results[0]

    def pair(self, scale=0.05, dtype=None):
        """A random scale of about this size, and a zero point."""
        dtype = np.dtype(dtype or self.codes)
        zero_point = self.integers(64, 192) + np.iinfo(dtype).min
        return np.float32(scale * self.rng.uniform(0.5, 2)), dtype.type(zero_point)

    def rounded(self, x, pair=None):
        """Through QuantizeLinear and DequantizeLinear."""
        pair = list(map(self.constant, pair or self.pair()))
        return self("DequantizeLinear", self("QuantizeLinear", x, *pair), *pair)

    def weights(self, shape, axis=None, dtype=np.int8, scale=0.004):
        """Their DequantizeLinear's result, and their scales."""
        count = () if axis is None else shape[axis]
        scales = np.float32(scale * self.rng.uniform(0.5, 2, count))
        zero_points = np.full(count, np.iinfo(dtype).min + 128, dtype)
        codes = self.values(shape, dtype)
        return self("DequantizeLinear", codes, scales, zero_points, axis=axis), scales

    def bias(self, length, scales):
        codes = np.int32(self.integers(-3000, 3000, length))
        return self("DequantizeLinear", codes, np.float32(scales), axis=0)

    def convolution(self, x, x_scale, shape, **attributes):
        weights, scales = self.weights(shape, self.pick(None, 0))
        return self("Conv", x, weights, self.bias(shape[0], x_scale * scales), **attributes)

    def proto(self, *outputs):
        helper = onnx.helper
        results = list(map(helper.make_empty_tensor_value_info, outputs))
        graph = helper.make_graph(self.nodes, "graph", self.declared, results, self.initializers)
        opsets = [helper.make_opsetid("", self.opset), helper.make_opsetid("com.microsoft", 1)]
        return helper.make_model(graph, opset_imports=opsets, ir_version=10)

    def content(self, *outputs):
        return self.proto(*outputs).SerializeToString()


def session(content, entries=(), optimized=None):
    """`optimized` is a path for the graph that it runs."""
    runtime = pytest.importorskip("onnxruntime")
    if platform.machine().lower() not in ("x86_64", "amd64"):
        pytest.skip("ONNX Runtime's kernels for other processors round in other ways")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 4
    options.optimized_model_filepath = str(optimized or "")
    for name, value in dict(entries).items():
        options.add_session_config_entry(name, value)
    return runtime.InferenceSession(content, options)


def classifier(codes=np.uint8):
    """A residual block in the QDQ style, with an open batch. ONNX Runtime leaves Tanh in float."""
    add = Builder(codes=codes)
    images = add.input((2, 3, 8, 8), np.float32, name="images", declared=("batch", 3, 8, 8))
    first, second, third, last = (add.pair(scale) for scale in (0.05, 0.1, 0.1, 0.01))
    x = add.convolution(add.rounded(images, first), first[0], (16, 3, 3, 3), pads=[1] * 4)
    x = add.rounded(x, second)
    branch = add.rounded(add.convolution(x, second[0], (16, 16, 1, 1)))
    x = add.rounded(add("Tanh", add.rounded(add("Add", x, branch), third)), add.pair(0.01))
    x = add.rounded(add("Flatten", add.rounded(add("GlobalAveragePool", x), last)), last)
    weights, scales = add.weights((10, 16), 0)
    logits = add("Gemm", x, weights, add.bias(10, last[0] * scales), transB=1)
    return add.content(add.rounded(logits, add.pair(0.005)))


def assert_as_onnx_runtime(content, feeds, match="onnxruntime", bound=0):
    """The same bits in each exact output, and the others within the bound."""
    model = load(content, match=match)
    expected = session(content, model.runtime_options).run(None, feeds)
    observed = model(feeds) if len(expected) > 1 else (model(feeds),)
    for tensor, ours, theirs in zip(model.outputs, observed, expected, strict=True):
        if tensor.exact:
            assert_same(ours, theirs)
        else:
            assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
            np.testing.assert_allclose(np.float64(ours), theirs, rtol=0, atol=bound)
    return model
