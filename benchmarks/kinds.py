"""Whole models with `kinds="all"` on a CPU: the share quantized, the accuracy and the time.

Each layer is first checked against its reference, on the inputs that the model gives it. The peers
are torch's own quantization, torchao and optimum-quanto. The image models need a folder of photos,
and Whisper needs espeak-ng to speak its sentences. Mixtral is a small one with random weights.
"""

import argparse
import copy
import difflib
import io
import re
import subprocess
import warnings
import wave
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import clquant as clq
import numpy as np
import torch
import transformers as hf
from clquant.torch import (
    QuantizedConv,
    QuantizedEmbedding,
    QuantizedExperts,
    QuantizedLinear,
    quantize_model,
    summary,
)
from PIL import Image
from timing import Contender, limit_pocl_threads, median_seconds
from torch import nn

CHECKED_ROWS = 24
CALIBRATION = 8  # crops, which are not among those that are measured
SENTENCES = [
    "The quick brown fox jumps over the lazy dog near the river.",
    "Please remember to close the windows before you leave the house.",
    "Small numbers can describe the weights of a large network.",
    "She walked to the station and bought a ticket for the morning train.",
]
Batch = dict[str, torch.Tensor]


def photos(folder: Path, count: int) -> list[Batch]:
    """Crops at random, the same in each run."""
    paths = sorted(each for each in folder.iterdir() if each.suffix in (".png", ".jpg"))
    images = [image for each in paths if min((image := Image.open(each)).size) >= 300]
    images, random = [each for each in images if each.mode == "RGB"], np.random.default_rng(0)
    crops = []
    for index in range(count):
        image = images[index % len(images)]
        side = int(min(image.size) * random.uniform(0.6, 1))
        left, top = (random.integers(each - side + 1) for each in image.size)
        crop = image.resize((224, 224), box=(left, top, left + side, top + side))
        crops.append(torch.from_numpy(np.array(crop)).permute(2, 0, 1)[None].contiguous() / 255)
    return [{"pixel_values": each} for each in crops]


def speech(text: str) -> np.ndarray:
    sound = subprocess.check_output(["espeak-ng", "-v", "en-us", "-s", "150", "--stdout", text])
    with wave.open(io.BytesIO(sound)) as file:
        samples = np.frombuffer(file.readframes(-1), np.int16) / 32768
        count = len(samples) * 16000 // file.getframerate()
    return np.fft.irfft(np.fft.rfft(samples), count) * count / len(samples)


def load(name: str, options: argparse.Namespace) -> tuple[nn.Module, list[Batch]]:
    if name == "mixtral":
        torch.manual_seed(0)
        sizes = {"hidden_size": 512, "intermediate_size": 1792, "num_hidden_layers": 4}
        heads = {"num_attention_heads": 8, "num_key_value_heads": 2}
        model = hf.MixtralForCausalLM(hf.MixtralConfig(vocab_size=8000, **sizes, **heads))
        return model.eval(), [{"input_ids": each} for each in torch.randint(8000, (4, 1, 128))]
    if name == "whisper":
        processor = hf.WhisperProcessor.from_pretrained(path := "openai/whisper-tiny")
        processor.tokenizer.set_prefix_tokens("en", "transcribe")
        return hf.WhisperForConditionalGeneration.from_pretrained(path), [
            {
                **processor(audio=speech(each), sampling_rate=16000, return_tensors="pt"),
                "decoder_input_ids": torch.tensor([processor.tokenizer(f" {each}").input_ids[:-1]]),
            }
            for each in SENTENCES
        ]
    path = {"resnet": "microsoft/resnet-50", "vit": "google/vit-base-patch16-224"}[name]
    mean, spread = ([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    mean, spread = (torch.tensor(e if name == "resnet" else [0.5]) for e in (mean, spread))
    batches = photos(options.photos, options.count + CALIBRATION)
    for batch in batches:
        batch["pixel_values"].sub_(mean[:, None, None]).div_(spread[:, None, None])
    return hf.AutoModelForImageClassification.from_pretrained(path), batches


def by_reference(weight: torch.Tensor, bias: Any, rows: torch.Tensor) -> torch.Tensor:
    layer = clq.reference.Linear(weight.numpy(), None if bias is None else bias.numpy())
    return torch.from_numpy(layer(rows.numpy()))


def equals_reference(original: Any, x: torch.Tensor, y: torch.Tensor) -> bool:
    """For some rows, spread evenly. A convolution's are torch's own patches."""
    weight, bias = original
    x, y = x.flatten(0, -2), y.flatten(0, -2)
    rows = torch.linspace(0, len(x) - 1, CHECKED_ROWS).long()
    return torch.equal(y[rows], by_reference(weight, bias, x[rows]))


def patches(conv: Any, x: torch.Tensor) -> torch.Tensor:
    lead = 2 - len(conv.kernel_size)
    window = [(1,) * lead + each for each in (conv.kernel_size, conv.dilation)]
    window += [(0,) * lead + conv.padding, (1,) * lead + conv.stride]
    columns = nn.functional.unfold(x[:, :, None] if lead else x, *window)
    return columns.unflatten(1, (conv.in_channels, -1)).permute(0, 3, 2, 1).flatten(2)


def checks(original: Any, module: nn.Module) -> Iterator[tuple[nn.Module, Callable[..., bool]]]:
    """Each layer, with what says whether a call's result is its reference's."""
    if isinstance(module, QuantizedConv):
        floats = original.weight.movedim(1, -1).flatten(1), original.bias
        yield module, lambda x, y: equals_reference(floats, patches(original, x), y.flatten(2).mT)
    elif isinstance(module, QuantizedEmbedding):
        rounded = copy.deepcopy(original)
        rounded.weight[:] = torch.from_numpy(
            clq.reference.fake_quantize(original.weight.numpy(), "int8")
        )
        yield module, lambda x, y, **more: torch.equal(y, rounded(x, **more))
    elif isinstance(module, QuantizedExperts):
        for stack in ("gate_up", "down"):
            weights = getattr(original, f"{stack}_proj")
            for layer, each in zip(getattr(module, stack), weights, strict=True):
                yield layer, lambda x, y, each=each: equals_reference((each, None), x, y)
    elif isinstance(module, QuantizedLinear):
        yield module, lambda x, y: equals_reference((original.weight, original.bias), x, y)


def check_layers(model: nn.Module, quantized: nn.Module, batch: Batch) -> None:
    verdicts: dict[nn.Module, bool | None] = {}
    hooks = []
    for name, original in model.named_modules():
        for layer, check in checks(original, quantized.get_submodule(name)):

            def hook(layer: nn.Module, args: Any, more: Any, y: Any, check: Any = check) -> None:
                verdicts[layer] = verdicts[layer] is not False and check(*args, y, **more)

            verdicts[layer] = None
            hooks.append(layer.register_forward_hook(hook, with_kwargs=True))
    quantized(**batch)
    for layer, verdict in verdicts.items():
        if verdict is None and isinstance(layer, QuantizedLinear):  # an expert that had no token
            layer(torch.randn(CHECKED_ROWS, layer.in_features))
    for each in hooks:
        each.remove()
    found = list(verdicts.values())
    print(f"{found.count(True)} of {len(found)} layers equal their reference", end=", ")
    print(f"{found.count(False)} differ and {found.count(None)} were not reached")
    if False in found:
        raise SystemExit(1)


def static_resnet(model: Any, batches: list[Batch]) -> nn.Module:
    """torch's static int8, which fuses each norm and activation and keeps codes between layers."""
    from torch.ao.quantization import get_default_qconfig_mapping, quantize_fx

    model, inputs = copy.deepcopy(model), [each["pixel_values"] for each in batches]
    stem, stages = model.resnet.embedder, model.resnet.encoder.stages
    body = nn.Sequential(stem.embedder, stem.pooler, *stages, model.resnet.pooler, model.classifier)
    body = quantize_fx.prepare_fx(body.eval(), get_default_qconfig_mapping("x86"), inputs[:1])
    for each in inputs:
        body(each)
    body = quantize_fx.convert_fx(body)
    return lambda pixel_values: hf.modeling_outputs.ImageClassifierOutput(logits=body(pixel_values))


def contenders(name: str, model: nn.Module, batches: list[Batch]) -> Iterator[tuple[str, Any]]:
    from optimum import quanto
    from torchao import quantization as ao

    yield "float32", model
    yield "clquant W8A8", quantize_model(model, kinds="all")
    if name == "resnet":
        options = {"calibration": batches[-CALIBRATION:], "progress": False}
        yield (
            "clquant W8A8, smoothed",
            quantize_model(model, kinds="all", smoothing_alpha=0.5, **options),
        )
        yield "torch, static int8", static_resnet(model, batches[-CALIBRATION:])
    else:
        yield "torch, dynamic int8", torch.ao.quantization.quantize_dynamic(model, {nn.Linear})
        # Its W8A8 calls torch._int_mm, which takes seconds for a model on a CPU without VNNI.
        ao.quantize_(peer := copy.deepcopy(model), ao.Int8WeightOnlyConfig())
        yield "torchao W8", peer
    quanto.quantize(peer := copy.deepcopy(model), weights=quanto.qint8)
    quanto.freeze(peer)
    yield "quanto W8", peer


def word_errors(model: Any, batches: list[Batch]) -> str:
    tokenizer, wrong, total = hf.AutoTokenizer.from_pretrained("openai/whisper-tiny"), 0, 0
    for batch, text in zip(batches, SENTENCES, strict=True):
        tokens = model.generate(batch["input_features"], language="en", max_new_tokens=30)
        both = text, tokenizer.decode(tokens[0], skip_special_tokens=True)
        said, heard = (re.findall(r"\w+", each.lower()) for each in both)
        edits = difflib.SequenceMatcher(None, said, heard).get_opcodes()
        wrong += sum(max(b - a, d - c) for kind, a, b, c, d in edits if kind != "equal")
        total += len(said)
    return f", {wrong} of {total} words wrong"


def print_accuracy(name: str, models: dict[str, Any], batches: list[Batch]) -> None:
    exact = None
    for title, model in models.items():
        logits = torch.cat([model(**each).logits.flatten(0, -2) for each in batches])
        found = logits.log_softmax(-1)
        exact = found if exact is None else exact
        divergence = (exact.exp() * (exact - found)).sum(-1).mean()
        same = (found.argmax(-1) == exact.argmax(-1)).float().mean()
        words = word_errors(model, batches) if name == "whisper" else ""
        print(f"{title:22} KL {divergence:.4f}, the same top choice in {same:.1%}{words}")


def print_times(models: dict[str, Any], batch: Batch) -> None:
    layouts = {"": batch}
    if "pixel_values" in batch and hasattr(models["float32"], "resnet"):
        last = batch["pixel_values"].to(memory_format=torch.channels_last)
        layouts[", channels last"] = {"pixel_values": last}
    runs = [
        Contender(title + layout, lambda model=model, given=given: model(**given))
        for title, model in models.items()
        for layout, given in layouts.items()
    ]
    for each in runs:
        each.start()
    for each, seconds in zip(runs, median_seconds(runs, 5, 0, 0.03), strict=True):
        print(f"{each.name:38}{1000 * seconds:8.1f} ms")


@torch.no_grad()
def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", choices=["resnet", "vit", "whisper", "mixtral"])
    parser.add_argument("--photos", type=Path, help="a folder, such as scikit-image's data")
    parser.add_argument("--count", type=int, default=40, help="of crops of the photos")
    parser.add_argument("--only", choices=["accuracy", "time"])
    parser.add_argument("--threads", type=int, default=1)
    options = parser.parse_args()
    limit_pocl_threads(options.threads)
    torch.set_num_threads(options.threads)
    if options.model in ("resnet", "vit") and not options.photos:
        parser.error("an image model needs --photos")
    warnings.filterwarnings("ignore", module="torch|optimum")
    warnings.filterwarnings("ignore", "torch.ao")
    hf.logging.set_verbosity_error()
    model, batches = load(options.model, options)
    model.requires_grad_(False)
    models = dict(contenders(options.model, model, batches))
    print(repr(summary(models["clquant W8A8"])).splitlines()[-1])
    if options.only != "time":
        check_layers(model, models["clquant W8A8"], batches[0])
        print_accuracy(options.model, models, batches[: options.count])
    if options.only != "accuracy":
        print_times(models, batches[0])


if __name__ == "__main__":
    main()
