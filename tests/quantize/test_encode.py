"""`encode`, `Encoded.decode` and `fake_quantize` against their references."""

import clquant as clq
import numpy as np
import pytest

from tests.support import BFLOAT16, any_layout, assert_as_reference, assert_same, simulated
from tests.support.formats import FORMATS, extremes, rough, ties


def assert_all_as_reference(x, format, **keywords):
    encoded = assert_as_reference("encode", x, format, **keywords)
    expected = clq.reference.fake_quantize(x, format, **keywords)
    assert_same(clq.fake_quantize(x, format, **keywords), expected)
    assert_same(encoded.decode(x.dtype.name), expected)


def short(format):
    return repr(format)[7:70].rstrip(")")


@pytest.mark.parametrize("format", FORMATS, ids=short)
def test_every_format(random, format):
    assert_all_as_reference(rough(random, (2, 19, 256)), format)
    assert_all_as_reference(rough(random, (131, 141)), format)
    for rows in (slice(0, 1), slice(2, 3), slice(0, 9), slice(None)):
        assert_all_as_reference(extremes(random, 256)[rows], format)


@pytest.mark.parametrize("format", FORMATS, ids=short)
def test_every_format_in_registers(random, format):
    """A GPU's items hold short blocks, and then take the extreme ones again with more care."""
    with simulated("gpu"):
        x = np.concatenate([rough(random, (21, 128)), extremes(random, 128)[:9]])
        for values in (x[:21], x, extremes(random, 128)):
            if format.symmetric and format.group_size in (16, 32, 64) and format.group_rows == 1:
                assert_as_reference("encode", values, format)
            assert_as_reference("fake_quantize", values[:, :-1], format)


@pytest.mark.parametrize("dtype", [np.float16, BFLOAT16], ids=["float16", "bfloat16"])
@pytest.mark.parametrize("format", ["mxfp4", "mxfp8", "nvfp4", "fp8_block"])
def test_floats_of_16_bits(random, format, dtype):
    assert_all_as_reference(rough(random, (130, 256), dtype), format)
    assert_all_as_reference(extremes(random, 256, dtype), format)


@pytest.mark.parametrize(
    ("shape", "fields"),
    [
        ((5, 64), {"group_size": 32}),
        ((3, 1000), {}),
        ((3, 8000), {}),
        ((1, 70_000), {}),
        ((2, 70_001), {}),
        ((2, 70_000), {"group_size": 50_000}),
        ((2, 130, 200), {"group_size": 32, "group_rows": 128}),
        ((130, 260), {"group_size": 128, "group_rows": 128}),
        ((7, 5000), {"group_rows": 4}),
        ((3, 9, 4000), {"per_tensor": True}),
        ((40,), {"group_size": 2**62, "group_rows": 2**62}),
    ],
)
def test_blocks_of_every_size(each_context, random, shape, fields):
    x = ties(random, shape)
    assert_all_as_reference(x, clq.Format("float8_e4m3fn", **fields))


def test_a_large_tensor_has_a_program_of_its_own(random):
    x = rough(random, (1025, 1024), BFLOAT16)
    x[:9] = extremes(random, 1024, BFLOAT16)[:9]
    assert_as_reference("fake_quantize", x, "mxfp4")
    assert_as_reference("encode", x[9:].repeat(2, 0), "nvfp4")


def test_long_blocks_under_a_global_scale(each_context, random):
    assert_all_as_reference(rough(random, (1, 70_000)), clq.Format("nvfp4", group_size=None))


@pytest.mark.parametrize("shape", [(0,), (0, 5), (5, 0), (2, 0, 40)])
@pytest.mark.parametrize("format", ["mxfp4", "nvfp4", "int8", "fp8_block"])
def test_empty_tensors(format, shape):
    assert_all_as_reference(np.zeros(shape, np.float32), format)


@pytest.mark.parametrize("name", ["nvfp4", "float8_e5m2", "float4_e2m1fn", "int8", "nf4"])
def test_a_given_global_scale(random, name):
    format = clq.Format(name, per_tensor=name != "nvfp4")
    for scale in (0.003, clq.to_device(np.float32([2**-9]))):
        for x in (rough(random, (9, 64)), extremes(random, 64)):
            assert_all_as_reference(x, format, global_scale=scale)


def test_any_layout(random):
    x = rough(random, (3, 6, 40))
    for format in ("nvfp4", clq.Format("mxfp4", rounding="stochastic", seed=1)):
        for _ in range(8):
            assert_same(clq.encode(any_layout(random, x), format), clq.reference.encode(x, format))
    assert_as_reference("fake_quantize", x.astype(np.float64), "mxfp4")
    assert_all_as_reference(np.array(3, np.float32), clq.Format("int4", per_tensor=True))
