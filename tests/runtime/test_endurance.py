"""Many calls from many threads, and seeded damage. `--endure` runs the long forms."""

import ctypes
import gc
import zlib
from concurrent.futures import ThreadPoolExecutor

import clquant as clq
import numpy as np
import pytest
from clquant import _core

from tests.support import assert_same, codes, floats, fuzzing

THREADS = 8


def host_bytes_in_use():
    """By the allocator's own count, which is steadier than the resident size."""
    process = ctypes.CDLL(None)
    if hasattr(process, "__sanitizer_get_current_allocated_bytes"):
        count = process["__sanitizer_get_current_allocated_bytes"]
        count.restype = ctypes.c_size_t
        return count()
    if not hasattr(process, "mallinfo2"):
        pytest.skip("needs glibc 2.33 to count the memory in use")
    process.mallinfo2.restype = type(
        "Info", (ctypes.Structure,), {"_fields_": [("of", ctypes.c_size_t * 10)]}
    )
    fields = process.mallinfo2().of
    return fields[4] + fields[7]  # mapped, and from the heap


def mixed_calls(context, shared, seed, count):
    """There are few enough sizes that calls repeat, and enough that recorded ones are dropped."""
    random, queue = np.random.default_rng(seed), clq.Queue(context)
    b, packed, layer, reference = shared
    with context:
        for kind, rows in random.integers((0, 1), (8, 200), (count, 2)).tolist():
            a, x = codes(random, (rows, 64), np.int8), floats(random, (rows, 64))
            place = clq.to_device if random.random() < 0.5 else np.asarray
            product = a.astype(np.int32) @ b
            if kind == 0:
                assert_same(clq.matmul(place(a), b), product)
            elif kind == 1:
                out = place(np.zeros_like(product))
                assert_same(clq.matmul(a[::-1], packed, out=out), product[::-1])
            elif kind == 2:
                assert_same(layer(place(x)), reference(x))
            elif kind == 3:
                assert_same(clq.quantize_rows(place(x)), clq.reference.quantize_rows(x))
            elif kind == 4:
                assert_same(clq.configure(clq.matmul, a, packed).run(queue=queue), product)
            elif kind == 5:
                assert_same(clq.column_sums(place(a)), a.sum(0, np.int32))
            elif kind == 6:
                with pytest.raises(OverflowError):
                    clq.row_sums(place(np.full_like(a, 99)), scalar=2**24)
            else:
                with pytest.raises(ValueError, match="did you mean"):
                    clq.matmul(place(a), b.T)


def test_mixed_calls_from_eight_threads_keep_memory_level(each_context, random, endure):
    if type(each_context) is not clq.Context and not endure:
        pytest.skip("builds many programs: pass --endure")
    b, weight = codes(random, (64, 24), np.int8), floats(random, (24, 64))
    shared = b, clq.pack(b), clq.Linear(weight), clq.reference.Linear(weight)
    is_native = type(each_context) is clq.Context  # a simulated GPU is many times slower
    rounds, calls = (10, 100_000) if endure and is_native else (3, 3000)
    levels = []
    with ThreadPoolExecutor(THREADS) as pool:
        for seeds in np.arange(rounds * THREADS).reshape(rounds, THREADS):
            each = calls // rounds // THREADS
            list(
                pool.map(
                    lambda seed, each=each: mixed_calls(each_context, shared, seed, each), seeds
                )
            )
            each_context.finish()
            _core.clear_memo(each_context._memo)
            gc.collect()
            levels.append((_core.drain_pool(each_context._handle), host_bytes_in_use()))
    on_device, on_host = zip(*levels, strict=True)
    print(levels)
    assert on_device[-1] <= on_device[0]
    assert on_host[-1] - on_host[1] < 512 << 10


def attempts(name, count, attempt):
    """The share of them that were accepted."""
    accepted = 0
    for seed in range(count):
        try:
            accepted += attempt(np.random.default_rng([zlib.crc32(name.encode()), seed]))
        except Exception as error:
            raise AssertionError(f"attempt {seed} on {name}") from error
    return accepted / count


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_arguments_of_any_kind(endure):
    """Running them builds hundreds of programs, so the short form stops at the checks."""
    for op in fuzzing.cases_by_operator():
        share = attempts(
            op,
            300 if endure else 25,
            lambda random, op=op: fuzzing.fuzz_arguments(random, op, endure),
        )
        assert 0 < share < 1 or not endure, op


@pytest.mark.filterwarnings("ignore::RuntimeWarning", "ignore:tune", "ignore:the tuning")
@pytest.mark.parametrize("kind", ["model", "case", "layer", "tuning"])
def test_damaged_files(kind, tmp_path, endure):
    fuzz = getattr(fuzzing, f"fuzz_{kind}")
    assert (
        0
        < attempts(kind, 2000 if endure else 80, lambda random: fuzz(random, tmp_path, endure))
        < 1
    )
