"""Training quantized models of transformers, with PEFT and without. All are tiny and random."""

import pytest

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
hf = pytest.importorskip("transformers", reason="transformers is not installed")
peft = pytest.importorskip("peft", reason="peft is not installed")
from clquant.torch import QuantizedLinear, freeze, quantize_model  # noqa: E402

TOKENS = torch.tensor([[1, 7, 3, 9, 4, 2]])
SIZES = {"vocab_size": 12, "num_hidden_layers": 1, "num_attention_heads": 2, "hidden_size": 8}
SIZES |= {"bos_token_id": 0, "eos_token_id": 0, "initializer_range": 0.3}
NO_DROPOUT = dict.fromkeys(("attn_pdrop", "embd_pdrop", "resid_pdrop"), 0.0)  # devices draw apart


@pytest.fixture(params=["llama", "gpt2"])
def model(request, device):
    own = {"intermediate_size": 8} if request.param == "llama" else {"n_inner": 16, **NO_DROPOUT}
    config = hf.AutoConfig.for_model(request.param, **SIZES, **own)
    return hf.AutoModelForCausalLM.from_config(config).to(device).eval()


def logits(model):
    return model.eval()(TOKENS.to(model.device)).logits


def train(model):
    tokens, optimizer = TOKENS.to(model.device), torch.optim.Adam(model.parameters(), 0.03)
    before = model.eval()(tokens, labels=tokens).loss
    for _ in range(12):
        model.train()(tokens, labels=tokens, use_cache=False).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    assert model.eval()(tokens, labels=tokens).loss < 0.7 * before


@pytest.mark.filterwarnings("error::UserWarning", "ignore:`gradient_checkpointing_enable` is")
def test_a_lora_trains_saves_and_reloads(model, tmp_path):
    quantized = quantize_model(model, skip=["lm_head"])
    quantized.save_pretrained(tmp_path / "base")
    quantized.name_or_path, before = str(tmp_path / "base"), logits(quantized)
    layers = [each for each in quantized.modules() if isinstance(each, QuantizedLinear)]
    quantized.gradient_checkpointing_enable()
    bias = "all" if layers[0].bias is not None else "none"
    config = peft.LoraConfig(r=4, target_modules="all-linear", bias=bias)
    adapted = peft.get_peft_model(quantized, config)
    wrappers = [each for each in adapted.modules() if isinstance(each, peft.tuners.lora.Linear)]
    assert [each.base_layer for each in wrappers] == layers
    train(adapted)
    assert all(each.lora_B["default"].weight.any() for each in wrappers)
    if bias == "none":
        with adapted.disable_adapter():
            assert torch.equal(logits(adapted), before)
    adapted.save_pretrained(tmp_path / "adapter")
    base = hf.AutoModelForCausalLM.from_pretrained(tmp_path / "base").to(model.device)
    loaded = peft.PeftModel.from_pretrained(base, tmp_path / "adapter")
    assert torch.equal(logits(loaded), logits(adapted))


def test_a_quantized_head_that_peft_would_train_whole_gets_a_warning(model):
    with pytest.warns(UserWarning, match=r"to train lm_head whole.* skip=\['lm_head'\]"):
        peft.get_peft_model(quantize_model(model), peft.LoraConfig(modules_to_save=["lm_head"]))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("model", ["gpt2"], indirect=True)
def test_dora_is_refused_on_a_transposed_weight(model):
    config = peft.LoraConfig(target_modules=["attn.c_proj"], use_dora=True)
    with pytest.raises(ValueError, match=r"c_proj along the wrong axis"):
        peft.get_peft_model(quantize_model(model), config)


def test_a_trained_model_freezes_saves_and_reloads(model, tmp_path):
    trainable = quantize_model(model, trainable=True)
    assert trainable.state_dict().keys() == model.state_dict().keys()
    train(trainable)
    freeze(trainable).save_pretrained(tmp_path)
    loaded = hf.AutoModelForCausalLM.from_pretrained(tmp_path).to(model.device)
    assert torch.equal(logits(loaded), logits(trainable))
