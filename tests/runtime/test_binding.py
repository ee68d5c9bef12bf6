"""A plan is bound to other memory without being planned again, and threads may share it."""

import threading
from concurrent.futures import ThreadPoolExecutor

import clquant as clq
import numpy as np
import pytest

from tests.runtime.test_plans import IN_PLACE, every_operator, expected_of, on_host
from tests.runtime.test_repeats import is_repeated, with_data
from tests.support import assert_same, codes
from tests.support.example_calls import calls_of


def moved_by(array, lines):
    """On the device, that many times 64 bytes into a buffer."""
    skipped = np.zeros(64 * lines // array.itemsize, array.dtype)
    whole = clq.to_device(np.concatenate([skipped, array.ravel()]))
    return whole[skipped.size :].reshape(array.shape)


@every_operator
def test_other_arrays_are_planned_for_once_wherever_they_lie(op):
    for keywords, others in zip(calls_of(op), calls_of(op, seed=1), strict=True):
        name, original = next(iter(keywords.items()))
        if not isinstance(original, np.ndarray) or original.dtype == np.float64:
            continue  # such an Array may be read on the host
        plan = clq.configure(op, **{**keywords, name: moved_by(original, 1)})
        for turn, (each, lines) in enumerate([(keywords, 2), (others, 0), (keywords, 5)]):
            expected, results = expected_of(op, {**keywords, name: each[name]}), []
            given = {name: moved_by(each[name], lines)}
            assert is_repeated(lambda: results.append(plan.run(**given))) == (turn > 0)  # noqa: B023
            assert_same(on_host(results[0]), expected)


@every_operator
def test_a_call_repeats_on_another_place_in_a_buffer(op):
    for keywords, others in zip(calls_of(op), calls_of(op, seed=1), strict=True):
        for lines, each in enumerate([keywords, keywords, with_data(keywords, others)]):
            arrays = {
                name: moved_by(value, lines + place)
                for place, (name, value) in enumerate(each.items())
                if isinstance(value, np.ndarray) and value.dtype.itemsize < 8
            }
            if arrays.keys() >= {IN_PLACE.get(op)} - {None} and arrays and op is not clq.pack:
                assert_same(on_host(op(**{**each, **arrays})), expected_of(op, each))


@pytest.mark.parametrize("queued", [False, True])
def test_a_plan_walks_through_a_batch_with_no_planning(random, queued):
    a, b = codes(random, (6, 8, 24), np.int8), codes(random, (24, 10), np.int8)
    batch, out = clq.to_device(a), clq.empty((6, 8, 10), np.int32)
    queue = clq.Queue(profiling=True) if queued else None
    plan = clq.configure(clq.matmul, batch[0], b, out=out[0])
    steps = [{"a": batch[at], "out": out[at], "queue": queue} for at in range(6)]
    assert [is_repeated(lambda step=step: plan.run(**step)) for step in steps] == [0] + [1] * 5
    assert plan.run(**steps[3]) is steps[3]["out"]
    assert plan.event.seconds > 0 if queued else plan.event is None
    assert_same(out, clq.reference.matmul(a, b))


def test_host_arrays_and_windows_are_bound_too(random):
    values, b = codes(random, (4, 9, 24), np.int8), codes(random, (24, 10), np.int8)
    a, plan = values[0].copy(), clq.configure(clq.matmul, values[0], b)
    for turn, a[...] in enumerate(values):
        assert is_repeated(lambda: plan.run(a=a)) == (turn > 0)
        assert_same(plan._result, clq.reference.matmul(a, b))
    for a[...] in values:
        assert_same(plan.run(np.s_[2:5], a=a)[2:5], clq.reference.matmul(a, b)[2:5])
    assert [is_repeated(lambda: plan.run(np.s_[1:3])) for _ in range(4)][-1]
    assert_same(plan._result[1:3], clq.reference.matmul(values[0], b)[1:3])


def test_how_two_arrays_lie_in_one_buffer_still_counts(random):
    values = np.arange(512, dtype=np.int8).reshape(8, 64)
    square = clq.configure(clq.matmul, values[:1], values[:1].T)
    rows = clq.to_device(values)
    for one, other in [(0, 1), (2, 3), (0, 5), (4, 4), (6, 1)]:
        a, b = values[one : one + 1], values[other : other + 1].T
        observed = square.run(a=rows[one : one + 1], b=rows[other : other + 1].T)
        assert_same(observed, clq.reference.matmul(a, b))


def test_a_new_local_size_reaches_runs_with_other_arrays(random):
    x = clq.to_device(codes(random, (5, 70), np.int8))
    plan = clq.configure(clq.row_sums, x, variant="portable")
    assert [is_repeated(lambda: plan.run(a=x)) for _ in range(2)] == [False, True]
    plan.local_size = 2
    assert [is_repeated(lambda: plan.run(a=x)) for _ in range(2)] == [False, True]


def convolution(random):
    """Its groups share one workspace."""
    x, w = codes(random, (1, 4, 4, 16 * 64), np.int8), codes(random, (32 * 64, 3, 3, 16), np.int8)
    return (x, w), {"groups": 64, "w_zero_point": 3}


def guarded_convolution(random):
    """Each group waits to see whether its sums overflowed."""
    x, w = codes(random, (1, 3, 3, 4000 * 4), np.uint8), codes(random, (4, 3, 3, 4000), np.uint8)
    return (x // 8, w // 8), {"groups": 4}


@pytest.mark.parametrize(("make", "rounds"), [(convolution, 50), (guarded_convolution, 12)])
@pytest.mark.parametrize("queued", [False, True])
def test_threads_may_run_one_plan_at_once(random, make, rounds, queued):
    arrays, keywords = make(random)
    expected = clq.reference.conv2d(*arrays, **keywords)
    plan, together = clq.configure(clq.conv2d, *arrays, **keywords), threading.Barrier(4)
    queues = [clq.Queue() if queued else None for _ in range(together.parties)]

    def run(queue):
        together.wait()
        return plan.run(queue=queue)

    with ThreadPoolExecutor(together.parties) as threads:
        for _ in range(rounds):
            assert_same([*threads.map(run, queues)].pop(), expected)
