"""Compiles the variants with their real instructions, for machines that cannot run them."""

import shutil
import subprocess

import pytest
from support import ROOT

pytestmark = pytest.mark.skipif(not shutil.which("clang"), reason="clang is not installed")

STAGE = (
    "A=dtype_uint8 B=dtype_int8 RESULT=dtype_int8 REQUANTIZE=requantize_double OFFSETS A_SHIFT=0"
)


def run(command, text=None):
    done = subprocess.run(command, input=text, capture_output=True, text=True, errors="replace")
    assert done.returncode == 0, done.stderr
    return done.stdout


def clang(variant, defines, *flags):
    source = ROOT / "kernels" / "matmul" / f"{variant}.cl"
    options = [f"-D{each}" for each in f"{STAGE} {defines}".split()]
    return run(
        [
            "clang",
            "-cl-std=CL1.2",
            "-O2",
            "-w",
            "-include",
            "opencl-c.h",
            f"-I{ROOT / 'kernels'}",
            *options,
            *flags,
            source,
        ]
    )


@pytest.mark.skipif(not shutil.which("ptxas"), reason="NVIDIA's ptxas is not installed")
@pytest.mark.parametrize(
    ("variant", "shape", "instruction"),
    [
        ("nvidia_dp4a", "GROUP=256 TILE_COLUMNS=128", "dp4a.u32.s32"),
        ("nvidia_mma", "GROUP=256 TILE_COLUMNS=128", "m16n8k32.row.col.s32.u8.s8.s32"),
        ("nvidia_wgmma", "GROUP=384 TILE_COLUMNS=256", "m64n256k32.s32.u8.s8"),
    ],
)
def test_nvidia_variants_assemble(tmp_path, variant, shape, instruction):
    defines = f"{shape} TILE_ROWS=128 LANES=4 ON_CPU=0 ROUNDED_DIVISION"
    ptx = clang(variant, defines, "--target=nvptx64--nvidiacl", "-march=sm_80", "-S", "-o-")
    assert instruction in ptx
    body = ptx[ptx.index(".address_size") :].replace("//sm_90a ", "")
    (tmp_path / "kernel.ptx").write_text(f".version 8.4\n.target sm_90a\n{body}")
    run(["ptxas", "-arch=sm_90a", "-c", tmp_path / "kernel.ptx", "-o", tmp_path / "kernel.o"])


@pytest.mark.parametrize(
    ("variant", "instruction"),
    [("x86_avx512_vnni", "vpdpbusd\t%zmm"), ("x86_amx", "tdpbusd\t%tmm")],
)
def test_x86_variants_assemble(variant, instruction):
    defines = "GROUP=1 TILE_ROWS=128 TILE_COLUMNS=256 LANES=16 ON_CPU=1"
    target = ("--target=x86_64-linux-gnu", "-march=skylake-avx512")
    assert instruction in clang(variant, defines, *target, "-S", "-o-")
