"""Builds the extension, with the kernels embedded. The metadata is in pyproject.toml."""

import json
import os
import re
import sys
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

KERNELS = Path("kernels")
ENTRY = "common/entry.h"
ON_WINDOWS = sys.platform == "win32"
# Such a Python has no stable ABI. It turns its GIL on for the extension, which relies on it.
FREE_THREADED = bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
WINDOWS_LIBRARY = f"python3{sys.version_info.minor}t" if FREE_THREADED else "python3"


def with_includes(path: str, seen: set[str]) -> str:
    """A kernel file with its headers written in, and its line numbers kept for build logs."""
    seen.add(path)
    guard = "INCLUDED_" + re.sub(r"\W", "_", path)
    lines = [f"#ifndef {guard}", f"#define {guard}", f'#line 1 "{path}"']
    depth = 0
    for number, line in enumerate((KERNELS / path).read_text("utf-8").splitlines(), 1):
        depth += line.startswith("#if") - line.startswith("#endif")
        include = re.fullmatch(r'#include "(.+)"', line)
        if include and include[1] not in seen:
            # The compiler may skip what is under an #if, so that does not count as seen.
            lines.append(with_includes(include[1], set(seen) if depth else seen))
            lines.append(f'#line {number + 1} "{path}"')
        else:
            lines.append("" if include or line == "#pragma once" else line)
    return "\n".join([*lines, "#endif"])


def program(path: str) -> str:
    """The whole source, which ends in the entry that kernels/common/entry.h explains."""
    source = with_includes(path, set())
    (parameters,) = re.findall(r"KERNEL run\((.*?)\) \{", source, re.DOTALL)
    entry = f"#define PARAMETERS {' '.join(parameters.split())}\n{with_includes(ENTRY, set())}"
    return f"{source}\n#ifdef BODY_APART\n{entry}\n#endif\n"


def embedded_kernels() -> str:
    """The C that defines the table in csrc/runtime/sources.h."""
    lines = ['#include "runtime/sources.h"', "const clq_source clq_sources[] = {"]
    for file in sorted(KERNELS.rglob("*.cl")):
        path = file.relative_to(KERNELS).as_posix()
        literal = json.dumps(program(path)).replace(
            "?", r"\?"
        )  # C has JSON's escapes, and trigraphs
        lines.append(f'{{"{path}", {literal}}},')
    return "\n".join([*lines, "{0}};\n"])


def listed_operators() -> str:
    """The C that defines the table in csrc/ops/operators.h."""
    sources = "".join(file.read_text("utf-8") for file in sorted(Path("csrc/ops").rglob("*.c")))
    names = re.findall(r"^const clq_operator (\w+) =", sources, re.MULTILINE)
    return (
        f'#include "ops/operators.h"\nextern const clq_operator {", ".join(names)};\n'
        f"const clq_operator *const clq_operators[] = {{&{', &'.join(names)}, 0}};\n"
    )


class BuildWithTables(build_ext):
    def build_extension(self, ext: Extension) -> None:
        Path(self.build_temp).mkdir(parents=True, exist_ok=True)
        tables = {"kernel_sources.c": embedded_kernels(), "operator_list.c": listed_operators()}
        for name, source in tables.items():
            table = Path(self.build_temp, name)
            if not table.exists() or table.read_text("utf-8") != source:  # or all is built again
                table.write_text(source, "utf-8")
            ext.sources = [*ext.sources, str(table)]
        self.compile_in_parallel()
        super().build_extension(ext)

    def compile_in_parallel(self) -> None:
        """setuptools does so only for separate extensions."""
        in_turn = self.compiler.compile

        def at_once(sources: list[str], **options: Any) -> list[str]:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                return list(pool.map(lambda source: in_turn([source], **options)[0], sources))

        self.compiler.compile = at_once


core = Extension(
    "clquant._core",
    sources=sorted(path.as_posix() for path in Path("csrc").rglob("*.c")),
    depends=["setup.py", *sorted(path.as_posix() for path in Path("csrc").rglob("*.h"))],
    include_dirs=["csrc"],
    define_macros=[
        ("Py_GIL_DISABLED", "1") if FREE_THREADED else ("Py_LIMITED_API", "0x030A0000"),
        ("NPY_TARGET_VERSION", "NPY_1_25_API_VERSION"),  # also 1.26's, whichever NumPy builds it
        ("_POSIX_C_SOURCE", "200809L"),
    ],
    extra_compile_args=["-std=c11", "-fvisibility=hidden", "-isystem", np.get_include()],
    libraries=[WINDOWS_LIBRARY if ON_WINDOWS else "dl", "pthread", "m"],
    extra_link_args=["-static"] if ON_WINDOWS else [],  # so that it needs none of MinGW's DLLs
    py_limited_api=not FREE_THREADED,
)

setup(
    ext_modules=[core],
    cmdclass={"build_ext": BuildWithTables},
    options={
        "bdist_wheel": {} if FREE_THREADED else {"py_limited_api": "cp310"},
        "build": {"compiler": "mingw32"} if ON_WINDOWS else {},  # the C uses GCC's builtins
    },
)
