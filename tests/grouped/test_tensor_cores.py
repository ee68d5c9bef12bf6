"""Linear on NVIDIA's tensor cores: one launch for few rows, and the inputs that need more work."""

import clquant as clq
import ml_dtypes
import numpy as np
import pytest

from tests.grouped.test_linear_recipes import assert_within_bound, references, weight_of
from tests.runtime.test_choices import SHARES, assert_in_every_choice
from tests.support import any_bits, assert_same, floats, on_device_offset

HALF, BRAIN, SINGLE = np.float16, ml_dtypes.bfloat16, np.float32

# Outputs and inputs: ragged steps and lines, fewer lines than warps and more, and several waves.
SHAPES = [(1, 8), (37, 136), (130, 1096), (2500, 384), (40, 4352), (9001, 128)]


@pytest.fixture(params=["nvidia_mma", "nvidia_wgmma"])
def feature(request):
    if request.param not in clq.current_context().device.features:
        pytest.skip(f"the device lacks {request.param}")
    return request.param


def pair(feature, random, shape, smoothed=False, **options):
    """A layer of the variant for chips with this feature, and its reference."""
    is_plain = options.get("weights", "int8") == "int8" and not {"group_size", "inputs"} & {
        *options
    }
    variant = feature if is_plain or feature == "nvidia_mma" else "nvidia_hopper"
    smoothing = 10 ** random.uniform(-1, 1, shape[1]) if smoothed else None
    weight, bias = random.standard_normal(shape, SINGLE) + 0.5, floats(random, shape[0])
    return references(weight, bias, smoothing=smoothing, variant=variant, **options)


def kernels_of(layer, x):
    return [each.kernel for each in clq.configure(layer, x).launches]


def is_on_tensor_cores(layer, x):
    return kernels_of(layer, x)[-1].startswith(("grouped/nvidia", "grouped/wgmma"))


def assert_one_launch(layer, x):
    (kernel,) = kernels_of(layer, x)
    assert "gemv" in kernel


@pytest.mark.parametrize(
    ("dtype", "row_counts", "options"),
    [
        (BRAIN, [1, 2, 3, 16], {}),
        (HALF, [1], {"symmetric": False, "smoothed": True}),
        (SINGLE, [1], {"input_scale": 0.01, "activation": "relu"}),
        (BRAIN, [1, 7, 29], {"weights": "int4", "group_size": 128}),
        (SINGLE, [2], {"weights": "uint4", "group_size": 256, "symmetric": False}),
        (HALF, [1], {"weights": "int4", "smoothed": True, "input_scale": 0.02}),
        (HALF, [1], {"weights": "uint8", "group_size": 128, "symmetric": False}),
    ],
    ids=str,
)
def test_few_rows_are_quantized_in_the_product(feature, random, dtype, row_counts, options):
    for shape in SHAPES:
        layer, reference = pair(feature, random, shape, **options)
        assert_one_launch(layer, np.ones((1, shape[1]), dtype))
        for rows in row_counts:
            x = floats(random, (rows, shape[1]), dtype)
            assert_same(layer(x), reference(x))


@pytest.mark.parametrize("options", [{}, {"input_scale": 0.01, "activation": "relu"}], ids=str)
def test_a_row_of_any_floats_is_quantized_alike(feature, random, options):
    layer, reference = pair(feature, random, (20, 256), **options)
    ordinary, ties = random.standard_normal(256), np.append(np.arange(-127, 127) + 0.5, [0, 127])
    rows = [ordinary * size for size in (0, 1e-44, 1e-38, 1e-20, 1e20, 1e37)]
    rows += [np.append(ordinary[1:], last) for last in (np.inf, -np.inf, np.nan)]
    with np.errstate(all="ignore"):
        for x in [*SINGLE([*rows, ties, ties * 0.01, ties * 3]), *any_bits(random, (4, 256))]:
            assert_same(layer(x), reference(x))


@pytest.mark.parametrize(
    ("dtype", "row_counts", "options"),
    [
        (BRAIN, [1, 2, 7], {"weights": "int4", "group_size": 128}),
        (HALF, [1], {"weights": "uint4", "group_size": 384, "symmetric": False}),
        (BRAIN, [1], {"weights": "uint8", "group_size": 128, "symmetric": False}),
        (HALF, [1], {"weights": "int8"}),
        (SINGLE, [1, 3], {"weights": "int8"}),
    ],
    ids=str,
)
def test_few_rows_of_floats(feature, random, dtype, row_counts, options):
    """Small whole numbers and scales of 1/2 and 1 leave no rounding for a fault to hide in."""
    for shape in SHAPES:
        layer, _ = pair(feature, random, shape, inputs="float", **options)
        whole = clq.Linear.from_quantized(
            layer.codes,
            random.choice([0.5, 1], layer.scales.shape),
            None if layer.symmetric else layer.zero_points,
            weights=layer.weights,
            inputs="float",
            group_size=layer.group_size,
            variant=layer.variant,
        )
        if dtype != SINGLE or shape[1] >= 128:
            assert_one_launch(layer, np.ones((1, shape[1]), dtype))
        for rows in row_counts:
            assert_within_bound(layer, random.standard_normal((rows, shape[1])).astype(dtype))
            x = random.integers(-1, 2, (rows, shape[1])).astype(dtype)
            assert_same(whole(x), SINGLE(SINGLE(x) @ weight_of(whole).T + 0.0).astype(dtype))


def test_where_x_lies_changes_no_bit(feature, random):
    layer, _ = pair(feature, random, (40, 4352), weights="int8", inputs="float")
    x = floats(random, (1, 4352))
    assert_same(layer(on_device_offset(x)), layer(x))


def test_one_row_that_overflows_is_refused(feature):
    codes = np.full((16, 70000), 255)
    layer = clq.Linear.from_quantized(codes, 1, np.zeros(16), weights="uint8", variant=feature)
    with pytest.raises(OverflowError, match="int32"):
        layer(np.ones(70000, SINGLE))


@pytest.mark.parametrize("options", [{}, {"weights": "int4", "group_size": 128}], ids=str)
def test_a_layer_waits_for_the_one_ahead_of_it(feature, random, options):
    """With dependent launch it starts sooner, and the pool hands it memory that is in use."""
    layer, reference = pair(feature, random, (1024, 1024), **options)
    for rows in (1, 16):
        expected = floats(random, (rows, 1024), BRAIN)
        observed = clq.to_device(expected)
        for _ in range(8):
            observed = layer(observed)
        for _ in range(8):
            expected = reference(expected)
        assert_same(observed, expected)


@pytest.mark.parametrize(
    ("weights", "group_size"), [("uint8", 32), ("uint8", 384), ("uint4", 128), ("uint4", None)]
)
def test_warps_that_split_k_keep_the_bits_of_asymmetric_codes(feature, random, weights, group_size):
    options = {"weights": weights, "group_size": group_size, "symmetric": False}
    layer, reference = pair(feature, random, (70, 1100), **options)
    for rows in (3, 70):
        x = floats(random, (rows, 1100))
        assert is_on_tensor_cores(layer, x)
        assert_same(layer(x), reference(x))


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize(("rows", "weights", "group_size"), [(13, "uint8", 64), (70, "uint4", 128)])
def test_every_choice_adds_groups_in_order(feature, random, share, rows, weights, group_size):
    options = {"weights": weights, "group_size": group_size, "symmetric": False}
    layer, reference = pair(feature, random, (301, 2300), **options)
    x = floats(random, (rows, 2300))
    assert_in_every_choice(share, reference(x), layer, x)


@pytest.mark.parametrize(("dtype", "smoothed"), [(SINGLE, False), (HALF, True)])
def test_inputs_in_two_terms_stay_within_the_bound(feature, random, dtype, smoothed):
    """The bound is tightest for the fewest inputs, and where only one of them is not zero."""
    for inputs in (128, 1096):
        options = {"weights": "int4", "group_size": 128, "inputs": "float"}
        layer, _ = pair(feature, random, (70, inputs), smoothed, **options)
        assert_one_launch(layer, np.ones(inputs, dtype))
        for rows in (1, 3, 150):
            x = random.standard_normal((rows, inputs)).astype(dtype)
            assert is_on_tensor_cores(layer, x)
            assert_within_bound(layer, x)
            assert_within_bound(layer, x * np.eye(rows, inputs, dtype=dtype))


def test_two_terms_have_the_whole_range_of_float32(feature, random):
    variant = "nvidia_mma" if feature == "nvidia_mma" else "nvidia_hopper"
    codes = np.eye(2, 128, dtype=np.int8)
    layer = clq.Linear.from_quantized(codes, 1, weights="int4", inputs="float", variant=variant)
    kind = np.finfo(SINGLE)
    ends = [kind.max, -kind.max, kind.smallest_normal, *kind.tiny * random.uniform(1, 2, 50)]
    values = np.concatenate([SINGLE(ends), any_bits(random, 200)])
    x = np.zeros((len(values), 128), SINGLE)
    with np.errstate(invalid="ignore"):
        normal = np.isfinite(values) & (np.abs(values) >= kind.smallest_normal)
    faults = SINGLE([[np.inf, np.nan], [-np.inf, np.nan], [np.nan, np.nan]])
    for run in (layer, lambda rows: np.stack([layer(row) for row in rows])):
        x[:, 0] = values
        np.testing.assert_allclose(run(x)[normal, 0], values[normal], rtol=2.0**-16)
        x[:3, 0] = faults[:, 0]
        assert_same(run(x)[:3], faults)
