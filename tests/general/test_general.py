"""The general operators against NumPy, on a CPU's launches and on a GPU's."""

import contextlib
import math

import clquant as clq
import numpy as np
import pytest
from clquant._ops import general

from tests.support import any_bits, any_layout, assert_same, simulated

INTEGERS = ["int8", "uint8", "int16", "uint16", "int32", "uint32", "int64"]
TYPES = ["bool", *INTEGERS, "float16", "float32"]


@pytest.fixture(params=["own", "gpu"], autouse=True)
def _launches(request):
    with np.errstate(all="ignore"), contextlib.ExitStack() as stack:
        if request.param == "gpu":
            stack.enter_context(simulated("gpu"))
        yield


def values(random, shape, dtype):
    """Half have any bits, and half are small, so that some are equal."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    wild = np.frombuffer(random.bytes(size), dtype).reshape(shape)
    tame = random.integers(-8, 8, shape) / (2 if np.dtype(dtype).kind == "f" else 1)
    if dtype == "bool":
        return tame > 0
    return np.where(
        random.random(shape) < 0.5,
        wild,
        tame.astype(int if dtype[0] != "f" else dtype).astype(dtype),
    )


SHARED = {
    **{name: getattr(np, name) for name in ["add", "subtract", "multiply", "equal", "not_equal"]},
    "less": np.less,
    "less_equal": np.less_equal,
    "minimum": lambda a, b: np.where((a < b) | (a != a), a, b),
    "maximum": lambda a, b: np.where((a > b) | (a != a), a, b),
    "squared_difference": lambda a, b: (a - b) * (a - b),
    "abs": np.abs,
    "negative": np.negative,
}
OF_INTEGERS = {
    **{f"bit_{name}": getattr(np, f"bitwise_{name}") for name in ("and", "or", "xor")},
    "floor_divide": np.floor_divide,
    "floor_modulo": np.mod,
    "divide": lambda a, b: (a - np.fmod(a, b)) // b,
}
OF_FLOATS = {
    **{name: getattr(np, name) for name in ("divide", "floor", "ceil", "sqrt")},
    "round": np.rint,
    "rsqrt": lambda a: 1 / np.sqrt(a),
    "prelu_by_sign": lambda a, b: np.where(np.signbit(a), a * b, a),
    "prelu": lambda a, b: np.where(a < 0, a * b, a),
}
UNARY = {"abs", "negative", "floor", "ceil", "sqrt", "round", "rsqrt"}


@pytest.mark.parametrize("dtype", [*INTEGERS, "float32"])
def test_exact_functions(random, dtype):
    for name, function in (SHARED | (OF_FLOATS if dtype == "float32" else OF_INTEGERS)).items():
        for left, right in [
            ((3, 2, 37), (3, 1, 37)),
            ((5, 1), (21,)),
            ((4500,), ()),
            ((0, 2), (2,)),
        ]:
            a, b = values(random, left, dtype), values(random, right, dtype)
            operands = [a] if name in UNARY else [a, np.where(b == 0, np.ones_like(b), b)]
            laid_out = [any_layout(random, x) if x.ndim else x for x in operands]
            assert_same(general.elementwise(name, *laid_out), function(*operands))


def test_the_floor_of_a_quotient_is_not_that_of_its_rounding(random):
    b = np.float32(random.uniform(-9, 9, 3000))
    a = b * np.float32(random.integers(-1000, 1000, 3000))
    expected = np.float32(np.floor(np.float64(a) / b))
    assert (expected != np.floor(a / b)).any()
    assert_same(general.elementwise("floor_divide", a, b), expected)
    a = np.float32(random.uniform(-1, 1, 3000) * 2**28)
    assert_same(general.elementwise("floor_divide", a, b), np.float32(np.floor(np.float64(a) / b)))


def test_the_devices_library_keeps_to_opencls_bounds(random):
    x = np.float32(random.uniform(-8, 8, 1000))
    cases = {
        "exp": (np.exp, 3, x),
        "expm1": (np.expm1, 3, x),
        "log": (np.log, 3, abs(x)),
        "sin": (np.sin, 4, x),
        "cos": (np.cos, 4, x),
        "tanh": (np.tanh, 5, x),
        "erf": (np.vectorize(math.erf), 16, x),
        "power": (np.power, 16, abs(x), x[::-1]),
        "logistic": (lambda v: 1 / (1 + np.exp(-v)), 12, x),
    }
    assert cases.keys() == general.INEXACT
    for name, (function, ulps, *operands) in cases.items():
        expected = function(*map(np.float64, operands))
        error = abs(general.elementwise(name, *operands) - expected)
        assert np.all(error <= ulps * np.spacing(np.float32(abs(expected)))), name


@pytest.mark.parametrize("source", TYPES)
def test_conversions(random, source):
    x = values(random, (301,), source)
    for target in TYPES:
        expected = x.astype(target)
        if source[0] == "f" and target in INTEGERS:
            low, high = np.iinfo(target).min, np.iinfo(target).max
            whole = [int(max(each, low)) if each <= high else high for each in x.tolist()]
            expected = np.array(whole, target)
        assert_same(general.convert(x, target), expected)


def test_clamps_and_flushing(random):
    for dtype in ("int32", "float32"):
        x = values(random, (99,), dtype)
        observed = general.elementwise("add", x, x, clamp=(-1, 6))
        assert_same(observed, np.clip(x + x, *np.array([-1, 6], dtype)))
    tiny = np.float32([1e-39, -1e-39, 2e-38, 1])
    halves = general.elementwise("multiply", tiny, np.float32([1e9, 1e9, 0.5, 0.5]), flushes=True)
    assert_same(halves, np.float32([0.0, -0.0, 0.0, 0.5]))


@pytest.mark.parametrize("dtype", TYPES)
def test_choosing_and_gathering(random, dtype):
    x = values(random, (3, 5, 4, 19), dtype)
    condition = values(random, (5, 1, 19), "bool")
    assert_same(general.where(condition, x, x[0, 0]), np.where(condition, x, x[0, 0]))
    for axis in range(4):
        indexes = random.integers(-x.shape[axis], x.shape[axis], (2, 9), np.int32)
        taken = general.gather(
            any_layout(random, x), any_layout(random, indexes), axis, from_end=True
        )
        assert_same(taken, x.take(indexes, axis))
    indexes = random.integers(0, 4, (3, 7, 2))
    pairs = list(zip(x, indexes, strict=True))
    assert_same(
        general.gather(x, indexes, 2, batch_axes=1), np.stack([a.take(b, 1) for a, b in pairs])
    )
    assert_same(
        general.gather_nd(x, indexes, batch_axes=1), np.stack([a[tuple(b.T)] for a, b in pairs])
    )


@pytest.mark.parametrize("place", [np.asarray, clq.to_device])
def test_faults_in_the_values(place):
    x = np.arange(4, dtype=np.int32)
    for index in (-1, 4, 2**40):
        with pytest.raises(ValueError, match="beyond the ends"):
            general.gather(x, place(np.int64([0, index])), 0)
    with pytest.raises(ValueError, match="divided by 0"):
        general.elementwise("floor_divide", x, place(x))


@pytest.mark.parametrize("dtype", ["uint8", "int64", "float32"])
def test_the_top_values(random, dtype):
    for shape, count in [((3, 700), 40), ((2, 5, 7), 7), ((4, 1), 1), ((2, 3), 0), ((0, 3), 2)]:
        x = values(random, shape, dtype)
        ranks = np.unique(x, return_inverse=True)[1].reshape(shape)
        for sign in (1, -1):
            places = np.argsort(sign * ranks, kind="stable")[..., :count]
            found = general.top(any_layout(random, x), count, takes_least=sign > 0)
            assert_same(found, (np.take_along_axis(x, places, -1), places))


def test_bad_arguments():
    x = np.zeros((2, 3), np.int32)
    for call, error, message in [
        (lambda: general.elementwise("add", x, np.int8(1)), TypeError, "of one type"),
        (lambda: general.elementwise("exp", x), TypeError, "does not take int32"),
        (lambda: general.elementwise("add", x, x.T), ValueError, "do not broadcast"),
        (lambda: general.gather_nd(x, x), ValueError, "do not fit"),
        (lambda: general.gather(x, x.T, 1, batch_axes=1), ValueError, "do not fit"),
        (lambda: general.gather(x[:0], clq.to_device(x), 0), ValueError, "empty axis"),
        (lambda: general.top(x, 4), ValueError, "cannot take 4"),
        (lambda: general.reduce("argmax", x[:0], [0]), ValueError, "empty axis"),
    ]:
        with pytest.raises(error, match=message):
            call()


@pytest.mark.parametrize("dtype", [*INTEGERS, "float32"])
def test_reductions(random, dtype):
    for shape, axes in [((3, 700), (1,)), ((5, 6, 7), (0, 2)), ((9, 50), (0,)), ((4, 3), (0, 1))]:
        x = values(random, shape, dtype)
        if dtype == "float32":  # a NaN here and there, and no zeros, which have two signs
            x = np.where(
                random.random(shape) < 0.001,
                any_bits(random, shape),
                np.float32(random.normal(size=shape)),
            )
        rows = np.moveaxis(x, axes, range(-len(axes), 0))
        rows = rows.reshape(*rows.shape[: x.ndim - len(axes)], -1)
        expected = {
            "sum": np.cumsum(rows, -1, dtype)[..., -1],
            "product": np.cumprod(rows, -1, dtype)[..., -1],
            "maximum": rows.max(-1),
            "minimum": rows.min(-1),
            "argmax": rows.argmax(-1),
            "argmin": rows.argmin(-1),
        }
        for name, each in expected.items():
            assert_same(general.reduce(name, any_layout(random, x), axes), each)
    assert_same(general.reduce("sum", x[:0], [0], keepdims=True), np.zeros((1, 3), dtype))


@pytest.mark.parametrize("dtype", ["int8", "uint8", "int16", "int32", "uint32", "float32"])
def test_the_first_of_equal_extremes(random, dtype):
    for length in (8, 9, 21):
        x = random.choice(values(random, (4,), dtype), (50, length))
        x[0] = np.iinfo(dtype).min if dtype != "float32" else random.choice([0.0, -0.0], length)
        assert_same(general.reduce("argmax", x, [1]), x.argmax(1))
        assert_same(general.reduce("argmin", x, [1]), x.argmin(1))


@pytest.mark.parametrize(("dtype", "channels"), [("int16", 21), ("int8", 21), ("uint8", 3)])
@pytest.mark.parametrize(
    "method", ["values_first", "weights_first", "differences", "ties_away", "ties_up"]
)
def test_bilinear(random, method, dtype, channels):
    """With weights in quarters, no method rounds before its last step."""
    x = values(random, (2, 4, 5, channels), dtype)
    rows, columns = (
        general.Samples(*random.integers(0, size, (2, 41)), random.integers(0, 5, 41) / 4)
        for size in (4, 5)
    )
    mean = x
    for axis, (low, high, weight) in ((1, rows), (2, columns)):
        share = weight.reshape(-1, *[1] * (3 - axis))
        mean = mean.take(low, axis) * (1 - share) + mean.take(high, axis) * share
    if method.startswith("ties"):
        nearest = (
            np.trunc(mean + np.copysign(0.5, mean))
            if method == "ties_away"
            else np.floor(mean + 0.5)
        )
        assert_same(general.bilinear(x, rows, columns, method), nearest.astype(dtype))
    else:
        if dtype == "uint8":
            assert_same(general.bilinear(x, rows, columns, method), np.uint8(mean + 0.5))
        np.testing.assert_array_equal(general.bilinear(np.float32(x), rows, columns, method), mean)
