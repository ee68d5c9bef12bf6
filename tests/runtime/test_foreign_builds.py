"""Compiles the variants with their real instructions, for machines that cannot run them."""

import re
import shutil
import subprocess

import pytest

from tests.support import ROOT, SIGN_PAIRS

pytestmark = pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")

STAGE = "RESULT=dtype_int8 REQUANTIZE=requantize_double OFFSETS"
MIXED = "A=dtype_uint8 B=dtype_int8 A_SHIFT=0"
PLANES = "A=dtype_int8 B=dtype_int8 PLANE_ROWS=8 WIDE_SUMS"
TO_INT16 = f"{PLANES} RESULT=dtype_int16 REQUANTIZE=requantize_double"
SHIFTED_TO = {
    "int8": "A=dtype_uint8 B=dtype_int8 A_SHIFT=-128",
    "uint8": "A=dtype_int8 B=dtype_uint8 A_SHIFT=128",
}
# The back end has no convention for calling kernels. PoCL too makes them plain functions.
AARCH64 = ("--target=aarch64-linux-gnu", "-D__kernel=", "-Dreqd_work_group_size(...)=used")
CPU_SHAPE = "GROUP=1 TILE_ROWS=128 TILE_COLUMNS=256 CORE_BYTES=131072 LANES=16 ON_CPU=1"
ROWS_ON_HOPPER = (
    "FLOAT=dtype_bfloat16 CODE=dtype_int8 ROUND=round_half_even BY_RECIPROCAL=0 SMOOTHS=0 "
    "HELD_VECTORS=4 AMAX_ACROSS_GROUPS=0 GROUP=256 LANES=8 ON_AMPERE ON_HOPPER"
)
SHORT_TILES = (
    "FLOAT=dtype_bfloat16 RANGED=0 HELD_VECTORS=1 HELD_TILES=4 ROW_LENGTH=32 ROW_SEGMENTS=1 "
    "TEAM_LOG2=2 GROUP=256 LANES=8 ON_AMPERE ON_HOPPER"
)
HELD_FILTERS = (
    f"{MIXED} RESULT=dtype_int8 REQUANTIZE=requantize_double BYTES RELU=0 RAGGED=0 W_ZERO_POINTS=1 "
    "DOT_nvidia_dp4a GROUP=128 ON_AMPERE ON_HOPPER"
)
HELD_INT16 = f"{TO_INT16} A_SHIFT=0 RAGGED=0 W_ZERO_POINTS=0 DOT_nvidia_dp4a GROUP=128 ON_AMPERE"
ARM_ACCUMULATE = "cl_arm_integer_dot_product_accumulate_int8"
SPIR = ("--target=spir64", "-emit-llvm")


def run(command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr
    return done.stdout


def clang(kernel, defines, *flags, compiler="clang"):
    """The assembly for kernels/<kernel>.cl."""
    stage = "" if "RESULT=" in defines or kernel == "quantize/encode" else STAGE
    options = [f"-D{each}" for each in f"{stage} {defines}".split()]
    common = ["-cl-std=CL1.2", "-O2", "-w", "-include", "opencl-c.h", f"-I{ROOT / 'kernels'}"]
    source = ROOT / "kernels" / f"{kernel}.cl"
    return run([compiler, *common, *options, *flags, "-S", "-o-", source])


def float_options(dtype):
    types = " ".join(f"{name}=dtype_{dtype}" for name in ("A", "B", "FLOAT"))
    return f"{types} ACTIVATE=activate_relu B_BY_ROWS=1"


def gpu_shape(group, rows, columns):
    return f"GROUP={group} TILE_ROWS={rows} TILE_COLUMNS={columns} LANES=4 ON_CPU=0"


def ring(columns, consumers=1, implicit_gemm=0, split_k=0, cluster=1, defers=0):
    return (
        f"GROUP={128 + 256 * consumers} TILE_COLUMNS={columns} LANES=2 ON_AMPERE ON_HOPPER "
        f"CLUSTER={cluster} DEFERS={defers} OVERLAP=0 "
        f"CONSUMERS={consumers} IMPLICIT_GEMM={implicit_gemm} SPLIT_K={split_k} RAGGED={split_k}"
    )


def grouped(dtype):
    stage = "RESULT=dtype_bfloat16 ACTIVATE=activate_relu ON_AMPERE RESIDENT=1"
    weights = "FIELD_BITS=4 DECODER=offset_binary GROUP_CHUNKS=4 ZERO_POINTS=1"
    return f"{stage} X=dtype_{dtype} {weights} GROUP=256 TILE_ROWS=16 TILE_COLUMNS=256"


def gemv(dtype):
    inputs = "FLOAT=dtype_float16 SMOOTHS=1 FIXED_SCALE=0 SIGNED_FIELDS=0 SPAN_IS_GROUP=1"
    return f"{grouped(dtype)} {inputs} GROUP=512 TILE_ROWS=2 TILE_COLUMNS=16 LANES=2"


def many_rows(dtype, rows, grouping):
    ring_slots = f"GROUPING={grouping} SLOT_DEPTH=128 TAKES_TURNS={int(grouping == 0)} ON_HOPPER"
    return f"{grouped(dtype)} {ring_slots} GROUP=384 TILE_ROWS={rows} TILE_COLUMNS=128 LANES=2"


NVFP4 = "DECODER=raw_bits ZERO_POINTS=0 WEIGHT_TRAITS=0x11021 SCALE_TRAITS=0x71143 BLOCK_SIZE=16"


def product_and_sums(variant, shape, dtype, *flags, **keywords):
    yield clang(f"matmul/{variant}", f"{shape} {SHIFTED_TO[dtype]}", *flags, **keywords)
    sums = f"CODE=dtype_{dtype} GROUP=256 LANES=16 ON_CPU=0"
    yield clang(f"reduce/{variant}", sums, *flags, **keywords)


def called(code, pattern):
    """The mangled names of the builtins that LLVM code calls."""
    return set(re.findall(rf"call .*@_Z\d+({pattern}\w*)", code))


@pytest.mark.skipif(not shutil.which("ptxas"), reason="NVIDIA's ptxas is not installed")
@pytest.mark.parametrize(
    ("kernel", "shape", "instruction"),
    [
        ("matmul/nvidia_dp4a", f"{MIXED} GROUP=256 TILE_COLUMNS=128", "dp4a.u32.s32"),
        (
            "matmul/nvidia_mma",
            f"{MIXED} GROUP=256 TILE_COLUMNS=128",
            "m16n8k32.row.col.s32.u8.s8.s32",
        ),
        ("matmul/nvidia_wgmma", f"{MIXED} {ring(192, split_k=1)}", "m64n192k32.s32.u8.s8"),
        (
            "matmul/nvidia_wgmma",
            f"{MIXED} RESULT=dtype_int32 {ring(256, cluster=2, defers=1)}",
            "multicast::cluster",
        ),
        ("matmul/nvidia_wgmma", f"{MIXED} {ring(64)} RESIDUAL LOOKUP", "prefetch.global.L2"),
        ("quantize/hadamard_gpu", "FLOAT=dtype_bfloat16 GROUP=256 ON_AMPERE", "ld.shared"),
        ("matmul/nvidia_wgmma", f"{PLANES} RESULT=dtype_int64 {ring(64, split_k=1)}", "s32.s8.s8"),
        ("matmul/nvidia_wgmma", f"{TO_INT16} {ring(32, implicit_gemm=1)}", "s32.s8.s8"),
        ("conv/settle_ties", "GROUP=256 ON_AMPERE ON_HOPPER", "dp4a.u32.u32"),
        (
            "conv/hopper_settle_ties",
            "CODE=dtype_uint8 CHANNELS=144 CHUNKS_LOG2=3 RUNS=2 PITCH=320 PLACES=128 RESIDENT=4 "
            "GROUP=128 ON_AMPERE ON_HOPPER",
            "m16n8k32.row.col.s32.s8.u8.s32",
        ),
        ("quantize/rows", ROWS_ON_HOPPER, "max.u16x2"),
        ("grouped/rows", "RESULT=dtype_bfloat16 GROUP=256 ON_AMPERE", "st.global"),
        ("quantize/encode", f"{SHORT_TILES} TRAITS=0x071143 CHOICES=0x4050", "satfinite.e4m3x2"),
        (
            "matmul/nvidia_wgmma",
            f"{MIXED} {ring(64, consumers=2, implicit_gemm=1)}",
            "m64n64k32.s32.u8.s8",
        ),
        (
            "matmul/nvidia/few_rows",
            f"{MIXED} GROUP=256 TILE_ROWS=16 TILE_COLUMNS=32 LANES=2",
            "m16n8k32.row.col.s32.s8.u8.s32",
        ),
        ("conv/depthwise", f"{HELD_FILTERS} TAPS=3 STRIDE=2 PIXELS=2 AHEAD=3", "dp4a.u32.s32"),
        (
            "conv/depthwise",
            f"{HELD_FILTERS} TAPS=5 STRIDE=1 PIXELS=2 AHEAD=1 REQUANTIZE=requantize_half_even RELU",
            "cvt.rni.s32.f32",
        ),
        ("conv/depthwise", f"{HELD_INT16} TAPS=3 STRIDE=1 PIXELS=2 AHEAD=3", "dp2a.hi.s32.s32"),
        (
            "conv/thin_nvidia_mma",
            f"{HELD_FILTERS} CHUNK=8 UNIT=1 GATHERS=1 ONE_STEP=0 SHARES=4",
            "m16n8k32.row.col.s32.s8.u8.s32",
        ),
        (
            "conv/wgmma_resident",
            f"{HELD_FILTERS} REQUANTIZE=requantize_half_even OFFSETS GROUP=512 SHARED_SIZE=230400 "
            "CHUNKS=4 SLAB=64 TAPS_DOWN=3 TAPS_ACROSS=3 GATHERS=1 RESIDUAL RESIDUAL_CLAMPS=1",
            "cvt.pack.sat.s8",
        ),
        ("grouped/nvidia_hopper", grouped("int8"), "m16n8k32.row.col.s32.s8.s8.s32"),
        ("grouped/nvidia_hopper", grouped("bfloat16"), "m16n8k16.row.col.f32.bf16"),
        ("grouped/nvidia_hopper_gemv", f"{gemv('int8')} ON_HOPPER", "griddepcontrol.wait"),
        ("grouped/wgmma/many_rows", many_rows("int8", 128, 0), "m64n128k32.s32.s8.s8"),
        ("grouped/wgmma/many_rows", many_rows("bfloat16", 256, 3), "m64n256k16.f32.bf16.bf16"),
        (
            "grouped/wgmma/many_rows",
            f"{many_rows('bfloat16', 256, 2)} {NVFP4} GROUP_CHUNKS=2",
            "fma.rn.bf16x2",
        ),
        (
            "gemm/nvidia_fma",
            f"{float_options('float32')} GROUP=128 TILE_COLUMNS=128",
            "cp.async.ca",
        ),
        (
            "gemm/nvidia_mma",
            f"{float_options('float16')} GROUP=256 TILE_COLUMNS=128",
            "m16n8k16.row.col.f32.f16",
        ),
        (
            "gemm/nvidia_wgmma",
            f"{float_options('float16')} {ring(256)}",
            "m64n256k16.f32.f16",
        ),
        (
            "gemm/nvidia_wgmma",
            f"{float_options('float32')} {ring(128)} A=dtype_float8_e4m3fn B=dtype_float8_e5m2 "
            "B_BY_ROWS=0 SCALED PROMOTES=128 RUN_IS_SLOT=1 STARTS=1 SCALES_RUNS=1",
            "m64n128k32.f32.e4m3.e5m2",
        ),
    ],
    ids=lambda each: each if "/" in each else "",
)
def test_nvidia_variants_assemble(tmp_path, kernel, shape, instruction):
    defines = f"TILE_ROWS=128 LANES=4 ON_CPU=0 ROUNDED_DIVISION {shape}"
    ptx = clang(kernel, defines, "--target=nvptx64--nvidiacl", "-march=sm_80")
    assert instruction in ptx
    body = ptx[ptx.index(".address_size") :].replace("//sm_90a ", "")
    (tmp_path / "kernel.ptx").write_text(f".version 8.4\n.target sm_90a\n{body}")
    run(["ptxas", "-arch=sm_90a", "-c", tmp_path / "kernel.ptx", "-o", tmp_path / "kernel.o"])


@pytest.mark.skipif(not shutil.which("ptxas"), reason="NVIDIA's ptxas is not installed")
@pytest.mark.parametrize(
    ("kernel", "shape"),
    [
        ("nvidia_mma", f"{grouped('int8')} FIELD_BITS=8 GROUP=64 TILE_COLUMNS=32"),
        ("nvidia_mma", f"{grouped('bfloat16')} X_TERMS=2"),
        ("nvidia_mma_gemv", gemv("int8")),
        ("nvidia_mma_gemv", gemv("float16")),
        ("nvidia_mma_gemv", f"{gemv('bfloat16')} X_TERMS=2"),
        ("nvidia_mma_gemv", f"{gemv('bfloat16')} {NVFP4}"),
        ("split_inputs", "FLOAT=dtype_float16 GROUP=256 ON_AMPERE"),
    ],
    ids=lambda each: "" if " " in each else each,
)
def test_grouped_kernels_assemble_for_ampere(tmp_path, kernel, shape):
    """ptxas refuses Hopper's instructions there, and more than 48 KB of shared memory."""
    defines = f"LANES=4 ON_CPU=0 ROUNDED_DIVISION {shape}"
    ptx = clang(f"grouped/{kernel}", defines, "--target=nvptx64--nvidiacl", "-march=sm_80")
    body = ptx[ptx.index(".address_size") :]
    assert "sm_90" not in body
    (tmp_path / "kernel.ptx").write_text(f".version 7.4\n.target sm_80\n{body}")
    run(["ptxas", "-arch=sm_80", "-c", tmp_path / "kernel.ptx", "-o", tmp_path / "kernel.o"])


@pytest.mark.parametrize(
    ("variant", "instruction"),
    [
        ("x86_avx512", "vpmaddwd\t%zmm"),
        ("x86_avx_vnni", "vpdpbusd\t%ymm"),
        ("x86_avx512_vnni", "vpdpbusd\t%zmm"),
        ("x86_amx", "tdpbusd\t%tmm"),
    ],
)
def test_x86_variants_assemble(variant, instruction):
    target = ("--target=x86_64-linux-gnu", "-march=skylake-avx512")
    assert instruction in clang(f"matmul/{variant}", f"{MIXED} {CPU_SHAPE}", *target)


@pytest.mark.parametrize(
    ("dtype", "instruction", "processor"),
    [("int8", "sdot", "generic"), ("uint8", "udot", "cortex-a76")],
)
def test_aarch64_sdot_assembles(dtype, instruction, processor):
    """PoCL compiles for "generic" on a processor that it does not know."""
    defines = f"{SHIFTED_TO[dtype]} {CPU_SHAPE}"
    code = clang("matmul/aarch64_sdot", defines, *AARCH64, f"-mcpu={processor}")
    found = set(re.findall(r"(\wdot)\tv\d+\.4s, v\d+\.16b, v\d+\.4b\[(\d)\]", code))
    assert found == {(instruction, word) for word in "0123"}


def test_a_chain_assembles_for_aarch64():
    code = clang("chain/aarch64_sdot", CPU_SHAPE, *AARCH64, "-mcpu=generic", "-O1")
    assert re.search(r"sdot\tv\d+\.4s, v\d+\.16b, v\d+\.16b", code)


def clang_for(chip):
    for compiler in filter(shutil.which, ["clang", *(f"clang-{n}" for n in range(15, 23))]):
        command = [compiler, "--target=amdgcn-amd-amdhsa", "-nogpulib", "--print-supported-cpus"]
        if chip in subprocess.run(command, capture_output=True, text=True).stderr.split():
            return compiler
    return pytest.skip(f"no installed clang knows {chip}")


@pytest.mark.parametrize(
    ("chip", "dtype", "instruction"),
    [
        ("gfx906", "int8", r"v_dot4_i32_i8 [^:]*"),
        ("gfx1030", "uint8", r"v_dot4_u32_u8 [^:]*"),
        ("gfx1100", "int8", r"v_dot4_i32_iu8 .* neg_lo:\[1,1,0\]"),  # both are signed
    ],
)
def test_amd_sdot4_assembles(chip, dtype, instruction):
    target = ("--target=amdgcn-amd-amdhsa", f"-mcpu={chip}", "-nogpulib")
    shape, compiler = gpu_shape(256, 128, 64), clang_for(chip)
    for code in product_and_sums("amd_sdot4", shape, dtype, *target, compiler=compiler):
        dots = re.findall("v_dot4.*", code)
        assert dots
        assert all(re.fullmatch(instruction, dot) and "clamp" not in dot for dot in dots)


@pytest.mark.parametrize(
    ("variant", "flag", "dtype", "builtin"),
    [
        ("arm_dot8", "-Dcl_arm_integer_dot_product_int8", "int8", "arm_dotDv4_cS_"),
        ("arm_dot8", "-Dcl_arm_integer_dot_product_int8", "uint8", "arm_dotDv4_hS_"),
        ("arm_dot8_acc", f"-D{ARM_ACCUMULATE}", "int8", "arm_dot_accDv4_cS_i"),
        ("arm_dot8_acc", f"-D{ARM_ACCUMULATE}", "uint8", "arm_dot_accDv4_hS_j"),
        ("khr_dot", "-cl-std=CL3.0", "int8", "dot_4x8packed_ss_intjj"),
        ("khr_dot", "-cl-std=CL3.0", "uint8", "dot_4x8packed_uu_uintjj"),
    ],
)
def test_dot_products_call_the_builtins_that_clang_declares(variant, flag, dtype, builtin):
    shape = gpu_shape(256, 64, 64) if variant == "khr_dot" else gpu_shape(64, 4, 4)
    for code in product_and_sums(variant, shape, dtype, *SPIR, "-O0", flag):
        assert called(code, "(?:arm_)?dot") == {builtin}


def declaring(tmp_path, *functions):
    """Flags for builtins that clang does not declare."""
    header = tmp_path / "builtins.h"
    header.write_text("".join(f"__attribute__((overloadable)) {each};\n" for each in functions))
    return *SPIR, "-O0", "-include", header


@pytest.mark.parametrize(
    ("kernel", "defines", "operands"),
    [
        ("matmul", f"{gpu_shape(64, 32, 32)} {SHIFTED_TO['int8']}", "Dv4_cS_i"),
        ("matmul", f"{gpu_shape(64, 32, 32)} {SHIFTED_TO['uint8']}", "Dv4_hS_j"),
        (
            "gemm/blocks",
            f"{gpu_shape(16, 2, 4)} A=dtype_int8 B=dtype_int8 A_SHIFT=0 RUN=4",
            "Dv4_cS_i",
        ),
        ("gemm/blocks", f"{gpu_shape(16, 2, 4)} {float_options('float16')} RUN=1", "fff"),
    ],
    ids=lambda each: "" if " " in each else each,
)
def test_arm_mmul_calls_its_builtin(tmp_path, kernel, defines, operands):
    overloads = [("char4", "int"), ("uchar4", "uint"), ("float", "float")]
    flags = declaring(tmp_path, *(f"{c} arm_matrix_multiply({a}, {a}, {c})" for a, c in overloads))
    code = clang(f"{kernel}/arm_mmul", defines, *flags)
    assert called(code, "(?:arm_|barrier)") == {f"arm_matrix_multiply{operands}"}


@pytest.mark.parametrize(("size", "share"), [(8, "int"), (16, "short")])
@pytest.mark.parametrize("types", SIGN_PAIRS, ids="-".join)
def test_intel_dpas_calls_its_builtin(tmp_path, size, share, types):
    name = f"intel_sub_group_{types[0][0]}8_{types[1][0]}8_matrix_mad_k32"
    a, b = (dtype.removesuffix("int8") for dtype in types)
    flags = declaring(tmp_path, f"int8 {name}({a}{share}8, {b}int8, int8)")
    operands = f"A=dtype_{types[0]} B=dtype_{types[1]} A_SHIFT=0"
    defines = f"{gpu_shape(4 * size, 64, 4 * size)} {operands}"
    code = clang(f"matmul/intel_dpas_{size}", defines, *flags)
    assert [each[: len(name)] for each in called(code, "(?:intel_|barrier)")] == [name]
    required = re.search(r"!intel_reqd_sub_group_size (!\d+)", code)[1]
    assert f"{required} = !{{i32 {size}}}" in code


def test_an_instruction_of_one_sign_refuses_two():
    with pytest.raises(AssertionError, match="cannot mix signs"):
        clang("matmul/arm_dot8", f"{gpu_shape(64, 4, 4)} {MIXED} EMULATE", *SPIR)
