"""The GPU's kernels for depthwise and thin layers, on a GPU or else on a simulation of one.

A simulation is slow to build programs, so it takes only the first few of each list.
"""

import clquant as clq
import numpy as np
import pytest

from tests.support import SIGN_PAIRS, STAGE_ROUNDINGS, assert_same, codes, simulated


@pytest.fixture(autouse=True)
def gpu():
    context = clq.current_context()
    with simulated("gpu") if context.device.kind == "cpu" else context as chosen:
        yield chosen


def some(cases, simulated_count):
    return cases[: simulated_count if clq.current_context()._simulated_kind else None]


def run(kernel, x, w, **options):
    """Checks the result, and that x goes straight into that kernel."""
    plan = clq.configure(clq.conv2d, x, w, **options)
    kernels = [each.kernel for each in plan.launches]
    assert kernels[-1].startswith(f"conv/{kernel}")
    prepares_weights = ("matmul/pack.cl", "reduce/")
    assert all(each.startswith(prepares_weights) for each in kernels[:-1])
    assert_same(plan.run().numpy(), clq.reference.conv2d(np.asarray(x), w, **options))


def layer(random, x_shape, w_shape, types=("int8", "int8"), asymmetric=False, relu=False):
    """x, w and the options, with results that spread over the codes."""
    filters, depth = w_shape[0], np.prod(w_shape[1:])
    scaling = clq.reference.quantize_multiplier(random.uniform(2, 20, filters) / 1000 / depth**0.5)
    dtype, wider = (np.int16, 256) if types[0] == "int16" else (np.int8, 1)
    clamp = (-9 if relu else -120 * wider, 110 * wider)
    stage = clq.Requantize(**scaling._asdict(), zero_point=-9, clamp=clamp, dtype=dtype)
    options = {
        "x_zero_point": int(codes(random, (), types[0])),
        "w_zero_point": codes(random, filters, types[1]) if asymmetric else 0,
        "bias": random.integers(-9999, 9999, filters),
        "output": stage,
    }
    return codes(random, x_shape, types[0]), codes(random, w_shape, types[1]), options


def any_padding(random):
    return ["same", "valid", 1, random.integers(0, 7, (2, 2)).tolist()][random.integers(4)]


def check_depthwise(random, taps, stride, variant=None, **kind):
    for images, height, width in [(1, taps, taps), (2, 39, 6), (1, 7, 9), (3, 12, 13)]:
        channels = 4 * int(random.integers(1, 7))
        shapes = (images, height, width, channels), (channels, taps, taps, 1)
        x, w, options = layer(random, *shapes, **kind)
        geometry = {"stride": stride, "padding": any_padding(random), "groups": channels}
        run("depthwise", x, w, **options, **geometry, variant=variant)


def test_depthwise(random):
    cases = [(3, 1, False), (5, 2, True), (3, 2, True), (5, 1, False), (3, 1, True), (3, 2, False)]
    for taps, stride, asymmetric in some(cases, 4):
        types = ("uint8", "uint8") if asymmetric else ("int8", "int8")
        check_depthwise(random, taps, stride, types=types, asymmetric=asymmetric, relu=taps == 5)


def check_first_layers(random, variant=None, **kind):
    for channels, taps in [(3, (3, 3)), (1, (10, 4)), (3, (1, 1)), (1, (5, 5))]:
        x, w, options = layer(random, (2, 15, 12, channels), (23, *taps, channels), **kind)
        planes = clq.to_device(x.T.copy()).T
        geometry = {"stride": tuple(random.integers(1, 4, 2)), "padding": any_padding(random)}
        for image in (x, planes, clq.to_device(x)[:, ::-1]):
            run("thin", image, w, **options, **geometry, variant=variant)


def test_first_layers_are_read_by_their_strides(random):
    for types in some(SIGN_PAIRS[::-1], 1):
        check_first_layers(random, types=types, asymmetric=True)


def test_pointwise_layers_need_no_padding(random):
    sizes = [(24, 144), (8, 16), (16, 96), (96, 24), (144, 32), (40, 8), (960, 20), (576, 3)]
    for asymmetric in some([False, True], 1):
        for channels, filters in some(sizes, 7):
            for pixels in [(1, 1, 1), (3, 7, 5)]:
                shapes = (*pixels, channels), (filters, 1, 1, channels)
                x, w, options = layer(random, *shapes, asymmetric=asymmetric)
                run("thin", x, w, **options)


def test_few_channels_under_larger_filters(random):
    for channels in some([4, 8, 16], 1):
        for taps in [(3, 3), (2, 1), (1, 3)]:
            x, w, options = layer(random, (2, 9, 11, channels), (12, *taps, channels))
            geometry = {"dilation": tuple(random.integers(1, 4, 2)), "padding": any_padding(random)}
            run("thin", x, w, **options, **geometry, stride=(1, 2))


def test_depthwise_int16_codes(random):
    for taps, stride, asymmetric in some([(3, 1, False), (5, 2, True), (3, 2, True)], 1):
        types = ("int16", "uint8" if asymmetric else "int8")
        check_depthwise(random, taps, stride, types=types, asymmetric=asymmetric)


def test_thin_layers_of_int16_codes(random):
    check_first_layers(random, types=("int16", "uint8"), asymmetric=True)
    for channels, taps, filters in some(
        [(48, 1, 24), (4, 3, 12), (24, 1, 144), (576, 1, 3), (144, 1, 24)], 1
    ):
        for pixels in some([(1, 3, 3), (3, 7, 5), (100 // channels + 1, 61, 67)], 2):
            shapes = (*pixels, channels), (filters, taps, taps, channels)
            x, w, options = layer(random, *shapes, types=("int16", "int8"))
            run("thin", x, w, **options, padding="same")


def test_wide_sums_of_small_layers_take_any_stage(random, gpu):
    if gpu._simulated_kind:
        pytest.skip("a simulation would take too long to build a program for each")
    stages = [
        None,
        clq.Requantize(2e-5, zero_point=3, rounding="double_up"),
        clq.Requantize(2e-3, dtype=np.int16, rounding="float64"),
        clq.Dequantize(random.random(8), row_scale=random.random((2, 5, 7))),
    ]
    for stage in stages:
        for kernel, groups in [("depthwise", 8), ("thin", 1)]:
            shapes = (2, 5, 7, 8), (8, 3, 3, 8 // groups)
            x, w, options = layer(random, *shapes, types=("int16", "int8"))
            run(kernel, x, w, **{**options, "output": stage}, padding=1, groups=groups)


def test_wide_sums_of_every_size_meet_shifts_of_every_size(random):
    """Each item decides by its own four filters whether the stage's shorter way holds."""
    filters = 62 * 8
    x, w = codes(random, (1, 3, 4, filters), np.int16), codes(random, (filters, 3, 3, 1), np.int8)
    shift = np.repeat(np.arange(-31, 31), 8).astype(np.int32)
    for rounding in some(STAGE_ROUNDINGS[:4], 1):
        for bits in (None, 32, 20, 37) * 3:
            multiplier = random.choice(
                [2**30, 2**30, 2**31 - 1, 1, random.integers(2**31)], filters
            )
            near = random.integers(-60000, 60000, filters) << np.maximum(-shift, 0)
            bias = (near >> random.integers(16)) + random.integers(-2, 3, filters)
            scaling = {"multiplier": multiplier, "shift": np.roll(shift, random.integers(4))}
            stage = clq.Requantize(**scaling, zero_point=5, dtype=np.int16, rounding=rounding)
            options = {"output": stage, "accumulator": bits and clq.Accumulator(bits, "wrap")}
            for codes_or_zeros in (x, 0 * x):
                run("depthwise", codes_or_zeros, w, groups=filters, bias=bias, **options)


def test_wide_layers_stay_on_the_product(random):
    for channels, asymmetric in some([(48, False), (48, True), (23, False)], 1):
        x, w, options = layer(
            random, (2, 6, 7, channels), (136, 3, 3, channels), asymmetric=asymmetric
        )
        plan = clq.configure(clq.conv2d, x, w, padding=1, **options)
        assert plan.launches[-1].kernel.startswith("matmul/")
        assert_same(plan.run().numpy(), clq.reference.conv2d(x, w, padding=1, **options))


def test_sums_of_every_size_meet_shifts_of_every_size(random):
    """The biases are the sums. Most are ties for one rounding or for both."""
    filters = 64 * 8
    x, w = codes(random, (1, 3, 4, filters), np.int8), np.zeros((filters, 3, 3, 1), np.int8)
    shift = np.repeat(np.arange(-31, 33), 8).clip(max=30).astype(np.int32)
    for rounding in some(STAGE_ROUNDINGS, 3):
        for low in some([-128, 5], 1 + (rounding == "double")):
            for _ in range(6):
                multiplier = random.choice(
                    [2**30, 3 << 29, 2**31 - 1, 1, random.integers(2**31)], filters
                ).astype(np.int32)
                near = random.integers(-300, 300, filters) << np.maximum(-shift, 0)
                bias = np.where(
                    random.random(filters) < 0.9,
                    (near + random.integers(-2, 3, filters)).clip(-(2**31), 2**31 - 1),
                    codes(random, filters, np.int32),
                )
                scaling = {"multiplier": multiplier, "shift": np.roll(shift, random.integers(4))}
                stage = clq.Requantize(**scaling, zero_point=5, clamp=(low, 127), rounding=rounding)
                run("depthwise", x, w, groups=filters, bias=bias, output=stage)


def test_float_scales_of_every_size_meet_every_clamp(random):
    """Scales on the device are not checked. Those that are not finite do as in `requantize`."""
    filters = 256
    x, w = codes(random, (1, 3, 4, filters), np.int8), np.zeros((filters, 3, 3, 1), np.int8)
    for dtype, relu in some([(np.uint8, False), (np.int8, True), (np.uint8, True)], 1):
        for _ in range(12):
            low, zero_point, high = np.sort(codes(random, 3, dtype)).tolist()
            scale = np.float32(random.choice([0.5, 0.25, 1.5, 1e-30, 1e30, 0.0123], filters))
            bias = random.integers(-1100, 1100, filters, np.int32) * codes(
                random, filters, np.int8
            ).clip(0, 1)
            limits = {"clamp": (zero_point if relu else low, high), "zero_point": zero_point}
            stage = clq.Requantize(scale, **limits, dtype=dtype, rounding="half_even")
            run("depthwise", x, w, groups=filters, bias=bias, output=stage)
    scale[::3] = random.choice([np.inf, -np.inf, np.nan], len(scale[::3]))
    stage = clq.Requantize(clq.to_device(scale), **limits, dtype=dtype, rounding="half_even")
    found = np.asarray(clq.conv2d(x, w, groups=filters, bias=bias, output=stage))
    assert_same(found[0, 0], np.asarray(clq.requantize(np.stack([bias, bias]), stage)))


def test_instructions_that_take_one_sign(random, gpu):
    if not gpu._simulated_kind:
        pytest.skip("only a simulation emulates other vendors' instructions")
    kind = {"variant": "arm_dot8", "types": ("uint8", "int8"), "asymmetric": True}
    check_depthwise(random, 3, 2, **kind)
    check_first_layers(random, **kind)
