"""`clquant compare`."""

from __future__ import annotations

import math
import re
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import clquant as clq
from clquant import onnx, tflite
from clquant._models._compare import Comparison
from clquant._models._graph import Tensor
from clquant._models._model import Model
from clquant.rig import _dumps, _jobs, _reports, _runs
from clquant.rig._console import say
from clquant.rig._endings import CommandError, Exit


def _load(path: Path, match: str | None) -> Model:
    with path.open("rb") as file:
        is_tflite = file.read(8)[4:] == b"TFL3" or path.suffix == ".tflite"
    return (tflite.load if is_tflite else onnx.load)(path, **{"match": match} if match else {})


def _inputs(path: Path, tensors: Sequence[Tensor]) -> tuple[Any, ...]:
    """By their names, or in the order in which np.savez or ONNX's test data numbers them."""
    names = _dumps.Names(tensors)

    def named(key: str) -> Tensor | str | None:
        numbered = re.fullmatch(r"(?:arr|input)_(\d+)", key)
        return names.get(key) or (
            dict(enumerate(tensors)).get(int(numbered[1])) if numbered else None
        )

    dumps = _dumps.read(path, named)
    is_alone = len(dumps) == len(tensors) == 1
    found = {tensors[0] if is_alone else named(key): dump for key, dump in dumps.items()}
    if missing := [str(each) for each in tensors if each not in found]:
        raise ValueError(
            f"{path} has nothing for the input {', '.join(missing)}. It has {list(dumps)[:8]}"
        )
    for tensor in tensors:
        is_open = any(tensor._dynamic_axes) or not tensor._is_sized
        if is_open and not isinstance(found[tensor], np.ndarray):
            raise ValueError(f"the input {tensor} has open sizes, so give it as .npy, .npz or .pb")
    return tuple(_dumps.typed(found[each], each) for each in tensors)


def _tensors(path: Path, model: Model) -> dict[int | str, Any]:
    names = _dumps.Names(model.tensors, model._runner.programs.graph.fused_away)
    found: dict[int | str, Any] = {}
    for key, dump in _dumps.read(path, names.get).items():
        tensor = names.get(key)
        if tensor is None:
            raise ValueError(
                f"{path} has {key!r}, which is the name or index of none of the model's tensors"
            )
        if isinstance(tensor, str):
            found[tensor] = dump
        elif tensor.index in found:
            raise ValueError(f"{path} has two dumps of {tensor}")
        else:
            found[tensor.index] = _dumps.typed(dump, tensor)
    return found


def _difference(model: Model, found: Comparison) -> dict[str, Any] | None:
    if found.tensor is None:
        return None
    tensor, explanation = model.tensors[found.tensor], found.explanation
    return {
        "tensor": tensor.index,
        "name": tensor.name,
        **{
            name: getattr(found, name)
            for name in ("operator", "place", "exact", "differing", "match")
        },
        "largest": found.largest if math.isfinite(found.largest) else None,
        "roundings": explanation.matches if explanation else [],
        "causes": explanation.causes if explanation else [],
    }


def compare(options: Namespace) -> Exit:
    for source in (options.model, options.inputs, options.dumps):
        if _reports.is_one_file(options.json, source):
            raise CommandError(Exit.USAGE, f"--json names {source}, which is to be read")
    with _reports.kept(options, device=None, model=str(options.model), equal=None) as report:
        _runs.check_settings()
        with clq.Context(options.device) as context:
            report["device"] = _jobs.facts_of(context.device)
            try:
                model = _load(options.model, options.match)
                inputs = _inputs(options.inputs, model.inputs)
                found = model.compare(inputs, _tensors(options.dumps, model))
            except (ImportError, MemoryError, TypeError, ValueError) as error:
                raise CommandError(Exit.USAGE, str(error) or type(error).__name__) from error
        if not found.equal and found.operator is None:  # which is no verdict on the other
            raise CommandError(Exit.USAGE, str(found))
        say(str(found))
        report.update(match=model._stored.match, equal=found.equal, compared=found.compared)
        report.update(difference=_difference(model, found), report=str(found))
        report["exit_code"] = code = Exit.PASSED if found.equal else Exit.WRONG
    return code
