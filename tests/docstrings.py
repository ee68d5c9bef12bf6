"""Every public docstring is complete, and every docstring's examples print what they show.

`scripts/docs` runs this file, and the suite does not collect it. A test is named after the module
that defines its subject, so `pytest tests/docstrings.py -k _ops.matmul` checks one module.
"""

import dataclasses
import doctest
import importlib
import inspect
import pkgutil
import re
from typing import NamedTuple

import clquant as clq
import numpy as np
import pytest
from numpydoc.docscrape import NumpyDocString, get_doc_object
from numpydoc.validate import validate

from tests.support import ROOT

MODULES = [clq] + [
    importlib.import_module(each.name)
    for each in pkgutil.walk_packages(clq.__path__, "clquant.")
    if each.name != "clquant.__main__"
]
PUBLIC = [each for each in MODULES if "._" not in each.__name__ and hasattr(each, "__all__")]

# numpydoc's checks of form, summary, parameters and result. The rest of them are matters of taste.
CHECKS = {"GL06", "GL07", "GL08", "SS01", "SS06", "RT01", "RT03", "YD01"}
PARAMETER_CHECKS = {"PR01", "PR02", "PR04", "PR07", "PR10"}
# A user gets these from a function and never calls them, so their parameters are private.
NOT_CONSTRUCTED = {"Array", "Comparison", "Device", "Event", "Model", "Packed", "Plan", "Tuning"}
NOT_CONSTRUCTED |= {"Checkpoint", "Graph"}
NOT_CONSTRUCTED |= {f"Quantized{kind}" for kind in ("Attention", "Conv", "Embedding", "Experts")}


class Subject(NamedTuple):
    name: str
    value: object
    owner: type | None = None


def members(kind):
    """What clquant's own classes define, less overrides that keep another library's docstring."""
    own = [base for base in kind.__mro__ if base.__module__.startswith("clquant")]
    foreign = {name for base in kind.__mro__ if base not in own for name in vars(base)}
    for name in sorted({name for base in own for name in vars(base)}):
        value = inspect.getattr_static(kind, name)
        value = getattr(value, "__func__", value)
        shown = not name.startswith("_") or name == "__call__"
        is_code = inspect.isfunction(value) or inspect.isclass(value) or is_property(value)
        is_a_default = inspect.isclass(value) and not value.__module__.startswith("clquant")
        if shown and is_code and not is_a_default and (value.__doc__ or name not in foreign):
            yield name, value


def is_property(value):
    return hasattr(value, "fget") or hasattr(value, "attrname")


def subjects():
    for module in PUBLIC:
        for name in module.__all__:
            value, path = getattr(module, name), f"{module.__name__}.{name}"
            if callable(value):
                yield pytest.param(Subject(path, value), id=f"{value.__module__}.{name}")
            for member, each in members(value) if inspect.isclass(value) else ():
                subject = Subject(f"{path}.{member}", each, value)
                yield pytest.param(subject, id=f"{value.__module__}.{name}.{member}")


def is_record(value):
    """A class that only holds what it is given, so that it has attributes and raises nothing."""
    if not inspect.isclass(value) or hasattr(value, "__post_init__"):
        return False
    if dataclasses.is_dataclass(value):
        return value.__dataclass_params__.init
    return issubclass(value, tuple | dict | Exception)


def stands_in_for_a_documented_member(subject):
    """A reference's class has its operator's docstring, and the operator documents the members."""
    if subject.owner is None or not subject.name.startswith("clquant.reference."):
        return False
    return hasattr(getattr(clq, subject.owner.__name__), subject.name.rpartition(".")[2])


def unnamed_fields(record):
    fields = dataclasses.fields(record) if dataclasses.is_dataclass(record) else ()
    names = [each.name for each in fields] or getattr(record, "_fields", [])
    text = NumpyDocString(inspect.getdoc(record))
    listed = ", ".join(each.name for each in text["Attributes"] + text["Parameters"]).split(", ")
    return [name for name in names if not name.startswith("_") and name not in listed]


def takes_arguments(function):
    return bool(inspect.signature(function).parameters.keys() - {"self", "cls"})


def has_example(subject, text):
    if ">>>" in "".join(text["Examples"]):
        return True
    if subject.owner is None:
        return False
    shown = "".join(NumpyDocString(inspect.getdoc(subject.owner) or "")["Examples"])
    method = subject.name.rpartition(".")[2]
    return ">>>" in shown if method == "__call__" else f".{method}(" in shown


def faults(subject):
    """A property needs only a summary, and a record only its fields and an example."""
    value = subject.value
    if stands_in_for_a_documented_member(subject):
        return
    if not value.__doc__:
        yield "no docstring"
        return
    if is_property(value):
        return
    text = NumpyDocString(inspect.getdoc(value))
    called = not is_record(value) and subject.name.rpartition(".")[2] not in NOT_CONSTRUCTED
    checks = CHECKS | PARAMETER_CHECKS if called else CHECKS
    for code, message in validate(get_doc_object(value))["errors"]:
        if code in checks:
            yield f"{code}: {message}"
    if is_record(value) and (missing := unnamed_fields(value)):
        yield f"no Attributes for {missing}"
    if called and takes_arguments(value) and not text["Raises"]:
        yield "no Raises section"
    if not has_example(subject, text):
        yield "no Examples section"


def examples():
    """Each example once, though modules import its owner and a reference repeats it."""
    found = {}
    for module in MODULES:
        tests = doctest.DocTestFinder(recurse=False).find(module, globs={})
        for value in vars(module).values():
            is_code = inspect.isfunction(value) or inspect.isclass(value)
            if is_code and value.__module__.startswith("clquant"):
                name = f"{value.__module__}.{value.__name__}"
                tests += doctest.DocTestFinder().find(value, name, module=False, globs={})
        for test in filter(lambda each: each.examples, tests):
            sources = tuple(each.source + each.want for each in test.examples)
            found.setdefault(sources, pytest.param(test, id=test.name))
    return list(found.values())


@pytest.mark.parametrize("subject", list(subjects()))
def test_complete(subject):
    if found := list(faults(subject)):
        pytest.fail("\n".join(found), pytrace=False)


@pytest.mark.parametrize("example", examples())
def test_example(example, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    if "classifier.tflite" in example.docstring:
        cases = importlib.import_module("tests.support.tflite_cases")  # skips without LiteRT
        (tmp_path / "classifier.tflite").write_bytes(cases.classifier())
    if "classifier.onnx" in example.docstring:
        cases = importlib.import_module("tests.support.onnx_builder")
        (tmp_path / "classifier.onnx").write_bytes(cases.classifier())
    example.globs = {"__name__": "__main__", "clq": clq, "np": np}
    runner = doctest.DocTestRunner(optionflags=doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE)
    report = []
    if runner.run(example, out=report.append).failed:
        pytest.fail("".join(report), pytrace=False)


def test_the_site_lists_every_public_module():
    listed = re.findall(r"^ +(clquant\S*)$", (ROOT / "docs/modules.rst").read_text(), re.MULTILINE)
    assert sorted(listed) == sorted(each.__name__ for each in PUBLIC)


@pytest.mark.parametrize(
    ("section", "fault"),
    [("Parameters", "PR01"), ("Returns", "RT01"), ("Raises", "Raises"), ("Examples", "Examples")],
)
def test_a_missing_section_is_found(section, fault):
    def double(x):
        return 2 * x

    sections = {
        "Parameters": "x : int\n    A number.",
        "Returns": "int\n    Twice `x`.",
        "Raises": "TypeError\n    If `x` is no number.",
        "Examples": ">>> double(1)\n2",
    }
    del sections[section]
    kept = (f"{title}\n{'-' * len(title)}\n{body}\n" for title, body in sections.items())
    double.__doc__ = "\n".join(["Double a number.\n", *kept])
    [found] = faults(Subject("clquant.double", double))
    assert fault in found
