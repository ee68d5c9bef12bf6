"""matmul and Linear against ONNX Runtime and torch, from NumPy array to NumPy array.

Weights are prepacked and have 7 bits, since without VNNI the peers' fastest kernels saturate on 8.
clquant's time does not depend on that. On such a CPU, ONNX Runtime's slower kernel that is exact on
all 8 bits is shown too.
"""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import clquant as clq
import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from onnx import helper, numpy_helper
from timing import Contender, fastest

from parts import races
from parts.races import Race, rotating


def onnx_node(
    op: str, x: NDArray[Any], constants: dict[str, Any], out: NDArray[Any], domain: str = ""
) -> Callable[[], None]:
    """Constants are initializers, which get prepacked. Binding spares it an allocation."""
    first, result = (
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(each.dtype), each.shape)
        for name, each in (("x", x), ("out", out))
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
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    binding.bind_cpu_input("x", x)
    binding.bind_output("out", "cpu", 0, out.dtype.type, out.shape, out.ctypes.data)
    return functools.partial(session.run_with_iobinding, binding)


def torch_linear(
    weights: NDArray[np.int8], sets: int, layer: Callable[[Any], Any], check: Callable[[Any], None]
) -> Contender:
    """With the faster of its two engines."""
    codes = torch._make_per_tensor_quantized_tensor(torch.from_numpy(weights), 1.0, 0)
    engines = []
    for engine in ("fbgemm", "onednn"):
        torch.backends.quantized.engine = engine
        packed = [torch.ops.quantized.linear_prepack(codes.clone()) for _ in range(sets)]
        check([layer(each) for each in packed][-1])
        engines.append(rotating("torch", [functools.partial(layer, each) for each in packed]))
    return fastest(engines)


def copies_of(weights: NDArray[np.int8], rows: int) -> int:
    """Only the weights rotate, and only where memory can be the limit."""
    return races.sets_for(weights.nbytes) if rows <= 128 and weights.nbytes > 1 << 20 else 1


def matmul_race(rows: int, depth: int, columns: int) -> Race:
    a = races.random_codes((rows, depth), np.uint8)
    weights = races.random_codes((columns, depth)) >> 1
    some, sets = races.sampled(rows), copies_of(weights, rows)
    expected = races.exact_product(a[some], weights.T)
    out = np.empty((rows, columns), np.int32)
    ours = [functools.partial(clq.matmul, a, clq.pack(weights.T), out=out) for _ in range(sets)]
    b = np.ascontiguousarray(weights.T)
    theirs = [onnx_node("MatMulInteger", a, {"b": b}, out) for _ in range(sets)]
    exact = []
    if not any("vnni" in each for each in clq.current_context().device.features):
        unsigned = {"b": b.view(np.uint8) ^ 128, "a_zero": np.uint8(0), "b_zero": np.uint8(128)}
        exact = [onnx_node("MatMulInteger", a, unsigned, out) for _ in range(sets)]
    for run in (ours[0], theirs[0], *exact[:1]):
        out[...] = 0
        run()
        np.testing.assert_array_equal(out[some], expected)

    codes = torch._make_per_tensor_quantized_tensor(torch.from_numpy(a), 1.0, 0)
    scale = float(np.abs(expected).max()) / 127

    def check(result: torch.Tensor) -> None:
        assert np.abs(result.dequantize().numpy()[some] - expected).max() <= scale

    in_torch = torch_linear(
        weights, sets, lambda packed: torch.ops.quantized.linear(codes, packed, scale, 128), check
    )
    peers = [rotating("ONNX Runtime", theirs), in_torch]
    others = [rotating("ONNX Runtime, 8 bits", exact)] if exact else []
    return Race(races.name_of((rows, depth, columns)), rotating("clquant", ours), peers, others)


def linear_race(rows: int, depth: int, columns: int) -> Race:
    x = races.random_floats((rows, depth))
    weights = races.random_codes((columns, depth)) >> 1
    some, sets = races.sampled(rows), copies_of(weights, rows)
    scales = np.ones((columns, 1), np.float32)
    layers = [clq.Linear.from_quantized(weights, scales) for _ in range(sets)]
    out = np.empty((rows, columns), np.float32)
    ours = [functools.partial(layer, x, out=out) for layer in layers]
    codes, row_scales = clq.reference.quantize_rows(x[some])
    expected = races.exact_product(codes, weights.T).astype(np.float32) * row_scales[:, None]
    np.testing.assert_array_equal(ours[0]()[some], expected)

    def check(result: Any) -> None:
        """Their one scale for all of x leaves about 1% of noise, and ours a little less."""
        races.check_close("peer", np.asarray(result)[some], expected, 0.03)

    constants = {"b": np.ascontiguousarray(weights.T), "scale": scales[:, 0]}
    theirs = [
        onnx_node("DynamicQuantizeMatMul", x, constants, out, "com.microsoft") for _ in range(sets)
    ]
    out[...] = 0
    theirs[0]()
    check(out)
    dynamic = functools.partial(torch.ops.quantized.linear_dynamic, torch.from_numpy(x))
    peers = [rotating("ONNX Runtime", theirs), torch_linear(weights, sets, dynamic, check)]
    return Race(races.name_of((rows, depth, columns)), rotating("clquant", ours), peers)


@functools.cache
def share_threads() -> None:
    onnxruntime.set_global_thread_pool_sizes(torch.get_num_threads(), 1)


def each_shape(race: Callable[..., Race], shapes: list[races.Shape]) -> Iterator[Race]:
    share_threads()
    return (race(*shape) for shape in shapes)


cpu_matmul = functools.partial(each_shape, matmul_race)
cpu_linear = functools.partial(each_shape, linear_race)
