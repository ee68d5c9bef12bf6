"""What test_parts.py runs on a device with little memory."""

import copy

import clquant as clq
import numpy as np
import pytest
from clquant._runtime._call import _operators

from tests.support import (
    HOST_LAYOUTS,
    assert_as_reference,
    assert_same,
    codes,
    floats,
    simulated,
    transposed,
)
from tests.support.example_calls import calls_of, reference_of

random = np.random.default_rng(0)


def products():
    tall, wide, small = (
        codes(random, shape, np.int8) for shape in ((3001, 64), (64, 2999), (64, 9))
    )
    for _ in range(3):  # such a call is never recorded
        assert_as_reference("matmul", tall, small)
    assert_as_reference("matmul", small.T, wide)
    assert_as_reference("matmul", tall[:1100], wide[:, :1200])
    assert_as_reference("matmul", tall[:3000].reshape(3, 1, 1000, 64), np.stack([small, ~small]))
    assert_as_reference("matmul", tall, clq.pack(small))
    assert isinstance(assert_as_reference("matmul", tall, clq.to_device(small[:, :3])), clq.Array)
    out = transposed(np.zeros((3001, 9), np.int32))
    assert clq.matmul(tall, small, out=out) is out
    assert_same(out, clq.reference.matmul(tall, small))
    with pytest.raises(MemoryError, match=r"70000 bytes is needed.* at most 65536"):
        clq.matmul(np.ones((2, 70_000), np.int8), np.ones((70_000, 2), np.int8))


def out_is_written_last():
    a = codes(random, (3000, 64), np.int8)
    expected = clq.reference.row_sums(a)
    assert_same(clq.row_sums(a, out=a.reshape(-1).view(np.int32)[-3000:]), expected)

    a = np.zeros((3000, 64), np.int8)
    a[:, 0], a[-1] = 1, 100
    for out in (np.zeros(3000, np.int32), clq.to_device(np.zeros(3000, np.int32))):
        with pytest.raises(OverflowError):
            clq.row_sums(a, scalar=2**24, out=out)
        assert not np.any(np.asarray(out))
        clq.row_sums(a[:-1], scalar=2**24, out=out[:-1])
        assert np.asarray(out).tolist() == [2**24] * 2999 + [0]


def rows(layouts):
    x = floats(random, (7, 300, 48))
    for layout in layouts:
        q, scales = assert_as_reference("quantize_rows", layout(x))
        assert_as_reference("scale_factor", layout(x))
        assert_as_reference("row_sums", layout(q))
    assert_same(clq.accumulate_biases(x.copy(), x[0, 0]), x + x[0, 0])
    return x, q, scales


def the_rest(x, q, scales):
    weight = floats(random, (40, 48))
    for recipe in ({}, {"weights": "int4", "group_size": 16}):
        assert_same(clq.Linear(weight, **recipe)(x), clq.reference.Linear(weight, **recipe)(x))
    groups = {"axis": 1, "group_size": 7}
    assert_as_reference("quantize", x, *assert_as_reference("choose_params", x, **groups), **groups)
    assert_as_reference("dequantize", q, scales[..., None], axis=-1, group_size=48)
    a = q.reshape(-1, 48)
    stage = clq.Dequantize(random.random(1500), row_scale=scales.ravel())
    assert_as_reference(
        "matmul", a, a[:1500].T, a_zero_point=a[:, 0], b_zero_point=a[:1500, 1], output=stage
    )
    assert_as_reference("column_sums", a)
    assert_as_reference("requantize", a.astype(np.int32), clq.Requantize(random.random(48)))
    assert_as_reference("fully_connected_hybrid", x[0].repeat(3, 0), a[:40], 0.5)
    assert_as_reference("conv2d", q.reshape(2, 35, 30, 48), a[:81].reshape(9, 3, 3, 48), padding=1)
    table = q.ravel()[:256]
    assert_same(clq.nn.lookup(a, table), clq.reference.nn.lookup(a, table))
    assert_same(clq.nn.softmax(a, x_scale=0.1), clq.reference.nn.softmax(a, x_scale=0.1))


def products_and_rows(thorough):
    for context in (clq.current_context(), simulated("gpu"))[: 1 + thorough]:
        with context:
            products()
            out_is_written_last()
            made = rows(HOST_LAYOUTS if thorough else HOST_LAYOUTS[:1])
            if thorough:
                the_rest(*made)
    with simulated("gpu"):  # whose transfers go through pinned memory
        assert_as_reference("row_sums", codes(random, (3000, 64), np.int8))


def filled():
    a, b = codes(random, (2000, 64), np.int8), codes(random, (64, 3), np.int8)
    on_device = clq.to_device(a.T).T, clq.to_device(b)
    sizes = r"32768 bytes are needed, and the context holds 10\d{5} of the 1048576"
    kept = []
    with pytest.raises(MemoryError, match=sizes):
        kept.extend(clq.empty(1 << 15, np.int8) for _ in range(33))
    del kept[:2]
    # There is room for the result and a part of the workspace.
    assert_same(clq.matmul(*on_device), clq.reference.matmul(a, b))
    assert_as_reference("matmul", a[::-1], b)
    kept.clear()
    assert clq.empty(1 << 18, np.int8).shape == (1 << 18,)


def graphs():
    def function(x):
        parts = [clq.nn.lookup(x[::-1], table) for table in tables]
        return [clq.row_sums(each[at:]) for at in (0, 1) for each in parts]

    x, tables = codes(random, (2000, 64), np.int8), codes(random, (4, 256), np.int8)
    graph = clq.capture(function, x)
    assert graph.nbytes > 1 << 18  # so it has several banks
    assert_same(graph(x), tuple(function(x)))
    with pytest.raises(MemoryError, match="in one buffer"):
        clq.capture(clq.row_sums, clq.Spec((5000, 64), np.int8))
    with pytest.raises(MemoryError, match="bytes are needed"):
        _ = [clq.capture(function, x) for _ in range(2)]
    assert_same(graph(x), tuple(function(x)))


def operators(largest_buffer, names):
    """Prints those that had an array of more than one buffer, and gave a result."""
    for name in names or _operators:
        op = _operators[name].function
        try:
            calls = calls_of(op)
        except MemoryError:
            continue
        for keywords in calls:
            sizes = [x.nbytes for x in keywords.values() if isinstance(x, np.ndarray)]
            try:
                result = op(**copy.deepcopy(keywords))
            except MemoryError:
                continue
            if op is not clq.pack:
                assert_same(result, reference_of(op)(**keywords))
            if max(sizes, default=0) > largest_buffer:
                print(name)
