"""Work that is held up while every wait for it fails. Each function runs in a process that has
failing_driver.c loaded, and asserts what must follow: see test_failures.py."""

import contextlib
import weakref

import clquant as clq
import numpy as np
import pyopencl as cl
import pyopencl.array
import pytest

from tests.support import assert_same
from tests.support.failures import OUT_OF_RESOURCES, SUMS, A, new_context, variable


@contextlib.contextmanager
def held_up(context):
    """What is launched within the block runs only after it."""
    gate = cl.UserEvent(context.pyopencl_queue().context)
    variable("gate").value, variable("wait_error").value = gate.int_ptr, OUT_OF_RESOURCES
    try:
        yield
    finally:
        variable("gate").value = variable("wait_error").value = 0
        gate.set_status(0)
        with contextlib.suppress(clq.DeviceError):
            context.finish()


def refused():
    return pytest.raises(clq.DeviceError, match=r"the context is lost.*set_device")


def a_dropped_queue():
    """The run's result is dropped too, and would be the next array's memory."""
    context, resident = clq.current_context(), clq.to_device(A)
    plan, queue, other = clq.configure(clq.column_sums, resident), clq.Queue(), clq.Queue()
    plan.run(queue=other)
    event = plan.event
    with held_up(context):
        clq.configure(clq.column_sums, resident).run(queue=queue)
        del queue
        with refused():
            clq.to_device(np.zeros_like(SUMS))
    uses = [resident.numpy, plan.run, context.finish, other.finish, event.wait, lambda: event.done]
    uses += [clq.Queue, resident.to_pyopencl, lambda: clq.matmul(A, A.T)]
    for use in uses:
        with refused():
            use()
    clq.set_device(context.device)
    assert_same(clq.column_sums(clq.from_pyopencl(clq.to_device(A).to_pyopencl())), SUMS)


def host_arrays():
    """A CPU's kernels use them where they lie, in a first call and in a repeated one."""
    for earlier_calls in (0, 3):
        with new_context() as context:
            a, out = A.copy(), np.zeros_like(SUMS)
            for _ in range(earlier_calls):
                clq.column_sums(a, out=out)
            lent = weakref.ref(a), weakref.ref(out)
            with held_up(context):
                with refused():
                    clq.column_sums(a, out=out)
                del a, out
                clq.validate(
                    clq.column_sums, A
                )  # any call that succeeds drops what is safe to drop
                assert all(each() is not None for each in lent)


def a_loan():
    context, memory = clq.current_context(), A.copy()
    queue = context.pyopencl_queue()
    buffer = cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=memory)
    array = clq.from_pyopencl(cl.array.Array(queue, A.shape, A.dtype, data=buffer))
    lent = weakref.ref(memory)
    with held_up(context):
        sums = clq.column_sums(array)
        del array, buffer, memory
        assert lent() is not None
    with refused():
        sums.numpy()


def each_kind_of_wait():
    """For pinned memory, for a guard's flag, and for everything."""
    waits = [
        ("gpu", lambda array: array.numpy()),
        (None, lambda array: clq.column_sums(array, scalar=2**24)),
        (None, lambda array: array.context.finish()),
    ]
    for kind, wait in waits:
        with new_context(kind) as context:
            array = clq.to_device(A)
            with held_up(context), refused():
                wait(array)
            with refused():
                array.numpy()


def aborted_work():
    """The waits succeed, and only the event tells that the result was never written."""
    plan, queue = clq.configure(clq.column_sums, A), clq.Queue()
    variable("event_state").value = OUT_OF_RESOURCES
    result = plan.run(queue=queue)
    with refused():
        result.numpy()
