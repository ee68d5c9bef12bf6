"""matmul and Linear against cuBLASLt and torch, with operands on the card and calls planned."""

import functools
from collections.abc import Callable, Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from typing import Any

import clquant as clq
import cublaslt
import ml_dtypes
import numpy as np
import torch
from clquant import _core
from clquant._runtime._launching import cuda_context
from numpy.typing import NDArray
from timing import Contender, fastest

from parts import races
from parts.races import Race, Shape, rotating
from parts.streaming import device_copy

FEW_ROWS, STREAMED_WEIGHTS, GROUP_SIZE = 16, 50_000_000, 128

# With so short a K, storing the results takes as long as multiplying.
SHALLOW = [(3000, 2048, 11008), (6144, 1536, 8960), (512, 2048, 8192), (256, 1536, 1536)]
LLAMA_BLOCK = [(4096, 4096)] * 2 + [(4096, 1024)] * 2 + [(4096, 14336)] * 2 + [(14336, 4096)]
BLOCK_ROWS = 2048
# Autotuning takes many seconds for each.
COMPILED = [(rows, *layer) for layer in races.LLAMA for rows in (512, 4096)]


def replayed(
    name: str, runs: Sequence[Callable[[], object]], stream: torch.cuda.Stream | None = None
) -> Contender:
    """As a CUDA graph, which leaves out the host's time. `stream` is the one that the runs use, if
    they do not follow torch's."""
    runs = list(runs) * -(-4 // len(runs))
    graph = torch.cuda.CUDAGraph()
    torch.cuda.synchronize()
    with torch.cuda.stream(stream or side_stream()):
        runs[0]()
        graph.capture_begin()  # torch.cuda.graph would empty the allocator's cache each time
        for run in runs:
            run()
        graph.capture_end()
    torch.cuda.synchronize()
    # The graph does not keep its tensors alive.
    return Contender(name, lambda kept=runs: graph.replay(), torch.cuda.synchronize, len(runs))


@functools.cache
def side_stream() -> torch.cuda.Stream:
    return torch.cuda.Stream()


def as_graph(plans: list[clq.Plan]) -> Contender:
    """For plans of a "cuda" context."""
    stream = torch.cuda.ExternalStream(_core.own_stream(plans[0].context._handle))
    return replayed("clquant", [plan.run for plan in plans], stream)


def on_card(values: NDArray[Any]) -> torch.Tensor:
    return torch.from_numpy(np.ascontiguousarray(values)).cuda()


def one_after_another(*runs: Callable[[], object]) -> Callable[[], object]:
    return lambda: [run() for run in runs]


def planned(plans: list[clq.Plan], some: slice) -> tuple[Contender, NDArray[Any]]:
    """A graph under the CUDA launcher, or else call by call. Gives some rows of the result too."""
    context, runs = plans[0].context, [plan.run for plan in plans]
    is_cuda = context.launcher == "cuda"
    ours = as_graph(plans) if is_cuda else rotating("clquant", runs, context.finish)
    return ours, plans[-1].run()[some].numpy()


def our_matmul(
    a: NDArray[np.int8], weights: NDArray[np.int8], sets: int, expected: NDArray[np.int32]
) -> list[Contender]:
    left, b = clq.to_device(a), clq.to_device(weights).T
    plans = [clq.configure(clq.matmul, deepcopy(left), clq.pack(b)) for _ in range(sets)]
    ours, result = planned(plans, races.sampled(len(a)))
    np.testing.assert_array_equal(result, expected)
    out = np.empty((len(a), len(weights)), np.int32)
    return [
        ours,
        Contender("with transfers", functools.partial(clq.matmul, a, clq.pack(b), out=out)),
    ]


def cublaslt_matmul(
    a: NDArray[np.int8], weights: NDArray[np.int8], sets: int, expected: NDArray[np.int32]
) -> Contender:
    """Its fastest algorithm.

    It needs K and N padded. Only the padding of a is timed, which clquant does too.
    """
    pad, columns = torch.nn.functional.pad, len(weights)
    left = pad(on_card(a), (0, -a.shape[1] % 16))
    right = pad(on_card(weights), (0, -a.shape[1] % 16, 0, -columns % 16))
    out = left.new_empty((len(left), len(right)), dtype=torch.int32)
    copies = [(left.clone(), right.clone().T, out.clone()) for _ in range(sets)]
    algorithms = list(zip(*(cublaslt.algorithms(*each) for each in copies), strict=True))
    if a.shape[1] % 16:
        paddings = [
            functools.partial(each[0][:, : a.shape[1]].copy_, on_card(a)) for each in copies
        ]
        algorithms = [tuple(map(one_after_another, paddings, runs)) for runs in algorithms]
    winner = fastest([replayed("cuBLASLt as a graph", runs) for runs in algorithms])
    copies[0][2].zero_()
    winner.start()
    rows = torch.from_numpy(np.arange(len(a))[races.sampled(len(a))].copy())
    np.testing.assert_array_equal(copies[0][2][rows, :columns].cpu(), expected)
    return winner


def operands_for(shape: Shape) -> tuple[NDArray[np.int8], NDArray[np.int8], NDArray[np.int32]]:
    """a, the weights, and some rows of their product."""
    rows, depth, columns = shape
    a, weights = races.random_codes((rows, depth)), races.random_codes((columns, depth))
    return a, weights, races.exact_product(a[races.sampled(rows)], weights.T)


def gpu_matmul(shapes: list[Shape]) -> Iterator[Race]:
    if shapes == races.SHAPES:
        shapes = shapes + SHALLOW
    for shape in (shape for shape in shapes if shape[0] > FEW_ROWS):
        a, weights, expected = operands_for(shape)
        sets = races.sets_for(a.size + weights.size + 4 * len(a) * len(weights))
        with cuda_context(0):
            ours, _ = our_matmul(a, weights, sets, expected)
        by_calls, from_host = our_matmul(a, weights, sets, expected)
        others = [replace(by_calls, name="OpenCL, call by call"), from_host]
        yield Race(
            races.name_of(shape), ours, [cublaslt_matmul(a, weights, sets, expected)], others
        )


def streamed(shapes: list[Shape]) -> list[Shape]:
    return [(m, k, n) for m, k, n in shapes if m <= FEW_ROWS and k * n >= STREAMED_WEIGHTS]


def gpu_few_rows(shapes: list[Shape]) -> Iterator[Race]:
    """The peer is the time in which a large copy moves as many bytes as the weights have."""
    copy, copied = device_copy()
    for shape in streamed(shapes):
        a, weights, expected = operands_for(shape)
        sets = races.sets_for(weights.size)
        ours, from_host = our_matmul(a, weights, sets, expected)
        others = [cublaslt_matmul(a, weights, sets, expected), from_host]
        peer = replace(copy, calls=copied / weights.size)
        yield Race(races.name_of(shape), ours, [peer], others)


def w8a8(x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor) -> torch.Tensor:
    row_scales = x.float().abs().amax(1, keepdim=True) / 127
    steps = (x.float() / row_scales).round().to(torch.int8)
    return (torch._int_mm(steps, codes.T) * (row_scales * scales)).half()


def layer_race(
    x: NDArray[Any], layers: list[clq.Linear], calls: dict[str, list[Callable[[], torch.Tensor]]]
) -> tuple[Contender, list[Contender], NDArray[Any]]:
    """Peers round in their own ways, and some do not quantize x, which leaves 1% of noise."""
    some = races.sampled(len(x))
    ours, result = planned([clq.configure(layer, x) for layer in layers], some)
    for name, runs in calls.items():
        races.check_close(name, runs[0]().float().cpu().numpy()[some], result, 0.02)
    return ours, [replayed(name, runs) for name, runs in calls.items()], result


def linear_race(shape: Shape, compiled: Callable[..., torch.Tensor] | None) -> Race:
    rows, depth, columns = shape
    x, codes = races.random_floats((rows, depth), np.float16), races.random_codes((columns, depth))
    scales = np.full(columns, 2.0**-12, np.float32)
    sets = range(races.sets_for(codes.size + x.nbytes))
    tensors = [[on_card(each) for each in (x, codes, scales)] for _ in sets]
    linear = torch.nn.functional.linear
    calls: dict[str, list[Callable[[], torch.Tensor]]] = {
        "torch float16": [
            functools.partial(linear, a, (b * c[:, None]).half()) for a, b, c in tensors
        ]
    }
    if compiled and torch.allclose(compiled(*tensors[0]), w8a8(*tensors[0]), 0.02, 0.1):
        calls["torch W8A8"] = [functools.partial(compiled, *each) for each in tensors]
    elif compiled:
        print(f"{races.name_of(shape)}: torch's compiled W8A8 differs from its eager one; left out")
    with cuda_context(0):
        layers = [clq.Linear.from_quantized(codes, scales) for _ in sets]
        ours, peers, result = layer_race(x, layers, calls)
    steps, row_scales = clq.reference.quantize_rows(x[races.sampled(rows)])
    stage = clq.Dequantize(scales, row_scale=row_scales, dtype=np.float16)
    np.testing.assert_array_equal(
        result, clq.reference.requantize(races.exact_product(steps, codes.T), stage)
    )
    from_host = Contender("with transfers", functools.partial(layers[0], x))
    return Race(races.name_of(shape), ours, peers, [from_host])


def block_race() -> Race:
    """The seven layers of a Llama-8B block, one after another, in bfloat16."""
    plans, runs, some = [], [], races.sampled(BLOCK_ROWS)
    for depth, columns in LLAMA_BLOCK:
        x = races.random_floats((BLOCK_ROWS, depth), ml_dtypes.bfloat16)
        codes, scale = races.random_codes((columns, depth)), np.float32(2.0**-12)
        with cuda_context(0):
            layer = clq.Linear.from_quantized(codes, np.full(columns, scale))
            plans.append(clq.configure(layer, x))
        a, weight = on_card(x.astype(np.float32)).bfloat16(), on_card(codes).bfloat16() * scale
        runs.append(functools.partial(torch.nn.functional.linear, a, weight))
        theirs = runs[-1]().float().cpu().numpy()[some]
        races.check_close("torch bfloat16", theirs, plans[-1].run()[some].numpy(), 0.02)
    ours, peer = as_graph(plans), replayed("torch bfloat16", runs)
    return Race(f"a block, {BLOCK_ROWS} rows", replace(ours, calls=1), [replace(peer, calls=1)])


def gpu_linear(shapes: list[Shape]) -> Iterator[Race]:
    compiled = torch.compile(w8a8, mode="max-autotune-no-cudagraphs", dynamic=False)
    if shapes != races.SHAPES:
        yield from (linear_race(shape, compiled) for shape in shapes if shape[0] > FEW_ROWS)
        return
    yield block_race()
    for layer in dict.fromkeys(LLAMA_BLOCK):
        for shape in ((rows, *layer) for rows in (17, 64, 128, 512, BLOCK_ROWS, 4096)):
            yield linear_race(shape, compiled if shape in COMPILED else None)


def torch_int4(
    x: torch.Tensor, codes: torch.Tensor, scales: torch.Tensor, sets: range
) -> list[Any]:
    """With the fastest of its tilings."""
    pairs = codes[:, ::2] << 4 | codes[:, 1::2]
    terms = torch.stack([scales.T, torch.zeros_like(scales.T)], -1).bfloat16()
    tilings = [
        [
            functools.partial(
                torch._weight_int4pack_mm,
                x,
                torch._convert_weight_to_int4pack(pairs, tiles),
                GROUP_SIZE,
                terms.clone(),
            )
            for _ in sets
        ]
        for tiles in (2, 4, 8)
    ]
    graphs = [replayed("", runs) for runs in tilings]
    return tilings[graphs.index(fastest(graphs))]


def gpu_four_bits(shapes: list[Shape]) -> Iterator[Race]:
    """W4A16 in bfloat16. The peer is torch's int4 kernel for one row, and its linear for more."""
    for rows, depth, columns in streamed(shapes):
        x = races.random_floats((rows, depth), ml_dtypes.bfloat16)
        codes = races.random_codes((columns, depth), np.uint8) >> 4
        scales = (
            races.random_codes((columns, depth // GROUP_SIZE), np.uint8) + np.float32(1)
        ) / 4096
        sets = range(races.sets_for(codes.size // 2))
        recipe = {"weights": "uint4", "inputs": "float", "group_size": GROUP_SIZE}
        layers = [clq.Linear.from_quantized(codes, scales, **recipe) for _ in sets]
        a, b, c = on_card(x.astype(np.float32)).bfloat16(), on_card(codes), on_card(scales)
        weight = (b.float() - 8) * c.repeat_interleave(GROUP_SIZE, 1)
        calls = {
            "torch int4": torch_int4(a, b, c, sets),
            "torch bfloat16": [
                functools.partial(torch.nn.functional.linear, a, weight.bfloat16()) for _ in sets
            ],
        }
        ours, peers, result = layer_race(x, layers, calls)
        exact = (a.double() @ weight.double().T).cpu().numpy()[races.sampled(rows)]
        races.check_close("clquant", result, exact, 2.0**-8)  # the rounding to bfloat16
        peer, other = peers if rows == 1 else peers[::-1]
        from_host = Contender("with transfers", functools.partial(layers[0], x))
        yield Race(races.name_of((rows, depth, columns)), ours, [peer], [other, from_host])
