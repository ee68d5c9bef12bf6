"""Codes and scales against those of other libraries, on data full of ties."""

import functools

import clquant as clq
import numpy as np
import pytest

from tests.support import BFLOAT16, assert_same
from tests.support.formats import rough, ties

torch = pytest.importorskip("torch")
SHAPE = (256, 256)


@pytest.fixture
def x(random):
    values = np.concatenate([ties(random, (128, 256)), rough(random, (64, 256), BFLOAT16)])
    values = np.concatenate([np.float32(values), rough(random, (64, 256))])
    values[5, ::3] = -0.0
    return values


def bits(tensor):
    if isinstance(tensor, np.ndarray):
        return tensor.view(np.uint8)
    return tensor.contiguous().view(torch.uint8).numpy()


def unpaired(packed, first=0):
    """`first` is the place of the even element's bits."""
    both = np.stack([bits(packed) >> first & 15, bits(packed) >> 4 - first & 15], -1)
    return both.reshape(SHAPE)


def torchao(module):
    pytest.importorskip("torchao", "0.18")
    return pytest.importorskip(f"torchao.{module}")


MX_ELEMENTS = {
    "mxfp8": torch.float8_e4m3fn,
    "mxfp8_e5m2": torch.float8_e5m2,
    "mxfp6_e2m3": "fp6_e2m3",
    "mxfp6_e3m2": "fp6_e3m2",
    "mxfp4": torch.float4_e2m1fn_x2,
}


def in_torchao_mx(x, name, rule):
    mx = torchao("prototype.mx_formats.mx_tensor")
    mode = mx.ScaleCalculationMode[rule.upper()]
    return mx.MXTensor.to_mx(torch.from_numpy(x), MX_ELEMENTS[name], 32, mode)


@pytest.mark.parametrize("rule", ["floor", "ceil", "even", "rceil"])
@pytest.mark.parametrize("name", MX_ELEMENTS)
def test_mx_equals_torchao(x, name, rule):
    x[7], x[9, 3] = 0, np.inf
    theirs, format = in_torchao_mx(x, name, rule), clq.Format(name, scale_rule=rule)
    ours = clq.encode(x, format)
    assert_same(bits(ours.scales), bits(theirs.scale))
    assert_same(bits(ours.codes), (unpaired if name == "mxfp4" else bits)(theirs.qdata))
    assert_same(clq.fake_quantize(x, format), theirs.dequantize(torch.float32).numpy())


def test_where_torchao_strays_from_its_own_rules():
    """docs/reference/formats.md lists all three."""
    tiny = np.full((1, 32), 2.0**-125, np.float32)
    assert_same(clq.fake_quantize(tiny, "mxfp4"), tiny)
    assert_same(in_torchao_mx(tiny, "mxfp4", "floor").dequantize(torch.float32).numpy(), tiny / 2)
    just_above = np.full((1, 32), 448 * 2.0**-20 * (1 + 2.0**-22), np.float32)
    ours = clq.encode(just_above, clq.Format("mxfp8", scale_rule="rceil"))
    assert bits(ours.scales) == 127 - 19
    assert bits(in_torchao_mx(just_above, "mxfp8", "rceil").scale) == 127 - 20
    primitives, zeros = torchao("quantization.quant_primitives"), torch.zeros(1, 32)
    assert primitives._choose_scale_float8(zeros, [1, 32]) == 0


def test_nvfp4_equals_torchao(x):
    nvfp4 = torchao("prototype.mx_formats.nvfp4_tensor")
    x[7] = 0
    for factor in np.float32([1, 0.37, 1.5, 1.75]):
        values = torch.from_numpy(x * factor)
        scale = nvfp4.per_tensor_amax_to_scale(values.abs().max())
        theirs = nvfp4.NVFP4Tensor.to_nvfp4(values, per_tensor_scale=scale)
        ours = clq.encode(x * factor, "nvfp4")
        assert_same(ours.global_scale, scale.numpy())
        assert_same(bits(ours.scales), bits(theirs.scale))
        assert_same(bits(ours.codes), unpaired(theirs.qdata))
        assert_same(ours.decode(), theirs.dequantize(torch.float32).numpy())


@pytest.mark.parametrize(
    ("fields", "block"),
    [
        ({}, (1, 256)),
        ({"per_tensor": True}, SHAPE),
        ({"group_size": 128, "group_rows": 128}, (128, 128)),
    ],
)
def test_fp8_equals_torchao(x, fields, block):
    primitives = torchao("quantization.quant_primitives")
    scales = primitives._choose_scale_float8(torch.from_numpy(x), list(block))
    ours = clq.encode(x, clq.Format("float8_e4m3fn", **fields))
    assert_same(ours.scales, scales.numpy())
    assert_same(
        bits(ours.codes), bits(primitives._quantize_affine_float8(torch.from_numpy(x), scales))
    )


def in_compressed_tensors(x, scheme, format):
    """The values of its codes, its scales, and its global scale."""
    pytest.importorskip("compressed_tensors")
    from compressed_tensors.quantization import preset_name_to_scheme, quantize, utils

    arguments, values = preset_name_to_scheme(scheme, []).weights, torch.from_numpy(x)
    blocks = values.view(
        -1, format.group_rows, *format._scales_shape(SHAPE)[1:], format.group_size or 256
    )
    overall = utils.generate_gparam(values.min(), values.max()) if "NV" in scheme else None
    scales, zero_points = utils.calculate_qparams(
        blocks.amin((1, 3)), blocks.amax((1, 3)), arguments, overall
    )
    codes = quantize(values, scales, zero_points, arguments, global_scale=overall)
    return codes.float().numpy(), scales.float().numpy(), overall


MATCHING = functools.partial(clq.Format, match="compressed-tensors")


@pytest.mark.parametrize(
    ("scheme", "format"),
    [
        ("NVFP4A16", MATCHING("nvfp4")),
        ("MXFP4A16", MATCHING("mxfp4")),
        ("MXFP8A16", MATCHING("mxfp8")),
        ("FP8_DYNAMIC", MATCHING("float8_e4m3fn")),
        ("FP8_BLOCK", MATCHING("fp8_block")),
        ("W4A16", MATCHING("int4", group_size=128)),
        ("W8A8", MATCHING("int8")),
    ],
)
def test_it_equals_compressed_tensors(x, scheme, format):
    x[7] = 0
    for factor in np.float32([1, 0.37, 1.5]):
        codes, scales, overall = in_compressed_tensors(x * factor, scheme, format)
        ours = clq.encode(x * factor, format)
        assert_same(ours.scales.astype(np.float32), scales)
        assert_same(ours.codes, codes.astype(ours.codes.dtype))
        if overall is not None:
            assert_same(ours.global_scale, overall.numpy()[0])


def test_nf4_equals_bitsandbytes(random, x):
    functional = pytest.importorskip("bitsandbytes.functional")
    table = np.float32(clq.Format("nf4").element.table)
    midpoints = ((table[1:] + table[:-1]) / 2).view(np.int32) + np.int32([[-1], [0], [1]])
    x[:32] = random.choice(midpoints.view(np.float32).ravel(), (32, 256))
    x[:32, ::64] = 1
    x[16:32] *= np.float32(random.uniform(0.1, 9, (16, 1)))
    x[40] = 0
    packed, state = functional.quantize_4bit(torch.from_numpy(x), blocksize=64, quant_type="nf4")
    ours = clq.encode(x, "nf4")
    assert_same(table, state.code.numpy())
    assert_same(ours.scales.ravel(), state.absmax.numpy())
    assert_same(ours.codes, unpaired(packed, first=4))
    assert_same(ours.decode(), functional.dequantize_4bit(packed, state).numpy())
