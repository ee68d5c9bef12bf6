"""Ctrl-C, and the end of a process."""

import contextlib
import gc
import signal
import threading
import time
import weakref

import clquant as clq
import numpy as np
import pytest
from clquant import _core

from tests.support import add_backlog, assert_same, run_python, start_python

pyopencl = pytest.importorskip("pyopencl")


class StoppedError(Exception):
    pass


def stop(*_):
    raise StoppedError


@contextlib.contextmanager
def stalled(context, handler=stop):
    """The context has long work ahead of it, which does not start until the block ends or the
    function that it gives is called. The handler gets a signal meanwhile."""
    add_backlog(context)  # builds its program
    queue, is_open = context.pyopencl_queue(), threading.Event()
    gate = pyopencl.UserEvent(queue.context)
    pyopencl.enqueue_barrier(queue, wait_for=[gate])
    add_backlog(context)
    opener = threading.Thread(target=lambda: (is_open.wait(30), gate.set_status(0)))
    sender = threading.Timer(0.02, signal.raise_signal, [signal.SIGUSR1])
    usual = signal.signal(signal.SIGUSR1, handler)
    try:
        opener.start()
        sender.start()
        yield is_open.set
        assert is_open.is_set() or gate.command_execution_status > 0, "the wait went on"
    finally:
        is_open.set()
        opener.join()
        sender.join()
        signal.signal(signal.SIGUSR1, usual)
        context.finish()


ONES = np.ones((3, 40), np.int8)


def waits():
    """The ways to wait, and a function that gives the further queue some work."""
    resident, queue = clq.to_device(ONES), clq.Queue()
    plan = clq.configure(clq.row_sums, resident)
    graph = clq.capture(clq.row_sums, ONES)
    large = np.zeros(50 << 20, np.int8)  # more than the pinned blocks hold
    return {
        "finish": resident.context.finish,
        "numpy": resident.numpy,
        "to_device": lambda: clq.to_device(large),
        "queue": queue.finish,
        "event": lambda: plan.event.wait(),
        "guard": lambda: clq.row_sums(resident, scalar=2**25),
        "host": lambda: clq.row_sums(ONES),
        "graph": lambda: graph(ONES),
    }, lambda: plan.run(queue=queue)


@pytest.mark.parametrize(
    "name", ["finish", "numpy", "to_device", "queue", "event", "guard", "host", "graph"]
)
@pytest.mark.parametrize("earlier_calls", [1, 3], ids=["recording", "repeating"])
def test_a_handler_that_raises_ends_a_long_wait(each_context, name, earlier_calls):
    _core.clear_memo(each_context._memo)
    every, run_on_queue = waits()
    run_on_queue()
    for _ in range(earlier_calls):
        every[name]()
    with stalled(each_context):
        run_on_queue()
        with pytest.raises(StoppedError):
            every[name]()
    assert clq.row_sums(ONES).tolist() == [40] * 3


@pytest.mark.parametrize("earlier_calls", [0, 3])
def test_arrays_stay_alive_until_the_device_is_done(each_context, earlier_calls):
    clq.row_sums(ONES)
    a = np.ones((5, 40), np.int8)
    for _ in range(earlier_calls):
        clq.row_sums(a)
    reference = weakref.ref(a)
    with stalled(each_context):
        with pytest.raises(StoppedError):
            clq.row_sums(a)
        del a
        gc.collect()
        assert reference() is not None
    deadline = time.monotonic() + 30
    while reference() is not None:
        assert time.monotonic() < deadline
        each_context.finish()


def test_a_handler_may_use_the_device_and_return(each_context):
    resident, seen = clq.to_device(ONES), []

    def handler(*_):
        go_on()
        seen.append(resident.numpy())

    with stalled(each_context, handler) as go_on:
        assert_same(resident.numpy(), ONES)
    assert_same(seen[0], ONES)


def test_ctrl_c_ends_a_process_that_has_minutes_of_work():
    script = """
        import signal
        signal.signal(signal.SIGINT, signal.default_int_handler)
        a, queue = clq.to_device(np.ones((4096, 4096), np.int8)), clq.Queue()
        plan = clq.configure(clq.matmul, a, a, variant="portable")
        clq.matmul(a[:1], a, variant="portable").numpy()
        for _ in range(200):
            plan.run(queue=queue)
        print("waiting", flush=True)
        queue.finish()
    """
    with start_python(script) as process:
        try:
            assert process.stdout.readline() == "waiting\n"
            time.sleep(0.1)
            process.send_signal(signal.SIGINT)
            assert process.wait(20) == -signal.SIGINT
            assert process.stderr.read().endswith("KeyboardInterrupt\n")
        finally:
            process.kill()


def test_exit_while_a_daemon_thread_builds_a_program(tmp_path):
    script = """
        import threading, time
        clq.current_context()
        x = np.ones(3, np.float32)
        threading.Thread(target=clq.scale_factor, args=[x], daemon=True).start()
        time.sleep(0.1)
    """
    run_python(script, CLQUANT_CACHE=tmp_path / "ours", POCL_CACHE_DIR=tmp_path)
    assert [entry.suffix for entry in (tmp_path / "ours").iterdir()] == [".bin"]


def test_everything_may_outlive_its_context():
    with clq.Context() as context:
        a, queue = clq.to_device(ONES), clq.Queue()
        plan = clq.configure(clq.row_sums, a)
    del context
    gc.collect()
    result, event = plan.run(queue=queue), plan.event
    del a, plan, queue
    gc.collect()
    assert result.numpy().tolist() == [40] * 3
    del result
    gc.collect()
    event.wait()
    assert event.done
