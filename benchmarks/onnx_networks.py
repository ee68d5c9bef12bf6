"""Makes ResNet-50 and MobileNetV2 as .onnx files, quantized by ONNX Runtime's own tool.

Each network is written in both styles, with uint8 and int8 activations, and with int8 weights per
tensor and per channel. The layers are torchvision's. The weights are timm's trained ones, from the
Hugging Face hub, or with --seeded they are random, which needs no download. Files that exist stay.
"""

import argparse
import itertools
import logging
import os
import warnings
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnxruntime
from clquant.onnx import Model
from litert_models import varied_inputs
from onnxruntime import quantization

TRAINED = {"resnet50": "timm/resnet50.a1_in1k", "mobilenet_v2": "timm/mobilenetv2_100.ra_in1k"}
STYLES = {"qoperator": quantization.QuantFormat.QOperator, "qdq": quantization.QuantFormat.QDQ}
TYPES = {"uint8": quantization.QuantType.QUInt8, "int8": quantization.QuantType.QInt8}
FORMS = ["_".join(each) for each in itertools.product(STYLES, TYPES, ("tensor", "channel"))]
CALIBRATION_IMAGES = 4
MATCHES = ["onnxruntime", "onnxruntime_int8", "onnxruntime_avx2"]  # the last needs such a host


def images(count: int, seed: int = 0) -> np.ndarray:
    """[count, 3, 224, 224], with about the range of a normalized photograph."""
    image = SimpleNamespace(index=seed, shape=(1, 3, 224, 224), dtype=np.dtype(np.float32))
    return varied_inputs(image, count) / 8


def _session(path: Path, threads: int, entries: Mapping[str, str]) -> onnxruntime.InferenceSession:
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = threads
    settings.log_severity_level = 3
    for entry in entries.items():
        settings.add_session_config_entry(*entry)
    return onnxruntime.InferenceSession(path, settings, providers=["CPUExecutionProvider"])


def session_for(model: Model, path: Path, threads: int) -> onnxruntime.InferenceSession:
    """With the model's options, less the cure for saturated sums if this processor needs none.
    That cure would cost a session with VNNI over half of its speed."""
    entries = dict(model.runtime_options)
    careful = _session(path, threads, entries)
    entries.pop("session.x64quantprecision", None)
    usual, feeds = _session(path, threads, entries), {"images": images(2)}
    return usual if np.array_equal(usual.run(None, feeds), careful.run(None, feeds)) else careful


def export(network: str, path: Path, seeded: bool) -> None:
    import torch
    import torchvision

    torch.manual_seed(0)
    module = torchvision.models.get_model(network)
    examples = torch.from_numpy(images(CALIBRATION_IMAGES, seed=1))
    if seeded:  # with the statistics of real activations, or they would vanish or blow up
        for norm in module.modules():
            norm.momentum = None
        with torch.no_grad():
            module(examples)
    else:
        import timm

        trained = timm.create_model(f"hf-hub:{TRAINED[network]}", pretrained=True).state_dict()
        module.load_state_dict(dict(zip(module.state_dict(), trained.values(), strict=True)))
    names = {"input_names": ["images"], "output_names": ["logits"]}
    batches = {"images": {0: "batch"}, "logits": {0: "batch"}}
    with warnings.catch_warnings(action="ignore"):
        torch.onnx.export(
            module.eval(), (examples[:1],), path, **names, dynamic_axes=batches, dynamo=False
        )
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)


class Calibration(quantization.CalibrationDataReader):
    def __init__(self) -> None:
        self.left = iter(images(CALIBRATION_IMAGES, seed=1))

    def get_next(self) -> dict[str, np.ndarray] | None:
        return next(({"images": image[None]} for image in self.left), None)


def quantize(source: Path, form: str) -> None:
    import onnx

    style, dtype, scales = form.split("_")
    logging.disable(logging.WARNING)  # it advises against some of the forms
    quantization.quantize_static(
        onnx.load(source),  # with a path, processes would share a temporary file beside it
        source.with_stem(f"{source.stem}_{form}"),
        Calibration(),
        quant_format=STYLES[style],
        per_channel=scales == "channel",
        activation_type=TYPES[dtype],
    )


def make(options: argparse.Namespace) -> list[Path]:
    folder, networks, forms = options.folder, options.networks, options.forms
    folder.mkdir(parents=True, exist_ok=True)
    paths = {(each, form): folder / f"{each}_{form}.onnx" for each in networks for form in forms}
    wanted = [key for key, path in paths.items() if not path.exists()]
    sources = {network: folder / f"{network}.onnx" for network, _ in wanted}
    with ProcessPoolExecutor(options.processes, get_context("spawn")) as pool:
        lacking = [(each, path) for each, path in sources.items() if not path.exists()]
        for job in [pool.submit(export, *each, options.seeded) for each in lacking]:
            job.result()
        for job in [pool.submit(quantize, sources[each], form) for each, form in wanted]:
            job.result()
    return list(paths.values())


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("folder", type=Path)
    parser.add_argument("--networks", nargs="+", choices=list(TRAINED), default=list(TRAINED))
    parser.add_argument("--forms", nargs="+", choices=FORMS, default=FORMS)
    parser.add_argument("--seeded", action="store_true", help="random weights")
    parser.add_argument("--processes", type=int, default=len(os.sched_getaffinity(0)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    add_arguments(parser)
    print(*make(parser.parse_args()), sep="\n")


if __name__ == "__main__":
    main()
