"""Writes the installed release's signatures and pickles into its folder of tests/stored.

Usage: python tests/compatibility/store.py FOLDER
"""

import functools
import importlib
import json
import lzma
import os
import pickle
import sys
from pathlib import Path

import samples
import surface
import torch
import torch_samples
from clquant.torch import layer_errors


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
    errors = layer_errors(torch_samples.float_model(), model, [torch_samples.X])
    values = samples.values() | {"torch.LayerErrors": errors}
    contents = {"names": named_pickles(), "values": samples.pickled(values)}
    (folder / "pickles.xz").write_bytes(lzma.compress(pickle.dumps(contents, 4)))
    torch.save(model, folder / "model.pt")
    torch.save(model.state_dict(), folder / "state_dict.pt")
    (folder / "model_output.json").write_text(json.dumps(model(torch_samples.X).tolist()) + "\n")


if __name__ == "__main__":
    os.environ["CLQUANT_TUNING"] = "off"
    store_surface(Path(sys.argv[1]))
    store_pickles(Path(sys.argv[1]))
