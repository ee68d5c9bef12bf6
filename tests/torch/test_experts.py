"""A mixture's stacked experts, and whole models of transformers with every kind quantized."""

import pytest

from tests.support import assert_same

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
transformers = pytest.importorskip("transformers", "5", "transformers 5 is not installed")
from clquant.torch import quantize_model, summary  # noqa: E402
from transformers.models.gpt_oss.modeling_gpt_oss import GptOssExperts  # noqa: E402
from transformers.models.mixtral.modeling_mixtral import MixtralExperts  # noqa: E402

from tests.torch.test_kinds import Whole, assert_closes_again, by_reference, opened  # noqa: E402

SIZES = {"hidden_size": 32, "intermediate_size": 48, "num_local_experts": 4}
CHOICES = torch.tensor([[3, 0], [0, 1], [1, 3], [3, 1], [0, 3]])  # and no token has expert 2
IDS = torch.arange(12).reshape(2, 6)


def experts_of(kind):
    config = transformers.GptOssConfig if kind is GptOssExperts else transformers.MixtralConfig
    experts = kind(config(**SIZES, experts_implementation="eager"))
    for each in experts.parameters():
        each.data.normal_()
    return experts


@pytest.mark.parametrize("children", [(), ("gate.0",)], ids=["joined", "apart"])
@pytest.mark.parametrize("kind", [MixtralExperts, GptOssExperts])
def test_opened_experts_are_transformers_own(kind, children):
    experts = experts_of(kind).double()
    given = torch.randn(5, 32).double(), CHOICES, torch.rand(5, 2).double()
    torch.testing.assert_close(opened(experts, *children)(*given), experts(*given))
    assert_closes_again(experts, *children)


def test_experts_with_a_forward_of_their_own_stay_in_float():
    class Doubled(MixtralExperts):
        def forward(self, *given):
            return 2 * super().forward(*given)

    with pytest.warns(UserWarning, match="it has a forward of its own"):
        assert type(quantize_model(experts_of(Doubled), kinds="all")) is Doubled


def test_experts_equal_their_reference():
    experts, x, weights = experts_of(MixtralExperts), torch.randn(5, 32), torch.rand(5, 2)
    experts.act_fn = torch.nn.ReLU()  # whose bits do not depend on the number of rows
    quantized, expected = quantize_model(experts, kinds=["experts"]), torch.zeros(5, 32)
    for token, own in enumerate(CHOICES):
        for index, weight in zip(own, weights[token], strict=True):
            gate, up = by_reference(experts.gate_up_proj[index], None, x[token]).chunk(2)
            expected[token] += weight * by_reference(
                experts.down_proj[index], None, gate.relu() * up
            )
    assert_same(quantized(x, CHOICES, weights), expected)
    assert_same(quantized._masked(x, CHOICES), quantized._routed(x, CHOICES))
    assert quantized(x[:0], CHOICES[:0], weights[:0]).shape == (0, 32)
    compiled = torch.compile(quantized, fullgraph=True, backend="aot_eager")
    assert_same(compiled(x, CHOICES, weights), expected)
    assert_same(compiled(x, CHOICES % 2, weights), quantized(x, CHOICES % 2, weights))


def mixtral():
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2, "num_key_value_heads": 1}
    config = transformers.MixtralConfig(vocab_size=20, **SIZES, **sizes)
    return transformers.MixtralForCausalLM(config), {"input_ids": IDS}


def gemma():
    """Its embedding has a scale that is not saved, and that transformers fills in."""
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 1, "num_key_value_heads": 1}
    config = transformers.GemmaConfig(vocab_size=20, head_dim=32, **SIZES, **sizes)
    return transformers.GemmaForCausalLM(config), {"input_ids": IDS}


def whisper():
    both = {"layers": 1, "attention_heads": 2, "ffn_dim": 32}
    sizes = {f"{side}_{key}": each for side in ("encoder", "decoder") for key, each in both.items()}
    tokens = {f"{name}_token_id": 1 for name in ("pad", "bos", "eos", "decoder_start")}
    config = transformers.WhisperConfig(
        vocab_size=200, d_model=64, max_source_positions=4, num_mel_bins=3, **sizes, **tokens
    )
    batch = {"input_features": torch.randn(2, 3, 8), "decoder_input_ids": IDS}
    return transformers.WhisperForConditionalGeneration(config), batch


@pytest.mark.filterwarnings("error:the values of", "ignore:.*MixtralTopKRouter")
@pytest.mark.parametrize("make", [mixtral, gemma, whisper])
def test_a_whole_model_saves_and_loads(make, tmp_path):
    model, batch = make()
    quantized = quantize_model(model.eval(), kinds="all")
    assert summary(quantized).quantized > 0.95
    quantized.tie_weights()
    quantized.save_pretrained(tmp_path)
    loaded, report = type(model).from_pretrained(tmp_path, output_loading_info=True)
    assert not any(report.values())
    assert torch.equal(loaded(**batch).logits, quantized(**batch).logits)
    assert summary(loaded) == summary(quantized)


@pytest.mark.filterwarnings("ignore:.*MixtralTopKRouter")
@pytest.mark.parametrize("make", [mixtral, whisper])
def test_a_trainable_model_saves_a_float_checkpoint_and_resumes_from_it(make, tmp_path):
    model, other = make()[0], quantize_model(make()[0], kinds="all", trainable=True)
    quantize_model(model, kinds="all", trainable=True).save_pretrained(tmp_path)
    state = type(model).from_pretrained(tmp_path).state_dict()
    torch.testing.assert_close(state, model.state_dict(), rtol=0, atol=0)
    other.load_state_dict(state)
    expected = quantize_model(model, kinds="all", trainable=True).state_dict()
    torch.testing.assert_close(other.state_dict(), expected, rtol=0, atol=0)


@pytest.mark.filterwarnings("ignore:.*narrow groups")
def test_a_cuda_graph_captures_every_kind(cuda):
    stem = torch.nn.Sequential(Whole(), torch.nn.Conv1d(4, 4, 3, groups=4))
    modules = torch.nn.ModuleList([stem, experts_of(MixtralExperts)]).to(cuda)
    stem, experts = quantize_model(modules, kinds="all")
    ids, choices, x = IDS.to(cuda), CHOICES.to(cuda), torch.randn(5, 32, device=cuda)

    def run():
        return stem(ids), experts(x, choices, x[:, :2])

    graph = torch.cuda.CUDAGraph()
    with torch.no_grad():
        run()
        with torch.cuda.graph(graph):
            results = run()
        ids.add_(3)
        choices.copy_(3 - choices)
        graph.replay()
        assert all(map(torch.equal, results, run()))
