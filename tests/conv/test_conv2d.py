import clquant as clq
import numpy as np
import pytest

from tests.support import SIGN_PAIRS, any_layout, assert_as_reference, assert_same, codes, simulated


@pytest.fixture(params=[clq, clq.reference], ids=["device", "reference"])
def ops(request):
    return request.param


def whole(random, shape, dtype):
    return random.integers(-3, 4, shape).astype(dtype)


def any_convolution(random, make, types, inputs, filters, groups):
    """x, w and the options of a random geometry. The counts are for each group."""
    taps, dilation = random.integers(1, 4, 2), random.integers(1, 3, 2)
    padding = ["valid", "same", 1, random.integers(0, 4, (2, 2)).tolist()][random.integers(4)]
    size = (taps - 1) * dilation + random.integers(1, 12, 2)
    x = make(random, (random.integers(1, 4), *size, inputs * groups), types[0])
    w = make(random, (filters * groups, *taps, inputs), types[1])
    layout = random.choice(["nhwc", "nchw"])
    if layout == "nchw":
        x, w = np.moveaxis(x, 3, 1), np.moveaxis(w, 3, 1)
    options = {"stride": tuple(random.integers(1, 4, 2)), "dilation": tuple(dilation)}
    return x, w, {**options, "padding": padding, "groups": groups, "layout": layout}


KINDS = {
    "dense": [(1, 1, 1), (3, 7, 1), (16, 33, 1), (37, 16, 1), (64, 70, 1), (48, 136, 1)],
    "depthwise": [(1, 1, 2), (1, 1, 16), (1, 1, 37)],
    "multiplied": [(1, 3, 7), (2, 5, 4), (20, 1, 2)],
    "wide groups": [(16, 17, 2), (19, 16, 3)],
}


def test_padding_holds_the_zero_point(ops):
    x, w = np.uint8([11, 12, 13, 14]).reshape(1, 2, 2, 1), np.arange(1, 10, dtype=np.int8)
    result = ops.conv2d(x, w.reshape(1, 3, 3, 1), padding=1, x_zero_point=10)
    assert result.squeeze().tolist() == [[77, 67], [47, 37]]


def test_same_with_a_stride(ops):
    x, w = (
        np.arange(1, 21, dtype=np.int8).reshape(1, 4, 5, 1),
        np.int8([1, 2, 3, 4]).reshape(1, 2, 2, 1),
    )
    results = [
        ops.conv2d(x, w, stride=each, padding="same").squeeze().tolist() for each in (2, (2, 4))
    ]
    assert results == [[[51, 71, 35], [151, 171, 75]], [[51, 35], [151, 75]]]


def test_the_reference_agrees_with_torch(random):
    torch = pytest.importorskip("torch")
    x, w, bias = (
        whole(random, (2, 6, 9, 8), "f4"),
        whole(random, (4, 3, 3, 2), "f4"),
        whole(random, 4, "f4"),
    )
    options = {"stride": (2, 1), "padding": (1, 2), "dilation": (1, 3), "groups": 2}
    expected = torch.nn.functional.conv2d(*map(torch.from_numpy, (x, w, bias)), **options)
    np.testing.assert_array_equal(
        clq.reference.conv2d(x, w, bias=bias, layout="nchw", **options), expected
    )


@pytest.mark.parametrize("kind", KINDS)
def test_codes(random, each_context, kind):
    for counts in KINDS[kind] * 4:
        x, w, options = any_convolution(random, codes, ("uint8", "int8"), *counts)
        filters = len(w)
        terms = {
            "x_zero_point": int(random.integers(1, 256)),
            "w_zero_point": any_layout(random, codes(random, filters, np.int8)),
            "bias": random.integers(-9999, 9999, filters),
            "output": clq.Requantize(10 ** random.uniform(-4, -3, filters), zero_point=-3),
        }
        weights = clq.pack(w) if random.integers(2) else any_layout(random, w)
        assert_as_reference("conv2d", any_layout(random, x), weights, **options, **terms)


def test_every_variant(random, variant):
    for counts in KINDS["dense"]:
        x, w, options = any_convolution(random, codes, ("uint8", "int8"), *counts)
        assert_as_reference("conv2d", x, w, **options, variant=variant)
        assert_as_reference("conv2d", x, clq.pack(w), **options, x_zero_point=200, variant=variant)


@pytest.mark.parametrize("types", SIGN_PAIRS, ids="-".join)
def test_every_pair_of_signs(random, types):
    for counts in ((19, 5, 1), (1, 1, 19)):
        x, w, options = any_convolution(random, codes, types, *counts)
        assert_as_reference("conv2d", x, w, **options, x_zero_point=101, w_zero_point=7)


def test_a_stage_on_filters_with_no_zero_point(random):
    """The case that Hopper gathers in one kernel."""
    for counts in KINDS["dense"] * 3:
        x, w, options = any_convolution(random, codes, ("uint8", "int8"), *counts)
        stage = clq.Requantize(10 ** random.uniform(-4, -3, len(w)), rounding="half_even")
        terms = {"x_zero_point": 77, "bias": random.integers(-9999, 9999, len(w)), "output": stage}
        assert_as_reference("conv2d", any_layout(random, x), w, **options, **terms)


@pytest.mark.parametrize("filters", [24, 264])
def test_more_tiles_than_a_gpu_holds_at_once(random, filters):
    x, w = codes(random, (1, 260, 200, 16), np.uint8), codes(random, (filters, 1, 1, 16), np.int8)
    assert_as_reference("conv2d", x, w)


def test_a_first_layer_that_outgrows_the_workspace(random):
    x, w = codes(random, (43, 224, 224, 3), np.uint8), codes(random, (8, 11, 9, 3), np.int8)
    options = {"stride": 2, "padding": 3, "x_zero_point": 200}
    assert_same(clq.conv2d(x, w, **options)[::21], clq.reference.conv2d(x[::21], w, **options))


def test_row_scales_follow_their_pixels_from_part_to_part(random):
    x, w = codes(random, (3, 12, 11, 16), np.int8), codes(random, (5, 3, 3, 16), np.int8)
    stage = clq.Dequantize(random.random(5), row_scale=random.random((3, 1, 11)), activation="relu")
    with simulated("gpu"):
        assert_as_reference("conv2d", x, w, padding="same", output=stage, variant="portable")


def test_the_input_is_never_unrolled_whole():
    x, w = clq.empty((8, 224, 224, 32), np.int8), np.zeros((4, 3, 3, 32), np.int8)
    launches = clq.configure(clq.conv2d, x, w, variant="portable").launches
    unrolled_size = 8 * 222 * 222 * 9 * 32
    assert sum("im2col" in each.kernel for each in launches) >= unrolled_size / 2**25


@pytest.mark.parametrize("groups", [1, 2])
def test_an_overflow_leaves_out_untouched(ops, groups):
    x, w = (
        np.full((1, 2, 1, 33026 * groups), 255, np.uint8),
        np.full((groups, 1, 1, 33026), 255, np.uint8),
    )
    x[..., :5] = 0 if groups == 2 else 255
    out = np.ones((1, 2, 1, groups), np.int32)
    with pytest.raises(OverflowError):
        ops.conv2d(x, w, groups=groups, out=out)
    assert (out == 1).all()
    wrapped = ops.conv2d(x, w, groups=groups, accumulator=clq.Accumulator(32, "wrap"))
    assert wrapped.flat[-1] == 33026 * 255**2 - 2**32


@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_empty_shapes(dtype):
    for x_shape, w_shape in [
        ((0, 4, 4, 3), (2, 3, 3, 3)),
        ((1, 4, 4, 3), (0, 3, 3, 3)),
        ((1, 4, 4, 0), (2, 3, 3, 0)),
        ((1, 0, 4, 3), (2, 1, 1, 3)),
    ]:
        assert_as_reference(
            "conv2d",
            np.ones(x_shape, dtype),
            np.ones(w_shape, dtype),
            padding=1,
            bias=np.arange(w_shape[0]),
        )


def test_four_axes_still_pack_for_matmul(random):
    a, b = codes(random, (3, 5, 6), np.int8), codes(random, (2, 3, 6, 4), np.int8)
    packed = clq.pack(clq.pack(b))
    assert (packed.shape, packed.dtype, isinstance(packed, clq.Packed)) == (b.shape, b.dtype, True)
    assert_same(packed.numpy(), b)
    assert_same(clq.matmul(a, packed), clq.reference.matmul(a, b))
    assert isinstance(clq.conv2d(b, packed), np.ndarray)


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("kind", KINDS)
def test_floats(random, kind, dtype):
    for counts in KINDS[kind] * 3:
        x, w, options = any_convolution(random, whole, (dtype, dtype), *counts)
        bias = whole(random, len(w), dtype) + 0.5
        assert_as_reference(
            "conv2d",
            any_layout(random, x),
            any_layout(random, w),
            **options,
            bias=bias,
            activation="relu",
        )


@pytest.mark.parametrize("dtype", ["float32", "float16"])
@pytest.mark.parametrize("tile", [2, 4])
def test_winograd(random, each_context, dtype, tile):
    """The true results are whole numbers, so each must be the nearest one to what comes out."""
    forms = [
        (3, 3),
        (5, 5),
        (3, 1),
        (1, 3),
        (1, 5),
        (5, 1),
        (3, 5),
        *([(7, 1), (1, 7)] if tile == 2 else []),
    ]
    for taps in forms:
        x, w = whole(random, (3, 26, 23, 5), dtype), whole(random, (18, *taps, 5), dtype)
        options = {"padding": ((1, 0), (2, 3)), "bias": np.arange(18), "activation": "relu"}
        observed = clq.conv2d(x, w, algorithm=f"winograd_{tile}x{tile}", **options)
        np.testing.assert_array_equal(np.round(observed), clq.reference.conv2d(x, w, **options))


@pytest.mark.parametrize(
    ("x", "w", "options", "error", "words"),
    [
        ((4, 4, 3), (2, 3, 3, 3), {}, ValueError, r"x must have shape \[N, H, W, C\]"),
        ((1, 3, 8, 8), (2, 3, 5, 5), {}, ValueError, "8 channels, but w has 5.*the other layout"),
        ((1, 4, 4, 4), (3, 1, 1, 2), {"groups": 2}, ValueError, "groups must divide w's 3 filters"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"dilation": 2}, ValueError, "spans 5 rows, but x has 4"),
        ((1, 4, 4, 3), (2, 0, 3, 3), {}, ValueError, "filter's size must be from 1"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"stride": 0}, ValueError, "stride must be from 1"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"stride": (1, 1, 1)}, ValueError, "vertical, horizontal"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"stride": 1.5}, TypeError, "stride must be an integer"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"groups": 0}, ValueError, "groups must be from 1"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"padding": -1}, ValueError, "padding must be from 0"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"padding": "full"}, ValueError, '"valid" or "same"'),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"padding": 2**29}, ValueError, "limited to"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"layout": "hwcn"}, ValueError, "nhwc or nchw"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"bias": [1, 2, 3]}, ValueError, "one per filter"),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"x_zero_point": [1, 2, 3]}, ValueError, "x_zero_point"),
        (
            (1, 4, 4, 3),
            (2, 2, 2, 3),
            {"algorithm": "winograd"},
            ValueError,
            'Use (algorithm=)?"auto"',
        ),
        ((1, 4, 4, 3), (2, 3, 3, 3), {"algorithm": "winograd", "stride": 2}, ValueError, '"auto"'),
    ],
)
@pytest.mark.parametrize("dtype", ["int8", "float32"])
def test_refusals(x, w, options, error, words, dtype):
    with pytest.raises(error, match=words):
        clq.validate(clq.conv2d, clq.Spec(x, dtype), clq.Spec(w, dtype), **options)


@pytest.mark.parametrize(
    ("types", "options", "error", "words"),
    [
        ("i1 f4", {}, TypeError, "w must be int8 or uint8"),
        ("f4 i1", {}, TypeError, "w must be float32"),
        ("f2 f4", {}, TypeError, "x is float16 but w is float32"),
        ("i1 i1", {"activation": "relu"}, ValueError, "activation does not apply to codes"),
        ("f4 f4", {"output": clq.Requantize(1)}, ValueError, "output does not apply to floats"),
    ],
)
def test_codes_and_floats_do_not_mix(types, options, error, words):
    with pytest.raises(error, match=words):
        clq.conv2d(*(np.ones((1, 1, 1, 1), dtype) for dtype in types.split()), **options)
