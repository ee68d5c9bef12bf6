"""The core declares the OpenCL that it uses. A compiler compares that with Khronos's headers."""

import subprocess
from pathlib import Path

import pytest

from tests.support import ROOT

SOURCE = """
#define CL_TARGET_OPENCL_VERSION 300
#define CL_USE_DEPRECATED_OPENCL_1_1_APIS
#define CL_USE_DEPRECATED_OPENCL_1_2_APIS
#include <CL/cl_icd.h>
#include "runtime/opencl.h"
#include "runtime/vendor_queries.h"

#define CONSTANT(name, value) _Static_assert(CL_##name == (value), #name);
CLQ_OPENCL_CONSTANTS(CONSTANT)
CLQ_VENDOR_CONSTANTS(CONSTANT)

typedef cl_device_integer_dot_product_acceleration_properties_khr khr;
#define MEMBER(name) \\
    _Static_assert(offsetof(clq_dot_acceleration, name) == offsetof(khr, name), #name);
MEMBER(signed_accelerated)
MEMBER(unsigned_accelerated)
_Static_assert(sizeof(clq_dot_acceleration) == sizeof(khr), "clq_dot_acceleration");

#define FUNCTION(slot, result, name, parameters) \\
    _Static_assert(offsetof(cl_icd_dispatch, cl##name) == (slot) * sizeof(void *), #name); \\
    _Static_assert(_Generic(&cl##name, result(*) parameters: 1, default: 0), #name);
CLQ_OPENCL_FUNCTIONS(FUNCTION)
CLQ_OPENCL_LATER_FUNCTIONS(FUNCTION)
"""


@pytest.mark.skipif(not Path("/usr/include/CL/cl_icd.h").exists(), reason="no OpenCL headers")
def test_declarations_match_the_khronos_headers():
    command = ["cc", "-std=c11", "-fsyntax-only", f"-I{ROOT / 'csrc'}", "-xc", "-"]
    compiled = subprocess.run(command, input=SOURCE, text=True, capture_output=True)
    assert compiled.returncode == 0, compiled.stderr
