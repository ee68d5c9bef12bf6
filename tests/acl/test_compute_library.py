"""One test for each row of the tables in docs/reference/compute-library-map.md."""

import dataclasses
import re

import clquant as clq
import numpy as np
import pytest
from clquant import acl

from tests.support import ROOT, assert_same
from tests.support.acl import (
    Info,
    Lhs,
    Rhs,
    Stage,
    assert_acl_as_reference,
    elements,
    fixed_point,
    stored,
)

A = np.arange(1, 13, dtype=np.uint8).reshape(3, 4)
X = np.float32([[127, -1], [3, -254], [0, 0]])
BLOCKS = {"lhs_info": Lhs(4, 4), "rhs_info": Rhs(4, 4)}

# The four classes: operator, arguments, and the result.
KERNELS = {
    "reduction": (clq.row_sums, lambda: [clq.to_device(A)], [10, 26, 42]),
    "scale_factor": (clq.scale_factor, lambda: [clq.to_device(X)], [1, 2, 0]),
    "biases": (
        clq.accumulate_biases,
        lambda: [clq.to_device(X), [1, 2]],
        (X + np.float32([1, 2])).tolist(),
    ),
    "border": (clq.fill_border, lambda: [clq.to_device(X), (1, 0)], [[0, 0], [3, -254], [0, 0]]),
}
each_kernel = pytest.mark.parametrize(("op", "arguments", "result"), KERNELS.values(), ids=KERNELS)


def test_the_tables_name_every_field_and_every_test():
    rows = re.findall(
        r"^\| (`.*) \| .* \| (.*) \|$",
        (ROOT / "docs/reference/compute-library-map.md").read_text("utf-8"),
        re.M,
    )
    named = {f"test_{test.strip('`')}" for _, test in rows}
    assert named == {
        name for name in globals() if name.startswith("test_") and "the_tables" not in name
    }
    members = " ".join(member for member, _ in rows)
    fields = (field.name for kind in (Info, Lhs, Rhs, Stage) for field in dataclasses.fields(kind))
    assert [name for name in fields if f"`{name}`" not in members] == []


@each_kernel
def test_configure(op, arguments, result):
    given = arguments()
    before = given[0].numpy()
    plan = clq.configure(op, *given)
    assert_same(given[0], before)
    compiled = plan.context.program_count
    assert plan.run().numpy().tolist() == result
    assert plan.context.program_count == compiled


@each_kernel
def test_compile_context(op, arguments, result):
    with clq.Context() as context:
        plan = clq.configure(op, *arguments())
    assert plan.context is context
    assert context.program_count > 0
    assert plan.run().numpy().tolist() == result


@each_kernel
def test_validate(op, arguments, result):
    first, *rest = arguments()
    assert clq.validate(op, clq.Spec(first.shape, first.dtype), *rest).shape == np.shape(result)
    with pytest.raises(TypeError, match="not int64"):
        clq.validate(op, clq.Spec(first.shape, np.int64), *rest)


@each_kernel
def test_run(op, arguments, result):
    plan, queue = clq.configure(op, *arguments()), clq.Queue(profiling=True)
    assert plan.run(plan.window, queue=queue).numpy().tolist() == result
    assert plan.event.ended > 0


def test_run_op():
    bound, other = (clq.to_device(np.ones((3, 3), np.uint8)) for _ in range(2))
    assert clq.configure(clq.fill_border, bound, 1).run(x=other) is other
    assert (bound.numpy().sum(), other.numpy().sum()) == (9, 1)


def test_window():
    plan = clq.configure(
        clq.accumulate_biases, clq.to_device(np.zeros((2, 3), np.float32)), [1, 2, 3]
    )
    assert plan.window == np.s_[0:2, 0:3]
    assert plan.run(np.s_[1:, 1:]).numpy().tolist() == [[0, 0, 0], [0, 2, 3]]


@each_kernel
def test_is_parallelisable(op, arguments, result):
    plan = clq.configure(op, *arguments())
    assert plan.parallelisable == (op is not clq.fill_border)
    if plan.parallelisable:
        assert plan.run(np.s_[1:2]).numpy()[1].tolist() == result[1]
    else:
        with pytest.raises(ValueError, match="not parallelisable"):
            plan.run(np.s_[1:2])


@each_kernel
def test_border_size(op, arguments, result):
    expected = clq.BorderSize(1, 0) if op is clq.fill_border else clq.BorderSize(0)
    assert clq.configure(op, *arguments()).border_size == expected


@each_kernel
def test_lws_hint(op, arguments, result):
    plan = clq.configure(op, *arguments())
    plan.local_size = 8
    assert {launch.local_size for launch in plan.launches} == {8}
    assert plan.run().numpy().tolist() == result


def test_wbsm_hint():
    """test_vendor_detection.py follows the hint into a driver that takes it."""
    plan = clq.configure(clq.row_sums, A)
    with pytest.raises(ValueError, match="from -31 to 31"):
        plan.wbsm_hint = 32
    if "arm_batch_modifier" in plan.context.device.features:
        plan.wbsm_hint = 2
        assert plan.wbsm_hint == 2
    else:
        with pytest.raises(ValueError, match="needs cl_arm_scheduling_controls"):
            plan.wbsm_hint = 2


def test_config_id():
    def config_id(a, **options):
        return clq.configure(clq.row_sums, a, variant="portable", **options).config_id

    assert config_id(A) == config_id(A + 1) == "row_sums_portable_a_uint8_3x4"
    assert len({config_id(A), config_id(A[:2]), config_id(A.view(np.int8)), config_id(A, k=2)}) == 4


def test_target():
    device = clq.current_context().device
    assert dataclasses.replace(device, target="g76").family == "bifrost"
    for variant in clq.variants(clq.row_sums):
        plan = clq.configure(clq.row_sums, A, variant=variant)
        assert (plan.context.device, plan.launches[0].kernel) == (device, f"reduce/{variant}.cl")


def test_max_workgroup_size():
    plan = clq.configure(clq.accumulate_biases, clq.to_device(X), [1, 2])
    plan.local_size = largest = plan.max_work_group_size
    assert plan.launches[0].local_size == largest > 1
    assert_same(plan.run(), X + np.float32([1, 2]))
    with pytest.raises(ValueError, match=f"from 1 to {largest}"):
        plan.local_size = 2 * largest


def test_gws_from_window():
    a = np.ones((256, 256), np.float32)
    plan = clq.configure(acl.gemm, a, a, info=Info(256, 256, 256, **BLOCKS))
    assert plan.global_size() == plan.global_size(plan.window) == (64 * 64,)
    assert plan.global_size(np.s_[32:64, :128]) == (8 * 32,)
    assert plan.global_size(np.s_[:0]) == (0,)


def test_kernel():
    (launch,) = clq.configure(clq.accumulate_biases, clq.to_device(X), [1, 2]).launches
    assert launch.kernel == "epilogue/accumulate_biases.cl"
    assert "-DFLOAT=dtype_float32" in launch.options


def test_reduction():
    out = clq.empty((2, 3), np.int32)
    clq.configure(clq.row_sums, np.int8([A, -A.view(np.int8)]), out=out).run()
    assert out.numpy().tolist() == [[10, 26, 42], [-10, -26, -42]]


def test_reduction_k():
    assert clq.row_sums(A, k=2).tolist() == [3, 11, 19]


def test_reduction_scalar():
    assert clq.row_sums(A, scalar=-2).tolist() == [-20, -52, -84]
    assert clq.row_sums(A, scalar=0).tolist() == [0, 0, 0]
    assert clq.row_sums(A, scalar=None).tolist() == [10, 26, 42]


def test_reduction_is_reshaped():
    with pytest.raises(TypeError, match="is_reshaped"):
        clq.row_sums(A, is_reshaped=True)


def test_scale_factor():
    out = np.zeros(3, np.float32)
    clq.scale_factor(X, out=out)
    assert out.tolist() == [1, 2, 0]


def test_scale_factor_reset():
    x = clq.to_device(X)
    plan = clq.configure(clq.scale_factor, x)
    plan.run()
    x[...] = X / 2
    assert plan.run().numpy().tolist() == [0.5, 1, 0]


@pytest.mark.parametrize("dtype", [np.float32, np.float16])
def test_accumulate_biases(dtype):
    accum = X.astype(dtype)
    clq.accumulate_biases(accum, [1, 0.5])
    assert accum.tolist() == [[128, -0.5], [4, -253.5], [1, 0.5]]


def test_fill_border():
    tensor = np.ones((4, 5), np.int16)
    clq.fill_border(tensor[:3, 1:], (1, 0, 0, 2))
    assert tensor.tolist() == [[1, 0, 0, 0, 0], [1, 0, 0, 1, 1], [1, 0, 0, 1, 1], [1] * 5]


def test_border_limit():
    border = clq.BorderSize(2).limit(clq.BorderSize(0, 1, 0, 5))
    assert clq.fill_border(np.ones((1, 4), np.uint8), border).tolist() == [[0, 0, 1, 0]]


def test_border_mode():
    modes = ("constant", "replicate", "undefined")
    filled = [clq.fill_border(np.uint8([[7, 8, 9]]), (0, 1), mode)[0].tolist() for mode in modes]
    assert filled == [[0, 8, 0], [8, 8, 8], [7, 8, 9]]


def test_constant_border():
    assert clq.fill_border(np.int32([[7, 8, 9]]), (0, 1), value=-5).tolist() == [[-5, 8, -5]]


def lowp(a=A, b=A.T, bias=None, kernel="native", **fields):
    return assert_acl_as_reference(
        "gemmlowp",
        a,
        b,
        bias,
        info=Info(**{"m": 3, "n": 3, "k": 4, **BLOCKS, **fields}),
        kernel=kernel,
    )


GRAM = A.astype(np.int32) @ A.T


def test_sizes():
    """Reshaped operands do not tell them."""
    operands = acl.reshape_lhs(A, Lhs(4, 4)), acl.reshape_rhs(A.T, Rhs(4, 4))
    assert_same(lowp(*operands, kernel="reshaped", m=2), GRAM[:2])
    assert_same(lowp(*operands, kernel="reshaped", n=1), GRAM[:, :1])
    assert_same(lowp(*operands, kernel="reshaped", k=3), A[:, :3].astype(np.int32) @ A.T[:3])
    with pytest.raises(ValueError, match=r"a must end in shape \(2, 4\) for m = 2"):
        lowp(m=2)


def test_depth_output_gemm3d():
    assert_same(lowp(np.vstack([A, A]), m=6, depth_output_gemm3d=2), np.stack([GRAM, GRAM]))


def test_reinterpret_input_as_3d():
    assert_same(lowp(np.stack([A, A]), m=6, reinterpret_input_as_3d=True), np.vstack([GRAM, GRAM]))


def test_broadcast_bias():
    a, bias = np.eye(2, dtype=np.float32), np.float32([[10, 20], [30, 40]])
    info = Info(2, 2, 2, **BLOCKS)
    assert_same(acl.gemm(a, a, bias, info=info), a + bias)
    assert_same(
        acl.gemm(a, a, bias[0], info=dataclasses.replace(info, broadcast_bias=True)), a + bias[0]
    )
    with pytest.raises(ValueError, match="with broadcast_bias=False"):
        acl.gemm(a, a, bias[0], info=info)


def test_fp_mixed_precision():
    ones = np.ones((1, 3000), np.float16)
    for mixed, total in ((False, 2048), (True, 3000)):
        info = Info(1, 1, 3000, fp_mixed_precision=mixed, **BLOCKS)
        assert (
            assert_acl_as_reference(
                "gemm", *stored(ones, ones.T, info, "reshaped"), info=info, kernel="reshaped"
            )
            == total
        )


def test_has_pad_y():
    for padded, copies in ((False, 2), (True, 0)):
        a, out = (
            clq.to_device(np.full((2, 2, 5, 4), 9, np.uint8)),
            clq.to_device(np.full((2, 2, 4, 3), -1, np.int32)),
        )
        a[:, :, :3] = A
        info = Info(6, 3, 4, 2, True, has_pad_y=padded, **BLOCKS)
        plan = clq.configure(acl.gemmlowp, a[:, :, :3], A.T, info=info, out=out[:, :, 1:])
        plan.run()
        assert out.numpy().tolist() == [[[[-1] * 3, *GRAM.tolist()]] * 2] * 2
        assert len(plan.launches) == 1 + copies


def test_activation_info():
    info = Info(1, 3, 1, activation_info=clq.Activation("lu_bounded_relu", 2, -1), **BLOCKS)
    assert acl.gemm([[1]], [[-3, 1, 3]], info=info).tolist() == [[-1, 1, 2]]
    with pytest.raises(ValueError, match="gemmlowp_min_bound"):
        lowp(activation_info="relu")


def test_legacy_multipliers(random):
    a, b = elements(random, (21, 6), "uint8"), elements(random, (6, 50), "int8")
    options = {
        "info": Info(21, 50, 6, mult_interleave4x4_height=2, mult_transpose1xW_width=3),
        "kernel": "interleaved_transposed",
    }
    operands = acl.interleave4x4(a, 2), acl.transpose1xw(b, 3)
    assert_same(assert_acl_as_reference("gemmlowp", *operands, **options), a.astype(np.int32) @ b)
    for wrong in ((acl.interleave4x4(a), operands[1]), (operands[0], acl.transpose1xw(b))):
        with pytest.raises(ValueError, match="must end in shape"):
            acl.gemmlowp(*wrong, **options)


def test_block_sizes():
    for m0, n0, k0 in ((4, 4, 4), (2, 16, 3)):
        info = Info(3, 3, 4, lhs_info=Lhs(m0, k0), rhs_info=Rhs(n0, k0))
        plan = clq.configure(acl.gemmlowp, A, A.T, info=info)
        assert {f"-DTILE_ROWS={m0}", f"-DTILE_COLUMNS={n0}", f"-DRUN={k0}"} < set(
            plan.launches[0].options.split()
        )
        assert_same(plan.run(), GRAM)


@pytest.mark.parametrize("side", ["lhs_info", "rhs_info"])
@pytest.mark.parametrize("field", [2, 3, 4], ids=["group", "transpose", "interleave"])
def test_block_layout(random, side, field):
    """The same bytes give another product once one field is changed."""
    a, b = elements(random, (2, 16, 16), "uint8")
    info = Info(16, 16, 16, lhs_info=Lhs(4, 4, 2), rhs_info=Rhs(4, 4, 2))
    operands = list(stored(a, b, info, "reshaped"))
    expected = a.astype(np.int32) @ b
    assert_same(acl.gemmlowp(*operands, info=info, kernel="reshaped"), expected)
    name = dataclasses.fields(getattr(info, side))[field].name
    changed = dataclasses.replace(getattr(info, side), **{name: 4 if field == 2 else False})
    if field == 2:
        operands[side == "rhs_info"] = operands[side == "rhs_info"].reshape(1, -1)
    info = dataclasses.replace(info, **{side: changed})
    assert not np.array_equal(
        assert_acl_as_reference("gemmlowp", *operands, info=info, kernel="reshaped"), expected
    )


def test_export_to_cl_image():
    with pytest.raises(ValueError, match="read buffers and never images"):
        lowp(rhs_info=Rhs(4, 4, export_to_cl_image=True))


def test_offsets():
    assert_same(lowp(a_offset=-1), (A.astype(np.int32) - 1) @ A.T)
    assert_same(lowp(b_offset=2), A @ (A.T.astype(np.int32) + 2))


def test_output_stage():
    assert lowp(output_stage=Stage()).dtype == np.int32
    assert lowp(output_stage=Stage("quantize_down", 2, 3, 2))[0].tolist() == [24, 54, 84]
    assert lowp(output_stage=Stage("quantize_down_fixedpoint", 2, 2**30, 2))[0].tolist() == [
        6,
        11,
        16,
    ]
    stage = Stage("quantize_down_float", 2, gemmlowp_real_multiplier=0.25)
    assert lowp(output_stage=stage)[0].tolist() == [10, 20, 30]


def test_stage_bounds():
    stage = fixed_point(gemmlowp_shift=0, gemmlowp_min_bound=40, gemmlowp_max_bound=60)
    assert lowp(output_stage=stage)[0].tolist() == [40, 56, 60]


def test_stage_per_channel():
    scaling = {"gemmlowp_multipliers": [1, 2, 3], "gemmlowp_shifts": [0, 2, 1]}
    stage = Stage("quantize_down", is_quantized_per_channel=True, **scaling)
    assert lowp(output_stage=stage)[0].tolist() == [30, 35, 165]


def test_stage_output_data_type():
    for dtype, last in ((None, 255), (np.int8, 127), (np.int16, 315)):
        stage = fixed_point(gemmlowp_shift=0, gemmlowp_offset=0, output_data_type=dtype)
        assert lowp(output_stage=stage)[-1, -1] == last
