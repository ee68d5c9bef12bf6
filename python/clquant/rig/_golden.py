"""A case's inputs and expected results, for firmware and RTL benches."""

from __future__ import annotations

import io
import json
import re
import textwrap
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from clquant._base import _dtypes, _writing
from clquant.rig._case import Case, Values, arrays_in, bits_of, is_float, mapped
from clquant.rig._expectation import Expectation

FORMATS = ("npy", "c", "readmemh")
_INDEX, _HEADER = "vectors.json", "vectors.h"


def _hex_words(values: Values) -> list[str]:
    return [f"{word:0{2 * values.itemsize}x}" for word in bits_of(values).ravel().tolist()]


def _c_array(name: str, values: Values) -> Iterator[str]:
    if is_float(values):
        kind, words = f"uint{8 * values.itemsize}_t", [f"0x{word}" for word in _hex_words(values)]
    else:
        kind = f"{values.dtype.name}_t"
        # The least value of a wide type has no literal.
        least = {-(2**31): "INT32_MIN", -(2**63): "INT64_MIN"}
        words = [least.get(each, str(each)) for each in values.ravel().tolist()]
    yield f"\n/* {'The bits of ' * is_float(values)}{values.dtype.name} {list(values.shape)} */"
    yield from (f"#define {name.upper()}_DIM{at} {size}" for at, size in enumerate(values.shape))
    yield f"static const {kind} {name}[{values.size}] = {{"
    yield textwrap.indent(textwrap.fill(", ".join(words), 96), "    ")
    yield "};"


def _c_header(prefix: str, arrays: dict[str, Values]) -> str:
    lines = [
        "/* Golden vectors from clquant, in row-major order. vectors.json has the whole call. */",
        f"#ifndef {prefix.upper()}_H\n#define {prefix.upper()}_H\n\n#include <stdint.h>",
        *(line for name, values in arrays.items() for line in _c_array(f"{prefix}_{name}", values)),
    ]
    return "\n".join([*lines, "\n#endif\n"])


def _files(case: Case, arrays: dict[str, Values]) -> dict[str, dict[str, bytes]]:
    """By format, and then by name."""
    header = _c_header("clq_" + re.sub(r"\W", "_", case.id), arrays)
    files = {"c": {_HEADER: header.encode()}, "npy": {}, "readmemh": {}}
    for name, values in arrays.items():
        storable = bits_of(values) if values.dtype.name in _dtypes.FROM_ML_DTYPES else values
        np.save(stored := io.BytesIO(), np.array(storable, order="C"), allow_pickle=False)
        files["npy"][f"{name}.npy"] = stored.getvalue()
        lines = [f"// {values.dtype.name} {list(values.shape)}", *_hex_words(values), ""]
        files["readmemh"][f"{name}.hex"] = "\n".join(lines).encode()
    return files


def _remove_earlier_export(folder: Path, current: dict[str, bytes]) -> None:
    """Its files would pass for this case's, or fill the gaps if this export is cut short. Those
    that are right for this case stay, so that formats can be added one at a time."""
    index = folder / _INDEX
    text = index.read_text("utf-8", "replace") if index.exists() else ""
    if '"clquant.vectors"' not in text:
        return
    arrays = re.findall(r'"array": "(\w+)"', text)
    for name in [_HEADER, *(f"{array}.{suffix}" for array in arrays for suffix in ("npy", "hex"))]:
        if (folder / name).is_file() and (folder / name).read_bytes() != current.get(name):
            (folder / name).unlink()
    index.unlink()


def export(folder: Path, case: Case, expectation: Expectation, formats: list[str]) -> None:
    """The index is written last, so a folder that has one is complete."""

    def named(name: str, value: Any) -> Any:
        if not isinstance(value, np.ndarray):
            return value
        return {"array": name, "dtype": value.dtype.name, "shape": value.shape}

    results = {"expected": expectation.results, "tolerance": expectation.tolerance}
    arrays = arrays_in(case.arguments) | arrays_in(results)
    description = {"format": "clquant.vectors", "format_version": 1, "id": case.id, "op": case.op}
    description |= {"arguments": mapped(case.arguments, named), **mapped(results, named)}
    files = _files(case, arrays)
    folder.mkdir(parents=True, exist_ok=True)
    _remove_earlier_export(folder, {name: x[name] for x in files.values() for name in x})
    for each in formats:
        for name, data in files[each].items():
            _writing.write_whole(folder / name, data)
    _writing.write_whole(folder / _INDEX, (json.dumps(description, indent=1) + "\n").encode())
