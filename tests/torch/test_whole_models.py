"""What `quantize_model` makes of unusual models, and what torch's tools make of its result."""

import copy
import functools
import io
import warnings

import pytest

from tests.support import assert_same

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
from clquant.torch import QuantizedLinear, layer_errors, quantize_model  # noqa: E402
from torch import nn  # noqa: E402

X = torch.arange(24.0).reshape(3, 8) * 7 % 11 - 5


def two_layers():
    return nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 3))


@pytest.fixture
def _no_warning():
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "quantize_model|the values of")
        yield


@pytest.mark.parametrize("dtype", [torch.int8, torch.uint8, torch.float8_e4m3fn], ids=str)
def test_another_librarys_codes_are_an_error(dtype):
    model = two_layers()
    model[1].weight = nn.Parameter(X.abs().to(dtype), requires_grad=False)
    model[1].weight_scale = nn.Parameter(torch.ones(3, 1))
    with pytest.raises(ValueError, match=f"1 is quantized already.*{dtype} codes.*weight_scale"):
        quantize_model(model)
    assert type(quantize_model(model, skip="1")[0]) is QuantizedLinear
    del model[1].weight
    with pytest.raises(ValueError, match="quantized already: it has no weight"):
        quantize_model(model)


@pytest.mark.usefixtures("_no_warning")
def test_fp8_weights_without_a_scale_are_weights():
    module = nn.Linear(8, 3).to(torch.float8_e4m3fn)
    assert_same(quantize_model(module)(X), quantize_model(module.float())(X))


def test_a_layer_that_holds_more_stays_in_float():
    model = two_layers()
    model[1].register_buffer("weight_scale", torch.ones(3))
    with pytest.warns(UserWarning, match=r"1 \(it also holds weight_scale"):
        assert type(quantize_model(model)[1]) is nn.Linear


@pytest.mark.parametrize("inplace", [False, True])
def test_a_wrapper_on_the_instance_keeps_the_layer_in_float(inplace):
    model = two_layers()
    inner = model[1].forward
    model[1].forward = lambda x: inner(x) + 100
    model[0].forward = model[0].forward  # as accelerate leaves it when it removes its hook
    with pytest.warns(UserWarning, match=r"float: 1 \(it has a forward of its own"):
        quantized = quantize_model(model, inplace=inplace)
    assert type(quantized[0]) is QuantizedLinear
    assert torch.equal(quantized[1](X), inner(X) + 100)


def by_closure(model):
    inner = model.forward
    return lambda x: inner(x)


WRAPPERS = {
    "closure": by_closure,
    "default": lambda model: lambda x, inner=model.forward: inner(x),
    "global": lambda model: eval("lambda x: inner(x)", {"inner": model.forward}),
    "partial": lambda model: functools.partial(by_closure(model)),
}


@pytest.mark.parametrize("wrapper", WRAPPERS.values(), ids=WRAPPERS)
@pytest.mark.usefixtures("_no_warning")
def test_a_parents_forward_that_reaches_the_float_model_warns(wrapper):
    model = nn.Sequential(two_layers())
    expected = quantize_model(model)(X)
    model[0].forward = wrapper(model[0])
    with pytest.warns(UserWarning, match=r"0\.forward of the model can still reach the float"):
        quantize_model(model)
    assert_same(quantize_model(model, inplace=True)(X), expected)


@pytest.mark.usefixtures("_no_warning")
def test_a_plain_list_of_layers_warns_in_place():
    model = two_layers()
    model.steps = list(model)
    assert type(quantize_model(model).steps[0]) is QuantizedLinear
    with pytest.warns(UserWarning, match="steps of the model can still reach"):
        quantize_model(model, inplace=True)


@pytest.mark.usefixtures("_no_warning")
def test_a_warning_gives_the_share_and_names_what_stayed():
    backbone = nn.Sequential(*(nn.Conv2d(4, 4, 3) for _ in range(5)), nn.BatchNorm2d(4))
    with pytest.warns(UserWarning, match=r"float: \* \(Conv2d is not .*\. 0% of the weights"):
        quantize_model(backbone)
    model = nn.ModuleDict({"table": nn.Embedding(99, 8), "stem": backbone[0], "a": nn.Linear(8, 6)})
    with pytest.warns(UserWarning, match=r"float: stem \(Conv2d is not a linear layer\)\. 25% "):
        quantize_model(model)
    quantize_model(model, skip="stem")
    quantize_model(model.__class__({"stem": backbone[0], "head": nn.Linear(8, 200)}))


@pytest.mark.usefixtures("_no_warning")
def test_a_call_that_would_do_nothing_says_so():
    with pytest.raises(TypeError, match="'nonsense' is no option"):
        quantize_model(nn.ReLU(), nonsense=1)
    with pytest.raises(ValueError, match="weights must be"):
        quantize_model(nn.ReLU(), weights="int9")
    with pytest.warns(UserWarning, match="changed nothing.*no linear layer"):
        quantize_model(nn.ReLU())
    twice = quantize_model(quantize_model(two_layers(), skip="1"), weights="int4")
    assert [each.layer.weights for each in twice] == ["int8", "int4"]
    with pytest.warns(UserWarning, match="changed nothing.*quantized already"):
        quantize_model(twice, weights="int2")


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore:quantize_model left")
def test_old_weight_norm_and_other_computed_tensors():
    model = nn.Sequential(nn.Linear(8, 8), nn.utils.weight_norm(nn.Conv1d(3, 2, 1)))
    model.outputs = [model(X)]
    quantized = quantize_model(model)
    assert torch.equal(quantized(X), model[1](quantize_model(model[0])(X)))
    assert model[1].weight.grad_fn is not None


def test_a_parametrized_weight_is_read_as_in_eval_mode():
    module = nn.utils.parametrizations.spectral_norm(nn.Linear(8, 3))
    module.parametrizations.weight[0]._v.normal_()
    before = copy.deepcopy(module.state_dict())
    quantized = quantize_model(module)
    assert all(torch.equal(each, before[name]) for name, each in module.state_dict().items())
    assert module.training
    assert_same(quantized(X), quantize_model(module.eval())(X))


@pytest.mark.parametrize("inplace", [False, True])
def test_a_tied_bias_stays_tied(inplace):
    model = nn.Sequential(nn.Linear(8, 8), nn.Linear(8, 8))
    model.bias = model[1].bias = model[0].bias
    quantized = quantize_model(model, inplace=inplace)
    quantized.bias.data.fill_(3)
    assert [each.layer.bias.tolist() for each in quantized] == [[3] * 8] * 2


def encoder(kind=nn.TransformerEncoderLayer):
    return nn.TransformerEncoder(kind(8, 2, 16, batch_first=True), 2).eval()


@pytest.mark.filterwarnings("ignore:quantize_model left", "ignore:The PyTorch API of nested")
def test_an_encoder_with_padding_and_a_float_first_layer():
    quantized, x = quantize_model(encoder(), skip=["layers.0"]), torch.randn(2, 3, 8)
    padding = torch.tensor([[False, False, True], [False, False, False]])
    with torch.no_grad():
        together = quantized(x, src_key_padding_mask=padding)
        torch.testing.assert_close(together[:1, :2], quantized(x[:1, :2]))


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("layout", [torch.strided, torch.jagged], ids=str)
def test_nested_tensors(layout):
    module = quantize_model(nn.Linear(8, 8))
    x = torch.nested.nested_tensor([X[:1], X[1:]], layout=layout)
    assert_same(torch.cat((module(x) + x).unbind()), module(X) + X)
    x = torch.nested.nested_tensor([X[:1, None], X[1:, None]], layout=layout).transpose(1, 2)
    assert_same(torch.cat(module(x).unbind(), 1), module(X[None]))


@pytest.mark.filterwarnings("ignore:quantize_model left")
def test_calibration_does_not_rely_on_hooks_to_stop_the_fused_path():
    class BlindToHooks(nn.TransformerEncoderLayer):
        """As torch's was before mid-2024."""

        def modules(self):
            return iter(())

    model, batches = encoder(BlindToHooks), [X[None]]
    quantized = quantize_model(model, calibration=batches, input_scale="minmax")
    assert len(layer_errors(model, quantized, batches)) == 4
    assert model.layers[0].activation_relu_or_gelu == 1


def to_onnx(model):
    torch.onnx.export(model, (X,), io.BytesIO(), dynamo=False)


def make_fx(model):
    from torch.fx.experimental import proxy_tensor

    return proxy_tensor.make_fx(model)(X)


EXPORTS = {"onnx": to_onnx, "script": torch.jit.script, "fx": torch.fx.symbolic_trace}


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("export", EXPORTS.values(), ids=EXPORTS)
def test_an_export_raises(export):
    with pytest.raises(RuntimeError, match="0 runs on clquant, outside torch"):
        export(quantize_model(two_layers()))


@pytest.mark.filterwarnings("ignore")
def test_a_trace_cannot_be_exported():
    traced = torch.jit.trace(quantize_model(two_layers()), X)
    with pytest.raises(RuntimeError, match="export Python method"):
        to_onnx(traced)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize(
    "wrap",
    [
        lambda model: torch.jit.trace(model, X),
        lambda model: torch.compile(model, backend="eager"),
        make_fx,
    ],
    ids=["trace", "compile", "make_fx"],
)
def test_a_traced_or_compiled_model_follows_its_input_and_state(wrap):
    model, other = quantize_model(two_layers()), quantize_model(two_layers())
    wrapped = wrap(model)
    assert_same(wrapped(X[:2] + 1), model(X[:2] + 1))
    model.load_state_dict(other.state_dict())
    assert_same(wrapped(X), other(X))
