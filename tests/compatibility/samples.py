"""One of everything that pickles, and what a user can observe of it. Only public names are used, so
that every release can run this."""

import dataclasses
import inspect
import pickle
from pathlib import Path

import clquant as clq
import numpy as np

X = np.float32([[1, -2, 3, 4, 0.5, -6], [0, 7, -1, 2, 2, 9]])
CODES = (np.arange(48).reshape(2, 2, 2, 6) * 37 % 255 - 127).astype(np.int8)
WEIGHT = CODES.reshape(8, 6)[:4] / np.float32(50)
SUMS = np.int32([[1000, -1500, 7, 255]])
RECIPES = {
    "w8a8": {},
    "w4a8": {"weights": "uint4", "group_size": 4, "symmetric": False, "activation": "relu"},
    "w3a16": {"weights": "int3", "inputs": "float", "smoothing": np.arange(1, 7)},
    "static": {"input_scale": 0.07, "per_tensor": True},
}


def newer_layers(library):
    """From release 0.2.0 on. Each has a file of version 2."""
    codes, scales = np.abs(CODES.reshape(8, 6)[:4]) % 8, WEIGHT[:, :2] * [1, 0]
    recipes = {
        "mxfp4": {"weights": "mxfp4", "inputs": "mxfp4"},
        "nvfp4": {"weights": "nvfp4", "inputs": "nvfp4", "input_scale": 0.004},
        "nf4": {"weights": "nf4", "inputs": "float", "smoothing": np.arange(1, 7)},
        "fp8_block": {"weights": clq.Format("fp8_block", group_rows=3), "inputs": "fp8_block"},
        "table": {"weights": clq.Format([-1, 0, 1], per_tensor=True), "inputs": "nf4"},
        "chip": {"weights": "e2m3", "inputs": "e3m2", "accumulator": clq.TensorCore("b200")},
        "exact": {"weights": "mxfp4", "inputs": "nvfp4", "accumulator": "exact"},
        "register": {"accumulator": clq.Accumulator(14, "saturate")},
        "w4a4": {"weights": clq.Format("int4", full_range=True), "inputs": "int4"},
        "rotated": {"rotation": "hadamard", "smoothing": np.arange(1, 7)},
    }
    layers = {name: library.Linear(WEIGHT, X[0, :4], **each) for name, each in recipes.items()}
    given = {"weights": "uint4", "offsets": WEIGHT[:, 2:4], "permutation": [5, 0, 3, 1, 2, 4]}
    return layers | {
        "signed": library.Linear.from_quantized(codes - 8, scales, weights="int4", group_size=4),
        "offsets": library.Linear.from_quantized(codes, scales, group_size=4, **given),
    }


def _lstm(library):
    def gate(at):
        return library.QLSTM.Gate(
            input_weights=(CODES.reshape(8, 6)[at : at + 4], 0.004),
            recurrent_weights=(CODES.reshape(12, 4)[at : at + 4, :2], 0.004),
            bias=SUMS[0],
        )

    gates = {f"{name}_gate": gate(at) for at, name in enumerate(("input", "forget", "cell"))}
    scales = {"input_scale": 2**-6, "output_scale": 2**-7, "hidden_scale": 2**-7}
    zeros = {"input_zero_point": 3, "output_zero_point": -2, "hidden_zero_point": 1}
    projection = {"projection_weights": (CODES.reshape(12, 4)[:2], 0.01)}
    return library.QLSTM(
        **gates, output_gate=gate(3), **scales, **zeros, **projection, cell_scale=2**-11
    )


def _calibrator(library, **options):
    calibrator = library.Calibrator(**options)
    calibrator.update(X)
    return calibrator


def _build_error():
    error = clq.BuildError("it did not build")
    error.log = "line 1: error"
    return error


def _network(x):
    """A graph's pickle names the core's operators and their arguments, so it calls many."""
    stage = clq.Requantize(0.004, zero_point=3, rounding="half_even")
    image = clq.quantize(x, 0.1, 3).reshape(1, 2, 1, 6)
    padded = clq.nn.pad(image, [(0, 0), (1, 0), (0, 1), (0, 0)], 3)
    filters = np.resize(CODES, (6, 2, 2, 6))
    branch = clq.conv2d(padded, filters, x_zero_point=3, bias=np.arange(6), output=stage)
    joined = clq.nn.add(branch, image, a_scale=0.1, b_scale=0.1, out_scale=0.15, match="xnnpack")
    pooled = clq.nn.max_pool2d(clq.nn.logistic(joined, x_scale=0.05), (2, 1))
    sums = clq.empty((2, 2), np.int32)
    sums[0], sums[1] = 7, clq.matmul(pooled.reshape(6), clq.pack(CODES[0, 0].T))
    return {"sums": sums, "rows": clq.quantize_rows(x), "others": [x.T, None]}


def _onnx_samples():
    from clquant import onnx

    from tests.support.onnx_builder import classifier

    model = onnx.load(classifier(), match="onnxruntime_avx2")
    return {"onnx.FloatNode": model.float_nodes, "onnx.Model": model, "onnx.Tensor": model.inputs}


def values():
    from clquant import tflite

    stage = clq.acl.GEMMLowpOutputStageInfo("quantize_down", 3, 5, 2, output_data_type=np.int8)
    model = tflite.load(Path(__file__).with_name("dense.tflite").read_bytes())
    x = np.zeros(model.inputs[0].shape, model.inputs[0].dtype)
    wrong = {index: each ^ 1 for index, each in model.trace(x).items() if index == 3}
    samples = {
        "TensorCore": clq.TensorCore("h100", promote_every=128),
        "Accumulator": clq.Accumulator(16, "saturate", block=4, block_bits=12),
        "Activation": clq.Activation("lu_bounded_relu", 3, -1),
        "Array": clq.to_device(X).T,
        "BorderSize": clq.BorderSize(1, 2),
        "BuildError": _build_error(),
        "Dequantize": clq.Dequantize([0.5, 1, 2, 3], bias=1.5, activation="relu6"),
        "Dequantize on a device": clq.Dequantize(clq.to_device(X[1, 1:5] ** 2), row_scale=0.5),
        "Device": clq.devices()[0],
        "DeviceError": clq.DeviceError("it failed"),
        "devices": clq.devices(),
        "Explanation": clq.explain([5, -6, 10, -10], np.int8([1, -2, 2, -2]), 0.25),
        "Gate": clq.QLSTM.Gate(
            input_weights=(CODES[0, 0], 0.5), recurrent_weights=(CODES[0, 0], 1)
        ),
        "Graph": clq.capture(_network, X),
        "launches": clq.configure(clq.row_sums, CODES).launches,
        "NoDeviceError": clq.NoDeviceError("there is none"),
        "Packed": clq.pack(CODES[0, 0].T),
        "Packed filters": clq.pack(CODES),
        "Requantize": clq.Requantize(0.05, zero_point=3, rounding="half_even", clamp=(-50, 60)),
        "Requantize by multiplier": clq.Requantize(multiplier=[2**30] * 4, shift=-4),
        "Spec": clq.Spec((2, 3), np.int16),
        "Tuning": clq.tune(clq.matmul, CODES[0, 0], CODES[0, 0].T, variant="portable"),
        "acl.GEMMKernelInfo": clq.acl.GEMMKernelInfo(4, 5, 6, output_stage=stage),
        "reference.QLSTM": _lstm(clq.reference),
        "tflite.Comparison": model.compare(x, wrong),
        "tflite.Model": model,
        "tflite.Tensor": model.tensors,
    }
    samples |= _onnx_samples()
    for prefix, library in (("", clq), ("reference.", clq.reference)):
        samples[f"{prefix}Calibrator"] = _calibrator(library)
        samples[f"{prefix}Calibrator by channel"] = _calibrator(library, axis=1)
        samples[f"{prefix}Calibrator, unused"] = library.Calibrator()
        for name, recipe in RECIPES.items():
            samples[f"{prefix}Linear {name}"] = library.Linear(WEIGHT, X[0, :4], **recipe)
    return samples


def _uses(value):
    """Results that depend on all that the value holds."""
    kind = type(value).__name__
    if isinstance(value, clq.Packed):
        product = clq.conv2d(CODES, value) if value.ndim == 4 else clq.matmul(CODES, value)
        return [value.numpy(), product]
    if kind == "Linear":
        return [value.weights, value.codes, value.scales, value.zero_points, value(X)]
    if kind == "TrainableLinear":
        return [value.freeze().layer(X), value(value.weight.new_tensor(X)).tolist()]
    if kind == "Calibrator":
        value.update(X * 2)
        method = "minmax" if value.range.ndim == 2 else "mse"
        return [value.count, value.range, value.choose_params(method)]
    if kind in ("Requantize", "Dequantize"):
        return clq.requantize(SUMS, value)
    if kind == "Accumulator":
        return clq.matmul(CODES, CODES[0, 0].T, accumulator=value)
    if kind == "QLSTM":
        return value(CODES[0])
    if kind == "Graph":
        return value(X)
    if kind == "Model":
        return value(np.ones(value.inputs[0].shape, value.inputs[0].dtype))
    if kind == "Spec":
        return [value.shape, value.dtype, value == clq.Spec(value.shape, value.dtype)]
    if isinstance(value, Exception):
        return [kind, value.args, vars(value)]
    return None


def observed(value):
    """Lists, dicts, numbers and strings, which need no clquant to unpickle."""
    if isinstance(value, np.ndarray | np.generic | clq.Array):
        return [value.dtype.name, np.asarray(value).tolist()]
    if isinstance(value, dict):
        return {name: observed(each) for name, each in value.items()}
    if isinstance(value, frozenset):
        return sorted(value)
    if isinstance(value, list | tuple):
        return [observed(each) for each in value]
    if isinstance(value, str | int | float | None):
        return value
    if isinstance(value, Path | np.dtype | type):
        return str(value)
    names = [each.name for each in dataclasses.fields(value)] if _is_record(value) else []
    fields = {name: getattr(value, name) for name in names if not name.startswith("_")}
    reported = type(value).__name__ in ("Explanation", "Comparison", "Spec")
    return observed({**fields, "report": repr(value) if reported else None, "uses": _uses(value)})


def _is_record(value):
    return dataclasses.is_dataclass(value) and not inspect.isclass(value)


def pickled(samples):
    """Each value's pickle, with what its own release observed after unpickling it."""
    pickles = {name: pickle.dumps(value, 4) for name, value in samples.items()}
    return {name: (data, observed(pickle.loads(data))) for name, data in pickles.items()}


def tuned_calls():
    """Calls whose winners are kept, which between them name most of the core's options."""
    a, b, image = CODES[0, 0], CODES[0, 0].T, np.float32(CODES)
    stages = (clq.Requantize(0.5, clamp=(0, 9)), clq.Dequantize(0.5, bias=1, activation="relu"))
    yield from ((clq.matmul, (a, b), {"output": stage, "bias": [1, 2]}) for stage in stages)
    yield clq.matmul, (a, clq.pack(b, variant="portable")), {"accumulator": clq.Accumulator(16)}
    yield clq.gemm, (X, X.T), {"activation": "relu"}
    yield clq.conv2d, (CODES, CODES), {"padding": 1, "stride": 2}
    yield clq.conv2d, (image, image), {"padding": 1, "activation": "relu"}
    yield clq.fully_connected_hybrid, (X, a, 0.5), {}
    yield clq.row_sums, (a,), {"k": 3}
    for recipe in RECIPES.values():
        yield clq.Linear(WEIGHT, X[0, :4], **recipe, variant="portable"), (X,), {}
