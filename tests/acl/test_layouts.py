import itertools

import clquant as clq
import numpy as np
import pytest
from clquant import acl

from tests.support import any_bits, any_layout, assert_same
from tests.support.acl import FLAGS, Lhs, Rhs, assert_acl_as_reference, elements

SIZES = (1, 2, 3, 4, 8, 16)
TYPES = ["uint8", "int8", "int16", "float16", "int32", "float32"]


@pytest.fixture(params=[acl, clq.reference.acl], ids=["device", "reference"])
def ops(request):
    return request.param


def digits(array):
    return "".join(map(str, array.ravel()))


@pytest.mark.parametrize(
    ("flags", "lhs", "rhs"),
    [
        ((False, False), "12345678", "12563478"),
        ((False, True), "12563478", "12345678"),
        ((True, False), "13245768", "15263748"),
        ((True, True), "13572468", "15372648"),
    ],
)
def test_each_order_by_hand(ops, flags, lhs, rhs):
    values = np.arange(1, 9, dtype=np.uint8)
    assert digits(ops.reshape_lhs(values.reshape(4, 2), Lhs(2, 2, 2, *flags))) == lhs
    assert digits(ops.reshape_rhs(values.reshape(2, 4), Rhs(2, 2, 2, *flags))) == rhs


def test_the_legacy_layouts_by_hand(ops):
    a = np.arange(1, 11, dtype=np.int32).reshape(5, 2)
    assert ops.interleave4x4(a).tolist() == [[1, 3, 5, 7, 2, 4, 6, 8], [9, 0, 0, 0, 10, 0, 0, 0]]
    wide = [[1, 3, 5, 7, 9, 0, 0, 0, 2, 4, 6, 8, 10, 0, 0, 0]]
    assert ops.interleave4x4(a, 2).tolist() == ops.transpose1xw(a.T, 2).tolist() == wide
    assert ops.transpose1xw(a.T.astype(np.float16)).tolist() == wide


def ragged(random, dtype):
    shape = (*random.integers(1, 3, random.integers(3)), *random.integers(1, 40, 2))
    return any_layout(random, elements(random, shape, dtype))


@pytest.mark.parametrize("flags", FLAGS, ids=str)
def test_every_legal_block_of_a(random, flags):
    for m0, k0 in itertools.product((2, 3, 4, 8) if flags[0] else range(2, 9), SIZES):
        info = Lhs(m0, k0, int(random.integers(1, 5)), *flags)
        assert_acl_as_reference("reshape_lhs", ragged(random, random.choice(TYPES)), info)


@pytest.mark.parametrize("flags", FLAGS, ids=str)
def test_every_legal_block_of_b(random, flags):
    for n0, k0 in itertools.product(SIZES, SIZES[flags[0] :]):
        info = Rhs(n0, k0, int(random.integers(1, 5)), *flags)
        assert_acl_as_reference("reshape_rhs", ragged(random, random.choice(TYPES)), info)


@pytest.mark.parametrize("name", ["interleave4x4", "transpose1xw"])
def test_the_legacy_layouts(random, each_context, name):
    for dtype, mult in itertools.product(TYPES, (1, 2, 3)):
        assert_acl_as_reference(name, ragged(random, dtype), mult)


def test_planes_are_more_rows(random):
    a = elements(random, (2, 3, 5, 7), "int8")
    rows, planes = a.reshape(2, 15, 7), {"reinterpret_input_as_3d": True}
    observed = assert_acl_as_reference("reshape_lhs", a, Lhs(4, 4, 2), **planes)
    assert_same(observed, acl.reshape_lhs(rows, Lhs(4, 4, 2)))
    assert_same(assert_acl_as_reference("interleave4x4", a, **planes), acl.interleave4x4(rows))


def test_every_bit_is_kept(random):
    b = any_bits(random, (9, 8))
    assert acl.reshape_rhs(b, Rhs(8, transpose=False)).tobytes() == b.tobytes()


def test_empty_matrices():
    assert assert_acl_as_reference("reshape_lhs", np.zeros((0, 5), "i1"), Lhs(2, 2)).shape == (
        0,
        12,
    )
    assert assert_acl_as_reference("reshape_rhs", np.zeros((0, 5), "i1"), Rhs(2, 2)).shape == (3, 0)


@pytest.mark.parametrize(
    ("info", "rule"),
    [
        *((Lhs(m0, 4), "m0 must be from 2 to 8") for m0 in (-1, 0, 1, 9, 16)),
        *((Lhs(m0, 4), "m0 must be 2, 3, 4 or 8 with transpose=True") for m0 in (5, 6, 7)),
        *((Lhs(4, k0), "k0 must be 1, 2, 3, 4, 8 or 16") for k0 in (0, 5, 6, 12, 32)),
        *((Lhs(4, 4, v0), r"v0 must be from 1 to 2\*\*22") for v0 in (0, -3, 2**40)),
        *((Rhs(n0, 4), "n0 must be 1, 2, 3, 4, 8 or 16") for n0 in (0, 5, 7, 32)),
        *((Rhs(4, k0), "k0 must be 1, 2, 3, 4, 8 or 16") for k0 in (0, 5, 32)),
        (Rhs(4, 1), "k0 must be 2, 3, 4, 8 or 16 with transpose=True"),
        (Rhs(4, 4, 0), "h0 must be from 1"),
        (Rhs(4, 4, export_to_cl_image=True), "export_to_cl_image is refused, since"),
    ],
)
def test_illegal_blocks_are_refused_with_their_rule(info, rule):
    op = acl.reshape_lhs if isinstance(info, Lhs) else acl.reshape_rhs
    with pytest.raises(ValueError, match=rule):
        clq.validate(op, clq.Spec((9, 9), np.float32), info)


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda x: acl.reshape_lhs(x, Rhs()), TypeError, "must be a clq.acl.GEMMLHSMatrixInfo"),
        (lambda x: acl.reshape_lhs(x, Lhs(2.5)), TypeError, "m0 must be an integer"),
        (lambda x: acl.reshape_lhs(x, Lhs(None)), TypeError, "m0 must be an integer"),
        (lambda x: acl.reshape_rhs(x, Rhs(2, 2, 1, "no")), TypeError, "must be True or False"),
        (lambda x: acl.reshape_rhs(x[0], Rhs(2, 2)), ValueError, r"\[..., K, N\]"),
        (lambda x: acl.interleave4x4(x, reinterpret_input_as_3d=True), ValueError, "D, H, K"),
        (lambda x: acl.interleave4x4(x, 0), ValueError, "mult must be from 1"),
        (lambda x: acl.transpose1xw(x.astype(float)), TypeError, "not float64"),
    ],
)
def test_other_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call(np.zeros((2, 3), np.uint8))
