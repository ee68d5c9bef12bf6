"""Seeded damage to arguments and files. Each fuzzer takes one generator and makes one attempt."""

import contextlib
import dataclasses
import functools
import inspect
import io
import json
import math
import zipfile

import clquant as clq
import numpy as np
import pytest
import safetensors.numpy
from clquant import onnx, tflite
from clquant._layers.linear import _files
from clquant._runtime import _winners
from clquant._runtime._call import Call, _operators
from clquant.rig import _case_file, _cases, _subjects
from clquant.rig._case import leaves, mapped
from clquant.rig._expectation import expectation_of
from clquant.rig._runs import Outcome, Run
from clquant.rig._shrinking import Failure

from tests.support import BFLOAT16, any_layout, assert_same, codes, floats
from tests.support.lstm_models import OPTIONS, as_operator, random_arguments
from tests.support.onnx_cases import CASES as ONNX_CASES
from tests.support.onnx_cases import one_operator
from tests.support.onnx_damage import damaged_fields
from tests.support.onnx_graphs import random_graph
from tests.support.tflite_builder import build
from tests.support.tflite_cases import MAKERS, pick

REFUSALS = (TypeError, ValueError, OverflowError, MemoryError)
MOST_ELEMENTS = 1 << 18  # of what is computed. Larger calls are only checked
NUMBERS = [0, 1, -1, 2, 3, 7, 8, 16, 17, 31, 32, 33, 64, 65, 127, 128, -128, 255, 256]
NUMBERS += [
    sign * (2**bits - less)
    for bits in (15, 31, 32, 62, 63, 64)
    for sign in (1, -1)
    for less in (0, 1)
]
FLOATS = [0.5, -0.0, 1e-45, 1e-300, 3e38, 1e300, math.inf, -math.inf, math.nan]
RUBBISH = [None, True, "", "same", "int8", "\0", "\ud800", "x" * 2000, [], [[]], [1, 2], {}]
DTYPES = ["?", "i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8", "f2", "f4", "f8", "c8", BFLOAT16]


def any_scalar(random):
    return pick(random, *pick(random, NUMBERS, NUMBERS, FLOATS, RUBBISH))


def other_array(random, x):
    shape = list(x.shape) or [1]
    axis = random.integers(len(shape))
    match random.integers(8):
        case 0:
            return x.astype(pick(random, *DTYPES))
        case 1 | 2:
            shape[axis] = pick(random, 0, 1, 2, 3, 17, shape[axis] + 1, 2 * shape[axis])
        case 3:
            shape[axis : axis + 1] = pick(random, [], [1, shape[axis]], [shape[axis], 2])
        case 4:
            shape[:0] = [1] * (pick(random, 4, 32, 63, 64) - len(shape))
        case 5:
            shape[axis] = pick(random, 2**31, 2**32 + 1, 2**40)
            shape[axis - 1] *= random.integers(2)
            with_no_memory = np.broadcast_to(np.ones((), x.dtype), shape)
            return with_no_memory if with_no_memory.size == 0 else clq.Spec(shape, x.dtype)
        case 6:
            return codes(random, x.shape, f"u{x.itemsize}").view(x.dtype)
        case 7:
            return x.T
    return np.resize(x, math.prod(shape)).reshape(shape)


def other_value(random, value):
    if isinstance(value, np.ndarray) and random.random() < 0.85:
        with contextlib.suppress(TypeError, ValueError):  # NumPy has no such array
            return other_array(random, value)
    if type(value) is int and random.random() < 0.4:
        return value + pick(random, -1, 1, value)
    scalar = any_scalar(random)
    return scalar if random.random() < 0.85 else (scalar, any_scalar(random))


def with_views(arguments):
    def is_view(x):
        return isinstance(x, dict) and x.get("make") == "Transposed" and hasattr(x["x"], "T")

    return {name: x["x"].T if is_view(x) else x for name, x in arguments.items()}


@functools.cache
def cases_by_operator():
    cases = {}
    for case in _cases.all_cases():
        if sum(np.size(leaf) for _, leaf in leaves(case.arguments)) < 20_000:
            cases.setdefault(case.op, []).append(case)
    return cases


def other_arguments(random, case):
    """Changes a few leaves, at any depth, and may add an argument."""
    paths = [path for path, _ in leaves(case.arguments) if not path.endswith("make")]
    chosen = {pick(random, *paths) for _ in range(pick(random, 1, 1, 1, 2, 3))}
    tree = mapped(
        with_views(case.arguments), lambda path, x: other_value(random, x) if path in chosen else x
    )
    if case.op in _operators and random.random() < 0.3:
        names = inspect.signature(_operators[case.op].describe).parameters
        tree[pick(random, *(name for name in names if name != "variant"))] = any_scalar(random)
    return dataclasses.replace(case, arguments=tree)


def is_small(values):
    return all(math.prod(max(size, 1) for size in x.shape) <= MOST_ELEMENTS for x in values)


def as_tuple(results):
    return results if isinstance(results, tuple) else (results,)


def fuzz_arguments(random, op, on_device):
    """A call is refused, or else gives what its reference does. Gives whether it was accepted."""
    case = other_arguments(random, pick(random, *cases_by_operator()[op]))
    try:
        if not on_device:
            return bool(_subjects.result_types(case))
        placed = mapped(case.arguments, lambda _, x: laid_out(random, x))
        call = _subjects.described(op, _subjects.built(placed, clq.pack), None)
        if isinstance(call, Call) and not is_small(as_tuple(call.check())):
            return True
        results = as_tuple(call.run() if isinstance(call, Call) else call)
    except REFUSALS:
        return False
    observed = [
        x.numpy() if isinstance(x, clq._runtime._array.Resident) else np.asarray(x) for x in results
    ]
    native = tuple(x.astype(x.dtype.newbyteorder("=")) for x in observed)
    try:
        expectation = expectation_of(case)
    except (
        ValueError,
        MemoryError,
    ):  # it also checks values that were on the device, and pads in full
        return True
    wrong = expectation.differences(native)
    assert expectation.tolerance is not None or not wrong, wrong  # bounds assume no overflow
    return True


def laid_out(random, x):
    if not isinstance(x, np.ndarray):
        return x
    plain = x.ndim > 8 or x.dtype.kind == "c" or not x.size or random.random() < 0.7
    return x.copy() if plain else any_layout(random, x.copy())


def damaged_bytes(random, whole):
    data = bytearray(whole)
    for _ in range(pick(random, 1, 1, 2, 5)):
        at = int(random.integers(len(data) + 1))
        word = (pick(random, *NUMBERS) % 2**32).to_bytes(4, "little")
        match random.integers(10):
            case 0:
                data[at : at + pick(random, 1, 4, len(data))] = b""
            case 1 | 2 | 3 | 4 | 5:
                data[at - at % 4 : at - at % 4 + 4] = word
            case _:
                data[at : at + 1] = bytes(
                    byte ^ 1 << int(random.integers(8)) for byte in data[at : at + 1]
                )
    return bytes(data)


def places_in(node):
    for key, child in node.items() if isinstance(node, dict) else enumerate(node):
        yield node, key
        if isinstance(child, dict | list):
            yield from places_in(child)


def damaged_json(random, text):
    tree = json.loads(text)
    node, key = pick(random, *places_in(tree))
    if random.random() < 0.1:
        del node[key]
    else:
        node[key] = other_value(random, node[key])
    return json.dumps(tree)


def fuzz_model(random, folder, on_device):
    if random.random() < 0.1:
        op = as_operator(random_arguments(random, OPTIONS, 3, 4, 2), 2, 3)
    else:
        make, dtypes = pick(random, *MAKERS.values())
        op = make(random, pick(random, *dtypes))
    content = damaged_bytes(random, build(op))
    try:
        if not on_device:
            return bool(tflite._file.read(content, "the model"))
        model = tflite.load(content, match=pick(random, "reference", "xnnpack"))
        if is_small(model.tensors):
            model(*(np.ones(each.shape, each.dtype) for each in model.inputs))
    except (ValueError, OverflowError, MemoryError):
        return False
    return True


def fuzz_onnx(random, folder, on_device):
    seed = int(random.integers(2**31))
    if random.random() < 0.4:
        content = random_graph(seed)[1]
    else:
        content = one_operator(pick(random, *ONNX_CASES), seed)[1]
    content = pick(random, damaged_bytes, damaged_fields, damaged_fields)(random, content)
    try:
        model = onnx.load(content, match=pick(random, "onnxruntime", "onnxruntime_avx2"))
        if on_device and is_small(model.tensors):
            model(*(np.ones(each.shape, each.dtype) for each in model.inputs))
    except (ValueError, OverflowError, MemoryError):
        return False
    return True


@functools.cache
def case_file(folder, case):
    expectation = expectation_of(case)
    outcome = Outcome(
        "wrong", "", observed=expectation.results, programs=[("reduce/column_sums.cl", "")]
    )
    failure = Failure(Run(case, None, "portable"), expectation, outcome)
    return _case_file.save(folder, failure, {"name": "a device"}).read_bytes()


def fuzz_case(random, folder, on_device):
    whole = case_file(folder, pick(random, *cases_by_operator().values())[0])
    if random.random() < 0.3:
        content = damaged_bytes(random, whole)
    else:
        with (
            zipfile.ZipFile(io.BytesIO(whole)) as old,
            zipfile.ZipFile(made := io.BytesIO(), "w") as new,
        ):
            for name in old.namelist():
                data = old.read(name)
                new.writestr(name, damaged_json(random, data) if name == "case.json" else data)
        content = made.getvalue()
    (path := folder / "damaged.clqcase").write_bytes(content)
    try:
        case = _case_file.load(path).failure.run.case
    except ValueError:
        return False
    if on_device:
        with contextlib.suppress(*REFUSALS):
            call = _subjects.described(case.op, _subjects.built(case.arguments, clq.pack), None)
            isinstance(call, Call) and call.run()
    return True


def fuzz_layer(random, folder, on_device):
    """Some of the damage comes with a right checksum, so that it reaches the later checks."""
    recipe = pick(
        random,
        {},
        {"weights": "int4", "group_size": 32, "symmetric": False},
        {"inputs": "float", "activation": "relu"},
        {"input_scale": 0.1, "smoothing": np.ones(64)},
    )
    tensors, metadata = clq.reference.Linear(
        floats(random, (5, 64)), floats(random, 5), **recipe
    )._stored()
    way, path = random.integers(3), folder / "damaged.safetensors"
    if way == 1:
        metadata["recipe"] = damaged_json(random, metadata["recipe"])
    if way == 2:
        name = pick(random, *tensors)
        changed = other_value(random, tensors[name])
        if isinstance(changed, np.ndarray) and changed.ndim <= 32:
            tensors[name] = np.ascontiguousarray(changed)
    metadata["crc32"] = _files._checksum(tensors, metadata["recipe"])
    whole = safetensors.numpy.save(tensors, metadata)
    path.write_bytes(whole if way else damaged_bytes(random, whole))
    try:
        layer = (clq if on_device else clq.reference).Linear.load(path)
    except ValueError:
        return False
    assert layer(np.ones((2, layer.in_features), np.float32)).shape == (2, layer.out_features)
    return True


def fuzz_tuning(random, folder, on_device):
    """Whatever the file holds, the product is right."""
    a, b = codes(random, (40, 32), np.int8), codes(random, (32, 200), np.int8)
    context, call = clq.current_context(), _operators["matmul"].describe(a, b)
    plan = clq.configure(clq.matmul, a, b)
    winner = {
        "variant": plan.variant,
        "choice": pick(random, *plan._whole.choices or [(0, 0, 0, 0)]),
    }
    text = json.dumps({"version": 1, "devices": {"it": {call.signature(): winner}}})
    content = (
        damaged_bytes(random, text.encode())
        if random.random() < 0.4
        else damaged_json(random, text).encode()
    )
    (path := folder / "tuning.json").write_bytes(content)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CLQUANT_TUNING", str(path))
        patch.setattr(context, "_winners", winners := _winners.of_device.__wrapped__("it"))
        assert_same(call.run(), clq.reference.matmul(a, b))
        _winners.save("it", "another", _winners.Winner("portable", (1, 1, 1, 1)))
    return bool(winners)
