"""`Linear` with inputs="int16"."""

import pickle

import clquant as clq
import numpy as np
import pytest

from tests.support import any_layout, assert_same, floats


@pytest.mark.parametrize(
    "keywords",
    [
        {},
        {"weights": "int4"},
        {"weights": "uint3", "symmetric": False},
        {"input_scale": 1e-4, "per_tensor": True},
        {"input_scale": 1e-4, "smoothing": np.linspace(0.5, 2, 300)},
        {"accumulator": clq.Accumulator(24, "wrap")},
    ],
    ids=lambda each: "-".join(each),
)
def test_as_the_reference(random, keywords, tmp_path):
    weight, bias = floats(random, (70, 300)), floats(random, 70)
    layer, expected = (
        ops.Linear(weight, bias, inputs="int16", **keywords) for ops in (clq, clq.reference)
    )
    layer.save(tmp_path / "layer")
    for each, shape in zip(
        (layer, pickle.loads(pickle.dumps(layer)), clq.Linear.load(tmp_path / "layer")),
        ((2, 40, 300), (300,), (9, 300)),
        strict=True,
    ):
        x = np.float32(random.standard_normal(shape))
        assert_same(each(any_layout(random, x)), expected(x))
        assert_same(each.codes, expected.codes)
        assert each.inputs == "int16"
        assert "int16 inputs" in repr(each)


def test_rows_of_zeros_and_rows_that_are_not_finite(random):
    weight, x = floats(random, (5, 40)), floats(random, (4, 40))
    x[0], x[1, 3], x[2, 7] = 0, np.inf, np.nan
    assert_same(*(ops.Linear(weight, inputs="int16")(x) for ops in (clq, clq.reference)))


def test_an_outlier_costs_the_other_inputs_little(random):
    """Each input is off by half a step at most, which is 1 / 65534 of the row's greatest."""
    layer = clq.Linear(random.standard_normal((30, 200)), inputs="int16")
    x = np.float32(random.standard_normal((8, 200)))
    x[:, 0] = 300
    weight = layer.encoded.decode().astype(np.float64)
    bound = 300 / 65534 * abs(weight).sum(1) + 2**-21 * abs(x) @ abs(weight.T)
    assert np.all(abs(layer(x) - x @ weight.T) <= bound)


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"group_size": 2}, ValueError, "no groups"),
        ({"weights": "float8_e4m3fn"}, ValueError, "needs integer weights"),
        ({"accumulator": "exact"}, TypeError, "exact integers"),
        ({"accumulator": clq.Accumulator(32, "saturate")}, ValueError, "cannot saturate"),
    ],
)
def test_what_is_refused(keywords, error, message):
    with pytest.raises(error, match=message):
        clq.Linear(np.ones((2, 4)), inputs="int16", **keywords)
