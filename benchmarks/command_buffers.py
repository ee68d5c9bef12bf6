"""Whether a driver replays a cl_khr_command_buffer faster than it takes the same launches singly.

Each kernel adds 1 to a small buffer, so the time is the driver's. PyOpenCL has no command buffers,
so both contenders call the driver through ctypes. A graph of as many small nodes is beside them.
"""

import argparse
import copy
import ctypes
import ctypes.util
from collections.abc import Callable
from ctypes import byref, c_int, c_size_t, c_uint, c_void_p

import clquant as clq
import numpy as np
import pyopencl as cl
from timing import Contender, median_seconds

SOURCE = "kernel void add_one(global int *x) { x[get_global_id(0)] += 1; }"
SIZE = 256


def extension(platform: cl.Platform, name: str, result: type = c_int) -> Callable[..., int]:
    find = ctypes.CDLL(ctypes.util.find_library("OpenCL")).clGetExtensionFunctionAddressForPlatform
    find.restype = c_void_p
    return ctypes.CFUNCTYPE(result)(find(c_void_p(platform.int_ptr), name.encode()))


def by_opencl(queue: cl.CommandQueue, count: int) -> list[Contender]:
    values = np.zeros(SIZE, np.int32)
    flags = cl.mem_flags.READ_WRITE | cl.mem_flags.COPY_HOST_PTR
    memory = cl.Buffer(queue.context, flags, hostbuf=values)
    kernel = cl.Program(queue.context, SOURCE).build().add_one
    kernel.set_arg(0, memory)
    stream, platform, size = c_void_p(queue.int_ptr), queue.device.platform, byref(c_size_t(SIZE))
    launch = (c_void_p(kernel.int_ptr), c_uint(1), None, size, size, c_uint(0), None, None)
    create = extension(platform, "clCreateCommandBufferKHR", c_void_p)
    commands = c_void_p(create(c_uint(1), byref(stream), None, None))
    for _ in range(count):
        assert not extension(platform, "clCommandNDRangeKernelKHR")(
            commands, None, None, *launch, None
        )
    assert not extension(platform, "clFinalizeCommandBufferKHR")(commands)
    enqueue = ctypes.CDLL(ctypes.util.find_library("OpenCL")).clEnqueueNDRangeKernel
    replay = extension(platform, "clEnqueueCommandBufferKHR")

    def singly(held: object = (kernel, memory)) -> None:
        for _ in range(count):
            enqueue(stream, *launch)
        queue.finish()

    def replayed() -> None:
        replay(c_uint(0), None, commands, c_uint(0), None, None)
        queue.finish()

    for runs, run in enumerate((singly, replayed, replayed), 1):
        run()
        cl.enqueue_copy(queue, values, memory)
        np.testing.assert_array_equal(values, runs * count)
    return [Contender("launches", singly), Contender("a command buffer", replayed)]


def by_graph(count: int) -> Contender:
    def add_ones(x: clq.Array) -> clq.Array:
        for _ in range(count):
            x = clq.accumulate_biases(x, np.ones(SIZE, np.float32))
        return x

    zeros = np.zeros((1, SIZE), np.float32)
    graph = clq.capture(lambda x: add_ones(copy.deepcopy(x)), zeros)
    np.testing.assert_array_equal(graph(zeros), count)
    assert len(graph.launches) >= count
    return Contender("clquant's graph", lambda: graph(zeros))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--launches", type=int, default=64)
    count = parser.parse_args().launches
    cl.get_platforms()  # PoCL 7 must meet PyOpenCL's loader first
    device = clq.Context().pyopencl_queue().device  # sharing ends that context's direct calls
    if "cl_khr_command_buffer" not in device.extensions.split():
        parser.error(f"{device.name} has no cl_khr_command_buffer")
    contenders = [*by_opencl(cl.CommandQueue(cl.Context([device])), count), by_graph(count)]
    print(f"{device.name}, driver {device.driver_version}: microseconds for {count} kernels")
    for each, seconds in zip(contenders, median_seconds(contenders, 15, 0.03, 0.01), strict=True):
        print(f"  {each.name:20}{seconds * 1e6:8.0f}")


if __name__ == "__main__":
    main()
