import contextlib
import copy
import itertools
import math
import pickle
import sys

import clquant as clq
import numpy as np
import pytest

from tests.runtime import test_oclgrind
from tests.support import (
    FLOATS,
    LAYOUTS,
    any_bits,
    assert_as_reference,
    assert_same,
    floats,
    run_python,
)

METHODS = ["minmax", "percentile", "mse"]
BOTH = pytest.mark.parametrize(
    "kind", [clq.Calibrator, clq.reference.Calibrator], ids=["", "reference"]
)
SHAPES = {
    "normal": lambda random, size: random.standard_normal(size),
    "heavy": lambda random, size: random.standard_t(3, size),
    "relu": lambda random, size: np.maximum(random.standard_normal(size), 0),
    "skewed": lambda random, size: 0.3 - random.exponential(size=size),
}


def fed(batches, kind=clq.Calibrator, **options):
    calibrator = kind(**options)
    for batch in batches:
        calibrator.update(batch)
    return calibrator


def assert_same_state(ours, theirs):
    assert ours.count == theirs.count
    assert_same((ours.range, ours._counts), (theirs.range, theirs._counts))


def squared_error(x, scale, zero_point, bits):
    codes = np.clip(np.rint(x / scale) + zero_point, -(2 ** (bits - 1)), 2 ** (bits - 1) - 1)
    return np.square((codes - zero_point) * scale - x).sum()


@pytest.mark.parametrize("axis", [None, 0, 1, -1])
def test_every_method_equals_its_reference(each_context, random, axis):
    batches = [(random.standard_t(2, (3, 2, 3)) * 40 + 9).astype(np.float32) for _ in range(12)]
    batches[3][:2] = 0
    ours, reference = (
        fed(batches, kind, axis=axis, histogram=True)
        for kind in (clq.Calibrator, clq.reference.Calibrator)
    )
    assert_same_state(ours, reference)
    for method, option in zip(METHODS, (None, 90, None), strict=True):
        for dtype, bits in [("int8", None), ("int8", 2), ("uint8", 5)]:
            for symmetric in (False, True):
                options = {"percentile": option, "dtype": dtype, "bits": bits}
                assert_same(
                    ours.choose_params(method, symmetric=symmetric, **options),
                    reference.choose_params(method, symmetric=symmetric, **options),
                )


def test_counts_of_every_finite_float_in_every_layout(each_context, random):
    for dtype in [*FLOATS, np.dtype(np.float64)]:
        x = any_bits(random, (50, 41), dtype if dtype in FLOATS else np.float32)
        x = np.where(np.isfinite(x.astype(np.float32)), x, x.dtype.type(0)).astype(dtype)
        layouts = LAYOUTS if dtype == np.float32 else [np.asarray]
        batches = [layout(x) for layout in layouts]
        assert_same_state(fed(batches), fed(batches, clq.reference.Calibrator))


def test_order_and_size_of_batches_change_nothing(each_context, random):
    x = floats(random, 600_000) ** 3
    whole = fed([x])
    assert_same_state(whole, fed([x], clq.reference.Calibrator))
    assert_same_state(whole, fed(np.split(x[np.argsort(np.abs(x))], [0, 1, 1, 70, 300_000])))


def test_counts_carry_past_32_bits(each_context):
    for options in ({}, {"axis": 1, "histogram": True}):
        calibrator = fed([np.ones((1, 2), np.float32)], **options)
        calibrator._counts[0, 0x3F80] = 2**32 - 3
        calibrator.update(np.ones((500, 2), np.float32))
        assert calibrator._counts[0, 0x3F80].numpy() == 2**32 - 3 + (500 if options else 1000)


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_minmax_is_choose_params_of_all_the_data(random, axis):
    x = floats(random, (6, 6, 300))
    calibrator = fed(np.split(x, [7, 90], axis=2), axis=axis)
    for options in ({}, {"symmetric": True, "bits": 4}, {"dtype": np.uint16}):
        expected = clq.reference.choose_params(x, axis=axis, **options)
        assert_same(calibrator.choose_params(**options), expected)


@pytest.mark.parametrize("shape", SHAPES)
def test_percentiles_are_within_a_bin_of_the_sorted_data(random, shape):
    x = SHAPES[shape](random, 20_000).astype(np.float32)
    x[0] = 1e30  # costs the rest no resolution
    calibrator, ordered, rounding = fed([x]), np.sort(x), 2**-22
    for percentile, clipped in [
        (100, 0),
        (None, 2),
        (99.9, 20),
        (np.float32(99.9), 20),
        (80, 4000),
    ]:
        bound = np.sort(np.abs(x))[-1 - clipped]
        scale, _ = calibrator.choose_params("percentile", percentile=percentile, symmetric=True)
        assert 1 - rounding <= float(scale) * 127 / bound <= 1 + 2**-7 + rounding
        width = max(ordered[-1 - clipped // 2], 0) - min(ordered[clipped // 2], 0)
        scale, _ = calibrator.choose_params("percentile", percentile=percentile)
        assert 1 - rounding <= float(scale) * 255 / width <= 1 + 2**-7 + rounding


def test_a_percentile_clips_no_more_than_it_says():
    calibrator = fed([[127.0] * 999 + [254.0]])
    options = {"method": "percentile", "symmetric": True}
    assert calibrator.choose_params(percentile=99.9, **options)[0] < 1.01
    assert calibrator.choose_params(percentile=99.91, **options)[0] == 2


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize(("bits", "symmetric"), [(2, False), (4, False), (3, True), (8, True)])
def test_mse_matches_a_search_on_the_data_itself(random, shape, bits, symmetric):
    """Data that is spread evenly within each bin, so that the histogram loses nothing."""
    values = SHAPES[shape](random, 300).astype(np.float32)
    spread = (values.view(np.uint32) & 0xFFFF0000)[:, None] + np.arange(2048, 65536, 4096)
    x = spread.astype(np.uint32).view(np.float32).ravel()
    calibrator, options = fed([x]), {"bits": bits, "symmetric": symmetric}
    scale, zero_point = calibrator.choose_params("mse", **options)
    widest = float(calibrator.choose_params(**options)[0])
    x = x.astype(np.float64)
    least = min(
        squared_error(x, widest * share, each, bits)
        for share in np.geomspace(1, 0.05, 150)
        for each in ([0] if symmetric else range(-(2 ** (bits - 1)), 2 ** (bits - 1)))
    )
    # Neighbouring candidates are 1/64 apart at most, and the error goes as the scale squared.
    assert squared_error(x, float(scale), int(zero_point), bits) <= least * (1 + 1 / 64) ** 2


@pytest.mark.parametrize("power", [-60, 100])
def test_mse_does_not_depend_on_the_magnitude(random, power):
    x = random.standard_t(3, 500).astype(np.float32)
    scale, zero_point = fed([x]).choose_params("mse", bits=4)
    assert_same(
        fed([np.ldexp(x, power)]).choose_params("mse", bits=4), (np.ldexp(scale, power), zero_point)
    )


def test_sixteen_bits(random):
    x, options = floats(random, 200), {"method": "mse", "dtype": np.uint16}
    expected = fed([x], clq.reference.Calibrator).choose_params(**options)
    assert_same(fed([x]).choose_params(**options), expected)


@BOTH
@pytest.mark.parametrize("method", METHODS)
def test_zeros_and_constants(kind, method):
    assert_same(fed([[0.0, -0.0]], kind).choose_params(method), (np.float32(1), np.int8(-128)))
    assert_same(fed([-255.0], kind).choose_params(method), (np.float32(1), np.int8(127)))


@BOTH
def test_a_percentile_that_leaves_only_zeros_gives_minmax(kind):
    calibrator = fed([[0.0] * 99 + [510.0]], kind)
    assert calibrator.choose_params("percentile", percentile=90)[0] == 2


def test_results_go_straight_into_quantize_and_linear(random):
    x, weight = floats(random, (40, 3)), floats(random, (5, 3))
    params = fed([x], axis=-1, histogram=True).choose_params("mse", bits=3)
    assert_as_reference("quantize", x, *params, axis=-1, bits=3)
    scale, _ = fed([x]).choose_params("percentile", symmetric=True)
    expected = clq.reference.Linear(weight, input_scale=scale)(x)
    assert_same(clq.Linear(weight, input_scale=scale)(x), expected)


@BOTH
def test_an_empty_set_is_named(kind):
    calibrator = fed([np.zeros((0, 3), np.float32)], kind, axis=1)
    for use in (calibrator.choose_params, calibrator.plot, lambda: calibrator.range):
        with pytest.raises(ValueError, match="calibration set is empty"):
            use()
    assert "empty" in repr(calibrator)


@BOTH
@pytest.mark.parametrize("place", [np.asarray, clq.to_device])
def test_a_bad_batch_is_named_and_changes_nothing(kind, place):
    options = {"axis": -1, "histogram": True}
    calibrator = fed([[1.0, -2.0]], kind, **options)
    for value in (np.nan, -np.nan, np.inf, -np.inf, 1e300):
        with pytest.raises(ValueError, match=r"Calibrator\.update: x must be finite"):
            calibrator.update(place(np.array([9.0, value])))
    with pytest.raises(ValueError, match=r"shape \(3,\), but earlier batches had 2 channels"):
        calibrator.update(place(np.ones(3)))
    with pytest.raises(TypeError, match="not int8"):
        calibrator.update(place(np.ones(2, np.int8)))
    with pytest.raises(ValueError, match="axis -1 is out of range"):
        calibrator.update(1.0)
    assert_same_state(calibrator, fed([[1.0, -2.0]], kind, **options))
    assert repr(calibrator) == "<clquant.Calibrator, 2 channels of 1 values within [-2, 1]>"


@BOTH
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "entropy"}, r'"percentile" or "mse", not .entropy'),
        ({"percentile": 99}, 'must be "percentile" if percentile is given'),
        ({"method": "percentile", "percentile": 0.999}, "from 50 to 100"),
        ({"method": "percentile", "percentile": math.nan}, "percentile must be finite"),
        ({"bits": 9}, "bits must be from 2 to 8"),
        ({"method": "mse"}, "histogram=True"),
        ({}, "range .*float32"),
    ],
)
def test_bad_choices(kind, options, message):
    with pytest.raises(ValueError, match=message):
        fed([[[-3e38, 3e38]]], kind, axis=0).choose_params(**options)


def test_copies_go_their_own_way_and_a_calibrator_keeps_its_context():
    with clq.Context(launcher="opencl") as other:
        original = fed([[1.0, 2.0]])
    copies = [pickle.loads(pickle.dumps(original)), copy.copy(original)]
    for each in [*copies, original]:
        each.update([-3.0])
        assert_same_state(each, fed([[1.0, 2.0, -3.0]], clq.reference.Calibrator))
    assert original._counts.context is other
    with pytest.raises(ValueError, match="another context"):
        original.update(clq.to_device([1.0]))


class Interrupter:
    """Raises KeyboardInterrupt before the nth bytecode instruction of the calibrator's own files,
    or as the nth of the functions that they call returns, in one count."""

    def __init__(self, steps):
        self.steps = steps

    def __call__(self, frame, event, _):
        frame.f_trace_opcodes = "calibrat" in frame.f_code.co_filename.rpartition("clquant")[2]
        if event in ("opcode", "return"):
            self.steps -= 1
            if self.steps < 0:
                raise KeyboardInterrupt
        return self


@BOTH
@pytest.mark.parametrize("earlier", [0, 1])
def test_an_interrupted_update_is_all_or_nothing(kind, earlier):
    batches = [np.float32([1, -2])] * earlier
    batch, last = np.float32([9, -8, 1]), np.float32([3])
    expected = {
        each.count: each
        for each in (
            fed([*batches, *taken, last], clq.reference.Calibrator) for taken in ([], [batch])
        )
    }
    outcomes, usual = set(), sys.gettrace()
    for steps in itertools.count():
        calibrator, interrupter = fed(batches, kind), Interrupter(steps)
        with contextlib.suppress(KeyboardInterrupt), np.errstate():
            sys.settrace(interrupter)
            calibrator.update(batch)
            sys.settrace(None)
        sys.settrace(usual)
        if interrupter.steps >= 0:
            break
        calibrator.update(last)
        outcomes.add(calibrator.count)
        assert calibrator.range.tolist() == expected[calibrator.count].range.tolist(), steps
        assert np.array_equal(calibrator._counts, expected[calibrator.count]._counts), steps
    assert outcomes == expected.keys()


@pytest.mark.parametrize("method", METHODS)
def test_an_unpickled_calibrator_goes_to_the_context_of_its_next_batch(method):
    batches = [np.float32([1, -2, 7]), np.float32([9, 0.5])]
    calibrator = pickle.loads(pickle.dumps(fed(batches[:1])))
    assert_same(calibrator.choose_params(method), fed(batches[:1]).choose_params(method))
    with clq.Context() as other:
        resident = clq.to_device(batches[1])
    calibrator.update(resident)
    assert calibrator._counts.context is other
    assert_same_state(calibrator, fed(batches, clq.reference.Calibrator))


@pytest.mark.skipif(sys.platform == "win32", reason="Windows cannot fork")
def test_a_forked_pool_reports_that_it_has_no_device():
    script = """
    import multiprocessing
    def use(calibrator):
        calibrator.update([1.0])
    calibrator = clq.Calibrator()
    use(calibrator)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        try:
            pool.apply_async(use, [calibrator]).get(20)
        except clq.DeviceError as error:
            print(error)
        print(pool.apply_async(repr, [calibrator]).get(20))
    """
    error, shown = run_python(script).splitlines()
    assert "fork" in error
    assert shown == "<clquant.Calibrator, 1 values within [0, 1]>"


def test_the_reference_needs_no_driver():
    script = """
    calibrator = clq.reference.Calibrator()
    calibrator.update([255.0])
    print(calibrator.choose_params("mse")[0])
    """
    assert run_python(script, CLQUANT_DRIVERS="none") == "1.0"


@pytest.mark.parametrize("alpha", [0, 0.1, 0.5, 0.85, 1])
def test_smoothing_factors(each_context, random, alpha):
    x, weight = (
        floats(random, shape) * np.float32(10) ** random.integers(-6, 6, 70).astype(np.float32)
        for shape in ((2, 9, 70), (5, 70))
    )
    x[..., :2] = weight[:, 1:3] = 0
    factors = assert_as_reference("smoothing_factors", x, weight, alpha=alpha)
    assert_same(clq.smoothing_factors(fed(x, axis=-1).range, weight, alpha=alpha), factors)
    inputs, weights = np.abs(x.astype(float)).max((0, 1)), np.abs(weight.astype(float)).max(0)
    weights[2] = 2.0**-64
    exact = inputs[2:] ** alpha / weights[2:] ** (1 - alpha)
    # 26 factors of three roundings each, and alpha's own error of up to 1.5 * 2**-24.
    bound = (80 + 1.5 * np.abs(np.log(inputs[2:] * weights[2:]))) * 2**-24
    assert factors[:2].tolist() == [1, 1]
    assert np.all(np.abs(factors[2:] / exact - 1) <= bound)


@pytest.mark.parametrize("module", [clq, clq.reference], ids=["", "reference"])
@pytest.mark.parametrize("alpha", [0, 0.5, 0.8, 1])
@pytest.mark.parametrize(("x_size", "weight_size"), [(1, 1), (1e3, 1e-7), (1e-5, 1e-5)])
def test_an_input_that_no_weight_reads_costs_no_accuracy(
    random, module, alpha, x_size, weight_size
):
    x = np.float32(random.standard_normal((32, 64)) * x_size)
    weight = np.float32(random.standard_normal((16, 64)) * weight_size)
    x[:, 5] *= 100
    weight[:, 5] = 0
    layer = module.Linear(weight, smoothing=module.smoothing_factors(x, weight, alpha=alpha))
    exact = x.astype(float) @ weight.T
    # Rounding Gaussian rows to 8 bits costs about 0.006 on each side.
    assert np.linalg.norm(layer(x) - exact) < 0.012 * np.linalg.norm(exact)


def test_smoothing_factors_stay_normal_floats():
    factors = assert_as_reference("smoothing_factors", [[1.0, 1.0]], [[1e-44, 3e38]], alpha=0)
    assert np.all((factors >= np.finfo(np.float32).smallest_normal) & np.isfinite(factors))


@pytest.mark.parametrize("module", [clq, clq.reference], ids=["", "reference"])
@pytest.mark.parametrize(
    ("x", "weight", "alpha", "message"),
    [
        ([[1.0, np.nan]], [[1.0, 1.0]], 0.5, "x must be finite"),
        ([[1.0, 1.0]], [[-np.inf, 1.0]], 0.5, "weight must be finite"),
        ([[1.0, 1.0]], [[1.0], [1.0]], 0.5, r"\(out, 2\), not \(2, 1\)"),
        (np.ones((0, 2)), [[1.0, 1.0]], 0.5, "calibration set is empty"),
        ([1.0], [[1.0]], 1.5, "alpha must be from 0 to 1, not 1.5"),
    ],
)
def test_bad_smoothing(module, x, weight, alpha, message):
    with pytest.raises(ValueError, match=message):
        module.smoothing_factors(x, weight, alpha=alpha)


def test_plots_show_the_data(random):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    left, right = figure.subplots(2)
    x = np.append(random.uniform(-1, 3, 100_000), np.zeros(5000)).astype(np.float32)
    calibrator = fed([x])
    assert calibrator.plot(left, bits=4, symmetric=True) is left
    heights, edges, _ = left.patches[0].get_data()
    # A column shares a bin with each neighbour, and a bin holds 3 / 128 of 25,000 values at most.
    assert np.abs(heights - np.histogram(x, edges)[0]).max() < 600
    assert heights.sum() == pytest.approx(x.size)
    scale, _ = calibrator.choose_params("mse", bits=4, symmetric=True)
    assert [line.get_xdata()[0] for line in left.lines[-2:]] == [
        -8 * float(scale),
        7 * float(scale),
    ]
    highs, _, lows = fed([[[1.0, -2.0]]], axis=1).plot(right).patches[0].get_data()
    assert (lows.tolist(), highs.tolist()) == ([0, -2], [1, 0])


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    with pytest.raises(ImportError, match=r"clquant\[plots\]"):
        fed([[1.0]], axis=0).plot()


@test_oclgrind.pytestmark
def test_kernels_are_clean_under_oclgrind(tmp_path):
    script = """
from tests import support
x = support.floats(np.random.default_rng(0), (35, 2)) ** 9
with support.simulated("gpu"):
    for axis in (None, 1):
        both = [ops.Calibrator(axis=axis, histogram=True) for ops in (clq, clq.reference)]
        for each in both:
            each.update(x)
            each.update(-x)
        support.assert_same(*(each.choose_params("percentile", percentile=90) for each in both))
    support.assert_as_reference("smoothing_factors", x, x[:3], alpha=0.3)
"""
    assert test_oclgrind.report_on(script, tmp_path) == ""
