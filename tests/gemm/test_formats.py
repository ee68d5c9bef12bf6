"""gemm of bfloat16, small floats and Encoded operands, with their scales."""

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_same
from tests.support.float_products import E4M3, FP4, assert_as_rule, assert_same_bits, normal

H100, B200 = clq.TensorCore("h100"), clq.TensorCore("b200")
PER_TENSOR = clq.Format(E4M3, per_tensor=True)
ZERO_POINTS = clq.Format("uint4", group_size=24, symmetric=False, scale_dtype="float16")
OFFSETS = clq.Format("uint4", group_size=32, offset="float")
DIVIDING = clq.Format("nvfp4", match="compressed-tensors")
PAIRS = [
    (E4M3, E4M3),
    (PER_TENSOR, "float8_e5m2"),
    (clq.Format("fp8_block", group_rows=1), "fp8_block"),
    ("fp8_block", clq.Format(E4M3, group_rows=8)),
    ("mxfp8", "mxfp4"),
    ("mxfp4", "mxfp4"),
    ("nvfp4", DIVIDING),
    ("mxint8", "nf4"),
    ("int8", ZERO_POINTS),
    ("e3m4", "e5m0"),
]


def encoded(random, shape, format):
    sizes = np.exp2(random.integers(-3, 4, shape)) * np.exp2(random.integers(-5, 5, shape[-1]))
    return clq.reference.encode(normal(random, shape, "f8") * sizes, format)


def values(x):
    return np.asarray(x.decode() if isinstance(x, clq.Encoded) else x).astype(np.float64)


def assert_near_decoded(result, a, b, bits=23):
    """Each of K products and additions, and each scale, may be off by a unit of `bits` bits."""
    a, b = values(a), values(b)
    assert result.shape == (a @ b).shape
    assert (abs(result - a @ b) <= (a.shape[-1] + 6) * 2.0**-bits * (abs(a) @ abs(b))).all()


@pytest.mark.parametrize("formats", PAIRS, ids=str)
def test_every_accumulator_gives_the_decoded_product(random, formats):
    a, b = encoded(random, (21, 300), formats[0]), encoded(random, (150, 300), formats[1]).T
    elements = {a.format.element.name, b.format.element.name}
    is_fp8 = all(name.startswith("float8") for name in elements)
    assert_near_decoded(clq.gemm(a, b), a, b, 13 if is_fp8 else 23)
    assert_near_decoded(clq.reference.gemm(a, b), a, b)
    assert_near_decoded(assert_as_rule(a, b, accumulator="exact"), a, b)
    if all(name.startswith("float") for name in elements):
        assert_near_decoded(assert_as_rule(a, b, accumulator=B200), a, b)
        promoting = clq.TensorCore("b200", promote_every=128)
        assert_as_rule(a, b, accumulator=promoting, initial=normal(random, 150, "f4"))
    if is_fp8:
        assert_near_decoded(assert_as_rule(a, b, accumulator=H100), a, b, 13)


@pytest.mark.parametrize("dtype", ["float32", "float16", "bfloat16"])
def test_weight_only_products(random, dtype):
    x = normal(random, (2, 5, 96), dtype)
    for format in (E4M3, "mxfp4", "nvfp4", "nf4", ZERO_POINTS, OFFSETS):
        w = encoded(random, (33, 96), format)
        assert clq.validate(clq.gemm, x, w.T).dtype == dtype
        assert_near_decoded(clq.gemm(x, w.T, dtype="float32"), x, w.T)


@pytest.mark.parametrize("variant", [None, "portable_tiled", "portable", "nvidia_ampere"])
def test_bfloat16_and_a_result_of_another_type(random, variant):
    if variant and variant not in clq.variants(clq.gemm):
        pytest.skip(f"the device lacks {variant}")
    a, b, c = (random.integers(-9, 9, shape) for shape in ((33, 70), (70, 41), 41))
    result = clq.gemm(
        a.astype("bfloat16"), b.astype("bfloat16"), c, beta=1, dtype="f4", variant=variant
    )
    assert_same(result, np.float32(a @ b + c))


@pytest.mark.parametrize("dtype", ["bfloat16", E4M3])
def test_torch_tensors_are_host_inputs(random, dtype):
    torch = pytest.importorskip("torch")
    x = normal(random, (4, 64), dtype)
    tensor = torch.from_numpy(np.float32(x)).to(getattr(torch, dtype))
    options = {"accumulator": H100, "dtype": "float32"}
    assert_same_bits(clq.gemm(tensor, tensor.T, **options), clq.reference.gemm(x, x.T, **options))


def test_a_starting_sum_and_a_narrow_result_with_no_accumulator(random):
    a, b, start = (random.integers(-4, 5, shape) for shape in ((9, 70), (70, 41), (9, 1)))
    result = clq.gemm(a.astype(FP4), b.astype(E4M3), initial=start, alpha=2, dtype="bfloat16")
    assert_same(result, (2 * (a @ b + start)).astype("bfloat16"))


@pytest.mark.parametrize("format", ["mxfp4", "fp8_block", PER_TENSOR, ZERO_POINTS], ids=str)
def test_batches_vectors_and_the_device(random, format):
    shapes = [((3, 5, 130), (3, 7, 130)), ((2, 1, 5, 130), (3, 7, 130)), ((2, 3, 5, 130), (7, 130))]
    shapes += [((130,), (2, 7, 130)), ((5, 130), (130,)), ((0, 130), (4, 130)), ((3, 0), (4, 0))]
    for a_shape, b_shape in shapes:
        a, b = encoded(random, a_shape, format), encoded(random, b_shape, format).T
        expected = assert_as_rule(a, b, accumulator="exact")
        assert_near_decoded(expected, a, b)
        resident = (each._with_parts(clq.to_device) for each in (a, b))
        assert_same_bits(clq.gemm(*resident, accumulator="exact"), expected)


def test_blocks_may_run_across_k(random):
    for format in ("mxfp4", "fp8_block", "int8", OFFSETS):
        a, b = encoded(random, (140, 9), format).T, encoded(random, (140, 150), format)
        assert_near_decoded(clq.gemm(a, b), a, b, 13 if format == "fp8_block" else 23)
        if format is not OFFSETS:
            assert_near_decoded(assert_as_rule(a, b, accumulator="exact"), a, b)


def test_a_permutation_and_negative_scales(random):
    codes, scales = random.integers(-8, 8, (5, 64)), random.integers(-2, 3, (5, 2))
    format = clq.Format("int4", group_size=32)
    w = clq.Encoded(codes, scales, format, permutation=random.permutation(64))
    x = np.float32(random.integers(-4, 5, (3, 64)))
    for gemm in (clq.gemm, clq.reference.gemm):
        assert_same(gemm(x, w.T) + 0, x @ w.decode().T + 0)
    with pytest.raises(ValueError, match="needs accumulator=None"):
        clq.gemm(w, w.T, accumulator="exact")


def test_blocks_of_nan_and_zeros(random):
    x = normal(random, (4, 128), "f4")
    x[1, 40], x[2] = np.nan, 0
    for format in ("mxfp8", "mxfp4", E4M3):
        a, b = clq.reference.encode(x, format), encoded(random, (6, 128), format).T
        for result in (
            clq.gemm(a, b),
            *(assert_as_rule(a, b, accumulator=x) for x in (B200, "exact")),
        ):
            assert np.isnan(result).sum(1).tolist() == [0, 6, 0, 0]
            assert not result[2].any()


def test_windows_and_graphs(random):
    a, b = encoded(random, (300, 256), "fp8_block"), encoded(random, (280, 256), "fp8_block").T
    start = normal(random, (300, 280), "f4")
    whole = clq.gemm(a, b, accumulator=H100, initial=start)
    out = clq.to_device(np.zeros_like(whole))
    window = np.s_[130:290, 250:270]
    clq.configure(clq.gemm, a, b, accumulator=H100, initial=start, out=out).run(window=window)
    assert_same_bits(out.numpy()[window], whole[window])

    def layer(x):
        return clq.gemm(clq.encode(x, E4M3), b, accumulator=H100)

    x = normal(random, (5, 256), "f4")
    assert_same_bits(clq.capture(layer, x)(x), layer(x))


def test_a_plan_takes_other_codes_of_its_format(random):
    b = encoded(random, (6, 64), E4M3).T
    plan = clq.configure(clq.gemm, encoded(random, (4, 64), E4M3), b, accumulator=H100)
    for _ in range(3):
        a = encoded(random, (4, 64), E4M3)
        assert_same_bits(plan.run(a=a), clq.reference.gemm(a, b, accumulator=H100))
    with pytest.raises(ValueError, match="encoded otherwise"):
        plan.run(a=encoded(random, (4, 64), "float8_e5m2"))


def test_a_repeated_call_sees_new_codes_and_accumulators(random):
    b = encoded(random, (6, 64), E4M3).T
    for accumulator in [H100] * 4 + [clq.TensorCore("h100", promote_every=32), B200, "exact"]:
        assert_as_rule(encoded(random, (4, 64), E4M3), b, accumulator=accumulator)


@pytest.mark.parametrize(
    ("a", "b", "accumulator", "error", "words"),
    [
        ("mxfp4", "mxfp4", H100, TypeError, r"works with accumulator=TensorCore\('b200'\)"),
        ("int8", "int8", H100, TypeError, 'works with accumulator="exact" or None'),
        ("nf4", E4M3, clq.TensorCore(terms=4, fraction_bits=9), TypeError, "takes floats"),
        (clq.Format("mxfp8", group_size=16), E4M3, H100, ValueError, "a multiple of 32, not 16"),
        ("mxfp4", ZERO_POINTS, "exact", ValueError, "one must be a multiple of the other"),
        (OFFSETS, "int8", "exact", ValueError, "offsets .* accumulator=None"),
        ("e7m0", "int8", "exact", ValueError, "up to 46 bits, but e7m0 spans 127"),
    ],
)
def test_refusals(random, a, b, accumulator, error, words):
    with pytest.raises(error, match=words):
        clq.gemm(
            encoded(random, (2, 96), a), encoded(random, (3, 96), b).T, accumulator=accumulator
        )


def test_a_forgotten_transpose_is_named(random):
    w = encoded(random, (64, 64), E4M3)
    with pytest.raises(ValueError, match=r"Blocks must run along K, as in .*\.T"):
        clq.gemm(w, w, accumulator=H100)
