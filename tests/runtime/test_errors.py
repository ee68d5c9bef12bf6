"""Bad input gets one error from an operator, its reference and `validate`, and harms nothing."""

import inspect

import clquant as clq
import numpy as np
import pytest

from tests.support import read_only

A, B = np.ones((2, 3), np.int8), np.ones((3, 4), np.uint8)
X = np.ones((2, 3), np.float32)

BAD_CALLS = [
    ("matmul", (X, B), {}, TypeError, "a must be int8, uint8 or int16, not float32.*clq.quantize"),
    ("matmul", (A, [[1]] * 3), {}, TypeError, "b must be int8, uint8 or int16, not int64"),
    ("matmul", (A, None), {}, TypeError, "b must hold plain integers or floats"),
    ("matmul", (A, B.T), {}, ValueError, r"3 columns but b has 4 rows.*\(4, 3\): did you mean b.T"),
    ("matmul", (np.int8(1), B), {}, ValueError, "a must have shape"),
    ("matmul", (np.stack([A] * 2), np.stack([B] * 3)), {}, ValueError, "do not broadcast"),
    ("matmul", (A, B), {"a_zero_point": 128}, ValueError, "a_zero_point must be from -128 to 127"),
    ("matmul", (A, B), {"b_zero_point": -1}, ValueError, "b_zero_point must be from 0 to 255"),
    ("matmul", (A, B), {"a_zero_point": 0.5}, ValueError, "whole numbers"),
    ("matmul", (A, B), {"a_zero_point": "1"}, TypeError, "a_zero_point must be a number"),
    ("matmul", (A, B), {"a_zero_point": [1, 2, 3]}, ValueError, r"one per row, with shape \(2,\)"),
    ("matmul", (A, B), {"b_zero_point": [1, 2]}, ValueError, "one per column"),
    ("matmul", (A, B), {"bias": [1, 2]}, ValueError, "bias must be"),
    ("matmul", (A, B), {"bias": 2**70}, OverflowError, "bias must be from"),
    ("matmul", (A, B), {"output": "int8"}, TypeError, "clq.Requantize"),
    ("matmul", (A, B), {"output": clq.Requantize([1, 2])}, ValueError, "scale must be"),
    ("matmul", (A, B), {"output": clq.Dequantize(1, row_scale=X)}, ValueError, "row_scale"),
    ("matmul", (A, B), {"accumulator": 32}, TypeError, "clq.Accumulator"),
    ("matmul", (A, B), {"variant": "-Dfast"}, ValueError, "variant must be .* or portable"),
    ("matmul", (A, B), {"variant": 3}, TypeError, "variant must be a name"),
    ("matmul", (A, B), {"out": np.zeros((2, 4))}, TypeError, "result's type, int32, not float64"),
    ("matmul", (A, B), {"out": np.zeros(8, np.int32)}, ValueError, r"shape, \(2, 4\)"),
    ("matmul", (A, B), {"out": [[0] * 4] * 2}, TypeError, "out must be a NumPy array"),
    ("matmul", (A, B), {"out": read_only(np.zeros((2, 4), np.int32))}, ValueError, "read-only"),
    ("matmul", (np.broadcast_to(A[0], (2**31, 3)), B), {}, ValueError, "limited to"),
    ("row_sums", (A,), {"k": 4}, ValueError, "k must be from 0 to 3"),
    ("row_sums", (A,), {"k": 1.5}, TypeError, "k must be an integer"),
    ("row_sums", (A,), {"scalar": 2**31}, ValueError, "scalar must fit int32"),
    ("row_sums", (A,), {"scalar": 2**64}, ValueError, "scalar is out of range"),
    ("column_sums", (A[0],), {}, ValueError, "b must have shape"),
    ("scale_factor", (A,), {}, TypeError, "x must be float32"),
    ("scale_factor", (1.0,), {}, ValueError, "x must have shape"),
    ("quantize", (X, 0), {}, ValueError, "positive and finite"),
    ("quantize", (X, [1, np.nan]), {"axis": 0}, ValueError, "holds nan"),
    ("quantize", (X, 1e-60), {}, ValueError, "in float32"),
    ("quantize", (X, [1, 2]), {}, ValueError, "needs axis"),
    ("quantize", (X, [1, 2]), {"axis": 1}, ValueError, r"with shape \(3,\)"),
    ("quantize", (X, X), {"axis": 1, "group_size": 2}, ValueError, r"per group.*\(2, 2\)"),
    ("quantize", (X, 1), {"group_size": 2}, ValueError, "needs the axis"),
    ("quantize", (X, 1), {"axis": 0, "group_size": 0}, ValueError, "1 or more"),
    ("quantize", (X, 1), {"axis": 2}, ValueError, "axis 2 is out of range"),
    ("quantize", (X, 1, 8), {"bits": 4}, ValueError, "from -8 to 7"),
    ("quantize", (X, 1), {"bits": 9}, ValueError, "bits must be from 2 to 8"),
    ("quantize", (X, 1), {"clamp": (5, 4)}, ValueError, "leaves none"),
    ("quantize", (X, 1), {"clamp": 5}, ValueError, "pair"),
    ("quantize", (X, 1), {"rounding": "nearest"}, ValueError, "half_even, .* not 'nearest'"),
    ("quantize", (X, 1), {"dtype": np.float32}, TypeError, "dtype must be int8"),
    ("dequantize", (X, 1), {}, TypeError, "q must be int8"),
    ("dequantize", (A, -1), {}, ValueError, "negative"),
    ("dequantize", (A, 1), {"dtype": np.float64}, TypeError, "dtype must be float32"),
    ("choose_params", (X,), {"bits": 1}, ValueError, "bits"),
    ("quantize_bias", ([1, 2], [1, 2, 3]), {}, ValueError, "broadcast"),
    ("quantize_bias", (np.nan, 1), {}, ValueError, "bias"),
    ("quantize_bias", (1, 0), {}, ValueError, "positive"),
    ("requantize", (A, clq.Requantize(1)), {}, TypeError, "acc must be int32"),
    ("requantize", ([1], None), {}, TypeError, "stage must be"),
    ("accumulate_biases", (X, [1, 2]), {}, ValueError, "one per column"),
    ("accumulate_biases", (np.ones(2), [1, 2]), {}, TypeError, "float32 or float16"),
    ("accumulate_biases", ([1.0], [1]), {}, TypeError, "accum must be a NumPy array"),
    ("fully_connected_hybrid", (X, A.T, 1), {}, ValueError, "transposed"),
    ("fully_connected_hybrid", (X, B.T, 1), {}, TypeError, "weights must be int8"),
    ("fully_connected_hybrid", (X, A[0], 1), {}, ValueError, r"\[out, in\]"),
    ("fully_connected_hybrid", (X, A, 1, [1, 2, 3]), {}, ValueError, "bias must be"),
    ("fully_connected_hybrid", (X, A, 1), {"match": "onnx"}, ValueError, "one or tflite"),
]


@pytest.mark.parametrize(("name", "args", "kwargs", "error", "message"), BAD_CALLS)
def test_bad_calls(name, args, kwargs, error, message):
    for function in (
        getattr(clq, name),
        getattr(clq.reference, name),
        lambda *a, **k: clq.validate(name, *a, **k),
    ):
        with pytest.raises(error, match=f"^{name}: .*{message}"):
            function(*args, **kwargs)
    assert clq.row_sums(A).tolist() == [3, 3]


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: clq.Requantize(), ValueError, "either scale"),
        (lambda: clq.Requantize(1, shift=1), ValueError, "either scale"),
        (lambda: clq.Requantize(2.0**30), ValueError, "shift of 30"),
        (lambda: clq.Requantize(0), ValueError, "positive"),
        (lambda: clq.Requantize(multiplier=1, shift=31), ValueError, "-31 to 30"),
        (lambda: clq.Requantize(1, zero_point=200), ValueError, "zero_point"),
        (lambda: clq.Requantize(1, zero_point=[1, 2]), ValueError, "scalar"),
        (lambda: clq.Requantize(1, rounding="floor"), ValueError, "double_up"),
        (lambda: clq.Requantize(1, dtype=np.int32), TypeError, "int16"),
        (lambda: clq.Dequantize(1, activation="swoosh"), ValueError, "hard_swish"),
        (lambda: clq.Dequantize(1, activation="bounded_relu"), ValueError, "needs a"),
        (lambda: clq.Activation("relu", 1), ValueError, "no parameter a"),
        (lambda: clq.Activation("lu_bounded_relu", 0, 6), ValueError, "top"),
        (lambda: clq.Accumulator(4), ValueError, "from 8 to 64"),
        (lambda: clq.row_sums(clq.pack(A)), TypeError, "packed"),
        (lambda: clq.row_sums(clq.Spec((2, 3), np.int8)), TypeError, "validate"),
        (lambda: clq.pack(X), TypeError, "b must be int8"),
        (lambda: clq.pack(A, variant=1), TypeError, "variant must be a name"),
        (lambda: clq.variants(np.matmul), ValueError, "operators"),
        (lambda: clq.configure(clq.row_sums, A, out=np.zeros(2, np.int32)), TypeError, "to_device"),
    ],
)
def test_bad_values(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize("ops", [clq, clq.reference])
@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda ops: ops.Linear(A), TypeError, "weight must be float32"),
        (lambda ops: ops.Linear(X[0]), ValueError, r"\[out, in\]"),
        (lambda ops: ops.Linear(X * np.inf), ValueError, "finite"),
        (lambda ops: ops.Linear(X, [1, 2, 3]), ValueError, "one per output"),
        (lambda ops: ops.Linear(X, weights="int9"), ValueError, "int9"),
        (lambda ops: ops.Linear(X, group_size=0), ValueError, "group_size must be 1 or more"),
        (lambda ops: ops.Linear(X, input_scale=[1, 2]), ValueError, "scalar"),
        (lambda ops: ops.Linear(X)(X.T), ValueError, "last axis must be 3"),
        (lambda ops: ops.Linear(X)(A), TypeError, "x must be float32"),
    ],
)
def test_bad_layers(ops, make, error, message):
    with pytest.raises(error, match=message):
        make(ops)


def test_an_out_that_repeats_its_elements():
    out = np.lib.stride_tricks.as_strided(np.zeros(1, np.int32), (2,), (0,))
    with pytest.raises(ValueError, match="repeats"):
        clq.row_sums(A, out=out)


def test_a_variant_that_the_device_lacks():
    lacking = "x86_avx2" if "nvidia_dp4a" in clq.variants("matmul") else "nvidia_dp4a"
    with pytest.raises(ValueError, match=f"cannot run the {lacking} variant.*portable"):
        clq.matmul(A, B, variant=lacking)


def test_arrays_of_two_contexts():
    with clq.Context(launcher="opencl"):
        elsewhere = clq.to_device(B), clq.pack(B), clq.empty((2, 4), np.int32)
    for b, out in [(elsewhere[0], None), (elsewhere[1], None), (B, elsewhere[2])]:
        with pytest.raises(ValueError, match="another context"):
            clq.matmul(clq.to_device(A), b, out=out)


def test_validate_describes_results():
    x = clq.Spec((5, 8), "bfloat16")
    assert clq.validate(clq.quantize_rows, x) == (
        clq.Spec((5, 8), np.int8),
        clq.Spec(5, np.float32),
    )
    weights = clq.Spec((3, 8), np.int8)
    assert clq.validate("fully_connected_hybrid", x, weights, clq.Spec(3, np.float64)) == clq.Spec(
        (5, 3), np.float32
    )


@pytest.mark.parametrize(
    ("module", "references"),
    [(clq, clq.reference), (clq.acl, clq.reference.acl)],
    ids=["top", "acl"],
)
def test_references_have_their_operators_parameters(module, references):
    for name in set(references.__all__) - {"acl", "nn"}:
        ours, theirs = (
            inspect.signature(getattr(ops, name)).parameters for ops in (module, references)
        )
        assert ours == theirs, name


@pytest.mark.parametrize("function", [clq.validate, clq.configure, clq.variants])
def test_an_array_in_the_place_of_an_operator(function):
    with pytest.raises(ValueError, match="op must be one of"):
        function(np.ones((2, 2), np.int8))
