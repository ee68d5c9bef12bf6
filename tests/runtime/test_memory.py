"""A call holds its operands, its result, one packed copy of the weights and a bounded workspace."""

import clquant as clq
import numpy as np
import pytest
from clquant import _core

from tests.runtime.test_plans import each_of, every_operator, expected_of
from tests.support import assert_same, codes, floats, on_device_reversed
from tests.support.example_calls import calls_of

LIMIT = 256 << 10
DEPTH, COLUMNS = 100, 24  # a ragged depth, so that some variants pad their rows


@pytest.fixture
def limit_workspace():
    context = clq.current_context()
    usual = _core.swap_workspace_limit(context._handle, LIMIT)
    _core.clear_memo(context._memo)
    yield lambda limit: _core.swap_workspace_limit(context._handle, limit)
    _core.swap_workspace_limit(context._handle, usual)
    _core.clear_memo(context._memo)


def workspace_of(op, *arrays, **keywords):
    plan = clq.configure(op, *arrays, **keywords)
    own = sum(_core.buffer_size(each._view.buffer) for each in (*arrays, plan._result))
    return _core.held_bytes(plan._handle) - own - getattr(op, "nbytes", 0)


def transposed_product(random, rows):
    a, b = codes(random, (DEPTH, rows), np.int8), codes(random, (DEPTH, COLUMNS), np.int8)
    return clq.matmul, (clq.to_device(a).T, clq.to_device(b)), {}, clq.reference.matmul(a.T, b)


def layer(random, rows):
    weight, x = floats(random, (COLUMNS, DEPTH)), floats(random, (1, rows, DEPTH))
    return clq.Linear(weight), (clq.to_device(x),), {}, clq.reference.Linear(weight)(x)


def planar_convolution(random, rows):
    x, w = codes(random, (rows // 100, 16, 10, 10), np.int8), codes(random, (16, 16, 1, 1), np.int8)
    expected = clq.reference.conv2d(x, w, layout="nchw")
    return clq.conv2d, (clq.to_device(x), clq.to_device(w)), {"layout": "nchw"}, expected


@pytest.mark.parametrize("case", [transposed_product, layer, planar_convolution])
def test_ten_times_the_rows_need_no_more_workspace(case, random, limit_workspace):
    for rows in (2_000, 20_000):
        op, arrays, keywords, expected = case(random, rows)
        assert workspace_of(op, *arrays, **keywords) < 1.25 * LIMIT
        for each in [arrays] * 3 + [[array.numpy() for array in arrays]] * 3:
            assert_same(op(*each, **keywords), expected)
    limit_workspace(1 << 40)
    assert workspace_of(op, *arrays, **keywords) > 5 * LIMIT


def test_the_usual_limit_is_128_mib():
    linear = clq.Linear(np.ones((COLUMNS, DEPTH), np.float32))
    assert workspace_of(linear, clq.empty((1_500_000, DEPTH), np.float16)) < 1.07 * (128 << 20)


def test_sums_that_may_overflow_need_no_more_workspace(random, limit_workspace):
    b = clq.to_device(codes(random, (70_000, 2), np.uint8) // 8)
    limit_workspace(8 << 20)
    held = []
    for rows in (150, 1500):
        a = np.tile(codes(random, (10, 70_000), np.uint8), (rows // 10, 1))
        held.append(workspace_of(clq.matmul, clq.to_device(a), b))
        assert_same(clq.matmul(a, b), np.tile(clq.reference.matmul(a[:10], b), (rows // 10, 1)))
    assert max(held) < 1.25 * (8 << 20) + 64 * 70_000


def test_weights_are_not_packed_again_for_a_few_rows(limit_workspace):
    a, b = clq.empty((16, 1024), np.int8), clq.empty((1024, 1024), np.int8)
    launches = clq.configure(clq.matmul, a, b).launches
    limit_workspace(1 << 40)
    assert launches == clq.configure(clq.matmul, a, b).launches


def test_an_overflow_in_the_last_row_leaves_out_untouched(limit_workspace):
    limit_workspace(1)
    a, out = np.ones((8, 9), np.int8), np.zeros(8, np.int32)
    a[-1] = 100
    with pytest.raises(OverflowError):
        clq.row_sums(a[:, ::-1], scalar=2**27, out=out)
    assert not out.any()


@every_operator
def test_every_operator_gives_the_same_in_parts(op, limit_workspace):
    """The first operand is reversed, so that each call needs a workspace."""
    limit_workspace(1)
    for keywords in calls_of(op):
        name, first = next(iter(keywords.items()))
        moved = {name: on_device_reversed(first)} if isinstance(first, np.ndarray) else {}
        result = op(**{**keywords, **moved})
        if op is clq.pack:
            assert_same(result.numpy(), first)
        else:
            assert_same(tuple(each_of(result)), expected_of(op, keywords))


def test_a_convolutions_groups_share_one_workspace(random):
    def workspace(groups):
        x = clq.to_device(codes(random, (1, 5, 5, 32 * groups), np.int8))
        w = clq.to_device(codes(random, (32 * groups, 3, 3, 32), np.int8))
        return workspace_of(clq.conv2d, x, w, groups=groups)

    assert workspace(16) == workspace(2)
