"""The ranking of layers by their effect on the output, and plots of many layers."""

import dataclasses
import io
from types import SimpleNamespace

import numpy as np
import pytest

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
from clquant.torch import layer_effects, layer_errors, quantize_model  # noqa: E402
from torch import nn  # noqa: E402
from torch.nn import functional  # noqa: E402


class Branches(nn.Module):
    """Its output is linear in each layer's, so a squared error is exactly quadratic in them."""

    def __init__(self, finish=lambda y: y):
        super().__init__()
        self.loud, self.quiet, self.ignored, self.unused = (nn.Linear(8, 3) for _ in range(4))
        self.finish = finish

    def forward(self, x):
        self.ignored(x)
        return self.finish(self.loud(input=x).mul_(8) + self.quiet(x) / 8)


def squared_error(output, exact):
    return ((output - exact).square().sum() / exact.square().sum()).item()


@pytest.mark.parametrize("mode", [torch.enable_grad, torch.inference_mode])
@pytest.mark.parametrize("trainable", [False, True])
def test_effects_are_the_layers_parts_of_the_distance(device, trainable, mode):
    model, batches = Branches().to(device), torch.randn(2, 7, 8, device=device)
    options = {"weights": "int5", "per_layer": {"loud": {"weights": "int6"}}}
    quantized = quantize_model(model, trainable=trainable, **options)
    with mode():
        effects = layer_effects(model, quantized, iter(batches), verify=1)
    assert list(effects) == ["loud", "quiet", "ignored"]
    assert (
        list(effects.worst(1))
        == ["loud"]
        != list(layer_errors(model, quantized, [*batches]).worst(1))
    )
    distance = np.mean([squared_error(quantized(x), model(x)) for x in batches])
    # Errors of over 2**-10 of the results are their differences, and so have 14 bits or more.
    close = {"abs": distance * 2**-12}
    assert effects.distance == pytest.approx(distance, **close)
    for name, factor in (("loud", 8), ("quiet", 1 / 8), ("ignored", 0)):
        parts = []
        for x in batches:
            error = factor * (quantized.get_submodule(name)(x) - model.get_submodule(name)(x))
            parts.append((error * (quantized(x) - model(x))).sum() / model(x).square().sum())
        assert effects[name].effect == pytest.approx(sum(parts).item() / 2, **close)
        assert effects[name].share * distance == pytest.approx(effects[name].effect, **close)
    assert all(each.grad is None for each in (*model.parameters(), *quantized.parameters()))
    assert quantized.training
    assert quantized.loud.bias.requires_grad == trainable
    quantized.loud = model.loud
    rest = np.mean([squared_error(quantized(x), model(x)) for x in batches])
    gains = [each.gain for each in effects.values()]
    assert gains == [pytest.approx(distance - rest, **close), None, None]


def test_logits_are_compared_by_their_divergence_unless_a_distance_is_given():
    model, x = Branches(lambda y: SimpleNamespace(logits=y)), torch.randn(7, 8)
    quantized = quantize_model(model, weights="int5")
    ours, theirs = (each(x).logits.double().log_softmax(-1) for each in (quantized, model))
    expected = functional.kl_div(ours, theirs, log_target=True, reduction="batchmean").item()
    effects = layer_effects(model, quantized, [x])
    assert effects.distance == pytest.approx(expected, abs=2**-20)  # of logits under 16
    assert "KL divergence" in effects.worst(1)._repr_html_()
    own = layer_effects(model, quantized, [x], distance=lambda a, b: (a.logits - b.logits).sum())
    assert own.distance == (quantized(x).logits - model(x).logits).sum().item()


def test_an_embedding_answers_for_its_table():
    model = nn.Sequential(nn.Embedding(3, 8), nn.Linear(8, 3, False))
    model[1].weight = model[0].weight
    quantized, tokens = quantize_model(model, kinds="all", weights="int5"), torch.arange(3)
    effects = layer_effects(model, quantized, [tokens])
    assert list(effects) == ["0", "1"]
    rest = squared_error(quantized[1](model[0](tokens)), model(tokens))
    assert effects["0"].gain == effects.distance - rest != 0


def test_a_layer_that_runs_without_gradients_has_no_estimate():
    model = Branches()
    quantized = quantize_model(model)
    quantized.loud.register_forward_pre_hook(lambda *_: torch._C._set_grad_enabled(False))
    quantized.quiet.register_forward_pre_hook(lambda *_: torch._C._set_grad_enabled(True))
    effects = layer_effects(model, quantized, [torch.randn(7, 8)])
    assert (np.isnan(effects["loud"].share), effects["quiet"].share) == (True, 1)


@pytest.mark.parametrize(
    ("finish", "options", "kind", "message"),
    [
        (torch.argmax, {}, TypeError, "holds no float tensor"),
        (torch.detach, {}, ValueError, "no gradient leads"),
        (torch.log, {}, ValueError, "model's is nan"),
        (torch.abs, {"batches": []}, ValueError, "batches is empty"),
        (torch.abs, {"verify": -1}, ValueError, "verify must be 0 or more"),
        (torch.abs, {"distance": "kl"}, TypeError, "a function of two outputs"),
        (torch.abs, {"distance": torch.sub}, TypeError, "a tensor of one number"),
    ],
)
def test_layer_effects_names_its_faults(finish, options, kind, message):
    model = Branches(finish)
    with pytest.raises(kind, match=message):
        layer_effects(model, quantize_model(model), **{"batches": [torch.randn(7, 8)]} | options)


def repeated(table, count, field, values):
    names = [f"blocks.{at // 3}.{('q', 'k', '$v$')[at % 3]}" for at in range(count)]
    rows = (dataclasses.replace(table["loud"], **{field: each}) for each in values)
    return type(table)(zip(names, rows, strict=False))


def test_plots_of_hundreds_of_layers_keep_their_size_and_name_the_worst():
    pyplot = pytest.importorskip("matplotlib.pyplot")
    model, batches = Branches(), [torch.randn(7, 8)]
    quantized, values = quantize_model(model), np.ones(300)
    values[100], values[200] = -3, 9
    errors = repeated(layer_errors(model, quantized, batches), 300, "sqnr", values)
    errors["blocks.7.q"] = dataclasses.replace(errors["blocks.7.q"], input_range=np.eye(2) * 99)
    effects = repeated(layer_effects(model, quantized, batches), 300, "share", values)
    for ax, worst in (
        (errors.plot(), "blocks.33.k: -3.0"),
        (errors.plot_ranges(), "blocks.7.q: 99"),
        (effects.plot(), "blocks.66.$v$: 900.0%"),
    ):
        assert ax.get_xlabel().startswith(f"1  {worst}")
        assert (ax.figure.get_figheight() < 5, len(ax.get_xticks())) == (True, 10)
    ax.figure.savefig(io.BytesIO(), dpi=20)
    assert np.array_equal([each.get_ydata() for each in ax.lines], 100 * values.reshape(-1, 3).T)
    assert [bar.get_width() for bar in effects.head(2).plot().patches] == [100, 100]
    pyplot.close("all")


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.parametrize("table", [layer_effects, layer_errors])
def test_a_changed_float_parameter_gets_a_warning(table):
    model, batches = nn.Sequential(nn.LayerNorm(8), nn.Linear(8, 3)), [torch.randn(5, 8)]
    quantized = quantize_model(model)
    table(model, quantized, batches)
    quantized[0].weight.data *= 2
    with pytest.warns(UserWarning, match=r"1 float parameters, such as 0\.weight") as caught:
        table(model, quantized, batches)
    assert caught[0].filename == __file__
