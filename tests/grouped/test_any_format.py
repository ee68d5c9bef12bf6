"""Linear with any format on either side, and with what published checkpoints hold."""

import pickle

import clquant as clq
import ml_dtypes
import numpy as np
import pytest
from clquant import Format

from tests.grouped.test_linear_recipes import variants
from tests.runtime.test_choices import SHARES, assert_in_every_choice
from tests.support import assert_same, floats

BRAIN, SINGLE = ml_dtypes.bfloat16, np.float32
E4M3 = "float8_e4m3fn"
DIVIDING = Format("nvfp4", match="compressed-tensors")
SHAPE = (70, 328)  # ragged for every panel, tile, group and word of scales

WEIGHTS = [
    "mxfp4",
    "nvfp4",
    DIVIDING,
    "nf4",
    "mxfp8",
    "mxfp8_e5m2",
    "mxfp6_e2m3",
    "mxint8",
    E4M3,
    Format("fp8_block", group_rows=32),
    Format("float8_e4m3fnuz", per_tensor=True),
    Format("e1m1", group_size=7, scale_dtype="float16"),
    Format("mxfp4", group_size=24),
    Format(np.linspace(-1, 2, 40) ** 3, group_size=64),
    Format("int4", group_size=32, full_range=True, scale_dtype="bfloat16"),
    Format("uint3", group_size=32, offset="float"),
    Format("uint8", offset="float"),
]


@pytest.fixture(params=["nvidia_hopper", "nvidia_mma", "portable_tiled", "portable"])
def chosen(request):
    """x86_avx2 has no kernel of its own for these."""
    if request.param not in variants():
        pytest.skip(f"the device cannot run {request.param}")
    return request.param


def types_for(variant):
    """Each costs PoCL a program, and only the tensor cores treat them differently."""
    return (SINGLE, BRAIN, np.float16) if variant.startswith("nvidia") else (SINGLE,)


def weight_of(random, shape=SHAPE):
    """Its blocks differ in size, and one is zeros."""
    sizes = np.repeat(2.0 ** random.integers(-5, 2, (shape[0], shape[1] // 8 + 1)), 8, axis=1)
    weight = SINGLE(random.standard_normal(shape) * sizes[:, : shape[1]])
    weight[:1, :128] = 0
    return weight


def pair(random, variant=None, shape=SHAPE, **options):
    weight, bias = weight_of(random, shape), SINGLE(random.standard_normal(shape[0]))
    layer = clq.Linear(weight, bias, variant=variant, **options)
    return layer, clq.reference.Linear(weight, bias, **options)


def assert_near(layer, x, values=None):
    """The documented bound, from public parts alone. `values` are what the weight meets."""
    values = np.float64(x if values is None else values)
    weight, bias = np.float64(layer.encoded.decode()), 0 if layer.bias is None else layer.bias
    exact = values @ weight.T + bias
    bound = (layer.in_features + 8) * 2.0**-22 * (abs(values) @ abs(weight).T + abs(bias))
    kind = ml_dtypes.finfo(x.dtype)
    bound += float(kind.eps) / 2 * (abs(exact) + bound) + float(kind.smallest_subnormal)
    assert np.all(abs(np.float64(layer(x)) - exact) <= bound)


def parts(layer):
    return layer.codes.view(np.uint8), layer.scales, layer.zero_points, layer.encoded.decode()


@pytest.mark.parametrize("weights", WEIGHTS, ids=lambda each: str(each)[:40])
def test_weights_of_any_format(chosen, random, weights):
    weight = weight_of(random)
    layer = clq.Linear(weight, weights=weights, inputs="float", variant=chosen)
    reference = clq.reference.Linear(weight, weights=weights, inputs="float")
    assert_same(parts(layer), parts(reference))
    decoded = clq.reference.fake_quantize(weight, weights)
    assert_same(layer.encoded.decode(), decoded)
    for dtype in types_for(chosen):
        for rows in (1, 3, 23):
            assert_near(layer, random.standard_normal((rows, SHAPE[1])).astype(dtype))
    x = random.standard_normal((2, SHAPE[1]), SINGLE)
    assert_near(reference, x)
    if layer.global_scale is None:  # each result is then one exact term
        each = np.eye(SHAPE[1], dtype=SINGLE)
        assert_same(layer(each), decoded.T + 0)
        assert_same(layer(each[[0, 77, 327]]), decoded.T[[0, 77, 327]] + 0)


@pytest.mark.parametrize("element", ["float4_e2m1fn", "e3m0", E4M3, "float8_e5m2", "e3m4", "e6m1"])
def test_every_finite_code_and_scale_is_decoded(chosen, element):
    """Outputs have the scales from 2**-60 to 2**60, or all of E4M3's."""
    for scale_dtype, scales in (
        ("float8_e8m0fnu", np.arange(67, 188)),
        (E4M3, np.r_[:127, 128:255]),
    ):
        format = Format(element, group_size=16, scale_dtype=scale_dtype)
        values = format.element.values()[: format.element.high + 1]
        row = np.resize(np.flatnonzero(np.isfinite(values)), 256)
        layer = clq.Linear.from_quantized(
            np.tile(row, (len(scales), 1)),
            np.tile(np.uint8(scales)[:, None], 16),
            weights=format,
            inputs="float",
            variant=chosen,
        )
        expected = values[row, None] * SINGLE(np.uint8(scales).view(scale_dtype)) + 0
        each = np.eye(256, dtype=SINGLE)
        assert_same(layer(each), expected)
        for at in range(0, 256, 2 if chosen.startswith("nvidia") else 86):
            assert_same(layer(each[at : at + 2]), expected[at : at + 2])


@pytest.mark.parametrize(
    ("weights", "inputs", "options"),
    [
        ("mxfp4", "mxfp4", {}),
        ("mxfp4", "mxfp8", {"smoothing": np.linspace(0.5, 3, SHAPE[1])}),
        ("nvfp4", "nvfp4", {"input_scale": 0.001}),
        (DIVIDING, DIVIDING, {"input_scale": 500}),
        ("nf4", "int8", {}),
        ("mxint8", "mxint8", {}),
        ("mxfp6_e3m2", "float6_e2m3fn", {"input_scale": 0.3}),
        ("int4", Format("int4", group_size=32), {"group_size": 128}),
        ("int8", Format("uint4", symmetric=False), {}),
        ("int4", "nf4", {}),
        ("int8", E4M3, {}),
    ],
    ids=lambda each: str(each)[:24],
)
def test_a_row_in_any_format_does_not_depend_on_its_batch(chosen, random, weights, inputs, options):
    layer, reference = pair(random, chosen, weights=weights, inputs=inputs, **options)
    for dtype in types_for(chosen):
        x = random.standard_normal((300 if chosen != "portable_tiled" else 70, SHAPE[1])).astype(
            dtype
        )
        x[5] = 0
        values = clq.reference.fake_quantize(
            SINGLE(x) / (1 if layer.smoothing is None else layer.smoothing),
            layer.inputs,
            global_scale=layer.input_scale,
        )
        assert_near(layer, x, values)
        assert_near(reference, x[:7], values[:7])
        whole = layer(x)
        for rows in (np.s_[7], np.s_[3:6], np.s_[-50:-10]):
            assert_same(layer(x[rows]), whole[rows])


@pytest.mark.parametrize("inputs", ["nvfp4", Format(E4M3, per_tensor=True)], ids=str)
def test_a_scale_from_the_whole_input_survives_a_window(random, inputs):
    layer, _ = pair(random, weights="nvfp4", inputs=inputs)
    x = random.standard_normal((2, 9, SHAPE[1]), SINGLE)
    x[1, 8, 0] = 77
    assert_near(layer, x, clq.reference.fake_quantize(x, inputs))
    out = clq.configure(layer, x).run(window=np.s_[:1, :4])
    assert_same(out[:1, :4], layer(x)[:1, :4])


@pytest.mark.parametrize("inputs", ["mxfp4", E4M3, "int4"])
def test_a_nan_spoils_only_its_own_row(random, inputs):
    layer, _ = pair(random, weights="int4", group_size=32, inputs=inputs)
    x = random.standard_normal((3, SHAPE[1]), SINGLE)
    clean = layer(x)
    x[1, 200] = np.nan
    assert np.isnan(layer(x)[1]).all()
    assert_same(layer(x)[::2], clean[::2])


@pytest.mark.parametrize(
    "options",
    [
        {"weights": "int4", "inputs": "int4"},
        {"weights": "uint4", "group_size": 32, "symmetric": False, "inputs": "uint3"},
        {"weights": "int4", "inputs": Format("int4", full_range=True), "input_scale": 0.3},
        {"inputs": Format("int8", per_tensor=True), "smoothing": np.linspace(1, 2, SHAPE[1])},
        {"weights": Format("int4", group_size=128, full_range=True)},
        {"weights": "mxint8"},
    ],
    ids=lambda each: str(each)[:60],
)
def test_integers_on_both_sides_have_the_same_bits_everywhere(chosen, random, options):
    layer, reference = pair(random, chosen, **options)
    for rows in (1, 23):
        x = floats(random, (rows, SHAPE[1]))
        assert_same(layer(x), reference(x))


def test_w4a4_by_hand():
    layer = clq.Linear.from_quantized([[-8, 7, 1]], 0.5, weights="int4", inputs="int4")
    assert layer(SINGLE([14, -5, 3.2])).tolist() == [(-8 * 7 + 7 * -2 + 2) * 2 * 0.5]


@pytest.mark.parametrize("inputs", ["int8", "float"])
def test_zero_and_negative_scales_with_a_permutation(chosen, random, inputs):
    """Many rows of floats are what Hopper rescales from one group's scale to the next."""
    codes, order = random.integers(-8, 8, (130, 640)), random.permutation(640)
    scales = random.choice([0, 0, -0.5, 1, -2], (130, 5))
    smoothing = random.choice([1, 2], 640)
    options = {"weights": "int4", "group_size": 128, "inputs": inputs, "permutation": order}
    layer = clq.Linear.from_quantized(codes, scales, smoothing=smoothing, variant=chosen, **options)
    weight = np.zeros((130, 640))
    weight[:, order] = codes * np.repeat(scales, 128, axis=1)
    assert_same(layer.encoded.decode() + 0, SINGLE(weight) + 0)
    for rows in (1, 20, 4000 if chosen == "nvidia_hopper" else 33):
        x = random.integers(-127, 128, (rows, 640))
        x[:, 0] = 127
        assert_same(layer(SINGLE(x * smoothing)) + 0, SINGLE(x @ weight.T) + 0)


def test_float_offsets_by_hand(chosen):
    given = {"weights": "uint4", "group_size": 2, "inputs": "float", "variant": chosen}
    layer = clq.Linear.from_quantized([[0, 15, 3]], [[0.5, 0]], offsets=[[-1.25, 3]], **given)
    assert layer(np.eye(3, dtype=SINGLE))[:, 0].tolist() == [-1.25, 6.25, 3]
    assert (layer.offsets.tolist(), layer.weights.offset) == ([[-1.25, 3]], "float")


@pytest.mark.parametrize("share", range(SHARES))
@pytest.mark.parametrize(("weights", "rows"), [("nvfp4", 2), ("mxfp4", 300), ("mxfp8", 70)])
def test_every_choice_on_tensor_cores(random, share, weights, rows):
    """Small whole numbers leave no rounding for a fault to hide in."""
    if "nvidia_wgmma" not in clq.current_context().device.features:
        pytest.skip("the device lacks nvidia_wgmma")
    weight = SINGLE(random.choice([0, 1, -2, 3, -6], (301, 2304)))
    weight[:, ::16] = 6
    weight *= np.repeat(random.choice([1, 2, 4], (301, 72)), 32, axis=1)
    weight[0, :16] = 2688 * (weights == "nvfp4")  # for a global scale of 1
    layer = clq.Linear(weight, weights=weights, inputs="float")
    x = random.integers(-1, 2, (rows, 2304)).astype(BRAIN)
    assert (
        clq.configure(layer, x).launches[-1].kernel.startswith(("grouped/nvidia", "grouped/wgmma"))
    )
    assert_in_every_choice(share, (SINGLE(x) @ weight.T + 0).astype(BRAIN), layer, x)


@pytest.mark.parametrize("shape", [(0, 40), (3, 0), (1, 1)])
@pytest.mark.parametrize("format", ["nvfp4", "mxfp4", "fp8_block", "int4"])
def test_empty_and_least_sizes(format, shape):
    options = {"weights": format, "inputs": format}
    weight, bias = np.full(shape, 7, SINGLE), np.arange(shape[0]) + 1
    layer = pickle.loads(pickle.dumps(clq.Linear(weight, bias, **options)))
    for rows in (0, 2):
        x = np.full((rows, shape[1]), 7, SINGLE)
        assert_near(layer, x, clq.reference.fake_quantize(x, layer.inputs))


@pytest.mark.parametrize(("weights", "bits"), [("mxfp4", 4.25), ("nvfp4", 4.5), ("mxfp8", 8.25)])
def test_a_device_holds_the_packed_size(weights, bits):
    layer = clq.Linear(np.ones((64, 1024), SINGLE), weights=weights)
    assert 0 <= layer.nbytes - 64 * 1024 * bits / 8 <= 64


def test_attributes_make_the_layer_again(random):
    layer, _ = pair(random, weights=DIVIDING, inputs="mxfp8")
    assert (layer.weights, layer.inputs, layer.group_size) == (DIVIDING, Format("mxfp8"), 16)
    assert "match='compressed-tensors') weights, dynamic mxfp8 inputs" in repr(layer)
    given = {"weights": layer.weights, "inputs": layer.inputs, "global_scale": layer.global_scale}
    x = random.standard_normal((2, SHAPE[1]), SINGLE)
    for scales in (layer.scales, layer.encoded.scales, layer.encoded.scales.view(np.uint8)):
        again = clq.Linear.from_quantized(layer.codes, scales, bias=layer.bias, **given)
        assert_same(again(x), layer(x))
    released = clq.Linear(
        np.ones((1, 4)), weights=Format("int4", group_size=2), inputs=Format("int8")
    )
    assert (released.weights, released.inputs, released.group_size) == ("int4", "int8", 2)


@pytest.mark.parametrize("ops", [clq, clq.reference])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "mxfp5"}, "weights must be .*Did you mean 'mxfp[48]'"),
        ({"inputs": "nvfp8"}, "inputs must be .*Did you mean"),
        ({"weights": Format("mxfp4"), "group_size": 16}, r"clq.Format\(weights, group_size=16\)"),
        ({"weights": Format("int4"), "symmetric": False}, "has its own symmetric"),
        ({"weights": "mxfp4", "symmetric": False}, "is for integers"),
        ({"inputs": "mxfp4", "input_scale": 1}, "one symmetric scale for all of x"),
        ({"weights": "nf4", "smoothing": [1, 3e38]}, "must be finite"),
    ],
    ids=str,
)
def test_bad_keywords(ops, options, message):
    with pytest.raises(ValueError, match=message):
        ops.Linear(np.full((2, 2), 2.0), **options)


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"codes": [[1, 0x7F]]}, ValueError, r"codes must be finite, but holds nan at \[0, 1\]"),
        ({"codes": [[1.0, 2.0]]}, TypeError, "float8_e4m3fn or uint8"),
        ({"codes": [[1, 16]], "weights": "mxfp4"}, ValueError, "codes must be from 0 to 15"),
        ({"scales": [[3]]}, ValueError, "must be values of float8_e8m0fnu"),
        ({"scales": np.uint8([[255]])}, ValueError, "scales must be finite"),
        ({"zero_points": 1}, ValueError, "is for integers"),
        ({"offsets": 1, "weights": "int4"}, ValueError, "Use 'uint4'"),
        ({"offsets": 1, "zero_points": 1}, ValueError, "zero_points or offsets, not both"),
        ({"weights": Format("uint4", offset="float")}, ValueError, "needs offsets"),
        ({"weights": "nvfp4"}, ValueError, "needs global_scale"),
        ({"global_scale": 2}, ValueError, "only a format with the name 'nvfp4'"),
        ({"weights": DIVIDING, "global_scale": 0}, ValueError, "must not be 0"),
        ({"permutation": [1, 1]}, ValueError, "each of 0 to 1 once.*g_idx"),
        ({"permutation": [0]}, ValueError, "each of 0 to 1 once"),
    ],
    ids=str,
)
def test_bad_parts(change, error, message):
    good = {"codes": [[1, 2]], "scales": [[1]], "weights": "mxfp8"}
    with pytest.raises(error, match=f"Linear.from_quantized: .*{message}"):
        clq.Linear.from_quantized(**good | change)
