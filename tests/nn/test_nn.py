"""clquant.nn: the device against the references, and both against values worked by hand."""

import inspect

import clquant as clq
import numpy as np
import pytest
from clquant import nn
from clquant._ops.epilogue import _ACTIVATIONS
from clquant.reference import nn as references

from tests.support import any_layout, assert_same, codes, floats, simulated

MATCHES = ["reference", "xnnpack"]
BYTES = [np.int8, np.uint8]
each_match = pytest.mark.parametrize("match", MATCHES)


def both(op, *args, **kwargs):
    observed = op(*args, **kwargs)
    assert_same(observed, getattr(references, op.__name__)(*args, **kwargs))
    return np.asarray(observed)


def some_scale(random, low=-9, high=-2):
    """Powers of two make ties common."""
    exponent = random.uniform(low, high)
    return 2.0 ** (round(exponent) if random.random() < 0.3 else exponent)


def some_coding(random, dtype, *names):
    scales = {f"{name}_scale": some_scale(random) for name in names}
    return scales | {f"{name}_zero_point": codes(random, (), dtype).item() for name in names}


def every_code(dtype):
    return np.arange(256).astype(dtype)


@each_match
@pytest.mark.parametrize("op", [nn.add, nn.sub, nn.mul], ids=lambda op: op.__name__)
def test_binary_operators_on_every_pair_of_codes(each_context, random, op, match):
    for dtype in BYTES * 4:
        x, keywords = every_code(dtype), some_coding(random, dtype, "a", "b", "out")
        both(op, x[:, None], x, match=match, **keywords)
    for a_scale, b_scale in [(2**-40, 1), (2**-11, 0.3), (300, 0.9), (2**20, 2**8), (1e-9, 1e-9)]:
        x = every_code(np.int8)
        both(op, x[:, None], x[::5], a_scale=a_scale, b_scale=b_scale, out_scale=1, match=match)


def test_operands_broadcast_in_any_layout(each_context, random):
    for shapes in [
        ((), ()),
        ((), (37,)),
        ((2, 1, 5, 1), (3, 1, 21)),
        ((2, 3, 4, 33), (2, 1, 1, 33)),
        ((40001,), (40001,)),
        ((0, 3), (3,)),
    ]:
        for order in (shapes, shapes[::-1]):
            a, b = (any_layout(random, codes(random, shape, np.uint8)) for shape in order)
            both(nn.sub, a, b, clamp=(9, 240), **some_coding(random, np.uint8, "a", "b", "out"))


def test_the_runtimes_round_ties_differently():
    x, one = np.int8([-3, -1, 1, 3, 5]), np.int8(1)
    halved = {"a_scale": 1, "b_scale": 1, "out_scale": 2}
    assert both(nn.add, x - one, one, **halved).tolist() == [-2, -1, 1, 2, 3]
    assert both(nn.sub, x + one, one, **halved).tolist() == [-2, -1, 1, 2, 3]
    assert both(nn.add, x - one, one, **halved, match="xnnpack").tolist() == [-1, 0, 1, 2, 3]
    assert both(nn.mul, x, one, **halved).tolist() == [-1, 0, 1, 2, 3]
    assert both(nn.mul, x, one, **halved, match="xnnpack").tolist() == [-2, 0, 0, 2, 2]
    pairs = np.int8([[0, 1], [1, 2], [-1, -2]])
    assert both(nn.mean, pairs, 1).tolist() == [1, 2, -1]
    assert both(nn.mean, pairs, 1, match="xnnpack").tolist() == [0, 2, -2]


def test_the_reference_forms_a_multiplier_in_float64():
    """This is LiteRT's result. A multiplier formed in float32 gives 1."""
    scales = {"a_scale": 0.085, "b_scale": 0.025, "out_scale": 0.017}
    assert both(nn.mul, np.int8(1), np.int8(3), **scales) == 0


def test_xnnpack_rescales_in_256ths():
    keywords = {"x_scale": 1, "out_scale": 100}  # 2.56 / 256 becomes 3 / 256
    assert both(nn.rescale, np.uint8(240), **keywords) == 2
    assert both(nn.rescale, np.uint8(240), **keywords, match="xnnpack") == 3
    assert both(nn.rescale, np.uint8(240), **keywords, match="xnnpack", dtype=np.int8) == 2


@pytest.mark.parametrize("op", [nn.average_pool2d, nn.max_pool2d], ids=lambda op: op.__name__)
def test_pooling(each_context, random, op):
    for dtype in BYTES * 12:
        x = codes(random, (*random.integers(1, 9, 3), random.integers(1, 40)), dtype)
        size = random.integers(1, np.add(x.shape[1:3], 1))
        paddings = ["valid", "same", random.integers(0, size, (2, 2)).T, tuple(size // 2)]
        keywords = {
            "stride": None if random.random() < 0.2 else random.integers(1, 4, 2),
            "padding": paddings[random.integers(4)],
            "clamp": None if random.random() < 0.5 else (5, 120),
        }
        both(op, any_layout(random, x), size, **keywords)
    assert both(op, np.zeros((0, 4, 4, 3), np.int8), 2).shape == (0, 2, 2, 3)


def test_max_pools_that_fill_a_gpu():
    context = clq.current_context()
    with simulated("gpu") if context.device.kind == "cpu" else context as gpu:
        for dtype, size, clamp in [(np.uint8, (3, 3), None), (np.int8, (2, 5), (-20, 110))]:
            images = codes(np.random.default_rng(size), (3, 9, 14, 48), dtype)
            batch = np.arange(3 if gpu._simulated_kind else 1000) % 3
            keywords = {"stride": (2, 1), "padding": 1, "clamp": clamp}
            plan = clq.configure(nn.max_pool2d, images[batch], size, **keywords)
            assert plan.launches[-1].kernel == "nn/gpu_max_pool.cl"
            assert_same(plan.run().numpy(), references.max_pool2d(images, size, **keywords)[batch])


def test_whole_words_broadcast(each_context, random):
    pairs = [((3, 70, 24), (3, 1, 24)), ((5, 1, 8), (1, 9, 8)), ((12,), (7, 12)), ((4,), (4,))]
    for dtype in BYTES:
        for shapes in pairs:
            a, b = (codes(random, shape, dtype) for shape in shapes)
            for op in (nn.sub, nn.mul):
                both(op, a, b, **some_coding(random, dtype, "a", "b", "out"))


def test_items_share_large_windows(each_context, random):
    for dtype in BYTES:
        for shape in [(1, 25, 5, 64), (2, 7, 7, 12), (1, 40, 33, 4)]:
            x = codes(random, shape, dtype)
            both(nn.average_pool2d, x, shape[1:3], stride=6, padding="same")
            both(nn.max_pool2d, x // 3 - 40, shape[1:3], stride=6, padding="same")
            for match in ("reference", "xnnpack"):
                both(nn.mean, x, (1, 2), match=match, **some_coding(random, dtype, "x", "out"))


def test_padding_takes_no_part_in_a_pool():
    x = np.int8([[-1, -2, -7], [-3, -4, -8]]).reshape(1, 2, 3, 1)
    assert both(nn.average_pool2d, x, 2, padding="same").ravel().tolist() == [-3, -8]
    assert both(nn.max_pool2d, x, 5, stride=2, padding="same").ravel().tolist() == [-1, -1]


@each_match
def test_mean_over_any_axes(each_context, random, match):
    x = codes(random, (3, 4, 5, 18), np.int8)
    for axis in [None, (), 0, -1, (1, 2), (2, 1, -3), (0, 2), (0, 3), (1, 3), (0, 1, 2)]:
        same = {"x_scale": 0.02, "x_zero_point": 11}
        for keywords in (same, some_coding(random, np.int8, "x", "out")):
            keepdims = random.random() < 0.5
            both(nn.mean, any_layout(random, x), axis, keepdims=keepdims, match=match, **keywords)
    both(nn.mean, x.view(np.uint8), (1, 2), x_zero_point=200, out_scale=2.0**40, match=match)
    assert both(nn.mean, x[:0], 1, match=match).shape == (0, 5, 18)
    assert both(nn.mean, np.full(2**23, 255, np.uint8), match=match) == 255


@each_match
def test_softmax(each_context, random, match):
    for length in (1, 2, 10, 33, 1001, 5000):
        for dtype, result in [(np.int8, None), (np.uint8, None), (np.int8, np.int16)]:
            x = any_layout(random, codes(random, (2, 7, length), dtype))
            keywords = {"x_scale": some_scale(random, -9, 2), "beta": random.uniform(0.2, 2)}
            both(nn.softmax, x, dtype=result, match=match, **keywords)
    for scale in (2.0**-60, 1e-9, 20.0, 2.0**60):
        both(nn.softmax, every_code(np.int8), x_scale=scale, dtype=np.int16, match=match)
    assert both(nn.softmax, np.zeros((3, 0), np.int8), x_scale=1, match=match).shape == (3, 0)


@each_match
def test_softmax_is_near_the_real_one(random, match):
    x = codes(random, (50, 12), np.uint8)
    powers = np.exp(x * (0.03 * 0.7))
    shares = both(nn.softmax, x, x_scale=0.03, beta=0.7, match=match)
    assert np.abs(shares - 256 * powers / powers.sum(1, keepdims=True)).max() < 0.501
    assert both(nn.softmax, np.int8([5] * 4), x_scale=1, match=match).tolist() == [-64] * 4
    assert both(nn.softmax, np.int8([5, -99]), x_scale=1, match=match).tolist() == [127, -128]


@each_match
@pytest.mark.parametrize("name", _ACTIVATIONS)
def test_activations(random, name, match):
    others = {"a": random.uniform(0.1, 2), "b": random.uniform(-1, -0.1)}
    activations = [clq.Activation(name, **{key: others[key] for key in _ACTIVATIONS[name]})]
    if None not in _ACTIVATIONS[name].values():
        activations.append(name)
    for activation in activations:
        for dtype in BYTES * 4:
            keywords = some_coding(random, dtype, "x", "out")
            both(nn.activate, every_code(dtype), activation, match=match, **keywords)
        x = every_code(np.int8)
        for x_scale, out_scale in [(1e-12, 1), (1e4, 1e-3), (1e15, 1e15)]:
            both(nn.activate, x, activation, x_scale=x_scale, out_scale=out_scale, match=match)

        observed = both(nn.activate, x, activation, x_scale=0.03, out_scale=0.05, match=match)
        stage = clq.Dequantize(0.03, activation=activation)
        real = np.nan_to_num(clq.reference.requantize(x.astype(np.int32), stage))
        assert np.abs(observed - np.clip(real / 0.05, -128, 127)).max() < 1.01


@each_match
def test_logistic_tanh_and_rescale(random, match):
    for dtype in BYTES * 4:
        x, keywords = every_code(dtype), some_coding(random, dtype, "x")
        for op in (nn.logistic, nn.tanh):
            both(op, x, match=match, **keywords)
            both(op, x, match=match, **keywords, **some_coding(random, dtype, "out"))
        for other in BYTES:
            target = some_coding(random, other, "out")
            both(nn.rescale, x, dtype=other, match=match, **keywords, **target)
    x, keywords = np.uint8([0, 128, 255]), {"x_scale": 0.5, "x_zero_point": 128, "match": match}
    assert both(nn.logistic, x, **keywords).tolist() == [0, 128, 255]
    assert both(nn.tanh, x, **keywords).tolist() == [0, 128, 255]
    assert both(nn.rescale, x, out_scale=0.5, dtype=np.int8, **keywords).tolist() == [-128, 0, 127]


def test_lookup(each_context, random):
    for shape in [(), (0,), (3, 37), (40001,)]:
        for dtype, result in zip(BYTES * 2, [*BYTES, *BYTES[::-1]], strict=True):
            x, table = codes(random, shape, dtype), codes(random, 256, result)
            both(nn.lookup, any_layout(random, x), any_layout(random, table))


def test_pad(each_context, random):
    for shape in [(5,), (2, 3, 4, 5), (0, 3), (1, 1)]:
        x, widths = codes(random, shape, np.int8), random.integers(0, 3, (len(shape), 2))
        observed = both(nn.pad, any_layout(random, x), widths, -7)
        assert_same(observed, np.pad(x, widths, constant_values=-7))
    x = floats(random, (2, 3))
    assert_same(both(nn.pad, x, 1, 0.1), np.pad(x, 1, constant_values=0.1))
    assert both(nn.pad, np.int8(3), []) == 3


def test_transpose(each_context, random):
    for shape in [(), (7,), (2, 0, 3), (2, 3, 4, 5), (2, 3, 1, 2, 3, 2)]:
        for x in (codes(random, shape, np.uint8), floats(random, shape)):
            for axes in (None, (random.permutation(x.ndim) - x.ndim).tolist()):
                observed = both(nn.transpose, any_layout(random, x), axes)
                assert_same(observed, np.transpose(x, axes))


@pytest.mark.parametrize("count", [1, 3, 9, 10, 85])
def test_concatenate(each_context, random, count):
    for axis in (0, 1, -1):
        shapes = np.tile([2, 3, 4], (count, 1))
        shapes[:, axis] = random.integers(0, 4, count)
        parts = [codes(random, shape, np.uint8) for shape in shapes]
        placed, expected = [any_layout(random, each) for each in parts], np.concatenate(parts, axis)
        assert_same(both(nn.concatenate, placed, axis), expected)
        out = clq.empty(expected.shape, np.uint8)
        assert nn.concatenate(parts, axis, out=out) is out
        assert_same(out, expected)
        scales, zero_points = random.uniform(0.01, 0.1, count), codes(random, count, np.uint8)
        target = some_coding(random, np.uint8, "out")
        both(nn.concatenate, placed, axis, x_scales=scales, x_zero_points=zero_points, **target)


def test_a_result_may_replace_its_input(random):
    x = codes(random, (6, 6), np.int8)
    for op, keywords in [
        (nn.transpose, {}),
        (nn.softmax, {"x_scale": 0.1}),
        (nn.add, {"b": x[0], "a_scale": 1, "b_scale": 2, "out_scale": 3}),
    ]:
        place = clq.to_device(x)
        assert op(place, **keywords, out=place) is place
        assert_same(place, getattr(references, op.__name__)(x, **keywords))


X = np.zeros((1, 4, 4, 2), np.int8)
ONES = {"a_scale": 1, "b_scale": 1, "out_scale": 1}


@pytest.mark.parametrize(
    ("name", "args", "keywords", "error", "words"),
    [
        ("add", (X, X.astype("u1")), ONES, TypeError, "one type with nn.rescale"),
        (
            "add",
            (X.astype("f4"), X),
            ONES,
            TypeError,
            "a must be int8, uint8 or int16.*clq.quantize",
        ),
        ("sub", (X, X[:, :3]), ONES, ValueError, "do not broadcast"),
        ("mul", (X, X), {**ONES, "b_scale": -1.0}, ValueError, "b_scale must be positive"),
        ("mul", (X, X), {**ONES, "a_scale": np.nan}, ValueError, "a_scale must be positive"),
        ("mul", (X, X), {**ONES, "a_scale": [1, 2]}, ValueError, "a_scale must be one number"),
        ("mul", (X, X), {**ONES, "out_scale": 1e-9}, ValueError, r"more than 2\*\*-29"),
        ("add", (X, X), {**ONES, "out_zero_point": 128}, ValueError, "from -128 to 127"),
        ("add", (X, X), {**ONES, "a_zero_point": [1, 2]}, ValueError, "must be one number"),
        ("add", (X, X), {**ONES, "clamp": (5, 4)}, ValueError, "leaves none"),
        ("add", (X, X), {**ONES, "match": "tflite"}, ValueError, '"reference" or "xnnpack"'),
        ("max_pool2d", (X[0], 2), {"padding": "same"}, ValueError, r"\[N, H, W, C\]"),
        ("max_pool2d", (X, 5), {}, ValueError, "height of 4, too little"),
        ("max_pool2d", (X, 2), {"stride": 0, "padding": "same"}, ValueError, "from 1 to"),
        ("max_pool2d", (X, 2.0), {}, TypeError, "size must be an integer"),
        ("max_pool2d", (X, (1, 2, 3)), {}, ValueError, "vertical, horizontal"),
        ("average_pool2d", (X, 2), {"padding": 2}, ValueError, "no window is all padding"),
        ("average_pool2d", (X, 2), {"padding": "full"}, ValueError, '"valid", "same"'),
        ("average_pool2d", (X, 2), {"padding": (1, 1, 1)}, ValueError, '"valid", "same"'),
        ("average_pool2d", (X, 4000), {"padding": "same"}, ValueError, "pixels at most"),
        ("mean", (X, 4), {}, ValueError, "no axis 4"),
        ("mean", (X, 1.0), {}, TypeError, "axis must be an integer"),
        ("mean", (X[:0], 0), {}, ValueError, r"1 to 2\*\*23 values"),
        ("mean", (clq.Spec(2**23 + 1, "i1"),), {}, ValueError, r"1 to 2\*\*23 values"),
        ("softmax", (np.int8(1),), {"x_scale": 1}, ValueError, "classes"),
        ("softmax", (X,), {"x_scale": 1, "beta": 0}, ValueError, "beta must be positive"),
        ("softmax", (X,), {"x_scale": 1, "dtype": "f4"}, TypeError, "int8, uint8 or int16"),
        ("lookup", (X, np.zeros(255, "i1")), {}, ValueError, r"shape \(256,\)"),
        ("activate", (X, "sine"), {"x_scale": 1, "out_scale": 1}, ValueError, "one of"),
        ("rescale", (X,), {"x_scale": 1, "out_scale": 1, "dtype": "u2"}, TypeError, "or int32"),
        ("pad", (X, [(1, 1)]), {}, ValueError, "each of x's 4 axes"),
        ("pad", (X, []), {}, ValueError, "each of x's 4 axes"),
        ("pad", (X, -1), {}, ValueError, "To crop, slice x"),
        ("pad", (X, 1, 200), {}, ValueError, "from -128 to 127"),
        ("pad", (np.zeros((1,) * 17, "i1"), 0), {}, ValueError, "16 at most"),
        ("transpose", (X, (0, 1, 2, 2)), {}, ValueError, "axes once"),
        ("transpose", (X.astype("f8"),), {}, TypeError, "not float64"),
        ("concatenate", (X,), {}, TypeError, "a list or a tuple"),
        ("concatenate", ([],), {}, ValueError, "at least one"),
        ("concatenate", ([X] * 11 + [X[:, :1]],), {}, ValueError, r"arrays\[11\] has shape"),
        ("concatenate", ([X, X.astype("u1")],), {}, TypeError, r"arrays\[1\] is uint8"),
        ("concatenate", ([X, X],), {"x_scales": [1], "out_scale": 1}, ValueError, "each of the 2"),
    ],
)
def test_refusals(name, args, keywords, error, words):
    with pytest.raises(error, match=words):
        clq.validate(f"nn.{name}", *args, **keywords)


def test_many_arrays_can_be_validated_but_not_planned():
    assert clq.validate(nn.concatenate, [clq.Spec(2, "i1")] * 10) == clq.Spec(20, "i1")
    with pytest.raises(ValueError, match="9 arrays at most"):
        clq.configure(nn.concatenate, [X] * 10)


def test_references_have_the_same_parameters():
    assert references.__all__ == nn.__all__
    for name in nn.__all__:
        ours, theirs = (
            inspect.signature(getattr(ops, name)).parameters for ops in (nn, references)
        )
        assert ours == theirs, name
