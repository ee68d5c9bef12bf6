"""Arrays that are shared with PyOpenCL: memory, order, lifetimes and refusals."""

import gc
import sys
import threading
from pathlib import Path

import clquant as clq
import numpy as np
import pytest

from tests import test_docs
from tests.support import BFLOAT16, assert_same, codes, run_python

cl = pytest.importorskip("pyopencl")
arrays, tools = pytest.importorskip("pyopencl.array"), pytest.importorskip("pyopencl.tools")

HALVE = "__kernel void halve(__global int *x) { x[get_global_id(0)] >>= 1; }"
ONES = np.ones(1000, np.int32)


@pytest.fixture
def queue():
    return clq.current_context().pyopencl_queue()


@pytest.fixture
def gate(queue):
    """Makes an event that ends a little later. Work that fails to wait for it runs ahead."""

    def make():
        event = cl.UserEvent(queue.context)
        threading.Timer(0.2, event.set_status, [cl.command_execution_status.COMPLETE]).start()
        return event

    return make


def fill(shared, value, wait_for=None):
    return cl.enqueue_fill_buffer(
        shared.queue, shared.base_data, np.int32(value), 0, shared.nbytes, wait_for
    )


def test_a_kernel_of_ones_own_between_two_operators(random, queue):
    a, b = codes(random, (9, 30), np.uint8), codes(random, (30, 11), np.int8)
    halve = cl.Program(queue.context, HALVE).build(cache_dir=False).halve
    sums, stage = clq.matmul(clq.to_device(a), b), clq.Requantize(1 / 512)
    shared = sums.to_pyopencl()
    halve(shared.queue, (shared.size,), None, shared.data)
    expected = clq.reference.matmul(a, b) >> 1
    assert_same(clq.requantize(sums, stage), clq.reference.requantize(expected, stage))
    assert_same(shared.get(), expected)


@pytest.mark.parametrize("dtype", [np.uint8, np.int64, np.float16, BFLOAT16])
@pytest.mark.parametrize("index", [np.s_[...], np.s_[1:, ::-2], np.s_[2, 3, ...], np.s_[:0]])
def test_views_keep_their_place(queue, dtype, index):
    values = np.arange(24).reshape(4, 6).astype(dtype)
    expected = values[index]
    shared = clq.to_device(values)[index].to_pyopencl()
    assert (shared.shape, shared.dtype) == (expected.shape, expected.dtype)
    if expected.size:
        place = expected.strides, expected.ctypes.data - values.ctypes.data
        assert (shared.strides, shared.offset) == place
    assert_same(clq.from_pyopencl(shared), expected)
    assert_same(clq.from_pyopencl(arrays.to_device(queue, values)[index]).T, expected.T)


def test_an_operator_writes_into_pyopencls_memory(queue):
    theirs = arrays.to_device(queue, np.zeros(512, np.int32))
    part = arrays.Array(queue, 3, np.int32, data=theirs.data.get_sub_region(1024, 64), offset=4)
    clq.row_sums(np.int8([[1, 2], [3, 4], [5, 6]]), out=clq.from_pyopencl(part))
    assert theirs.get()[256:261].tolist() == [0, 3, 7, 11, 0]


def test_an_array_that_comes_back_is_seen_to_overlap(queue):
    values = np.arange(100_000, dtype=np.int32)
    ours, theirs = clq.to_device(values), arrays.to_device(queue, values)
    for first, shared in [(ours, ours.to_pyopencl()), (clq.from_pyopencl(theirs), theirs)]:
        first[...] = clq.from_pyopencl(shared)[::-1]
        assert_same(first, values[::-1])


def test_the_array_finds_its_own_context():
    context = clq.Context()
    assert clq.from_pyopencl(arrays.to_device(context.pyopencl_queue(), ONES)).context is context


@pytest.mark.parametrize("told_by", ["queue", "events"])
def test_clquant_waits_for_another_queue(queue, gate, told_by):
    theirs, copy = arrays.to_device(cl.CommandQueue(queue.context), ONES), clq.to_device(ONES)
    filled = fill(theirs, 7, [gate()])
    if told_by == "events":
        theirs = theirs.with_queue(None)
        theirs.add_event(filled)
    copy[...] = clq.from_pyopencl(theirs)
    assert_same(copy, ONES * 7)


@pytest.mark.parametrize("own_queue", [True, False])
def test_pyopencl_waits_for_clquant(queue, gate, own_queue):
    plan, further = clq.configure(clq.row_sums, np.ones((1000, 7), np.int8)), clq.Queue()
    result = plan.run()
    result[...] = 0
    queue.finish()
    cl.enqueue_barrier(queue, wait_for=[gate()])
    plan.run(queue=further)
    shared = result.to_pyopencl(None if own_queue else cl.CommandQueue(queue.context))
    assert_same(shared.get(), ONES * 7)


def test_shared_memory_stays_out_of_the_pool(queue):
    exported, foreign = clq.to_device(ONES).to_pyopencl(), arrays.empty(queue, 1024, np.int32)
    fill(foreign, 1)
    assert_same(clq.from_pyopencl(foreign)[:1000], ONES)
    for other in [clq.empty(size, np.int32) for size in (1000, 1024) * 4]:
        other[...] = 0
    assert exported.get().all()
    assert foreign.get().all()


def test_each_side_outlives_the_other():
    with clq.Context() as context:
        exported = clq.to_device(ONES).to_pyopencl()
        adopted = clq.from_pyopencl(arrays.to_device(context.pyopencl_queue(), ONES))
    assert_same(adopted, ONES)
    del context, adopted
    gc.collect()
    assert_same(exported.get(), ONES)


def test_a_buffer_is_given_back_with_its_last_view(queue):
    theirs = arrays.empty(queue, 8, np.int32)
    before = theirs.data.reference_count
    view = clq.from_pyopencl(theirs)[2:]
    assert theirs.data.reference_count == before + 1
    del view
    assert theirs.data.reference_count == before


def test_pyopencls_pool_and_host_memory_are_held(queue):
    pool = tools.MemoryPool(tools.ImmediateAllocator(queue))
    view = clq.from_pyopencl(arrays.to_device(queue, ONES, allocator=pool))[1:]
    gc.collect()
    assert pool.active_blocks == 1
    assert_same(view, ONES[1:])
    del view
    assert pool.active_blocks == 0

    host = np.ones(65, np.int8)[1:]  # not aligned for vectors
    memory = cl.Buffer(queue.context, cl.mem_flags.USE_HOST_PTR, hostbuf=host)
    holders = sys.getrefcount(memory)
    ours = clq.from_pyopencl(arrays.Array(queue, (2, 32), np.int8, data=memory))
    assert sys.getrefcount(memory) == holders + 1
    assert clq.matmul(ours, ours.T).numpy().tolist() == [[32, 32]] * 2


def test_refusals(queue):
    other = cl.CommandQueue(cl.Context([queue.device]))
    memory = cl.Buffer(queue.context, cl.mem_flags.READ_WRITE, 16)
    read_only = cl.Buffer(queue.context, cl.mem_flags.READ_ONLY, 16)
    for array, error, words in [
        (ONES, TypeError, "not ndarray"),
        (arrays.empty(other, 4, np.int8), ValueError, "another OpenCL context.*pyopencl_queue"),
        (arrays.Array(other, 4, np.int8, data=object()), TypeError, "must lie in a buffer"),
        (arrays.empty(queue, 4, np.complex64), TypeError, "not complex64"),
        (arrays.empty(queue, 4, np.dtype("i4").newbyteorder()), TypeError, "byte order"),
        (arrays.Array(queue, 4, np.int8, data=read_only), ValueError, "READ_WRITE"),
        (arrays.Array(queue, 2, np.int32, data=memory, offset=2), ValueError, "item size"),
        (arrays.Array(queue, 4, np.int32, data=memory, offset=4), ValueError, "16 bytes"),
        (arrays.Array(queue, 2, np.int32, data=memory, strides=(-4,)), ValueError, "16 bytes"),
    ]:
        with pytest.raises(error, match=words):
            clq.from_pyopencl(array)
    with pytest.raises(ValueError, match="another OpenCL context"):
        clq.to_device(ONES).to_pyopencl(other)
    with pytest.raises(TypeError, match=r"pyopencl\.CommandQueue, not <clquant\.Queue"):
        clq.to_device(ONES).to_pyopencl(clq.Queue())


def test_without_pyopencl_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyopencl.array", None)
    with pytest.raises(ImportError, match=r"clquant\[pyopencl\]"):
        clq.current_context().pyopencl_queue()


def test_a_driver_that_pyopencl_cannot_call_is_refused(monkeypatch):
    handles = clq._core.opencl_handles(clq.current_context()._handle)
    monkeypatch.setattr(clq._core, "opencl_handles", lambda _: (1, *handles[1:3], False, False))
    with pytest.raises(clq.DeviceError, match="lacks cl_khr_icd"):
        clq.to_device(ONES).to_pyopencl()
    monkeypatch.setattr(clq._core, "opencl_handles", lambda _: (*handles[:4], True))
    with pytest.raises(clq.DeviceError, match=r"Call pyopencl\.get_platforms\(\) before"):
        clq.to_device(ONES).to_pyopencl()


@pytest.mark.skipif(not Path("/etc/OpenCL/vendors/pocl.icd").exists(), reason="no system PoCL")
def test_a_driver_that_no_loader_lists(tmp_path):
    script = f"""
    import pyopencl as cl
    x = clq.to_device(np.int32([8, -6]))
    shared = x.to_pyopencl()
    cl.Program(shared.context, {HALVE!r}).build().halve(shared.queue, (2,), None, shared.data)
    print(clq.from_pyopencl(shared), end=" ")
    try:
        print(shared.queue.device.platform in cl.get_platforms())
    except cl.LogicError:
        print(False)
    """
    environment = {
        "CLQUANT_DRIVERS": "libpocl.so.2",
        "CLQUANT_DEVICE": "cpu",
        "OCL_ICD_FILENAMES": "",
    }
    assert run_python(script, OCL_ICD_VENDORS=tmp_path, **environment) == "[ 4 -3] False"


def test_the_manuals_example():
    test_docs.test_pages("docs/guides/other-libraries.md")
