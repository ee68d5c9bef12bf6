"""Gradients through frozen and trainable layers."""

import copy
import io
import weakref

import clquant as clq
import numpy as np
import pytest
from clquant._ops.epilogue import _ACTIVATIONS

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
from clquant.torch import QuantizedLinear, TrainableLinear, freeze, quantize_model  # noqa: E402
from clquant.torch._gradients import _SLOPES  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402
from torch.utils.checkpoint import checkpoint  # noqa: E402

SIZE = 8
STATIC = {"input_scale": 0.01, "smoothing": np.arange(1, SIZE + 1) / 4}
RECIPES = {
    "plain": {},
    "three bits": {"weights": "uint3", "group_size": 4, "symmetric": False, "inputs": "float"},
    "static": STATIC,
    "rotated": {"rotation": "hadamard", **STATIC},
    "activated": {"activation": "relu"},
    "mxfp4": {"weights": "mxfp4", "inputs": "mxfp4"},
}


def pair(device="cpu"):
    return nn.Sequential(nn.Linear(SIZE, SIZE), nn.ReLU(), nn.Linear(SIZE, 3, False)).to(device)


def rows(device="cpu", count=7):
    return torch.randn(count, SIZE, device=device, requires_grad=True)


def all_gradients(run, model, x):
    wanted = [x, *(each for each in model.parameters() if each.requires_grad)]
    return torch.autograd.grad(run(x).square().sum(), wanted)


def straight_through(values, rounded):
    return torch.as_tensor(rounded).double() + (values - values.detach())


def simulated(original, x, options):
    """The layer in float64, for autograd to differentiate, with the reference's codes."""
    layer = clq.reference.Linear(original.weight.detach().float(), **options)
    factors = torch.tensor(options.get("smoothing", 1.0), dtype=torch.float64)
    turn = np.eye(SIZE, dtype=np.float32)
    turn = torch.tensor(clq.reference.hadamard(turn) if layer.rotation else turn).double()
    weight = straight_through(original.weight * factors @ turn, layer.encoded.decode())
    x = x / factors @ turn
    if layer.input_scale:
        x = torch.fake_quantize_per_tensor_affine(x, layer.input_scale, 0, -128, 127)
    elif layer.inputs != "float":
        x = straight_through(x, clq.reference.fake_quantize(x.detach().float(), layer.inputs))
    result = functional.linear(x, weight, original.bias)
    return result.relu() if layer.activation else result


@pytest.mark.parametrize("options", RECIPES.values(), ids=RECIPES)
def test_gradients_are_those_of_the_rounded_layer(device, options):
    original, x, gradient = nn.Linear(SIZE, 3), torch.randn(2, 4, SIZE), torch.randn(2, 4, 3)
    wide, wide_x = copy.deepcopy(original).double(), x.double().requires_grad_()
    leaves = wide_x, wide.weight, wide.bias
    expected = torch.autograd.grad(simulated(wide, wide_x, options), leaves, gradient.double())
    trainable = quantize_model(original.to(device), trainable=True, **options)
    frozen = quantize_model(original, **options).requires_grad_()
    x, gradient = x.to(device).requires_grad_(), gradient.to(device)
    assert torch.equal(trainable(x), frozen(x))
    found = torch.autograd.grad(trainable(x), (x, trainable.weight, trainable.bias), gradient)
    # A sum has 8 terms, each under 16 and of fewer than 16 float32 steps, a rotation's included.
    for ours, theirs in zip(found, expected, strict=True):
        assert (ours.cpu() - theirs).abs().max() <= 8 * 16 * 16 * 2**-24
    of_frozen = torch.autograd.grad(frozen(x), (x, frozen.bias), gradient)
    assert all(map(torch.equal, of_frozen, found[::2]))
    if options is STATIC:
        assert 0 < found[0].count_nonzero() < x.numel()


def test_a_permuted_layer_has_its_gradient_in_the_inputs_order():
    module, order = quantize_model(nn.Linear(SIZE, 3, False)), np.roll(np.arange(SIZE), 3)
    codes = np.arange(3 * SIZE).reshape(3, SIZE)
    module.layer = clq.Linear.from_quantized(codes, 0.5, permutation=order, activation="abs")
    x = rows(count=3).abs()
    [found] = torch.autograd.grad(module(x), x, torch.eye(3))
    assert np.array_equal(found[:, order], codes / 2)


@pytest.mark.parametrize("name", _ACTIVATIONS)
def test_each_activations_slope_is_the_references(name):
    given = {key: value for key, value in (("a", 1.5), ("b", 0.5)) if key in _ACTIVATIONS[name]}
    activation, step = clq.Activation(name, **given), 2**-6
    z = np.arange(0.75 if name == "sqrt" else -7.25, 8, 0.5, dtype=np.float32)[:, None]
    above, below = (
        clq.reference.gemm(z + each, [[1.0]], activation=activation) for each in (step, -step)
    )
    slopes = _SLOPES[name](torch.from_numpy(z), activation.a, activation.b)
    # Third derivatives are under 6, and values under 64, which float32 holds to 2**-19.
    assert np.abs(np.asarray(slopes) - (above - below) / (2 * step)).max() < step**2 + 2**-19 / step


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float64], ids=str)
def test_a_gradient_has_its_inputs_type_and_any_strides(device, dtype):
    module = quantize_model(nn.Linear(SIZE, 3, device=device))
    x = torch.randn(SIZE, 3, device=device, dtype=dtype, requires_grad=True)
    module(x.T).backward(torch.eye(3, device=device, dtype=dtype).T)
    assert torch.equal(x.grad.T, module._matrix().to(x))


@pytest.mark.parametrize("trainable", [False, True])
def test_no_rows_and_jagged_rows(trainable):
    module, x = quantize_model(nn.Linear(SIZE, 3), trainable=trainable, **STATIC), rows()
    assert all(not each.any() for each in all_gradients(module, module, rows(count=0)))

    def jagged(x):
        return module(torch.nested.nested_tensor_from_jagged(x, torch.tensor([0, 2, 7]))).values()

    assert all(map(torch.equal, *(all_gradients(run, module, x) for run in (module, jagged))))


def test_a_frozen_layer_keeps_no_input_for_its_backward_pass():
    module, x = quantize_model(nn.Linear(SIZE, 3)), rows() * 2
    result, kept = module(x), weakref.ref(x)
    del x
    assert kept() is None
    assert result.requires_grad


@pytest.mark.parametrize("trainable", [False, True])
@pytest.mark.parametrize("options", [{}, STATIC], ids=["dynamic", "static"])
def test_compiled_and_checkpointed_gradients_are_the_eager_ones(device, options, trainable):
    model = quantize_model(pair(device), trainable=trainable, **options).requires_grad_()
    torch.compiler.reset()
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for x in (rows(device), rows(device, 5)):
        expected = all_gradients(model, model, x)
        for run in (compiled, lambda x: checkpoint(model, x, use_reentrant=False)):
            assert all(map(torch.equal, all_gradients(run, model, x), expected))
    checkpoint(model, x, use_reentrant=True).square().sum().backward()
    assert all(map(torch.equal, [each.grad for each in (x, *model.parameters())], expected))


def test_an_exported_program_passes_gradients_unless_it_is_trainable(device):
    model, x = quantize_model(pair(device), **STATIC), rows(device)
    program = torch.export.export(model, (x.detach(),))
    torch.export.save(program, file := io.BytesIO())
    for each in (program, torch.export.load(io.BytesIO(file.getvalue()))):
        assert torch.equal(*(all_gradients(run, model, x)[0] for run in (model, each.module())))
    with pytest.raises(RuntimeError, match=r"0 is trainable.* Call clquant.torch.freeze"):
        torch.export.export(quantize_model(pair(device), trainable=True), (x.detach(),))


def test_a_second_derivative_raises():
    x = rows()
    with pytest.raises(RuntimeError, match="Leave out create_graph"):
        torch.autograd.grad(quantize_model(pair())(x).sum(), x, create_graph=True)


@pytest.mark.parametrize("inplace", [False, True])
def test_a_trainable_model_keeps_its_ties_and_freezes_to_the_same_bits(device, inplace):
    model = nn.Sequential(nn.Embedding(3, SIZE), *pair()).to(device)
    model[3].weight = table = model[0].weight
    before, tokens = table.detach().clone(), torch.arange(3, device=device)
    trainable = quantize_model(model, inplace=inplace, trainable=True)
    assert trainable[0].weight is trainable[3].weight
    optimizer, losses = torch.optim.Adam(trainable.parameters(), 0.05, fused=True), []
    for _ in range(10):
        losses.append(functional.cross_entropy(trainable(tokens), tokens))
        optimizer.zero_grad()
        losses[-1].backward()
        optimizer.step()
    assert losses[-1] < losses[0] / 2
    assert torch.equal(table, before) != inplace
    expected, frozen = trainable(tokens), freeze(trainable, inplace=inplace)
    assert (frozen is trainable, type(frozen[3])) == (inplace, QuantizedLinear)
    assert torch.equal(frozen(tokens), expected)


def test_a_trainable_layer_sees_every_write_and_names_one_that_is_not_finite():
    model, x = quantize_model(pair(), trainable=True), rows()
    before = model(x)
    model[2].weight.data.mul_(2)
    assert torch.equal(model(x), 2 * before)
    model[2].weight.data[0, 0] = torch.nan
    for action in (lambda: model(x), lambda: freeze(model, inplace=True)):
        with pytest.raises(ValueError, match=r"at 2: .*finite"):
            action()
    assert type(model[0]) is TrainableLinear


def test_a_trainable_state_holds_the_floats_and_what_was_calibrated(device):
    x = rows(device).detach()
    options = {"trainable": True, "input_scale": "minmax", "smoothing_alpha": 0.5}
    model, other = (quantize_model(pair(device), calibration=[x * k], **options) for k in (1, 2))
    assert list(model.state_dict())[:4] == ["0.weight", "0.bias", "0.input_scale", "0.smoothing"]
    other.load_state_dict(model.state_dict())
    torch.save(model, file := io.BytesIO())
    loaded = torch.load(io.BytesIO(file.getvalue()), weights_only=False)
    assert all(torch.equal(each(x), model(x)) for each in (other, loaded, copy.deepcopy(model)))
    assert torch.equal(other.bfloat16()[0].smoothing, model[0].smoothing)
    assert torch.equal(freeze(other)(x.bfloat16()), other(x.bfloat16()))


def test_only_some_layers_may_be_trainable():
    model = quantize_model(pair(), per_layer={"0": {"trainable": True}})
    assert [type(each) for each in model[::2]] == [TrainableLinear, QuantizedLinear]
    with pytest.warns(UserWarning, match="quantized already"):
        quantize_model(model)
    with pytest.raises(ValueError, match="no trainable layer"):
        freeze(freeze(model))
