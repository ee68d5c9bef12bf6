"""Training quantized models of transformers, with PEFT and without. All are tiny and random."""

import copy

import pytest

torch = pytest.importorskip("torch", reason="torch is optional, and is not installed")
hf = pytest.importorskip("transformers", reason="transformers is not installed")
peft = pytest.importorskip("peft", reason="peft is not installed")
from clquant.torch import QuantizedLinear, freeze, quantize_model, save  # noqa: E402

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


@pytest.mark.filterwarnings("ignore::UserWarning", "error:the values of")
def test_what_peft_trains_whole_is_a_float_copy(model, tmp_path):
    is_gpt2 = model.config.model_type == "gpt2"
    names = ["lm_head", *(["wte", "c_fc"] if is_gpt2 else ["embed_tokens", "mlp"])]
    quantized = quantize_model(model, kinds="all")
    config = peft.LoraConfig(modules_to_save=names)
    adapted = peft.get_peft_model(copy.deepcopy(quantized), config)
    head = adapted.base_model.lm_head.modules_to_save["default"]
    assert torch.equal(head.weight, quantized.lm_head._dequantized())
    before = {k: v.clone() for k, v in adapted.named_parameters() if ".modules_to_save." in k}
    assert len(before) == (4 if is_gpt2 else 5)
    train(adapted)
    assert not any(torch.equal(adapted.get_parameter(k), v) for k, v in before.items())
    adapted.save_pretrained(tmp_path)
    loaded = peft.PeftModel.from_pretrained(quantized, tmp_path)
    assert torch.equal(logits(loaded), logits(adapted))
    saved = peft.get_peft_model_state_dict(adapted)
    in_float = peft.get_peft_model_state_dict(peft.get_peft_model(model, config))
    assert {k: v.shape for k, v in saved.items()} == {k: v.shape for k, v in in_float.items()}


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("targets", ["all-linear", ["lm_head", "o_proj", "c_proj"]], ids=str)
def test_peft_adapts_the_modules_that_it_would_in_float(targets, model):
    """GPT-2's head is its embedding's table."""
    both = quantize_model(model, kinds="all"), model
    ours, theirs = (peft.get_peft_model(e, peft.LoraConfig(target_modules=targets)) for e in both)
    assert ours.targeted_module_names == theirs.targeted_module_names


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("model", ["gpt2"], indirect=True)
def test_dora_takes_the_norms_of_a_transposed_weights_outputs(model):
    config = peft.LoraConfig(target_modules="all-linear", use_dora=True)
    quantized = quantize_model(model, skip="lm_head")
    layers = [each for each in quantized.modules() if isinstance(each, QuantizedLinear)]
    adapted = peft.get_peft_model(quantized, config)
    norms = [each for name, each in adapted.named_parameters() if "magnitude" in name]
    torch.testing.assert_close(norms, [each._matrix().norm(dim=1) for each in layers])
    train(adapted)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("model", ["gpt2"], indirect=True)
@pytest.mark.parametrize("kind", ["Lora", "IA3"])
def test_an_adapter_merges_into_a_trainable_transposed_weight(kind, model):
    own = {"init_lora_weights": False} if kind == "Lora" else {"init_ia3_weights": False}
    own |= {"feedforward_modules": []} if kind == "IA3" else {}
    merged = []
    for each in (quantize_model(model, trainable=True), model):
        torch.manual_seed(1)
        config = getattr(peft, f"{kind}Config")(target_modules=["c_proj"], **own)
        merged.append(peft.get_peft_model(each, config).merge_and_unload().state_dict())
    torch.testing.assert_close(*merged, rtol=0, atol=0)


def test_save_refuses_a_model_with_an_adapter(model, tmp_path):
    with pytest.raises(ValueError, match="has a PEFT adapter"):
        save(peft.get_peft_model(quantize_model(model), peft.LoraConfig()), tmp_path)


def test_a_trained_model_freezes_saves_and_reloads(model, tmp_path):
    trainable = quantize_model(model, trainable=True)
    assert trainable.state_dict().keys() == model.state_dict().keys()
    train(trainable)
    freeze(trainable).save_pretrained(tmp_path)
    loaded = hf.AutoModelForCausalLM.from_pretrained(tmp_path).to(model.device)
    assert torch.equal(logits(loaded), logits(trainable))
