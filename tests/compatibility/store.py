"""Writes the installed release's signatures and a file of each kind into a folder of tests/stored.

Usage: python -m tests.compatibility.store FOLDER
"""

import functools
import importlib
import json
import lzma
import os
import pickle
import subprocess
import sys
import tempfile
from pathlib import Path

import clquant as clq
import numpy as np
import torch
from clquant.torch import (
    layer_effects,
    layer_errors,
    layer_overflows,
    quantize_model,
    save,
    summary,
)

from tests.compatibility import samples, surface, torch_samples
from tests.support import RELEASES, stand_in_driver


def store_surface(folder):
    names = {f"clquant{suffix}": surface.names_of(suffix) for suffix in surface.MODULES}
    names["commands"] = {command: surface.flags_of(command) for command in surface.COMMANDS}
    groups = (
        f"{json.dumps(module)}: {{\n"
        + ",\n".join(f" {json.dumps(name)}: {json.dumps(each)}" for name, each in group.items())
        + "\n}"
        for module, group in names.items()
    )
    (folder / "signatures.json").write_text("{\n" + ",\n".join(groups) + "\n}\n")


def named_pickles():
    """Functions, methods and classes pickle as the names of the modules that define them."""
    pickles = {}
    for suffix in surface.MODULES:
        module = importlib.import_module(f"clquant{suffix}")
        for name in surface.names_of(suffix):
            value = functools.reduce(
                lambda on, part: getattr(on, part, None), name.split("."), module
            )
            if callable(value) and "__" not in name:
                pickles[f"{module.__name__}:{name}"] = pickle.dumps(value, 4)
    return pickles


def store_pickles(folder):
    model = torch_samples.quantized_model()
    floats, batches = torch_samples.float_model(), [torch_samples.X]
    trainable = quantize_model(floats[2], trainable=True, weights="int3", input_scale=0.07)
    values = samples.values() | {
        "torch.Summary": summary(model),
        "torch.LayerErrors": layer_errors(floats, model, batches),
        "torch.LayerEffects": layer_effects(floats, model, batches),
        "torch.LayerOverflows": layer_overflows(model, batches),
        "torch.TrainableLinear": trainable,
    }
    contents = {"names": named_pickles(), "values": samples.pickled(values)}
    (folder / "pickles.xz").write_bytes(lzma.compress(pickle.dumps(contents, 4)))
    kinds = torch_samples.model_of_kinds()
    torch.save((kinds, torch_samples.exact_outputs(kinds)), folder / "kinds.pt")
    torch.save(model, folder / "model.pt")
    torch.save(model.state_dict(), folder / "state_dict.pt")
    save(model, folder / "folder")
    (folder / "model_output.json").write_text(json.dumps(model(torch_samples.X).tolist()) + "\n")


def tuning_file(calls):
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["CLQUANT_TUNING"] = str(file := Path(scratch, "tuning.json"))
        for op, arguments, keywords in calls:
            forced = {} if isinstance(op, clq.Linear) else {"variant": "portable"}
            clq.tune(op, *arguments, **keywords, **forced)
        contents = json.loads(file.read_text())
    (contents["devices"]["DEVICE"],) = map(contents["devices"].pop, list(contents["devices"]))
    return json.dumps(contents, indent=1) + "\n"


def store_winners(folder):
    (folder / "winners.json").write_text(tuning_file(samples.tuned_calls()))
    product = np.ones((40, 32), np.uint8), np.ones((32, 200), np.int8)
    text = tuning_file([(clq.matmul, product, {})])
    # As if that variant had won among them all.
    (folder / "tuning.json").write_text(text.replace(" variant=portable", ""))


def store_layer(folder):
    first_release = RELEASES[0].values[0]
    clq.Linear.load(first_release / "layer.safetensors").save(folder / "layer.safetensors")
    (folder / "layers").mkdir(exist_ok=True)
    for name, layer in samples.newer_layers(clq).items():
        layer.save(folder / "layers" / f"{name}.safetensors")


def store_reports(folder):
    command = [sys.executable, "-m", "clquant"]
    bench = ["bench", "quantize_rows:21x37", "--json", folder / "bench.json"]
    subprocess.run([*command, *bench], check=True)
    with tempfile.TemporaryDirectory() as scratch:
        faulty = {
            "CLQUANT_DRIVERS": stand_in_driver("misbehaving_driver", Path(scratch)),
            "CLQUANT_DIRECT_CALLS": "off",
            "FAULT": "flip",
            "FAULT_IN": "matmul/portable.cl",
        }
        conform = ["conform", "--filter=matmul/requantize-tails@portable", "--shrink=0"]
        subprocess.run([*command, *conform, "--save", scratch], env=os.environ | faulty)
        (case,) = Path(scratch).glob("*.clqcase")
        (folder / "flip.clqcase").write_bytes(case.read_bytes())


if __name__ == "__main__":
    os.environ["CLQUANT_TUNING"] = "off"
    for store in (store_surface, store_pickles, store_layer, store_reports, store_winners):
        store(Path(sys.argv[1]))
