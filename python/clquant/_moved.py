"""Where the names in earlier releases' pickles are now.

A pickle names the module that defined each class and function. Importing that imports `clquant`
first, which leaves a stand-in for each module that has gone.
"""

from __future__ import annotations

import functools
import importlib
import sys
from types import ModuleType
from typing import Any

# Each old module, and those that hold its names now.
_MOVES = {
    "_array": ["_runtime._array"],
    "_border": ["_runtime._border", "_ops.acl"],
    "_calibration": ["_ops.calibrate"],
    "_call": ["_runtime._call"],
    "_context": ["_runtime._context"],
    "_convolution": ["_ops.conv"],
    "_devices": ["_runtime._devices"],
    "_gemm": ["_ops.gemm"],
    "_layers": ["_ops.epilogue", "_ops.matmul"],
    "_linear": ["_layers.linear"],
    "_linear._base": ["_layers.linear._base"],
    "_lstm": ["_layers.lstm"],
    "_lstm_model": ["_layers.lstm._model"],
    "_overflows": ["_ops.accumulator"],
    "_packing": ["_ops.matmul_weights"],
    "_pickling": ["_runtime._pickling", "_ops.matmul_weights"],
    "_plan": ["_runtime._plan", "_runtime._configured"],
    "_products": ["_ops.matmul", "_ops.reduce", "_ops.epilogue"],
    "_pyopencl": ["_runtime._from_pyopencl"],
    "_quantizing": ["_ops.quantize"],
    "_queues": ["_runtime._queues"],
    "_stages": ["_ops.epilogue", "_ops.accumulator"],
    "_tuning": ["_runtime._tuning"],
    "reference._calibration": ["reference._calibrate"],
    "reference._products": ["reference._matmul"],
    "tflite._compare": ["_models._compare"],
    "tflite._graph": ["_models._graph"],
    "tflite._model": ["_models._model", "tflite._load"],
}


def _find(old: str, name: str) -> Any:
    for new in () if name.startswith("__") else _MOVES[old]:
        names = vars(importlib.import_module(f"clquant.{new}"))
        if name in names:
            return names[name]
    raise AttributeError(f"module 'clquant.{old}' has no attribute {name!r}")


def leave_stand_ins() -> None:
    for old in _MOVES:
        module = sys.modules.setdefault(f"clquant.{old}", ModuleType(f"clquant.{old}"))
        vars(module)["__getattr__"] = functools.partial(_find, old)
