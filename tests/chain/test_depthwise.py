"""Depthwise convolutions as single layers of a chain."""

import clquant as clq
import numpy as np
import pytest

from tests.epilogue.test_post_ops import METHODS, check
from tests.support import SIGN_PAIRS, STAGE_ROUNDINGS, any_layout, assert_same, codes

# Several pixels to a strip, strips that cross pixels, and periods that are not whole lines.
CHANNELS = [2, 8, 9, 16, 24, 32, 37, 64, 72, 96, 144, 333, 1100]
TAPS = [(3, 3), (3, 3), (3, 3), (5, 5), (5, 5), (1, 1), (2, 7), (9, 2)]


def any_layer(random, channels):
    x_type, w_type = SIGN_PAIRS[random.integers(4)]
    taps, dilation = random.choice(TAPS), random.choice([1, 2], 2, p=[0.85, 0.15])
    stride = np.resize(random.choice([1, 1, 2, 2, 3], random.choice([1, 1, 2])), 2)
    stride[1] = stride[1] if channels >= 8 else 1
    size = (taps - 1) * dilation + random.integers(1, 40 if channels < 100 else 8, 2)
    x = codes(random, (random.integers(1, 3), *size, channels), x_type)
    w = codes(random, (channels, *taps, 1), w_type)
    least = int(np.iinfo(w_type).min)
    w_zero_points = [*[least + 128] * 4, least, least + 1, least + 255, None]
    w_zero_point = w_zero_points[random.integers(8)]
    dtype = random.choice(["int8", "uint8"])
    least = int(np.iinfo(dtype).min)
    scale = random.uniform(0.002, 0.01, channels) / np.sqrt(w[0].size)
    scale[0] = random.choice([scale[0], scale[0], 0.75, 3e5])
    rounding = random.choice([*STAGE_ROUNDINGS, *["half_even"] * 4])
    stage = clq.Requantize(
        scale.astype(random.choice(["float32", "float64"])),
        zero_point=least + int(random.integers(100, 150)),
        dtype=dtype,
        rounding=rounding,
        clamp=(least + 3, least + 250),
    )
    options = {
        "groups": channels,
        "stride": tuple(stride),
        "dilation": tuple(dilation),
        "padding": ["valid", "same", random.integers(0, 5, (2, 2)).tolist()][random.integers(3)],
        "x_zero_point": int(codes(random, (), x_type)),
        "w_zero_point": codes(random, channels, w_type) if w_zero_point is None else w_zero_point,
        "bias": random.integers(-9999, 9999, channels),
        "output": stage,
    }
    return x, w, options


def test_any_geometry_and_stage(random, machine):
    for channels in CHANNELS * (8 if machine else 20):
        x, w, options = any_layer(random, channels)
        expected = clq.reference.conv2d(x, w, **options)
        x, w = any_layout(random, x), any_layout(random, w)
        plan = clq.configure(clq.conv2d, x, w, variant=machine, **options)
        assert any(each.kernel.startswith("chain/") for each in plan.launches)
        assert_same(plan.run(), expected)


@pytest.mark.parametrize("method", METHODS)
def test_a_residual_and_a_table(random, method):
    for taps in 3, 5:
        shapes = (2, 21, 9, 40), (40, taps, taps, 1)
        check(random, "conv2d", *shapes, method=method, groups=40, padding="same")
