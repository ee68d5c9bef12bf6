"""Linear in MXFP4 and NVFP4, against torchao's emulation of them and against bfloat16."""

import copy
import functools
from collections.abc import Callable, Iterator
from typing import Any

import torch
from clquant.torch import quantize_model
from timing import Contender
from torch.nn.functional import linear
from torchao.prototype.mx_formats.mx_tensor import MXTensor
from torchao.prototype.mx_formats.nvfp4_tensor import NVFP4Tensor, per_tensor_amax_to_scale

from parts import races
from parts.races import Race, Shape

FORMATS = ("mxfp4", "nvfp4")
MOST_SETS = 12


def encoded(format: str, x: torch.Tensor, amax: torch.Tensor | None = None) -> Any:
    if format == "mxfp4":
        return MXTensor.to_mx(x, torch.float4_e2m1fn_x2)
    scale = per_tensor_amax_to_scale(x.abs().max() if amax is None else amax)
    return NVFP4Tensor.to_nvfp4(x, per_tensor_scale=scale)


def first_rows(format: str | None, x: torch.Tensor, count: int) -> torch.Tensor:
    """As torchao decodes them on the CPU. Its NVFP4 rounds some ties the other way on a GPU."""
    rows, amax = x[:count].cpu().float(), x.abs().max().cpu()
    return encoded(format, rows, amax).dequantize(torch.float32) if format else rows


def emulated(format: str, x: torch.Tensor, weight: Any) -> torch.Tensor:
    """The steps of torchao's emulated product, which decodes both sides to x's type."""
    return linear(encoded(format, x).dequantize(x.dtype), weight.dequantize(x.dtype))


def quantized(weight: torch.Tensor, **options: str) -> torch.nn.Module:
    layer = torch.nn.Linear(weight.shape[1], len(weight), bias=False, device="meta")
    layer.weight = torch.nn.Parameter(weight)
    return quantize_model(layer, **options)


def by_layer(shapes: list[Shape], usual: list[Shape]) -> dict[tuple[int, int], list[int]]:
    chosen = usual if shapes == races.SHAPES else shapes
    return {each[1:]: [own[0] for own in chosen if own[1:] == each[1:]] for each in chosen}


def check(name: str, result: torch.Tensor, rows: torch.Tensor, columns: torch.Tensor) -> None:
    """The result is rounded to bfloat16."""
    corner = result[: len(rows), : len(columns)].float().cpu()
    races.check_close(name, corner, linear(rows, columns), 2**-8)


def copies(value: Any, size: int) -> list[Any]:
    return [copy.deepcopy(value) for _ in range(min(races.sets_for(size), MOST_SETS))]


def graph_of(name: str, runs: list[Callable[..., object]], x: torch.Tensor) -> Contender:
    from parts.gpu_products import replayed  # which needs CUDA's libraries

    return replayed(name, [functools.partial(run, x) for run in runs])


def gpu_races(depth: int, columns: int, counts: list[int], inputs: str | None) -> Iterator[Race]:
    weight = torch.randn(columns, depth, device="cuda", dtype=torch.bfloat16)
    plain = [functools.partial(linear, weight=each) for each in copies(weight, weight.nbytes)]
    for format in FORMATS:
        layers = copies(
            quantized(weight, weights=format, inputs=inputs or format), weight.nbytes // 4
        )
        codes = [] if inputs else [encoded(format, weight) for _ in layers]
        for rows in counts:
            name = f"{format}: {races.name_of((rows, depth, columns))}"
            x = torch.randn(rows, depth, device="cuda", dtype=torch.bfloat16)
            ours, bfloat16 = graph_of("clquant", layers, x), graph_of("torch bfloat16", plain, x)
            expected = (
                first_rows(None if inputs else format, x, 16),
                first_rows(format, weight, 256),
            )
            check(name, layers[0](x), *expected)
            if inputs:
                yield Race(name, ours, [bfloat16])
                continue
            torch.compiler.reset()
            compiled = torch.compile(emulated, dynamic=False, fullgraph=True)
            theirs = [functools.partial(compiled, format, weight=each) for each in codes]
            yield Race(name, ours, [graph_of("torchao, compiled", theirs, x)], [bfloat16])


def gpu_format_layers(shapes: list[Shape]) -> Iterator[Race]:
    usual = [(rows, *layer) for layer in races.LLAMA for rows in (512, 2048)]
    for layer, counts in by_layer(shapes, usual).items():
        yield from gpu_races(*layer, counts, None)


def gpu_format_weights(shapes: list[Shape]) -> Iterator[Race]:
    for layer, counts in by_layer(shapes, [(1, *layer) for layer in races.LLAMA]).items():
        yield from gpu_races(*layer, counts, "float")


def cpu_format_layers(shapes: list[Shape]) -> Iterator[Race]:
    """The peer is the faster of its layers in bfloat16 and in float32."""
    usual = [(rows, *layer) for layer in [(576, 1536), (4096, 4096)] for rows in (1, 128, 1024)]
    for (depth, columns), counts in by_layer(shapes, usual).items():
        weight = torch.randn(columns, depth, dtype=torch.bfloat16)
        layer, codes = quantized(weight, weights="mxfp4", inputs="mxfp4"), encoded("mxfp4", weight)
        for rows in counts:
            name = f"mxfp4: {races.name_of((rows, depth, columns))}"
            x = torch.randn(rows, depth, dtype=torch.bfloat16)
            check(name, layer(x), first_rows("mxfp4", x, 16), first_rows("mxfp4", weight, 256))
            peers = [
                Contender(f"torchao {kind}", functools.partial(emulated, "mxfp4", each, codes))
                for kind, each in (("bfloat16", x), ("float32", x.float()))
            ]
            ours = Contender("clquant", functools.partial(layer, x))
            plain = Contender("torch float32", functools.partial(linear, x.float(), weight.float()))
            yield Race(name, ours, peers, [plain], is_long=True)
