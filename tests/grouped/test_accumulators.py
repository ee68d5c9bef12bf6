"""Linear with an accumulator: a chip's sums, exact ones, and registers of any width."""

import clquant as clq
import ml_dtypes
import numpy as np
import pytest
from clquant import Accumulator, Format, TensorCore

from tests.grouped.test_any_format import DIVIDING, E4M3, SINGLE, pair, weight_of
from tests.grouped.test_linear_recipes import variants
from tests.support import assert_same

SHAPE = (137, 328)  # with more outputs than a block of FP8 has
H100, B200 = TensorCore("h100"), TensorCore("b200")
FNUZ = "float8_e4m3fnuz"


@pytest.fixture(params=["nvidia_hopper", "portable_tiled", "portable"])
def chosen(request):
    """One for each layout, and the one that has wgmma."""
    if request.param not in variants():
        pytest.skip(f"the device cannot run {request.param}")
    return request.param


def short(each):
    return str(each)[:32]


@pytest.mark.parametrize(
    ("weights", "inputs", "accumulator", "options"),
    [
        (E4M3, E4M3, H100, {}),
        (E4M3, "float8_e5m2", TensorCore("h100", promote_every=128), {"per_tensor": True}),
        (E4M3, E4M3, TensorCore("ada"), {"input_scale": 0.01}),
        ("fp8_block", "fp8_block", H100, {}),
        ("mxfp6_e2m3", "mxfp8", B200, {}),
        ("mxfp4", "mxfp4", B200, {}),
        ("nvfp4", "nvfp4", B200, {"input_scale": 0.001}),
        (DIVIDING, DIVIDING, B200, {"input_scale": 500}),
        (FNUZ, FNUZ, TensorCore("mi300"), {}),
        ("e3m2", E4M3, TensorCore(terms=8, fraction_bits=9), {}),
        ("mxint8", "mxint8", "exact", {}),
        ("nf4", "int8", "exact", {}),
        (
            "uint4",
            Format("uint8", symmetric=False),
            "exact",
            {"group_size": 32, "symmetric": False},
        ),
        ("int8", "int8", "exact", {}),
    ],
    ids=short,
)
def test_a_layer_is_gemm_of_the_codes(chosen, random, weights, inputs, accumulator, options):
    options = {"weights": weights, "inputs": inputs, "accumulator": accumulator, **options}
    layer, reference = pair(random, chosen, SHAPE, **options)
    x = random.standard_normal((21, SHAPE[1]), SINGLE)
    x[2], x[5, 200] = 0, np.nan
    codes = clq.reference.encode(x, layer.inputs, global_scale=layer.input_scale)
    expected = clq.reference.gemm(
        codes, reference.encoded.T, layer.bias, beta=1, accumulator=accumulator
    )
    assert_same(layer(x), expected)
    assert_same(layer(x[7]), expected[7])
    assert_same(reference(x[:6].reshape(2, 3, -1)), expected[:6].reshape(2, 3, -1))
    assert layer.accumulator == accumulator


def test_a_global_scale_divides_a_rows_own(random):
    """Its reciprocal would be rounded first."""
    format = Format(DIVIDING, group_size=None)
    options = {"weights": format, "inputs": "int8", "global_scale": 3, "accumulator": "exact"}
    layer = clq.Linear.from_quantized(np.full((7, 1), 2), np.arange(9, 16), **options)
    assert_same(layer(SINGLE([127])), 127 * (np.arange(9, 16, dtype=SINGLE) / 3))


def test_chips_differ_by_hand():
    x = SINGLE([448] + [1] * 63)
    sums = [
        clq.Linear([x], weights=E4M3, inputs=E4M3, accumulator=each)(x).item()
        for each in ("exact", B200, H100, TensorCore("h100", promote_every=32))
    ]
    assert sums == [448**2 + 63, 448**2 + 63, 448**2, 448**2 + 32]


@pytest.mark.parametrize("dtype", [ml_dtypes.bfloat16, np.float64])
def test_a_rule_with_all_else_that_a_layer_has(random, dtype):
    made = clq.reference.Linear(weight_of(random, SHAPE), weights="nvfp4")
    options = {"weights": "nvfp4", "inputs": "nvfp4", "global_scale": made.global_scale}
    options |= {"permutation": random.permutation(SHAPE[1]), "bias": random.normal(size=SHAPE[0])}
    options |= {"smoothing": np.linspace(1, 3, SHAPE[1]), "activation": "relu", "accumulator": B200}
    layer, reference = (
        ops.Linear.from_quantized(made.codes, made.scales, **options)
        for ops in (clq, clq.reference)
    )
    x = random.standard_normal((2, 3, SHAPE[1])).astype(dtype)
    assert_same(layer(x), reference(x))
    assert_same(clq.capture(layer, x)(x), reference(x))


@pytest.mark.parametrize("shape", [(0, 40), (3, 0), (1, 1)])
@pytest.mark.parametrize(
    ("format", "accumulator"),
    [("fp8_block", H100), (E4M3, H100), ("int4", Accumulator(12, "saturate"))],
    ids=short,
)
def test_empty_and_least_sizes(format, accumulator, shape):
    options = {"weights": format, "inputs": format, "accumulator": accumulator}
    weight, bias = np.full(shape, 7, SINGLE), np.arange(shape[0]) + 1
    for rows in (0, 2):
        x = np.full((rows, shape[1]), 7, SINGLE)
        assert_same(*(ops.Linear(weight, bias, **options)(x) for ops in (clq, clq.reference)))


@pytest.mark.parametrize("format", [E4M3, "fp8_block"])
def test_the_fastest_fp8_on_hopper_is_wgmma_promoted_every_128(random, format):
    if "nvidia_hopper" not in variants():
        pytest.skip("the device cannot run nvidia_hopper")
    weight, options = weight_of(random, SHAPE), {"weights": format, "inputs": format}
    layer = clq.Linear(weight, **options)
    promoted = TensorCore("h100", promote_every=128)
    emulated = clq.Linear(weight, **options, accumulator=promoted, variant="portable_tiled")
    x = random.standard_normal((300, SHAPE[1])).astype(ml_dtypes.bfloat16)
    assert clq.configure(layer, x).launches[-1].kernel == "gemm/nvidia_wgmma.cl"
    assert clq.configure(emulated, x).launches[-1].kernel.startswith("gemm/emulation")
    for rows in (np.s_[:], np.s_[7], np.s_[3:40]):
        assert_same(layer(x[rows]), emulated(x)[rows])


def test_the_bound_of_fp8_covers_hoppers_sums(random):
    weight, x = weight_of(random, SHAPE), weight_of(random, (9, SHAPE[1])) ** 5
    options = {"weights": E4M3, "inputs": E4M3}
    fastest = clq.reference.Linear(weight, **options)
    promoted = clq.Linear(weight, **options, accumulator=TensorCore("h100", promote_every=128))
    assert np.all(abs(promoted(x) - fastest(x)) <= fastest._bound(x))


@pytest.mark.parametrize(
    ("accumulator", "options"),
    [
        (Accumulator(9, "saturate"), {"weights": "int4", "inputs": "int4"}),
        (Accumulator(12, "saturate"), {"weights": "uint4", "group_size": 50, "symmetric": False}),
        (Accumulator(11, "wrap"), {"weights": "int4", "group_size": 128}),
        (Accumulator(12, "saturate", block=3, block_bits=10), {"weights": "int4"}),
        (Accumulator(40, "wrap", block=2, block_bits=13), {}),
    ],
    ids=short,
)
def test_each_groups_sum_is_made_in_the_register(chosen, random, accumulator, options):
    weight, x = (random.standard_normal(each, SINGLE) for each in ((37, 328), (9, 328)))
    layer = clq.Linear(weight, x[0, :37], accumulator=accumulator, variant=chosen, **options)
    reference = clq.reference.Linear(weight, x[0, :37], accumulator=accumulator, **options)
    assert_same(layer(x), reference(x))
    assert_same(layer(x[3]), reference(x)[3])
    assert not np.array_equal(reference(x), clq.reference.Linear(weight, x[0, :37], **options)(x))


@pytest.mark.parametrize(("overflow", "expected"), [("wrap", -1020), ("saturate", 32767)])
def test_w8a8_in_16_bits_by_hand(overflow, expected):
    row, narrow = np.full(4, 127, SINGLE), Accumulator(16, overflow)
    for ops in (clq, clq.reference):
        assert ops.Linear([row], [0.5], accumulator=narrow)(row).tolist() == [expected + 0.5]


def test_a_wide_register_lifts_the_limit_on_a_groups_length():
    row = np.full(140_000, 127, SINGLE)
    layer = clq.Linear([row], accumulator=Accumulator(40))
    assert layer(row).tolist() == [SINGLE(127 * 127 * len(row))]


@pytest.mark.parametrize("ops", [clq, clq.reference])
@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"accumulator": "h100"}, ValueError, r"Write clq.TensorCore\('h100'\)"),
        ({"accumulator": 16}, TypeError, 'clq.Accumulator for integers, or "exact"'),
        ({"accumulator": H100}, TypeError, 'no instruction for int8 times int8.*"exact"'),
        ({"accumulator": H100, "inputs": "float"}, TypeError, "Give inputs a format"),
        ({"accumulator": Accumulator(), "inputs": "float"}, TypeError, "sums integers"),
        ({"accumulator": Accumulator(), "weights": "mxfp4"}, TypeError, "sums integers"),
        ({"accumulator": "exact", "weights": Format("uint4", offset="float")}, ValueError, "None"),
        (
            {"accumulator": H100, "weights": "mxfp4", "inputs": "mxfp4"},
            TypeError,
            r"works with accumulator=TensorCore\('b200'\)",
        ),
        (
            {"accumulator": H100, "weights": E4M3, "inputs": E4M3, "group_size": 48},
            ValueError,
            "multiple of 32",
        ),
    ],
    ids=short,
)
def test_bad_accumulators(ops, options, error, message):
    with pytest.raises(error, match=f"Linear: .*{message}"):
        ops.Linear(np.ones((2, 96)), **options)
