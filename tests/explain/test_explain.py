"""`explain` on the output of an independent layer, sound or with faults planted in it."""

import math
import re
from dataclasses import dataclass, replace

import clquant as clq
import numpy as np
import pytest
from clquant._explain import explain

from tests.support import HOST_LAYOUTS, STAGE_ROUNDINGS, run_python
from tests.support import faulty_runtime as runtime
from tests.support.faulty_runtime import FORMS, ROUNDINGS, f32, fixed_point, requantized, two_steps

TIES = np.arange(-200, 200, dtype=np.int32).reshape(-1, 8)


def words(explanation):
    return " ".join(str(explanation).split())


def near_ties(random, scales, rows=300):
    """Sums at which the last bits of the scale decide the code."""
    ties = random.integers(-120, 120, (rows, len(scales))) + 0.5
    return (np.rint(ties / scales) + random.integers(-1, 2, ties.shape)).astype(np.int32)


@pytest.mark.parametrize("dtype", [np.int8, np.uint8, np.int16])
@pytest.mark.parametrize("rounding", STAGE_ROUNDINGS)
def test_each_rounding_is_told_from_the_others(rounding, dtype):
    observed = requantized(TIES, 0.25, rounding, 40, dtype, clamp=(3, 80))
    found = explain(TIES, observed, 0.25, 40, clamp=(3, 80))
    assert (found.matches, found.forms, found.causes) == ([rounding], {rounding: []}, [])
    assert str(found).startswith(f"Reproduced by {rounding}: 400 values")
    assert "cannot tell" not in str(found)


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_the_scale_is_told_from_the_others(random, form):
    weights = random.uniform(1e-6, 2e-6, 12).tolist()
    scales = [FORMS[form](0.03, weight, 0.2) for weight in weights]
    acc = near_ties(random, scales)
    found = explain(acc, requantized(acc, scales, "double"), (0.03, weights, 0.2))
    assert found.forms["double"] == [form]


def test_only_a_tuple_is_a_triple():
    acc, scales = TIES.reshape(-1)[:399].reshape(-1, 3), [0.5, 0.125, 0.25]
    by_column = explain(acc, requantized(acc, scales, "half_even"), scales)
    triple = explain(acc, requantized(acc, 0.25, "half_even"), tuple(scales))
    assert (by_column.forms, triple.forms) == ({"half_even": []}, {"half_even": ["D", "P", "F"]})


def test_roundings_that_agree_come_with_a_sum_that_parts_them():
    positive = np.abs(TIES)
    found = explain(positive, requantized(positive, 0.25, "double"), 0.25)
    assert found.matches == ["double", "double_up"]
    assert "cannot tell these apart" in str(found)
    telling = np.array([int(re.search(r"A sum of (-?\d+)", str(found))[1])])
    codes = {name: requantized(telling, 0.25, name).item() for name in found.matches}
    assert len(set(codes.values())) == 2
    assert all(f"{code} with {name}" in str(found) for name, code in codes.items())


@dataclass
class Layer:
    """Fields are what a runtime would use. A test changes them to plant a fault."""

    a: np.ndarray
    b: np.ndarray
    bias: np.ndarray
    scales: np.ndarray
    a_zero_point: int = 123
    b_zero_point: int = -4
    product: object = runtime.sums
    rounding: object = "double"
    zero_point: int = 11
    clamp: tuple | None = (-70, 90)
    wraps: bool = False

    @classmethod
    def drawn(cls, random):
        a = random.integers(0, 256, (40, 17)).astype(np.uint8)
        b = random.integers(-128, 128, (17, 21)).astype(np.int8)
        return cls(a, b, random.integers(-900, 900, 21), random.uniform(0.002, 0.004, 21))

    def acc(self):
        return self.product(self.a, self.b, self.a_zero_point, self.b_zero_point) + self.bias

    def output(self):
        stage = self.scales, self.rounding, self.zero_point
        return requantized(self.acc(), *stage, clamp=self.clamp, wraps=self.wraps)

    def explain(self, observed, operands=("a", "b", "a_zero_point", "b_zero_point")):
        given = {name: getattr(self, name) for name in operands}
        return explain(
            self.acc(), observed, self.scales, self.zero_point, clamp=self.clamp, **given
        )


def centred_pairs(a, b, a_zero_point, b_zero_point):
    return runtime.sums_of_saturated_pairs(
        a.astype(int) - a_zero_point, b.astype(int) - b_zero_point
    )


PLANTED = [
    ("zero_point_sign", {"zero_point": -11}),
    ("missing_zero_point", {"zero_point": 0}),
    ("other_zero_point", {"zero_point": 12}),
    ("a_zero_point_sign", {"a_zero_point": -123}),
    ("b_zero_point_sign", {"b_zero_point": 4}),
    ("missing_a_zero_point", {"a_zero_point": 0}),
    ("missing_b_zero_point", {"b_zero_point": 0}),
    ("a_zero_point_sign + b_zero_point_sign", {"a_zero_point": -123, "b_zero_point": 4}),
    ("missing_bias", {"bias": 0}),
    ("saturated_pairs", {"product": runtime.sums_of_saturated_pairs}),
    ("missing_clamp", {"clamp": None}),
    ("missing_clamp", {"wraps": True}),
    ("extra_clamp", {"clamp": (11, 90)}),
    ("extra_clamp", {"clamp": (-70, 35)}),
    ("floor", {"rounding": lambda acc, scale: math.floor(acc * fixed_point(scale))}),
    ("floor", {"rounding": two_steps(math.floor)}),
    ("truncation", {"rounding": lambda acc, scale: int(runtime.float32_product(acc, scale))}),
    ("zero_point_sign + missing_clamp", {"zero_point": -11, "clamp": None}),
    (
        "saturated_pairs + missing_clamp",
        {"product": runtime.sums_of_saturated_pairs, "wraps": True, "rounding": "half_even"},
    ),
]


@pytest.mark.parametrize(("cause", "fault"), PLANTED, ids=[cause for cause, _ in PLANTED])
def test_a_planted_fault_is_named(random, cause, fault):
    layer = Layer.drawn(random)
    found = layer.explain(replace(layer, **fault).output())
    assert (found.matches, found.causes) == ([], [cause])
    assert str(found).splitlines()[0] == f"No rounding reproduces the output. Cause: {cause}."
    assert "cannot tell" not in str(found)


def test_one_scale_for_all_columns(random):
    layer = Layer.drawn(random)
    observed = replace(layer, scales=layer.scales[0]).output()
    assert layer.explain(observed).causes == ["first_scale_only"]


def test_sums_kept_in_int16(random):
    layer = Layer.drawn(random)
    observed = requantized(
        layer.acc().astype(np.int16), layer.scales, "single", 11, clamp=(-70, 90)
    )
    assert layer.explain(observed, operands=()).causes == ["wrapped_sums"]


@pytest.mark.parametrize(
    ("cause", "rounding"),
    [
        ("float32_multiplier", lambda acc, scale: ROUNDINGS["double"](acc, f32(scale))),
        ("float32_multiplier", lambda acc, scale: ROUNDINGS["single"](acc, f32(scale))),
        ("short_multiplier", lambda acc, scale: runtime.up(acc * fixed_point(scale, 15))),
        ("float64_product", lambda acc, scale: round(acc * scale)),
        (
            "early_zero_point",
            lambda acc, scale: round(f32(runtime.float32_product(acc, scale) + 5)) - 5,
        ),
    ],
)
def test_faults_in_the_last_bits(random, cause, rounding):
    scales = random.uniform(1e-7, 2e-7, 8)
    acc = near_ties(random, scales)
    found = explain(acc, requantized(acc, scales, rounding, 5), scales, 5)
    assert (found.matches, found.causes) == ([], [cause])


def test_a_float32_multiplier_that_looks_like_another_rounding():
    # The product is just short of 1.5, until the scale is rounded to float32.
    acc, scale = np.array([3 * 2**22]), 2.0**-23 * (1 - 2.0**-27)
    found = explain(acc, requantized(acc, f32(scale), "single"), scale)
    assert "half_even" in found.matches
    assert "single" not in found.matches
    assert "cannot tell that from single with a multiplier made in float32" in words(found)


def test_a_vector_loop_and_its_tail_round_differently():
    acc = np.repeat(TIES.reshape(-1, 1), 19, axis=1)
    observed = np.hstack(
        [requantized(acc[:, :16], 0.25, "double_up"), requantized(acc[:, 16:], 0.25, "double")]
    )
    found = explain(acc, observed, 0.25)
    assert found.causes == ["tail_rounding"]
    assert "the columns from 16 on use double, rounding by double_up" in words(found)


def test_pairs_saturate_after_int8_is_moved_to_uint8(random):
    layer = replace(Layer.drawn(random), a_zero_point=-5)
    layer.a = layer.a.view(np.int8)
    moved = replace(layer, a=layer.a.astype(int) + 128, a_zero_point=123)
    found = layer.explain(replace(moved, product=runtime.sums_of_saturated_pairs).output())
    assert found.causes == ["saturated_pairs"]
    assert "moved by 128" in words(found)


def test_pairs_saturate_after_the_zero_points_are_subtracted(random):
    layer = replace(Layer.drawn(random), a_zero_point=20)
    layer.scales /= 2
    found = layer.explain(replace(layer, product=centred_pairs).output())
    assert found.causes == ["saturated_pairs"]
    assert "subtracted first" in words(found)


def test_batches_and_a_zero_point_for_each_row_and_column(random):
    a = random.integers(0, 256, (2, 1, 5, 9)).astype(np.uint8)
    b = random.integers(-128, 128, (3, 9, 4)).astype(np.int8)
    rows, columns = random.integers(100, 150, (2, 1, 5)), random.integers(-9, 9, (3, 4))
    spread = rows[..., None], columns[:, None]
    operands = {"a": a, "b": b, "a_zero_point": rows, "b_zero_point": columns}
    for cause, faulty in (
        ("saturated_pairs", runtime.sums_of_saturated_pairs(a, b, *spread)),
        ("b_zero_point_sign", runtime.sums(a, b, spread[0], -spread[1])),
    ):
        observed = requantized(faulty, 0.002, "half_even")
        assert explain(runtime.sums(a, b, *spread), observed, 0.002, **operands).causes == [cause]


def test_two_causes_that_the_data_cannot_tell_apart(random):
    layer = Layer.drawn(random)
    layer = replace(layer, a_zero_point=0, b_zero_point=0, a=layer.a // 2, bias=0)
    layer.b = (layer.b // 2 + 64).astype(np.int8)
    layer.scales /= 8
    found = layer.explain(replace(layer, rounding=lambda acc, scale: int(acc * scale)).output())
    assert found.causes == ["floor", "truncation"]
    assert "Cause: floor or truncation.\nThe data cannot tell these apart." in str(found)


def test_the_first_difference_is_worked_through():
    a, b = np.uint8([[1, 2, 3, 4], [1, 2, 255, 255]]), np.int8([[1], [1], [127], [127]])
    found = explain([[892], [64773]], np.int8([[4], [35]]), 2**-10, 3, a=a, b=b)
    for expected in (
        "First difference from double, at [1, 0]: acc 64773",
        "scale 0.0009765625, or 1073741824 / 2**40 acc * scale 63.2548828125",
        "double 63 + 3 = 66",
        "observed 35",
        "at k = 2, 255 * 127 + 255 * 127 = 64770 becomes 32767 acc 32770",
        "code 32 + 3 = 35",
    ):
        assert expected in words(found)


def test_no_cause_is_made_up(random):
    layer = Layer.drawn(random)
    sound = layer.output()
    for place in (np.argmax(sound), np.argmin(np.abs(sound)), sound.size - 1):
        observed = sound.copy()
        observed.flat[place] ^= 4
        found = layer.explain(observed)
        assert (found.matches, found.causes) == ([], [])
        assert f"in 1 of {sound.size} values" in str(found)
        assert f"at {list(divmod(int(place), 21))}" in str(found)
    assert layer.explain(np.zeros_like(sound)).causes == []


def test_what_is_known_of_an_unexplained_output(random):
    layer = Layer.drawn(random)
    observed = layer.output()
    observed[:, 6] += 9
    assert "off by +9 in 40 of 840 values. All are in column 6." in words(layer.explain(observed))

    observed = replace(layer, zero_point=-11).output()
    observed[3, 5] ^= 8
    found = layer.explain(observed, operands=())
    assert found.causes == []
    assert "All but 1 are reproduced if the zero point 11 is subtracted" in words(found)
    assert "Give a= and b=" in str(found)


def test_a_cause_must_hold_beyond_the_elements_tried_first():
    acc = np.tile(TIES, (300, 1))
    observed = np.tile(requantized(TIES, 0.25, "single", -7), (300, 1))
    assert explain(acc, observed, 0.25, 7).causes == ["zero_point_sign"]
    observed[7001, 3] += 1
    assert explain(acc, observed, 0.25, 7).causes == []


@pytest.mark.parametrize("layout", [*HOST_LAYOUTS, clq.to_device])
def test_any_layout(layout):
    observed = requantized(TIES, 0.25, "single", dtype=np.int16)
    scales = np.full(8, 0.25, np.float32)
    assert explain(layout(TIES), layout(observed), layout(scales)).matches == ["single"]


def test_scalars_lists_and_wide_codes():
    assert explain(-6, np.int8(-1), 0.25).matches == ["double_up", "single"]
    assert explain([5, -6], [2, -2], 0.25).matches == ["double"]
    unclamped = requantized(TIES, 1.25, "single", dtype=np.int64)
    assert explain(TIES, unclamped, 1.25, clamp=(-128, 127)).causes == ["missing_clamp"]


@pytest.mark.parametrize("scale", [1e-30, 2.0**-32, 2.0**30 - 0.5])
def test_extreme_sums_and_scales(scale):
    acc = np.int32([-(2**31), 2**31 - 1, 0, 1])
    assert explain(acc, np.int8([5, 3, 9, -2]), scale, -128).causes == []
    assert "single" in explain(acc, requantized(acc, scale, "single"), scale).matches


def test_it_needs_no_driver(tmp_path):
    script = """
        from clquant._explain import explain
        a, b = np.uint8([[255, 255]]), np.int8([[127], [127]])
        print(explain([[64770]], [[32]], 2**-10, a=a, b=b).causes)
    """
    hidden = {"OCL_ICD_VENDORS": tmp_path, "CLQUANT_DEVICE": "no such device"}
    assert run_python(script, **hidden) == "['saturated_pairs']"


CODES = np.int8([[1, 2], [3, 4]])
SOUND = {"acc": [[7, 10], [15, 22]], "observed": CODES, "scale": 0.5}


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"observed": CODES[0]}, ValueError, r"acc has shape \(2, 2\) but observed has \(2,\)"),
        ({"observed": CODES / 2}, TypeError, "observed must be integer codes, not float64"),
        ({"observed": [[0, 200], [0, 0]]}, ValueError, "counts as int8 and must be from -128"),
        ({"acc": [[0.5, 1], [1, 1]]}, ValueError, "acc must be whole numbers"),
        ({"acc": np.full((2, 2), 2**31)}, ValueError, "acc must be from"),
        ({"acc": np.int32([]), "observed": np.int8([])}, ValueError, "nothing to explain"),
        ({"scale": [1, 2, 3]}, ValueError, "each of the 2 columns.*as a tuple"),
        ({"scale": [1, [2, 2], 3]}, ValueError, "as a tuple"),
        ({"scale": (1, [2, 2, 2], 3)}, ValueError, "the weight scale must be a scalar or"),
        ({"scale": (1, 1, 0)}, ValueError, "the output scale must be positive"),
        ({"scale": (1e30, 1e30, 1)}, ValueError, r"input \* weight / output must be positive"),
        ({"scale": np.nan}, ValueError, "scale must be positive"),
        ({"scale": "0.5"}, TypeError, "scale must be a number"),
        ({"zero_point": 128}, ValueError, "zero_point, for int8 codes, must be from -128 to 127"),
        ({"zero_point": [1, 2]}, ValueError, "zero_point must be a scalar"),
        ({"clamp": (5, 1)}, ValueError, "leaves none of the codes"),
        ({"a": CODES}, ValueError, "give a= and b="),
        ({"a_zero_point": 3}, ValueError, "give a= and b="),
        ({"a": CODES, "b": CODES[0]}, ValueError, r"b must be \[..., K, N\]"),
        ({"a": CODES[:1], "b": CODES}, ValueError, r"a @ b has shape \(1, 2\)"),
        ({"a": CODES / 1, "b": CODES}, TypeError, "float64"),
        ({"a": CODES, "b": CODES.T}, ValueError, r"not the exact product.*at \[1, 0\]"),
    ],
)
def test_bad_input(changes, error, message):
    with pytest.raises(error, match=f"^explain: .*{message}"):
        explain(**SOUND | changes)


def onnx_runtime_product(a, constants):
    onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    helper = onnx.helper
    a_info, y_info = (
        helper.make_tensor_value_info(name, onnx.TensorProto.UINT8, None) for name in "ay"
    )
    tensors = [onnx.numpy_helper.from_array(np.array(x), name) for name, x in constants.items()]
    node = helper.make_node("QLinearMatMul", ["a", *constants], ["y"])
    graph = helper.make_graph([node], "product", [a_info], [y_info], tensors)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 13)], ir_version=8)
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"a": a})[0]


@pytest.mark.parametrize("limit", [64, 128])
def test_onnx_runtime(random, limit):
    """Weights of 7 bits are always summed exactly. Those of 8 are not on x86 without VNNI."""
    a = random.integers(0, 256, (200, 65)).astype(np.uint8)
    b = random.integers(-limit, limit, (65, 48)).astype(np.int8)
    i, w, o = np.float32([0.02, 0.01, 0.125])
    constants = {"i": i, "i0": np.uint8(120), "b": b, "w": w, "w0": np.int8(0), "o": o}
    observed = onnx_runtime_product(a, constants | {"o0": np.uint8(100)})
    acc = runtime.sums(a, b, 120)
    found = explain(acc, observed, (i, w, o), 100, a=a, b=b, a_zero_point=120)
    exact = requantized(acc, FORMS["F"](i, w, o), "half_even", 100, np.uint8)
    if limit == 64 or np.array_equal(observed, exact):
        assert "F" in found.forms["half_even"]
    else:
        assert found.causes == ["saturated_pairs"]
