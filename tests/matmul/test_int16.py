"""Products and convolutions of int16 codes, and the stages of their 64-bit sums."""

import clquant as clq
import numpy as np
import pytest

from tests.support import (
    STAGE_ROUNDINGS,
    any_layout,
    assert_as_reference,
    assert_same,
    codes,
    floats,
    simulated,
)

EDGES = [1, 2, 7, 8, 9, 16, 17, 33, 64, 65, 129, 257, 300]


def wide_values(random, shape, most_bits=63):
    """Of every magnitude, and round the ends of int32."""
    values = codes(random, shape, np.int64) >> random.integers(63 - most_bits, 63, shape)
    near = random.choice([-(2**31), 2**31], shape) + random.integers(-3, 3, shape)
    return np.where(random.random(shape) < 0.2, near, values)


def stage_for(random, columns, scale=2.0**-13):
    multiplier, shift = clq.reference.quantize_multiplier(scale * random.uniform(0.2, 1, columns))
    return clq.Requantize(
        multiplier=multiplier, shift=shift, zero_point=-3, dtype=np.int16, rounding="single"
    )


@pytest.mark.parametrize("variant", ["nvidia_wgmma", "nvidia_mma", None])
def test_random_shapes_and_layouts(random, variant):
    """Other variants than these and the CPU's share the way that zero points by row take."""
    if variant and variant not in clq.variants(clq.matmul):
        pytest.skip(f"the device lacks {variant} and cannot emulate it")
    for _ in range(12):
        m, k, n = random.choice(EDGES), random.choice([0, *EDGES, 1100]), random.choice(EDGES)
        a, b = codes(random, (m, k), np.int16), codes(random, (k, n), np.int8)
        options = {"a_zero_point": codes(random, (), np.int16), "variant": variant}
        options["bias"] = any_layout(random, wide_values(random, n))
        assert_as_reference("matmul", any_layout(random, a), any_layout(random, b), **options)


@pytest.mark.parametrize(
    ("a_batches", "b_batches"), [((3,), (3,)), ((2, 3), ()), ((), (4,)), ((2, 1), (3,))]
)
@pytest.mark.parametrize("b_type", ["int8", "int16"])
def test_batches_and_all_zero_points(random, a_batches, b_batches, b_type):
    batches = np.broadcast_shapes(a_batches, b_batches)
    a, b = (
        codes(random, (*a_batches, 13, 70), np.int16),
        codes(random, (*b_batches, 70, 37), b_type),
    )
    assert_same(assert_as_reference("matmul", a, b), a.astype(np.int64) @ b.astype(np.int64))
    for leading in ((), batches):
        assert_as_reference(
            "matmul",
            any_layout(random, a),
            clq.pack(b) if b_type == "int8" else any_layout(random, b),
            a_zero_point=codes(random, (*leading, 13), np.int16),
            b_zero_point=codes(random, (*leading, 37), b_type),
        )


@pytest.mark.parametrize("depth", [32768, 70001])
@pytest.mark.parametrize("b_type", ["int8", "int16"])
def test_the_longest_sums_of_the_greatest_products(depth, b_type):
    a = np.int16([[-32768], [32767], [-1], [0]]).repeat(depth, 1)
    b = np.array([[np.iinfo(b_type).min, np.iinfo(b_type).max]], b_type).repeat(depth, 0)
    expected = (a[:, :1].astype(np.int64) - 32767) * b[:1] * depth
    assert_same(assert_as_reference("matmul", a, b, a_zero_point=32767), expected)


@pytest.mark.parametrize("bits", [None, 48, 33, 32, 24])
def test_a_fused_stage_on_sums_that_fit_int32_or_not(random, bits):
    accumulator = bits and clq.Accumulator(bits, "wrap")
    for m, k, n in [(70, 100, 259), (3, 16, 64), (300, 5, 2)]:
        a, b = codes(random, (2, m, k), np.int16), codes(random, (k, n), np.int8)
        # Whole vectors of columns lie within int32, at either end of it, or far beyond.
        bias = random.choice([0, -(2**31), 2**31, 2**32], 17).repeat(16)[:n]
        stage = stage_for(random, n, 2.0 ** (15 - min(bits or 32, 32)))
        result = assert_as_reference(
            "matmul", a, b, bias=bias, output=stage, accumulator=accumulator
        )
        assert len(np.unique(result)) > 20


@pytest.mark.parametrize("rounding", ["double", "double_up", "single"])
def test_a_fused_stage_at_its_ties_and_at_the_ends_of_its_shortcut(random, rounding):
    """A GPU has a shorter way for a tile whose biases are all small enough for their shifts."""
    a, b = codes(random, (150, 16), np.int16), codes(random, (16, 200), np.int8)
    a[:100] >>= 13
    shift = -np.resize(np.arange(1, 32), 200)
    multiplier = random.choice(
        [0, 1, 2**30, 2**30, 2**31 - 1, *random.integers(2**30, 2**31, 3)], 200
    )
    stage = clq.Requantize(
        multiplier=multiplier, shift=shift, zero_point=-7, dtype=np.int16, rounding=rounding
    )
    ties = (2 * random.integers(-50, 50, 200) + 1) << -shift
    ends = random.choice([-1, 1], 200) * (2 ** np.minimum(29 - shift, 39) - 2**28 - 1025)
    for bias in (ties, ends, 2 * ends):
        if clq.current_context().device.kind == "gpu":
            assert_as_reference("matmul", a[-5:], b, bias=bias, output=stage)
            for variant in clq.variants(clq.matmul)[:2]:
                assert_as_reference("matmul", a, b, bias=bias, output=stage, variant=variant)
        with simulated("gpu"):
            x, w = a.reshape(150, 1, 1, 16).repeat(50, 3), b.T.reshape(200, 1, 1, 16)
            for accumulator in (None, clq.Accumulator(32, "wrap")):
                options = {"bias": bias, "output": stage, "accumulator": accumulator}
                assert_as_reference("conv2d", x, w, groups=50, **options)


def test_more_tiles_than_run_at_once(random):
    m, n = (2501, 3000) if clq.current_context().device.kind == "gpu" else (1101, 300)
    a, b = codes(random, (m, 656), np.int16), clq.pack(codes(random, (656, n), np.int8))
    assert_as_reference("matmul", a, b, output=stage_for(random, n))
    assert_as_reference("matmul", a, b)


@pytest.mark.parametrize("variant", ["nvidia_wgmma", "nvidia_mma"])
def test_tensor_cores_read_the_codes_as_they_lie(random, variant):
    if variant not in clq.variants(clq.matmul):
        pytest.skip(f"the device lacks {variant} and cannot emulate it")
    for rows, b_type in [(3, np.uint8), (333, np.uint8), (333, np.int8)]:
        a, b = codes(random, (rows, 304), np.int16), clq.pack(codes(random, (304, 200), b_type))
        plan = clq.configure(clq.matmul, a, b, a_zero_point=77, variant=variant)
        assert len(plan.launches) == 1
        assert_same(plan.run().numpy(), clq.reference.matmul(a, b, a_zero_point=77))


def test_a_fused_stage_to_floats(random):
    a, b = codes(random, (2, 41, 900), np.int16), codes(random, (2, 900, 70), np.int8)
    stage = clq.Dequantize(
        random.random(70), row_scale=random.random((2, 41)), bias=floats(random, 70)
    )
    bias = np.arange(70) // 35 * (2**35 + 2**11)
    assert_as_reference("matmul", a, b, bias=bias, output=stage)


@pytest.mark.parametrize("rounding", [*STAGE_ROUNDINGS, "float64"])
def test_stages_of_int64_sums(random, rounding):
    shift = np.resize(np.arange(-31, 31), 131)
    multiplier = random.choice([0, 1, 2**30, 2**31 - 1, *random.integers(2**30, 2**31, 4)], 131)
    stage = clq.Requantize(
        multiplier=multiplier, shift=shift, zero_point=5, dtype=np.int16, rounding=rounding
    )
    ties = (2 * random.integers(-30000, 30000, (40, 131)) + 1) << np.maximum(-shift, 0)
    sums = np.concatenate([wide_values(random, (200, 131)), ties - 1, ties, ties + 1])
    assert len(np.unique(assert_as_reference("requantize", sums, stage))) > 1000


def test_float64_rounds_twice():
    """The exact product is just below a tie, and float64 rounds it up to that."""
    stage = clq.Requantize(np.float64([1 / 6, 1 / 6]), rounding="float64", dtype=np.int16)
    assert clq.requantize(np.int64([3, -3]), stage).tolist() == [1, -1]


@pytest.mark.parametrize(
    ("image", "filters", "options"),
    [
        ((2, 9, 11, 32), (40, 3, 3, 32), {"padding": "same"}),
        ((1, 30, 17, 3), (17, 3, 5, 3), {"padding": 2, "stride": 2}),
        ((3, 7, 7, 70), (9, 2, 2, 70), {"padding": 1, "dilation": 2, "w_zero_point": -7}),
        ((3, 9, 11, 48), (136, 3, 3, 48), {"padding": 2, "stride": (2, 1)}),
        ((2, 5, 5, 48), (70, 1, 1, 48), {}),
        ((1, 6, 6, 34), (36, 3, 3, 17), {"padding": "same", "groups": 2}),
        ((2, 9, 8, 20), (20, 3, 3, 1), {"padding": "same", "groups": 20}),
        (
            (2, 30, 40, 35),
            (35, 2, 5, 1),
            {"padding": 3, "groups": 35, "stride": (1, 2), "dilation": (3, 1), "w_zero_point": 9},
        ),
        ((1, 7, 6, 6), (9, 3, 3, 2), {"padding": "same", "groups": 3}),
        ((1, 3, 3, 3700), (2, 3, 3, 3700), {"padding": 1}),
    ],
    ids=[
        "dense",
        "first",
        "asymmetric",
        "wide",
        "pointwise",
        "groups",
        "depthwise",
        "dilated",
        "narrow",
        "deep",
    ],
)
def test_convolutions(random, image, filters, options):
    x, w = codes(random, image, np.int16), codes(random, filters, np.int8)
    options = {**options, "x_zero_point": -12345, "bias": wide_values(random, len(w), 30)}
    stage = stage_for(random, len(w), 2.0**-16)
    assert_as_reference("conv2d", any_layout(random, x), w, output=stage, **options)
    x, w = x.transpose(0, 3, 1, 2), w.transpose(0, 3, 1, 2)
    assert_as_reference("conv2d", x, w, output=stage, layout="nchw", **options)


def test_a_graph_fuses_the_stage_and_keeps_the_bits(random):
    x, w = codes(random, (1, 6, 6, 16), np.int16), codes(random, (8, 3, 3, 16), np.int8)
    stage = stage_for(random, 8)

    def layer(x):
        return clq.requantize(clq.conv2d(x, w, padding=1), stage)

    graph = clq.capture(layer, x)
    assert len(graph.nodes) == 1
    assert_same(graph(x), clq.reference.conv2d(x, w, padding=1, output=stage))


def test_what_is_refused():
    wide, narrow = np.ones((2, 2), np.int16), np.ones((2, 2), np.int8)
    with pytest.raises(TypeError, match="b may be int16 only if a is"):
        clq.matmul(narrow, wide)
    with pytest.raises(ValueError, match=r"can wrap.*cannot saturate"):
        clq.matmul(wide, narrow, accumulator=clq.Accumulator(40, "saturate"))
    with pytest.raises(OverflowError, match="bias"):
        clq.matmul(wide, narrow, bias=[2**63, 0])
