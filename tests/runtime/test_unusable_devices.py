"""A device that lacks what the kernels need is listed, but never chosen."""

import json
import struct

import pytest

from tests.support import run_python, stand_in_driver

TYPE, FLOATS, LITTLE_ENDIAN, COMPILER = 0x1000, 0x101B, 0x1026, 0x1028
NAME, PROFILE, VERSION, EXTENSIONS, C_VERSION = 0x102B, 0x102E, 0x102F, 0x1030, 0x103D
FALSE = bytes(4)
OLD = {VERSION: b"OpenCL 1.1 Mesa\0"}
EMBEDDED = {PROFILE: b"EMBEDDED_PROFILE\0"}
REFUSAL = """
    try:
        clq.Context({!r})
    except clq.NoDeviceError as error:
        print(error)
"""


@pytest.fixture(scope="module")
def with_a_gpu(tmp_path_factory):
    """Device 0 is a GPU that gives these answers. Unless it is alone, device 1 is PoCL's CPU."""
    driver = stand_in_driver("posing_driver", tmp_path_factory.mktemp("driver"))

    def run(answers, script, alone=False):
        answers = {TYPE: struct.pack("Q", 4), NAME: b"Relic\0", **answers}
        return run_python(
            script,
            CLQUANT_DRIVERS=driver,
            CLQUANT_DEVICE="",
            POCL_DEVICES="basic" if alone else "basic basic",
            POSE_FIRST_ONLY=1,
            **{f"POSE_{query:X}": answer.hex() for query, answer in answers.items()},
        )

    return run


@pytest.mark.parametrize(
    ("answers", "lacks"),
    [
        (OLD, "OpenCL 1.2"),
        ({VERSION: b"OpenCL 1.0 \0"}, "OpenCL 1.2"),
        ({C_VERSION: b"OpenCL C 1.1 \0"}, "OpenCL C 1.2"),
        ({COMPILER: FALSE}, "a compiler"),
        ({**EMBEDDED, EXTENSIONS: b"cl_khr_int64_base_atomics\0"}, "64-bit integers"),
        ({LITTLE_ENDIAN: FALSE}, "little-endian byte order"),
        ({FLOATS: struct.pack("Q", 2 | 8)}, "floats that round to nearest"),
        ({FLOATS: struct.pack("Q", 4)}, "infinities and NaNs"),
    ],
)
def test_the_default_passes_it_over(with_a_gpu, answers, lacks):
    script = "\n    print(clq.current_context().device.kind, clq.devices()[0], sep='\\n')"
    kind, listed, refusal = with_a_gpu(answers, script + REFUSAL.format("gpu")).split("\n")
    assert kind == "cpu"
    assert listed.endswith(f"unusable, since it lacks {lacks}>")
    assert f"Relic lacks {lacks}. Choose from 1: " in refusal


def test_an_embedded_gpu_with_64_bit_integers_is_usable(with_a_gpu):
    answers = {**EMBEDDED, EXTENSIONS: b"cles_khr_int64\0"}
    assert with_a_gpu(answers, "print(clq.current_context().device.name)") == "Relic"


def test_when_it_is_the_only_device(with_a_gpu):
    refusal = with_a_gpu(OLD, REFUSAL.format(None), alone=True)
    assert refusal.startswith("no OpenCL device is usable: Relic lacks OpenCL 1.2. ")


@pytest.mark.parametrize(("alone", "code"), [(False, 0), (True, 3)])
def test_the_doctor_says_why(with_a_gpu, tmp_path, alone, code):
    script = f"""
        from clquant.rig import _command, _doctor
        _doctor._TABLES.clear()
        _command.main(["doctor", "--json={tmp_path}/report.json"])
    """
    output = with_a_gpu({COMPILER: FALSE}, script, alone)
    report = json.loads((tmp_path / "report.json").read_text())
    assert "device 0, Relic, is never used, since it lacks a compiler" in output
    assert report["exit_code"] == code
    assert report["default"] is None if alone else report["default"]["index"] == 1
