"""matmul and Linear against ONNX Runtime and torch, from NumPy array to NumPy array.

Weights are prepacked and take all 8 bits. Without VNNI the peers' fastest kernels saturate on such
weights, so a peer's kernel is raced only if it first gives the exact answer to a small product.
"""

import functools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import clquant as clq
import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from timing import Contender, fastest, let_threads_rest, peers_threads_apart

from parts import races
from parts.races import Race, rotating

Weights = NDArray[np.int8]  # [N, K]
Run = Callable[[], Any]
Bind = Callable[[NDArray[Any], NDArray[Any]], Run]  # one copy of the weights, given x and out

MOST_ROWS_THAT_ROTATE = 128  # with more, memory is not the limit
TRIAL_ROWS = 256  # on which a peer is verified, and the faster of its kernels is found
LONG_OPERATIONS = 5e10


@dataclass(frozen=True)
class Kernel:
    """One of a library's ways to multiply. `prepare` is told whether x holds floats."""

    library: str
    prepare: Callable[[Weights, bool], Bind]


def in_clquant(weights: Weights, floats: bool) -> Bind:
    if floats:
        layer = clq.Linear.from_quantized(weights, np.ones((len(weights), 1), np.float32))
        return lambda x, out: functools.partial(layer, x, out=out)
    packed = clq.pack(weights.T)
    return lambda x, out: functools.partial(clq.matmul, x, packed, out=out)


def onnx_session(constants: dict[str, Any], floats: bool) -> onnxruntime.InferenceSession:
    """Constants are initializers, which get prepacked."""
    op, domain = ("DynamicQuantizeMatMul", "com.microsoft") if floats else ("MatMulInteger", "")
    dtypes = ("float32", "float32") if floats else ("uint8", "int32")
    first, result = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(np.dtype(each)), None)
        for name, each in zip(("x", "out"), dtypes, strict=True)
    )
    graph = helper.make_graph(
        [helper.make_node(op, ["x", *constants], ["out"], domain=domain)],
        "product",
        [first],
        [result],
        [numpy_helper.from_array(np.asarray(value), name) for name, value in constants.items()],
    )
    opsets = [helper.make_opsetid("", 13), helper.make_opsetid("com.microsoft", 1)]
    model = helper.make_model(graph, opset_imports=opsets, ir_version=8)
    options = onnxruntime.SessionOptions()
    options.use_per_session_threads = False  # or each copy's threads would spin beside the next's
    return onnxruntime.InferenceSession(model.SerializeToString(), options)


def in_onnx_runtime(weights: Weights, floats: bool, unsigned: bool = False) -> Bind:
    """Binding spares it an allocation."""
    constants: dict[str, Any] = {"b": weights.T.view(np.uint8) ^ 128 if unsigned else weights.T}
    if floats:
        constants["scale"] = np.ones(len(weights), np.float32)
    if unsigned and floats:
        constants["b_zero"] = np.full(len(weights), 128, np.uint8)
    elif unsigned:
        constants |= {"a_zero": np.uint8(0), "b_zero": np.uint8(128)}
    session = onnx_session(constants, floats)

    def bind(x: NDArray[Any], out: NDArray[Any]) -> Run:
        binding = session.io_binding()
        binding.bind_cpu_input("x", x)
        binding.bind_output("out", "cpu", 0, out.dtype.type, out.shape, out.ctypes.data)
        return functools.partial(session.run_with_iobinding, binding)

    return bind


def in_torch(engine: str, weights: Weights, floats: bool) -> Bind:
    """Its layers allocate their results. Against matmul it writes 8-bit codes: it has no int32."""
    torch.backends.quantized.engine = engine
    codes = torch._make_per_tensor_quantized_tensor(torch.from_numpy(weights), 1.0, 0)
    packed = torch.ops.quantized.linear_prepack(codes)
    scale = 600 * weights.shape[1] ** 0.5  # so that the codes span seven deviations each way

    def bind(x: NDArray[Any], _: NDArray[Any]) -> Run:
        if floats:
            dynamic = torch.ops.quantized.linear_dynamic
            return functools.partial(dynamic, torch.from_numpy(x), packed)
        a = torch._make_per_tensor_quantized_tensor(torch.from_numpy(x), 1.0, 0)
        return functools.partial(torch.ops.quantized.linear, a, packed, scale, 128)

    return bind


CLQUANT = Kernel("clquant", in_clquant)
ONNX_RUNTIME = [
    Kernel("ONNX Runtime", in_onnx_runtime),
    Kernel("ONNX Runtime", functools.partial(in_onnx_runtime, unsigned=True)),  # never the faster
]
TORCH = [Kernel("torch", functools.partial(in_torch, each)) for each in ("fbgemm", "onednn")]


def new_result(x: NDArray[Any], columns: int) -> NDArray[Any]:
    return np.full((len(x), columns), 1, np.float32 if x.dtype.kind == "f" else np.int32)


def is_exact(bind: Bind, a: NDArray[np.uint8], expected: NDArray[np.int32], floats: bool) -> bool:
    """For the sampled rows of a. Floats that span the codes are quantized without loss."""
    x = a.astype(np.float32) if floats else a
    out = new_result(x, expected.shape[1])
    result, step = bind(x, out)(), 0.0
    if isinstance(result, torch.Tensor):
        out, step = result.dequantize().numpy(), 0.0 if floats else result.q_scale()
    return bool(np.abs(out[races.sampled(len(a))] - expected.astype(out.dtype)).max() <= step)


@functools.cache
def exact_kernels(floats: bool) -> list[Kernel]:
    weights, a = races.random_codes((200, 256)), races.random_codes((40, 256), np.uint8)
    expected = races.exact_product(a[races.sampled(len(a))], weights.T)

    def passing(kernels: list[Kernel]) -> list[Kernel]:
        return [k for k in kernels if is_exact(k.prepare(weights, floats), a, expected, floats)]

    return passing(ONNX_RUNTIME)[:1] + passing(TORCH)


@dataclass(frozen=True)
class Layer:
    weights: Weights
    copies: dict[Kernel, list[Bind]]


@functools.lru_cache(1)
def layer_of(depth: int, columns: int, floats: bool, rotates: bool) -> Layer:
    """It serves each count of rows in turn, since the peers are slow to pack."""
    weights = races.random_codes((columns, depth))
    sets = races.sets_for(weights.nbytes) if rotates and weights.nbytes > 1 << 20 else 1
    by_columns = np.asfortranarray(weights)

    def copies_for(kernel: Kernel) -> list[Bind]:
        laid_out = by_columns if kernel in ONNX_RUNTIME else weights
        return [kernel.prepare(laid_out, floats) for _ in range(sets)]

    return Layer(weights, {each: copies_for(each) for each in [CLQUANT, *exact_kernels(floats)]})


def verify(layer: Layer, x: NDArray[Any], out: NDArray[Any]) -> None:
    floats, some = x.dtype.kind == "f", races.sampled(len(x))
    a = races.random_codes(x[:TRIAL_ROWS].shape, np.uint8)
    a[0, :2] = 0, 255
    codes, scales = clq.reference.quantize_rows(x[some]) if floats else (x[some], None)
    both = races.exact_product(np.vstack([codes, a[races.sampled(len(a))]]), layer.weights.T)
    ours, theirs = both[: len(codes)], both[len(codes) :]
    layer.copies[CLQUANT][0](x, out)()
    np.testing.assert_array_equal(
        out[some], ours if scales is None else ours.astype(np.float32) * scales[:, None]
    )
    for kernel in exact_kernels(floats):
        assert is_exact(layer.copies[kernel][0], a, theirs, floats), kernel.library


def race_of(shape: races.Shape, layer: Layer, floats: bool) -> Race:
    rows, depth, columns = shape
    x = races.random_floats(shape[:2]) if floats else races.random_codes(shape[:2], np.uint8)
    out = new_result(x, columns)
    verify(layer, x, out)

    def contender(kernel: Kernel, count: int) -> Contender:
        copies = layer.copies[kernel][: None if rows <= MOST_ROWS_THAT_ROTATE else 1]
        return rotating(kernel.library, [bind(x[:count], out[:count]) for bind in copies])

    def best(kernels: list[Kernel]) -> Kernel:
        trials = [contender(each, TRIAL_ROWS) for each in kernels]
        let_threads_rest(0.1)
        with peers_threads_apart():
            return kernels[trials.index(fastest(trials))]

    engines = [each for each in exact_kernels(floats) if each in TORCH]
    kernels = [each for each in exact_kernels(floats) if each not in TORCH]
    peers = [contender(each, rows) for each in kernels + ([best(engines)] if engines else [])]
    is_long = 2 * rows * depth * columns >= LONG_OPERATIONS
    return Race(races.name_of(shape), contender(CLQUANT, rows), peers, is_long=is_long)


@functools.cache
def share_threads() -> None:
    onnxruntime.set_global_thread_pool_sizes(torch.get_num_threads(), 1)


def each_shape(floats: bool, shapes: list[races.Shape]) -> Iterator[Race]:
    share_threads()
    rotated = {shape[1:] for shape in shapes if shape[0] <= MOST_ROWS_THAT_ROTATE}
    for shape in sorted(shapes, key=lambda each: [other[1:] for other in shapes].index(each[1:])):
        yield race_of(shape, layer_of(*shape[1:], floats, shape[1:] in rotated), floats)


cpu_matmul = functools.partial(each_shape, False)
cpu_linear = functools.partial(each_shape, True)
