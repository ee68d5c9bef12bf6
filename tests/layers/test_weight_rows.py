"""Rows of a layer's weight, read from each packed layout."""

import clquant as clq
import numpy as np
import pytest
from clquant._layers.linear._rows import rows_call

from tests.support import assert_same

WEIGHT = np.random.default_rng(0).standard_normal((70, 150), np.float32)
INDEXES = np.int64([69, 0, 17, 64, 17, 33])
FORMATS = [
    "int8",
    "uint3",
    clq.Format("uint8", symmetric=False),
    clq.Format("int6", per_tensor=True),
    clq.Format("int4", group_size=7, symmetric=False),
    clq.Format("uint5", group_size=32, symmetric=False, offset="float"),
    clq.Format("nvfp4", match="compressed-tensors"),
    clq.Format("fp8_block", group_rows=16),
    "nvfp4",
    "mxfp6_e2m3",
    "mxint8",
    "nf4",
]


def rows(layer, indexes=INDEXES):
    return rows_call(layer._placed(), indexes, "float32").run()


def layer_of(format, weight=WEIGHT, **options):
    """The reference makes the codes, so no kernel is built for that."""
    made = clq.reference.Linear(weight, weights=format, **options)
    layer = clq.Linear._of(made._recipe, made._on_host(), options.get("variant"), None)
    return layer, made.encoded.decode()


@pytest.mark.parametrize("format", FORMATS, ids=str)
def test_rows_have_the_bits_of_decode(format):
    layer, decoded = layer_of(format)
    assert_same(rows(layer), decoded[INDEXES])


def test_every_layout():
    for format in ("int8", "int4"):
        for variant in clq.variants(layer_of(format)[0]):
            layer, decoded = layer_of(format, variant=variant)
            assert_same(rows(layer), decoded[INDEXES])


def test_weights_that_would_be_mostly_padding():
    layer, decoded = layer_of("int8", np.resize(WEIGHT, (300_000, 1)))
    assert_same(rows(layer, INDEXES * 4000), decoded[INDEXES * 4000])


def test_scales_are_read_as_an_accumulator_keeps_them():
    layer, decoded = layer_of("nvfp4", inputs="nvfp4", accumulator="exact")
    assert_same(rows(layer), decoded[INDEXES])


def test_an_index_out_of_range_reads_no_memory():
    found = rows(layer_of("int8")[0], np.int64([-1, 70, 1 << 40, 3]))
    assert np.isnan(found).all(axis=1).tolist() == [True, True, True, False]
