"""Random bytes seldom leave a protobuf that parses, so these change an ONNX model's fields."""

import numpy as np
from clquant.onnx._operators import OPERATORS

from tests.support.onnx_builder import onnx

NUMBERS = (-1, 0, 1, 2, 3, 7, 2**20, 2**31, 2**40, -(2**63), 2**63 - 1)
TYPES = 30


def one_of(random, choices):
    return choices[int(random.integers(len(choices)))]


def other_operator(random, graph):
    node = one_of(random, graph.node)
    node.op_type = one_of(random, list(OPERATORS))
    node.domain = "" if onnx.defs.has(node.op_type) else "com.microsoft"
    del node.attribute[:]


def other_wire(random, graph):
    node = one_of(random, graph.node)
    names = ["", *(name for each in graph.node for name in (*each.input, *each.output))]
    if ends := one_of(random, [node.input, node.input, node.output]):
        ends[random.integers(len(ends))] = one_of(random, names)


def fewer_inputs(random, graph):
    node = one_of(random, graph.node)
    del node.input[random.integers(len(node.input) + 1) :]


def other_attribute(random, graph):
    if attributes := [each for node in graph.node for each in node.attribute]:
        attribute = one_of(random, attributes)
        attribute.i, attribute.f = one_of(random, NUMBERS), one_of(random, [0, -1, np.inf, np.nan])
        attribute.type = one_of(random, [attribute.type] * 8 + [1, 2, 3, 7])


def other_size(random, graph):
    lists = [each.ints for node in graph.node for each in node.attribute]
    if filled := list(filter(None, [*lists, *(each.dims for each in graph.initializer)])):
        values = one_of(random, filled)
        values[random.integers(len(values))] = one_of(random, NUMBERS)


def other_values(random, graph):
    if graph.initializer:
        tensor = one_of(random, graph.initializer)
        width = 8 if len(tensor.raw_data) % 8 == 0 else 1
        words = np.frombuffer(tensor.raw_data, f"u{width}").copy()
        words[random.integers(max(len(words), 1)) :][:4] = one_of(random, NUMBERS) % 256**width
        tensor.raw_data = words.tobytes()


def other_type(random, graph):
    if graph.initializer and random.random() < 0.7:
        one_of(random, graph.initializer).data_type = random.integers(TYPES)
    else:
        one_of(random, graph.input).type.tensor_type.elem_type = random.integers(TYPES)


def other_input(random, graph):
    sizes = one_of(random, graph.input).type.tensor_type.shape.dim
    size = one_of(random, sizes) if sizes and random.random() < 0.8 else sizes.add()
    size.dim_value = one_of(random, NUMBERS)


def damaged_fields(random, content):
    model = onnx.load_from_string(content)
    ways = [other_operator, other_wire, fewer_inputs, other_attribute]
    ways += [other_size, other_values, other_type, other_input]
    for _ in range(random.integers(1, 3)):
        one_of(random, ways)(random, model.graph)
    return model.SerializeToString()
