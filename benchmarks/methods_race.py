"""Races GPTQ and AWQ against llm-compressor's, on SmolLM2-135M on the CPU. Install llmcompressor.

Both get the same float32 model, calibration text and format, which is asymmetric 4-bit weights in
groups of 64, and otherwise their defaults. The text is that of examples/smollm2_methods.py.
"""

import sys
import time
from collections.abc import Callable
from pathlib import Path

import clquant as clq
import llmcompressor
import torch
from clquant.torch import quantize_model
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from llmcompressor.modifiers.gptq import GPTQModifier
from llmcompressor.modifiers.quantization import QuantizationModifier
from llmcompressor.modifiers.transform.awq import AWQModifier
from llmcompressor.pipelines.cache import IntermediatesCache
from torch import nn
from transformers import AutoTokenizer

sys.path.append(str(Path(__file__).parents[1] / "examples"))
from smollm2_methods import MODEL, W4A16, load_model, parser_for, perplexity, texts

Batches = list[torch.Tensor]


def ours(model: nn.Module, batches: Batches, method: str, **more: bool) -> None:
    options = {"method": method, "calibration": batches, **W4A16, **more}
    quantize_model(model, inplace=True, skip=["lm_head"], **options)


def theirs(model: nn.Module, batches: Batches, method: str) -> None:
    weights = QuantizationArgs(
        num_bits=4, symmetric=False, strategy="group", group_size=W4A16["group_size"]
    )
    groups = {"all": QuantizationScheme(targets=["Linear"], weights=weights)}
    scheme = {"config_groups": groups, "ignore": ["lm_head"]}
    is_gptq = method == "gptq"
    recipe = (
        [GPTQModifier(**scheme)] if is_gptq else [AWQModifier(), QuantizationModifier(**scheme)]
    )
    loader = torch.utils.data.DataLoader([{"input_ids": each[0]} for each in batches])
    tokenizer = AutoTokenizer.from_pretrained(MODEL)
    llmcompressor.oneshot(model=model, processor=tokenizer, dataset=loader, recipe=recipe)


CONTENDERS: dict[str, Callable[[nn.Module, Batches], None]] = {
    "GPTQ, llm-compressor": lambda model, batches: theirs(model, batches, "gptq"),
    "GPTQ, clquant": lambda model, batches: ours(model, batches, "gptq"),
    "AWQ, llm-compressor": lambda model, batches: theirs(model, batches, "awq"),
    "AWQ, clquant": lambda model, batches: ours(model, batches, "awq"),
    "AWQ, clquant, folded": lambda model, batches: ours(model, batches, "awq", fold_scales=True),
}


def main() -> None:
    parser = parser_for(__doc__)
    parser.add_argument("--blocks", type=int, help="keep only so many blocks, for a quick trial")
    options = parser.parse_args()
    windows, batches = texts(options)
    llmcompressor.logger.remove()
    # Its AWQ pins memory, which fails without a GPU and would serve nothing here.
    IntermediatesCache.pin_memory = lambda *_: None
    print(f"{clq.current_context().device.name}, {torch.get_num_threads()} threads in torch")
    print(f"llm-compressor {llmcompressor.__version__}")
    print(f"{'':24}{'perplexity':>12}{'seconds':>10}{'CPU seconds':>13}", flush=True)
    for title, quantize in CONTENDERS.items():
        model = load_model()
        del model.model.layers[options.blocks or len(model.model.layers) :]
        wall, cpu = time.perf_counter(), time.process_time()
        quantize(model, batches)
        wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
        print(f"{title:24}{perplexity(model, windows):12.3f}{wall:10.0f}{cpu:13.0f}", flush=True)


if __name__ == "__main__":
    main()
