"""Fails each OpenCL call and each allocation of some work in turn. It runs in a process that
has failing_driver.c loaded: see test_failures.py."""

import collections
import contextlib
import copy
import ctypes
import gc
import itertools
import multiprocessing
import os
import warnings
from pathlib import Path
from typing import NamedTuple

import clquant as clq
import numpy as np
import pytest
from clquant import _core
from clquant._runtime._call import _operators

from tests.support import add_backlog, assert_same, codes
from tests.support.example_calls import calls_of, reference_of
from tests.support.leaks import go_round_pinned_memory

OUT_OF_MEMORY, OUT_OF_RESOURCES = -4, -5
IN_PLACE = (clq.accumulate_biases, clq.fill_border)
LIBRARY = ctypes.CDLL(os.environ["CLQUANT_DRIVERS"])


class Fault(NamedTuple):
    code: int | None
    """What OpenCL calls give, or None if it is allocations that fail."""
    lasts: bool


FAULTS = [
    Fault(None, lasts=False),
    Fault(OUT_OF_RESOURCES, lasts=False),
    Fault(OUT_OF_MEMORY, lasts=True),
    Fault(None, lasts=True),
    Fault(OUT_OF_RESOURCES, lasts=True),
    Fault(OUT_OF_MEMORY, lasts=False),
]


def variable(name):
    return ctypes.c_long.in_dll(LIBRARY, name)


def live():
    """The OpenCL objects and the blocks of host memory that the core holds."""
    return variable("live_objects").value, variable("live_blocks").value


def watch_the_core():
    lines = Path("/proc/self/maps").read_text().splitlines()
    ranges = [line.split()[0] for line in lines if os.path.realpath(_core.__file__) in line]
    ends = [int(end, 16) for each in ranges for end in each.split("-")]
    (ctypes.c_size_t * 2).in_dll(LIBRARY, "watched")[:] = min(ends), max(ends)


def new_context(kind=None):
    return type("Simulated", (clq.Context,), {"_simulated_kind": kind})()


@contextlib.contextmanager
def failing(first, last, code):
    """With no code, allocations fail."""
    settings = {"calls": 0, "fails_allocations": not code, "error_code": code or 0}
    for name, value in {**settings, "first_failure": first, "last_failure": last}.items():
        variable(name).value = value
    try:
        yield
    finally:
        variable("last_failure").value = 0


def in_turn(work, expected, reset, faults):
    """Each fault ends in an exception or in the right result, and leaves nothing behind. Gives the
    calls that failed, and how often each raised."""
    raised = collections.Counter()
    reset()
    before = live()
    for code, lasts in faults:
        for first in itertools.count(1):
            with (
                warnings.catch_warnings(record=True),
                failing(first, 2**40 if lasts else first, code),
            ):
                try:
                    observed, error = work(), None
                except (MemoryError, clq.DeviceError) as caught:
                    observed, error = expected, type(caught)
            reached = variable("calls").value >= first
            name = ctypes.c_char_p.in_dll(LIBRARY, "failed").value.decode() if reached else None
            try:
                assert_same(observed, expected)
                assert code or error in (None, MemoryError), error
                reset()
                assert live() == before, f"it holds {live()}, and held {before}"
            except AssertionError as wrong:
                raise AssertionError(work, name, first, code, lasts) from wrong
            if not reached:
                assert error is None
                break
            raised[name] += error is not None
    return raised


def in_this_context(work, expected, faults):
    context = clq.current_context()

    def reset():
        assert_same(work(), expected)  # which also leaves each kernel with the same arguments
        clq.to_device(np.int8(0)).numpy()  # so that pinned memory holds no event
        context.finish()
        _core.clear_memo(context._memo)
        _core.drain_pool(context._handle)

    if context._simulated_kind:
        go_round_pinned_memory()
    return in_turn(work, expected, reset, faults)


RANDOM = np.random.default_rng(0)
A, B = codes(RANDOM, (5, 40), np.int8), codes(RANDOM, (40, 7), np.int8)
PRODUCT, SUMS = clq.reference.matmul(A, B), clq.reference.column_sums(A)


def from_the_start():
    with new_context():
        return clq.column_sums(A)


def from_the_source():
    """PoCL's own cache keeps this quick."""
    for entry in Path(os.environ["CLQUANT_CACHE"]).iterdir():
        entry.unlink()
    return from_the_start()


def repeated_product():
    return tuple(clq.matmul(A, clq.to_device(B)).numpy() for _ in range(3))


def guarded_on_the_host():
    return tuple(clq.column_sums((A // 64)[::-1], scalar=2**24) // 2**24 for _ in range(3))


def captured():
    graph = clq.capture(lambda a: (clq.matmul(a, B), clq.column_sums(a, scalar=2**20)), A)
    return graph(A)[0], graph(clq.to_device(A))[0].numpy()


def after_long_work():
    add_backlog(clq.current_context())
    return clq.column_sums(A)


def shared_and_adopted():
    array = clq.to_device(A)
    _core.adopt_buffer(array.context._handle, _core.share_buffer(array._view.buffer), array)
    return array.numpy()


def adopted_from_elsewhere():
    """A handle's own table of calls goes straight to PoCL, so these two neither fail nor count."""
    context, word, copy_host_memory = clq.current_context(), ctypes.c_void_p, 32
    home = _core.opencl_handles(context._handle)[1]
    table = ctypes.POINTER(word).from_address(home)
    create_buffer = ctypes.CFUNCTYPE(word, *[word] * 5)(table[14])
    release = ctypes.CFUNCTYPE(ctypes.c_int, word)(table[18])
    memory = create_buffer(home, copy_host_memory, A.size, A.ctypes.data, None)
    try:
        buffer, origin = _core.adopt_buffer(context._handle, memory, None)
        return clq.Array((buffer, "int8", A.shape, A.strides, origin, 0), context).numpy()
    finally:
        release(memory)


def on_queues():
    plan, queues = clq.configure(clq.column_sums, A), [clq.Queue(profiling=True), clq.Queue()]
    plan.run(queue=queues[0])
    assert plan.event.seconds >= 0
    result = plan.run(np.s_[1:], queue=queues[1])
    queues[1].finish()
    return result.numpy()


def operator_case(op, keywords):
    def work():
        result = op(**copy.deepcopy(keywords) if op in IN_PLACE else keywords)
        return result.numpy() if op is clq.pack else result

    work.__qualname__ = op.__name__
    return work, keywords["b"] if op is clq.pack else reference_of(op)(**copy.deepcopy(keywords))


def each_in_this_context(cases, faults):
    raised = collections.Counter()
    for work, expected in cases:
        raised.update(in_this_context(work, expected, faults))
    return raised


def sweep(thorough):
    """Prints the calls that failed, those whose failure never raised, and what is still held."""
    watch_the_core()
    clq.devices()
    faults = FAULTS if thorough else FAULTS[:3]
    raised = in_turn(from_the_start, from_the_start(), lambda: None, faults)
    raised.update(in_turn(from_the_source, SUMS, lambda: None, faults[: 2 + 4 * thorough]))
    os.environ["CLQUANT_CACHE"] = os.devnull  # which halves the time of a build
    cases = [
        (repeated_product, (PRODUCT,) * 3),
        (captured, (PRODUCT,) * 2),
        (on_queues, SUMS),
        (shared_and_adopted, A),
        (adopted_from_elsewhere, A),
        (after_long_work, SUMS),
        (guarded_on_the_host, (clq.reference.column_sums(A // 64),) * 3),
    ]
    every = [each.function for each in _operators.values()]
    operators = every if thorough else [clq.quantize_rows, clq.accumulate_biases]
    for kind in (None, "gpu"):
        with new_context(kind):
            raised.update(each_in_this_context(cases, faults))
            calls = (operator_case(op, keywords) for op in operators for keywords in calls_of(op))
            raised.update(each_in_this_context(calls, FAULTS))
    gc.collect()
    print(*sorted(raised))
    print(*sorted(name for name in raised if not raised[name]))
    print(*live())


def sweep_direct_calls():
    """Prints what is still held."""
    watch_the_core()
    clq.devices()
    in_turn(from_the_start, from_the_start(), lambda: None, FAULTS[1:2])
    with new_context():
        guarded = (guarded_on_the_host, (clq.reference.column_sums(A // 64),) * 3)
        each_in_this_context([(repeated_product, (PRODUCT,) * 3), guarded], FAULTS[:3])
    gc.collect()
    print(*live())


def planted_faults():
    """Prints what is found in work that leaks when it fails, and in work that hides a failure."""
    watch_the_core()
    kept = []

    def leaking():
        kept.append(clq.to_device(A))
        result = clq.column_sums(A)
        kept.pop()
        return result

    def hiding():
        with contextlib.suppress(MemoryError, clq.DeviceError):
            return clq.column_sums(A)
        return SUMS + 1

    for work in (leaking, hiding):
        with pytest.raises(AssertionError) as caught:
            in_this_context(work, SUMS, FAULTS[1:2])
        print(str(caught.value.__cause__).strip().splitlines()[0])


def after_a_failed_query(number):
    """None if loading makes fewer."""
    with failing(number, number, OUT_OF_RESOURCES):
        clq.devices()
    if variable("calls").value < number:
        return None
    try:
        return str(clq.to_device(np.int8([1, 2])).numpy())
    except (clq.NoDeviceError, MemoryError):
        return "refused"


def each_query_while_drivers_load():
    """Drivers load once in a process, so each query fails in a fork of this one. A pool would
    start threads, and one of those can hold AddressSanitizer's lock while the process forks."""
    forks = multiprocessing.get_context("fork")
    outcomes = forks.SimpleQueue()
    for number in itertools.count(1):
        child = forks.Process(target=lambda n=number: outcomes.put(after_a_failed_query(n)))
        child.start()
        child.join()
        assert child.exitcode == 0
        if not (outcome := outcomes.get()):
            return
        print(outcome)
