"""Calls go one way, and no modules form a cycle."""

import shutil

import pytest

from tests.support import ROOT
from tests.support.dependencies import (
    C_LAYERS,
    KERNEL_LAYERS,
    PYTHON_LAYERS,
    c_uses,
    faults_in,
    included_files,
    python_uses,
)

TREES = {
    "csrc": (c_uses, C_LAYERS),
    "kernels": (included_files, KERNEL_LAYERS),
    "python/clquant": (python_uses, PYTHON_LAYERS),
}


def faults_of(tree, root):
    uses, layers = TREES[tree]
    return faults_in(uses(root), layers)


@pytest.mark.parametrize("tree", TREES)
def test_the_source_keeps_to_its_layers(tree):
    assert faults_of(tree, ROOT / tree) == []


@pytest.mark.parametrize(
    ("tree", "file", "line", "fault"),
    [
        ("csrc", "base/text.c", '#include "plan/plan.h"', "base/text uses plan/plan, which lies"),
        ("csrc", "runtime/pool.c", "static void f() { clq_plan_run(); }", "uses plan/run, which"),
        ("csrc", "plan/launch.c", "static void f() { clq_plan_run(); }", "a cycle"),
        ("kernels", "common/types.h", '#include "matmul/product.h"', "uses matmul/product.h"),
        ("python/clquant", "_ops/gemm.py", "from clquant import reference", "uses reference/"),
        ("python/clquant", "_base/_dtypes.py", "import clquant", "uses __init__, which lies"),
        (
            "python/clquant",
            "_runtime/_array.py",
            "def f():\n    from clquant._runtime._plan import Plan",
            "a cycle",
        ),
    ],
)
def test_a_planted_fault_is_found(tmp_path, tree, file, line, fault):
    ignored = shutil.ignore_patterns("*.so", "__pycache__")
    root = shutil.copytree(ROOT / tree, tmp_path / tree, ignore=ignored)
    (root / file).write_text(f"{(root / file).read_text()}\n{line}\n")
    assert any(fault in each for each in faults_of(tree, root))
