"""Scenes for the CUDA launcher, in a process whose driver is drivers/cuda_driver.c."""

import contextlib
import copy
import ctypes
import gc
import os
import weakref
from concurrent.futures import ThreadPoolExecutor

import clquant as clq
import numpy as np
import pytest
from clquant import _core
from clquant._graph import context_for_host_arrays
from clquant._runtime import _dlpack
from clquant._runtime._call import find_operator
from clquant._runtime._launching import Launchable, cuda_context, placeholder

from tests.support import assert_as_reference, assert_same, codes, floats, stand_in_driver

ORDINAL = 1
random = np.random.default_rng(0)


def environment(folder):
    """Of a process that has the stand-in as its only device."""
    library = stand_in_driver("cuda_driver", folder).rename(folder / "libcuda.so.1")
    return {
        "CLQUANT_DRIVERS": library,
        "CLQUANT_DEVICE": "gpu",
        "CLQUANT_LAUNCHER": "cuda",
        "CLQUANT_CACHE": folder / "cache",
        "LD_LIBRARY_PATH": f"{folder}:{os.environ.get('LD_LIBRARY_PATH', '')}",
    }


def driver():
    return ctypes.CDLL(os.environ["CLQUANT_DRIVERS"])


def variable(name):
    return ctypes.c_long.in_dll(driver(), name)


@contextlib.contextmanager
def setting(**values):
    for name, value in values.items():
        variable(name).value = value
    try:
        yield
    finally:
        for name in values:
            variable(name).value = 0


def as_another_library(name, *arguments):
    """Calls the driver in the primary context, and gives its first argument, which it fills in."""
    cu, context, made = driver(), ctypes.c_void_p(), ctypes.c_size_t()
    clq.current_context()
    cu.cuDevicePrimaryCtxRetain(ctypes.byref(context), 70 + ORDINAL)
    cu.cuCtxPushCurrent_v2(context)
    words = [ctypes.byref(made) if each is ... else ctypes.c_size_t(each) for each in arguments]
    assert getattr(cu, name)(*words) == 0
    cu.cuCtxPopCurrent_v2(ctypes.byref(context))
    cu.cuDevicePrimaryCtxRelease_v2(70 + ORDINAL)
    return made.value


def device_memory(values):
    """A NumPy array in the stand-in's device memory, which is never freed."""
    address = as_another_library("cuMemAlloc_v2", ..., max(values.nbytes, 1))
    raw = (ctypes.c_char * values.nbytes).from_address(address)
    array = np.frombuffer(raw, values.dtype).reshape(values.shape)
    array[...] = values
    return array


class Foreign:
    """Another library's array on the GPU."""

    def __init__(self, memory, flags=0, is_legacy=False):
        self.memory, self.flags, self.is_legacy, self.streams = memory, flags, is_legacy, []

    def __dlpack_device__(self):
        return 2, ORDINAL

    def __dlpack__(self, stream, **version):
        if self.is_legacy and version:
            raise TypeError("it takes no max_version")
        self.streams.append(stream)
        x, element = self.memory, _dlpack.ELEMENTS[self.memory.dtype.name]
        strides = tuple(each // x.itemsize for each in x.strides)
        tensor = (self, x.ctypes.data, (2, ORDINAL), element, x.shape, strides, self.flags)
        return _core.make_capsule(tensor, bool(version))


def operators():
    assert clq.current_context().launcher == "cuda"
    assert clq.Context(launcher="opencl").launcher == "opencl"
    a, b = codes(random, (2, 9, 40), np.uint8), codes(random, (40, 7), np.int8)
    for _ in range(3):
        assert_as_reference("matmul", a, b, a_zero_point=3)
    large = codes(random, (41, 1 << 20), np.int8)  # round the ring of pinned blocks
    assert_same(clq.to_device(large), large)
    with pytest.raises(OverflowError):
        clq.quantize_bias(np.float32([1e30]), 1.0)
    with ThreadPoolExecutor(1) as other:
        assert_same(
            other.submit(clq.matmul, a, b, a_zero_point=3).result(),
            clq.matmul(a, b, a_zero_point=3),
        )
    current = ctypes.c_void_p(1)
    driver().cuCtxGetCurrent(ctypes.byref(current))
    assert current.value is None
    with pytest.raises(clq.DeviceError, match='launcher="opencl"'):
        clq.current_context().pyopencl_queue()


def shared_contexts():
    x = codes(random, (5, 30), np.int8)
    with clq.Context(launcher="cuda"):
        first = clq.to_device(x)
    with clq.Context(launcher="cuda"):
        assert clq.to_device(first) is first
        assert_same(clq.row_sums(first, out=clq.empty(5, np.int32)), x.sum(1, dtype=np.int32))
    with clq.Context(launcher="opencl"), pytest.raises(ValueError, match="another context"):
        clq.row_sums(first, out=clq.empty(5, np.int32))


def queues_and_events():
    x = codes(random, (5, 30), np.int8)
    plan, events = clq.configure(clq.row_sums, x), []
    for queue in [clq.Queue(profiling=True) for _ in range(3)]:
        assert_same(plan.run(queue=queue), x.sum(1, dtype=np.int32))
        events.append(plan.event)
    times = [(each.started, each.ended) for each in reversed(events)][::-1]
    assert times == [(each.started, each.ended) for each in events] == sorted(times)
    assert all(each.done and 0 < each.seconds < 60 for each in events)


def imports():
    values = codes(random, (6, 40), np.int8)
    for is_legacy in (False, True):
        lender = Foreign(device_memory(values)[1:, ::2], is_legacy=is_legacy)
        array, memory, alive = clq.from_dlpack(lender), lender.memory, weakref.ref(lender)
        assert lender.streams == [_core.own_stream(array.context._handle)]
        assert_same(array, values[1:, ::2])
        row = array[2]
        row[...] = 7
        del lender, array
        assert alive()
        del row
        assert not alive()
        assert (memory[2] == 7).all()

    square = device_memory(np.arange(64, dtype=np.int32).reshape(8, 8))
    expected = square.T.copy()
    clq.from_dlpack(Foreign(square))[...] = clq.from_dlpack(Foreign(square.T))
    assert_same(square, expected)

    sums, x = device_memory(np.zeros(6, np.int32)), clq.to_device(values)
    for _ in range(3):
        clq.row_sums(x, out=clq.from_dlpack(Foreign(sums)))
    with pytest.raises(ValueError, match="read-only"):
        clq.row_sums(x, out=clq.from_dlpack(Foreign(sums, flags=1)))
    assert clq.from_dlpack(Foreign(np.zeros((0, 3), np.int8))).shape == (0, 3)
    with pytest.raises(clq.DeviceError, match="cuMemGetAddressRange"):
        clq.from_dlpack(Foreign(values))


def exports():
    values = codes(random, (4, 30), np.int8)
    stream = as_another_library("cuStreamCreate", ..., 0)
    sums = clq.row_sums(clq.to_device(values))[1:]
    assert sums.__dlpack_device__() == (2, ORDINAL)
    tensor = _dlpack.Tensor(*_core.read_capsule(sums.__dlpack__(stream=stream, max_version=(1, 2))))
    assert tensor[2:] == ((2, ORDINAL), (0, 32, 1), (3,), (1,), 0)
    del sums
    clq.empty(4, np.int32)[...] = 0  # it would take the buffer, if that went to the pool
    as_another_library("cuStreamSynchronize", stream)
    assert list((ctypes.c_int32 * 3).from_address(tensor.address)) == values[1:].sum(1).tolist()

    array = clq.to_device(values)
    with pytest.raises(BufferError, match="backwards"):
        array[::-1].__dlpack__()
    array[::-1].__dlpack__(copy=True)
    before = variable("live_objects").value
    capsule = array.__dlpack__()
    del array
    assert variable("live_objects").value == before
    del capsule
    assert variable("live_objects").value == before - 1
    with pytest.raises(BufferError, match="read-only"):
        clq.from_dlpack(Foreign(device_memory(values), flags=1)).__dlpack__()


def launchable_for(op, *arrays, **options):
    context = cuda_context(ORDINAL)
    places = [placeholder(context, x.shape, x.dtype, x.strides, x.ctypes.data % 64) for x in arrays]
    return Launchable(find_operator(op).describe(*places[:-1], out=places[-1], **options), places)


def foreign_streams():
    a, b = codes(random, (3, 2, 4, 41), np.int8), codes(random, (41, 7), np.int8)
    arrays = [device_memory(a)[..., 1:].swapaxes(0, 2), device_memory(b)[1:]]
    expected = clq.reference.matmul(*arrays)
    arrays.append(device_memory(np.zeros_like(expected, order="C")))
    launchable, addresses = launchable_for(clq.matmul, *arrays), [x.ctypes.data for x in arrays]
    workspace = device_memory(np.zeros(launchable.workspace_size, np.uint8)).ctypes.data
    stream = as_another_library("cuStreamCreate", ..., 0)
    before = variable("allocations").value, variable("waits").value
    launchable(stream, workspace, *addresses)
    assert (variable("allocations").value, variable("waits").value) == before
    as_another_library("cuStreamSynchronize", stream)
    assert_same(arrays[-1], expected)
    assert launchable.workspace_size > 0
    assert not launchable.waits
    with pytest.raises(ValueError, match="not aligned"):
        launchable(stream, workspace, addresses[0] + 1, *addresses[1:])
    with pytest.raises(ValueError, match="is a placeholder"):
        placeholder(cuda_context(ORDINAL), (3,), np.int8).numpy()

    with setting(capturing_stream=stream, capture_id=5):
        weight = floats(random, (5, 8))
        assert_same(clq.Linear(weight)(weight), clq.reference.Linear(weight)(weight))
        captured = launchable_for(clq.matmul, *arrays)
        captured(stream, workspace, *addresses)
    held = _core.drain_pool(cuda_context(ORDINAL)._handle)
    del captured  # its table of axes must outlast it
    assert _core.drain_pool(cuda_context(ORDINAL)._handle) == held
    live = variable("live_objects").value
    del launchable  # freeing waits for every stream, which the pool would not
    assert variable("live_objects").value == live - 1


def constant_weights():
    weight, x = floats(random, (5, 8)), device_memory(floats(random, (3, 8)))
    out = device_memory(np.zeros((3, 5), np.float32))
    launchable = launchable_for(clq.Linear(weight), x, out)
    workspace = device_memory(np.zeros(launchable.workspace_size, np.uint8))
    launchable(0, *(each.ctypes.data for each in (workspace, x, out)))
    as_another_library("cuStreamSynchronize", 0)
    assert_same(out, clq.reference.Linear(weight)(x))


def guards_on_foreign_streams():
    x, sums = device_memory(np.full((2, 300), 127, np.int8)), device_memory(np.zeros(2, np.int32))
    launchable = launchable_for(clq.row_sums, x, sums, scalar=1 << 20)
    workspace = device_memory(np.zeros(launchable.workspace_size, np.uint8))
    stream = as_another_library("cuStreamCreate", ..., 0)
    addresses = [each.ctypes.data for each in (workspace, x, sums)]
    assert launchable.waits
    with pytest.raises(OverflowError):
        launchable(stream, *addresses)
    with setting(capturing_stream=stream), pytest.raises(clq.DeviceError, match="cannot capture"):
        launchable(stream, *addresses)


def _each_call_of_a_graph_fails():
    x, context = codes(random, (5, 40), np.uint8) // 8, clq.current_context()

    def life():
        graph = clq.capture(lambda x: clq.row_sums(x, scalar=1 << 20), x)
        assert_same(graph(x), x.sum(1, np.int32) << 20)

    def live():
        life()  # so that pinned memory holds the same events
        _core.drain_pool(context._handle)
        return variable("live_objects").value

    before, start = live(), variable("calls").value
    life()
    for number in range(1, variable("calls").value - start + 1):
        live()
        variable("failure_code").value = 1  # unlike a want of memory, it gets no second try
        with setting(failing_call=variable("calls").value + number), pytest.raises(clq.DeviceError):
            life()
        gc.collect()
        assert live() == before, number


def graphs():
    b = codes(random, (40, 40), np.int8)

    def function(x):
        y = clq.matmul(x, b, a_zero_point=3)
        return y, clq.row_sums(x[::2], scalar=1 << 20)

    graph = clq.capture(function, clq.Spec((9, 40), np.uint8))
    inputs = [
        place(codes(random, (9, 40), np.uint8) // 8) for place in (np.array, clq.to_device) * 2
    ]
    before = variable("launches").value, variable("graph_launches").value
    results = [graph(x) for x in inputs]
    assert variable("launches").value == before[0]
    assert variable("graph_launches").value == before[1] + len(inputs)
    with pytest.raises(OverflowError):
        graph(np.full((9, 40), 255, np.uint8))
    for x, result in zip(inputs, results, strict=True):
        assert_same(result, function(x))

    large = codes(random, (1 << 17, 40), np.uint8) // 8  # too large to copy, so read where it is
    graph = clq.capture(lambda x: function(copy.deepcopy(x[-9:])), large)
    assert graph.nbytes < 1 << 16
    assert_same(graph(large), function(large[-9:]))

    _each_call_of_a_graph_fails()
    with clq.Context(launcher="opencl") as named:
        assert context_for_host_arrays(named) is named
        os.environ["CLQUANT_LAUNCHER"] = ""
        assert context_for_host_arrays(clq.Context()).launcher == "cuda"


def _whole_life():
    """In a context that is not shared, so that all of it is given back."""
    device = clq.devices()[0]
    context = clq.Context.__new__(clq.Context)
    context._device, context._launcher, context._winners = device, "cuda", {}
    context._handle, context._memo = clq._runtime._launchers._open(device, "cuda", None)
    with context:
        plan = clq.configure(clq.row_sums, np.int8([[1, 2], [3, 4]]), scalar=1 << 24)
        assert plan.run(queue=clq.Queue(profiling=True)).numpy().tolist() == [3 << 24, 7 << 24]
        assert plan.event.seconds > 0


def failures():
    before = variable("live_objects").value, variable("calls").value
    _whole_life()
    count, raised = variable("calls").value - before[1], 0
    for number in range(1, count + 1):
        with setting(failing_call=variable("calls").value + number):
            try:
                _whole_life()
            except (clq.DeviceError, MemoryError):
                raised += 1
        gc.collect()
        assert variable("live_objects").value == before[0], number
    assert raised > count // 3


def other_registers():
    os.environ["CLQUANT_CACHE"] = os.devnull  # where another scene may have left this program
    with setting(extra_register=5), pytest.raises(clq.BuildError, match="reads %envreg5"):
        clq.column_sums(np.uint8([[1]]))


def a_fault_in_a_kernel():
    x = clq.to_device(np.int8([1]))
    with setting(wait_error=700), pytest.raises(clq.DeviceError, match="context is lost"):
        x.context.finish()
    with clq.Context():
        assert_same(clq.to_device(np.int8([2])), np.int8([2]))
