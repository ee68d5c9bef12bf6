import threading

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_same, codes, run_python


def slow_product(random):
    """Long enough that the host is well ahead of the device."""
    a, b = codes(random, (700, 900), np.int8), codes(random, (900, 600), np.int8)
    resident = clq.to_device(a)
    return (
        clq.configure(clq.matmul, resident, b, variant="portable"),
        resident,
        clq.reference.matmul(a, b),
    )


def test_work_follows_what_it_reads_from_queue_to_queue(random):
    first, _, expected = slow_product(random)
    sums = first.run(np.s_[:0])
    stage = clq.Requantize(0.001)
    second = clq.configure(clq.requantize, sums, stage)
    one, other = clq.Queue(), clq.Queue()
    for producer, consumer in [(one, other), (one, None), (None, one)]:
        sums[...] = 0
        first.run(queue=producer)
        assert_same(second.run(queue=consumer), clq.reference.requantize(expected, stage))


def test_an_input_is_not_overwritten_or_recycled_while_a_queue_reads_it(random):
    queue = clq.Queue()
    plan, a, expected = slow_product(random)
    result = plan.run(queue=queue)
    a[...] = np.zeros(a.shape, np.int8)
    assert_same(result, expected)

    plan, a, expected = slow_product(random)
    result, shape = plan.run(queue=queue), a.shape
    del plan, a
    recycled = [clq.to_device(np.zeros(shape, np.int8)) for _ in range(4)]
    assert_same(result, expected)
    assert not any(each.numpy().any() for each in recycled)


def test_windows_on_several_queues(random):
    a, b = codes(random, (400, 300), np.uint8), codes(random, (300, 500), np.int8)
    plan, queues = clq.configure(clq.matmul, a, clq.pack(b)), [clq.Queue() for _ in range(3)]
    for turn, top in enumerate(range(0, 400, 70)):
        result = plan.run(np.s_[top : top + 70], queue=queues[turn % 3])
    assert_same(result, clq.reference.matmul(a, b))


def test_threads_with_a_queue_each(random):
    b = codes(random, (300, 300), np.int8)
    packed, inputs, results = clq.pack(b), codes(random, (4, 10, 300, 300), np.int8), {}

    def work(thread):
        queue, plan = clq.Queue(), clq.configure(clq.matmul, inputs[0, 0], packed)
        results[thread] = [
            plan.run(queue=queue, a=a, out=clq.empty((300, 300), np.int32)) for a in inputs[thread]
        ]

    threads = [threading.Thread(target=work, args=(index,)) for index in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert_same(
        [[each.numpy() for each in results[index]] for index in range(4)],
        clq.reference.matmul(inputs, b),
    )


@pytest.mark.parametrize("waiter", ["event", "queue", "context"])
def test_each_way_to_wait(random, waiter):
    plan, queue = slow_product(random)[0], clq.Queue()
    plan.run(queue=queue)
    {"event": plan.event.wait, "queue": queue.finish, "context": plan.context.finish}[waiter]()
    assert plan.event.done


def test_an_event_has_the_times_of_its_run(random):
    plan, queue = slow_product(random)[0], clq.Queue(profiling=True)
    plan.run(queue=queue)
    first = plan.event
    plan.run(queue=queue)
    second = plan.event
    assert 0 < first.queued <= first.submitted <= first.started < first.ended <= second.started
    assert first.seconds == (first.ended - first.started) / 1e9
    plan.run(np.s_[:0], queue=queue)
    assert (plan.event.done, plan.event.seconds) == (True, 0)
    plan.run()
    assert plan.event is None


def test_refusals():
    plan = clq.configure(clq.row_sums, np.ones((2, 2), np.int8))
    plan.run(queue=clq.Queue())
    with pytest.raises(ValueError, match=r"clq.Queue\(profiling=True\)"):
        _ = plan.event.seconds
    with pytest.raises(ValueError, match="queue belongs to another context"):
        plan.run(queue=clq.Queue(clq.Context(launcher="opencl")))
    with pytest.raises(TypeError, match=r"context must be a clq\.Context"):
        clq.Queue(True)


def test_a_guard_stops_a_run_on_a_queue():
    plan, queue = clq.configure(clq.row_sums, np.uint8([[255] * 9]), scalar=2**20), clq.Queue()
    with pytest.raises(OverflowError):
        plan.run(queue=queue)
    assert plan.run(queue=queue, a=np.ones((1, 9), np.uint8)).numpy().tolist() == [9 * 2**20]


def test_a_queue_outlives_its_context_and_exit_is_clean():
    script = """
    with clq.Context():
        queue, plan = clq.Queue(profiling=True), clq.configure(clq.row_sums, np.ones((9, 99), "i1"))
    result = plan.run(queue=queue)
    event = plan.event
    del queue
    plan.run(queue=(last := clq.Queue(plan.context)))
    del plan
    print(event.ended > 0, result.numpy()[0])
    """
    assert run_python(script) == "True 99"
