"""Times quantized Llama models against bfloat16 on a CUDA device, each run the same way.

By default it takes four blocks of Llama-8B's shape, and checks each layer against the reference
first. With --whole it takes transformers' Llama of 8B parameters, and torchao's recipes too if that
is installed. Weights are random.
"""

import argparse
import copy
import functools
import gc
import importlib.util
import time
from collections.abc import Callable
from typing import Any

import clquant as clq
import numpy as np
import torch
from clquant.torch import QuantizedLinear, quantize_model
from timing import Contender, median_seconds
from torch import nn
from torch.nn import functional

WIDTH, HIDDEN, HEADS, SHARED_HEADS = 4096, 14336, 32, 8
HEAD = WIDTH // HEADS
RECIPES: dict[str, dict[str, Any]] = {
    "W8A8": {},
    "W4A8": {"weights": "int4", "group_size": 128},
    "W4A16": {"weights": "int4", "group_size": 128, "inputs": "float"},
}
Run = Callable[[], torch.Tensor]


class Block(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        linear = functools.partial(nn.Linear, bias=False)
        self.attention_norm, self.mlp_norm = nn.RMSNorm(WIDTH), nn.RMSNorm(WIDTH)
        self.q, self.o = linear(WIDTH, WIDTH), linear(WIDTH, WIDTH)
        self.k, self.v = linear(WIDTH, SHARED_HEADS * HEAD), linear(WIDTH, SHARED_HEADS * HEAD)
        self.gate, self.up = linear(WIDTH, HIDDEN), linear(WIDTH, HIDDEN)
        self.down = linear(HIDDEN, WIDTH)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        h = self.attention_norm(x)
        q, k, v = (f(h).unflatten(-1, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v))
        mixed = functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=True)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        h = self.mlp_norm(x)
        result: torch.Tensor = x + self.down(functional.silu(self.gate(h)) * self.up(h))
        return result


def floats(tensor: torch.Tensor) -> np.ndarray:
    return tensor.float().cpu().numpy()


def check_layer(
    weight: torch.Tensor, options: dict[str, Any], _: nn.Module, inputs: Any, result: torch.Tensor
) -> None:
    """Some rows and outputs, against the reference of the float weight."""
    x, outputs = floats(inputs[0][0, ::293]), slice(None, None, len(weight) // 16 - 1)
    reference = clq.reference.Linear(floats(weight[outputs]), **options)
    expected, found = reference(x), floats(result[0, ::293, outputs])
    if reference.inputs == "int8":
        is_right = np.array_equal(found, floats(torch.from_numpy(expected).bfloat16()))
    else:  # half a step of bfloat16, and float32's rounding in sums of this size
        is_right = np.allclose(found, expected, 2**-8, 1e-4 * np.abs(expected).max())
    if not is_right:
        raise SystemExit(f"a layer of shape {list(weight.shape)} with {options} is wrong")


def check_layers(model: nn.Module, quantized: nn.Module, options: Any, x: torch.Tensor) -> None:
    hooks = [
        each.register_forward_hook(
            functools.partial(check_layer, model.get_parameter(f"{name}.weight"), options)
        )
        for name, each in quantized.named_modules()
        if isinstance(each, QuantizedLinear)
    ]
    quantized(x)
    for hook in hooks:
        hook.remove()


def eager(model: nn.Module, x: torch.Tensor) -> Run:
    return functools.partial(model, x)


def compiled(model: nn.Module, x: torch.Tensor) -> Run:
    return functools.partial(torch.compile(model, fullgraph=True, dynamic=False), x)


def as_graph(model: nn.Module, x: torch.Tensor) -> Run:
    graph = torch.cuda.CUDAGraph()
    model(x)
    with torch.cuda.graph(graph):
        result: torch.Tensor = model(x)

    def replay() -> torch.Tensor:
        graph.replay()
        return result

    return replay


WAYS = {
    "2048 tokens, eager": (2048, eager),
    "2048 tokens, torch.compile": (2048, compiled),
    "1 token, CUDA graph": (1, as_graph),
    "1 token, eager": (1, eager),
}


def check_way(way: Callable[..., Run], run: Run, model: nn.Module, x: torch.Tensor) -> None:
    """torch.compile rounds the other operators differently, which moves some codes by a step."""
    found, expected = run().float(), model(x).float()
    error = float((found - expected).norm() / expected.norm())
    if not error <= (0.05 if way is compiled else 0):
        raise SystemExit(f"{way.__name__} is {error:.2g} from an eager run")


def four_blocks(rows: list[str]) -> None:
    with torch.device("cuda"):
        models: list[nn.Module] = [nn.Sequential(*(Block() for _ in range(4))).bfloat16()]
        inputs = {n: torch.randn(1, n, WIDTH, dtype=torch.bfloat16) for n in (1, 2048)}
    for options in RECIPES.values():
        models.append(quantize_model(models[0], **options))
        for x in inputs.values():
            check_layers(models[0], models[-1], options, x)
    print(f"{'four blocks':28}{'bfloat16':>10}" + "".join(f"{name:>18}" for name in RECIPES))
    for title in rows:
        tokens, way = WAYS[title]
        runs = [way(model, inputs[tokens]) for model in models]
        for model, run in zip(models[1:], runs[1:], strict=True):
            check_way(way, run, model, inputs[tokens])
        contenders = [Contender(title, run, torch.cuda.synchronize) for run in runs]
        # Without a pause, each would inherit the clocks that the one before had pulled down.
        peer, *ours = median_seconds(contenders, 5, 0.1, 0.1 if tokens > 1 else 0)
        cells = "".join(f"{each * 1e3:9.3f} ms {peer / each:4.2f}x" for each in ours)
        print(f"{title:28}{peer * 1e3:7.3f} ms{cells}", flush=True)


def llama() -> Any:
    transformers: Any = importlib.import_module("transformers")
    config = transformers.LlamaConfig(
        vocab_size=128256,
        hidden_size=WIDTH,
        intermediate_size=HIDDEN,
        num_hidden_layers=32,
        num_attention_heads=HEADS,
        num_key_value_heads=SHARED_HEADS,
    )
    with torch.device("cuda"):
        return transformers.AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16).eval()


def quantizers() -> dict[str, Callable[[nn.Module], object]]:
    """Each works in place, and leaves the head in float."""
    found: dict[str, Callable[[nn.Module], object]] = {"bfloat16": lambda _: None}
    for name, options in RECIPES.items():
        found[f"clquant {name}"] = functools.partial(quantize_model, inplace=True, **options)
    if importlib.util.find_spec("torchao"):
        ao: Any = importlib.import_module("torchao.quantization")
        configs = {
            "W4A16": ao.Int4WeightOnlyConfig(128, int4_packing_format="tile_packed_to_4d"),
            "W8A8": ao.Int8DynamicActivationInt8WeightConfig(),
        }
        for name, config in configs.items():
            found[f"torchao {name}"] = functools.partial(ao.quantize_, config=config)
    return found


def settled_memory() -> int:
    gc.collect()
    torch.cuda.synchronize()
    return torch.cuda.memory_allocated()


def tokens_a_second(model: Any, count: int = 24, runs: int = 3) -> list[float]:
    """Greedy decoding of one sequence, after a prompt of 32 tokens. The slowest run comes first."""
    prompt, rates = torch.randint(1000, (1, 32), device="cuda"), []
    for length in (2, *[count] * runs):  # the first warms it
        began = time.perf_counter()
        model.generate(prompt, min_new_tokens=length, max_new_tokens=length, pad_token_id=0).cpu()
        rates.append(length / (time.perf_counter() - began))
    return sorted(rates[1:])


def whole_model() -> None:
    original = llama()
    linears = [each for each in original.model.modules() if isinstance(each, nn.Linear)]
    float_bytes = sum(each.weight.nbytes for each in linears)
    tokens_a_second(original, runs=1)  # attention makes a plan for each length, which all then use
    print(f"{'Llama 8B':16}{'to quantize':>14}{'linear layers':>24}{'generate':>20}")
    for name, quantize in quantizers().items():
        model = copy.deepcopy(original)
        before, began = settled_memory(), time.perf_counter()
        quantize(model.model)
        torch.cuda.synchronize()
        seconds = time.perf_counter() - began
        held = float_bytes + settled_memory() - before
        slowest, median, fastest = tokens_a_second(model)
        print(
            f"{name:16}{seconds:12.1f} s{held / 1e9:13.2f} GB {held / float_bytes:6.3f}x"
            f"{median:11.1f} tokens/s ({slowest:.0f} to {fastest:.0f})",
            flush=True,
        )
        del model


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--whole", action="store_true", help="the model of 8B parameters")
    parser.add_argument("--only", default="", help="the rows whose titles have this text")
    arguments = parser.parse_args()
    print(f"{torch.cuda.get_device_name()}, torch {torch.__version__}")
    torch.manual_seed(0)
    with torch.no_grad():
        if arguments.whole:
            whole_model()
        else:
            four_blocks([title for title in WAYS if arguments.only in title])


if __name__ == "__main__":
    main()
