"""kernels/arch holds every instruction of a vendor's, and no operator."""

import re

from tests.support import ROOT

KERNELS = ROOT / "kernels"
VENDORS = {"amd", "arm", "intel", "khr", "nvidia", "x86"}

# Clang's own builtins that mean the same on every target are not instructions.
INSTRUCTION = re.compile(
    r"\b(?:__asm__|__asm|asm|__builtin_(?!(?:astype|convertvector|expect|shufflevector)\b)\w+"
    r"|(?:arm|amd|intel|__nvvm|__nv)_\w+|dot_(?:acc_sat|4x8packed)\w*|\w*sub_group_\w+)\s*"
    r"(?:volatile\s*)?\(|#pragma OPENCL EXTENSION cl_(?:arm|amd|intel|nv)_"
)
# Nor is the label that gives a declaration its symbol.
SYMBOL_LABEL = re.compile(r'^extern [\w ]+(?:\[\])? __asm__\("\w+"\);$', re.MULTILINE)


def sources():
    """Each kernel file's path and its code, without comments."""
    for path in sorted(KERNELS.rglob("*.*")):
        code = re.sub(r"/\*.*?\*/", "", path.read_text("utf-8"), flags=re.DOTALL)
        yield path.relative_to(KERNELS), code


def test_instructions_are_under_arch_and_each_vendor_has_some():
    users = [path for path, code in sources() if INSTRUCTION.search(SYMBOL_LABEL.sub("", code))]
    assert [path for path in users if path.parts[0] != "arch"] == []
    assert {path.parts[1] for path in users} == VENDORS | {"cpu.h"}


def test_arch_holds_no_operator():
    for path, code in sources():
        if path.parts[0] == "arch":
            assert path.suffix == ".h"
            assert not re.search(r"\b(?:__kernel|run\()", code), path
            assert set(re.findall(r'#include "(\w+)/', code)) <= {"arch", "common"}, path
