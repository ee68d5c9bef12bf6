"""The public names of the installed clquant, with their parameters, as plain data."""

import dataclasses
import importlib
import inspect
import re
import subprocess
import sys

MODULES = [
    "",
    ".acl",
    ".checkpoints",
    ".nn",
    ".onnx",
    ".reference",
    ".reference.acl",
    ".reference.nn",
    ".tflite",
    ".torch",
]
COMMANDS = ["doctor", "conform", "replay", "compare", "bench", "tune"]


def _parameters(function):
    """A name, a kind and a default each. `required` stands for no default."""
    return [
        [
            each.name,
            each.kind.name,
            "required" if each.default is each.empty else repr(each.default),
        ]
        for each in inspect.signature(function).parameters.values()
    ]


def _members(kind):
    """What clquant's own classes define. None stands for an attribute that is not called."""
    fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
    members = {each.name: None for each in fields if not each.name.startswith("_")}
    for base in reversed(kind.__mro__):
        if base.__module__.startswith("clquant"):
            for name in vars(base):
                value = getattr(kind, name, None)
                called = inspect.isroutine(value) or inspect.isclass(value)
                if not name.startswith("_") or name in ("__init__", "__call__"):
                    members[name] = _parameters(value) if called else None
    return members


def names_of(suffix):
    module = importlib.import_module(f"clquant{suffix}")
    names = {}
    for name in module.__all__:
        value = getattr(module, name)
        names[name] = _parameters(value) if inspect.isfunction(value) else None
        if inspect.isclass(value):
            names |= {f"{name}.{member}": each for member, each in _members(value).items()}
    return names


def flags_of(command):
    text = subprocess.check_output([sys.executable, "-m", "clquant", command, "--help"], text=True)
    return sorted(set(re.findall(r"^  (--[\w-]+)", text, re.MULTILINE)))
