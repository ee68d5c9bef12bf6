"""What setup.py asks of setuptools, on a Python that says whether it is free-threaded."""

import runpy
import sysconfig

import pytest

from tests.support import ROOT, run_python


@pytest.mark.parametrize("free_threaded", [False, True])
def test_the_stable_abi_is_used_only_where_there_is_one(monkeypatch, free_threaded):
    setuptools = pytest.importorskip("setuptools")
    asked = {}
    monkeypatch.setattr(setuptools, "setup", asked.update)
    monkeypatch.setitem(sysconfig.get_config_vars(), "Py_GIL_DISABLED", int(free_threaded))
    runpy.run_path(str(ROOT / "setup.py"))
    (core,) = asked["ext_modules"]
    signs = [
        core.py_limited_api,
        "Py_LIMITED_API" in dict(core.define_macros),
        "py_limited_api" in asked["options"]["bdist_wheel"],
    ]
    assert signs == [not free_threaded] * 3


def test_a_gil_that_is_kept_off_gives_a_warning():
    script = """
        import importlib, sys, warnings
        sys._is_gil_enabled = lambda: False
        with warnings.catch_warnings(record=True) as caught:
            importlib.reload(clq._runtime._context)
        print(*(each.message for each in caught))
    """
    assert run_python(script).startswith("clquant needs the GIL, which PYTHON_GIL=0")
