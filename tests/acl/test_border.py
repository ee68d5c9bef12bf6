import clquant as clq
import numpy as np
import pytest

from tests.support import BFLOAT16, LAYOUTS, any_bits, assert_same, read_only

TYPES = ["uint8", "int8", "uint16", "int16", "uint32", "int32", "float16", "float32", BFLOAT16]


def padded(valid, border, mode, value=0):
    top, right, bottom, left = border
    widths = [(0, 0)] * (valid.ndim - 2) + [(top, bottom), (left, right)]
    if mode == "replicate":
        return np.pad(valid, widths, "edge")
    return np.pad(valid, widths, constant_values=np.array(value, valid.dtype))


@pytest.mark.parametrize("mode", ["constant", "replicate"])
@pytest.mark.parametrize("dtype", TYPES, ids=str)
def test_uneven_borders_in_any_layout(random, each_context, dtype, mode):
    value = -2.5 if "float" in str(dtype) else np.iinfo(dtype).max - 1
    for layout in (each for each in LAYOUTS if each is not read_only):
        border = tuple(random.integers(0, 4, 4))
        shape = (*random.integers(1, 4, random.integers(4)), *random.integers(1, 20, 2))
        valid = any_bits(random, shape, dtype)
        start = padded(valid, border, "constant", 1)
        for ops, x in ((clq, layout(start.copy())), (clq.reference, start.copy())):
            assert ops.fill_border(x, border, mode, value) is x
            assert_same(x, padded(valid, border, mode, value))


@pytest.mark.parametrize("place", [np.copy, clq.to_device])
def test_a_view_is_filled_and_nothing_round_it(random, place):
    whole = random.integers(1, 99, (4, 3, 5, 12, 13), np.int16)
    view = np.s_[::2, 1:, ::-2, 2:-1, 11:1:-2]
    x = place(whole)
    clq.fill_border(x[view], (2, 1), "replicate")
    whole[view] = padded(whole[view][..., 2:-2, 1:-1], (2, 1, 2, 1), "replicate")
    assert_same(x, whole)


@pytest.mark.parametrize("place", [np.copy, clq.to_device])
def test_borders_that_are_nothing_or_everything(place):
    x = np.arange(12, dtype=np.uint8).reshape(3, 4)
    assert_same(clq.fill_border(place(x), 1, "undefined"), x)
    assert_same(clq.fill_border(place(x), 0, "replicate"), x)
    assert_same(clq.fill_border(place(x), (0, 2), value=7), np.full_like(x, 7))
    assert_same(clq.fill_border(place(x), (3, 4, 0, 0), value=7), np.full_like(x, 7))
    assert clq.fill_border(place(np.zeros((0, 3, 3), np.int8)), 1, "replicate").shape == (0, 3, 3)


def test_the_work_follows_the_border_and_not_the_area():
    plan = clq.configure(clq.fill_border, clq.empty((3000, 4000), np.uint8)[::-1, ::2], 1)
    (launch,) = plan.launches
    assert launch.global_size < 2 * (2 * 3000 + 2 * 2000)


def test_the_valid_region_of_a_host_array_is_never_touched():
    """Every row is the same memory shifted by a byte, so this is larger than any device."""
    side = 2**21
    memory = np.zeros(2 * side, np.uint8)
    x = np.lib.stride_tricks.as_strided(memory, (side, side), (1, 1))
    clq.fill_border(x, (0, 0, 1, 0), value=9)
    assert (x[-1] == 9).all()
    assert memory.sum() == 9 * side


@pytest.mark.parametrize("value", [np.nan, -np.inf, -0.0, 0.1, 65504])
def test_any_float_that_fits(value):
    assert_same(
        clq.fill_border(np.ones((1, 1), np.float16), (1, 0, 0, 0), value=value),
        np.float16([[value]]),
    )


@pytest.mark.parametrize(
    ("dtype", "value"),
    [
        ("uint8", -1),
        ("uint8", 256),
        ("int8", 128),
        ("int16", 1.5),
        ("uint16", np.nan),
        ("int32", 2**31),
        ("int32", np.inf),
        ("uint32", 2**32),
        ("uint32", 10**30),
        ("float16", 70000),
        ("float16", 1e-10),
        ("float32", -1e39),
        ("float32", [1, 2]),
    ],
)
def test_a_value_that_the_type_cannot_hold(dtype, value):
    x = np.ones((3, 3), dtype)
    with pytest.raises(ValueError, match="fill_border: value"):
        clq.fill_border(x, 1, value=value)
    assert (x == 1).all()


@pytest.mark.parametrize(
    ("x", "arguments", "error", "words"),
    [
        (np.ones((3, 9), "u1"), (2,), ValueError, "does not fit x.*BorderSize.limit"),
        (np.ones((3, 3), "u1"), ((0, 2**63 - 1),), ValueError, "does not fit x"),
        (np.ones((2, 9), "u1"), (1, "replicate"), ValueError, "nothing to replicate"),
        (np.ones((3, 3), "u1"), (1, "wrap"), ValueError, "constant, replicate or undefined"),
        (np.ones((3, 3), "u1"), (-1,), ValueError, "0 or more"),
        (np.ones((3, 3), "u1"), ((1, 1, 1),), ValueError, "top, right, bottom, left"),
        (np.ones((3, 3), "u1"), (1.0,), TypeError, "must be an integer"),
        (np.ones(3, "u1"), (1,), ValueError, r"\[..., H, W\]"),
        (np.ones((3, 3)), (1,), TypeError, "not float64"),
        (read_only(np.ones((3, 3), "u1")), (1,), ValueError, "read-only"),
        ([[1]], (0,), TypeError, "must be a NumPy array"),
    ],
)
def test_refusals(x, arguments, error, words):
    with pytest.raises(error, match=words):
        clq.fill_border(x, *arguments)


def test_border_size():
    size = clq.BorderSize
    assert tuple(size(1, 2)) == (1, 2, 1, 2)
    assert size(3) == size(3, 3, 3, 3) != size(top=3)
    assert size(1, 5, 0, 9).limit(size(4, 3)) == size(1, 5, 0, 9).limit((4, 3)) == size(1, 3, 0, 3)
    assert size(1, 3) * 1.5 == size(1, 4)
    assert (
        [size().empty(), size(left=1).empty()]
        == [size(2).uniform(), size(1, 2).uniform()]
        == [True, False]
    )
