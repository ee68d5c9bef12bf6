"""The torch adapter's calibration, options per layer, saving and table of errors."""

import dataclasses
import html
import io
import pickle
import runpy
import sys

import clquant as clq
import numpy as np
import pytest

from tests import test_docs
from tests.support import ROOT, assert_same

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
pytest.importorskip("tqdm", reason="the torch extra is not installed")
from clquant.torch import QuantizedLinear, layer_errors, quantize_model  # noqa: E402
from torch import nn  # noqa: E402

FOUR_BITS = {"weights": "uint4", "group_size": 5, "symmetric": False}


@pytest.fixture
def model():
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(8, 12), nn.Dropout(), nn.Sequential(nn.Linear(12, 5))).eval()


@pytest.fixture
def batches(model):
    """Channel 3 is an outlier, and the weights make up for it."""
    model[0].weight.data[:, 3] /= 100
    return [torch.randn(2, rows, 8) * (1 + 99 * torch.eye(8)[3]) for rows in (40, 0, 7)]


def inputs_of(model, batches):
    rows = [batch.reshape(-1, 8) for batch in batches]
    with torch.no_grad():
        return {"0": torch.cat(rows), "2.0": torch.cat([model[0](each) for each in rows])}


def decibels(exact, observed, axis=None):
    exact = np.asarray(exact, np.float64)
    return 10 * np.log10(np.square(exact).sum(axis) / np.square(observed - exact).sum(axis))


@pytest.mark.parametrize("alpha", [None, 0, 0.7])
@pytest.mark.parametrize("choice", [("minmax", None), ("percentile", 90), ("mse", None)], ids=str)
def test_calibration_gives_what_the_references_give(model, batches, alpha, choice):
    method, percentile = choice
    quantized = quantize_model(
        model, calibration=batches, smoothing_alpha=alpha, input_scale=method, percentile=percentile
    )
    for name, x in inputs_of(model, batches).items():
        weight, bias = (each.detach() for each in model.get_submodule(name).parameters())
        factors = None if alpha is None else clq.reference.smoothing_factors(x, weight, alpha=alpha)
        calibrator = clq.reference.Calibrator()
        calibrator.update(x if alpha is None else x.numpy() / factors)
        scale, _ = calibrator.choose_params(method, percentile=percentile, symmetric=True)
        reference = clq.reference.Linear(weight, bias, smoothing=factors, input_scale=scale)
        assert_same(quantized.get_submodule(name)(x), reference(x))


def test_every_form_of_batch_and_the_model_is_left_as_it_was(model, batches):
    def scale_from(calibration):
        return quantize_model(model, calibration=calibration, input_scale="mse")[2][
            0
        ].layer.input_scale

    expected = scale_from(batches)
    model.train()[0].eval()
    assert scale_from({"input": batch} for batch in batches) == expected
    assert scale_from([(batch,) for batch in batches]) == expected
    with pytest.raises(RuntimeError, match="shapes"):
        scale_from([torch.ones(3)])
    assert [each.training for each in model] == [False, True, True]
    assert not any(each._forward_hooks for each in model.modules())


def test_bfloat16_models_calibrate(model, batches):
    narrow = [batch.bfloat16() for batch in batches]
    options = {"smoothing_alpha": 0.5, "input_scale": "minmax"}
    quantized = quantize_model(model.bfloat16(), calibration=narrow, **options)
    assert layer_errors(model, quantized, narrow)["0"].clipped == 0
    peak = (torch.cat(narrow, 1).float().numpy() / quantized[0].layer.smoothing).ravel()
    assert quantized[0].layer.input_scale == clq.reference.scale_factor(peak)


@pytest.mark.filterwarnings("ignore:quantize_model left", "ignore:The PyTorch API of nested")
def test_torchs_transformer_calibrates_without_its_padding():
    model = nn.TransformerEncoder(nn.TransformerEncoderLayer(8, 2, 16, batch_first=True), 1)
    x, padding = torch.randn(1, 3, 8), torch.tensor([[False, False, True]])
    batches = [
        {"src": x.masked_fill(padding[..., None], fill), "src_key_padding_mask": padding}
        for fill in (0, torch.nan)
    ]
    with_zeros, with_nans = (
        quantize_model(model, calibration=[batch], input_scale="minmax").layers[0].linear1.layer
        for batch in batches
    )
    assert with_zeros.input_scale == with_nans.input_scale


def test_options_per_layer_apply_in_order(model, batches):
    per_layer = {"*": FOUR_BITS, "2": {"weights": "int3", "inputs": "float", "input_scale": None}}
    quantized = quantize_model(
        model, per_layer=per_layer, calibration=batches, input_scale="percentile", percentile=99
    )
    first, last = quantized[0].layer, quantized[2][0].layer
    assert (first.weights, first.inputs, first.input_scale > 0) == ("uint4", "int8", True)
    assert (last.weights, last.inputs, last.group_size) == ("int3", "float", 5)


def test_a_shared_module_answers_to_any_of_its_names():
    shared = nn.Linear(4, 4)
    quantized = quantize_model(nn.Sequential(shared, shared), per_layer={"1": FOUR_BITS})
    assert quantized[0] is quantized[1]
    assert quantized[0].layer.weights == "uint4"


class NeverRead(list):
    def __iter__(self):
        raise AssertionError("the fault could have been found ahead of calibration")


STATIC = {"calibration": NeverRead(), "input_scale": "mse"}


@pytest.mark.parametrize(
    ("error", "message", "options"),
    [
        (ValueError, "per_layer has 'mlp'", {"per_layer": {"mlp": {}}}),
        (ValueError, "per_layer has '1', which matches no layer", {"per_layer": {"1": {}}}),
        (ValueError, "per_layer has '2'", {"per_layer": {"2": {}}, "skip": "2"}),
        (TypeError, "must map patterns to options", {"per_layer": {"0": "int4"}}),
        (TypeError, r"at 2\.0: 'bits' is no option", {"per_layer": {"2": {"bits": 4}}, **STATIC}),
        (ValueError, "at 0: .*weights must be", {"weights": "int9", **STATIC}),
        (ValueError, "at 0: .*leaves them", {"inputs": "float", **STATIC}),
        (ValueError, "alpha must be from 0 to 1", {"smoothing_alpha": 2, **STATIC}),
        (ValueError, "one or the other", {"smoothing_alpha": 1, "smoothing": np.ones(8)}),
        (ValueError, "input_scale, .* not 'max'", {**STATIC, "input_scale": "max"}),
        (ValueError, "percentile has no effect", {"percentile": 99, **STATIC}),
        (ValueError, "smoothing_alpha needs batches", {"smoothing_alpha": 0.5}),
        (ValueError, "no layer would use calibration", {"calibration": NeverRead()}),
        (TypeError, "single batch in a list", {**STATIC, "calibration": torch.ones(2, 8)}),
        (TypeError, "only once", {**STATIC, "calibration": iter([]), "smoothing_alpha": 0.5}),
        (ValueError, "calibration set is empty. Pass", {**STATIC, "calibration": []}),
        (ValueError, r"empty for \['0', '2.0'\]", {**STATIC, "calibration": [torch.ones(0, 8)]}),
        (ValueError, "at 0: .*must be finite", {**STATIC, "calibration": [torch.ones(8) / 0]}),
    ],
)
def test_faults_are_named_and_nothing_is_replaced(model, error, message, options):
    with pytest.raises(error, match=message):
        quantize_model(model, inplace=True, **options)
    assert not any(isinstance(each, QuantizedLinear) for each in model.modules())


def test_models_pickle_and_save(model, batches):
    quantized = quantize_model(
        model,
        calibration=batches,
        smoothing_alpha=0.5,
        per_layer={"0": {"input_scale": "minmax"}, "2": FOUR_BITS},
    )
    file, pickled = io.BytesIO(), pickle.dumps(quantized)
    torch.save(quantized, file)
    file.seek(0)
    for loaded in (pickle.loads(pickled), torch.load(file, weights_only=False)):
        assert_same(loaded(batches[0]), quantized(batches[0]))
    assert b"clquant.torch._" not in pickled


def test_the_weight_that_a_parent_reads_has_its_smoothing_undone(model):
    factors = np.float32(2) ** np.arange(8, dtype=np.float32)
    module = quantize_model(model[0], smoothing=factors, **FOUR_BITS)
    with pytest.warns(UserWarning, match="were read"):
        error = (module.weight - model[0].weight).abs().detach().numpy()
    # Half a step from rounding, and as much again at an end that the zero point's rounding cut off.
    assert np.all(error <= np.repeat(module.layer.scales, [5, 3], axis=1) / factors)


def test_errors_are_those_of_the_references_on_all_the_rows(model, batches):
    batches.append(batches[0].repeat(4, 1, 1))
    options = {"input_scale": 0.01, "smoothing": np.arange(1, 9)}
    quantized = quantize_model(model, per_layer={"0": options, "2": FOUR_BITS})
    errors = layer_errors(model, quantized, iter(batches))
    assert list(errors) == ["0", "2.0"]
    inputs = inputs_of(model, batches)
    for (name, x), own in zip(inputs.items(), (options, FOUR_BITS), strict=True):
        module = model.get_submodule(name)
        reference = clq.reference.Linear(module.weight.detach(), module.bias.detach(), **own)
        outputs = [(module if name == "0" else model)(batch).flatten(0, 1) for batch in batches]
        exact, observed = torch.cat(outputs).detach(), reference(x)
        channels = decibels(exact, observed, 0)
        assert errors[name].sqnr == pytest.approx(decibels(exact, observed))
        assert errors[name].channel_sqnr == pytest.approx(channels)
        assert errors[name].worst_channels == tuple(np.argsort(channels)[:3])
        bounds = np.stack([x.numpy().min(0, initial=0), x.numpy().max(0, initial=0)])
        assert_same(errors[name].input_range, bounds)
    first = quantized[0].layer
    weight = first.codes * first.scales / first.smoothing
    assert errors["0"].weight_sqnr == pytest.approx(decibels(model[0].weight.detach(), weight))
    codes = np.rint(inputs["0"].numpy() / first.smoothing / np.float32(0.01))
    assert errors["0"].clipped == np.mean((codes < -128) | (codes > 127)) > 0
    assert (errors["2.0"].clipped, errors["2.0"].smoothed_range) == (0, None)
    assert list(errors.worst(1)) == ["0"]


def test_smoothing_helps_a_layer_with_an_outlier(model, batches):
    plain, smooth = (
        layer_errors(model, quantize_model(model, **options), batches)["0"]
        for options in ({}, {"calibration": batches, "smoothing_alpha": 0.5})
    )
    assert smooth.sqnr > plain.sqnr + 20  # the outlier costs the other channels 5 bits or more
    assert np.abs(smooth.smoothed_range).max() < np.abs(smooth.input_range).max() / 100


def test_layer_errors_names_its_faults(model, batches):
    quantized = quantize_model(model)
    for arguments, message in [
        ((quantized, model, batches), "float model comes first"),
        ((quantized, quantized, batches), "no float layer like quantized's '0'"),
        ((model, quantized, []), "batches is empty"),
    ]:
        with pytest.raises(ValueError, match=message):
            layer_errors(*arguments)
    assert layer_errors(model, quantized, batches[1:2]) == {}


AWKWARD_NAME = r"<b>$\x$&"


@pytest.fixture
def errors(model, batches):
    """With an exact layer, and a name that is neither HTML nor mathematics."""
    model.add_module(AWKWARD_NAME, nn.Linear(5, 1))
    nn.init.zeros_(model[3].weight)
    options = {"smoothing_alpha": 0.5, "input_scale": "percentile", "percentile": 95}
    quantized = quantize_model(model, calibration=batches, per_layer={"0": options})
    return layer_errors(model, quantized, batches)


def test_the_table(errors):
    pytest.importorskip("tabulate")
    first, (_, _, *lines) = errors["0"], str(errors).splitlines()
    figures = ["0", f"{first.sqnr:.1f}", f"{first.weight_sqnr:.1f}", f"{first.clipped:.1%}"]
    assert lines[0].split()[:4] == figures
    assert lines[2].split()[:2] == [AWKWARD_NAME, "inf"]
    page = errors._repr_html_()
    assert (page.count("<tr>"), html.escape(AWKWARD_NAME) in page, "<b>" in page) == (
        4,
        True,
        False,
    )
    assert len(str(errors.worst(0)).splitlines()) == 2


def test_a_table_sorts_by_any_column(errors):
    assert list(errors.sorted("sqnr")) == list(errors.worst()) == ["0", "2.0", AWKWARD_NAME]
    first = errors.sorted("sqnr", descending=True).head(2)
    assert (type(first), list(first), len(errors)) == (type(errors), [AWKWARD_NAME, "2.0"], 3)
    assert list(errors.sorted("clipped")) == ["2.0", AWKWARD_NAME, "0"]
    errors["0"] = dataclasses.replace(errors["0"], sqnr=np.nan)
    assert [list(errors.sorted("sqnr", descending=each))[2] for each in (False, True)] == ["0"] * 2
    assert list(errors.worst(1)) == ["0"]
    with pytest.raises(ValueError, match=r"one of sqnr, weight_sqnr, .* not 'SQNR'"):
        errors.sorted("SQNR")


def test_a_table_converts_to_a_dataframe(errors):
    pytest.importorskip("pandas", reason="pandas is optional, and is not installed")
    frame = errors.to_dataframe()
    assert frame["sqnr"].to_dict() == {name: each.sqnr for name, each in errors.items()}
    assert frame.loc["0", "worst_channels"] == errors["0"].worst_channels
    assert list(errors.head(0).to_dataframe().columns) == list(frame.columns)


def test_the_plots(errors):
    figure = pytest.importorskip("matplotlib.figure").Figure()
    bars, peaks, channels, titled = figure.subplots(4)
    errors.plot(bars)
    errors.plot_ranges(peaks)
    errors.plot_ranges(channels, layer="0")
    errors.plot_ranges(titled, layer=AWKWARD_NAME)
    figure.savefig(io.BytesIO(), dpi=20)
    assert [bar.get_width() for bar in bars.patches] == [errors["0"].sqnr, errors["2.0"].sqnr, 0]
    assert peaks.lines[1].get_xdata()[0] == np.abs(errors["0"].input_range).max()
    assert np.array_equal(channels.patches[1].get_data()[0], errors["0"].smoothed_range[1])
    with pytest.raises(ValueError, match="not 'mlp'"):
        errors.plot_ranges(layer="mlp")


def test_bars_show_for_calibration_and_when_asked(model, batches, monkeypatch):
    titles = []
    monkeypatch.setattr("tqdm.auto.tqdm", lambda items, title, **_: titles.append(title) or items)
    options = {"calibration": batches, "smoothing_alpha": 0.5, "input_scale": "minmax"}
    layer_errors(model, quantize_model(model, **options), batches)
    assert titles == ["smoothing", "calibrating", "quantizing", "measuring"]
    monkeypatch.setitem(sys.modules, "tqdm.auto", None)
    quantize_model(model)
    quantize_model(model, progress=False, **options)
    with pytest.raises(ImportError, match=r"clquant\[torch\]"):
        quantize_model(model, progress=True)


@pytest.mark.parametrize(
    "options",
    [{"input_scale": 0.01, "smoothing": np.arange(1, 9)}, FOUR_BITS, {"inputs": "float"}],
    ids=["static", "grouped", "float"],
)
def test_the_gpt2_examples_check_passes_layers_and_catches_a_fault(model, options):
    kind = runpy.run_path(ROOT / "examples/gpt2_checks.py")["LayerCheck"]
    module, x = quantize_model(model[0], **options), torch.randn(1, 9, 8)
    check = kind("first", model[0], module.layer, 4)
    check(module, (x,), module(x))
    check.settle()
    assert check.values == 4 * 12
    check(module, (x,), module(x) * (1 + 2**-16))
    with pytest.raises(SystemExit, match="times its bound"):
        check.settle()


def test_the_page_runs_and_names_everything_public():
    test_docs.test_pages("docs/guides/torch.md")
    pages = [each.read_text("utf-8") for each in (test_docs.ROOT / "docs/guides").glob("*.md")]
    text = "".join(each for each in pages if "clquant.torch" in each)
    assert [name for name in clq.torch.__all__ if f"`{name}" not in text] == []
