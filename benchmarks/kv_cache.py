"""SmolLM2-135M with a quantized key-value cache, beside transformers' own with quanto and HQQ.

The text goes in a few tokens at a time, so that later ones attend to what the cache has kept.
"""

import argparse
from collections.abc import Callable
from pydoc_data.topics import topics
from typing import Any

import torch
import transformers as hf
from clquant.torch import quantized_cache
from timing import Contender, limit_pocl_threads, median_seconds

MODEL = "HuggingFaceTB/SmolLM2-135M"


def caches(model: Any) -> dict[str, Callable[[], Any]]:
    """All keep about 64 tokens in float on average, and have groups of 64."""
    config = model.config
    return {
        "float32": lambda: hf.DynamicCache(config=config),
        "clquant int8": lambda: quantized_cache(model, "int8"),
        "clquant int4": lambda: quantized_cache(model, "int4"),
        "HQQ, 4 bits": lambda: hf.QuantizedCache("hqq", config, nbits=4, axis_key=0, axis_value=1),
        "quanto, 4 bits": lambda: hf.QuantizedCache("quanto", config, nbits=4),
        "clquant int2": lambda: quantized_cache(model, "int2"),
        "HQQ, 2 bits": lambda: hf.QuantizedCache("hqq", config, nbits=2, axis_key=0, axis_value=1),
    }


def perplexity(model: Any, cache: Any, tokens: torch.Tensor, step: int) -> float:
    parts = tokens[:, :-1].split(step, 1)
    logits = torch.cat([model(each, past_key_values=cache).logits[0] for each in parts])
    return torch.nn.functional.cross_entropy(logits, tokens[0, 1:]).exp().item()


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--tokens", type=int, default=1024)
    parser.add_argument("--step", type=int, default=64, help="the tokens in each call")
    parser.add_argument("--only", choices=["accuracy", "time"])
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    limit_pocl_threads(options.threads)
    torch.set_num_threads(options.threads)
    model = hf.AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
    text = "\n".join(topics[name] for name in sorted(topics))
    tokens = hf.AutoTokenizer.from_pretrained(MODEL)(text, verbose=False, return_tensors="pt")
    tokens = tokens.input_ids[:, : options.tokens + 1]
    if options.only != "time":
        for name, make in caches(model).items():
            print(f"{name:16} perplexity {perplexity(model, make(), tokens, options.step):.2f}")
    if options.only != "accuracy":
        full, runs = model.model(tokens[:, :-1]).to_tuple()[1], []
        for name, make in caches(model).items():
            cache = make()
            for index, layer in enumerate(full.layers):
                cache.update(layer.keys, layer.values, index)
            if name.startswith("clquant"):
                print(f"{name:16} {sum(each.nbytes for each in cache.layers):,} bytes")
            runs.append(Contender(name, lambda c=cache: model(tokens[:, -1:], past_key_values=c)))
        for each, seconds in zip(runs, median_seconds(runs, 5, 0.2, 0.03), strict=True):
            print(f"{each.name:16} {1000 * seconds:.1f} ms a token")


if __name__ == "__main__":
    main()
