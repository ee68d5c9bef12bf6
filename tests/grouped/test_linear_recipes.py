"""Linear's widths, groups and kinds of input. test_layers.py has its default recipe."""

import clquant as clq
import ml_dtypes
import numpy as np
import pytest

from tests.runtime import test_oclgrind
from tests.support import FLOATS, LAYOUTS, any_bits, assert_same, floats, simulated

WIDTHS = [f"{sign}int{bits}" for sign in ("", "u") for bits in range(2, 9)]
REFERENCES = pytest.mark.parametrize("ops", [clq, clq.reference], ids=["device", "reference"])

# Outputs, inputs and group size: ragged chunks, groups and tiles, and sums longer than floats hold.
SHAPES = [
    (71, 1300, None),
    (130, 256, 128),
    (33, 200, 32),
    (17, 1400, 640),
    (20, 1100, 550),
    (9, 70, 16),
    (5, 50, 7),
    (3, 37, 1),
    (16, 96, 1000),
    (1, 1, 1),
]
ROW_COUNTS = [1, 2, 7, 16, 67]


def variants():
    return clq.variants(clq.Linear.from_quantized([[0]], 1, weights="int4"))


def input_types():
    """Each type of x is one more program, which a CPU takes seconds to build."""
    return FLOATS if clq.current_context().device.kind == "gpu" else FLOATS[:1]


def references(*arguments, **options):
    layer = clq.Linear(*arguments, **options)
    reference = clq.reference.Linear(*arguments, **options)
    assert_same(
        (layer.codes, layer.scales, layer.zero_points),
        (reference.codes, reference.scales, reference.zero_points),
    )
    return layer, reference


def spread(layer, by_group):
    groups = np.arange(layer.in_features) // (layer.group_size or layer.in_features)
    return by_group[:, groups].astype(np.float64)


def weight_of(layer):
    return (layer.codes - spread(layer, layer.zero_points)) * spread(layer, layer.scales)


def assert_within_bound(layer, x):
    """The bound in docs/reference/layers.md."""
    observed, weight = np.asarray(layer(x)), weight_of(layer)
    inputs = x.astype(np.float32) / (np.float32(1) if layer.smoothing is None else layer.smoothing)
    bias = 0 if layer.bias is None else layer.bias
    exact = inputs @ weight.T + bias
    bound = (layer.in_features + 4) * 2.0**-22 * (np.abs(inputs) @ np.abs(weight).T + np.abs(bias))
    kind = ml_dtypes.finfo(x.dtype)
    bound += float(kind.eps) / 2 * (np.abs(exact) + bound) + float(kind.smallest_subnormal)
    assert observed.dtype == x.dtype
    assert np.all(np.abs(observed.astype(np.float64) - exact) <= bound)


@REFERENCES
def test_groups_by_hand(ops):
    layer = ops.Linear([[7, -1, 3, 70, -14]], [0.5], weights="uint4", group_size=2)
    assert layer.codes.tolist() == [[15, 7, 8, 15, 1]]
    assert (layer.scales.tolist(), layer.zero_points.tolist()) == ([[1, 10, 2]], [[8, 8, 8]])
    x = np.float32([254, 3, 100, -6, 5])  # its scale is 2 and its codes are 127, 2, 50, -3 and 2
    assert layer(x).tolist() == [((889 - 2) * 1 - 21 * 10 - 14 * 2) * 2 + 0.5]


def test_groups_are_added_in_order_and_unfused():
    codes, x = np.zeros((2, 96), np.int8), np.ones((20, 96), np.float32)
    codes[:, ::32] = [[1, 1, -1], [-3, 3, 0]]
    third = np.float32(1 / 3)  # three of them are 1 only once rounded
    arguments = codes, [[2**24, 1, 2**24], [third, third, 1]]
    options = {"weights": "int4", "group_size": 32, "input_scale": 1}
    layers = [clq.Linear.from_quantized(*arguments, **options, variant=name) for name in variants()]
    for layer in [clq.reference.Linear.from_quantized(*arguments, **options), *layers]:
        assert layer(x).tolist() == [[0, 0]] * 20
        assert layer(x[0]).tolist() == [0, 0]


@pytest.mark.parametrize("weights", WIDTHS)
@pytest.mark.parametrize("symmetric", [True, False])
def test_every_width(random, weights, symmetric):
    weight, x = random.standard_normal((19, 75), np.float32) + 0.5, floats(random, (6, 75))
    for sharing, scales in (({"per_tensor": True}, 1), ({}, 19), ({"group_size": 32}, 19 * 3)):
        layer, reference = references(weight, weights=weights, symmetric=symmetric, **sharing)
        assert len(np.unique(layer.scales)) == scales
        assert np.all(np.abs(weight_of(layer) - weight) <= spread(layer, layer.scales) * 0.5001)
        assert_same(layer(x), reference(x))
        assert_within_bound(
            clq.Linear(weight, weights=weights, inputs="float", symmetric=symmetric, **sharing), x
        )


@pytest.mark.parametrize("weights", ["int4", "uint8"])
@pytest.mark.parametrize("symmetric", [True, False])
def test_integer_inputs_give_the_same_bits_in_every_variant(random, weights, symmetric):
    for outputs, inputs, group_size in SHAPES:
        if group_size is None and weights == "uint8":
            continue  # that is the product of test_layers.py
        arguments = floats(random, (outputs, inputs)), floats(random, outputs)
        options = {"weights": weights, "group_size": group_size, "symmetric": symmetric}
        for variant in variants():
            layer, reference = references(*arguments, **options, variant=variant)
            assert layer.variant == variant
            for dtype in input_types():
                for rows in ROW_COUNTS:
                    x = floats(random, (rows, inputs), dtype)
                    assert_same(layer(x), reference(x))


@pytest.mark.parametrize("weights", ["uint4", "int8"])
@pytest.mark.parametrize("symmetric", [True, False])
def test_float_inputs_in_every_variant(random, weights, symmetric):
    """Small whole numbers and scales of 1/2 and 1 leave no rounding for a fault to hide in."""
    for outputs, inputs, group_size in SHAPES:
        options = {"weights": weights, "inputs": "float", "group_size": group_size}
        weight = random.standard_normal((outputs, inputs), np.float32) / 8
        for variant in variants():
            layer = clq.Linear(
                weight, floats(random, outputs), symmetric=symmetric, **options, variant=variant
            )
            scales = random.choice([0.5, 1], layer.scales.shape)
            whole = clq.Linear.from_quantized(
                layer.codes, scales, layer.zero_points, **options, variant=variant
            )
            for dtype in input_types():
                for rows in ROW_COUNTS:
                    assert_within_bound(layer, floats(random, (rows, inputs), dtype))
                    x = random.integers(-3, 4, (rows, inputs)).astype(dtype)
                    expected = x.astype(np.float64) @ weight_of(whole).T + 0.0
                    assert_same(whole(x), expected.astype(np.float32).astype(dtype))


@pytest.mark.parametrize(
    ("weights", "top", "longest"), [("uint4", 15, 1118481), ("uint8", 255, 65793)]
)
def test_the_largest_sums_are_exact_and_larger_ones_are_refused(weights, top, longest):
    options = {"weights": weights, "group_size": 2**21, "input_scale": 1}
    codes = np.repeat(np.uint8([[top], [0]]), longest + 1, axis=1)
    arguments = [1, 1], [0, top]
    values = np.array([-128, 127] * 9)[:, None]  # sums of the odd one are rounded in floats
    x, expected = np.repeat(np.float32(values), longest, 1), np.float32(values * top * longest)
    for variant in variants():
        layer = clq.Linear.from_quantized(codes[:, 1:], *arguments, **options, variant=variant)
        for rows in (2, 18) if weights == "uint8" else (2,):
            assert_same(layer(x[:rows]), np.hstack([expected, -expected])[:rows])
    for ops in (clq, clq.reference):
        with pytest.raises(OverflowError, match=f"group_size of {longest} or less"):
            ops.Linear.from_quantized(codes, *arguments, **options)


@REFERENCES
def test_an_overflow_without_groups_leaves_out_untouched(ops):
    layer = ops.Linear.from_quantized(np.full((1, 70000), 255), 1, 0, weights="uint8")
    out = np.float32([7])
    with pytest.raises(OverflowError, match="int32"):
        layer(np.ones(70000, np.float32), out=out)
    assert out == 7


@pytest.mark.parametrize("sign", [1, -1])
def test_only_weights_that_can_overflow_have_a_guard(sign):
    """Inputs of -128 reach -2**31, which fits, but not 2**31."""
    reach, x = 2**24 - (sign < 0), np.full(140_000, -128, np.float32)
    for total in (reach, reach + 1):
        steps = total // len(x) + (np.arange(len(x)) < total % len(x))
        layer = clq.Linear.from_quantized(sign * steps[None], 1, input_scale=1)
        assert ("sums_fit" in layer._describe(x).arguments) == (total == reach)
        if total == reach:
            assert layer(x).tolist() == [np.float32(-128 * sign * total)]
        else:
            with pytest.raises(OverflowError, match="int32"):
                layer(x)


@pytest.mark.parametrize("dtype", [*FLOATS, np.dtype(np.float64)], ids=str)
def test_types_and_layouts(random, dtype):
    weight, x = floats(random, (20, 128), dtype), random.standard_normal((2, 3, 128)).astype(dtype)
    layer, reference = references(clq.to_device(weight), weights="int4", group_size=64)
    weight_only = clq.Linear(weight, weights="int4", inputs="float", group_size=64)
    if dtype.itemsize < 8:
        assert_within_bound(weight_only, x)
    for layout in LAYOUTS:
        given = layout(x)
        assert type(layer(given)) is type(weight_only(given)) is type(given)
        assert_same(layer(given), reference(x))
        assert_same(weight_only(given), weight_only(x))


@pytest.mark.parametrize("input_scale", [None, 0.01])
@pytest.mark.parametrize("recipe", [{}, {"weights": "int4", "group_size": 32}], ids=str)
def test_smoothing_is_a_product_and_a_quotient_in_float32(random, recipe, input_scale):
    weight, bias = floats(random, (9, 77)), floats(random, 9)
    smoothing = np.float32(10 ** random.uniform(-1, 1, 77))
    x = np.concatenate([random.standard_normal((20, 77), np.float32), any_bits(random, (3, 77))])
    x[0], x[1] = 0, (np.arange(-38, 39, dtype=np.float32) + 0.5) * np.float32(0.01) * smoothing
    options = {**recipe, "input_scale": input_scale}
    with np.errstate(all="ignore"):
        expected = clq.reference.Linear(weight * smoothing, bias, **options)(x / smoothing)
    for context in (clq.current_context(), simulated("gpu"))[: 1 + bool(recipe)]:
        with context:
            for layer in references(weight, bias, smoothing=smoothing, **options):
                assert_same(layer(x), expected)


@REFERENCES
def test_smoothing_with_float_inputs(random, ops):
    options = {"weights": "int4", "inputs": "float", "smoothing": random.uniform(0.1, 9, 128)}
    layer = ops.Linear(floats(random, (9, 128)), floats(random, 9), **options)
    assert_within_bound(layer, floats(random, (4, 128)))


def test_a_faulty_row_stays_in_its_row(random):
    weight, x = floats(random, (5, 40)), floats(random, (20, 40))
    x[3, -1], x[4, 0] = np.nan, np.inf
    for variant in variants():
        for inputs in ("int8", "float"):
            result = clq.Linear(weight, weights="int4", inputs=inputs, variant=variant)(x)
            assert np.isfinite(result).any(axis=1).tolist() == [i not in (3, 4) for i in range(20)]
            assert np.isfinite(result).sum() == 18 * 5


def test_an_activation_follows_the_bias(random):
    options = {"weights": "int3", "group_size": 32, "activation": clq.Activation("leaky_relu", 0.5)}
    layer, reference = references(floats(random, (9, 40)), floats(random, 9), **options)
    x = floats(random, (3, 40))
    assert_same(layer(x), reference(x))


@REFERENCES
@pytest.mark.parametrize("inputs", ["int8", "float"])
@pytest.mark.parametrize("group_size", [None, 4])
def test_empty_shapes(ops, inputs, group_size):
    options = {"weights": "int4", "inputs": inputs, "group_size": group_size, "symmetric": False}
    for variant in variants():
        layer = ops.Linear(np.zeros((2, 0)), [1, 2], **options, variant=variant)
        assert layer.codes.shape == (2, 0)
        for rows in (1, 20):
            assert layer(np.zeros((rows, 0), np.float32)).tolist() == [[1, 2]] * rows
    assert ops.Linear(np.zeros((0, 5)), **options)(np.ones((3, 5))).shape == (3, 0)
    assert ops.Linear(np.ones((2, 5)), **options)(np.ones((0, 5))).shape == (0, 2)


@pytest.mark.parametrize("weights", ["int8", "int4"])
def test_out_and_plans(random, weights):
    layer, reference = references(floats(random, (40, 40)), floats(random, 40), weights=weights)
    x = floats(random, (3, 7, 40))
    for each, place in ((layer, np.array), (layer, clq.to_device), (reference, np.array)):
        both = place(x)
        assert each(both, out=both) is both
        assert_same(both, reference(x))
    assert clq.validate(layer, clq.Spec((5, 40), np.float16)) == clq.Spec((5, 40), np.float16)

    out = clq.to_device(np.zeros_like(x))
    plan, window = clq.configure(layer, clq.to_device(x), out=out), np.s_[1:, 2:5, 3:20]
    expected = np.zeros_like(x)
    expected[window] = reference(x)[window]
    assert plan.variant == layer.variant
    assert_same(plan.run(window), expected)
    assert_same(plan.run(x=clq.to_device(-x)), reference(-x))


def test_four_bits_are_held_and_multiplied_two_to_a_byte(random):
    """The pool would round this size up by 5%."""
    weight = floats(random, (528, 1024))
    for variant in variants():
        layer = clq.Linear(
            weight, weights="uint4", group_size=128, symmetric=False, variant=variant
        )
        assert layer.nbytes == weight.size // 2 + weight.size // 128 * 5
        kernels = [each.kernel for each in clq.configure(layer, weight[:40]).launches]
        assert [name.split("/")[0] for name in kernels] == ["quantize", "grouped"]
        assert "pack" not in kernels[1]


@REFERENCES
def test_a_layer_shows_its_recipe(ops):
    bias, smoothing = np.float32([1, 2]), np.float32([1, 2, 4])
    options = {"weights": "uint3", "group_size": 2, "symmetric": False, "input_scale": 0.5}
    layer = ops.Linear(np.ones((2, 3)), bias, smoothing=smoothing, activation="relu", **options)
    bias[:] = smoothing[:] = 0
    assert {name: getattr(layer, name) for name in options} == options
    assert (layer.out_features, layer.in_features, layer.inputs) == (2, 3, "int8")
    assert (layer.bias.tolist(), layer.smoothing.tolist()) == ([1, 2], [1, 2, 4])
    assert (layer.activation, layer.per_tensor) == (clq.Activation("relu"), False)
    summary = "3 -> 2, asymmetric uint3 weights in groups of 2, smoothed static int8 inputs, relu"
    assert summary in repr(layer)


@REFERENCES
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"weights": "int1"}, ValueError, '"int2" to "int8"'),
        ({"weights": 4}, ValueError, "weights must be.*not 4"),
        ({"inputs": "float16"}, ValueError, '"float" for inputs of any float type'),
        ({"group_size": -1}, ValueError, "None gives one scale per output"),
        ({"group_size": 1.5}, TypeError, "group_size must be an integer"),
        ({"group_size": 2, "per_tensor": True}, ValueError, "per_tensor leaves no groups"),
        ({"inputs": "float", "input_scale": 1}, ValueError, "input_scale quantizes the inputs"),
        ({"smoothing": [1, 2]}, ValueError, r"smoothing must be one per input, with shape \(3,\)"),
        ({"smoothing": [1, 0, 1]}, ValueError, "smoothing must be positive and finite"),
        ({"smoothing": [1, np.nan, 1]}, ValueError, "smoothing must be positive and finite"),
        ({"smoothing": [1, 3e38, 1]}, ValueError, "must be finite"),
        ({"weights": "int4", "variant": "x86_amx"}, ValueError, "variant must be.*portable"),
    ],
)
def test_bad_recipes(ops, options, error, message):
    with pytest.raises(error, match=message):
        ops.Linear(np.full((2, 3), 2.0), **options)


def small_calls():
    random = np.random.default_rng(0)
    smoothing, x = random.uniform(1, 2, 70), floats(random, (17, 70))
    for variant, weights, group_size, rows in [
        ("portable_tiled", "int4", 32, 2),
        ("portable_tiled", "int8", 32, 1),
        ("portable_tiled", "int4", 7, 17),
        ("portable", "int8", 6, 2),
    ]:
        options = {"weights": weights, "group_size": group_size, "variant": variant}
        layer, reference = references(
            floats(random, (5, 70)), symmetric=False, smoothing=smoothing, **options
        )
        assert_same(layer(x[:rows]), reference(x[:rows]))


@test_oclgrind.pytestmark
def test_kernels_are_clean_under_oclgrind(tmp_path):
    script = (
        "from tests.grouped import test_linear_recipes\n"
        "with support.simulated('gpu'): test_linear_recipes.small_calls()"
    )
    assert test_oclgrind.report_on(script, tmp_path) == ""
