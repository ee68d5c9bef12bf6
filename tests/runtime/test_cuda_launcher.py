"""The CUDA launcher's host code, on a stand-in for NVIDIA's drivers."""

import json
import re
import subprocess
from pathlib import Path

import clquant as clq
import pytest

from tests.support import ROOT, cuda, run_python

HEADER = Path("/usr/local/cuda/include/cuda.h")
SCENES = [
    "operators",
    "shared_contexts",
    "queues_and_events",
    "imports",
    "exports",
    "foreign_streams",
    "constant_weights",
    "guards_on_foreign_streams",
    "graphs",
    "failures",
    "other_registers",
    "a_fault_in_a_kernel",
]


@pytest.fixture(scope="module")
def environment(tmp_path_factory):
    return cuda.environment(tmp_path_factory.mktemp("cuda"))


@pytest.mark.parametrize("scene", SCENES)
def test_on_the_stand_in(environment, scene):
    script = f"from tests.support import cuda; cuda.{scene}(); print('held')"
    assert run_python(script, **environment) == "held"


REFUSAL = """
try:
    clq.Context()
except (clq.DeviceError, ValueError) as error:
    print(error)
"""


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"NO_CUDA_DEVICE": 1}, "cuInit failed"),
        ({"CLQUANT_LAUNCHER": "metal"}, "CLQUANT_LAUNCHER must be opencl or cuda, not 'metal'"),
    ],
)
def test_a_launcher_that_cannot_work_says_why(environment, change, message):
    assert message in run_python(REFUSAL, **environment | change)


def test_the_doctor_reports_the_launcher(environment, tmp_path):
    script = "import sys; from clquant.rig._command import main; main(['doctor', *sys.argv[1:]])"
    text = run_python(script, "--json", tmp_path / "doctor.json", **environment)
    assert "launchers: opencl, cuda (in use)" in text
    (device,) = json.loads((tmp_path / "doctor.json").read_text())["devices"]
    assert (device["launcher"], device["launchers"]) == ("cuda", ["opencl", "cuda"])
    broken = environment | {"NO_CUDA_DEVICE": 1, "CLQUANT_LAUNCHER": ""}
    assert re.search("NOTE: .*cuInit failed", run_python(script, **broken))


def test_only_nvidia_has_the_choice(monkeypatch):
    monkeypatch.setenv("CLQUANT_LAUNCHER", "cuda")
    assert clq.Context("cpu").launcher == "opencl"
    with pytest.raises(clq.DeviceError, match="not a GPU of NVIDIA's"):
        clq.Context("cpu", launcher="cuda")
    with pytest.raises(ValueError, match='"opencl" or "cuda"'):
        clq.Context(launcher="CUDA 13")


DECLARATIONS = """
#include <cuda.h>
#include "runtime/cuda.h"
#define CONSTANT(name, value) _Static_assert(name == (value), #name);
CLQ_CUDA_CONSTANTS(CONSTANT)
#define SAME(ours, member, theirs, name) \\
    _Static_assert(offsetof(ours, member) == offsetof(theirs, name), #name); \\
    _Static_assert(sizeof(ours) == sizeof(theirs), #theirs);
SAME(clq_cu_attribute, value, CUlaunchAttribute, value)
SAME(clq_cu_launch, block, CUlaunchConfig, blockDimX)
SAME(clq_cu_launch, stream, CUlaunchConfig, hStream)
SAME(clq_cu_launch, attribute_count, CUlaunchConfig, numAttrs)
"""


@pytest.mark.skipif(not HEADER.exists(), reason="no CUDA toolkit")
def test_declarations_match_nvidias_header():
    command = ["cc", "-fsyntax-only", f"-I{ROOT / 'csrc'}", f"-I{HEADER.parent}", "-xc", "-"]
    compiled = subprocess.run(command, input=DECLARATIONS, text=True, capture_output=True)
    assert compiled.returncode == 0, compiled.stderr
    ours = re.findall(r"X\((\w+), (\w*), \((.*)\)\)", (ROOT / "csrc/runtime/cuda.h").read_text())
    assert len(ours) > 30
    for name, suffix, parameters in ours:
        declared = re.findall(rf"CUDAAPI cu{name}(?:{suffix})?\((.*?)\);", HEADER.read_text(), re.S)
        assert parameters.count(",") in [each.count(",") for each in declared], name
