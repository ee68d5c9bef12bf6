"""Convolutions, attention, experts and embeddings, by `kinds=`."""

import copy
import io
import itertools
import warnings

import clquant as clq
import pytest

from tests import test_docs
from tests.support import assert_same

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
from clquant.torch import (  # noqa: E402
    QuantizedConv,
    QuantizedLinear,
    _convolution,
    _opening,
    freeze,
    layer_errors,
    quantize_model,
    summary,
)
from torch import nn  # noqa: E402

pytestmark = pytest.mark.filterwarnings("error:quantize_model", "error:the values of")
F = nn.functional


def by_reference(weight, bias, rows, **options):
    floats = [None if each is None else each.detach().numpy() for each in (weight, bias, rows)]
    return torch.from_numpy(clq.reference.Linear(*floats[:2], **options)(floats[2]))


def rounded(matrix, format="int8"):
    return torch.from_numpy(clq.reference.fake_quantize(matrix.detach().numpy(), format))


def opened(module, *children):
    """In float, so that it can be compared with the original."""
    return _opening.opener_of(module)._of(module, "", children)


def assert_closes_again(module, *children):
    ours = opened(module, *children)
    closed = ours._closed(ours._joined(getattr))
    assert type(closed) is type(module)
    torch.testing.assert_close(closed.state_dict(), module.state_dict(), rtol=0, atol=0)
    other = copy.deepcopy(ours)
    other.load_state_dict(module.state_dict())
    for each in other.parameters():
        each.data.zero_()
    for key, each in module.state_dict().items():  # as from shards
        assert not other.load_state_dict({key: each}, strict=False).unexpected_keys
    torch.testing.assert_close(other.state_dict(), ours.state_dict(), rtol=0, atol=0)


def conv_reference(conv, x):
    """torch's own convolution with one-hot filters gives the patches, exactly."""
    width, results = conv.in_channels // conv.groups, []
    size = conv.weight[0].numel()
    picker = copy.deepcopy(conv)
    picker.groups = 1
    picks = torch.eye(size).reshape(size, *conv.kernel_size, width).movedim(-1, 1)
    for group, filters in enumerate(conv.weight.chunk(conv.groups)):
        patches = picker._conv_forward(x[:, group * width :][:, :width], picks, None)
        bias = None if conv.bias is None else conv.bias.chunk(conv.groups)[group]
        results.append(
            by_reference(filters.movedim(1, -1).flatten(1), bias, patches.movedim(1, -1))
        )
    return torch.cat(results, -1).movedim(-1, 1)


CONVS = [
    nn.Conv1d(3, 4, 3, stride=2, padding=1),
    nn.Conv1d(32, 6, 4, padding="same", groups=2, padding_mode="circular"),
    nn.Conv2d(3, 5, 1, stride=2, bias=False),
    nn.Conv2d(3, 5, (3, 2), stride=(2, 1), padding=(2, 1), dilation=(2, 3)),
    nn.Conv2d(2, 5, 3, padding=(1, 2), padding_mode="reflect"),
    nn.Conv2d(48, 6, (2, 3), padding="same", dilation=3, groups=3, padding_mode="replicate"),
    nn.Conv3d(2, 3, (1, 2, 3), stride=2, padding=(0, 1, 1)),
]


@pytest.mark.parametrize("conv", CONVS, ids=str)
def test_a_convolution_equals_its_reference(conv, monkeypatch):
    x = torch.randn(2, conv.in_channels, *(7, 8, 9)[: len(conv.kernel_size)])
    quantized, expected = quantize_model(conv, kinds="all"), conv_reference(conv, x)
    assert isinstance(quantized, type(conv))
    assert isinstance(quantized, QuantizedConv)
    assert_same(quantized(x), expected)
    assert quantized(x).is_contiguous()
    assert_same(quantized(x[1]), expected[1])
    assert quantized(x[:0]).shape == expected[:0].shape
    assert quantized.weight.shape == conv.weight.shape
    with pytest.warns(UserWarning, match="were read"):
        assert_same(quantized.weight.flatten(1) + 0, rounded(conv.weight.flatten(1)) + 0)
    monkeypatch.setattr(_convolution, "_MOST_PATCH_VALUES", 200)
    assert_same(quantized(x), expected)
    assert_closes_again(conv)


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize(
    "changes",
    [
        {"dilation": (2, 3), "padding": (2, 3)},
        {"stride": 2, "padding": 0, "dilation": (2,)},
        {"padding": "same", "weight": nn.Parameter(torch.randn(4, 1, 2, 5))},
        {"padding": "valid"},
        {"padding_mode": "reflect", "padding": (3, 3)},
    ],
    ids=lambda each: "-".join(each),
)
def test_a_convolution_that_was_changed_after_it_was_made(changes):
    conv = nn.Conv2d(3, 4, 3, padding=1)
    for key, each in changes.items():
        setattr(conv, key, each)
    x = torch.randn(2, conv.weight.shape[1], 7, 8).double()
    torch.testing.assert_close(opened(conv.double())(x), conv(x))


def test_a_convolution_with_its_own_inner_step_stays_in_float():
    class Centred(nn.Conv1d):
        def _conv_forward(self, input, weight, bias):
            return super()._conv_forward(input, weight - weight.mean(), bias)

    patched = nn.Conv1d(2, 2, 1)
    patched._conv_forward = lambda input, weight, bias: input
    for conv in (Centred(2, 2, 1), patched):
        with pytest.warns(UserWarning, match="a _conv_forward of its own"):
            assert type(quantize_model(conv, kinds="all")) is type(conv)


def test_a_convolution_keeps_channels_last_and_names_a_wrong_input():
    model, x = quantize_model(nn.Sequential(CONVS[3]), kinds=["conv"]), torch.randn(2, 3, 7, 8)
    result = model(x.to(memory_format=torch.channels_last))
    assert result.is_contiguous(memory_format=torch.channels_last)
    assert_same(result, model(x))
    with pytest.raises(ValueError, match=r"0: the input must have 3 channels.*\[2, 2, 7, 8\]"):
        model(x[:, :2])
    with pytest.raises(ValueError, match="filters that span 4"):
        model(x[..., :1])


def test_a_depthwise_convolution_has_only_its_weights_quantized_and_says_so():
    conv, x = (
        nn.Conv2d(4, 8, 3, padding=1, groups=4, padding_mode="reflect"),
        torch.randn(2, 4, 5, 5),
    )
    with pytest.warns(UserWarning, match="only the weights of 0 .*inputs stay in float"):
        model = quantize_model(nn.Sequential(conv), kinds="all")
    weight = rounded(conv.weight.flatten(1)).reshape(conv.weight.shape)
    assert_same(model(x), conv._conv_forward(x, weight, conv.bias).detach())
    assert summary(model)["0"].recipe == "int8 weights per output, float inputs"
    quantize_model(conv, kinds="all", inputs="float")
    with pytest.raises(ValueError, match="activation"):
        quantize_model(conv, kinds="all", inputs="float", activation="relu")


ATTENTIONS = [
    {},
    {"batch_first": True, "bias": False},
    {"kdim": 5, "vdim": 6, "add_bias_kv": True, "add_zero_attn": True},
]


@pytest.mark.parametrize("options", ATTENTIONS, ids=str)
def test_opened_attention_is_torchs(options):
    original = nn.MultiheadAttention(8, 2, dtype=torch.float64, **options)
    for each in original.parameters():
        each.data.normal_()
    assert_closes_again(original)
    attention = opened(original)
    hidden = torch.ones(4, 4, dtype=torch.bool).triu(1)
    padding = torch.arange(4) > torch.tensor([[3], [1], [2]])
    masks = [
        {},
        {"attn_mask": hidden, "is_causal": True},
        {"attn_mask": hidden, "key_padding_mask": padding, "average_attn_weights": False},
        {"attn_mask": torch.randn(6, 4, 4).double(), "key_padding_mask": -padding.double()},
    ]
    sizes = (3, 4) if original.batch_first else (4, 3)
    qkv = [torch.randn(*sizes, each).double() for each in (8, original.kdim, original.vdim)]
    for mask, need_weights in itertools.product(masks, (False, True)):
        given = mask | {"need_weights": need_weights}
        torch.testing.assert_close(attention(*qkv, **given), original(*qkv, **given))
    alone, given = [x.flatten(0, 1)[:4] for x in qkv], {"key_padding_mask": padding[1]}
    torch.testing.assert_close(attention(*alone, **given), original(*alone, **given))
    with pytest.raises(ValueError, match=r"attn_mask must have shape \[4, 4\] or \[6, 4, 4\]"):
        attention(*qkv, attn_mask=hidden[:1])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested")
@pytest.mark.parametrize("skip", [[], ["layers.0"]])
def test_a_transformer_calls_its_projections(skip):
    layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
    model, x = nn.TransformerEncoder(layer, 2).eval(), torch.randn(2, 3, 8)
    batch = {"src": x, "src_key_padding_mask": torch.tensor([[0, 0, 1], [0, 0, 0]]).bool()}
    quantized = quantize_model(model, kinds="all", skip=skip)
    assert "layers.1.self_attn.v_proj" in layer_errors(model, quantized, [batch])
    source, attention = model.layers[1].self_attn, quantized.layers[1].self_attn
    expected = by_reference(source.in_proj_weight[8:16], source.in_proj_bias[8:16], x)
    assert_same(attention.k_proj(x), expected)
    with torch.no_grad():
        torch.testing.assert_close(quantized(**batch)[:1, :2], quantized(x[:1, :2]))


class Scaled(nn.Embedding):
    def forward(self, ids):
        return super().forward(ids) * 2


class Positions(nn.Embedding):
    def forward(self, ids):
        return self.weight[ids] + self.weight[1 : 1 + ids.shape[-1]]


@pytest.mark.parametrize("kind", [nn.Embedding, Scaled, Positions])
def test_an_embedding_gives_its_decoded_rows(kind):
    embedding, ids = kind(20, 8), torch.tensor([[19, 0, 3], [3, 3, 7]])
    quantized = quantize_model(embedding, kinds=["embedding"], weights="int4")
    embedding.weight.data = rounded(embedding.weight, "int4")
    assert_same(quantized(ids), embedding(ids).detach())
    assert_same(torch.compile(quantized, fullgraph=True, backend="aot_eager")(ids), quantized(ids))
    assert quantized.double()(ids.int()).dtype == torch.float64
    with pytest.raises(IndexError):
        quantized(ids + 1)
    for write in (lambda: quantized.weight[3].zero_(), lambda: setattr(quantized, "weight", None)):
        with pytest.raises(RuntimeError, match="cannot be changed"):
            write()


class Whole(nn.Module):
    """Each kind that torch has, with a tied head."""

    def __init__(self):
        super().__init__()
        self.tokens = Scaled(20, 32)
        self.grouped = nn.utils.parametrizations.weight_norm(nn.Conv1d(32, 8, 3, groups=2))
        self.attention = nn.MultiheadAttention(8, 2, batch_first=True, add_bias_kv=True)
        self.conv = nn.Conv1d(8, 32, 1)
        self.head = nn.Linear(32, 20)
        self.head.weight = self.tokens.weight

    def forward(self, ids):
        x = self.grouped(self.tokens(ids).mT).mT
        return self.head(self.conv(self.attention(x, x, x)[0].mT.to(self.conv.weight.dtype)).mT)


IDS = torch.arange(12).reshape(2, 6)


def test_a_tied_head_shares_the_table_if_their_codes_are_equal():
    model = Whole()
    quantized = quantize_model(model, kinds="all")
    assert quantized.head is quantized.tokens.table
    assert_same(quantized.tokens(IDS), rounded(model.tokens.weight)[IDS] * 2)
    assert "head" in layer_errors(model, quantized, [IDS])
    for options in ({"weights": "int4"}, {"smoothing": [2.0] * 32}):
        apart = quantize_model(model, kinds="all", per_layer={"head": options})
        assert apart.head is not apart.tokens.table
        assert_same(apart.tokens(IDS), quantized.tokens(IDS))
    assert_same(
        quantize_model(model, kinds="all", skip="head").head.weight.data, model.head.weight.data
    )


def test_the_model_is_an_ordinary_module(device):
    model = Whole()
    before = list(model.named_modules())
    quantized = quantize_model(model, kinds="all")
    assert list(model.named_modules()) == before
    assert not {id(each) for each in model.parameters()} & set(map(id, quantized.parameters()))
    quantized, ids = quantized.to(device), IDS.to(device)
    expected, file = quantized(ids), io.BytesIO()
    torch.save(quantized, file)
    other = quantize_model(Whole().to(device), kinds="all", inplace=True)
    other.load_state_dict(quantized.state_dict())
    for same in (
        other,
        copy.deepcopy(quantized),
        torch.load(io.BytesIO(file.getvalue()), weights_only=False),
        torch.compile(quantized, fullgraph=True, backend="aot_eager"),
        torch.export.export(quantized, (ids,)).module(),
    ):
        assert torch.equal(same(ids), expected)
    assert other.to("meta")(ids.to("meta")).shape == expected.shape


def test_calibration_reaches_every_layer_and_a_failure_changes_nothing():
    model, options = Whole(), {"kinds": "all", "input_scale": "minmax", "inplace": True}
    before = list(model.named_modules())
    with pytest.raises(IndexError):
        quantize_model(model, calibration=[IDS + 99], **options)
    assert list(model.named_modules()) == before
    x = model.tokens(IDS).detach()
    assert quantize_model(model, calibration=[IDS], **options) is model
    assert model.grouped.filters[1].layer.input_scale == x[..., 16:].abs().max() / 127
    assert model.attention.q_proj.layer.input_scale == model.attention.v_proj.layer.input_scale > 0


def test_gradients_pass_through_a_convolution():
    conv, x = CONVS[5], torch.randn(1, 48, 4, 5, requires_grad=True)
    weight = rounded(conv.weight.flatten(1)).reshape(conv.weight.shape)
    results = quantize_model(conv, kinds="all")(x), conv._conv_forward(x, weight, None)
    found, expected = (torch.autograd.grad(each.sum(), x) for each in results)
    torch.testing.assert_close(found, expected)


def test_every_kind_trains_and_freezes_to_the_same_bits():
    model = quantize_model(Whole(), kinds="all", trainable=True)
    assert model.head.weight is model.tokens.table.weight
    model.tokens(IDS).sum().backward()
    assert model.head.weight.grad[:, 0].tolist() == [2] * 12 + [0] * 8
    model(IDS).square().sum().backward()
    assert all(each.grad is not None for each in model.parameters())
    torch.optim.SGD(model.parameters(), lr=1e-4).step()
    frozen = freeze(model)
    assert frozen.head is frozen.tokens.table
    assert torch.equal(frozen(IDS), model(IDS))


def test_a_trainable_table_scales_its_gradient_by_frequency():
    module = quantize_model(
        nn.Embedding(3, 32, scale_grad_by_freq=True), kinds="all", trainable=True
    )
    module(torch.tensor([1, 1, 2])).sum().backward()
    assert module.table.weight.grad[:, 0].tolist() == [0, 1, 1]


def test_a_float_state_is_refused_by_a_quantized_table():
    table = nn.Embedding(3, 32)
    with pytest.raises(RuntimeError, match="has a float weight"):
        quantize_model(table, kinds="all").load_state_dict(table.state_dict(), strict=False)


def test_kinds_and_patterns_choose_the_modules():
    def quantized(**choice):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            model = quantize_model(Whole(), **choice)
        return [name for name, each in summary(model).items() if each.quantized]

    assert quantized() == ["head"]
    assert quantized(kinds=["conv"]) == ["grouped", "conv"]
    assert quantized(kinds="attention") == ["attention"]
    assert quantized(kinds="all", skip=["conv", "*.table"]) == ["grouped", "attention", "head"]
    model = quantize_model(Whole(), kinds="all", skip=["*.k_proj", "tokens.table"])
    assert (type(model.attention.k_proj), type(model.tokens)) == (nn.Linear, Scaled)
    assert model.attention.k_proj.weight.untyped_storage().nbytes() == 8 * 8 * 4
    assert type(quantize_model(model, kinds="all").attention.k_proj) is QuantizedLinear
    for kinds in ([], ["convs"], None):
        with pytest.raises(ValueError, match="kinds must be \"all\", or list some of 'linear'"):
            quantize_model(model, kinds=kinds)


def test_with_all_kinds_every_layer_that_stays_is_named():
    hooked = nn.Conv1d(1, 1, 1)
    hooked.register_forward_hook(print)
    layers = nn.Linear(99, 99), nn.Embedding(2, 2, max_norm=1), hooked, nn.GRU(1, 1)
    said = r"1 \(max_norm changes.*2 \(it has hooks.*3 \(GRU is not"
    with pytest.warns(UserWarning, match=said):
        quantize_model(nn.Sequential(*layers), kinds="all")


def test_a_subclass_is_taken_in_if_it_is_linear():
    class Plain(nn.Linear):
        def forward(self, input):
            return input @ self.weight.T + self.bias

    class Normed(Plain):
        def forward(self, input):
            return super().forward(F.normalize(input, dim=-1))

    module, x = Plain(8, 3), torch.randn(2, 8)
    with pytest.warns(UserWarning, match=r"forward of its own.*as_linear=\[Plain\]"):
        quantize_model(module)
    expected = by_reference(module.weight, module.bias, x)
    assert_same(quantize_model(module, as_linear=[Plain])(x), expected)
    with pytest.raises(ValueError, match=r"0, a Normed, does not compute x @ weight.T"):
        quantize_model(nn.Sequential(Normed(8, 3)), as_linear=[Plain])
    with pytest.raises(TypeError, match=r"as_linear must list subclasses of nn.Linear"):
        quantize_model(module, as_linear=["Plain"])


def test_the_summary_counts_tied_weights_once():
    model = Whole()
    table = summary(quantize_model(model, kinds="all", per_layer={"conv": {"weights": "int4"}}))
    assert list(table) == ["tokens", "grouped", "attention", "conv", "head"]
    assert (table["head"].tied_to, table["tokens"].bits, table["conv"].bits) == ("tokens", 9, 8)
    assert table["attention"].recipe == "float32; int8 weights per output, dynamic int8 inputs"
    weights, floats = 20 * 32 + 8 * 48 + 4 * 64 + 32 * 8, 8 + 6 * 8 + 32 + 20
    assert (table.parameters, table.quantized) == (weights + floats, weights / (weights + floats))
    scales = 20 + 8 + 4 * 8 + 32
    assert table.bits == (8 * weights - 4 * 32 * 8 + 32 * (scales + floats)) / table.parameters
    assert "93.4% of the model's 1,644 parameters" in repr(table)
    assert summary(model).parameters == sum(each.numel() for each in model.parameters())


def test_the_page_runs():
    test_docs.test_pages("docs/guides/kinds.md")
