"""The grouped product on wgmma. tests/runtime/test_choices.py tries more of its tiles."""

import clquant as clq
import numpy as np
import pytest
from clquant import _core

from tests.grouped.test_linear_recipes import assert_within_bound
from tests.support import BFLOAT16, assert_same, floats

HALF, SINGLE = np.float16, np.float32
KERNEL, FORM = "grouped/wgmma/many_rows.cl", 128  # the form of its choices


@pytest.fixture(autouse=True)
def hopper():
    if "nvidia_wgmma" not in clq.current_context().device.features:
        pytest.skip("the device lacks nvidia_wgmma")


def planned(tile, layer, x, **keywords):
    """With tiles of these rows and columns, and perhaps this split-K."""
    plan, choice = clq.configure(layer, x, **keywords), (*(*tile, 1)[:3], FORM)
    assert choice in plan._whole.choices
    plan._set_hints(plan._hints._replace(choice=choice))
    assert plan.launches[-1].kernel == KERNEL
    return plan


def in_tiles(tile, layer, x, **keywords):
    return planned(tile, layer, x, **keywords).run()


def both(*arguments, **recipe):
    return (ops.Linear.from_quantized(*arguments, **recipe) for ops in (clq, clq.reference))


def stored(random, shape, weights, group_size):
    """Codes and zero points over the whole range. Only unsigned weights are asymmetric."""
    levels, by_group = 1 << int(weights[-1]), (shape[0], -(-shape[1] // (group_size or shape[1])))
    codes = random.integers(0, levels, shape)
    if not weights.startswith("u"):
        return codes - levels // 2, by_group, None
    zero_points = random.integers(0, levels, by_group)
    zero_points[::7], zero_points[1::7] = 0, levels - 1
    return codes, by_group, zero_points


def exact_case(random, shape, weights, group_size, dtype, inputs="float"):
    """A layer, an input and the result. Small whole numbers and scales of 1/2 and 1 leave no
    rounding for a fault to hide in."""
    rows, depth, outputs = shape
    codes, by_group, zero_points = stored(random, (outputs, depth), weights, group_size)
    arguments = codes, random.choice([0.5, 1], by_group), zero_points, np.arange(outputs) % 9
    layer, reference = both(*arguments, weights=weights, group_size=group_size, inputs=inputs)
    x = random.integers(-1, 2, (rows, depth)).astype(dtype)
    return layer, x, reference(x)


# Rows, inputs and outputs. The first goes round the ring within a tile, and its results cannot be
# stored by TMA. The second has more tiles than the chip has multiprocessors.
SHAPES = [(300, 1700, 131), (1100, 600, 4104)]


@pytest.mark.parametrize(
    ("weights", "group_size", "dtype", "tile"),
    [
        ("int4", 128, HALF, (128, 128)),
        ("int4", 32, SINGLE, (16, 64)),
        ("uint4", 128, SINGLE, (128, 128)),
        ("uint4", None, BFLOAT16, (256, 128)),
        ("int8", 64, HALF, (96, 128)),
        ("uint8", 128, BFLOAT16, (64, 128)),
        ("uint8", 128, HALF, (128, 128)),
        ("uint8", 384, HALF, (48, 64)),
    ],
    ids=str,
)
def test_integer_inputs_keep_their_bits(random, weights, group_size, dtype, tile):
    for rows, inputs, outputs in SHAPES:
        codes, by_group, zero_points = stored(random, (outputs, inputs), weights, group_size)
        scales = random.uniform(1e-4, 1e-3, by_group)
        recipe = {"weights": weights, "group_size": group_size, "activation": "relu"}
        layer, reference = both(codes, scales, zero_points, floats(random, outputs), **recipe)
        x = random.standard_normal((rows, inputs)).astype(dtype)
        assert_same(in_tiles(tile, layer, x), reference(x))


def test_integer_inputs_keep_their_bits_at_both_ends_of_the_scales(random):
    """Symmetric codes of 4 bits are multiplied at 16 times their size."""
    codes, by_group, _ = stored(random, (280, 256), "int4", 128)
    scales = random.uniform(1, 2, by_group) * 2.0 ** np.linspace(-149, 118, 280)[:, None]
    layer, reference = both(codes, scales, weights="int4", group_size=128, input_scale=1)
    x = random.integers(-3, 4, (130, 256)).astype(SINGLE)
    with np.errstate(all="ignore"):
        assert_same(in_tiles((128, 128), layer, x), reference(x))


@pytest.mark.parametrize(
    ("weights", "group_size", "dtype", "tile"),
    [
        ("int4", 128, HALF, (256, 128)),
        ("uint4", 128, BFLOAT16, (192, 128)),
        ("uint4", 32, HALF, (128, 128)),
        ("uint4", 128, HALF, (128, 128)),
        ("int4", 384, SINGLE, (160, 128)),
        ("uint4", 128, SINGLE, (16, 64)),
        ("uint4", 128, HALF, (128, 64, 2)),
        ("uint8", None, SINGLE, (32, 64, 2)),
        ("int8", None, BFLOAT16, (256, 128)),
        ("uint8", 128, BFLOAT16, (256, 128)),
        ("uint8", 256, HALF, (64, 128)),
    ],
    ids=str,
)
def test_float_inputs(random, weights, group_size, dtype, tile):
    for shape in SHAPES:
        layer, x, expected = exact_case(random, shape, weights, group_size, dtype)
        assert_same(in_tiles(tile, layer, x), expected)


@pytest.mark.parametrize("inputs", ["int8", "float"])
def test_the_columns_beyond_the_whole_waves_have_a_launch_of_their_own(random, inputs):
    limits = _core.device_limits(clq.current_context().device._index)
    columns = 128 * limits["compute_units"] + 200
    layer, x, expected = exact_case(random, (128, 2048, columns), "uint4", 128, HALF, inputs)
    plan = planned((128, 128), layer, x)
    assert [each.kernel for each in plan.launches].count(KERNEL) == 2
    assert_same(plan.run(), expected)


class Tiled:
    """A layer whose calls use these tiles."""

    def __init__(self, tile, layer):
        self.tile, self.layer = tile, layer

    def __getattr__(self, name):
        return getattr(self.layer, name)

    def __call__(self, x):
        return in_tiles(self.tile, self.layer, x)


@pytest.mark.parametrize("powers", [(0, 1), (-10, 10), (-140, 60)], ids=str)
def test_rescaled_sums_stay_within_the_bound_however_far_apart_the_scales_lie(random, powers):
    codes, by_group, _ = stored(random, (200, 1536), "int4", 128)
    scales = 2.0 ** random.uniform(*powers, by_group)
    scales[:, 5] = 2.0 ** random.uniform(0, 1, 200)  # so that no result is near underflow
    layer = clq.Linear.from_quantized(codes, scales, weights="int4", group_size=128, inputs="float")
    x = random.standard_normal((300, 1536)).astype(SINGLE)
    assert_within_bound(Tiled((256, 128), layer), x)
    assert_within_bound(Tiled((256, 128), layer), x * (np.arange(1536) // 128 == 5))


@pytest.mark.parametrize(("inputs", "tile"), [("int8", (128, 128)), ("float", (256, 128))], ids=str)
def test_a_faulty_row_stays_in_its_row_when_the_rows_do_not_fill_a_tile(random, inputs, tile):
    codes, by_group, _ = stored(random, (40, 1100), "int4", 128)
    recipe = {"weights": "int4", "group_size": 128, "inputs": inputs}
    layer, reference = both(codes, np.ones(by_group), activation="relu", **recipe)
    x = random.integers(-1, 2, (tile[0] - 29, 1100)).astype(HALF)
    x[-1, 0] = np.nan
    with np.errstate(invalid="ignore"):
        assert_same(in_tiles(tile, layer, x), reference(x))


@pytest.mark.parametrize("start", [0, 1])
def test_nothing_is_written_beside_the_result(random, start):
    """TMA stores need a result that starts on a multiple of 16 bytes."""
    codes, by_group, _ = stored(random, (72, 256), "int4", 128)
    layer, reference = both(codes, np.full(by_group, 1e-2), weights="int4", group_size=128)
    x = random.standard_normal((130, 256)).astype(HALF)
    expected = np.full(140 * 72, 7, HALF)
    memory, inside = clq.to_device(expected), slice(start, start + 130 * 72)
    in_tiles((128, 128), layer, clq.to_device(x), out=memory[inside].reshape(130, 72))
    expected[inside] = reference(x).ravel()
    assert_same(memory, expected)
