"""QLSTM against its reference, and both against LiteRT."""

import copy
import dataclasses

import clquant as clq
import numpy as np
import pytest
from clquant._layers.lstm import QLSTM
from clquant.reference._lstm import QLSTM as Reference

from tests.runtime.test_oclgrind import DRIVER, report_on
from tests.support import LAYOUTS, assert_same, codes
from tests.support.lstm_models import (
    COMBINATIONS,
    GATES,
    OPTIONS,
    in_litert,
    random_arguments,
    random_state,
    sweep,
)

EVERY_INT16 = np.arange(2**16).astype(np.int16).reshape(256, 256)


def in_reference(arguments, x, state=None):
    return Reference(**arguments)(x, state, return_state=True)


@pytest.fixture(params=["reference", "litert"])
def oracle(request):
    if request.param == "litert":
        pytest.importorskip("ai_edge_litert")
        return in_litert
    return in_reference


def assert_follows(oracle, arguments, x, state=None):
    result = QLSTM(**arguments)(x, state, return_state=True)
    assert_same(result, oracle(arguments, x, state))
    return result


def with_gates(arguments, names=GATES, **fields):
    return {**arguments, **{name: dataclasses.replace(arguments[name], **fields) for name in names}}


@pytest.mark.parametrize("options", COMBINATIONS, ids="+".join)
def test_every_combination_of_options(oracle, options, random):
    features, cells = random.integers(1, 30), random.integers(17, 70)
    # With more outputs than cells, LiteRT's peephole runs past its arrays.
    outputs = random.integers(8, cells + 1 if "peephole" in options else 80)
    arguments = random_arguments(random, options, features, cells, outputs)
    x = codes(random, (3, 4, features), np.int8)
    state = random_state(random, arguments, 3) if random.random() < 0.7 else None
    result, _ = assert_follows(oracle, arguments, x, state)
    assert len(np.unique(result)) > 8


def test_scales_that_saturate_and_any_zero_points(oracle, random):
    for options in COMBINATIONS[::3]:
        cells = random.choice([1, 2, 3, 16, 33])
        arguments = random_arguments(random, options, 5, cells, random.integers(cells) + 1, 6)
        for name in ("input", "output", "hidden"):
            arguments[f"{name}_zero_point"] = codes(random, (), np.int8).item()
        x = codes(random, (2, 3, 5), np.int8)
        assert_follows(oracle, arguments, x, random_state(random, arguments, 2))


@pytest.mark.parametrize("gate", ["forget_gate", "cell_gate"])
def test_every_sum_of_a_gate(oracle, gate):
    """A cell state of -1 shows the forget gate whole, and one of 0 the cell gate."""
    cell = np.full((256, 256), -32768 * (gate == "forget_gate"), np.int16)
    _, (_, cell) = assert_follows(oracle, *sweep(gate), (np.zeros((256, 256), np.int8), cell))
    assert len(np.unique(cell)) > 9000


@pytest.mark.parametrize("exponent", range(-15, -8))
def test_every_cell_state_at_every_scale(oracle, exponent):
    arguments, x = sweep("cell_gate", 2.0**exponent)
    assert_follows(oracle, arguments, x * 0, (np.zeros((256, 256), np.int8), EVERY_INT16))


def test_ties_in_the_hidden_value(oracle):
    arguments, x = sweep("cell_gate")
    arguments = with_gates(arguments, ["cell_gate"], bias=np.zeros(256, np.int32))
    arguments = with_gates(arguments, ["output_gate"], bias=np.full(256, -32768, np.int32))
    arguments["hidden_scale"] = 2**-27
    state = np.zeros((256, 256), np.int8), EVERY_INT16 % 256 - 128
    result, _ = assert_follows(oracle, arguments, x * 0, state)
    assert result.min() < -50


@pytest.mark.parametrize("cells", [1, 16, 23, 230])
@pytest.mark.parametrize("norm_scale", [2**-14, 3e-4, 0.01])
def test_normalizing_rows_with_little_or_no_variance(oracle, cells, norm_scale, random):
    arguments = random_arguments(random, ["layer_norm"], 2, cells)
    weights = np.stack([np.full(cells, 127), random.integers(-1, 2, cells)], 1).astype(np.int8)
    arguments = with_gates(
        {**arguments, "input_scale": 1.0, "input_zero_point": 0},
        input_weights=(weights, 2**-12),
        recurrent_weights=(np.zeros((cells, cells), np.int8), 1.0),
        layer_norm_weights=(codes(random, cells, np.int16), norm_scale),
        intermediate_scale=2**-12,
    )
    x = codes(random, (100, 1, 2), np.int8) >> random.integers(0, 8, (100, 1, 2), np.int8)
    assert_follows(oracle, arguments, x)


@pytest.mark.parametrize("options", [["peephole"], ["layer_norm"]], ids="+".join)
@pytest.mark.parametrize("input_scale", [2**-6, 100.0])
def test_sums_beyond_int32(oracle, options, input_scale, random):
    arguments = random_arguments(random, options, 5, 40)
    arguments = with_gates(arguments, bias=codes(random, 40, np.int32))
    x = codes(random, (4, 3, 5), np.int8)
    assert_follows(oracle, {**arguments, "input_scale": input_scale}, x)


@pytest.mark.parametrize("cells", [1, 21, 130, 1100])
@pytest.mark.parametrize("options", [("peephole", "projection"), OPTIONS], ids=["plain", "all"])
def test_teams_and_segments_of_rows(each_context, options, cells, random):
    arguments = random_arguments(random, options, 7, cells, 37)
    x, state = codes(random, (3, 2, 7), np.int8), random_state(random, arguments, 3)
    assert_follows(in_reference, {**arguments, "uniform_peephole": cells > 200}, x, state)


def in_float64(arguments, x):
    """The textbook LSTM with peepholes and a projection, as real output codes."""

    def real(weights):
        return 0 if weights is None else weights[0] * weights[1]

    def sums(name):
        gate = arguments[name]
        bias = gate.bias * gate.input_weights[1] * arguments["input_scale"]
        products = (
            floats[len(outputs)] @ real(gate.input_weights).T
            + output @ real(gate.recurrent_weights).T
        )
        return products + bias + cell * real(gate.peephole_weights)

    def logistic(name):
        return 1 / (1 + np.exp(-sums(name)))

    output, cell, outputs = np.zeros(len(arguments["projection_weights"][0])), 0, []
    floats = (x.astype(int) - arguments["input_zero_point"]) * arguments["input_scale"]
    while len(outputs) < len(floats):
        cell = logistic("forget_gate") * cell + logistic("input_gate") * np.tanh(sums("cell_gate"))
        output = logistic("output_gate") * np.tanh(cell) @ real(arguments["projection_weights"]).T
        outputs.append(output / arguments["output_scale"] + arguments["output_zero_point"])
    return np.array(outputs)


def test_a_uniform_peephole_is_the_textbook_one(random):
    arguments = random_arguments(random, ["peephole", "projection"], 8, 40, 10, spread=0)
    arguments.update(cell_scale=2**-11, hidden_zero_point=3, projection_bias=None)
    x = codes(random, (1, 8, 8), np.int8)
    expected = np.clip(in_float64(arguments, x[0]), -128, 127)
    assert np.abs(QLSTM(**arguments, uniform_peephole=True)(x) - expected).max() < 3
    assert np.abs(QLSTM(**arguments)(x) - expected).max() > 6


def test_a_sequence_in_parts_on_the_device(random):
    layer = QLSTM(**random_arguments(random, OPTIONS, 6, 20, 9))
    x = codes(random, (2, 7, 6), np.int8)
    whole, last = layer(x, return_state=True)
    resident, state = clq.to_device(x), None
    for part in (slice(0, 0), slice(0, 3), slice(3, 3), slice(3, 4), slice(4, 7)):
        outputs, state = layer(resident[:, part], state, return_state=True)
        assert all(isinstance(each, clq.Array) for each in (outputs, *state))
        assert_same(outputs, whole[:, part])
        outputs[...] = 0  # the state is no view of them
    assert_same(state, last)


@pytest.mark.parametrize("layout", LAYOUTS)
def test_layouts(layout, random):
    arguments = random_arguments(random, ["peephole"], 5, 18)
    x, state = codes(random, (3, 4, 5), np.int8), random_state(random, arguments, 3)
    expected = in_reference(arguments, x, state)
    gate = arguments["forget_gate"]
    for field in ("input_weights", "peephole_weights"):
        weights, scale = getattr(gate, field)
        arguments = with_gates(arguments, ["forget_gate"], **{field: (layout(weights), scale)})
    given = tuple(layout(each.copy()) for each in state)
    assert_same(QLSTM(**arguments)(layout(x), given, return_state=True), expected)
    assert_same(given, state)


@pytest.mark.parametrize("shape", [(0, 3, 4), (2, 0, 4), (0, 0, 4)])
def test_empty_sequences_and_batches(shape, random):
    arguments = random_arguments(random, ["projection"], 4, 6, 5)
    x, state = np.zeros(shape, np.int8), random_state(random, arguments, shape[0])
    for kind in (QLSTM, Reference):
        result = kind(**arguments)(x, state, return_state=True)
        assert_same(result, (np.zeros((*shape[:2], 5), np.int8), state))


def test_a_layer_keeps_its_weights_and_its_context(random):
    arguments = random_arguments(random, OPTIONS, 4, 20, 5)
    x = codes(random, (1, 3, 4), np.int8)
    layer, reference = QLSTM(**arguments), Reference(**arguments)
    expected = reference(x)
    assert arguments["forget_gate"].peephole_weights[0][5:].any()
    arguments["cell_gate"].input_weights[0][:] = 0
    arguments["cell_gate"].bias[:] = 0
    assert_same(reference(x), expected)
    with clq.Context(launcher="opencl"):
        assert_same(copy.deepcopy(layer)(x), expected)
        with pytest.raises(ValueError, match="x belongs to another context"):
            layer(clq.to_device(x))
    assert repr(layer) == f"<clquant.QLSTM 4 -> 5, 20 cells, {layer.variant}>"


def test_the_hidden_value_defaults_to_the_outputs_quantization(random):
    arguments = random_arguments(random, [], 4, 6)
    x = codes(random, (2, 3, 4), np.int8)
    arguments.update(
        hidden_scale=arguments["output_scale"], hidden_zero_point=arguments["output_zero_point"]
    )
    expected = Reference(**arguments)(x)
    assert_same(
        QLSTM(**{**arguments, "hidden_scale": None, "hidden_zero_point": None})(x), expected
    )


def int8(*shape):
    return np.ones(shape, np.int8)


@pytest.mark.parametrize("kind", [QLSTM, Reference])
@pytest.mark.parametrize(
    ("gate", "change", "error", "message"),
    [
        (None, {"cell_gate": None}, TypeError, "cell_gate must be a clq.QLSTM.Gate"),
        (None, {"cell_scale": 0.001}, ValueError, "cell_scale must be a power of two"),
        (None, {"cell_scale": 2**-8}, ValueError, r"from 2\*\*-15 to 2\*\*-9"),
        (None, {"input_scale": 0}, ValueError, "input_scale must be positive"),
        (None, {"input_scale": 1e30}, ValueError, "input_weights would multiply its sums by"),
        (None, {"output_zero_point": 128}, ValueError, "output_zero_point must be from -128"),
        (None, {"cell_clip": -1}, ValueError, "cell_clip must be positive, or 0"),
        (None, {"hidden_scale": None}, ValueError, "projection_weights need hidden_scale"),
        (None, {"projection_weights": None, "projection_bias": [1]}, ValueError, "bias needs"),
        (None, {"projection_weights": (int8(6, 5), 1)}, ValueError, "Is it transposed"),
        (None, {"projection_bias": [2**31] * 5}, OverflowError, "projection_bias must be from"),
        ("cell_gate", {"input_weights": int8(6, 4)}, TypeError, r"pair \(codes, scale\)"),
        ("cell_gate", {"input_weights": (np.ones((6, 4)), 1)}, TypeError, "int8, not float64"),
        ("cell_gate", {"input_weights": (int8(6, 4), [1] * 6)}, ValueError, "must be one number"),
        ("cell_gate", {"recurrent_weights": (int8(6, 6), 1)}, ValueError, r"outputs\] = \(6, 5\)"),
        ("cell_gate", {"bias": [1]}, ValueError, r"cell_gate.bias must have shape \[cells\]"),
        ("cell_gate", {"peephole_weights": (int8(6), 1)}, ValueError, "takes no peephole"),
        ("cell_gate", {"intermediate_scale": None}, ValueError, "needs intermediate_scale"),
        ("input_gate", {"peephole_weights": None}, ValueError, "input_gate has no peephole"),
        ("input_gate", {"layer_norm_weights": None}, ValueError, "input_gate has no layer_norm"),
        ("input_gate", {"layer_norm_weights": (int8(6), 1)}, TypeError, "int16, not int8"),
        ("forget_gate", {"input_weights": (int8(0, 4), 1)}, ValueError, "not empty"),
    ],
)
def test_bad_arguments(kind, gate, change, error, message, random):
    arguments = random_arguments(random, ["peephole", "projection", "layer_norm"], 4, 6, 5)
    with pytest.raises(error, match=f"QLSTM: .*{message}"):
        kind(**with_gates(arguments, [gate], **change) if gate else {**arguments, **change})


@pytest.mark.parametrize("kind", [QLSTM, Reference])
@pytest.mark.parametrize(
    ("x", "state", "error", "message"),
    [
        (np.ones((2, 3, 4)), None, TypeError, "x must be int8, not float64"),
        (clq.Spec((2, 3, 4), np.int8), None, TypeError, "x is a Spec"),
        (int8(3, 4), None, ValueError, r"\[batch, time, features\] with 4 features"),
        (int8(2, 3, 5), None, ValueError, r"4 features, not \(2, 3, 5\)"),
        (int8(2, 3, 4), int8(2, 6), TypeError, "state must be a pair"),
        (int8(2, 3, 4), (int8(2, 6), int8(2, 6)), TypeError, "cell state.* must be int16"),
        (int8(2, 3, 4), (int8(1, 6), np.ones((2, 6), np.int16)), ValueError, r"= \(2, 6\)"),
    ],
)
def test_bad_calls(kind, x, state, error, message, random):
    layer = kind(**random_arguments(random, [], 4, 6))
    with pytest.raises(error, match=f"QLSTM: .*{message}"):
        layer(x, state)


@pytest.mark.skipif(not DRIVER.exists(), reason="Oclgrind is not installed")
def test_the_kernel_is_clean_under_oclgrind(tmp_path):
    script = """
from clquant._layers.lstm import QLSTM
from clquant.reference._lstm import QLSTM as Reference
from tests.support.lstm_models import OPTIONS, random_arguments
from tests.support import assert_same, codes, simulated
random = np.random.default_rng(0)
with simulated("gpu"):
    for options in (OPTIONS, ["peephole"]):
        arguments = random_arguments(random, options, 3, 19, 5)
        x = codes(random, (2, 2, 3), np.int8)
        assert_same(QLSTM(**arguments, variant="portable")(x), Reference(**arguments)(x))
"""
    assert report_on(script, tmp_path) == ""
