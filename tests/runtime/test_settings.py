"""Each variable works, or is named in an error. So does each folder that they lead to."""

import ctypes.util
import os

import clquant as clq
import pytest
from clquant._runtime import _installation

from tests.support import run_python

needs_pocl = pytest.mark.skipif(not ctypes.util.find_library("pocl"), reason="needs system's PoCL")
ON_POCL = {"CLQUANT_DRIVERS": "libpocl.so.2", "CLQUANT_DEVICE": "", "CLQUANT_CACHE": os.devnull}
# Root may write anywhere, unless it gives that right up and starts again.
OBEY_PERMISSIONS = """
        import ctypes, os, sys
        if os.geteuid() == 0 and "OBEYS" not in os.environ:
            drop_from_bounding_set, override_permissions = 24, 1
            assert ctypes.CDLL(None).prctl(drop_from_bounding_set, override_permissions) == 0
            os.execve(sys.executable, sys.orig_argv, {**os.environ, "OBEYS": "1"})
"""
DOCTOR = """
        from clquant.rig import _command, _doctor
        _doctor._TABLES.clear()
        print(_command.main(["doctor"]))
"""
REFUSAL = """
        try:
            clq.Context()
        except (clq.NoDeviceError, ValueError) as error:
            print(error)
"""


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("1G", 2**30),
        (" 1.5 GiB ", 3 * 2**29),
        ("500k", 500 * 2**10),
        ("64MB", 2**26),
        ("100B", 100),
        ("1e3", 1000 * 2**20),
        ("0", 0),
        ("inf", 2**60),
        (" ", 2**28),
    ],
)
def test_a_cache_limit(monkeypatch, text, size):
    monkeypatch.setenv("CLQUANT_CACHE_LIMIT", text)
    clq.Context()
    assert _installation.cache_limit() == size


@pytest.mark.parametrize("text", ["1X", "G", "-1", "nan", "1,5", "lots"])
def test_a_cache_limit_that_is_no_size(monkeypatch, text):
    monkeypatch.setenv("CLQUANT_CACHE_LIMIT", text)
    with pytest.raises(ValueError, match=r"CLQUANT_CACHE_LIMIT must be a number of MiB.* unset"):
        clq.Context()


def test_a_tilde_that_no_shell_expanded(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    for name in ("CACHE", "TUNING", "DRIVERS"):
        monkeypatch.setenv(f"CLQUANT_{name}", f"~/{name}")
    assert _installation.cache_folder() == bytes(tmp_path / "home/CACHE")
    assert _installation.tuning_file() == tmp_path / "home/TUNING"
    assert _installation.driver_search().drivers == (bytes(tmp_path / "home/DRIVERS"),)


def test_tuning_is_off_in_any_case(monkeypatch):
    monkeypatch.setenv("CLQUANT_TUNING", "OFF")
    assert _installation.tuning_file() is None


def test_a_relative_cache_in_a_working_folder_that_is_gone(monkeypatch, tmp_path):
    monkeypatch.setenv("CLQUANT_CACHE", "cache")
    monkeypatch.chdir(tmp_path)
    tmp_path.rmdir()
    assert _installation.cache_folder() == b""


def test_damaged_listings_of_drivers_are_passed_over(tmp_path):
    (tmp_path / "a.icd").mkdir()
    for name, text in {"b": b"", "c": b"\x7fELF\0\0", "d": b"libgood.so\r\n"}.items():
        (tmp_path / f"{name}.icd").write_bytes(text)
    assert _installation._drivers_listed_in(tmp_path) == [b"libgood.so"]


@needs_pocl
@pytest.mark.parametrize(
    ("name", "value", "words"),
    [
        ("CLQUANT_DRIVERS", "libtypo.so", "Correct or unset CLQUANT_DRIVERS='libtypo.so'"),
        ("CLQUANT_DRIVERS", "a:" * 65, "at most 64 in CLQUANT_DRIVERS"),
        ("POCL_DEVICES", "typo", "POCL_DEVICES='typo'"),
    ],
    ids=["typo", "too_many", "pocl"],
)
def test_a_setting_that_hides_every_device(name, value, words):
    assert words in run_python(REFUSAL, **{**ON_POCL, name: value})


@needs_pocl
def test_an_empty_name_for_pocls_cache():
    script = "import os; os.environ['POCL_CACHE_DIR'] = ''; print(len(clq.devices()))"
    assert run_python(script, **ON_POCL) == "1"


@needs_pocl
@pytest.mark.parametrize("locked", ["pocl", "pocl/kcache", "pocl/kcache/AB"])
def test_a_read_only_cache_of_pocls(tmp_path, locked):
    (tmp_path / locked).mkdir(0o555, parents=True)
    (tmp_path / "temporary").mkdir()
    folders = {"XDG_CACHE_HOME": tmp_path, "POCL_CACHE_DIR": "", "TMPDIR": tmp_path / "temporary"}
    output = run_python(OBEY_PERMISSIONS + DOCTOR, **ON_POCL, **folders)
    assert (
        f"PoCL cannot use its cache folder, since {tmp_path / locked} cannot be written" in output
    )
    assert "apt install" not in output
    assert output.endswith("\n0")
    assert not any((tmp_path / "temporary").iterdir())


@needs_pocl
@pytest.mark.parametrize("name", [f"{os.devnull}/cache", "/".join(["x" * 200] * 5)], ids=len)
def test_a_named_cache_that_pocl_cannot_use(tmp_path, name):
    script = "print(clq.dequantize(np.int8([1]), 2))"
    assert run_python(script, **ON_POCL, POCL_CACHE_DIR=tmp_path / name) == "[2.]"


@needs_pocl
def test_a_full_disk_with_no_room_elsewhere(tmp_path):
    """No test can fill a disk. Each process is told that all are full, and PoCL's builds fail."""
    (tmp_path / "sitecustomize.py").write_text(
        "import shutil\n"
        "full = shutil.disk_usage('/')._replace(free=0)\n"
        "shutil.disk_usage = lambda _: full\n"
    )
    script = """
        import warnings
        with warnings.catch_warnings(record=True) as caught:
            clq.Context()
        print(*(each.message for each in caught))
    """
    warning, *report = run_python(
        script + DOCTOR,
        **ON_POCL,
        POCL_CACHE_DIR=tmp_path,
        POCL_EXTRA_BUILD_FLAGS="-Dget_global_id=7 -Dget_group_id=7",
        PYTHONPATH=os.pathsep.join([str(tmp_path), os.environ.get("PYTHONPATH", "")]),
    ).split("\n")
    first_cure = next(line for line in report if "Cure:" in line)
    for line in (warning, first_cure):
        assert f"the disk that holds {tmp_path} is full" in line
        assert "set POCL_CACHE_DIR" in line
    assert report[-1] == "2"
