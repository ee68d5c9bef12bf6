"""`explain` for values and their codes."""

import clquant as clq
import numpy as np
import pytest

from tests.support import BFLOAT16
from tests.support.formats import rough

F = clq.Format
encode, fake_quantize = clq.reference.encode, clq.reference.fake_quantize


@pytest.fixture
def x(random):
    return rough(random, (128, 128), BFLOAT16).astype(np.float32)


def relabelled(encoded, format, codes=None):
    codes = encoded.codes if codes is None else codes
    return clq.Encoded(codes, encoded.scales, format, global_scale=encoded.global_scale)


@pytest.mark.parametrize(
    ("name", "fields"),
    [
        *(("mxfp8", {"scale_rule": rule}) for rule in ("ceil", "even", "rceil")),
        ("mxfp8", {}),
        ("mxfp8", {"match": "compressed-tensors"}),
        ("nvfp4", {"match": "compressed-tensors"}),
        ("int4", {"rounding": "half_away"}),
        ("float8_e4m3fn", {"scale_rule": "rceil"}),
        ("nf4", {}),
    ],
)
def test_it_names_the_rule_behind_codes_and_scales(x, name, fields):
    x[0, :32] = 127  # where "even" rounds up, and "floor" does not
    format = F(name, **fields)
    found = clq.explain(x=x, observed=relabelled(encode(x, format), name))
    assert found.formats == (format,)
    assert (found.matches, found.causes) == ([repr(format)], [])


def test_it_tells_nvfp4s_libraries_apart_under_a_calibrated_scale(x):
    for match in ("torchao", "modelopt"):
        theirs = encode(x, F("nvfp4", match=match), global_scale=1 / 7 / 16)
        found = clq.explain(x=x, observed=relabelled(theirs, "nvfp4"))
        assert [each.match for each in found.formats] == [match]


def test_it_finds_the_format_from_values_or_codes_alone(x):
    x, format = x[:32], F("mxfp6_e2m3", scale_rule="ceil")
    codes = encode(x, format).codes
    for observed in (fake_quantize(x.astype(BFLOAT16), format), codes, codes.view(np.uint8)):
        assert clq.explain(x=x, observed=observed).formats == (format,)


def test_a_format_gives_the_blocks(x):
    format = F("int4", group_size=32, full_range=True)
    found = clq.explain(x=x, observed=fake_quantize(x, format), format=F("int4", group_size=32))
    assert found.formats == (format, F("int4", group_size=32, match="compressed-tensors"))
    assert "cannot tell these apart" in str(found)


def test_a_transposed_and_permuted_tensor_on_the_device(x, random):
    order = random.permutation(128)
    made = encode(x[:, order], F("mxfp4", scale_rule="rceil"))
    theirs = clq.Encoded(clq.to_device(made.codes), made.scales, "mxfp4", permutation=order)
    assert clq.explain(x=x.T, observed=theirs.T).formats == (made.format,)


def test_faults(x):
    made = encode(x, "mxfp4")
    bits = made.codes.view(np.uint8)
    for cause, codes in {
        "swapped_pairs": bits.reshape(-1, 2)[:, ::-1].reshape(x.shape),
        "zero_sign": np.where(bits == 8, np.uint8(0), bits),
    }.items():
        found = clq.explain(x=x, observed=relabelled(made, "mxfp4", codes))
        assert (found.formats, found.causes) == ((), [cause])
        assert "Format('mxfp4') does if" in str(found)


def test_when_nothing_fits():
    found = clq.explain(x=[[6, 1, 3, 0.5]], observed=[[6.0, 1, 4, 0.5]], format="mxfp4")
    assert (found.matches, found.causes) == ([], [])
    assert str(found).splitlines()[:2] == [
        "No format reproduces the codes. The closest is Format('mxfp4').",
        "First difference, at [0, 2]: 3.0 gives 3.0, not 4.0.",
    ]


@pytest.mark.parametrize(
    ("keywords", "error", "message"),
    [
        ({"observed": [1.0, 2.0]}, ValueError, "one shape"),
        ({"observed": [1]}, TypeError, "codes of one byte"),
        ({"observed": np.int8([1]), "format": "mxfp4"}, TypeError, "codes of float4_e2m1fn"),
        ({"observed": [1.0], "format": "mxfp5"}, ValueError, "explain: 'mxfp5' is no format"),
        ({"observed": encode([1.0], "int8"), "format": "int8"}, TypeError, "leave out format"),
        ({"observed": [1.0], "scale": 2}, TypeError, "or x=, observed="),
        ({}, TypeError, "or x=, observed="),
    ],
)
def test_errors(keywords, error, message):
    with pytest.raises(error, match=message):
        clq.explain(x=[1.0], **keywords)
