"""Writes small .tflite models and runs them in LiteRT. Importing it skips a test without LiteRT.

x = Tensor((1, 8), np.int8, scale=0.5, zero_point=3)
y = Tensor((1, 8), np.int8, scale=1 / 256, zero_point=-128)
content = build(Op("SOFTMAX", [x], [y], "SoftmaxOptions", beta=1.0))
[expected] = run(content, codes, match="reference")
"""

import dataclasses

import numpy as np
import pytest

schema = pytest.importorskip("ai_edge_litert.schema_py_generated")
litert = pytest.importorskip("ai_edge_litert.interpreter")
flatbuffers = pytest.importorskip("flatbuffers")
flexbuffers = pytest.importorskip("flatbuffers.flexbuffers")

PADDINGS = {"same": schema.Padding.SAME, "valid": schema.Padding.VALID}
ACTIVATIONS = {None: 0, "relu": 1, "relu_n1_to_1": 2, "relu6": 3, "tanh": 4}
RESOLVERS = {
    "reference": litert.OpResolverType.BUILTIN_REF,
    "optimized": litert.OpResolverType.BUILTIN_WITHOUT_DEFAULT_DELEGATES,
    "xnnpack": litert.OpResolverType.AUTO,
}


@dataclasses.dataclass(eq=False)
class Tensor:
    """A constant if it has data. Several scales run along `axis`. `dynamic` lists open axes.
    A handle of a resource has no dtype."""

    shape: tuple
    dtype: object
    scale: object = None
    zero_point: object = 0
    axis: int = 0
    data: object = None
    variable: bool = False
    dynamic: tuple = ()
    is_int4: bool = False  # for a constant of int8 values that fit


def constant(data, scale=None, zero_point=0, axis=0):
    return Tensor(data.shape, data.dtype, scale, zero_point, axis, data)


class Op:
    """`name` and `table` are the schema's, and `options` the table's fields in camelCase.

    An absent optional input is None.
    """

    def __init__(self, name, inputs, outputs, table=None, *, intermediates=(), **options):
        self.name, self.inputs, self.outputs = name, inputs, outputs
        self.table, self.intermediates, self.options = table, intermediates, options


def _tensor(tensor, index, buffers):
    result = schema.TensorT()
    result.name, result.shape = f"t{index}", [int(size) for size in tensor.shape]
    if tensor.dynamic:
        sizes = enumerate(result.shape)
        result.shapeSignature = [-1 if axis in tensor.dynamic else size for axis, size in sizes]
    kind = "resource" if tensor.dtype is None else np.dtype(tensor.dtype).name
    result.type = getattr(schema.TensorType, kind.upper())
    result.isVariable = tensor.variable
    if tensor.data is not None:
        result.buffer = len(buffers)
        buffers.append(schema.BufferT())
        buffers[-1].data = np.frombuffer(np.asarray(tensor.data).tobytes(), np.uint8)
    if tensor.is_int4:
        halves = np.append(buffers[-1].data, np.uint8(0)) & 15
        result.type, buffers[-1].data = schema.TensorType.INT4, halves[:-1:2] | halves[1::2] << 4
    if tensor.scale is not None:
        parameters = result.quantization = schema.QuantizationParametersT()
        parameters.scale = np.array(tensor.scale, np.float32, ndmin=1)
        parameters.zeroPoint = np.full(parameters.scale.shape, tensor.zero_point, np.int64)
        parameters.quantizedDimension = tensor.axis
    return result


def _operator(op, indices, codes):
    code = schema.OperatorCodeT()
    is_custom = op.name.startswith("TFLite_")
    code.builtinCode = getattr(schema.BuiltinOperator, "CUSTOM" if is_custom else op.name)
    code.version = 2 if op.name == "BROADCAST_TO" else 1  # LiteRT has no first version of that
    code.deprecatedBuiltinCode = min(code.builtinCode, 127)
    result = schema.OperatorT()
    result.opcodeIndex = len(codes)
    codes.append(code)
    result.inputs = [indices.get(tensor, -1) for tensor in op.inputs]
    result.outputs = [indices[tensor] for tensor in op.outputs]
    result.intermediates = [indices[tensor] for tensor in op.intermediates] or None
    if is_custom:
        code.customCode, result.customOptions = op.name, list(flexbuffers.Dumps(op.options))
    if op.table:
        result.builtinOptionsType = getattr(schema.BuiltinOptions, op.table)
        result.builtinOptions = getattr(schema, f"{op.table}T")()
        for name, value in op.options.items():
            assert hasattr(result.builtinOptions, name), f"{op.table} has no {name}"
            setattr(result.builtinOptions, name, value)
    return result


def _subgraph(model, ops):
    read = [tensor for op in ops for tensor in op.inputs if tensor is not None]
    made = [tensor for op in ops for tensor in op.outputs]
    others = [tensor for op in ops for tensor in op.intermediates]
    indices = {tensor: index for index, tensor in enumerate(dict.fromkeys(read + made + others))}
    graph = schema.SubGraphT()
    graph.tensors = [_tensor(tensor, index, model.buffers) for tensor, index in indices.items()]
    graph.operators = [_operator(op, indices, model.operatorCodes) for op in ops]
    graph.inputs = [
        indices[tensor]
        for tensor in dict.fromkeys(read)
        if tensor.data is None and not tensor.variable and tensor not in made
    ]
    graph.outputs = [indices[tensor] for tensor in made if tensor not in read]
    return graph


def _signature(graph, names):
    ends = [schema.TensorMapT() for _ in names]
    for end, name, index in zip(ends, names, graph.inputs + graph.outputs, strict=True):
        end.name, end.tensorIndex = name, index
    result = schema.SignatureDefT()
    result.signatureKey = "serving_default"
    result.inputs, result.outputs = ends[: len(graph.inputs)], ends[len(graph.inputs) :]
    return result


def build(*ops, names=(), second_subgraph=()):
    """A model's bytes. Its inputs are what nothing makes, its outputs what nothing reads. With
    `names` for both in turn, it has a signature."""
    model = schema.ModelT()
    model.version, model.buffers, model.operatorCodes = 3, [schema.BufferT()], []
    model.subgraphs = [_subgraph(model, each) for each in (ops, second_subgraph) if each]
    model.signatureDefs = [_signature(model.subgraphs[0], names)] if names else None
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), file_identifier=b"TFL3")
    return bytes(builder.Output())


def interpreter(content, match="reference", inputs=(), **options):
    """With `inputs`, the sizes that the model leaves open are theirs."""
    result = litert.Interpreter(
        model_content=content,
        experimental_op_resolver_type=RESOLVERS[match],
        num_threads=1,
        **options,
    )
    for detail, value in zip(result.get_input_details(), inputs, strict=False):
        if -1 in detail["shape_signature"]:
            result.resize_tensor_input(detail["index"], value.shape, strict=True)
    result.allocate_tensors()
    return result


def delegated(content):
    """Whether the default delegate takes any of the model, or leaves it to optimized kernels."""
    operators = interpreter(content, "xnnpack")._get_ops_details()
    return any(operator["op_name"] == "DELEGATE" for operator in operators)


def run(content, *inputs, match="reference"):
    """The list of outputs from a fresh state: `match` is "reference", "optimized" or "xnnpack"."""
    runner = interpreter(content, match, inputs)
    for detail, value in zip(runner.get_input_details(), inputs, strict=True):
        runner.set_tensor(detail["index"], value)
    runner.invoke()
    return [runner.get_tensor(detail["index"]) for detail in runner.get_output_details()]
