"""Convolutions as single layers of a chain, which is how a CPU runs thin ones."""

from functools import partial

import clquant as clq
import numpy as np
import pytest
from clquant._ops.accumulator import SATURATING_PAIRS

from tests.support import SIGN_PAIRS, STAGE_ROUNDINGS, any_layout, assert_same, codes

# They merge pixels, fill less than a vector, overlap the last one, and make panels of each width.
FILTERS = [1, 4, 8, 10, 16, 24, 32, 48, 64, 70, 112, 125]


def any_layer(random, filters, signs=None, groups=1):
    x_type, w_type = signs or SIGN_PAIRS[random.integers(4)]
    taps = random.integers(1, 4, 2) if random.integers(3) else np.array([1, 1])
    dilation, stride = random.choice([1, 1, 2], 2), random.choice([1, 1, 2, 3], 2)
    size = (taps - 1) * dilation + random.integers(1, 24, 2)
    channels = random.choice([1, 3, 8, 13, 32])
    x = codes(random, (random.integers(1, 4), *size, groups * channels), x_type)
    w = codes(random, (filters, *taps, channels), w_type)
    middle = 128 * (w_type == "uint8")
    dtype = random.choice(["int8", "uint8"])
    least = int(np.iinfo(dtype).min)
    stage = clq.Requantize(
        (random.uniform(0.002, 0.01, filters) / np.sqrt(w[0].size)).astype(np.float32),
        zero_point=least + int(random.integers(100, 150)),
        dtype=dtype,
        rounding=random.choice([*STAGE_ROUNDINGS, *["half_even"] * 4]),
        clamp=(least + 3, least + 250),
    )
    options = {
        "stride": tuple(stride),
        "dilation": tuple(dilation),
        "padding": ["valid", "same", random.integers(0, 3, (2, 2)).tolist()][random.integers(3)],
        "x_zero_point": int(codes(random, (), x_type)),
        "w_zero_point": [middle, 101, codes(random, filters, w_type)][random.integers(3)],
        "bias": random.integers(-9999, 9999, filters),
        "output": stage,
        "groups": groups,
    }
    return x, w, options


def test_any_geometry_and_stage(random, machine, endure):
    chained = []
    for filters in FILTERS * (2 if machine and not endure else 8):
        x, w, options = any_layer(random, filters)
        expected = clq.reference.conv2d(x, w, **options)
        x, w = any_layout(random, x), any_layout(random, w)
        plan = clq.configure(clq.conv2d, x, w, **options, variant=machine)
        chained.append(any(each.kernel.startswith("chain/") for each in plan.launches))
        assert_same(plan.run(), expected)
    assert np.mean(chained) > 0.8, "the product's kernels take a layer only where they are faster"


def test_narrow_groups(random, machine):
    """A vector has some whole groups, parts of two, or a part of one."""
    for groups, each in [(2, 4), (3, 3), (5, 8), (7, 5), (9, 16), (3, 24), (2, 32), (33, 1)] * 5:
        x, w, options = any_layer(random, groups * each, groups=groups)
        w = any_layout(random, w)
        graph = clq.capture(partial(clq.conv2d, w=w, **options, variant=machine), x)
        assert_same(graph(x), clq.reference.conv2d(x, w, **options))
        if w.shape[3] > 1 and np.all(options["w_zero_point"] == 128 * (w.dtype == np.uint8)):
            assert all(launch.kernel.startswith("chain/") for launch in graph.launches)


def test_pairs_that_saturate(random, machine):
    """An odd count of channels puts pairs across taps, rows of taps and merged pixels."""
    on_x86 = "x86_avx2" in clq.current_context().device.features
    if not on_x86 or machine in {"aarch64_sdot", "portable"}:
        pytest.skip("only x86's chains have such sums")
    chained = differ = 0
    for filters in FILTERS * 3:
        x, w, options = any_layer(random, filters, ("uint8", "int8"))
        if x.shape[3] % 2:  # or it would be left to the product's kernels
            options["dilation"] = 1
        exact = clq.reference.conv2d(x, w, **options)
        options["accumulator"] = SATURATING_PAIRS
        expected = clq.reference.conv2d(x, w, **options)
        graph = clq.capture(partial(clq.conv2d, w=w, **options, variant=machine), x)
        assert_same(graph(x), expected)
        chained += all(each.kernel.startswith("chain/") for each in graph.launches)
        differ += (exact != expected).any()
    assert chained > 30
    assert differ > 18


def test_a_picture_in_planes(random):
    x = codes(random, (2, 3, 21, 37), np.int8).transpose(0, 2, 3, 1)
    w, stage = codes(random, (8, 3, 3, 3), np.int8), clq.Requantize(0.001)
    options = {"stride": 2, "padding": 1, "x_zero_point": -14, "output": stage}
    assert_same(clq.conv2d(x, w, **options), clq.reference.conv2d(x, w, **options))


def test_one_pixel(random, machine):
    """It has a tile of its own, whose last vector may overlap or be left to a narrower one."""
    for filters in [each for each in FILTERS if each >= 48] * 3:
        x, w, options = any_layer(random, filters)
        height, width = (np.array(w.shape[1:3]) - 1) * options["dilation"] + 1
        x, options["padding"] = x[:, :height, :width], "valid"
        graph = clq.capture(partial(clq.conv2d, w=w, **options, variant=machine), x)
        assert [each.kernel.split("/")[0] for each in graph.launches] == ["chain"]
        assert_same(graph(x), clq.reference.conv2d(x, w, **options))
