"""A call that comes again skips its description and planning, and must still be right."""

import gc
import os
import pickle
import platform
import subprocess
import weakref
from concurrent.futures import ThreadPoolExecutor

import clquant as clq
import numpy as np
import pytest
from clquant import _core

from tests.runtime.test_plans import IN_PLACE, each_of, every_operator, expected_of
from tests.support import DRIVERS, LAYOUTS, assert_same, codes, floats, run_python
from tests.support.example_calls import calls_of

# Their results are given a public form afterwards, in Python.
NEVER_REPEATED = (clq.pack, clq.quantize_multiplier)


def is_repeated(call):
    before = _core.run_count()
    call()
    return _core.run_count() == before


def warmed(call):
    """A new NumPy result that is less aligned than the recorded one starts the count again."""
    assert any(is_repeated(call) for _ in range(12))


def with_data(keywords, others):
    """The first array of `others`, whose values no operator checks."""
    name = next(name for name, value in keywords.items() if isinstance(value, np.ndarray | list))
    return {**keywords, name: others[name]}


def copy_in(value, place):
    if isinstance(value, list) and isinstance(value[0], np.ndarray):
        return [place(each) for each in value]
    return place(value) if isinstance(value, np.ndarray) else value


def as_operand(array):
    """With the types that need no conversion on the host."""
    return clq.to_device(array.astype(np.int32) if array.dtype == np.int64 else array)


@every_operator
@pytest.mark.parametrize("place", [np.copy, as_operand], ids=["host", "device"])
def test_every_operator_repeats_on_other_values(op, place):
    for keywords, others in zip(calls_of(op), calls_of(op, seed=1), strict=True):
        for each in [keywords] * 3 + [with_data(keywords, others), others, keywords]:
            result = op(**{name: copy_in(value, place) for name, value in each.items()})
            observed = result.numpy() if op is clq.pack else tuple(each_of(result))
            assert_same(observed, each["b"] if op is clq.pack else expected_of(op, each))


@every_operator
def test_every_operator_is_repeated_on_device_arrays(op):
    keywords = calls_of(op)[0]
    first = IN_PLACE.get(op) or next(iter(keywords))
    keywords[first] = copy_in(keywords[first], clq.to_device)
    outcomes = [is_repeated(lambda: op(**keywords)) for _ in range(4)]
    assert outcomes[-1] == (op not in NEVER_REPEATED)


def test_layouts_do_not_share_a_plan(random, each_context):
    for _ in range(4):
        for layout in LAYOUTS:
            x = floats(random, (3, 8))
            expected = clq.reference.quantize(x, 0.1)
            assert_same(clq.quantize(layout(x), 0.1), expected)
            out = layout(np.zeros(x.shape, np.int8))
            if isinstance(out, clq.Array) or out.flags.writeable:
                assert clq.quantize(x, 0.1, out=out) is out
                assert_same(out, expected)


def test_alignment_is_part_of_the_key(random):
    memory, b = codes(random, 256, np.uint8), codes(random, (32, 7), np.int8)
    weights = clq.pack(b)
    for array in (memory, clq.to_device(memory)):
        for start in [0] * 4 + [1, 16, 3, 64] * 3:
            a = array[start : start + 160].reshape(5, 32)
            assert_same(clq.matmul(a, weights), clq.reference.matmul(np.asarray(a), b))


@pytest.mark.parametrize("place", [np.copy, clq.to_device])
def test_arguments_that_share_memory_get_their_own_plan(random, place):
    for shared in [False] * 4 + [True] * 4 + [False]:
        values = codes(random, (2, 16, 16), np.int8)
        a, b = place(values[0]), place(values[1])
        out = a if shared else place(values[0])
        stage = clq.Requantize(2.0**-9)
        clq.matmul(a, b, output=stage, out=out)
        assert_same(out, clq.reference.matmul(*values, output=stage))
        assert_same(clq.matmul(b, b), clq.reference.matmul(values[1], values[1]))


def test_scalars_count_by_type_and_value(random):
    x = floats(random, 40)
    on_device = clq.to_device(x)
    for scale in [0.1, 0.2, np.float32(0.3), np.float16(0.3), 1, np.array(0.5), [0.7]] * 4:
        keywords = {"axis": 0, "group_size": 40} if isinstance(scale, list) else {}
        expected = clq.reference.quantize(x, scale, **keywords)
        assert_same(clq.quantize(on_device, scale, **keywords), expected)
    warmed(lambda: clq.quantize(on_device, 0.1, bits=4))
    with pytest.raises(TypeError, match="bits"):
        clq.quantize(on_device, 0.1, bits=4.0)


def test_changed_host_arrays_are_seen_and_checked(random, each_context):
    x, scales = floats(random, (3, 8)), np.full(3, 0.1, np.float32)
    out = np.empty(x.shape, np.int8)

    def call():
        assert_same(
            clq.quantize(x, scales, axis=0, out=out), clq.reference.quantize(x, scales, axis=0)
        )

    warmed(call)
    x *= -2
    assert is_repeated(call)
    scales[1] = 0.7
    call()
    scales[1] = -1
    with pytest.raises(ValueError, match="positive"):
        call()
    scales[1] = 0.1
    assert is_repeated(call)
    out.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        call()


def test_arrays_that_a_description_reads_are_read_each_time(random):
    values = codes(random, (4, 6), np.int8)
    q, scale = clq.to_device(values), clq.to_device(np.float64(1))
    limits = clq.to_device(np.int64([-5, 5]))
    for step in range(1, 6):
        scale[...], limits[1] = step, step
        assert_same(clq.dequantize(q, scale), clq.reference.dequantize(values, step))
        x = values.astype(np.float32)
        expected = clq.reference.quantize(x, 1.0, clamp=(-5, step))
        assert_same(clq.quantize(x, 1.0, clamp=limits), expected)


def test_a_stage_s_arrays_are_never_stale(random):
    a, b = codes(random, (3, 16), np.int8), codes(random, (16, 5), np.int8)
    bias = clq.to_device(floats(random, 5))
    stage = clq.Dequantize(np.full(5, 0.5, np.float32), bias=bias)
    warmed(lambda: clq.matmul(a, b, output=stage))
    bias[...] = floats(random, 5)
    assert_same(clq.matmul(a, b, output=stage), clq.reference.matmul(a, b, output=stage))
    stage.scale.flags.writeable = True
    stage.scale[2] = 3
    assert_same(clq.matmul(a, b, output=stage), clq.reference.matmul(a, b, output=stage))


def test_layers_of_one_shape_keep_their_own_weights(random):
    x = floats(random, (2, 32))
    for _ in range(5):
        weight, bias = floats(random, (8, 32)), floats(random, 8)
        layer = clq.Linear(weight, bias)
        for each in (x, clq.to_device(x)):
            assert_same(layer(each), clq.reference.Linear(weight, bias)(x))
    warmed(lambda: layer(x))


def test_weights_that_are_placed_or_packed_on_demand(random):
    x = codes(random, (1, 4, 4, 16), np.int8)
    for _ in range(3):
        w = codes(random, (8, 1, 1, 16), np.int8)
        packed, matrix = pickle.loads(pickle.dumps((clq.pack(w), clq.to_device(w[:, 0, 0].T))))
        for _ in range(4):
            assert_same(clq.conv2d(x, packed), clq.reference.conv2d(x, w))
            assert_same(clq.matmul(x, matrix), clq.reference.conv2d(x, w))


def test_results_are_new_each_time(random):
    rows = [codes(random, (3, 9), np.int8) for _ in range(6)]
    for place in (np.copy, clq.to_device):
        results = [clq.row_sums(place(each)) for each in rows]
        assert_same(tuple(results), tuple(each.sum(1, np.int32) for each in rows))


def test_a_guard_stops_a_repeat_before_it_writes():
    a, out = clq.to_device(np.ones((1, 9), np.int8)), clq.empty(1, np.int32)
    warmed(lambda: clq.row_sums(a, scalar=2**27, out=out))
    a[...] = 100
    with pytest.raises(OverflowError, match="row_sums"):
        clq.row_sums(a, scalar=2**27, out=out)
    assert out.numpy().tolist() == [9 * 2**27]
    a[...] = -1
    assert clq.row_sums(a, scalar=2**27, out=out).numpy().tolist() == [-9 * 2**27]


def test_a_repeat_follows_work_on_a_further_queue(random):
    x, q = clq.empty((64, 4096), np.float32), clq.empty((64, 4096), np.int8)
    plan, queue = clq.configure(clq.quantize, x, 1.0, out=q), clq.Queue()
    for value in range(6):
        x[...] = value
        plan.run(queue=queue)
        assert clq.row_sums(q).numpy().tolist() == [4096 * value] * 64


def test_threads_share_a_plan_but_not_its_workspace(random):
    weight = floats(random, (8, 32))
    layer, reference = clq.Linear(weight), clq.reference.Linear(weight)

    def work(x):
        for each in (x, clq.to_device(x)) * 30:
            assert_same(layer(each), reference(x))

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, [floats(random, (2, 32)) for _ in range(4)]))


def test_the_current_context_is_used_and_nothing_is_kept_alive(random):
    x, scales = floats(random, (3, 8)), np.full(3, 0.1, np.float32)
    warmed(lambda: clq.quantize(x, scales, axis=0))
    with clq.Context(launcher="opencl") as context:  # "cuda" contexts are all one
        assert not is_repeated(lambda: clq.quantize(x, scales, axis=0))
        arrays = [clq.to_device(x)]
        warmed(lambda: clq.quantize(arrays[0], scales, axis=0))
        with pytest.raises(ValueError, match="another context"):
            clq.quantize(arrays[0], scales, axis=0, out=on_the_default_device(x.astype(np.int8)))
        arrays.clear()
        made = _core.buffers_made(context._handle)
        taken = [clq.empty(x.shape, x.dtype) for _ in range(2)]
        assert _core.buffers_made(context._handle) == made  # the operand's and the result's
    references = [weakref.ref(each) for each in (context, x, scales)]
    x = scales = context = None
    taken.clear()
    gc.collect()
    assert [each() for each in references] == [None] * 3


def on_the_default_device(x):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(clq.to_device, x).result()


def test_the_cache_is_bounded_and_one_off_calls_stay_out():
    memo, x = clq.current_context()._memo, clq.empty(0, np.float32)
    _core.clear_memo(memo)
    for step in range(50):
        clq.quantize(x, 0.25 + step)
    assert _core.memo_size(memo) == (0, 0)
    for step in range(2 * 1100):
        clq.quantize(x, 1.0 + step // 2)
    assert _core.memo_size(memo)[0] == 1024
    assert is_repeated(lambda: clq.quantize(x, 1100.0))
    assert not is_repeated(lambda: clq.quantize(x, 1.0))

    wide = clq.empty((0, 200_000), np.float32)
    for step in range(3 * 60):
        clq.quantize(wide, np.full(200_000, 1 + step // 3, np.float32), axis=1)
    assert 16 << 20 < _core.memo_size(memo)[1] <= 32 << 20
    _core.clear_memo(memo)


@pytest.mark.skipif(
    platform.libc_ver()[0] != "glibc" or "LD_PRELOAD" in os.environ,
    reason="it stands in for glibc's malloc",
)
def test_the_steady_state_allocates_nothing(tmp_path):
    counter = tmp_path / "counter.so"
    source = DRIVERS / "counting_malloc.c"
    subprocess.run(["cc", "-shared", "-fPIC", source, "-o", counter], check=True)
    script = """
        import ctypes, os, sys
        from clquant import _core
        clq._runtime._installation.cache_folder = lambda: b""
        counter = ctypes.CDLL(sys.argv[1])
        core = os.path.realpath(_core.__file__)
        maps = [line.split()[0] for line in open("/proc/self/maps") if core in line]
        ends = [int(end, 16) for each in maps for end in each.split("-")]
        (ctypes.c_size_t * 2).in_dll(counter, "watched")[:] = min(ends), max(ends)
        mallocs, context = ctypes.c_long.in_dll(counter, "allocations"), clq.current_context()

        layer = clq.Linear.from_quantized(np.ones((8, 32), np.int8), np.ones(8), bias=np.ones(8))
        xs = [clq.to_device(np.ones((2, 32), np.float32)) for _ in range(2)]
        a, b = (clq.to_device(np.ones(shape, np.int8)) for shape in ((5, 32), (32, 7)))
        out, stage = clq.empty((5, 7), np.int8), clq.Requantize(np.full(7, 0.1))
        for rounds in (4, 20):
            before = mallocs.value, _core.buffers_made(context._handle)
            for step in range(rounds):
                layer(xs[step % 2]), clq.matmul(a, b), clq.matmul(a, b, output=stage, out=out)
            print(mallocs.value > before[0], _core.buffers_made(context._handle) > before[1])
    """
    assert run_python(script, counter, LD_PRELOAD=counter) == "True True\nFalse False"
