"""Every tile, split-K and block that a schedule offers gives the same result."""

import ctypes
import mmap

import clquant as clq
import numpy as np
import pytest

from tests.support import BFLOAT16, assert_as_reference, assert_same, codes


def on_gpu():
    return clq.current_context().device.kind == "gpu"


SHARES = 3


@pytest.fixture(params=range(SHARES))
def share(request):
    """On a GPU each choice is a program to build, so several workers share them."""
    return request.param


def assert_in_every_choice(share, expected, op, *args, **kwargs):
    plan = clq.configure(op, *args, **kwargs)
    for choice in plan._whole.choices[share::SHARES] or [plan._hints.choice]:
        plan._set_hints(plan._hints._replace(choice=choice))
        for _ in range(2):  # the second run finds the counters as the first left them
            plan.run()[...] = 0
            assert_same(plan.run(), expected)


STAGES = {
    "int32": None,
    "uint8": clq.Requantize(2e-4, zero_point=100, dtype=np.uint8, rounding="half_even"),
    "float16": clq.Dequantize(1e-3, dtype=np.float16),
}


@pytest.mark.parametrize(
    ("shape", "stage"),
    [
        ((1, 2900, 300, 1616), "int32"),
        ((1, 2900, 300, 1603), "float16"),
        ((1, 2900, 1500, 1696), "int32"),
        ((1, 2900, 100, 1741), "int32"),
        ((2, 130, 1000, 263), "uint8"),
        ((1, 7, 999, 77), "int32"),
        ((3, 13, 4200, 200), "int32"),
    ],
    ids=str,
)
def test_matmul(random, share, shape, stage):
    batches, rows, depth, columns = shape
    if not on_gpu():
        rows, columns = min(rows, 300), min(columns, 530)
    a = codes(random, (batches, rows, depth), np.uint8)
    b = codes(random, (batches, depth, columns), np.int8)
    options = {
        "a_zero_point": 130,
        "bias": codes(random, columns, np.int16),
        "output": STAGES[stage],
    }
    assert_in_every_choice(
        share, clq.reference.matmul(a, b, **options), clq.matmul, a, b, **options
    )


@pytest.mark.parametrize(("batches", "columns"), [(1, 64), (1, 1280), (3, 64)])
def test_later_tiles_have_the_terms_of_their_own_columns(random, batches, columns):
    """A work-group loads them anew only if the columns or the batch have changed."""
    if not on_gpu():
        pytest.skip("only a GPU's work-groups keep terms from tile to tile")
    a = codes(random, (batches, 8_000_000 // (batches * columns), 272), np.uint8)
    b = codes(random, (batches, 272, columns), np.int8)
    options = {"a_zero_point": 130, "bias": codes(random, columns, np.int16)}
    assert_as_reference("matmul", a, b, **options)


@pytest.mark.parametrize("rows", [17, 200, 1100])
def test_layers_that_follow_closely_wait_for_each_other(random, rows):
    """Under the CUDA launcher each kernel starts before the last has ended, in the same memory."""
    size = 2048 if on_gpu() else 48
    arguments = codes(random, (size, size), np.int8), np.full(size, size**-0.5 / 74, np.float32)
    layer = clq.Linear.from_quantized(*arguments)
    x = random.standard_normal((rows, size)).astype(BFLOAT16)
    expected = x
    for _ in range(20):
        expected = layer(expected)  # each call from the host waits
    result = clq.to_device(x)
    for _ in range(20):
        result = layer(result)
    assert_same(result, expected)
    assert_same(layer(x[:17]), clq.reference.Linear.from_quantized(*arguments)(x[:17]))


@pytest.mark.parametrize("offset", range(1, 9))
def test_results_that_start_anywhere_leave_their_neighbours_alone(random, offset):
    a, b = codes(random, (40, 64), np.uint8), codes(random, (64, 128), np.int8)
    for stage in STAGES.values():
        expected = clq.reference.matmul(a, b, a_zero_point=130, output=stage)
        memory = clq.to_device(np.ones(expected.size + 40, expected.dtype))
        out = memory[offset : offset + expected.size].reshape(expected.shape)
        clq.matmul(a, b, a_zero_point=130, output=stage, out=out)
        assert_same(memory, np.pad(expected.ravel(), (offset, 40 - offset), constant_values=1))


@pytest.mark.parametrize(
    ("image", "options"),
    [
        ((6, 56, 56, 32), {"padding": "same"}),
        ((2, 9, 11, 80), {"padding": ((3, 0), (1, 4)), "stride": (2, 3), "dilation": (1, 2)}),
        ((3, 5, 2, 23), {"padding": 4}),
    ],
    ids=["many tiles", "deep", "narrow"],
)
def test_conv2d(random, share, image, options):
    x = codes(random, image if on_gpu() else (2, *image[1:]), np.uint8)
    w = codes(random, (144, 3, 3, image[-1]), np.int8)
    options = {**options, "x_zero_point": 130, "output": STAGES["uint8"]}
    assert_in_every_choice(
        share, clq.reference.conv2d(x, w, **options), clq.conv2d, x, w, **options
    )


TO_INT16 = clq.Requantize(2e-4, dtype=np.int16)


@pytest.mark.parametrize(
    ("name", "first", "second", "options"),
    [
        ("matmul", (1451, 304), (304, 1616), {"a_zero_point": 1300, "output": TO_INT16}),
        ("matmul", (2, 67, 1000), (2, 1000, 263), {}),
        ("conv2d", (4, 53, 56, 48), (144, 3, 3, 48), {"padding": 1, "x_zero_point": -1300}),
    ],
    ids=["many tiles", "deep", "image"],
)
def test_int16_codes(random, share, name, first, second, options):
    if not on_gpu():
        pytest.skip("only a GPU's choices differ in how they split the codes")
    a, b = codes(random, first, np.int16), codes(random, second, np.int8)
    expected = getattr(clq.reference, name)(a, b, **options)
    assert_in_every_choice(share, expected, getattr(clq, name), a, b, **options)


@pytest.mark.parametrize(("columns", "transposed"), [(1616, False), (1603, True)])
def test_float16_gemm(random, share, columns, transposed):
    """Small whole numbers have one sum in any order."""
    if not on_gpu():
        pytest.skip("only a GPU's gemm has choices")
    a, b, c = (
        random.integers(-2, 3, shape).astype(np.float16)
        for shape in [(2900, 150), (150, columns), columns]
    )
    b = b.T.copy().T if transposed else b
    assert_in_every_choice(share, clq.reference.gemm(a, b, c, beta=1), clq.gemm, a, b, c, beta=1)


@pytest.mark.parametrize(
    ("weights", "group_size", "inputs", "dtype"),
    [
        ("uint4", 128, "float", BFLOAT16),
        ("uint8", 32, "float", BFLOAT16),
        ("uint8", 256, "float", np.float16),
        ("uint4", 64, "int8", np.float16),
        ("int8", 384, "int8", np.float16),
    ],
    ids=str,
)
def test_grouped_layers(random, share, weights, group_size, inputs, dtype):
    if not on_gpu():
        pytest.skip("only a GPU's grouped product has choices")
    by_group, levels = (301, -(-2300 // group_size)), 1 << int(weights[-1])
    stored = random.integers(0, levels, (301, 2300)) - (128 if weights == "int8" else 0)
    zero_points = None if weights == "int8" else random.integers(0, levels, by_group)
    arguments = stored, 2.0 ** random.integers(-6, -4, by_group), zero_points
    recipe = {"weights": weights, "group_size": group_size, "inputs": inputs}
    x = random.integers(-3, 4, (70, 2300)).astype(dtype)
    expected = clq.reference.Linear.from_quantized(*arguments, **recipe)(x)
    assert_in_every_choice(share, expected, clq.Linear.from_quantized(*arguments, **recipe), x)


def between_unreadable_pages(values, at_end):
    page = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * page), np.uint8)
    for start in (0, 2 * page):
        address = ctypes.c_void_p(memory.ctypes.data + start)
        assert ctypes.CDLL(None).mprotect(address, ctypes.c_size_t(page), 0) == 0
    first = 2 * page - values.size if at_end else page
    placed = memory[first : first + values.size].reshape(values.shape)
    placed[...] = values
    return placed


@pytest.mark.parametrize("at_end", [False, True])
def test_wide_copies_read_nothing_outside_the_operand(random, at_end):
    x = between_unreadable_pages(codes(random, (2, 7, 9, 3), np.uint8), at_end)
    options = {"output": STAGES["uint8"]}
    assert_as_reference(
        "conv2d", x, codes(random, (20, 3, 3, 3), np.int8), padding=2, x_zero_point=9, **options
    )
    assert_as_reference(
        "matmul", x.reshape(18, 21), codes(random, (21, 5), np.int8), a_zero_point=9, **options
    )
