"""The examples in the manual run, and print what they show."""

import doctest
import re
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
        "docs/index.md",
        "docs/guides/first-layer.md",
        "docs/reference/tensor-cores.md",
        *(
            f"docs/guides/{name}.md"
            for name in ["accumulators", "calibration", "explain", "graphs", "plans", "tuning"]
        ),
        *(
            f"docs/reference/{name}.md"
            for name in ["api", "arithmetic", "compute-library", "formats", "layers", "nn", "qlstm"]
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
    [
        (clq, "modules.rst"),
        (clq.acl, "reference/compute-library.md"),
        (clq.nn, "reference/nn.md"),
    ],
)
def test_a_page_names_everything_public(module, page):
    text = (ROOT / "docs" / page).read_text("utf-8")
    assert [
        name for name in module.__all__ if f"`{name}" not in text and f".{name}" not in text
    ] == []


@pytest.mark.parametrize("table", ["README.md", "docs/index.md"])
def test_every_page_is_listed(table):
    targets = re.findall(r"\]\(([\w/.-]+\.md)[#)]", (ROOT / table).read_text("utf-8"))
    linked = {(ROOT / table).parent / target for target in targets}
    assert linked | {ROOT / "docs/index.md"} == set(ROOT.glob("docs/**/*.md"))


def test_the_readme_runs_a_model(tmp_path, monkeypatch, capsys):
    """A tiny model in a folder of the real one's name stands in for it."""
    hf = pytest.importorskip("transformers", "5", reason="transformers 5 is not installed")
    from clquant.torch import QuantizedLinear

    program = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text("utf-8"), re.S)[1]
    name = re.search(r'name = "(.*)"', program)[1]
    monkeypatch.chdir(tmp_path)
    hf.set_seed(0)
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_attention_heads": 2}
    config = hf.LlamaConfig(vocab_size=384, num_hidden_layers=1, **sizes)
    hf.LlamaForCausalLM(config).save_pretrained(name)
    hf.ByT5Tokenizer().save_pretrained(name)

    names = {}
    exec(program, names)
    assert capsys.readouterr().out.startswith("The capital of France is")
    assert sum(isinstance(each, QuantizedLinear) for each in names["model"].modules()) == 7


def test_the_main_example():
    output = subprocess.check_output([sys.executable, ROOT / "examples/linear_layer.py"], text=True)
    assert "bit for bit" in output


def test_the_files_that_pages_name_exist():
    pages = [ROOT / "README.md", *ROOT.glob("docs/**/*.md")]
    pattern = r"`((?:csrc|kernels|python|tests|scripts|benchmarks|examples)/[\w/.]+)[` ]"
    named = {name for page in pages for name in re.findall(pattern, page.read_text("utf-8"))}
    assert len(named) > 30
    # An example, a member of a case file, and a folder of Compute Library's
    elsewhere = re.compile("negate|kernels/PATH|tests/validation")
    assert [name for name in named if not ((ROOT / name).exists() or elsewhere.search(name))] == []
