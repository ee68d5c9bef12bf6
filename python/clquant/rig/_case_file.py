"""The file of one failing case. docs/guides/rigs.md gives its format.

Reading one parses JSON and copies bytes. It can name only what _subjects.py lists."""

from __future__ import annotations

import io
import json
import math
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from clquant import _core
from clquant._base import _dtypes, _writing
from clquant.rig import _subjects
from clquant.rig._case import PLACES, Case, little_endian, mapped
from clquant.rig._expectation import Expectation
from clquant.rig._runs import Outcome, Run, versions
from clquant.rig._shrinking import Failure

_FORMAT, _VERSION = "clquant.case", 1
_LARGEST = 2**28


@dataclass(frozen=True)
class Saved:
    failure: Failure
    device_name: str
    sources: dict[str, str]


def save(folder: Path, failure: Failure, device: dict[str, Any]) -> Path:
    members: dict[str, bytes | str] = {}

    def stored(name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        members[member := f"arrays/{name}.bin"] = little_endian(value)
        return {"array": member, "dtype": value.dtype.name, "shape": value.shape}

    run, outcome, sources = failure.run, failure.outcome, _core.kernel_sources()
    members |= {f"kernels/{path}": sources[path] for path, _ in outcome.programs}
    description = {
        "format": _FORMAT,
        "format_version": _VERSION,
        "id": run.case.id,
        "op": run.case.op,
        "variant": run.variant,
        "place": run.case.place,
        "status": outcome.status,
        "message": outcome.message,
        "arguments": mapped(run.case.arguments, stored),
        "expected": mapped(failure.expectation.results, stored, "expected"),
        "tolerance": stored("tolerance", failure.expectation.tolerance),
        "observed": mapped(outcome.observed, stored, "observed"),
        "programs": [
            {"source": f"kernels/{path}", "options": options} for path, options in outcome.programs
        ],
        "device": device,
        "versions": versions(),
    }
    with zipfile.ZipFile(contents := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in {"case.json": json.dumps(description, indent=1), **members}.items():
            archive.writestr(name, data)
    folder.mkdir(parents=True, exist_ok=True)
    path = folder / f"{run.id.replace('/', '-')}.clqcase"
    _writing.write_whole(path, contents.getvalue())
    return path


def _word(value: Any, pattern: str, what: str) -> str:
    if not isinstance(value, str) or not re.fullmatch(pattern, value, re.ASCII):
        raise ValueError(f"{value!r:.60} is not {what}")
    return value


def _restored(archive: zipfile.ZipFile, node: Any) -> Any:
    if isinstance(node, list):
        return tuple(_restored(archive, each) for each in node)
    if not isinstance(node, dict):
        return node
    if "array" not in node:
        return {_word(key, r"\w+", "a name"): _restored(archive, node[key]) for key in node}
    dtype = _dtypes.named(_word(node["dtype"], "|".join(_dtypes.STORABLE), "a type"))
    bits = np.frombuffer(archive.read(node["array"]), f"<u{dtype.itemsize}")
    if math.prod(node["shape"]) != bits.size or max(node["shape"], default=0) > _LARGEST:
        raise ValueError(f"{node['array']} does not hold {dtype} {node['shape']}")
    return bits.astype(f"u{dtype.itemsize}").view(dtype).reshape(node["shape"])


def _expectation(case: Case, fields: dict[str, Any]) -> Expectation:
    expected, tolerance = fields["expected"], fields["tolerance"]
    for name in ("expected", "observed") if fields["observed"] else ("expected",):
        if [(x.shape, x.dtype.name) for x in fields[name]] != _subjects.result_types(case):
            raise ValueError(f"the {name} values do not have the call's shapes and types")
    if tolerance is not None and [(x.shape, "float64") for x in expected] != [
        (tolerance.shape, tolerance.dtype.name)
    ]:
        raise ValueError("the tolerance is not float64 in the result's shape")
    return Expectation(expected, tolerance)


def _read(archive: zipfile.ZipFile) -> Saved:
    if sum(member.file_size for member in archive.infolist()) > _LARGEST:
        raise ValueError(f"it holds more than {_LARGEST} bytes")
    description = json.loads(archive.read("case.json"))
    if description["format"] != _FORMAT:
        raise ValueError(f"its format is not {_FORMAT}")
    if (version := description["format_version"]) != _VERSION:
        raise ValueError(f"its version is {version!r:.20}, not {_VERSION}. Upgrade clquant")
    names = ("arguments", "expected", "tolerance", "observed")
    fields = {name: _restored(archive, description[name]) for name in names}
    case = Case(
        _word(description["id"], r"[\w.]+/[\w.-]+", "a case's id"),
        _word(description["op"], "|".join(map(re.escape, _subjects.NAMES)), "an operator"),
        dict(fields["arguments"]),
        _word(description["place"], "|".join(PLACES), "a place"),
    )
    expectation = _expectation(case, fields)
    run = Run(
        case, _subjects.variant_table(case), _word(description["variant"], r"\w+", "a variant")
    )
    sources = {each["source"]: archive.read(each["source"]) for each in description["programs"]}
    status = _word(description["status"], r"\w+", "a status")
    outcome = Outcome(status, str(description["message"]), observed=fields["observed"])
    return Saved(
        Failure(run, expectation, outcome),
        str(description["device"]["name"]),
        {path.removeprefix("kernels/"): text.decode() for path, text in sources.items()},
    )


def load(path: Path) -> Saved:
    """Whatever is wrong with the contents is a ValueError."""
    with open(path, "rb") as file:
        try:
            with zipfile.ZipFile(file) as archive:
                return _read(archive)
        except ImportError as error:
            raise ValueError(f"{path} needs: pip install 'clquant[bfloat16]'") from error
        except Exception as error:  # zipfile, zlib, json and each operator's checks have their own
            reason = f"it lacks {error}" if isinstance(error, KeyError) else str(error)
            raise ValueError(f"{path} is damaged, or is not a case file: {reason}") from error
