"""A quantized module's state saves, loads, moves and takes writes as any module's does."""

import copy
import io
import json
import pickle
import tracemalloc

import clquant as clq
import numpy as np
import pytest

from tests.support import assert_same

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
safetensors = pytest.importorskip("safetensors.torch", reason="safetensors is not installed")
from clquant.torch import quantize_model  # noqa: E402
from torch import nn  # noqa: E402

X = torch.arange(24.0).reshape(3, 8) * 7 % 11 - 5
FOUR_BITS = {"weights": "uint4", "group_size": 5, "symmetric": False}
STATIC = {"input_scale": 0.05, "smoothing": np.arange(1, 9)}
NVFP4 = {"weights": "nvfp4", "inputs": "nvfp4"}
RECIPES = {"plain": {}, "grouped": FOUR_BITS, "static": STATIC, "nvfp4": NVFP4}


def fresh(**options):
    """Its weights differ from those of the last one."""
    return quantize_model(nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3)), **options)


def by_torch(state):
    torch.save(state, file := io.BytesIO())
    file.seek(0)
    return torch.load(file, weights_only=True)


def by_safetensors(state):
    return safetensors.load(safetensors.save(state))


@pytest.mark.parametrize("assign", [False, True])
@pytest.mark.parametrize("carried", [by_torch, by_safetensors])
@pytest.mark.parametrize("options", RECIPES.values(), ids=RECIPES)
def test_a_loaded_state_gives_the_saved_models_bits(options, carried, assign):
    saved, loaded = (nn.ModuleDict({"inner": fresh(**options)}) for _ in range(2))
    assert not torch.equal(loaded.inner(X), saved.inner(X))
    loaded.load_state_dict(carried(saved.state_dict()), assign=assign)
    assert_same(loaded.inner(X), saved.inner(X))


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("options", RECIPES.values(), ids=RECIPES)
def test_the_state_is_the_layers_file(options, dtype, tmp_path):
    module = quantize_model(nn.Linear(8, 3, dtype=dtype), **options)
    module.layer.save(path := tmp_path / "layer.safetensors")
    state, tensors = module.state_dict(prefix="a."), safetensors.load_file(path)
    recipe = state.pop("a.recipe")
    assert sorted(state) == sorted(f"a.{name}" for name in tensors)
    for name, tensor in tensors.items():
        assert_same(state[f"a.{name}"], tensor)
    with safetensors.safe_open(path, "pt") as file:
        settings = json.loads(file.metadata()["recipe"])
    assert recipe.dtype == torch.uint8
    assert json.loads(bytes(recipe)) == {
        "format": "clquant.Linear",
        "format_version": "2" if options is NVFP4 else "1",
        "recipe": settings,
        "tensors": sorted(tensors),
    }


def test_a_state_written_out_by_hand_loads():
    """The stored form lasts, so this must never need a change."""
    text = (
        b'{"format": "clquant.Linear", "format_version": "1", "recipe": {"shape": [1, 3], '
        b'"weights": "int4", "inputs": "float", "group_size": 2, "symmetric": true, '
        b'"per_tensor": false, "activation": null}, "tensors": ["bias", "codes", "scales"]}'
    )
    state = {
        "codes": torch.tensor([[0xF7, 0x02]], dtype=torch.uint8),
        "scales": torch.tensor([[0.5, 4.0]]),
        "bias": torch.tensor([1.0]),
        "recipe": torch.tensor(list(text), dtype=torch.uint8),
    }
    module = quantize_model(nn.Linear(3, 1), weights="int4", group_size=2, inputs="float")
    module.load_state_dict(state)
    assert module(torch.eye(3)).tolist() == [[4.5], [0.5], [9.0]]


@pytest.mark.parametrize("strict", [True, False])
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"weights": "int7"}, "weights is int7 there and int8 here"),
        ({"inputs": "float"}, "inputs is float"),
        ({"per_tensor": True}, "per_tensor is True"),
        ({"activation": "relu"}, "activation is"),
        ({"input_scale": 0.1}, "input_scale"),
        ({"smoothing": np.ones(8)}, "smoothing"),
    ],
)
def test_another_recipes_state_is_an_error(options, message, strict):
    model = fresh()
    before = model(X)
    with pytest.raises(RuntimeError, match=f"of 0 is of another recipe: .*{message}"):
        model.load_state_dict(fresh(**options).state_dict(), strict=strict)
    assert_same(model(X), before)


@pytest.mark.parametrize("name", ["codes", "scales", "zero_points", "bias", "recipe"])
def test_some_of_a_layers_keys_are_an_error(name):
    model, state = fresh(**FOUR_BITS), fresh(**FOUR_BITS).state_dict()
    before = model[0](X)
    del state[f"0.{name}"]
    with pytest.raises(RuntimeError, match=f"of 0 lacks {name}"):
        model.load_state_dict(state, strict=False)
    assert_same(model[0](X), before)


@pytest.mark.parametrize("absent", ["0", "2"])
@pytest.mark.filterwarnings("ignore:this state seems")
def test_a_whole_layers_keys_are_missing_keys(absent):
    model = fresh()
    state = {k: each for k, each in fresh().state_dict().items() if not k.startswith(absent)}
    found = model.load_state_dict(state | {"0.stray": X}, strict=False)
    assert sorted(found.missing_keys) == sorted(model.state_dict().keys() - state.keys())
    assert (len(found.missing_keys), found.unexpected_keys) == (4, ["0.stray"])
    emptied = model.state_dict()
    emptied.clear()
    with pytest.raises(RuntimeError, match=r"Missing key.*0\.codes"):
        model.load_state_dict(emptied)


def text(contents):
    return torch.tensor(list(contents), dtype=torch.uint8)


@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("scales", torch.Tensor.half, "scales as torch.float16"),
        ("scales", torch.Tensor.neg, "damaged.*scales"),
        ("codes", lambda codes: codes[1:], "damaged.*codes"),
        ("codes", lambda codes: codes.to("meta"), "no values for codes"),
        ("codes", torch.Tensor.tolist, "a list for codes"),
        ("recipe", lambda recipe: recipe[:-1], "cannot be read"),
        ("recipe", lambda _: text(b"[" * 100_000), "cannot be read"),
        ("recipe", lambda old: text(bytes(old).replace(b'"1"', b'"3"')), "Upgrade clquant"),
    ],
)
def test_a_damaged_state_is_an_error(name, change, message):
    state = fresh().state_dict()
    state[f"0.{name}"] = change(state[f"0.{name}"])
    with pytest.raises(RuntimeError, match=message):
        fresh().load_state_dict(state)


def test_a_float_state_is_an_error():
    module = nn.Linear(8, 3)
    with pytest.raises(RuntimeError, match="has a float weight"):
        quantize_model(module).load_state_dict(module.state_dict(), strict=False)


def test_loading_runs_hooks_and_keeps_the_context_and_variant():
    with clq.Context(clq.current_context().device) as context:
        module = quantize_model(nn.Linear(8, 3), variant="portable")
    saved = quantize_model(nn.Linear(8, 3))
    module._register_load_state_dict_pre_hook(lambda state, *_: state.update(saved.state_dict()))
    module.load_state_dict({})
    assert_same(module(X), saved(X))
    assert (module.layer.context, module.layer.variant) == (context, "portable")


def test_a_shared_module_goes_through_safetensors(tmp_path):
    saved, loaded = (quantize_model(nn.Sequential(*[nn.Linear(8, 8)] * 2)) for _ in range(2))
    safetensors.save_model(saved, path := str(tmp_path / "model.safetensors"))
    safetensors.load_model(loaded, path)
    assert_same(loaded(X), saved(X))


@pytest.mark.parametrize("copied", [copy.deepcopy, lambda x: pickle.loads(pickle.dumps(x))])
def test_a_copy_has_its_own_state(copied):
    model, other = fresh(), fresh()
    before = model(X)
    model[0].scales.mul_(2)
    duplicate = copied(model)
    assert_same(duplicate(X), model(X))
    model[0].scales.div_(2)
    duplicate[0].bias += 1
    duplicate.load_state_dict(other.state_dict())
    assert_same(duplicate(X), other(X))
    assert_same(model(X), before)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64], ids=str)
def test_a_cast_leaves_the_state_alone(dtype):
    model = fresh(**STATIC)
    before, state = model(X), copy.deepcopy(model.state_dict())
    for cast in (model.to, model.type):
        cast(dtype)
        assert model[0].bias.dtype == model[0].weight.dtype == dtype
        for name, tensor in model.state_dict().items():
            assert_same(tensor, state[name])
        assert_same(model.float()(X), before)


@pytest.mark.parametrize("assign", [False, True])
def test_the_meta_device(assign):
    saved, model = fresh(), copy.deepcopy(fresh().to("meta"))
    assert all(each.is_meta for each in model.state_dict().values())
    assert model.state_dict().keys() == saved.state_dict().keys()
    assert model(X.to("meta")).shape == (3, 3)
    with pytest.raises(ValueError, match="rows of 8"):
        model(X.T.to("meta"))
    if not assign:
        model.to_empty(device="cpu")
    with pytest.raises(RuntimeError, match="Load a state"):
        model(X)
    model.load_state_dict(saved.state_dict(), assign=assign)
    assert_same(model.cpu()(X), saved(X))


def add_in_place(module):
    module.bias += 100


BIAS_WRITES = {
    "operator": add_in_place,
    "data": lambda module: module.bias.data.add_(100),
    "new data": lambda module: setattr(module.bias, "data", module.bias + 100),
    "numpy": lambda module: module.bias.numpy().__iadd__(100),
    "assignment": lambda module: setattr(module, "bias", nn.Parameter(module.bias + 100, False)),
    "state": lambda module: module.state_dict()["bias"].add_(100),
}


@pytest.mark.parametrize("write", BIAS_WRITES.values(), ids=BIAS_WRITES)
def test_a_write_to_the_bias_takes_effect(write):
    original = nn.Linear(8, 3).requires_grad_(False)
    module = quantize_model(original)
    module(X)
    write(module)
    assert_same(module(X), clq.reference.Linear(original.weight, original.bias + 100)(X))
    assert_same(module.bias, original.bias + 100)
    assert_same(module.state_dict()["bias"], original.bias + 100)


def test_a_bias_may_be_removed_or_added():
    original = nn.Linear(8, 3).requires_grad_(False)
    module = quantize_model(original)
    module.bias = None
    assert_same(module(X), clq.reference.Linear(original.weight)(X))
    assert "bias" not in module.state_dict()
    module.bias = original.bias
    assert_same(module(X), quantize_model(original)(X))


def test_a_parametrization_of_the_bias_takes_effect():
    original = nn.Linear(8, 3).requires_grad_(False)
    module = quantize_model(original)
    nn.utils.parametrize.register_parametrization(module, "bias", nn.ReLU())
    assert_same(module(X), clq.reference.Linear(original.weight, original.bias.relu())(X))


def test_an_optimizer_trains_the_bias_when_asked():
    module = quantize_model(original := nn.Linear(8, 3))
    assert not module(X).requires_grad
    module.requires_grad_()(X).sum().backward()
    torch.optim.SGD(module.parameters(), lr=1).step()
    expected = clq.reference.Linear(original.weight.detach(), original.bias.detach() - len(X))
    assert_same(module(X).detach(), expected(X))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("view", [lambda x: x, lambda x: x.data], ids=["", "data"])
@pytest.mark.parametrize("tensors_of", ["state_dict", "named_buffers"])
def test_writes_to_the_states_tensors_take_effect(tensors_of, view, mode):
    original = nn.Linear(8, 3, bias=False)
    module = quantize_model(original)
    before = module(X)
    with mode():
        held = dict(getattr(module, tensors_of)())
        assert_same(module(X), before)
        view(held["scales"]).mul_(2)
        assert_same(module(X), 2 * before)
        view(held["codes"])[1].zero_()
        del held
        assert_same(module(X), 2 * before * torch.tensor([1, 0, 1]) + 0)


def test_buffers_may_be_assigned():
    module, other = (quantize_model(nn.Linear(8, 3, bias=False)) for _ in range(2))
    before = module(X)
    assert_same(torch.func.functional_call(module, other.state_dict(), X), other(X))
    assert_same(module(X), before)
    module.scales = module.scales * 2
    module.scales.data = module.scales * 2
    assert_same(module(X), 4 * before)
    module.scales = module.scales.half()
    with pytest.raises(ValueError, match=r"scales as torch\.float16"):
        module(X)


def test_the_layer_may_be_assigned():
    module, other = (quantize_model(nn.Linear(8, 3), **each) for each in ({}, FOUR_BITS))
    module.layer = other.layer
    assert_same(module(X), other(X))
    other.load_state_dict(module.state_dict())
    with pytest.raises(ValueError, match="8 inputs and 3 outputs"):
        module.layer = clq.Linear(np.ones((2, 2)))


def test_the_host_keeps_no_second_copy_of_the_codes():
    module = quantize_model(nn.Linear(8, 100_000, bias=False))
    tracemalloc.start()
    try:
        state = module.state_dict()
        module(X)
        lent = tracemalloc.get_traced_memory()[0]
        del state
        module(X)
        returned = tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()
    assert lent > 1_200_000 > 10 * returned


def add_to_data(module):
    module.weight.data += 1


WEIGHT_WRITES = {
    "operator on data": add_to_data,
    "method": lambda module: module.weight.mul_(2),
    "item": lambda module: module.weight.__setitem__(0, 1.0),
    "view": lambda module: module.weight.detach().T[1:].view(-1, 3).data.zero_(),
    "chunk": lambda module: module.weight.chunk(3)[1].copy_(X[:1]),
    "same type": lambda module: module.weight.float().cpu().contiguous().zero_(),
    "out": lambda module: torch.neg(X, out=module.weight),
    "init": lambda module: nn.init.xavier_uniform_(module.weight),
    "foreach": lambda module: torch._foreach_add_([module.weight], 1),
    "new data": lambda module: setattr(module.weight, "data", X),
    "assignment": lambda module: setattr(module, "weight", nn.Parameter(X)),
    "gradient": lambda module: module.weight.requires_grad_(),
}


@pytest.mark.filterwarnings("ignore:the values of")
@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
@pytest.mark.parametrize("write", WEIGHT_WRITES.values(), ids=WEIGHT_WRITES)
def test_a_write_to_the_weight_raises(write, mode):
    module = quantize_model(nn.Sequential(nn.Linear(8, 3)))[0]
    with mode(), pytest.raises(RuntimeError, match="weight of 0 is quantized"):
        write(module)


@pytest.mark.filterwarnings("ignore:the values of", "ignore:To copy construct")
def test_the_weights_values_can_be_copied_out():
    module = quantize_model(nn.Linear(8, 3))
    expected = module.layer.codes * module.layer.scales
    with pytest.raises(ValueError, match="read-only"):
        module.weight.numpy()[0] = 1
    target = nn.Linear(8, 3)
    for hollow in (module.weight, module.scales):
        assert (hollow.device, hollow.is_cpu, hollow.is_meta) == (X.device, True, False)
        with pytest.raises(RuntimeError, match="incompatible tensor type"):
            target.weight.data = hollow
    target.weight.data = module.weight.data
    for values in (
        module.weight.clone().mul_(1),
        copy.deepcopy(module.weight),
        pickle.loads(pickle.dumps(module.weight)),
        torch.empty(3, 8).copy_(module.weight),
        nn.Parameter(module.weight.detach()),
        target.weight,
        torch.tensor(module.weight),
    ):
        assert_same(values.detach().numpy(), expected)
