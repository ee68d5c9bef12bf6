"""Quantized modules under torch.compile, torch.export and autocast, on each device."""

import copy
import gc
import io

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
from clquant.torch import quantize_model  # noqa: E402
from torch import nn  # noqa: E402
from torch._dynamo.testing import CompileCounterWithBackend  # noqa: E402
from torch.fx.experimental.proxy_tensor import make_fx  # noqa: E402

X = torch.arange(56.0).reshape(7, 8) * 7 % 11 - 5
RECIPES = {
    "plain": {},
    "grouped": {"weights": "uint4", "group_size": 5, "symmetric": False},
    "static": {"input_scale": 0.05, "smoothing": np.arange(1, 9)},
    "nf4": {"weights": "nf4", "inputs": "mxfp4"},
}


@pytest.fixture(autouse=True)
def _nothing_compiled():
    torch.compiler.reset()


def fresh(device, **options):
    model = nn.Sequential(nn.Linear(8, 8), nn.ReLU(), nn.Linear(8, 3, bias=False))
    return quantize_model(model.to(device), **options)


def compiled(model, backend="aot_eager"):
    return torch.compile(model, fullgraph=True, dynamic=True, backend=backend)


def exported(model, x):
    return torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("rows")}])


def reloaded(program):
    torch.export.save(program, file := io.BytesIO())
    file.seek(0)
    return torch.export.load(file)


@pytest.mark.parametrize("options", RECIPES.values(), ids=RECIPES)
def test_one_compiled_graph_serves_all_lengths_and_states(device, options):
    model, other, x = fresh(device, **options), fresh(device, **options), X.to(device)
    run = compiled(model, counter := CompileCounterWithBackend("aot_eager"))
    for rows in (7, 2, 5):
        assert torch.equal(run(x[:rows].clone()), model(x[:rows]))
    model.load_state_dict(other.state_dict())
    assert torch.equal(run(x.clone()), other(x))
    for name in ("0.bias", "2.scales"):
        for each in (model, other):
            each.state_dict()[name].mul_(2)
        assert torch.equal(run(x.clone()), other(x))
    assert counter.frame_count == 1


def test_blocks_of_one_form_share_a_graph(device):
    blocks = nn.ModuleList(nn.Sequential(nn.Linear(8, 8, device=device)) for _ in range(3))
    counter, x = CompileCounterWithBackend("aot_eager"), X.to(device)
    run = compiled(lambda block, x: block(x), counter)
    assert all(torch.equal(run(block, x), block(x)) for block in quantize_model(blocks))
    assert counter.frame_count == 1


def test_a_compiled_module_without_values_raises():
    with pytest.raises(RuntimeError, match="Load a state"):
        compiled(fresh("cpu").to("meta").to_empty(device="cpu"))(X)


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
def test_a_compiled_module_takes_jagged_tensors(device):
    module, x = fresh(device)[0], X.to(device)
    nested = torch.nested.nested_tensor([x[:2], x[2:]], layout=torch.jagged)
    assert torch.equal(torch.compile(module, backend="aot_eager")(nested).values(), module(x))


def test_inductor_takes_any_strides(device):
    module, x = fresh(device)[0], X.T.contiguous().to(device)
    assert torch.equal(compiled(lambda x: module(x.T).T, "inductor")(x), module(x.T).T)


def test_a_compiled_functional_call_uses_what_it_is_given(device):
    module, other, x = fresh(device)[0], fresh(device)[0], X.to(device)
    state = {name: each.to(device) for name, each in other.state_dict().items()}
    for names in (list(state), ["bias"], ["scales"]):
        given = {name: state[name] for name in names}
        call = torch.compile(torch.func.functional_call, backend="aot_eager")
        before, expected = module(x), torch.func.functional_call(module, given, x)
        assert not torch.equal(expected, before)
        assert torch.equal(call(module, given, x), expected)
        assert torch.equal(module(x), before)


def test_a_graph_whose_module_is_gone_raises(device):
    graph = make_fx(fresh(device))(x := X.to(device))
    gc.collect()
    with pytest.raises(RuntimeError, match="module that is gone"):
        graph(x)


@pytest.mark.parametrize("options", RECIPES.values(), ids=RECIPES)
def test_an_exported_program_gives_the_same_bits_and_follows_its_state(device, options):
    model, other = (fresh(device, **options).half() for _ in range(2))
    x = X.to(device)
    program = exported(model, x)
    assert program.state_dict.keys() == model.state_dict().keys()
    assert torch.equal(program.module()(x[:3]), model(x[:3]))
    run = reloaded(program.run_decompositions()).module()
    assert run.get_buffer("0.codes").is_cpu
    assert torch.equal(compiled(run)(x), model(x))
    assert torch.equal(run(x[:3]), model(x[:3]))
    state = {k: each for k, each in other.state_dict().items() if "bias" not in k}
    run.load_state_dict(state, strict=False)
    model.load_state_dict(model.state_dict() | state)
    assert torch.equal(run(x), model(x))


def test_an_exported_program_shares_its_modules_state(device):
    module, x = fresh(device)[0], X.to(device)
    run, before = exported(module, x).module(), module(x)
    for name in ("bias", "scales"):
        module.state_dict()[name].mul_(2)
    assert torch.equal(run(x), 2 * before)


def test_an_exported_program_packs_for_the_device_that_it_meets(cuda):
    model = fresh("cpu")
    run = reloaded(exported(model, X)).module()
    assert torch.equal(run(X.to(cuda)).cpu(), model(X))


def test_an_exported_program_refuses_another_layout(device):
    run = reloaded(exported(fresh(device), x := X.to(device))).module()
    run.load_state_dict(fresh(device, weights="int7").state_dict())
    with pytest.raises(ValueError, match=r"another recipe.*int7.*is for.*int8"):
        run(x)


def test_a_strict_export_says_what_to_do():
    with pytest.raises(RuntimeError, match="strict=False"):
        torch.export.export(fresh("cpu"), (X,), strict=True)


@pytest.mark.parametrize("wrap", [lambda model: model, compiled], ids=["eager", "compiled"])
def test_autocast_changes_no_bit(device, wrap):
    model, x = fresh(device), X.to(device)
    with torch.autocast(x.device.type, torch.bfloat16):
        results = [wrap(model)(each) for each in (x, x.bfloat16())]
    assert [each.dtype for each in results] == [torch.float32, torch.bfloat16]
    assert all(map(torch.equal, results, [model(x), model(x.bfloat16())]))


@pytest.mark.parametrize("wrap", [lambda model: model, compiled], ids=["eager", "compiled"])
def test_empty_batches(device, wrap):
    assert wrap(fresh(device))(torch.empty(2, 0, 8, device=device)).shape == (2, 0, 3)


def test_a_copy_compiles_apart_from_its_original(device):
    model, x = fresh(device), X.to(device)
    duplicate, before = copy.deepcopy(model), model(x)
    duplicate[2].scales.mul_(2)
    assert torch.equal(compiled(duplicate)(x), 2 * before)
    assert torch.equal(compiled(model)(x), before)
