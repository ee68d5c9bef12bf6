"""The quantized key-value cache."""

import copy

import clquant as clq
import pytest

from tests.support import assert_same

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
transformers = pytest.importorskip("transformers", "5", "transformers 5 is not installed")
from clquant.torch import quantized_cache  # noqa: E402

from tests.torch.test_experts import whisper  # noqa: E402

pytestmark = pytest.mark.filterwarnings("ignore:`past_key_values` is deprecated")
INT4 = clq.Format("int4", group_size=4, symmetric=False)
INT8 = clq.Format("int8", group_size=4, symmetric=False)
IDS = torch.arange(20).reshape(2, 10)


def config(window=None):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
    heads = {"num_attention_heads": 2, "num_key_value_heads": 2, "initializer_range": 0.3}
    return transformers.MistralConfig(vocab_size=20, sliding_window=window, **sizes, **heads)


def rounded(floats, format, count, *, by_channel):
    older = floats[:, :, :count].mT if by_channel else floats[:, :, :count]
    older = torch.from_numpy(clq.reference.fake_quantize(older.numpy(), format))
    return torch.cat([older.mT if by_channel else older, floats[:, :, count:]], 2) + 0


@pytest.mark.parametrize(
    ("format", "block_bytes"),
    [
        (INT4, 16 + 8 * 5),
        (clq.Format("int2", group_size=4), 8 + 8 * 4),
        (clq.Format("mxfp4", group_size=4), 16 + 8),
        (clq.Format("nf4", group_size=4), 16 + 8 * 4),
    ],
    ids=str,
)
def test_each_token_is_rounded_once_as_the_reference_does(format, block_bytes, device):
    [layer] = quantized_cache(config(), format, recent=2).layers
    keys, values = torch.randn(2, 2, 3, 17, 8)
    start = 0
    for end in (7, 8, 9, 10, 11, 17):
        found = layer.update(*(each[:, :, start:end].to(device) for each in (keys, values)))
        count, start = max(start - 2, 0) // 4 * 4, end
        assert_same(found[0].cpu() + 0, rounded(keys[:, :, :end], format, count, by_channel=True))
        assert_same(
            found[1].cpu() + 0, rounded(values[:, :, :end], format, count, by_channel=False)
        )
    assert layer.nbytes == 2 * 2 * 3 * (3 * block_bytes + 5 * 8 * 4)


def test_beams_and_crops_keep_the_values():
    [layer] = quantized_cache(config(), INT4, recent=0).layers
    layer.update(*torch.randn(2, 3, 2, 10, 8))
    before = layer.keys
    layer.reorder_cache(torch.tensor([2, 0, 0]))
    layer.batch_repeat_interleave(2)
    layer.batch_select_indices(torch.tensor([0, 3]))
    assert_same(copy.deepcopy(layer).keys, before[[2, 0]])
    for count, length in ((1, 9), (3, 6), (6, 0)):
        layer.crop(-count)
        assert_same(layer.keys, before[[2, 0], :, :length])
        assert layer.get_seq_length() == length


@pytest.mark.parametrize("window", [None, 6])
def test_generate_attends_to_the_rounded_tokens(window):
    """The oracle is transformers' own layer with no window, whose older tokens are overwritten."""

    class Rounding(transformers.DynamicLayer):
        def update(self, *given, **more):
            count = self.get_seq_length() // 4 * 4
            keys, values = super().update(*given, **more)
            keys = rounded(keys, INT4, count, by_channel=True)
            return keys, rounded(values, INT8, count, by_channel=False)

    model = transformers.MistralForCausalLM(config(window)).eval()
    cache = quantized_cache(model, INT4, INT8, recent=0)
    options = {"min_new_tokens": 9, "max_new_tokens": 9, "num_beams": 2, "output_logits": True}
    found, expected = (
        model.generate(IDS, past_key_values=each, return_dict_in_generate=True, **options).logits
        for each in (cache, transformers.Cache(layers=[Rounding()]))
    )
    torch.testing.assert_close(found, expected)
    assert cache.layers[0].keys.shape[2] == (6 if window else 18)
    if window:
        with pytest.raises(RuntimeError, match="cannot go back so far"):
            cache.crop(-3)


def test_cross_attention_is_quantized_too():
    model, batch = whisper()
    cache = quantized_cache(model, INT4, recent=0)
    with torch.no_grad():
        model.eval()(**batch, past_key_values=cache)
        exact = model(**batch).to_tuple()[1].cross_attention_cache.layers[0].keys
    found = cache.cross_attention_cache.layers[0].keys
    assert_same(found + 0, rounded(exact, INT4, 4, by_channel=True))


def test_bad_arguments():
    with pytest.raises(TypeError, match="model must be a model of transformers"):
        quantized_cache("int4")
    with pytest.raises(ValueError, match=r"values cannot be .*nvfp4"):
        quantized_cache(config(), values="nvfp4")
    with pytest.raises(ValueError, match="recent must be 0 or more"):
        quantized_cache(config(), recent=-1)
