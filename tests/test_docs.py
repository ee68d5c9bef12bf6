"""The examples in the manual run, and print what they show."""

import doctest
import subprocess
import sys

import clquant as clq
import numpy as np
import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    "page",
    [
        "README.md",
        *(
            f"docs/guides/{name}.md"
            for name in ["accumulators", "calibration", "explain", "plans", "tuning"]
        ),
        *(
            f"docs/reference/{name}.md"
            for name in ["api", "arithmetic", "compute-library", "layers", "nn", "qlstm"]
        ),
    ],
)
def test_pages(page):
    text = (ROOT / page).read_text("utf-8").replace("```", "\n")
    examples = doctest.DocTestParser().get_doctest(text, {"clq": clq, "np": np}, page, page, 0)
    result = doctest.DocTestRunner().run(examples)
    assert result.attempted > 0
    assert result.failed == 0


@pytest.mark.parametrize(
    ("module", "page"),
    [(clq, "reference/api"), (clq.acl, "reference/compute-library"), (clq.nn, "reference/nn")],
)
def test_a_page_names_everything_public(module, page):
    text = (ROOT / "docs" / f"{page}.md").read_text("utf-8")
    assert [
        name for name in module.__all__ if f"`{name}" not in text and f".{name}" not in text
    ] == []


def test_the_main_example():
    output = subprocess.check_output([sys.executable, ROOT / "examples/linear_layer.py"], text=True)
    assert "bit for bit" in output
