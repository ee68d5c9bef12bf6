"""The Hadamard rotation, alone and in a layer."""

import functools

import clquant as clq
import numpy as np
import pytest

from tests.support import any_layout, assert_as_reference, assert_same, floats

WIDTHS = [1, 2, 3, 7, 16, 17, 63, 256, 576, 1023, 2048, 4096, 4097, 12287]


def test_a_block_is_sylvesters_matrix_after_rudin_and_shapiros_signs():
    signs = np.array([1, 1, 1, -1, 1, 1, -1, 1, 1, 1, 1, -1, -1, -1, 1, -1])
    sylvester = functools.reduce(np.kron, [np.array([[1, 1], [1, -1]])] * 4)
    assert_same(clq.hadamard(np.eye(16, dtype=np.float32)), np.float32(signs * sylvester).T / 4)


@pytest.mark.parametrize("inverse", [False, True])
def test_any_width_has_the_references_bits(each_context, random, inverse):
    for width in WIDTHS:
        for block_size in (2, 32, 4096):
            x = floats(random, (3 if width > 999 else 37, width))
            assert_as_reference("hadamard", x, block_size=block_size, inverse=inverse)


@pytest.mark.parametrize("dtype", ["float16", "float64"])
def test_other_types_and_layouts(random, dtype):
    x = floats(random, (2, 3, 77), dtype)
    assert_same(np.asarray(clq.hadamard(any_layout(random, x))), clq.reference.hadamard(x))


def test_empty_axes_and_a_result_in_the_inputs_place(random):
    for shape in ((0, 5), (3, 0)):
        assert_as_reference("hadamard", floats(random, shape))
    x = floats(random, (5, 100))
    expected = clq.reference.hadamard(x)
    assert_same(clq.hadamard(x, out=x), expected)


@pytest.mark.parametrize("width", [3, 100, 576, 1023])
def test_it_is_orthogonal_and_spreads_every_column(width):
    identity = np.eye(width, dtype=np.float32)
    matrix = clq.hadamard(identity)
    error = 2 * (2 * np.log2(width) + 4) * 2.0**-24  # two passes of two turns, on rows of length 1
    assert abs(np.float64(matrix) @ matrix.T - identity).max() <= error
    assert abs(clq.hadamard(matrix, inverse=True) - identity).max() <= error
    assert abs(matrix).max() < 4 / np.sqrt(width)


@pytest.mark.parametrize(
    ("x", "block_size", "error", "message"),
    [
        (np.ones(4), 48, ValueError, "a power of two from 2 to 4096, not 48"),
        (np.ones(4), 8192, ValueError, "a power of two"),
        (np.ones(4), 0, ValueError, "a power of two"),
        (np.ones(4), 2.5, TypeError, "block_size"),
        (np.ones(4, np.int8), 4, TypeError, "x must be"),
        (np.float32(1), 4, ValueError, r"\[\.\.\., K\]"),
    ],
)
def test_refusals(x, block_size, error, message):
    with pytest.raises(error, match=message):
        clq.hadamard(x, block_size=block_size)


@pytest.mark.parametrize("recipe", [{}, {"weights": "int4", "group_size": 32}], ids=str)
@pytest.mark.parametrize("rows", [1, 19])
def test_a_layer_smooths_and_then_rotates(random, recipe, rows):
    weight, x = floats(random, (9, 200)), floats(random, (rows, 200))
    factors = np.float32(random.uniform(0.5, 2, 200))
    options = {"smoothing": factors, "rotation": "hadamard64", **recipe}
    plain = clq.Linear(clq.hadamard(weight * factors, block_size=64), **recipe)
    expected = plain(clq.hadamard(x / factors, block_size=64))
    assert_same(clq.Linear(weight, **options)(x), expected)
    assert_same(clq.reference.Linear(weight, **options)(x), expected)


def test_codes_from_elsewhere_are_permuted_after_the_rotation(each_context, random):
    codes, order = random.integers(-8, 8, (9, 70)), random.permutation(70)
    x, factors = floats(random, (3, 70)), np.float32(random.uniform(0.5, 2, 70))
    given = {"codes": codes, "scales": np.ones((9, 3)), "weights": "int4", "group_size": 32}
    more = {"permutation": order, "smoothing": factors, "rotation": "hadamard"}
    expected = clq.reference.Linear.from_quantized(**given)(clq.hadamard(x / factors)[:, order])
    for library in (clq, clq.reference):
        assert_same(library.Linear.from_quantized(**given, **more)(x), expected)


def test_rotation_rescues_inputs_with_outliers(random):
    weight, x = np.float32(random.normal(size=(2, 64, 300)))
    x[:, [5, 290]] *= 50
    exact = x @ weight.T
    plain, rotated = (
        np.linalg.norm(clq.reference.Linear(weight, inputs="int6", rotation=each)(x) - exact)
        for each in (None, "hadamard")
    )
    assert rotated < plain / 3


@pytest.mark.parametrize("rotation", ["Hadamard", "hadamard48", "hadamard8192", True, ["hadamard"]])
def test_an_unknown_rotation(rotation):
    with pytest.raises(ValueError, match='rotation must be None, "hadamard"'):
        clq.Linear(np.ones((2, 4)), rotation=rotation)
