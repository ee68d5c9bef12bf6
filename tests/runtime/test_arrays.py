"""Device arrays, and the placing of operands and of `out`."""

import gc
import operator

import clquant as clq
import numpy as np
import pytest

from tests.support import (
    BFLOAT16,
    LAYOUTS,
    assert_as_reference,
    assert_same,
    codes,
    floats,
    read_only,
    run_python,
)

INDEXES = [
    np.s_[1],
    np.s_[-1, 2, 3],
    np.s_[::-1, 1:, ::2],
    np.s_[..., None, 4:1:-1],
    np.s_[2:2],
    np.s_[()],
]


@pytest.mark.parametrize("dtype", ["bool", "int8", "uint16", BFLOAT16, "float32", "int64"], ids=str)
def test_round_trips(random, each_context, dtype):
    for shape in [(), (0, 3), (5,), (4, 3, 5), (2, 3, 2, 3, 2)]:
        x = np.asarray(random.integers(0, 100, shape)).astype(dtype)
        for layout in LAYOUTS:
            array = clq.to_device(layout(x))
            assert (array.shape, array.dtype, array.context) == (x.shape, x.dtype, each_context)
            assert_same(array.numpy(), x)
            assert_same(array.T, x.T)


def test_transfers_longer_than_the_pinned_ring(random, each_context):
    x = codes(random, (3001, 4999), np.int32)
    assert_same(clq.to_device(x), x)
    out = np.zeros((3001, 5001), np.float32)[::-1, 1:-1]
    assert_same(clq.dequantize(x[:, ::-1], 1, out=out), x[:, ::-1].astype(np.float32))


@pytest.mark.parametrize("index", INDEXES, ids=str)
def test_slices_and_assignment(random, index):
    x = codes(random, (4, 5, 6), np.int16)
    array = clq.to_device(x)
    assert_same(array[index], x[index])
    assert_same(array[index].reshape(-1), x[index].reshape(-1))
    fresh = codes(random, x[index].shape, np.int16)
    for values in (7, fresh, clq.to_device(fresh[..., :1] if fresh.ndim else fresh)):
        array[index] = values
        x[index] = np.asarray(values)
        assert_same(array, x)


def test_assignment_from_an_overlapping_view():
    x = np.arange(50000, dtype=np.int32)
    array = clq.to_device(x)
    for each in (array, x):
        each[1:] = each[:-1]
        each[:] = each[::-1]
    assert_same(array, x)


def test_views_share_memory():
    array = clq.empty((2, 3), np.uint8)
    array[...] = 0
    array.reshape(6)[4] = 1
    array.T[0] = [2, 3]
    assert [row.numpy().tolist() for row in array] == [[2, 0, 0], [3, 1, 0]]


def test_bad_uses_of_an_array():
    array = clq.to_device(np.zeros((2, 3), np.int8))
    with pytest.raises(IndexError):
        array[2]
    with pytest.raises(TypeError, match="slices"):
        array[[0, 1]]
    with pytest.raises(ValueError, match="reshape"):
        array.reshape(4)
    with pytest.raises(ValueError, match="fit"):
        array[0] = 300
    with pytest.raises(ValueError, match="broadcast"):
        array[0] = [1, 2]
    with pytest.raises(TypeError, match="complex"):
        clq.to_device([1j])
    with pytest.raises(MemoryError, match=str(2**50)):
        clq.empty(2**50, np.int8)
    assert not array.numpy().any()


def test_a_traceback_may_print_every_local_variable():
    script = """
    import traceback
    d = clq.empty((4096, 4096), np.int8)
    for fail in (
        lambda: d.__setitem__(np.s_[:, :], d[:, 1:]),
        lambda: d.reshape(7),
        lambda: d[1:, ::2][4096],
    ):
        try:
            fail()
        except (ValueError, IndexError) as error:
            traceback.TracebackException.from_exception(error, capture_locals=True)
            print(type(error).__name__)
    for view in (d, d.T, d[::-1]):
        repr(view._geometry())
        print(view._geometry().nbytes)
    """
    assert run_python(script).split() == ["ValueError", "ValueError", "IndexError", "0", "0", "0"]


def test_reshape_is_a_view_exactly_if_the_array_is_dense():
    host = np.zeros((3, 1, 4), np.int16)
    for index in (..., np.s_[1:], np.s_[:1, :, 1:], np.s_[:, ::2], np.s_[::2], np.s_[..., :1]):
        array = clq.to_device(host)
        array[index].reshape(-1)[...] = 1
        assert array.numpy().any() == host[index].flags.c_contiguous, index


@pytest.mark.parametrize("name", ["eq", "ne", "lt", "le", "gt", "ge"])
def test_comparisons_give_numpys_answer(name):
    compare, host = getattr(operator, name), np.int8([1, 2, 3])
    array = clq.to_device(host)
    for other in (2, 2.5, np.int8(2), [3, 2, 1], host[::-1], array[::-1], array[1]):
        assert_same(compare(array, other), compare(host, np.asarray(other)))
        assert_same(compare(other, array), compare(np.asarray(other), host))
        assert_same(compare(array[1], other), compare(host[1], np.asarray(other)))


def test_membership_and_iteration():
    array = clq.to_device(np.int8([[1, 2], [3, 4]]))
    assert [each in array for each in (3, 5, array[0, 1], None)] == [True, False, True, False]
    assert max(array[1]) == 4
    with pytest.raises(TypeError, match="unsized"):
        list(array[0, 0])


def test_arrays_are_keys_by_identity_and_unequal_to_what_has_no_values():
    host = np.int8([[1, 2]])
    keys = [clq.to_device(host), clq.to_device(host), clq.pack(host), clq.pack(host)]
    places = {key: place for place, key in enumerate(keys)}
    assert [places[key] for key in keys] == [0, 1, 2, 3]
    assert not any(key in (None, "auto", np.int8, clq.Spec((1, 2), np.int8)) for key in keys)


@pytest.mark.parametrize("compare", [operator.eq, operator.ne])
def test_packed_weights_refuse_to_be_compared_with_values(compare):
    host = np.int8([[1, 2]])
    packed = clq.pack(host)
    for pair in ((packed, host), (host, packed), (packed, 1), (clq.to_device(host), packed)):
        with pytest.raises(TypeError, match=r"Compare its \.numpy"):
            compare(*pair)


def test_broadcast_operands(random, each_context):
    a = np.broadcast_to(codes(random, (3, 1, 20), np.int8), (2, 3, 9, 20))
    assert_as_reference("matmul", a, np.broadcast_to(np.int8(3), (20, 4)))
    assert_as_reference("quantize", np.broadcast_to(floats(random, (5, 1)), (5, 40)), 0.1)


def test_as_many_axes_as_numpy_allows(random):
    ones = (1,) * (26 if np.__version__ < "2" else 58)
    x = floats(random, (2, 3, 2, *ones, 2, 3, 2)).T
    assert_same(clq.quantize(x, 0.1).ravel(), clq.reference.quantize(x.ravel(), 0.1))


@pytest.mark.parametrize("layout", [each for each in LAYOUTS if each is not read_only])
def test_out_in_any_layout(random, each_context, layout):
    a, b = codes(random, (2, 5, 9), np.int8), codes(random, (9, 7), np.int8)
    out = layout(np.zeros((2, 5, 7), np.int32))
    assert clq.matmul(a, b, out=out) is out
    assert_same(out, clq.reference.matmul(a, b))


@pytest.mark.parametrize("place", [np.array, clq.to_device])
@pytest.mark.parametrize("window", [np.s_[1:3], np.s_[1:-1, 2:9]], ids=["dense", "strided"])
def test_out_writes_nothing_else(random, place, window):
    expected = np.full((4, 11), 99, np.int8)
    canvas, x = place(expected), floats(random, expected[window].shape)
    clq.quantize(x, 0.1, out=canvas[window])
    expected[window] = clq.reference.quantize(x, 0.1)
    assert_same(canvas, expected)


@pytest.mark.parametrize("place", [np.array, clq.to_device])
def test_out_may_overlap_an_input(random, place):
    a = codes(random, (301, 300), np.int8)
    stage = clq.Requantize(1e-3)
    expected = clq.reference.matmul(a[:-1], a[1:], output=stage)
    for rows in (np.s_[:-1], np.s_[1:]):
        shared = place(a)
        assert_same(clq.matmul(shared[:-1], shared[1:], output=stage, out=shared[rows]), expected)


def test_host_operands_may_change_once_a_call_returns(random, each_context):
    a = codes(random, (500, 500), np.int8)
    b, resident = a.copy(), clq.to_device(a)
    results = [clq.matmul(resident, b) for _ in range(4)]
    b[...] = 0
    assert all(isinstance(result, clq.Array) for result in results)
    assert_same(results[-1], clq.reference.matmul(a, a))


def test_device_parameters_of_any_fitting_type(random):
    a = codes(random, (3, 3), np.int8)
    result = assert_as_reference(
        "matmul", a, a, bias=clq.to_device([1, 2, 3]), a_zero_point=clq.to_device(2.0)
    )
    assert isinstance(result, clq.Array)


def test_an_array_outlives_its_context():
    with clq.Context():
        array = clq.to_device(np.int8([[1, 2]]))
    gc.collect()
    assert clq.row_sums(array).numpy().tolist() == [3]


def test_a_plan_runs_again_on_new_contents():
    a, out = clq.to_device(np.ones((1, 40000), np.uint8)), clq.empty((1, 1), np.int32)
    plan = clq.configure(clq.matmul, a, a.T, out=out)
    assert plan.run() is out
    a[...] = 255
    with pytest.raises(OverflowError):
        plan.run()
    assert out.numpy().tolist() == [[40000]]
    a[...] = 2
    assert plan.run().numpy().tolist() == [[160000]]
