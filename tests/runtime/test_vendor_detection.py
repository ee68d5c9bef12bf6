"""What is made of other vendors' answers to device queries, given by a driver that poses."""

import ctypes.util
import dataclasses
import struct
import subprocess
from pathlib import Path

import clquant as clq
import pytest

from tests.support import DRIVERS, run_python
from tests.support.variant_files import variant_files

pytestmark = pytest.mark.skipif(
    not (Path("/usr/include/CL/cl_icd.h").exists() and ctypes.util.find_library("pocl")),
    reason="needs the OpenCL headers and the system's PoCL",
)

TYPE, NAME, VERSION, EXTENSIONS, DOT_ACCELERATION = 0x1000, 0x102B, 0x102F, 0x1030, 0x1075
GFXIP_MAJOR, GFXIP_MINOR, SUB_GROUP_SIZES = 0x404A, 0x404B, 0x4108
SCHEDULING, LARGEST_GROUP = 0x41E4, 0x1004
ARM_DOT = "cl_arm_integer_dot_product"
MALI = f"{ARM_DOT}_int8 {ARM_DOT}_accumulate_int8 cl_arm_matrix_multiply"
INTEL_MATRICES = "cl_intel_subgroup_matrix_multiply_accumulate"


def khr(signed, unsigned, version="3.0", beside=""):
    return {
        EXTENSIONS: f"cl_khr_integer_dot_product {beside}",
        VERSION: f"OpenCL {version} ",
        DOT_ACCELERATION: struct.pack("6I", signed, unsigned, 0, 0, 0, 0),
    }


def intel(*sizes, extension=INTEL_MATRICES):
    return {EXTENSIONS: extension, SUB_GROUP_SIZES: struct.pack(f"{len(sizes)}N", *sizes)}


def amd(name, major, minor):
    return {
        EXTENSIONS: "cl_amd_device_attribute_query",
        NAME: name,
        GFXIP_MAJOR: struct.pack("I", major),
        GFXIP_MINOR: struct.pack("I", minor),
    }


@pytest.fixture(scope="module")
def on_a_gpu_that_answers(tmp_path_factory):
    driver = tmp_path_factory.mktemp("driver") / "posing.so"
    source = DRIVERS / "posing_driver.c"
    subprocess.run(["cc", "-shared", "-fPIC", "-w", source, "-ldl", "-o", driver], check=True)

    def run(answers, script, flags="", **more):
        # With no optimizer, and a cache folder that cannot be made, builds are quick.
        environment = {
            "POCL_EXTRA_BUILD_FLAGS": f"-cl-opt-disable {flags}",
            "CLQUANT_CACHE": driver,
            **more,
        }
        for query, answer in {TYPE: struct.pack("Q", 4), **answers}.items():
            data = f"{answer}\0".encode() if isinstance(answer, str) else answer
            environment[f"POSE_{query:X}"] = data.hex()
        return run_python(script, CLQUANT_DRIVERS=driver, CLQUANT_DEVICE="gpu", **environment)

    return run


@pytest.mark.parametrize(
    ("answers", "expected"),
    [
        ({EXTENSIONS: MALI}, "arm_dot8 arm_dot8_acc arm_mmul"),
        ({EXTENSIONS: f"{ARM_DOT}_int8 {ARM_DOT}_accumulate_saturate_int8"}, "arm_dot8"),
        (khr(True, True), "khr_dot"),
        (khr(False, True), ""),
        (khr(True, False), ""),
        (khr(True, True, version="1.2"), ""),
        (intel(16, 8, 32), "intel_dpas_8"),
        (intel(16, 32), "intel_dpas_16"),
        (intel(16, 32, extension=f"{INTEL_MATRICES}_tf32"), ""),
        (amd("gfx900:xnack-", 9, 0), ""),
        (amd("gfx906:sramecc+:xnack-", 9, 0), "amd_sdot4"),
        (amd("gfx942", 9, 4), "amd_sdot4"),
        (amd("gfx1010:xnack-", 10, 1), ""),
        (amd("gfx1030", 10, 3), "amd_sdot4"),
        (amd("gfx1100", 11, 0), "amd_sdot4"),
    ],
)
def test_features(on_a_gpu_that_answers, answers, expected):
    features = on_a_gpu_that_answers(answers, "print(*clq.devices()[0].features)").split()
    assert sorted(set(features).intersection(variant_files("matmul"))) == expected.split()


WARNINGS_OF = """
    import warnings
    with warnings.catch_warnings(record=True) as caught:
        print({})
    print(*(each.message for each in caught))
"""


def test_every_variant_that_a_call_sets_aside_is_named(on_a_gpu_that_answers):
    """PoCL has none of Mali's builtins."""
    call = "clq.matmul(np.int8([1, 2]), np.int8([3, 4]))"
    output = on_a_gpu_that_answers({EXTENSIONS: MALI}, WARNINGS_OF.format(call))
    assert output.startswith(
        "11\nclquant: the arm_dot8 variant is set aside, and the arm_dot8_acc variant is set aside,"
        " and the arm_mmul variant is set aside and a slower one takes its place: clBuildProgram"
    )


def test_khr_dot_is_built_as_opencl_c_3(on_a_gpu_that_answers):
    output = on_a_gpu_that_answers(
        khr(True, True),
        WARNINGS_OF.format("clq.row_sums(np.int8([1, 2]))"),
        flags="-Ddot4=7",  # a failure shows the options
    )
    assert output.startswith("3\nclquant: the khr_dot variant is set aside")
    assert "with -cl-std=CL3.0 " in output


def test_an_instruction_that_is_wrong_for_one_sign_is_set_aside(on_a_gpu_that_answers):
    """This arm_dot adds a's codes as signed, whatever their type."""
    flawed = "-Darm_dot(a,b)=(int)dot(convert_float4(as_char4(a)),convert_float4(b))"
    calls = "clq.variants(clq.row_sums), clq.row_sums(np.uint8([200, 100]))"
    output = on_a_gpu_that_answers(
        {EXTENSIONS: f"{ARM_DOT}_int8"},
        WARNINGS_OF.format(calls),
        flags=flawed,
    )
    assert output.startswith("['portable'] 300\nclquant: the arm_dot8 variant is set aside")
    assert "wrong answer" in output


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("Mali-T860", "t860 midgard"),
        ("Mali-G71 r0p0", "g71 bifrost"),
        ("Mali-G710 r0p0", "g710 valhall"),
        ("Mali-G78AE", "g78 valhall"),
        ("Immortalis-G720 MC12", "g720 fifth_gen"),
        ("gfx90a:xnack-", "gfx90a gfx9"),
        ("QUALCOMM Adreno(TM)", "generic generic"),
    ],
)
def test_target_and_family(on_a_gpu_that_answers, name, expected):
    script = "device = clq.devices()[0]; print(device.target, device.family)"
    assert on_a_gpu_that_answers({NAME: name}, script) == expected


@pytest.mark.parametrize(("capability", "family"), [(61, "pascal"), (86, "ampere"), (90, "hopper")])
def test_nvidia_families(capability, family):
    assert dataclasses.replace(clq.devices()[0], target=f"sm_{capability}").family == family


def test_wbsm_hint(on_a_gpu_that_answers):
    script = """
    plans = [clq.configure(clq.dequantize, np.int8([1]), 2) for _ in range(2)]
    try:
        plans[0].wbsm_hint = -3
    except ValueError as error:
        print(error)
    assert [plan.run().numpy() for plan in (*plans, plans[1], plans[0])] == [2] * 4
    """

    def with_capabilities(bits):
        answers = {EXTENSIONS: "cl_arm_scheduling_controls", SCHEDULING: struct.pack("Q", bits)}
        return on_a_gpu_that_answers(answers, script)

    assert with_capabilities(4) == "41E6=-3 41E6=0 41E6=-3"  # the plans share a kernel
    assert "wbsm_hint needs cl_arm_scheduling_controls" in with_capabilities(3)


def test_a_gpu_whose_kernels_take_smaller_groups_than_it_does(on_a_gpu_that_answers):
    script = """
    import warnings
    import pytest
    from tests.support import assert_as_reference, assert_same, codes, floats

    warnings.simplefilter("error")
    random = np.random.default_rng(0)
    a, b = codes(random, (70, 90), np.int8), codes(random, (90, 66), np.int8)
    x, weight = floats(random, (70, 64)), floats(random, (66, 64))
    assert_as_reference("matmul", a, b, b_zero_point=3)
    assert_as_reference("matmul", a, clq.pack(b))
    assert_as_reference("matmul", a, b, accumulator=clq.Accumulator(16, "saturate"))
    assert_as_reference("quantize_rows", x)
    assert_same(clq.gemm(a.astype("f4"), b.astype("f4")), (a.astype("i4") @ b).astype("f4"))
    four_bits = {"weights": "int4", "group_size": 32}
    assert_same(clq.Linear(weight, **four_bits)(x), clq.reference.Linear(weight, **four_bits)(x))
    with pytest.raises(ValueError, match="work-groups of 256 items. Leave variant out"):
        clq.matmul(a, b, variant="portable_tiled")
    plan = clq.configure(clq.quantize_rows, x)
    with pytest.raises(ValueError, match="from 1 to 128"):
        plan.local_size = 256
    print(clq.variants(clq.matmul), plan.local_size)
    """
    answers = {LARGEST_GROUP: struct.pack("N", 256)}
    assert on_a_gpu_that_answers(answers, script, POSE_KERNEL_GROUP=128) == "['portable'] (128,)"
