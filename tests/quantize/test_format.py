"""`Format` as a value, and the table of elements."""

import copy
import dataclasses
import json
import pickle

import clquant as clq
import numpy as np
import pytest
from clquant._base import _dtypes
from clquant._formats._elements import ELEMENTS

from tests.support import assert_same

FORMATS = [
    clq.Format("mxfp4", group_size=16, scale_rule="rceil"),
    clq.Format("nvfp4", match="modelopt", rounding="stochastic", seed=0),
    clq.Format("fp8_block", per_tensor=True),
    clq.Format("fp8_block", group_size=None, group_rows=1),
    clq.Format("uint4", group_size=32, offset="float", scale_dtype=np.float16),
    clq.Format(np.int8, full_range=True),
    clq.Format("nf4"),
    clq.Format([0.1, -3, 2]),
]


@pytest.mark.parametrize("name", _dtypes.BYTE_FLOATS)
def test_each_code_has_the_value_that_ml_dtypes_gives_it(name):
    element = ELEMENTS[name]
    codes = np.arange(2**element.bits, dtype=np.uint8)
    assert_same(element.values()[codes], codes.view(_dtypes.named(name)).astype(np.float32))
    assert_same(clq.to_device(codes.view(name)).numpy().view(np.uint8), codes)


def test_a_plain_float_is_all_finite():
    assert_same(ELEMENTS["e2m1"].values(), ELEMENTS["float4_e2m1fn"].values())
    largest = {name: ELEMENTS[name].largest for name in ("e4m3", "e3m4", "e7m0", "e1m0", "mxint8")}
    assert largest == {"e4m3": 480, "e3m4": 31, "e7m0": 2**64, "e1m0": 2, "mxint8": 127 / 64}


@pytest.mark.parametrize("format", FORMATS, ids=repr)
def test_a_format_is_a_value(format):
    keywords = json.loads(json.dumps(format._keywords()))
    for other in (
        pickle.loads(pickle.dumps(format)),
        copy.deepcopy(format),
        eval(repr(format), {"Format": clq.Format}),
        clq.Format(format),
        clq.Format(keywords.pop("name"), **keywords),
    ):
        assert (other, hash(other), repr(other)) == (format, hash(format), repr(format))
    assert FORMATS.count(format) == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        format.group_size = 3


def test_fields_override_those_of_a_name():
    mx = {"group_size": 32, "scale_dtype": "float8_e8m0fnu"}
    assert clq.Format("mxfp8") == clq.Format("float8_e4m3fn", **mx, scale_rule="floor")
    assert clq.Format("mxfp4", scale_dtype="float32") == clq.Format("float4_e2m1fn", group_size=32)
    assert clq.Format(FORMATS[1], rounding="half_even") == clq.Format("nvfp4", match="modelopt")
    assert clq.Format(FORMATS[2], group_size=64).group_size == 64
    assert clq.Format(FORMATS[4], symmetric=True).offset is None
    assert clq.Format("nvfp4").match == "torchao"
    assert clq.Format("uint4", symmetric=False).offset == "zero_point"


@pytest.mark.parametrize(
    ("name", "fields", "error", "message"),
    [
        ("MXFP-4", {}, ValueError, "Did you mean 'mxfp4'"),
        ("e4m4", {}, ValueError, "8 bits at most"),
        ("table", {}, ValueError, "is no format"),
        ("float8_e8m0fnu", {}, ValueError, "only as a scale_dtype"),
        (None, {}, TypeError, "no name is a table"),
        ([1.0], {}, ValueError, "2 to 256 values"),
        ([0, np.nan], {}, ValueError, "must be finite"),
        ([0, 0], {}, ValueError, "greatest magnitude"),
        ([0, 1], {"rounding": "floor"}, ValueError, "nearest value"),
        ("nf4", {"scale_rule": "even"}, ValueError, "no mantissa"),
        ("mxfp4", {"block_size": 16}, TypeError, "The fields are 'group_size'"),
        ("mxfp4", {"group_size": 0}, ValueError, "1 or more"),
        ("mxfp4", {"group_rows": 1.5}, TypeError, "must be an integer"),
        ("mxfp4", {"per_tensor": "no"}, TypeError, "True or False"),
        ("mxfp4", {"per_tensor": True, "group_size": 4}, ValueError, "leaves no groups"),
        ("mxfp4", {"symmetric": False}, ValueError, "is for integers"),
        ("mxfp4", {"scale_rule": "round"}, ValueError, "'even' or 'rceil'"),
        ("mxfp4", {"scale_dtype": "int8"}, TypeError, "float32, float16"),
        ("mxfp4", {"match": "modelopt"}, ValueError, "'torchao' or 'compressed-tensors'"),
        ("mxfp4", {"match": "compressed-tensors", "scale_rule": "ceil"}, ValueError, "own form"),
        ("nvfp4", {"scale_rule": "ceil"}, ValueError, "start from 'float4_e2m1fn'"),
        ("int4", {"match": "torchao", "symmetric": False}, ValueError, "match is for nvfp4"),
        ("int4", {"match": "compressed-tensors", "full_range": False}, ValueError, "Leave out"),
        ("mxint8", {"scale_dtype": "float32", "full_range": True}, ValueError, "'int2' to"),
        ("int4", {"offset": "float"}, ValueError, "Use 'uint4'"),
        ("uint4", {"offset": "float", "symmetric": True}, ValueError, "has no offset"),
        ("int4", {"full_range": True, "symmetric": False}, ValueError, "for symmetric formats"),
        ("int4", {"scale_rule": "ceil", "scale_dtype": "float16"}, ValueError, "or float32"),
        ("int4", {"rounding": "stochastic"}, ValueError, "needs a seed"),
        ("int4", {"seed": 1}, ValueError, "no other rounding takes one"),
        ("int4", {"rounding": "stochastic", "seed": -1}, ValueError, "from 0 to"),
    ],
)
def test_a_bad_format_is_refused_with_its_cure(name, fields, error, message):
    with pytest.raises(error, match=message):
        clq.Format(name, **fields)
