"""TensorCore against others' evidence: records of hardware, a published model, and cuBLAS."""

import os
from pathlib import Path

import clquant as clq
import ml_dtypes
import numpy as np
import pytest

from tests.support.float_products import (
    DATA,
    E2M3,
    E3M2,
    E4M3,
    E5M2,
    FP4,
    INSTRUCTIONS,
    assert_same_bits,
    extreme,
    finite,
    normal,
)

pytestmark = pytest.mark.filterwarnings("ignore:.*encountered in:RuntimeWarning")

RECORDED = {"fp16": "float16", "bf16": "bfloat16", "tf32": "float32", "e4m3": E4M3, "e5m2": E5M2}
PTX = {"float16": "f16", "bfloat16": "bf16", "float32": "tf32", E4M3: "e4m3", E5M2: "e5m2"}
PTX |= {FP4: "e2m1", E2M3: "e2m3", E3M2: "e3m2"}
AMD = {"float16": "8_f16", "bfloat16": "8_bf16", "float32": "4_xf32"}
AMD |= {"float8_e4m3fnuz": "fp8", "float8_e5m2fnuz": "bf8"}


def test_records_of_hardware():
    """The folder has files such as h100-fp16.npz, with d = sum(a * b) + c as float32 arrays."""
    if "CLQUANT_TENSOR_CORE_RECORDS" not in os.environ:
        pytest.skip("CLQUANT_TENSOR_CORE_RECORDS names no folder of records")
    paths = sorted(Path(os.environ["CLQUANT_TENSOR_CORE_RECORDS"]).glob("*.npz"))
    assert paths
    for path in paths:
        chip, kind = path.stem.split("-")
        core = clq.TensorCore(chip, instruction="mma" if chip == "b200" else None)
        with np.load(path) as records:
            a, b = (records[side].astype(RECORDED[kind]) for side in "ab")
            c, d = (records[side][:, None, None] for side in "cd")
        for gemm in (clq.gemm, clq.reference.gemm):
            sums = gemm(a[:, None], b[..., None], accumulator=core, initial=c, dtype="float32")
            assert_same_bits(sums, d)


def tensor(x):
    torch = pytest.importorskip("torch")
    bits = ml_dtypes.finfo(x.dtype).bits
    if bits < 8:  # mmasim holds these in a byte's six low bits
        return torch.from_numpy(x.view(np.uint8) << (6 - bits))
    return torch.from_numpy(x.view(f"i{x.itemsize}").copy()).view(getattr(torch, x.dtype.name))


def simulated_instruction(chip, a_type, b_type):
    pytest.importorskip("mmasim")
    from mmasim.amd.sim import MFMA
    from mmasim.nv_ptx.sim import MMA, WGMMA, TCGen05MMA

    if chip == "mi300":
        form = f"16_{AMD[a_type]}_{AMD[b_type]}" if "fnuz" in a_type else AMD[a_type]
        return MFMA("CDNA3", f"f32_32x32x{form}")
    depth, types = 32 // np.dtype(a_type).itemsize, f"f32.{PTX[a_type]}.{PTX[b_type]}"
    if chip == "v100":
        return MMA("Volta", f"m8n8k4.{types}.f32")
    if chip in ("a100", "ada"):
        return MMA("Ampere" if chip == "a100" else "Ada Lovelace", f"m16n8k{depth}.{types}.f32")
    if chip == "h100":
        return WGMMA("Hopper", f"m64n8k{depth}.{types}")
    return TCGen05MMA("Blackwell", f"m64n8k32.kind::f8f6f4.{types}")


@pytest.mark.parametrize(
    ("chip", "a_type", "b_type"), [(chip, *types) for chip, mma, *types in INSTRUCTIONS if not mma]
)
def test_mmasim_agrees_on_every_kind_of_value(random, endure, chip, a_type, b_type):
    """It does not model FP8 on the 16-bit units, which only the records show."""
    model = simulated_instruction(chip, a_type, b_type)
    for data in DATA * (20 if endure else 1):
        a, b = data(random, (16, 64), a_type), data(random, (24, 64), b_type)
        c = extreme(random, (16, 24), "float32")
        expected = model(tensor(a), tensor(b).T, tensor(c)).numpy()
        sums = clq.gemm(a, b.T, accumulator=clq.TensorCore(chip), initial=c, dtype="float32")
        assert_same_bits(sums, expected)


@pytest.mark.parametrize(
    ("format", "form"),
    [
        ("mxfp8", "k32.kind::mxf8f6f4.block32.f32.e4m3.e4m3.ue8m0"),
        ("mxfp6_e3m2", "k32.kind::mxf8f6f4.block32.f32.e3m2.e3m2.ue8m0"),
        ("mxfp4", "k64.kind::mxf4nvf4.block32.f32.e2m1.e2m1.ue8m0"),
        ("nvfp4", "k64.kind::mxf4nvf4.block16.f32.e2m1.e2m1.ue4m3"),
    ],
)
def test_mmasim_agrees_on_blackwells_block_scales(random, format, form):
    model = pytest.importorskip("mmasim.nv_ptx.sim").TCGen05MMABlockScale(
        "Blackwell", f"m128n8{form}"
    )
    format = clq.Format(format)
    whole = {"global_scale": 1.0} if format.name == "nvfp4" else {}
    for low, high in [(120, 128), (0, 128), (0, 128 if whole else 256), (55, 65)]:
        codes = [finite(random, (lines, 128), format.element.dtype) for lines in (16, 24)]
        codes[0][:, 16:64] = 0
        scales = [
            random.integers(low, high, (len(each), 128 // format.group_size), np.uint8).view(
                format.scale_dtype
            )
            for each in codes
        ]
        a, b = (clq.Encoded(*each, format, **whole) for each in zip(codes, scales, strict=True))
        c = extreme(random, (16, 24), "float32")
        x, w = map(tensor, codes)
        if "k64" in form:
            x, w = (each[:, ::2] << 2 | each[:, 1::2] >> 2 for each in (x, w))
        expected = tensor(c)
        steps = (each.chunk(x.shape[1] // 32, 1) for each in (x, w, *map(tensor, scales)))
        for left, right, left_scales, right_scales in zip(*steps, strict=True):
            expected = model(left, right.T, expected, left_scales, right_scales.T)
        assert_same_bits(clq.gemm(a, b.T, accumulator=clq.TensorCore("b200"), initial=c), expected)


@pytest.fixture
def torch_on_hopper():
    torch = pytest.importorskip("torch")
    if not torch.cuda.is_available() or torch.cuda.get_device_capability() != (9, 0):
        pytest.skip("torch has no Hopper GPU")
    return torch


def assert_everywhere(expected, a, b, **options):
    """On the GPU's instruction, emulated on the GPU, and on a CPU if there is one."""
    expected = expected.cpu().numpy()
    for variant in (None, "portable"):
        assert_same_bits(clq.gemm(a, b, dtype="float32", variant=variant, **options), expected)
    if any(device.kind == "cpu" for device in clq.devices()):
        with clq.Context("cpu"):
            assert_same_bits(clq.gemm(a, b, dtype="float32", **options), expected)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_the_bits_of_torch_mm(random, torch_on_hopper, dtype):
    """At a shape where cuBLAS does not split K."""
    a, w = normal(random, (2048, 512), dtype), normal(random, (2048, 512), dtype)
    operands = tensor(a).cuda(), tensor(w).cuda().T
    expected = torch_on_hopper.mm(*operands, out_dtype=torch_on_hopper.float32)
    assert_everywhere(expected, a, w.T, accumulator=clq.TensorCore("h100"))


@pytest.mark.parametrize("is_fast", [True, False])
@pytest.mark.parametrize("a_type", [E4M3, E5M2])
def test_the_bits_of_torch_scaled_mm(random, torch_on_hopper, is_fast, a_type):
    a, w = (
        clq.encode(normal(random, (lines, 1040), "f4"), clq.Format(dtype, per_tensor=True))
        for lines, dtype in ((512, a_type), (1024, E4M3))
    )
    expected = torch_on_hopper._scaled_mm(
        tensor(a.codes).cuda(),
        tensor(w.codes).cuda().T,
        *(tensor(each.scales).cuda() for each in (a, w)),
        out_dtype=torch_on_hopper.float32,
        use_fast_accum=is_fast,
    )
    core = clq.TensorCore("h100", promote_every=None if is_fast else 128)
    assert_everywhere(expected, a, w.T, accumulator=core)
