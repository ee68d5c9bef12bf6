"""The life cycle of every operator: validate, configure, and run whole, in windows or on others."""

import itertools

import clquant as clq
import numpy as np
import pytest
from clquant._runtime._call import _operators

from tests.support import arrays_of, assert_same, codes, floats, run_python
from tests.support.example_calls import calls_of, reference_of

IN_PLACE = {clq.accumulate_biases: "accum", clq.fill_border: "x"}
WHOLE_ONLY = (clq.encode, clq.fill_border, clq.pack)
every_operator = pytest.mark.parametrize(
    "op", [each.function for each in _operators.values()], ids=list(_operators)
)


def each_of(result):
    return list(arrays_of(result))


def on_host(result):
    return tuple(each.numpy() for each in each_of(result))


def expected_of(op, keywords):
    copies = {
        name: value.copy() if name == IN_PLACE.get(op) else value
        for name, value in keywords.items()
    }
    return tuple(each_of(reference_of(op)(**copies)))


def resident(op, keywords):
    return {
        name: clq.to_device(value) if name == IN_PLACE.get(op) else value
        for name, value in keywords.items()
    }


def tiles(random, shape):
    cuts = [sorted({0, size, *random.integers(0, size, 2)}) for size in shape]
    windows = list(
        itertools.product(
            *(list(itertools.starmap(slice, itertools.pairwise(each))) for each in cuts)
        )
    )
    return [windows[index] for index in random.permutation(len(windows))]


@every_operator
def test_validate_describes_what_a_run_gives(op):
    calls = calls_of(op)
    assert calls
    for keywords in calls:
        specs = {
            name: clq.Spec(value.shape, value.dtype) if isinstance(value, np.ndarray) else value
            for name, value in keywords.items()
        }
        results = on_host(clq.configure(op, **resident(op, keywords)).run())
        assert_same(results, expected_of(op, keywords))
        assert each_of(clq.validate(op, **specs)) == [
            clq.Spec(each.shape, each.dtype) for each in results
        ]


def test_validate_needs_no_device():
    script = """
    spec, info = clq.Spec((4, 4), np.float32), clq.acl.GEMMKernelInfo(4, 4, 4)
    print(clq.validate(clq.gemm, spec, spec), clq.validate("acl.gemm", spec, spec, info=info))
    print(clq.validate(clq.fill_border, spec, 1), clq.validate(clq.pack, clq.Spec((2, 3), "i1")))
    """
    square = "Spec((4, 4), 'float32')"
    assert (
        run_python(script, CLQUANT_DRIVERS="none")
        == f"{square} {square}\n{square} Spec((2, 3), 'int8')"
    )


@every_operator
def test_windows_tile_the_result_and_write_nothing_else(random, op):
    for keywords in calls_of(op):
        expected, arguments = expected_of(op, keywords), resident(op, keywords)
        plan = clq.configure(op, **arguments)
        assert plan.window == tuple(slice(0, size) for size in expected[0].shape)
        assert plan.parallelisable == (op not in WHOLE_ONLY)
        if not plan.parallelisable:
            with pytest.raises(ValueError, match="not parallelisable"):
                plan.run(np.s_[1:])
            assert_same(on_host(plan.run(plan.window)), expected)
            continue
        results = each_of(plan.run(np.s_[:0] if plan.window else None))
        if op not in IN_PLACE:
            for result in results:
                result[...] = 77
        so_far = on_host(tuple(results))
        for window in tiles(random, expected[0].shape):
            for done, whole in zip(so_far, expected, strict=True):
                done[window[: whole.ndim]] = whole[window[: whole.ndim]]
            assert_same(on_host(plan.run(window)), so_far)
        assert_same(so_far, expected)


@every_operator
def test_other_arrays_serve_for_one_run(op):
    for keywords, others in zip(calls_of(op), calls_of(op, seed=1), strict=True):
        plan = clq.configure(op, **resident(op, keywords))
        for name, other in others.items():
            if isinstance(other, np.ndarray | clq.Packed) and (
                op not in IN_PLACE or name == IN_PLACE[op]
            ):
                expected = expected_of(op, {**keywords, name: other})
                assert_same(on_host(plan.run(**resident(op, {name: other}))), expected)
        assert_same(on_host(plan.run()), expected_of(op, keywords))


def test_out_may_be_replaced_with_a_window_and_any_strides(random):
    a, other = codes(random, (2, 6, 5), np.int8)
    plan, out = clq.configure(clq.matmul, a, a.T), clq.to_device(np.zeros((6, 12), np.int32))
    own = plan.run()
    view = out[:, ::-2]
    assert plan.run(np.s_[..., 2:], a=clq.to_device(other.T).T, out=view) is view
    expected = np.zeros((6, 12), np.int32)
    expected[:, ::-2][:, 2:] = clq.reference.matmul(other, a.T)[:, 2:]
    assert_same(out, expected)
    assert_same(own, clq.reference.matmul(a, a.T))


def test_host_arrays_are_copied_once(random):
    x, scale, zero_point = floats(random, (4, 3)), np.float32([1, 2, 3]), np.array(1, np.int8)
    expected = clq.reference.quantize(x, scale, zero_point, axis=1)
    plan, same = clq.configure(clq.quantize, x, scale, zero_point, axis=1), x.copy()
    x[...] = scale[...] = zero_point[...] = 0
    assert_same(plan.run(np.s_[:2])[:2], expected[:2])
    assert_same(plan.run(x=same), expected)


def test_a_window_is_read_as_numpy_reads_it():
    x = np.arange(12, dtype=np.int8).reshape(3, 4)
    for window in (
        np.s_[1:],
        np.s_[-1:, 1:99],
        np.s_[..., :-3],
        np.s_[2:1],
        [slice(0, 1, 1)],
        ...,
        (),
    ):
        out, expected = clq.to_device(np.zeros((3, 4), np.float32)), np.zeros((3, 4), np.float32)
        index = tuple(window) if isinstance(window, list) else window
        expected[index] = x[index]
        assert_same(clq.configure(clq.dequantize, x, 1, out=out).run(window), expected)


def test_an_overflow_stops_only_the_windows_that_have_it():
    a = np.uint8([[1] * 9, [255] * 9])
    plan = clq.configure(clq.row_sums, a, scalar=2**20)
    assert plan.run(np.s_[:1]).numpy()[0] == 9 * 2**20
    with pytest.raises(OverflowError):
        plan.run(np.s_[1:])


def test_a_result_that_overlaps_an_input_runs_only_whole():
    x, other = (clq.to_device(np.ones((4, 4), np.float32)) for _ in range(2))
    assert clq.configure(clq.gemm, other, other, x, beta=1, out=x).parallelisable
    plan = clq.configure(clq.gemm, x, other, out=x)
    assert not plan.parallelisable
    with pytest.raises(ValueError, match="its result overlaps an input"):
        plan.run(np.s_[:, :2])


@pytest.mark.parametrize(
    ("arguments", "error", "words"),
    [
        ({"window": np.s_[::2]}, ValueError, "step of 1"),
        ({"window": np.s_[:, :, :]}, ValueError, r"3 slices, but the result has shape \(2, 3\)"),
        ({"window": np.s_[0, :]}, TypeError, "tuple of slices"),
        ({"window": np.s_[..., ...]}, TypeError, "tuple of slices"),
        ({"queue": 1}, TypeError, "must be a clq.Queue"),
        (
            {"x": np.ones((3, 3), "f4")},
            ValueError,
            r"x was configured as Spec\(\(2, 3\), 'float32'\)",
        ),
        ({"x": np.ones((2, 3), "f2")}, ValueError, "Configure another plan"),
        ({"x": clq.Spec((2, 3), "f4")}, TypeError, "Spec holds no data"),
        ({"x": None}, TypeError, "x is None"),
        ({"scale": -1.0}, ValueError, "scale must be positive"),
        ({"rounding": "floor"}, TypeError, "arrays for x, scale, zero_point, out, but rounding"),
        ({"out": np.zeros((2, 3), "i1")}, TypeError, "to_device"),
    ],
)
def test_a_run_refuses(arguments, error, words):
    plan = clq.configure(clq.quantize, np.ones((2, 3), np.float32), 0.5)
    with pytest.raises(error, match=words):
        plan.run(**arguments)


@pytest.mark.parametrize(
    "op",
    [clq.row_sums, clq.column_sums, clq.quantize_rows, clq.acl.gemm, clq.fill_border],
    ids=lambda op: op.__name__,
)
def test_the_local_size_changes_the_launch_and_not_the_result(op):
    keywords = calls_of(op)[0]
    plan = clq.configure(op, **resident(op, keywords))
    usual = plan.local_size
    plan.local_size = (4, 2)
    assert plan.local_size == (8,) != usual
    assert any(each.local_size == 8 and "-DGROUP=8" in each.options for each in plan.launches)
    assert plan.global_size()[0] % 8 == 0
    assert_same(on_host(plan.run()), expected_of(op, keywords))
    plan.local_size = None
    assert plan.local_size == usual


def test_the_largest_local_size_fits_the_kernel_with_the_most_private_memory(random):
    b = codes(random, (3, 70000), np.int8)
    plan = clq.configure(clq.column_sums, b)
    plan.local_size = plan.max_work_group_size
    assert_same(plan.run(), clq.reference.column_sums(b))


def test_local_sizes_that_cannot_be():
    a = np.ones((3, 3), np.int8)
    plan = clq.configure(clq.matmul, a, a, variant="portable")
    for size in (0, -4, (-2, -2), 24, 2 * plan.max_work_group_size):
        with pytest.raises(
            ValueError, match=f"a power of two from 1 to {plan.max_work_group_size}"
        ):
            plan.local_size = size
    with pytest.raises(TypeError, match="must be an integer"):
        plan.local_size = 8.0
    fixed = clq.configure(clq.matmul, a, a, variant="portable_tiled")
    fixed.local_size = (16, 16)
    assert (fixed.local_size, fixed.max_work_group_size) == ((256,), 256)
    with pytest.raises(ValueError, match="portable_tiled variant is written for groups of 256"):
        fixed.local_size = 64
