"""The parts of an `Encoded`, the values that the manual promises, and codes made elsewhere."""

import pickle

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_same, run_python
from tests.support.formats import rough

F = clq.Format
NAN, INF = np.nan, np.inf


@pytest.mark.parametrize(
    ("format", "x", "scale", "values"),
    [
        ("mxfp4", [7, -0.25], 1, [6, -0.0]),
        (F("mxfp4", scale_rule="ceil"), [4.5, 1.5], 2, [4, 2]),
        (F("mxfp4", scale_rule="even"), [6.5, 1.5], 1, [6, 1.5]),
        (F("mxfp4", scale_rule="even"), [7, 1.5], 2, [8, 2]),
        (F("mxfp4", scale_rule="rceil"), [6.5, 1], 2, [6, 1]),
        ("mxint8", [-1.999, 1.999], 1, [-2, 127 / 64]),
        (F("int4", full_range=True), [-15, 15], 2, [-16, 14]),
        (F("int4", symmetric=False), [-4, 26], 2, [-4, 26]),
        (F("uint2", offset="float"), [-0.5, 5.5, 0], 2, [-0.5, 5.5, -0.5]),
        (F([1, -1, 0]), [4, 2, -2], 4, [4, 0, -4]),
        ("mxfp8", [0, -0.0], 2.0**-127, [0, -0.0]),
        ("mxfp8", [2.0**-130, 0], 2.0**-127, [2.0**-130, 0]),
        ("mxfp8", [INF, 1], 2.0**120, [INF, 0]),
        ("mxfp8", [NAN, 1], NAN, [NAN, NAN]),
        ("float8_e5m2", [0, 0], 1, [0, 0]),
        ("float8_e5m2", [INF, 1], NAN, [NAN, NAN]),
        ("nf4", [0, 0], 0, [0, 0]),
        ("nvfp4", [0, 0], 2.0**-6, [0, 0]),
        ("nvfp4", [1, INF], NAN, [NAN, NAN]),
    ],
)
def test_one_block(format, x, scale, values):
    encoded = clq.encode(np.float32(x), format)
    assert_same(np.float32(encoded.scales), np.float32([scale]))
    assert_same(encoded.decode(), np.float32(values))


def test_special_values_under_a_given_scale():
    x = np.float32([NAN, -INF, 2])
    for name, expected in (("float8_e4m3fn", [NAN, -896, 2]), ("int4", [0, -16, 2])):
        values = clq.fake_quantize(x, F(name, per_tensor=True), global_scale=2)
        assert_same(values, np.float32(expected))
    values = clq.fake_quantize(x[:, None], "nvfp4", global_scale=1)
    assert_same(values[:2, 0], np.float32([NAN, -2688]))


def test_modelopt_keeps_smaller_scales_than_torchao():
    x = np.float32([[2688], [6 * 2.0**-8], [2.0**-20], [0]])
    for match, scales in (("modelopt", [2**-8, 2**-9, 1]), ("torchao", [2**-6] * 3)):
        assert clq.encode(x, F("nvfp4", match=match)).scales.ravel().tolist() == [448, *scales]


@pytest.mark.parametrize(
    ("format", "codes", "scales", "blocks", "nbytes"),
    [
        ("mxfp6_e3m2", "float6_e3m2fn", "float8_e8m0fnu", (6, 2), 180 + 12),
        ("nvfp4", "float4_e2m1fn", "float8_e4m3fn", (6, 3), 120 + 18 + 4),
        ("nf4", "uint8", "float32", (6, 1), 120 + 24),
        (F("uint4", group_rows=4), "uint8", "float32", (2, 1), 120 + 8),
        (F("int3", symmetric=False, scale_dtype="float16"), "int8", "float16", (6, 1), 90 + 12 + 3),
    ],
)
def test_the_parts_make_it_again(random, format, codes, scales, blocks, nbytes):
    x = rough(random, (6, 40))
    expected = clq.reference.encode(x, format)
    for made in (clq.encode(x, format), clq.encode(clq.to_device(x), format)):
        assert (made.codes.dtype.name, made.scales.dtype.name) == (codes, scales)
        assert (made.shape, made.scales.shape, made.nbytes) == (x.shape, blocks, nbytes)
        more = {} if made.format.symmetric else {"zero_points": made.zero_points}
        again = clq.Encoded(made.codes, made.scales, format, global_scale=made.global_scale, **more)
        assert_same(again, expected)
        assert_same(pickle.loads(pickle.dumps(made)), expected)
        assert (made.T.shape, made.T.scales.shape) == ((40, 6), blocks[::-1])
        assert_same(made.T.decode(), expected.decode().T)
    described = clq.validate(clq.encode, x, format)
    assert (described.scales.shape, described.nbytes) == (blocks, nbytes)


def test_a_checkpoints_codes(random):
    """As GPTQ's with desc_act, and with scales as GGUF has them."""
    codes, zero_points = random.integers(0, 16, (5, 70)), random.integers(0, 16, (5, 3))
    scales, groups = np.float16(random.integers(-2, 3, (5, 3)) / 3), random.permutation(70) // 32
    expected = np.float32(codes - zero_points[:, groups]) * np.float32(scales)[:, groups]
    order = np.argsort(groups, kind="stable")
    format = F("uint4", group_size=32, symmetric=False, scale_dtype="float16")
    for kind in (clq.Encoded, clq.reference.Encoded):
        weight = kind(codes[:, order], scales, format, zero_points=zero_points, permutation=order)
        assert_same(weight.decode(), expected)
        out = np.empty((70, 5), np.float32)
        assert weight.T.decode(out=out) is out
        assert_same(out, expected.T)


def test_it_works_without_ml_dtypes():
    script = """
        import sys
        sys.modules["ml_dtypes"] = None
        x = np.float32([1, -5.5, 24])
        print(clq.fake_quantize(x, "mxfp4").tolist(), clq.encode(x, "mxfp4").decode().tolist())
    """
    assert run_python(script) == "[0.0, -6.0, 24.0] [0.0, -6.0, 24.0]"


CODES = np.zeros((2, 64), np.uint8)


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: clq.encode([1.0], "mxfp5"), ValueError, "encode: 'mxfp5' is no format. Did"),
        (lambda: clq.encode(np.int8([1]), "mxfp4"), TypeError, "x must be float32"),
        (lambda: clq.encode(1.0, "mxfp4"), ValueError, r"\[..., K\]"),
        (lambda: clq.encode([1.0], "mxfp4", global_scale=1), ValueError, "is for nvfp4"),
        (lambda: clq.encode([1.0], "nvfp4", global_scale=0), ValueError, "positive"),
        (lambda: clq.encode([1.0], "nvfp4", global_scale=[1, 2]), ValueError, "one number"),
        (lambda: clq.Encoded(CODES, np.ones((2, 4)), "mxfp4"), ValueError, "group_size 16"),
        (lambda: clq.Encoded(CODES, np.ones((1, 2)), "nf4"), ValueError, "Transpose it"),
        (lambda: clq.Encoded(CODES, np.full((2, 2), 3), "mxfp4"), ValueError, "scale_dtype"),
        (lambda: clq.Encoded(CODES + 16, np.ones((2, 2)), "mxfp4"), ValueError, "15"),
        (lambda: clq.Encoded([[1.0]], [[1]], "mxfp4"), TypeError, "float4_e2m1fn or uint8"),
        (lambda: clq.Encoded(CODES, np.ones((2, 4)), "nvfp4"), ValueError, "needs global_scale"),
        (lambda: clq.Encoded([1], [1], "int4", zero_points=[1]), ValueError, "symmetric=False"),
        (lambda: clq.Encoded([1, 2], [1], "int4", permutation=[1, 1]), ValueError, "g_idx"),
        (lambda: clq.Encoded([1], [1], "int4").decode(np.int8), TypeError, "dtype must be"),
        (lambda: np.asarray(clq.Encoded([1], [1], "int4")), TypeError, r"\.decode\(\)"),
    ],
)
def test_errors(call, error, message):
    with pytest.raises(error, match=message):
        call()
