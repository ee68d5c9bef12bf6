"""A layer's overflow counts and safe width."""

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_same

SIZE = 40
NARROW = clq.Accumulator(11, "saturate")
RECIPES = {
    "plain": {},
    "static": {"input_scale": 0.02, "smoothing": np.arange(1, SIZE + 1) / 20, "symmetric": False},
    "grouped": {"weights": "uint4", "group_size": 16, "symmetric": False, "rotation": "hadamard"},
    "4-bit inputs": {"inputs": "uint4"},
}


@pytest.mark.parametrize("options", RECIPES.values(), ids=RECIPES)
def test_counts_and_widths_equal_the_references(random, options):
    weight, x = (random.standard_normal(each, np.float32) for each in ((5, SIZE), (2, 3, SIZE)))
    options = options | {"accumulator": NARROW}
    layer, reference = (each.Linear(weight, **options) for each in (clq, clq.reference))
    counts = layer.count_overflows(x)
    assert counts.any()
    assert_same(counts, reference.count_overflows(x))
    assert_same(layer.count_overflows(clq.to_device(x[0, 0])), counts[0, 0])
    assert_same(layer.count_overflows(x[:0]), counts[:0])
    assert_same(layer.accumulator_bits(), reference.accumulator_bits())


def test_counts_follow_a_permutation(random):
    codes, x = random.integers(-128, 128, (5, SIZE)), random.standard_normal((3, SIZE), np.float32)
    options = {"permutation": random.permutation(SIZE), "accumulator": NARROW}
    layers = (each.Linear.from_quantized(codes, 1.0, **options) for each in (clq, clq.reference))
    assert_same(*(each.count_overflows(x) for each in layers))


@pytest.mark.parametrize(
    ("options", "weight", "width"),
    [
        ({}, [127, 1, 1], 15),  # 129 * 127 is 2**14 - 1
        ({"input_scale": 2**-10}, [127, 1, 1], 16),
        ({"inputs": "int4"}, [127, 19, 0], 11),  # 146 * 7 is 2**10 - 2
        ({"inputs": "int4", "input_scale": 2**-10}, [127, 19, 0], 12),
        ({"inputs": clq.Format("int4", scale_rule="floor")}, [127, 19, 0], 12),
        ({"inputs": clq.Format("int4", full_range=True)}, [127, 19, 0], 12),
    ],
)
def test_the_safe_width_is_the_least_that_the_worst_input_leaves_exact(options, weight, width):
    def result(accumulator):
        layer = clq.reference.Linear(np.float32([weight]), accumulator=accumulator, **options)
        return layer(np.float32([[7.5] * 3, [-7.5] * 3])).tolist()

    assert clq.reference.Linear(np.float32([weight]), **options).accumulator_bits() == [width]
    assert result(clq.Accumulator(width)) == result(None) != result(clq.Accumulator(width - 1))


def test_the_safe_width_holds_for_inputs_that_are_rounded_down(random):
    x, inputs = -random.uniform(1, 2, (200, 1)) * np.ones(3), clq.Format("int4", rounding="floor")
    assert clq.reference.encode(x, inputs).codes.min() == -8
    layer = clq.reference.Linear(np.float32([[127, 19, 0]]), inputs=inputs)
    assert layer.accumulator_bits() == [12]


@pytest.mark.parametrize("library", [clq, clq.reference], ids=["device", "reference"])
def test_a_layer_without_integer_sums_or_an_accumulator_says_so(library):
    weight = np.ones((5, SIZE), np.float32)
    with pytest.raises(TypeError, match=r"float inputs\) sums floats"):
        library.Linear(weight, inputs="float").accumulator_bits()
    with pytest.raises(TypeError, match="has no accumulator"):
        library.Linear(weight).count_overflows(weight)
    with pytest.raises(ValueError, match="40"):
        library.Linear(weight, accumulator=NARROW).count_overflows(weight.T)
