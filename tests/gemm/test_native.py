"""NVIDIA's own instructions against the emulation of their rules, bit for bit."""

import clquant as clq
import pytest

from tests.support.float_products import DATA, E4M3, FP8, WIDE, assert_same_bits, extreme, normal

BY_ROW_BLOCKS = clq.Format("fp8_block", group_rows=1)
pytestmark = pytest.mark.filterwarnings("error", "ignore:.*encountered in:RuntimeWarning")


CHIPS = {"sm_80": "a100", "sm_86": "a100", "sm_89": "ada", "sm_90": "h100", "sm_100": "b200"}


def assert_on_kernel(kernel, a, b, variant=None, **options):
    plan = clq.configure(clq.gemm, a, b, variant=variant, **options)
    assert plan.launches[-1].kernel == f"gemm/nvidia_{kernel}.cl"
    assert_same_bits(plan.run(), clq.gemm(a, b, variant="portable", **options))


def assert_as_emulated(a, b, interval=None, dtype="float32", **options):
    core = clq.TensorCore("h100", promote_every=interval)
    assert_on_kernel("wgmma", a, b, accumulator=core, dtype=dtype, **options)


@pytest.fixture
def _on_hopper():
    if "nvidia_wgmma" not in clq.current_context().device.features:
        pytest.skip("the device lacks nvidia_wgmma")


on_hopper = pytest.mark.usefixtures("_on_hopper")


@pytest.mark.parametrize(("a_type", "b_type"), WIDE + FP8)
def test_mma_sync(random, a_type, b_type):
    chip = CHIPS.get(clq.current_context().device.target)
    if chip is None or (chip == "a100" and (a_type, b_type) in FP8):
        pytest.skip("the device has no mma.sync with a known rule for these types")
    options = {"accumulator": clq.TensorCore(chip, instruction="mma"), "dtype": "float32"}
    for data in DATA:
        a, b = data(random, (140, 300), a_type), data(random, (88, 300), b_type).T
        assert_on_kernel("mma", a, b, "nvidia_ampere", **options)


@on_hopper
@pytest.mark.parametrize(("a_type", "b_type"), WIDE + FP8)
@pytest.mark.parametrize("interval", [None, 128])
def test_every_kind_of_value(random, a_type, b_type, interval):
    for data in DATA:
        a, b = data(random, (70, 300), a_type), data(random, (88, 300), b_type).T
        assert_as_emulated(a, b, interval)


@on_hopper
@pytest.mark.parametrize("dtype", [E4M3, "bfloat16"])
@pytest.mark.parametrize("interval", [None, 96])
def test_a_starting_sum(random, dtype, interval):
    for data in DATA:
        a, b = data(random, (70, 200), dtype), data(random, (200, 88), dtype)
        for start in (extreme, normal):
            assert_as_emulated(a, b, interval, initial=start(random, (70, 88), "float32"))


@on_hopper
@pytest.mark.parametrize("interval", [None, 128, 256])
@pytest.mark.parametrize("shape", [(1, 1, 1), (2500, 650, 3001), (4096, 512, 4096)])
def test_large_and_ragged_shapes(random, interval, shape):
    rows, depth, columns = shape
    a, w = normal(random, (rows, depth), E4M3), normal(random, (columns, depth), E4M3)
    assert_as_emulated(
        a, w.T, interval, "bfloat16", c=normal(random, columns, "f4"), beta=0.5, alpha=0.3
    )


@on_hopper
@pytest.mark.parametrize("shape", [(70, 300, 200), (4096, 384, 4000)])
@pytest.mark.parametrize(
    "formats", [(E4M3, E4M3), (BY_ROW_BLOCKS, "fp8_block"), ("fp8_block", BY_ROW_BLOCKS)], ids=str
)
def test_scales_by_row_and_by_block(random, shape, formats):
    rows, depth, columns = shape
    a, w = (
        clq.reference.encode(normal(random, (lines, depth), "f4"), format)
        for lines, format in zip((rows, columns), formats, strict=True)
    )
    assert_as_emulated(a, w.T, 128, "bfloat16")
    promoted = clq.TensorCore("h100", promote_every=128)
    assert_same_bits(
        clq.gemm(a, w.T, dtype="bfloat16"), clq.gemm(a, w.T, accumulator=promoted, dtype="bfloat16")
    )


@on_hopper
@pytest.mark.parametrize(
    ("formats", "interval"),
    [
        (("mxfp8", "mxfp8_e5m2"), None),
        (("fp8_block", "fp8_block"), 64),
        ((clq.Format(E4M3, group_size=256), clq.Format(E4M3, per_tensor=True)), None),
    ],
    ids=str,
)
def test_any_blocks_in_batches(random, formats, interval):
    for a_shape, w_shape in [((2, 70, 300), (2, 131, 300)), ((3, 1, 1, 300), (2, 136, 300))]:
        x, w = (normal(random, shape, "f4") for shape in (a_shape, w_shape))
        a, b = clq.reference.encode(x, formats[0]), clq.reference.encode(w, formats[1]).T
        assert_as_emulated(a, b, interval)
